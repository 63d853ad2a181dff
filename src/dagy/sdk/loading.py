"""Find a flow: in a flow file, in a Python file, or again for a run that was started from one."""

from __future__ import annotations

import os
import sys
from collections import OrderedDict
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from dagy.sdk.base_flow import BaseFlow
from dagy.spec.importing.targets import CALL, import_file, import_target
from dagy.spec.model import FlowSpec
from dagy.spec.problems import InvalidFlow, Problem, short_path, suggest
from dagy.store.run_meta import FlowSource
from dagy.store.runs import RunRow
from dagy.values.classes import module_of

FlowLike = BaseFlow | FlowSpec | str | os.PathLike[str]

_MOST_REMEMBERED = 1000
_unnamed: OrderedDict[tuple[str, float], BaseFlow] = OrderedDict()  # flows that only this process can find


def flow_at(path: str | os.PathLike[str]) -> BaseFlow:
    text = os.fspath(path)
    file, marker, name = text.rpartition(".py:")
    if marker and name.isidentifier():
        return _pick(Path(f"{file}.py"), name)
    if text.endswith(".py"):
        return _pick(Path(text), None)
    if CALL.fullmatch(text) and not text.endswith((".yaml", ".yml", ".json")) and not os.path.exists(text):
        return _as_flow_object(import_target(text, Path.cwd()))
    if _looks_like_module(text):
        fix = f"For a flow in a module, name the flow too, as in {text}:my_flow."
        raise InvalidFlow([Problem("missing-file", "there is no such file", fix, file=Path(text).absolute())])
    from dagy.flowgram.documents import bind_own_types, read_file
    from dagy.spec.files.flow_file import read_flow

    spec = read_file(text) or read_flow(text)
    bind_own_types(spec)
    return BaseFlow.from_spec(spec)


def _looks_like_module(text: str) -> bool:
    first, *rest = text.split(".")
    if not (rest and all(map(str.isidentifier, (first, *rest)))) or rest[-1].lower() in (
        "yaml",
        "yml",
        "json",
    ):
        return False
    return not os.path.exists(text) and (os.path.isdir(first) or PathFinder.find_spec(first) is not None)


def as_flow(given: FlowLike) -> BaseFlow:
    if isinstance(given, FlowSpec):
        return BaseFlow.from_spec(given)
    if isinstance(given, str | os.PathLike):
        return flow_at(given)
    return _as_flow_object(given)


def _as_flow_object(given: object) -> BaseFlow:
    if isinstance(given, BaseFlow):
        return given
    cause = f"{getattr(given, '__name__', type(given).__name__)} is not a flow"
    raise InvalidFlow(
        [
            Problem(
                "not-a-flow",
                cause,
                "Give a function marked with @dagy.durable or @dagy.flow, or a file's path.",
            )
        ]
    )


def flows_in(file: Path) -> dict[str, BaseFlow]:
    """The flows that a Python file defines, or failing those, the ones that it imports."""
    module = import_file(file)
    found = {name: value for name, value in vars(module).items() if isinstance(value, BaseFlow)}
    return {name: flow for name, flow in found.items() if _is_defined_in(module, flow)} or found


def _is_defined_in(module: ModuleType, flow: BaseFlow) -> bool:
    if flow.function is None:
        return str(flow.spec.file) == module.__file__
    return flow.__module__ == module.__name__


def _pick(file: Path, name: str | None) -> BaseFlow:
    flows = flows_in(file)
    if name is not None and isinstance(chosen := getattr(import_file(file), name, None), BaseFlow):
        return chosen
    if name is None and len(flows) > 1:  # the one that is no other's sub-flow
        inner = {
            (node.flow.name, node.flow.file)
            for flow in flows.values()
            for _, node, _ in flow.spec.walk()
            if node.flow
        }
        flows = {
            key: flow for key, flow in flows.items() if (flow.spec.name, flow.spec.file) not in inner
        } or flows
    if name is None and len(flows) == 1:
        return next(iter(flows.values()))
    if not flows:
        cause, fix = (
            "it defines no flow",
            "Mark a function with @dagy.durable or @dagy.flow, above any line that starts a run.",
        )
    elif name is None:
        cause, fix = (
            f"it defines {', '.join(flows)}",
            f"Name one, as in {short_path(file)}:{next(iter(flows))}.",
        )
    else:
        cause, fix = f"it has no flow '{name}'", suggest(name, flows)
    raise InvalidFlow([Problem("no-flow", cause, fix, file=file.absolute())])


def source_of(flow: BaseFlow, spec: FlowSpec) -> FlowSource:
    """What a run records so that its flow can be found again."""
    source = FlowSource(str(spec.file) if spec.file else None)
    flow = flow.unpinned()
    if (function := flow.function) is not None:
        names, name = getattr(function, "__globals__", {}), function.__qualname__
        if names.get(name) is not flow:  # such as `job = make_flow()`
            name = next((key for key, value in list(names.items()) if value is flow), name)
        source.module, source.flow = module_of(function), name
    return source


def remember(run: RunRow, flow: BaseFlow) -> None:
    source = run.meta.source
    if not source.file or source.flow:
        _unnamed[run.id, run.created_at] = flow.unpinned()
        if len(_unnamed) > _MOST_REMEMBERED:
            _unnamed.popitem(last=False)


def flow_today(run: RunRow) -> BaseFlow | None:
    """The run's flow as it is now, if it can be found."""
    source = run.meta.source
    file, name = Path(source.file) if source.file else None, source.flow
    held = _unnamed.get((run.id, run.created_at))
    if name is None:
        return flow_at(file) if file and file.is_file() else held
    module = source.module or ""  # a flow from `to_flow` has no function, and so no module
    if name.isidentifier() and isinstance(found := _named_flow(module, name, file, held), BaseFlow):
        return held if _may_be_another(found, name, held) else found
    return held


def _may_be_another(found: BaseFlow, name: str, held: BaseFlow | None) -> bool:
    """A variable, unlike a `def`, may hold one flow after another, as in `for n in ...: job = make(n)`."""
    function: Any = found.function
    if function is None or function.__qualname__ == name:
        return False
    if held is None:  # a script without a main guard is read only as far as its first run
        return not getattr(getattr(function, "__globals__", {}).get("__loader__"), "ran_to_end", True)
    own: Any = held.function
    return bool(function.__qualname__ != own.__qualname__ or function.__code__ is own.__code__)


def _named_flow(module: str, name: str, file: Path | None, held: BaseFlow | None) -> Any:
    names = getattr(held.function, "__globals__", {}) if held else {}
    if names and not type(names.get("__loader__")).__module__.startswith("dagy."):
        return names.get(name)  # the program's own module, or a notebook: what it has is what is current
    if file is None or not file.is_file():
        return getattr(sys.modules.get(module), name, None)
    if "." in module:
        with suppress(InvalidFlow):
            return import_target(f"{module}:{name}", file.parent)
    return getattr(import_file(file), name, None)
