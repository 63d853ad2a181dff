"""Find every problem of a flow before anything runs.

This imports the flow's `call` targets, and never runs a task or inline code. The rules for one
node's keys are in `node_rules.py`, for types in `type_rules.py`, and for the graph in `graph_rules.py`.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any, Final

from dagy.errors import DagyError
from dagy.spec.document import changed_options
from dagy.spec.expressions.references import LETTER, Reference
from dagy.spec.expressions.templates import (
    Constant,
    Edge,
    Expression,
    ListOf,
    Template,
    parse,
    references,
)
from dagy.spec.files.subflows import attach_subflows
from dagy.spec.importing.targets import import_target
from dagy.spec.limits import MAX_NESTING
from dagy.spec.literals import unwrap
from dagy.spec.model import UNSET, FlowSpec, NodeSpec, ParamSpec, whole
from dagy.spec.params import objection
from dagy.spec.ports import ANY_PORT, PARAM_TYPES, Port, Ports, member_port, node_class, ports_of
from dagy.spec.problems import InvalidFlow, KeyPath, Problem, shown, suggest
from dagy.spec.shared_limits import BadLimit, Limit
from dagy.spec.validation import graph_rules, node_rules, type_rules
from dagy.spec.validation.levels import Level, LinkKind, Site
from dagy.spec.wiring import ReadAt, config_settings, control_settings, variables_inside

_CONDITIONS: Final = frozenset({"when", "while", "break_if", "continue_if"})
_ALMOST_A_REFERENCE: Final = re.compile(rf"\$?\{{* ?({LETTER}+)\.({LETTER}+) ?\}}*")
_WITHOUT_DOLLAR: Final = re.compile(r"(?<![${])\{\{ *[^\W\d][\w.\[\]|() ]{0,200}\}\}")
_MEMBER: Final = re.compile(rf"\$\{{\{{ *{LETTER}+\.{LETTER}+\[(\d+)\] *\}}\}}")
_ORDER: Final = re.compile(rf"({LETTER}+)(?:\.(.+))?")


def validate(spec: FlowSpec) -> list[Problem]:
    """All errors and warnings, in the order of the file."""
    try:
        problems = attach_subflows(spec)
    except InvalidFlow as invalid:
        return invalid.problems
    checker = _Checker()
    checker.import_calls(spec)
    checker.flow(Level(spec, spec.nodes, problems, spec))
    return in_order([*spec.warnings, *problems], spec)


def in_order(problems: Iterable[Problem], spec: FlowSpec) -> list[Problem]:
    """Each problem once: by line, with those of included files last."""
    return sorted(dict.fromkeys(problems), key=lambda p: (p.file != spec.file, str(p.file), p.line or 0))


class _Checker:
    def __init__(self) -> None:
        self._failed_imports: dict[int, InvalidFlow] = {}
        self._unknown_types: dict[str, InvalidFlow] = {}
        self._checked_flows: set[int] = set()

    def import_calls(self, spec: FlowSpec) -> None:
        """Import first, since a module may define a node type that an earlier node uses."""
        found: dict[tuple[str, int], Any] = {}
        for _, node, flow in spec.walk():
            if node.target is not None or node.call is None:
                continue
            key = node.call, id(flow)
            if key not in found:
                try:
                    found[key] = import_target(node.call, flow.folder)
                except InvalidFlow as invalid:
                    found[key] = invalid
            if isinstance(found[key], InvalidFlow):
                self._failed_imports[id(node)] = found[key]
            else:
                node.target = found[key]

    def flow(self, level: Level) -> None:
        spec = level.flow
        if id(spec) in self._checked_flows:
            return
        self._checked_flows.add(id(spec))
        _check_flow_settings(level)
        self._level(level)
        site = Site(level, None, level)
        for name, value in spec.outputs.items():
            _follow(site, ("outputs", name), value, ReadAt.OUTSIDE)
        if not spec.nodes and not spec.outputs:
            site.warn(("nodes",), "empty-flow", "the flow has no nodes", "Add one under `nodes:`.")

    def _level(self, level: Level) -> None:
        for node_id, node in level.nodes.items():
            if (ports := self._ports(level, node_id, node)) is not None:
                level.ports[node_id] = ports
        for node_id, node in level.nodes.items():
            self._node(Site(level, node_id, level), node_id, node)
        graph_rules.check_level(level)

    def _ports(self, level: Level, node_id: str, node: NodeSpec) -> Ports | None:
        failure = self._failed_imports.get(id(node)) or self._unknown_types.get(node.type)
        if failure is None:
            if node.type == "subflow" and node.flow is None and "path" in node.config:
                return None  # Why its file cannot be read has been reported.
            try:
                return ports_of(node, level.flow)
            except InvalidFlow as invalid:
                failure = invalid
                if invalid.problems[0].code == "unknown-type":  # Its hint takes the whole catalogue.
                    self._unknown_types[node.type] = invalid
            except Exception as error:
                node_rules.report_broken_class(Site(level, node_id, level), node, error)
                return None
        for problem in failure.problems:
            level.report(
                node_id, ("call" if node.call else "type",), problem.code, problem.cause, problem.fix
            )
        return None

    def _node(self, site: Site, node_id: str, node: NodeSpec) -> None:
        node_rules.check_id(site, node_id)
        if (options := changed_options(node)) or node.type == "loop":
            node_rules.check_options(site, node, options)
            self._control(site, node_id, node)
        ports = site.level.ports.get(node_id)
        for name, value in node.inputs.items():
            _check_input(site, node, ports, name, value)
        if ports is not None and ports.inputs.keys() != node.inputs.keys():
            node_rules.check_required_inputs(site, node, ports)
        if node.config or node.type != "python_function" or isinstance(node.target, type):
            _check_config(site, node, known_type=ports is not None)
        if node.flow is not None and node.type == "subflow":
            level = site.level
            included = "path" in node.config
            home, keys = (
                (node.flow, ()) if included else (level.home, (*level.keys, "nodes", node_id, "flow"))
            )
            self.flow(
                Level(node.flow, node.flow.nodes, level.problems, home, keys, f"{level.path}{node_id}/")
            )

    def _control(self, site: Site, node_id: str, node: NodeSpec) -> None:
        for index, written in enumerate(node.after):
            _check_order(site, ("after", index), written, "after")
        for index, written in enumerate(node.after_any):
            _check_order(site, ("after_any", index), written, "after_any")
        if node.for_each is not UNSET or node.type == "loop":
            variable_ports = {"index": type_rules.INDEX}
            if node.for_each is not UNSET:
                variable_ports[node.as_] = _check_for_each(site, node.for_each)
            site.body = site.level.body(node_id, variables_inside(node, site.level.variables), variable_ports)
            self._level(site.body)
        for keys, value, read_at in control_settings(node):
            if keys[0] != "for_each":
                template = _follow(site, keys, value, read_at)
                if keys[0] in _CONDITIONS and template is not None:
                    _check_condition(site, keys, value, template)


def _check_flow_settings(level: Level) -> None:
    spec, site = level.flow, Site(level, None, level)
    node_rules.check_executor(site, spec.executor)
    for name, param in spec.params.items():
        if param.type not in PARAM_TYPES:
            cause = f"parameter '{name}' has the unknown type '{param.type}'"
            site.report(("params", name), "bad-value", cause, suggest(param.type, PARAM_TYPES, "Use `any`."))
        elif param.default is not UNSET and (wrong := _objection(param, param.default)):
            cause = f"parameter '{name}' {wrong}"
            site.report(("params", name, "default"), "bad-param", cause, "Change its default or its type.")
    for key, value in spec.budget.items():
        if not _suits_budget(key, value):
            fix = (
                "Write {tokens: N}, with a whole number, {usd: 2.5} or {prices: {M: {input: 1, output: 4}}}."
            )
            site.report(("budget", key), "bad-value", f"a budget cannot be {shown(spec.budget)}", fix)
    node_rules.check_timeout(site, spec.timeout_seconds)
    if spec.limits or spec.limit or spec.limit_key is not None:
        _check_limits(site, spec)
    if spec.triggers:
        _check_triggers(site, spec)


def _check_limits(site: Site, spec: FlowSpec) -> None:
    for name, definition in spec.limits.items():
        try:
            Limit(name, **definition)
        except BadLimit as error:
            site.report(("limits", name), "bad-value", error.cause, error.fix)
    node_rules.check_limit(site, spec.limit)
    if spec.limit_key is None:
        return
    keys = ("limit_key",)
    if not spec.limit:
        site.report(keys, "misplaced-key", "'limit_key' applies only together with `limit`", "Add `limit`.")
    elif (template := _parse(site, keys, spec.limit_key, ReadAt.OUTSIDE)) is not None:
        if all(reference.name in ("params", "run") for reference in references(template)):
            _resolve_all(site, keys, spec.limit_key, template, ReadAt.OUTSIDE)
        else:
            cause = "a flow's `limit_key` is read before any node runs, and sees only `params` and `run`"
            site.report(keys, "bad-value", cause, "Write it as ${{ params.NAME }}.")


def _suits_budget(key: str, value: Any) -> bool:
    if key == "prices":
        return isinstance(value, dict) and all(
            isinstance(price, dict)
            and {"input"} <= price.keys() <= {"input", "output"}
            and all(_suits_budget("usd", dollars) for dollars in price.values())
            for price in value.values()
        )
    return type(value) in {"tokens": (int,), "usd": (int, float)}.get(key, ()) and 0 <= value < float("inf")


def _objection(param: ParamSpec, written: Any) -> str | None:
    try:
        value = unwrap(written)
        return objection(param, whole(value) if param.type == "integer" else value)
    except DagyError as error:
        return f"has a value that cannot be unpacked: {error}"


def _check_triggers(site: Site, spec: FlowSpec) -> None:
    from dagy.spec.triggers import read_triggers

    triggers, faults = read_triggers(spec)
    for fault in faults:
        site.report(fault.keys, fault.code, fault.cause, fault.fix)
    for index, trigger in triggers.items():
        given = getattr(trigger, "params", {})
        for name, value in given.items():
            keys = ("triggers", index, "params", name)
            if name not in spec.params:
                cause = f"the flow has no parameter '{name}'"
                site.report(keys, "unknown-param", cause, suggest(name, spec.params))
            elif wrong := _objection(spec.params[name], value):
                site.report(keys, "bad-param", f"parameter '{name}' {wrong}", "Give a value of that type.")
        for name, param in spec.params.items():
            if trigger.type == "schedule" and param.default is UNSET and name not in given:
                cause = f"the schedule gives no value for the required parameter '{name}'"
                fix = "Add it to the trigger's `params`, or give it a default."
                site.report(("triggers", index), "missing-param", cause, fix)


def _parse(site: Site, keys: KeyPath, value: Any, read_at: ReadAt) -> Template | None:
    try:
        return parse(value, site.variables(read_at))
    except DagyError as error:
        if not isinstance(value, list | dict):
            cause, _, fix = str(error).rpartition(". ")
            site.report(keys, "bad-expression", cause or fix, fix if cause else "")
            return None
    except RecursionError:
        cause = f"values are nested deeper than the limit of {MAX_NESTING}, or hold themselves"
        site.report(keys, "limit", cause, "Flatten the value.")
        return None
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        _follow(site, (*keys, key), item, read_at)
    return None


def _follow(site: Site, keys: KeyPath, value: Any, read_at: ReadAt) -> Template | None:
    """Parse a setting and resolve all that it reads."""
    template = _parse(site, keys, value, read_at)
    if template is not None:
        _resolve_all(site, keys, value, template, read_at)
    return template


def _resolve_all(site: Site, keys: KeyPath, value: Any, template: Template, read_at: ReadAt) -> None:
    if isinstance(template, Constant | Expression) and keys[0] in ("inputs", "outputs", "next", "config"):
        _warn_of_bare_references(site, keys, value)
    if isinstance(template, Edge | Expression):
        for reference in references(template):
            site.resolve(reference, keys, read_at, "guarded" if reference.guarded else "required")
    elif not isinstance(template, Constant):
        items = enumerate(template.items) if isinstance(template, ListOf) else template.items.items()
        for key, item in items:
            _resolve_all(site, (*keys, key), value[key], item, read_at)


def _warn_of_bare_references(site: Site, keys: KeyPath, text: Any) -> None:
    if type(text) is list or type(text) is dict:
        for key, item in text.items() if isinstance(text, dict) else enumerate(text):
            if type(item) is not str or "{{" in item:
                _warn_of_bare_references(site, (*keys, key), item)
    elif type(text) is not str:
        return
    elif "{{" in text and (match := _WITHOUT_DOLLAR.search(text)):
        node = site.level.nodes.get(site.node_id or "")
        if not (node and node.type.startswith("flowgram.")):  # FlowGram's own templates look like this.
            cause = f"{shown(match[0])} is passed on as text"
            site.warn(keys, "bare-reference", cause, f"For its value, write ${match[0]}.")
    elif "." in text and (match := _ALMOST_A_REFERENCE.fullmatch(text)):
        name, port = match.groups()
        nodes = [level.ports[name].outputs for level in site.body.levels() if name in level.ports]
        if port in (site.level.flow.params if name == "params" else nodes[0] if nodes else ()):
            cause = f"{shown(text)} is passed on as text"
            site.warn(keys, "bare-reference", cause, f"For its value, write ${{{{ {name}.{port} }}}}.")


def _check_input(site: Site, node: NodeSpec, ports: Ports | None, name: str, value: Any) -> None:
    keys = ("inputs", name)
    target = ANY_PORT if ports is None else ports.inputs.get(name, ports.open_input)
    if target is None:
        assert ports is not None
        node_rules.report_unknown_input(site, node, ports, name)
        target = ANY_PORT
    template = _parse(site, keys, value, ReadAt.START)
    if type(template) is Edge:
        kind: LinkKind = "required" if target.required else "optional"
        source = site.resolve(template.reference, keys, ReadAt.START, kind)
        type_rules.check_edge(site, keys, template.reference, source, target)
    elif type(template) is ListOf and target.many:
        for index, item in enumerate(template.items):
            if type(item) is Edge:
                source = site.resolve(item.reference, (*keys, index), ReadAt.START, "optional")
                type_rules.check_edge(site, (*keys, index), item.reference, source, target)
            else:
                _resolve_all(site, (*keys, index), value[index], item, ReadAt.START)
    elif type(template) is Expression and (member := _MEMBER.fullmatch(value)) and _reads_a_port(template):
        source = site.resolve(template.references[0], keys, ReadAt.START, "required")
        if target.annotation is not Any:
            given = member_port(source, int(member[1]))
            type_rules.check_edge(site, keys, value.strip("${} "), given, target)
    elif template is not None:
        _resolve_all(site, keys, value, template, ReadAt.START)
        param = node.flow.params.get(name) if node.flow else None
        type_rules.check_value(site, keys, template, target, param)


def _reads_a_port(expression: Expression) -> bool:
    return len(expression.references) == 1 and expression.references[0].port is not None


def _check_config(site: Site, node: NodeSpec, known_type: bool) -> None:
    if not known_type and node.type != "subflow":
        return  # Without the class there is no telling code, which is no template, from the rest.
    templates = {
        keys[1]: _follow(site, keys, value, read_at) for keys, value, read_at in config_settings(node)
    }
    cls = node_class(node)
    if cls is None:
        node_rules.check_construct_config(site, node)
        return
    node_rules.check_class_config(site, node, cls, templates)
    cases = node.config.get("cases") if node.type == "branch" and templates.get("cases") else None
    for index, case in enumerate(cases if isinstance(cases, list) else ()):
        if isinstance(case, dict) and "when" in case:
            template = parse(case["when"], site.body.variables)
            _check_condition(site, ("config", "cases", index, "when"), case["when"], template)


def _check_condition(site: Site, keys: KeyPath, value: Any, template: Template) -> None:
    is_text = isinstance(template, Expression) and template.is_text
    if isinstance(template, Constant) and isinstance(template.value, str):
        is_text = isinstance(value, str) and "${{" in value
    if not is_text and (isinstance(value, bool) or (isinstance(value, str) and "${{" in value)):
        return
    if is_text:
        cause = f"`{keys[-1]}` has text or a line break outside its ${{{{ }}}}, so it would always hold"
        fix = "Put the whole condition inside one ${{ }}. To spread it over lines, start it with `>-`."
    else:
        cause = f"`{keys[-1]}` is the fixed value {shown(value)}, not a condition"
        fix = f"Write ${{{{ {value if isinstance(value, str) and value else '...'} }}}}."
    site.report(keys, "bad-condition", cause, fix)


def _check_for_each(site: Site, value: Any) -> Port:
    """The port that stands for one item."""
    keys = ("for_each",)
    template = _parse(site, keys, value, ReadAt.OUTSIDE)
    if type(template) is Edge:
        source = site.resolve(template.reference, keys, ReadAt.OUTSIDE, "required")
        return type_rules.item_of(site, template.reference, source)
    if template is not None:
        _resolve_all(site, keys, value, template, ReadAt.OUTSIDE)
        type_rules.check_items(site, template)
    return ANY_PORT


def _check_order(site: Site, keys: KeyPath, written: str, kind: LinkKind) -> None:
    parts = _ORDER.fullmatch(written) if isinstance(written, str) else None
    if parts is None or parts[1] in ("params", "secrets", "run", *site.level.variables):
        cause = f"`{kind}` lists nodes, and {shown(written)} is none"
        site.report(keys, "bad-order", cause, "Write [node] or [node.port, other], without ${{ }}.")
    else:
        site.resolve(Reference(parts[1], parts[2]), keys, ReadAt.OUTSIDE, kind)
