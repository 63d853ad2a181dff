"""Find what a program that an attempt starts will read, as far as its command line and its scripts say."""

import ast
import glob
import os
import re
from collections.abc import Iterator
from contextlib import suppress

from dagy.fingerprints.uses import FILE, PATTERN, SCRIPT, VARIABLE, is_data, script_text

_WORD = re.compile(r"""[^\s;&|<>()'"`=,]+""")
_QUOTED = re.compile(r"""(?<=")[^"\n]+(?=")|(?<=')[^'\n]+(?=')""")
_VARIABLE = re.compile(r"\$\{?([A-Z][A-Z0-9_]*)")
_SET_BY_SHELLS = frozenset({"PATH", "PWD", "OLDPWD", "HOME", "SHLVL", "PPID", "TMPDIR", "TERM", "USER"})
_SCRIPT_ENDINGS = (".sh", ".bash", ".zsh", ".py", "Makefile")
_LONGEST_SCRIPT = 1 << 20


def command_reads(words: list[str], folder: str) -> Iterator[tuple[str, str]]:
    """The kind and name of each. A word that names a file is taken to be read."""
    texts, folders, seen = [(" ".join(words), words, folder)], [folder], set()
    for text, given, beside in texts:
        yield from ((VARIABLE, name) for name in _VARIABLE.findall(text) if name not in _SET_BY_SHELLS)
        folders += [os.path.join(folder, name) for name in re.findall(r"\bcd\s+([\w./-]+)", text)]
        modules = [name.replace(".", "/") for name in re.findall(r"-m\s+([\w.]+)", text)]
        names = {*given, *_WORD.findall(text), *_QUOTED.findall(text), *_module_files(modules)}
        for name in sorted(names | {"Makefile"} if "make" in names else names):
            # What follows `$(dirname "$0")` or `$HERE` is beside the script.
            nearby = os.path.join(beside, re.sub(r"^(\$\{?\w+\}?)?/", "", name))
            for path in map(os.path.normpath, [*(os.path.join(root, name) for root in folders), nearby]):
                for file in _matches(path, name):
                    if file not in seen and os.path.isfile(file) and is_data(file):
                        seen.add(file)
                        is_script = _is_script(file)
                        yield SCRIPT if is_script else FILE, file
                        if is_script:
                            texts.append((*_mentions(file), os.path.dirname(file)))
            if _is_pattern(name) and is_data(folder):
                yield PATTERN, f"{folder}\0{name}"


def _is_pattern(name: str) -> bool:
    """A bare star is more often SQL or arithmetic."""
    return re.fullmatch(r"[\w./-]*\*[\w./-]*", name) is not None and re.search(r"\w", name) is not None


def _matches(path: str, name: str) -> list[str]:
    return sorted(glob.glob(path)) if _is_pattern(name) else [path]


def _module_files(modules: list[str]) -> list[str]:
    return [f"{module}{ending}" for module in modules for ending in (".py", "/__init__.py", "/__main__.py")]


def _is_script(file: str) -> bool:
    with suppress(OSError), open(file, "rb") as stream:
        is_small = os.path.getsize(file) < _LONGEST_SCRIPT
        return is_small and (file.endswith(_SCRIPT_ENDINGS) or stream.read(2) == b"#!")
    return False


def _mentions(script: str) -> tuple[str, list[str]]:
    """A shell script's text, or the files that a Python script names and imports."""
    if not script.endswith(".py"):
        return script_text(script), []
    names, modules = [], []
    with suppress(OSError, SyntaxError, ValueError), open(script, "rb") as stream:
        for node in ast.walk(ast.parse(stream.read())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and "\n" not in node.value:
                names.append(node.value)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                package = getattr(node, "module", None) or ""
                modules += [package, *(f"{package}.{alias.name}".lstrip(".") for alias in node.names)]
    variables = " ".join(f"${name}" for name in names if name.isupper() and name.isidentifier())
    return variables, names + _module_files([module.replace(".", "/") for module in modules if module])
