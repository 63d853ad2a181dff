"""The child process that answers questions about flows. Each public method of `Questions` is one."""

import base64
import json
import logging
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from dagy.engine.plan.compiler import compile_plan
from dagy.engine.plan.definitions import recorded_flow
from dagy.engine.reuse.keys import check_from_node
from dagy.engine.reuse.preview import preview
from dagy.engine.run_facts import run_codec
from dagy.errors import DagyError
from dagy.flowgram.documents import read_text
from dagy.nodes.registry import node_registry
from dagy.runs.deployments.programs import Program
from dagy.server.child_process import Message, Parent
from dagy.server.errors import Refusal, as_refusal, bad_params
from dagy.server.flow_code import plan_of, stand_in, with_code
from dagy.server.inspector.flow_reports import examine, examine_file
from dagy.server.limits import MAX_FLOW_NODES
from dagy.server.models.nodes import NodeDefinition
from dagy.spec.document import to_document
from dagy.spec.files.editing import update_text
from dagy.spec.files.flow_file import read_document
from dagy.spec.files.reading import as_document, read
from dagy.spec.files.spelling import json_text
from dagy.spec.literals import read_data, unwrap
from dagy.spec.model import UNSET, ParamSpec
from dagy.spec.params import bind_params
from dagy.spec.problems import InvalidFlow, Problem
from dagy.store.run_meta import FlowSource, RunMeta, ServedCode
from dagy.store.runs import RunRow
from dagy.store.store import Store, open_store

Written = str | dict[str, Any]


class Questions:
    def __init__(self, store: str, org: str) -> None:
        self._address = store
        self._org = org

    @property
    def _store(self) -> Store:
        return open_store(self._address)

    def installed_nodes(self) -> Any:
        return node_registry.list_all()

    def inspect_file(self, file: str, registered: list[Any]) -> Any:
        return examine_file(Path(file), _by_type(registered)).model_dump(mode="json")

    def check(self, written: Written, file: str, registered: list[Any]) -> Any:
        """A flow that is not saved. `file` is where its relative paths start from."""
        report = examine(read(written, Path(file)), FlowSource(), _by_type(registered), Path(file).stem)
        return report.model_dump(mode="json")

    def parse(self, text: str, name: str) -> Any:
        """The document in an uploaded file's text, and its format."""
        if (spec := read_text(text)) is not None:
            return {"document": to_document(replace(spec, name=name)), "format": "flowgram"}
        return {"document": read_document(text), "format": "json" if _is_json(text) else "yaml"}

    def export(self, document: dict[str, Any], to: Literal["yaml", "json"], old_text: str | None) -> str:
        if to == "json":
            return json_text(as_document(document), step="  ") + "\n"
        return _rewritten("" if old_text is None or _is_json(old_text) else old_text, document)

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
        with with_code(self._store, stand_in(self._org, held.meta()), held.spec) as spec:
            params = {name: param for name, param in spec.params.items() if name not in kept}
            try:
                values = {
                    name: _converted(name, params.get(name), value)
                    for name, value in unwrap(read_data(given)).items()
                }
                bound = bind_params(replace(spec, params=params), values)
            except InvalidFlow as invalid:
                raise bad_params(invalid) from None
        codec = run_codec(self._store, held.secrets)
        return {name: base64.b64encode(codec.encode(value)).decode() for name, value in bound.items()}

    def recorded_program(self, run_id: str) -> Any:
        run = self._store.runs.get(run_id)
        facts = {
            "source": run.meta.source,
            "origin": run.meta.server or ServedCode(),
            "has_python_params": True,
        }
        return Program.of(recorded_flow(self._store, run)).model_copy(update=facts).model_dump(mode="json")

    def check_resume(self, run_id: str) -> None:
        run = self._store.runs.get(run_id)
        if plan_of(self._store, run, continuing=True).spec.params.keys() - run.params.keys():
            raise Refusal(409, f"Run {run_id} never got its parameters. Rerun it, and give them.")

    def preview_rerun(self, program: Any, run: dict[str, Any], from_node: str | None, listed: bool) -> Any:
        params = {name: base64.b64decode(value) for name, value in run["params"].items()}
        row = replace(RunRow(**run), params=params, meta=RunMeta.from_json(run["meta"]))
        with with_code(self._store, row, Program.model_validate(program).spec) as spec:
            plan = compile_plan(spec)
        if from_node is not None:
            try:
                check_from_node(plan, from_node)
            except DagyError as error:
                raise Refusal(422, str(error), field="from_node") from None
        return [asdict(verdict) for verdict in preview(self._store, row, plan)] if listed else []


def _by_type(registered: list[Any]) -> dict[str, NodeDefinition]:
    return {entry["node_type"]: NodeDefinition.model_validate(entry) for entry in registered}


def _is_json(text: str) -> bool:
    try:
        json.loads(text.encode())
    except ValueError:
        return False
    return True


def _rewritten(old_text: str, document: dict[str, Any]) -> str:
    with suppress(InvalidFlow):  # The old text is unreadable, so it has nothing to keep.
        return update_text(old_text, document)
    return update_text("", document)


def _converted(name: str, param: ParamSpec | None, value: Any) -> Any:
    if param is None or param.annotation is UNSET or (value is None and param.default is None):
        return value
    try:
        return TypeAdapter(param.annotation).validate_python(value)
    except PydanticUserError:  # a class that pydantic does not know, such as a table
        return value
    except ValidationError as invalid:
        error = invalid.errors()[0]
        cause = f"parameter '{'.'.join(map(str, [name, *error['loc']]))}' is wrong: {error['msg']}"
        raise InvalidFlow([Problem("bad-param", cause, "Give a value of that type.")]) from None


def _reply(message: Message) -> Message:
    try:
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
