"""The child process that answers questions about flows. Each public method of `Questions` is one."""

import base64
import json
import logging
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Final

from dagy.engine.plan.compiler import compile_plan
from dagy.engine.plan.definitions import Definition, recorded_flow
from dagy.engine.preview import preview
from dagy.errors import DagyError
from dagy.flowgram.documents import read_text
from dagy.nodes.registry import node_registry
from dagy.runs.deployments.programs import Program, masked
from dagy.runs.deployments.project_code import find_code
from dagy.runs.drafts import RunMaker, encode_params, without_params
from dagy.runs.rerunning import draft_rerun
from dagy.sdk.exporting.flows import python_source
from dagy.server.child_process import Message, Parent
from dagy.server.errors import Refusal, as_refusal, refusing_params
from dagy.server.flow_code import attach_registered, edits_of, stand_in, with_code
from dagy.server.inspector.flow_reports import report_on, report_on_file
from dagy.server.inspector.shapes import shapes_of
from dagy.server.limits import MAX_FLOW_NODES
from dagy.server.models.nodes import NodeDefinition
from dagy.spec.credentials import name_secrets, written_credentials
from dagy.spec.document import to_document
from dagy.spec.files.editing import update_text
from dagy.spec.files.flow_file import dump_document, read_document
from dagy.spec.files.moves import Move
from dagy.spec.files.reading import Reading, as_document, read, read_path
from dagy.spec.importing.modules import forget_edited_imports
from dagy.spec.literals import read_data, unwrap
from dagy.spec.model import FlowSpec
from dagy.spec.params import as_annotated, bind_params
from dagy.spec.problems import InvalidFlow
from dagy.spec.pruning import up_to
from dagy.store.run_meta import FlowSource, ServedCode
from dagy.store.store import Store, open_store

Written = str | dict[str, Any]

_UNMISTAKABLE: Final = 12  # characters


class Questions:
    def __init__(self, store: str, org: str) -> None:
        self._address = store
        self._org = org

    @property
    def _store(self) -> Store:
        return open_store(self._address)

    def installed_nodes(self) -> Any:
        listed = node_registry.list_all()
        return [entry | {"shapes": shapes_of(node_registry.get(entry["node_type"]))} for entry in listed]

    def inspect_file(self, file: str, registered: list[Any]) -> Any:
        return report_on_file(Path(file), _by_type(registered)).model_dump(mode="json")

    def check(self, written: Written, file: str, registered: list[Any]) -> Any:
        """A flow that is not saved. `file` is where its relative paths start from."""
        report = report_on(read(written, Path(file)), FlowSource(), _by_type(registered), Path(file).stem)
        return report.model_dump(mode="json")

    def parse(self, text: str, name: str) -> Any:
        """The document in an uploaded file's text, and its format."""
        if (spec := read_text(text)) is not None:
            document = to_document(replace(spec, name=name))
            return {"document": document, "format": "flowgram", "text": dump_document(document, "yaml")}
        return {"document": read_document(text), "format": "json" if _is_json(text) else "yaml", "text": text}

    def write(self, document: dict[str, Any], text: str, moves: Any, to: str) -> str:
        """The document as text in the form `to`, keeping all that it can of `text`."""
        written = _rewritten(text, document, moves and [(tuple(start), tuple(end)) for start, end in moves])
        if _is_json(written) == (to == "json"):
            return written
        document = read_document(written)  # in the text's order, which a browser does not keep
        return dump_document(document, to)

    def export(
        self, document: dict[str, Any], text: str, moves: Any, to: str, file: str, registered: list[Any]
    ) -> Any:
        """As `write`, with secrets in place of the credentials that are written into the flow."""
        text = self.write(document, text, moves, "yaml")
        reading, document = read(text, Path(file)), read_document(text)
        if reading.spec is None:
            raise InvalidFlow(reading.problems)
        attach_registered(reading.spec, _by_type(registered))
        credentials = written_credentials(reading.spec)
        notes = [
            f"{found.omission} Store it as the secret {found.secret_name}."
            for found in name_secrets(document, credentials)
        ]
        # A short one, such as the password "postgres", may stand elsewhere by chance.
        hidden = masked(document, [found.value for found in credentials if len(found.value) >= _UNMISTAKABLE])
        if hidden != document:
            document = hidden
            notes.append("A credential also stood in other text, where it is now ***.")
        if to != "python":
            return {"text": self.write(document, text, [], to), "notes": notes}
        problems = report_on(read(document, Path(file)), FlowSource(), _by_type(registered), "flow").problems
        if errors := [
            each for each in problems if each.severity == "error" and each.code != "extra-not-installed"
        ]:
            raise Refusal(422, "A flow with errors cannot be written in Python.", problems=errors)
        return {"text": python_source(document, Path(file)), "notes": notes}

    def up_to(self, program: Any, file: str, node: str, including: bool, registered: list[Any]) -> Any:
        """The program of a part of a flow. With no `program`, the file has errors, perhaps only elsewhere."""
        if program is not None:
            whole = Program.model_validate(program)
            text = Definition.of(up_to(whole.spec, node, including=including)).text
            return whole.model_dump(mode="json") | {"record": text}
        reading = read_path(file)
        if reading.spec is None:
            raise InvalidFlow(reading.problems)
        part = up_to(reading.spec, node, including=including)
        paths = {None, *(path for path, _, _ in part.walk())}
        own = Reading(part, [problem for problem in reading.problems if problem.node in paths])
        report = report_on(own, FlowSource(file), _by_type(registered), part.name)
        if report.program is None:
            errors = [problem for problem in report.problems if problem.severity == "error"]
            raise Refusal(422, f"'{node}', or a node that it needs, has an error.", problems=errors)
        return report.program.model_dump(mode="json")

    def prepare_save(self, written: Written, file: str, name: str, old_text: str | None) -> Any:
        """The text to write, and the name that the flow then has. It need not be valid, only readable."""
        document = read_document(written) if isinstance(written, str) else as_document(written)
        if not isinstance(document.get("nodes", ()), dict | None):
            raise Refusal(422, "A flow needs `nodes`: a mapping from ids to nodes.", field="nodes")
        if not isinstance(document.get("name", ""), str):
            raise Refusal(422, "A flow's `name` must be text.", field="name")
        if not isinstance(written, str):
            named = {} if "name" in document or Path(file).stem == name else {"name": name}
            written = _rewritten(old_text or "", ({} if old_text else {"dagy": 1}) | named | document)
        elif file.lower().endswith(".json") and not _is_json(written):
            raise Refusal(422, f"{Path(file).name} is a JSON file, and this text is not JSON.", field="body")
        reading = read(written, Path(file))
        if reading.spec is None:
            raise InvalidFlow(reading.problems)
        if sum(1 for _ in reading.spec.walk()) > MAX_FLOW_NODES:
            message = f"A flow may have {MAX_FLOW_NODES:,} nodes. Use `for_each` for repeats."
            raise Refusal(422, message, field="nodes")
        return {"text": written, "name": reading.spec.name}

    def bind(self, program: Any, given: Any, kept: list[str]) -> dict[str, str]:
        """Encoded values for the parameters but those `kept`, each of the class that it is annotated as."""
        held = Program.model_validate(program)
        spec = self._with_code(held)
        with refusing_params():
            bound = bind_params(without_params(spec, kept), _params(held, spec, given))
            return _as_text(encode_params(self._store, bound, held.secrets))

    def rerun(self, program: Any, given: Any, run_id: str, listed: bool, options: dict[str, Any]) -> Any:
        held, store = Program.model_validate(program), self._store
        spec = self._with_code(held)
        plan, maker = compile_plan(spec), RunMaker(store, spec, held.definition, held.meta)
        with refusing_params():
            run = draft_rerun(maker, plan, store.runs.get(run_id), _params(held, spec, given), **options).run
        steps = [asdict(verdict) for verdict in preview(store, run, plan)] if listed else []
        return {"id": run.id, "meta": run.meta.to_json(), "params": _as_text(run.params), "steps": steps}

    def code_of(self, program: Any) -> Any:
        held = Program.model_validate(program)
        compile_plan(self._with_code(held))  # It imports the flow, which may add to `sys.path`.
        return asdict(find_code(held))

    def _with_code(self, program: Program) -> FlowSpec:
        return with_code(self._store, stand_in(self._org, program.meta), program.spec)

    def recorded_program(self, run_id: str) -> Any:
        run = self._store.runs.get(run_id)
        facts = {
            "source": run.meta.source,
            "origin": run.meta.server or ServedCode(),
            "has_python_params": True,
        }
        return Program.of(recorded_flow(self._store, run)).model_copy(update=facts).model_dump(mode="json")

    def check_resume(self, run_id: str) -> list[str]:
        return edits_of(self._store, self._store.runs.get(run_id)).warnings("A rerun")


def _params(program: Program, spec: FlowSpec, given: Any) -> dict[str, Any]:
    values: dict[str, Any] = unwrap(read_data(given))
    return as_annotated(spec, values) if program.has_python_params else values


def _as_text(values: dict[str, bytes]) -> dict[str, str]:
    return {name: base64.b64encode(value).decode() for name, value in values.items()}


def _by_type(registered: list[Any]) -> dict[str, NodeDefinition]:
    return {entry["node_type"]: NodeDefinition.model_validate(entry) for entry in registered}


def _is_json(text: str) -> bool:
    try:
        json.loads(text.encode())
    except ValueError:
        return False
    return True


def _rewritten(old_text: str, document: dict[str, Any], moves: list[Move] | None = None) -> str:
    with suppress(InvalidFlow):  # The old text is unreadable, so it has nothing to keep.
        return update_text(old_text, document, moves)
    return update_text("", document)


def _reply(message: Message) -> Message:
    try:
        forget_edited_imports()
        answer = getattr(Questions(**message["context"]), message["question"])(**message["arguments"])
        return {"answer": answer}
    except DagyError as error:
        refusal = as_refusal(error)
    except Exception as error:  # It may come from any line of the flow's own code.
        logging.getLogger("dagy.server").exception("A flow could not be read.")
        refusal = Refusal(422, f"The flow cannot be read: {type(error).__name__}: {error}")
    return {"status": refusal.status, "refusal": refusal.body.model_dump(mode="json")}


def main() -> None:
    parent = Parent()
    for message in parent.messages():
        parent.send(_reply(message))
    parent.leave()


if __name__ == "__main__":
    main()
