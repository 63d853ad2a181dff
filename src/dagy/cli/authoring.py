"""The commands for writing a flow. None of them runs it."""

import shlex
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from dagy.cli.arguments import AsJson, FlowPath, checked_flow, existing_store
from dagy.cli.terminal import Terminal, cell, problem_document
from dagy.cli.values import brief
from dagy.cli.wording import counted
from dagy.errors import DagyError
from dagy.spec.credentials import name_secrets, written_credentials
from dagy.spec.document import to_document
from dagy.spec.graph import mermaid, stages
from dagy.spec.literals import unwrap
from dagy.spec.model import UNSET, FlowSpec, NodeSpec
from dagy.spec.problems import InvalidFlow, Problem
from dagy.store.runs import DEFAULT_ORG
from dagy.values.text import shortened

_STARTER = Path(__file__).with_name("starter")
_STARTER_FILES = ("flow.yaml", "steps.py", "orders.csv")
_NO_GRAPH = "a durable flow, whose calls are known only as it runs. `dagy show RUN` lists them."


class Form(StrEnum):
    YAML = "yaml"
    JSON = "json"
    PYTHON = "python"


def init(folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if need be.")] = Path()) -> None:
    """Write a small working project."""
    with Terminal() as terminal:
        try:
            if taken := [str(folder / name) for name in _STARTER_FILES if (folder / name).exists()]:
                raise DagyError(
                    f"This would overwrite {', '.join(taken)}. Name another folder: dagy init my-project"
                )
            folder.mkdir(parents=True, exist_ok=True)
            for name in _STARTER_FILES:
                (folder / name).write_bytes((_STARTER / name).read_bytes())
        except OSError as error:
            raise DagyError(f"Cannot write to {folder}: {error.strerror}. Name another folder.") from None
        terminal.say(f"Wrote {', '.join(_STARTER_FILES)}{'' if folder == Path() else f' to {folder}'}. Try:")
        terminal.commands(
            *([] if folder == Path() else [(f"cd {shlex.quote(str(folder))}", "go there")]),
            ("dagy run flow.yaml", "run it"),
            ("dagy rerun --dry-run", "after editing steps.py: see what must run again"),
            ("dagy serve", "open it on the canvas"),
        )


def validate(
    paths: Annotated[list[str], typer.Argument(metavar="FLOW...", help="One flow or more.")],
    as_json: AsJson = False,
) -> None:
    """Report every problem of a flow, without running it."""
    with Terminal(as_json) as terminal:
        everything: list[Problem] = []
        for path in paths:
            try:
                flow, problems = checked_flow(path)
                if flow.spec.triggers:
                    from dagy.runs.triggers.unknown_flows import unknown_flows

                    problems += unknown_flows(flow.spec, existing_store(None), DEFAULT_ORG)
            except InvalidFlow as invalid:
                problems = invalid.problems
            everything += problems
            if not as_json:
                terminal.problems(problems)
                _say_verdict(terminal, path, problems)
        valid = all(problem.severity != "error" for problem in everything)
        if as_json:
            terminal.document({"valid": valid, "problems": list(map(problem_document, everything))})
        raise typer.Exit(0 if valid else 2)


def _say_verdict(terminal: Terminal, path: str, problems: list[Problem]) -> None:
    errors = sum(problem.severity == "error" for problem in problems)
    warnings = counted(len(problems) - errors, "warning") if len(problems) > errors else ""
    if errors:
        terminal.say(
            f"{path} has ", (counted(errors, "error"), "bold red"), warnings and f" and {warnings}", "."
        )
    else:
        terminal.say(f"{path} is ", ("valid", "bold green"), warnings and f", with {warnings}", ".")


def _sound_spec(terminal: Terminal, path: str) -> FlowSpec:
    """A flow that is fit to be shown. That takes none of the libraries that running it would."""
    flow, problems = checked_flow(path)
    problems = [problem for problem in problems if problem.code != "extra-not-installed"]
    if any(problem.severity == "error" for problem in problems):
        raise InvalidFlow(problems)
    terminal.problems(problems)
    return flow.spec


def plan(path: FlowPath, as_json: AsJson = False) -> None:
    """Show a flow's parameters and its parallel stages."""
    with Terminal(as_json) as terminal:
        spec = _sound_spec(terminal, path)
        groups = [] if spec.is_durable else stages(spec)
        if as_json:
            terminal.document({"flow": spec.name, "stages": groups})
            return
        size = f"{counted(len(spec.nodes), 'node')} in {counted(len(groups), 'stage')}"
        terminal.say((spec.name, "bold"), f": {_NO_GRAPH if spec.is_durable else size}")
        if spec.description:
            terminal.say(spec.description.strip())
        if spec.params:
            terminal.say("\n", ("Parameters", "bold"))
            rows = []
            for name, param in spec.params.items():
                default = "required" if param.default is UNSET else f"= {brief(unwrap(param.default))}"
                about = cell(param.description, "dim")
                rows.append([cell(name), cell(param.type, "dim"), cell(shortened(default, 40)), about])
            terminal.columns(rows, indent="  ")
        if spec.is_durable:
            return
        terminal.say(
            "\n", ("Stages", "bold"), (" (a node starts as soon as its own inputs are ready)", "dim")
        )
        rows = [
            [
                cell("" if index or inner != name else str(number), "bold"),
                cell(inner),
                cell(_about(node), "dim"),
            ]
            for number, group in enumerate(groups, 1)
            for index, name in enumerate(group)
            for inner, node in _with_body(name, spec.nodes[name])
        ]
        terminal.columns(rows, indent="  ")


def _with_body(path: str, node: NodeSpec) -> Iterator[tuple[str, NodeSpec]]:
    yield path, node
    for name, inner in (node.flow.nodes if node.flow else node.nodes).items():
        yield from _with_body(f"{path}/{name}", inner)


def _about(node: NodeSpec) -> str:
    facts = [node.call or node.type]
    for words, setting in (("for each of", node.for_each), ("while", node.while_), ("when", node.when)):
        if setting is not UNSET:
            facts.append(f"{words} {shortened(_bare(setting), 60)}")
    facts += [f"retries: {node.retries}"] if node.retries else []
    return ", ".join([*facts, *(["cached"] if node.cache else [])])


def _bare(setting: Any) -> str:
    if isinstance(setting, str):
        return setting.removeprefix("${{").removesuffix("}}").strip()
    return brief(unwrap(setting))


def graph(path: FlowPath) -> None:
    """Print a flow as a Mermaid flowchart."""
    with Terminal(reserve=True) as terminal:
        terminal.write(mermaid(_sound_spec(terminal, path)))


def export(
    path: FlowPath, to: Annotated[Form, typer.Option(case_sensitive=False, help="The form.")] = Form.YAML
) -> None:
    """Print a flow as a YAML or JSON flow file, or as Python."""
    from dagy.sdk.exporting.flows import python_source
    from dagy.spec.files.flow_file import dump_document

    with Terminal(reserve=True) as terminal:
        spec = _sound_spec(terminal, path)
        document = to_document(spec)
        for found in name_secrets(document, written_credentials(spec)):
            terminal.warn(f"{found.omission} `dagy secret set {found.secret_name}` supplies it.")
        for node_path, node, _ in spec.walk():
            if node.call and "<" in node.call:
                terminal.warn(
                    f"'{node_path}' calls {node.call}, which a flow file cannot import. "
                    "Define it with `def` at the top level of its module."
                )
        terminal.write(
            python_source(document, spec.file) if to is Form.PYTHON else dump_document(document, to)
        )
