"""Read and validate flows, importing their code, and report on them as plain data. For inspectors only."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Final, Union, get_args, get_origin

from dagy.engine.plan.definitions import Definition
from dagy.errors import DagyError
from dagy.executors.process.project import loaded_files_and_data
from dagy.flowgram.documents import read_text, written_type
from dagy.nodes.registry import node_registry
from dagy.nodes.typed import choices_of
from dagy.runs.deployments.programs import Program
from dagy.sdk.base_flow import BaseFlow
from dagy.sdk.loading import flows_in, source_of
from dagy.server.file_stamps import stamps_of
from dagy.server.flow_code import attach_registered
from dagy.server.inspector import needs
from dagy.server.inspector.answers import FileReport, FlowReport, source_by_suffix
from dagy.server.limits import MAX_FLOW_NODES
from dagy.server.models import common
from dagy.server.models.flows import NodePorts, Port
from dagy.server.models.nodes import NodeDefinition
from dagy.spec import ports
from dagy.spec.credentials import written_credentials
from dagy.spec.document import to_document
from dagy.spec.files.flow_file import all_problems, read_document
from dagy.spec.files.reading import Reading, read_path
from dagy.spec.files.subflows import attach_subflows
from dagy.spec.literals import write_data
from dagy.spec.model import UNSET, FlowSpec, ParamSpec
from dagy.spec.param_schemas import params_schema
from dagy.spec.problems import InvalidFlow, Problem
from dagy.store.database import StoreError
from dagy.store.run_meta import FlowSource, ServedCode
from dagy.values.secrecy import MASK
from dagy.values.text import editable_text

Registered = Mapping[str, NodeDefinition]

_PLAIN: Final = (UNSET, Any, NoneType, bool, int, float, str, list, dict)
_PLAIN_CONTAINERS: Final = (list, dict, Union, UnionType)
# Errors that leave every setting where its node's type expects it, and quote none.
_HARMLESS: Final = frozenset(
    {
        "bad-code",
        "cycle",
        "extra-not-installed",
        "missing-config",
        "missing-input",
        "missing-param",
        "port-type-mismatch",
        "unknown-name",
    }
)


def report_on_file(file: Path, registered: Registered) -> FileReport:
    began = time.time_ns()
    text = editable_text(file.read_bytes())
    kind, source = source_by_suffix(file), FlowSource(str(file))
    if kind == "python":
        readings = list(_python_flows(file))
    elif kind == "json" and (lowered := _flowgram(text, file)):
        kind, readings = "flowgram", [(lowered, source)]
    else:
        readings = [(read_path(file), source)]
    flows = [report_on(reading, source, registered, file.stem) for reading, source in readings]
    secrets, is_understood = (
        sorted({key for flow in flows for key in flow.secrets}),
        all(flow.is_understood for flow in flows),
    )
    for flow in flows:  # They share the file's text.
        flow.secrets, flow.is_understood = secrets, is_understood
    if kind in ("yaml", "json"):
        flows[0].document = None
        with suppress(InvalidFlow):
            flows[0].document = read_document(text)
    walked = [each for reading, _ in readings if reading.spec for each in reading.spec.walk()]
    files = {str(file), *loaded_files_and_data(), *(str(flow.file) for _, _, flow in walked if flow.file)}
    if not all(flow.program for flow in flows):  # It may be mended by a module that did not load.
        files |= {str(file.parent), *map(str, file.parent.glob("*.py"))}
    other_types = sorted(filterfalse(_is_builtin, {written_type(node) for _, node, _ in walked}))
    return FileReport(
        text=text,
        source=kind,
        flows=flows,
        stamps=stamps_of(files, began),
        other_types=other_types,
        registered={kind: registered[kind] for kind in other_types if kind in registered},
    )


def _flowgram(text: str, file: Path) -> Reading | None:
    try:
        spec = read_text(text, file)
    except InvalidFlow as invalid:
        return Reading(None, invalid.problems)
    return None if spec is None else Reading(spec, [])


def _python_flows(file: Path) -> Iterator[tuple[Reading, FlowSource]]:
    try:
        flows = flows_in(file)
    except InvalidFlow as invalid:
        yield Reading(None, invalid.problems), FlowSource()
        return
    for name, flow in {id(flow): (name, flow) for name, flow in flows.items()}.values():
        yield _traced(flow, name, file)


def _traced(flow: BaseFlow, name: str, file: Path) -> tuple[Reading, FlowSource]:
    try:
        return Reading(flow.spec, []), replace(source_of(flow, flow.spec), file=str(file), flow=name)
    except InvalidFlow as invalid:
        problems = invalid.problems
    except Exception as error:  # Tracing runs the flow's function.
        problems = [
            Problem("bad-flow", f"{type(error).__name__}: {error}", "Fix the flow's function.", file=file)
        ]
    return Reading(None, problems), FlowSource(flow=flow.settings.get("name", flow.__name__))


def report_on(reading: Reading, source: FlowSource, registered: Registered, unnamed: str) -> FlowReport:
    spec = reading.spec
    if spec is None:
        return FlowReport(name=source.flow or unnamed, problems=_shown(reading.problems))
    try:
        attach_subflows(spec)
        if (count := sum(1 for _ in spec.walk())) > MAX_FLOW_NODES:
            cause = f"the flow has {count:,} nodes, and a server takes {MAX_FLOW_NODES:,}"
            raise InvalidFlow([Problem("limit", cause, "Use `for_each` for repeated work.", file=spec.file)])
        unloadable = attach_registered(spec, registered)
        failed = {problem.node for problem in unloadable}
        problems = unloadable + [
            problem
            for problem in all_problems(reading)
            if problem.code != "unknown-type" or problem.node not in failed
        ]
        document, definition = to_document(spec), Definition.of(spec)
    except StoreError:
        raise
    except DagyError as error:
        problems = error.problems if isinstance(error, InvalidFlow) else [Problem("bad-flow", str(error))]
        return FlowReport(name=spec.name, problems=_shown(problems))
    credentials = written_credentials(spec)
    report = FlowReport(
        name=spec.name,
        problems=_shown(
            [*problems, *(needs.written_in_clear(found) for found in credentials if found.value != MASK)]
        ),
        is_understood=all(problem.code in _HARMLESS for problem in problems if problem.severity == "error"),
        secret_uses=list(needs.secret_uses(spec)),
        followed_flows=needs.followed_flows(spec),
        document=document,
        outline={key: value for key, value in document.items() if key not in ("nodes", "ui")},
        choices={name: _choices(param.annotation) for name, param in spec.params.items()},
        node_count=count,
        ports=dict(_ports(spec)),
        secrets=sorted(definition.secrets | {found.value for found in credentials}),
    )
    if not any(problem.severity == "error" for problem in problems):
        used = {kind: registered[kind] for _, n, _ in spec.walk() if (kind := written_type(n)) in registered}
        report.params_schema = params_schema(spec)
        report.program = Program(
            record=definition.text,
            secrets=report.secrets,
            source=source,
            origin=ServedCode(node_types={kind: node.model_dump(mode="json") for kind, node in used.items()}),
            has_python_params=_needs_classes(spec),
        )
    return report


def _shown(problems: list[Problem]) -> list[common.Problem]:
    return [common.Problem.of(problem) for problem in problems]


def _is_builtin(node_type: str) -> bool:
    if node_type in ports.CONSTRUCTS:
        return True
    cls = node_registry.get(node_type)
    return cls is not None and cls.__module__.startswith("dagy.")


def _ports(spec: FlowSpec) -> Iterator[tuple[str, NodePorts]]:
    def listed(named: dict[str, ports.Port]) -> list[Port]:
        return [
            Port(
                id=name,
                types=list(map(str, port.types)),
                required=port.required,
                many=port.many,
                choices=_choices(port.annotation),
            )
            for name, port in named.items()
        ]

    for address, node, flow in spec.walk():
        if node.target is None and (
            node.call or not (node.type in ports.CONSTRUCTS or ports.node_class(node))
        ):
            continue
        with suppress(Exception):  # Validation has said why a node has no ports.
            found = ports.ports_outside(node, ports.ports_of(node, flow))
            yield (
                address,
                NodePorts(
                    inputs=listed(found.inputs),
                    outputs=listed(found.outputs),
                    first_output=found.first_output,
                    open_inputs=found.open_input is not None,
                ),
            )


def _choices(annotation: Any) -> list[Any]:
    return [choice for choice in choices_of(annotation) if type(choice) in (str, int, float, bool)]


def _needs_classes(spec: FlowSpec) -> bool:
    """Whether giving the parameters their values could take user code: to convert one, or to unpack one."""
    written = [
        write_data(spec.triggers),
        *(write_data(p.default) for p in spec.params.values() if p.default is not UNSET),
    ]
    return "'packed'" in repr(written) or not all(map(_takes_json, spec.params.values()))


def _takes_json(param: ParamSpec) -> bool:
    if get_origin(param.annotation) in (Union, UnionType) and param.default is not None:
        return False  # Only the annotation tells that it takes null.
    return param.type == "path" or _is_plain(param.annotation)


def _is_plain(annotation: Any) -> bool:
    if get_origin(annotation) in _PLAIN_CONTAINERS:
        return all(map(_is_plain, get_args(annotation)))
    return any(annotation is plain for plain in _PLAIN)
