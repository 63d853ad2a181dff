"""The rules for one node's own keys: its id, its options, its config, and the inputs it must have."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import Any, Final

from dagy.nodes.base import FlowNode
from dagy.spec.calls import POSITIONAL, is_in_order, listed_positional, wrappers_of
from dagy.spec.credentials import credentials_of
from dagy.spec.expressions.references import KEYWORDS
from dagy.spec.expressions.templates import Constant, Template
from dagy.spec.importing.targets import import_target
from dagy.spec.literals import unwrap
from dagy.spec.model import RESERVED_NAMES, UNSET, NodeSpec
from dagy.spec.ports import Ports, is_durable, node_class
from dagy.spec.problems import InvalidFlow, nearest, shown, suggest
from dagy.spec.shared_limits import BadLimit, limits_in
from dagy.spec.validation.levels import Site, is_name
from dagy.values.secrecy import MASK

_TAKEN_NAMES: Final = RESERVED_NAMES | KEYWORDS
_EXECUTORS: Final = ("local", "process", "dask")
_ITEM_KEYS: Final = frozenset({"as", "key", "concurrency", "keep_going"})
_STATE_KEYS: Final = frozenset({"state", "while", "next", "max_iterations"})
_ATTEMPT_KEYS: Final = frozenset({"retries", "retry_delay_seconds", "cache", "resources"})
_REFERENCE_IN_CODE: Final = re.compile(r"\$\{\{\s*\w+(?:\s*[.\[|][^{}\n]{0,200})?\s*\}\}")
_LINE_OF_CODE: Final = re.compile(r"\bline (\d+)", re.IGNORECASE)


def _is_count(least: int) -> Callable[[Any], bool]:
    return lambda value: type(value) is int and value >= least


def _is_seconds(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < math.inf


_RANGES: Final[dict[str, tuple[Callable[[Any], bool], str]]] = {
    "retries": (_is_count(0), "a whole number, 0 or more"),
    "concurrency_limit": (_is_count(0), "a whole number, 0 or more"),
    "concurrency": (_is_count(1), "a whole number, 1 or more"),
    "max_iterations": (_is_count(1), "a whole number, 1 or more"),
    "retry_delay_seconds": (_is_seconds, "a number of seconds"),
    "timeout_seconds": (lambda value: _is_seconds(value) and value > 0, "a number of seconds above 0"),
}


def check_id(site: Site, node_id: str) -> None:
    if node_id in _TAKEN_NAMES or node_id in site.level.variables:
        cause = f"'{node_id}' has its own meaning in expressions, so it cannot be a node's id"
        site.report((), "bad-id", cause, f"Rename the node, for example to '{node_id}_node'.")
    elif not is_name(node_id):
        usable = re.sub(r"\W+|^(?=\d)", "_", str(node_id)) or "step"
        cause = "an id is letters, digits and underscores, and does not start with a digit"
        site.report((), "bad-id", cause, f"Rename the node, for example to '{usable}'.")


def unknown_executor(executor: str) -> str | None:
    """The fix, if this is neither an executor's name nor an address."""
    is_known = executor in _EXECUTORS or ":" in executor
    return None if is_known else suggest(executor, (*_EXECUTORS, "tcp://HOST:PORT"))


def check_executor(site: Site, executor: str | None) -> None:
    if executor is not None and (fix := unknown_executor(str(executor))):
        site.report(("executor",), "bad-value", f"there is no executor {shown(executor)}", fix)


def check_options(site: Site, node: NodeSpec, options: Mapping[str, Any]) -> None:
    """`options` are those that differ from their defaults."""
    check_executor(site, node.executor)
    for key, value in options.items():
        if key in _RANGES and not _RANGES[key][0](value):
            cause = f"'{key}' must be {_RANGES[key][1]}, not {shown(value)}"
            site.report((key,), "bad-value", cause, "Correct it.")
        if misplaced := _misplaced(node, key):
            site.report((key,), "misplaced-key", *misplaced)
    if "limit" in options:
        check_limit(site, node.limit)
    if "as" in options:
        _check_item_name(site, node.as_)
    if node.type == "loop":
        _check_loop(site, node)


def check_limit(site: Site, given: Any) -> None:
    try:
        limits_in(given, site.level.flow.limits)
    except BadLimit as error:
        if error.name not in site.level.flow.limits:  # A wrong definition is reported where it stands.
            site.report(("limit",), "unknown-limit", error.cause, error.fix)


def check_timeout(site: Site, seconds: Any) -> None:
    holds, wanted = _RANGES["timeout_seconds"]
    if seconds is not None and not holds(seconds):
        cause = f"'timeout_seconds' must be {wanted}, not {shown(seconds)}"
        site.report(("timeout_seconds",), "bad-value", cause, "Correct it.")


def _misplaced(node: NodeSpec, key: str) -> tuple[str, str] | None:
    is_loop, has_items = node.type == "loop", node.for_each is not UNSET
    if key in _ITEM_KEYS and not has_items:
        fix = "Did you mean 'concurrency_limit'?" if key == "concurrency" else "Add `for_each`, or remove it."
        return f"'{key}' applies only together with `for_each`", fix
    if key in ("break_if", "continue_if") and not (has_items or is_loop):
        return f"'{key}' applies only to a loop or a map", "Add `for_each`, or use `when`."
    if (key in _STATE_KEYS or key in ("nodes", "outputs")) and not is_loop:
        return f"'{key}' applies only to a loop", "Set `type: loop`, or remove it."
    if key == "concurrency" and node.state is not None:
        return "a loop with a `state` takes its items one at a time", "Remove `concurrency`, or `state`."
    if key in ("while", "max_iterations") and has_items:
        return f"'{key}' belongs to a loop over a state, and this one has `for_each`", "Keep one form."
    if key == "outputs" and not has_items and node.while_ is not UNSET:
        return "a loop over a state has one output, its final state", "Collect values with `next`."
    if key == "flow" and node.type != "subflow":
        return "'flow' applies only to a sub-flow", "Set `type: subflow`, or remove it."
    if key in ("limit", "limit_key") and is_loop:
        return f"'{key}' applies to the nodes inside a loop, not to the whole", "Move it to them."
    if key == "limit_key" and not (
        node.limit or getattr(node.target, "node_options", {}).get("limit") or (node.flow and node.flow.limit)
    ):
        return "'limit_key' applies only together with `limit`", "Add `limit`, or remove it."
    is_for_attempts = key in _ATTEMPT_KEYS or (key == "concurrency_limit" and not has_items)
    if is_for_attempts and node.type in ("loop", "subflow"):
        return f"'{key}' applies to the nodes inside a {node.type}, not to the whole", "Move it to them."
    if key in _ATTEMPT_KEYS and is_durable(node):
        return f"'{key}' applies to the calls of a durable flow, not to the whole", "Move it to its tasks."
    return None


def _check_item_name(site: Site, name: str) -> None:
    if not is_name(name) or name in _TAKEN_NAMES or any(name in level.nodes for level in site.level.levels()):
        cause = f"{shown(name)} cannot name the item: it is a node, a reserved word, or not a plain name"
        site.report(("as",), "bad-id", cause, "Choose another name.")


def _check_loop(site: Site, node: NodeSpec) -> None:
    for name in node.outputs.keys() & {"failed", "error", *(() if node.state is None else ["state"])}:
        site.report(
            ("outputs", name), "bad-id", f"every loop has its own port '{name}'", "Rename the output."
        )
    if node.for_each is UNSET and node.while_ is UNSET:
        fix = "Add `for_each`, or `state`, `while`, `next` and `max_iterations`."
        site.report((), "missing-key", "the loop has neither `for_each` nor `while`", fix)
    elif node.for_each is UNSET and node.max_iterations is None:
        cause = "a `while` loop needs `max_iterations`, so that it cannot run for ever"
        site.report(("while",), "missing-key", cause, "Add it, with the most turns that could be right.")
    for name in node.next:
        if name not in (node.state or {}):
            fix = suggest(name, node.state or {}, "Give it a first value under `state:`.")
            site.report(("next", name), "unknown-name", f"the state has no '{name}'", fix)


def report_unknown_input(site: Site, node: NodeSpec, ports: Ports, name: str) -> None:
    cls = node_class(node)
    if cls and any(field.name == name for field in cls.config_schema()):
        fix = "It is a setting: move it under `config:`."
    elif node.type == "loop":
        fix = "Remove it: the nodes in a loop can refer to anything outside."
    else:
        unused = [port for port in ports.inputs if port not in node.inputs]
        fix = suggest(name, unused or ports.inputs)
    site.report(("inputs", name), "unknown-port", f"there is no input '{name}'", fix)


def check_required_inputs(site: Site, node: NodeSpec, ports: Ports) -> None:
    missing = [name for name, port in ports.inputs.items() if port.required and name not in node.inputs]
    if not missing or (node.type == "python_function" and wrappers_of(node.target)):  # which may supply them
        return
    unknown = [name for name in node.inputs if ports.input(name) is None]
    misspelt = {nearest(name, missing) for name in unknown}
    for name in missing:
        if name not in misspelt:
            example = f"${{{{ {node.as_ if node.for_each is not UNSET else 'node.port'} }}}}"
            fix = f"Add `{name}: {example}` under `inputs:`."
            site.report(("inputs", name), "missing-input", "this input is required, and has no value", fix)


def check_construct_config(site: Site, node: NodeSpec) -> None:
    """A function, a loop and a sub-flow have no settings but `path` and `positional`."""
    for name, value in node.config.items():
        if (node.type, name) == ("python_function", POSITIONAL):
            listed = listed_positional(node)
            if listed != value or set(listed) - node.inputs.keys() or not is_in_order(node.target, listed):
                cause = f"'{POSITIONAL}' must list inputs of the node in their order, not {shown(value)}"
                site.report(
                    ("config", name),
                    "bad-config",
                    cause,
                    "Name them as the function does, or arg1, arg2 and so on.",
                )
        elif (node.type, name) != ("subflow", "path"):
            fix = "Remove it." if node.type == "loop" else "Move it under `inputs:`."
            site.report(("config", name), "unknown-config", f"a {node.type} has no setting '{name}'", fix)
    _check_call(site, node)


def _check_call(site: Site, node: NodeSpec) -> None:
    if node.call and node.type != "python_function" and node_class(node) is not node.target:
        cause = f"a node has a `type` or a `call`, and this '{node.type}' has both"
        site.report(("call",), "misplaced-key", cause, "Remove one of them.")


def report_broken_class(site: Site, node: NodeSpec, error: Exception) -> None:
    cause = f"the node type '{node.type}' failed to check this node: {type(error).__name__}: {error}"
    site.report(("type",), "broken-type", cause, "Check the node's config, then the type's own code.")


def check_class_config(
    site: Site, node: NodeSpec, cls: type[FlowNode], templates: Mapping[Any, Template | None]
) -> None:
    """`templates` has every setting but those that are code; None for one that could not be parsed."""
    _check_call(site, node)
    config, unknown = {}, set()
    for name, value in node.config.items():
        template = templates[name] if name in templates else Constant(unwrap(value))
        config[name] = template.value if isinstance(template, Constant) else value
        is_code = name not in templates and isinstance(value, str)
        if not isinstance(template, Constant) or (is_code and not _check_code(site, cls, name, value)):
            unknown.add(name)
    try:
        misspelt = _drop_unknown_settings(site, node, cls, config)
        objections = cls.check_config(config, unknown | misspelt)
        needed = cls.requires(config)
    except Exception as error:
        report_broken_class(site, node, error)
        return
    for name, message in objections:
        keys = ("config", name)
        if name and name not in config:
            site.report(keys, "missing-config", message, f"Set `{name}` under `config:`.")
        elif isinstance(config.get(name), int | float) and re.search("string|text", message):
            site.report(keys, "bad-config", message, "Quote this value.")
        elif name and name not in templates:
            below = _lines_below(site, config[name], message)
            site.level.report(site.node_id, keys, "bad-code", message, "Fix the code.", lines_below=below)
        else:
            cause, _, fix = message.partition(". ")
            site.report(keys, "bad-config", cause, fix or "Correct it under `config:`.")
    _check_for_omissions(site, node, cls)
    if node.type == "task" and not objections and config.get("import_path"):
        _check_named_code(site, "import_path", config["import_path"])
    for target in cls._traits.named_code(config) if cls._traits.named_code else ():
        _check_named_code(site, "tools", target)
    for module, extra in needed.items():
        if not _is_installed(module):
            cause = f"'{node.type}' needs the package '{module}', which is not installed"
            site.report(("type",), "extra-not-installed", cause, f"Run: pip install 'dagy[{extra}]'")


def _check_for_omissions(site: Site, node: NodeSpec, cls: type[FlowNode]) -> None:
    for keys, value in credentials_of(node):
        if value == MASK:
            cause = f"'{keys[-1]}' is {MASK}, which only stands for a credential that was left out"
            site.report(("config", *keys), "masked-credential", cause, "Write ${{ secrets.NAME }}.")
    asking = [field.name for field in cls.config_schema() if field.name in ("prompt", "messages")]
    if len(asking) == 2 and not (
        node.inputs or any(str(node.config.get(name) or "").strip() for name in asking)
    ):
        fix = "Write a prompt, or connect some text to it."
        site.warn(("config", "prompt"), "empty-prompt", "there is nothing to ask the model", fix)


def _check_code(site: Site, cls: type[FlowNode], name: str, code: str) -> bool:
    """Report a reference in code, which is never filled in. False if the code is nothing else."""
    if found := _REFERENCE_IN_CODE.search(code):
        is_whole = found[0] == code.strip()
        ways = [f"through `{field.name}`" for field in cls.config_schema() if field.name in ("params", "env")]
        cause = f"'{name}' is code, which is never templated, so {found[0]} stays as it is written"
        fix = f"Write the code itself, and pass values {ways[0] if ways else 'as inputs'}."
        (site.report if is_whole else site.warn)(("config", name), "expression-in-code", cause, fix)
        return not is_whole
    return True


def _drop_unknown_settings(
    site: Site, node: NodeSpec, cls: type[FlowNode], config: dict[str, Any]
) -> set[str]:
    """Report and remove settings that the class does not declare. Gives those that were likely meant."""
    declared = [field.name for field in cls.config_schema()]
    if not declared and not hasattr(cls, "config_model"):
        return set()  # A class that declares nothing may read anything.
    meant = set()
    for name in [name for name in config if name not in declared]:
        del config[name]
        fix = suggest(name, declared, f"`dagy nodes {node.type}` lists its settings.")
        if any(port.id == name for port in cls.connectors_for(node.config)):
            fix = "It is a port: move it under `inputs:`."
        elif close := nearest(name, declared):
            meant.add(close)
        site.report(("config", name), "unknown-config", f"'{node.type}' has no setting '{name}'", fix)
    return meant - config.keys()


def _check_named_code(site: Site, setting: str, target: str) -> None:
    folder = site.level.flow.folder
    if target.endswith((".yaml", ".yml", ".json")) and setting != "import_path":
        if not (folder / target).is_file():
            fix = "Write the path from the folder of the flow that names it."
            site.report(("config", setting), "missing-file", f"there is no flow file {target}", fix)
        return
    try:
        import_target(target, folder)
    except InvalidFlow as invalid:
        for problem in invalid.problems:
            site.report(("config", setting), problem.code, problem.cause, problem.fix)


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ImportError:  # Its parent package is missing.
        return False


def _lines_below(site: Site, code: Any, message: str) -> int:
    """How far below its key lies the line that a message about a block of code names."""
    file, named = site.level.home.file, _LINE_OF_CODE.search(message)
    is_block = "\n" in str(code) and (file is None or file.suffix.lower() != ".json")
    return int(named[1]) if named and is_block else 0
