"""The universal node: `main(inputs)` written in the flow, in Python or JavaScript, or imported."""

from __future__ import annotations

import hashlib
import inspect
import linecache
import os
import pickle
import pkgutil
import re
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import lru_cache
from types import CodeType, ModuleType
from typing import Any

from dagy.nodes import (
    BlockingNode,
    ConfigError,
    ConfigFieldType,
    ExecutionContext,
    NodeCategory,
    NodeConfigField,
    NodeMetadata,
    PermanentError,
    SelectOption,
)
from dagy.nodes.builtin import official
from dagy.nodes.javascript import Limits, run_script, syntax_error
from dagy.nodes.traits import Traits

_MODULE_PREFIX = "dagy_task_"
_IMPORT_PATH = re.compile(r"\w+(\.\w+)*[:.]\w+(\.\w+)*")


class Task(BlockingNode):
    open_inputs = True
    isolated = True
    _traits = Traits(
        function_setting="import_path", has_python=lambda config: config.get("language", "python") == "python"
    )

    @classmethod
    def metadata(cls) -> NodeMetadata:
        about = "Runs your own Python or JavaScript. What `main(inputs)` returns is `output`."
        return official(
            "task", "Task", about, NodeCategory.CUSTOM_CODE, "code", "python", "javascript", "script"
        )

    @classmethod
    def config_schema(cls) -> list[NodeConfigField]:
        kind = ConfigFieldType
        languages = [SelectOption("Python", "python"), SelectOption("JavaScript", "javascript")]
        return [
            NodeConfigField(
                "language",
                "Language",
                kind.SELECT,
                default="python",
                options=languages,
                description="What `code` is written in.",
            ),
            NodeConfigField(
                "code", "Code", kind.CODE, description="Defines main(inputs), which may be async."
            ),
            NodeConfigField(
                "import_path",
                "Import path",
                kind.STRING,
                description="In place of code: module:function, a Python function that takes `inputs`.",
            ),
            NodeConfigField(
                "time_limit_seconds", "Time limit", kind.NUMBER, default=60, description="JavaScript only."
            ),
            NodeConfigField(
                "memory_limit_mb",
                "Memory limit (MiB)",
                kind.INTEGER,
                default=256,
                description="JavaScript only.",
            ),
        ]

    @classmethod
    def check_config(cls, config: Mapping[str, Any], unknown: Collection[str] = ()) -> list[tuple[str, str]]:
        if "import_path" in unknown:
            return [("import_path", "'import_path' chooses code, so it cannot hold an expression")]
        if problems := super().check_config(config, unknown):
            return problems
        for limit in {"time_limit_seconds", "memory_limit_mb"} - set(unknown):
            if config.get(limit) is not None and not 0 < config[limit] <= 1_000_000:
                problems.append((limit, f"'{limit}' must be above 0 and at most 1,000,000"))
        code, import_path = config.get("code") or "", config.get("import_path")
        javascript = config.get("language") == "javascript"
        if bool(code.strip()) == bool(import_path):
            problems.append(("code", "give either 'code' that defines main(inputs), or 'import_path'"))
        elif import_path and (javascript or not _IMPORT_PATH.fullmatch(import_path)):
            problems.append(("import_path", "'import_path' must name a Python function, as in steps:total"))
        elif not import_path and "language" not in unknown and (fault := code_fault(code, javascript)):
            problems.append(("code", f"'code' {fault}"))
        return problems

    def process(self, context: ExecutionContext) -> dict[str, Any]:
        inputs = dict(context.upstream_results)
        if self.config["language"] == "javascript":
            return {"output": self._run_javascript(inputs, context)}
        import_path = self.config.get("import_path")
        main = _imported(import_path) if import_path else define_main(self.config["code"], self.instance_id)
        output = main(inputs)
        if inspect.iscoroutine(output):
            import asyncio

            output = asyncio.run(output)
        if not import_path and "class" in self.config["code"]:
            _refuse_own_classes(output)
        return {"output": output}

    def _run_javascript(self, inputs: dict[str, Any], context: ExecutionContext) -> Any:
        limits = Limits(self.config["time_limit_seconds"], self.config["memory_limit_mb"] << 20)
        levels = {"info": context.log_info, "warning": context.log_warning, "error": context.log_error}
        return run_script(self.config["code"], inputs, limits, log=lambda level, line: levels[level](line))


@lru_cache(maxsize=256)
def code_fault(code: str, javascript: bool) -> str | None:
    """Why the code cannot work, as far as compiling it shows."""
    if javascript:
        if error := syntax_error(code):
            return f"does not compile: {error}"
    else:
        try:
            _compiled(code, "<code>")
        except SyntaxError as error:
            line = f" (line {error.lineno}: `{(error.text or '').strip()}`)" if error.lineno else ""
            return f"does not compile: {error.msg}{line}"
        except (ValueError, RecursionError, MemoryError) as error:
            return f"does not compile: {str(error) or 'it is nested too deeply'}"
    return None if re.search(r"\bmain\b|import\s*\*", code) else "must define a function main(inputs)"


@lru_cache(maxsize=256)
def _compiled(code: str, file: str) -> CodeType:
    return compile(code, file, "exec", dont_inherit=True)


def define_main(code: str, node_path: str) -> Callable[..., Any]:
    """`main` from a new module, so that no attempt sees another's globals."""
    file = "<code of {}>".format(re.sub(r"\[.*?\]", "", node_path))
    linecache.cache[file] = (len(code), None, [f"{line}\n" for line in code.split("\n")], file)
    module = ModuleType(f"{_MODULE_PREFIX}{hashlib.sha256(code.encode()).hexdigest()[:12]}")
    sys.modules[module.__name__] = module  # dataclasses and pydantic look their module up
    exec(_compiled(code, file), vars(module))
    main = vars(module).get("main")
    if not callable(main):
        raise ConfigError("'code' must define a function main(inputs).")
    return main  # type: ignore[no-any-return]


class _OwnClassFinder(pickle.Pickler):
    """Pickling is only the way to visit every part of a value."""

    found: type | None = None

    def persistent_id(self, part: object) -> None:
        if type(part).__module__.startswith(_MODULE_PREFIX):
            self.found = type(part)


def _refuse_own_classes(output: object) -> None:
    """No other process could read such a value back."""
    with open(os.devnull, "wb") as nowhere:
        finder = _OwnClassFinder(nowhere, protocol=5, buffer_callback=lambda _: None)
        with suppress(Exception):  # Whether the rest can be stored is for the codec to say.
            finder.dump(output)
    if finder.found is not None:
        raise PermanentError(
            f"The result holds a value of the class {finder.found.__name__}, which only this code knows. "
            "Return plain data, such as `asdict(...)` or `.model_dump()`, or define the class in a module."
        )


def _imported(import_path: str) -> Callable[..., Any]:
    module, _, name = import_path.rpartition(":" if ":" in import_path else ".")
    try:
        main = pkgutil.resolve_name(f"{module}:{name}")
    except (ModuleNotFoundError, AttributeError) as error:
        if error.name not in {*import_path.replace(":", ".").split("."), module}:
            raise  # The module was found, and has a fault of its own.
        raise ConfigError(
            f"'import_path' {import_path} was not found: {error}. Install it, or put it beside the flow."
        ) from None
    if not callable(main):
        raise ConfigError(f"'import_path' {import_path} is not a function.")
    return main  # type: ignore[no-any-return]
