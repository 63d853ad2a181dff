"""Find what a `call:` names, and report a failing import at the user's own line."""

from __future__ import annotations

import re
from pathlib import Path
from types import ModuleType
from typing import Any, Final

from dagy.fingerprints.user_code import is_user_path
from dagy.spec.expressions.references import LETTER
from dagy.spec.importing.frozen import as_deployed
from dagy.spec.importing.modules import StopImport, load, package_root
from dagy.spec.problems import InvalidFlow, Problem, nearest, short_path, suggest

__all__ = ["CALL", "import_file", "import_target"]

_PART: Final = rf"(?:{LETTER}|[<>-])+"
CALL: Final = re.compile(rf"(.+\.py|{_PART}(?:\.{_PART})*):({_PART}(?:\.{_PART})*)")
_RELATIVE_IMPORT: Final = re.compile(rb"^\s*from\s+\.", re.MULTILINE)


def import_target(call: str, folder: Path) -> Any:
    """The object behind `module:name` or `dir/file.py:name`. Raises InvalidFlow."""
    parts = CALL.fullmatch(call)
    if parts is None:
        meant = f"'{':'.join(call.rsplit('.', 1))}'" if re.fullmatch(r"\w+(\.\w+)+", call) else "steps:total"
        raise _refusal("bad-call", f"'{call}' names no function", f"Write module:function, as in {meant}.")
    source, attributes = parts.groups()
    if "<" in attributes:
        raise _refusal(
            "bad-call",
            f"'{call}' is a lambda or is defined inside a function, so it cannot be imported",
            "Define it with `def` at the top level of its module.",
        )
    folder = as_deployed(Path(folder).resolve())
    target: Any = import_file(folder / source) if source.endswith(".py") else _load(source, folder)
    for attribute in attributes.split("."):
        if not hasattr(target, attribute):
            names = [
                name
                for name, value in getattr(target, "__dict__", {}).items()
                if callable(value) and not name.startswith("_")
            ]
            fix = suggest(attribute, names, "Define it there.")
            if not getattr(getattr(target, "__loader__", None), "ran_to_end", True):
                fix = 'It is read up to where it starts a run: put that under `if __name__ == "__main__":`.'
            raise _refusal("unknown-function", f"'{source}' has no '{attributes}'", fix)
        target = getattr(target, attribute)
    return target


def import_file(path: Path | str) -> ModuleType:
    """The module in a Python file, as it is on disk now. Raises InvalidFlow."""
    file = as_deployed(Path(path).resolve())
    try:
        source = file.read_bytes()
    except OSError as error:
        meant = nearest(file.name, (other.name for other in file.parent.glob("*.py")))
        fix = f"Did you mean '{meant}'?" if meant and meant != file.name else "Check the path."
        raise _refusal("import-failed", f"cannot read {short_path(file)}: {error.strerror}", fix) from None
    root = package_root(file.parent)
    if root != file.parent and _RELATIVE_IMPORT.search(source):
        return _load(".".join(file.relative_to(root).with_suffix("").parts), root)
    return _load(file.stem.replace(".", "_"), file.parent, file)


def _load(name: str, folder: Path, file: Path | None = None) -> ModuleType:
    try:
        return load(name, folder, file)
    except StopImport:
        raise _refusal(
            "import-failed",
            f"'{name}' starts a run when it is imported",
            'Put that line under `if __name__ == "__main__":`.',
        ) from None
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            meant = nearest(name, (other.stem for other in folder.glob("*.py")))
            fix = f"Did you mean '{meant}'?" if meant else f"Install it, or put it in {folder}."
            raise _refusal("unknown-module", f"there is no module '{name}'", fix) from None
        raise _failure(name, folder, error) from None


def _failure(name: str, folder: Path, error: BaseException) -> InvalidFlow:
    import traceback

    if isinstance(error, SyntaxError) and error.filename and Path(error.filename).is_file():
        file, line, text, message = error.filename, error.lineno, error.text, error.msg
    else:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename[0] != "<"]
        own = [f for f in frames if Path(f.filename).is_relative_to(folder) and is_user_path(f.filename)]
        frame = (own or frames)[-1]
        file, line, text, message = frame.filename, frame.lineno, frame.line, str(error)
    fix = "Fix that line."
    if isinstance(error, ModuleNotFoundError):
        fix = f"Install '{error.name}', or put it beside the flow."
    elif isinstance(error, SystemExit):
        fix = 'Put the script\'s own work under `if __name__ == "__main__":`.'
    where = f"{short_path(Path(file))}:{line}" + (f", `{text.strip()}`" if text else "")
    cause = f"importing '{name}' failed at {where}: {type(error).__name__}: {message}"
    return _refusal("import-failed", cause, fix)


def _refusal(code: str, cause: str, fix: str) -> InvalidFlow:
    return InvalidFlow([Problem(code, cause, fix)])
