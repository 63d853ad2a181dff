"""The flows in the served folder: finding them by name, and saving them without losing anyone's change."""

import hashlib
import re
import threading
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, Final

from dagy.runs.deployments.programs import Program, masked
from dagy.runs.project_files import project_files
from dagy.server.errors import Refusal
from dagy.server.file_stamps import stamp, stamps_of, unchanged
from dagy.server.flows.catalogue import Catalogue
from dagy.server.inspector.answers import FileReport, FlowReport, source_by_suffix
from dagy.server.inspector.pool import InspectionFailed, Inspectors
from dagy.server.limits import MAX_FOLDER_DEPTH
from dagy.server.models.common import Problem
from dagy.server.models.flows import Exported, ExportRequest, Source
from dagy.server.models.nodes import NodeDefinition
from dagy.server.settings import Settings
from dagy.spec.limits import MAX_FILE_BYTES
from dagy.spec.problems import suggest
from dagy.store.database import StoreError
from dagy.store.folders import write_new
from dagy.store.store import Store
from dagy.values.text import decode_text, editable_text

# What tells a flow from the data, settings and scripts that lie beside it.
_YAML_FLOW: Final = re.compile(rb"""^\{?["']?(?:dagy|nodes)["']?[ \t]*:""", re.MULTILINE)
_SIGNS: Final = {
    ".yaml": _YAML_FLOW,
    ".yml": _YAML_FLOW,
    ".json": re.compile(rb'"dagy"\s*:\s*\d|"nodes"\s*:\s*\{|"sourceNodeID"\s*:'),  # The last is FlowGram's.
    ".py": re.compile(rb"^(?:@|\w+ *= *)(?:\w+\.)?(?:flow|durable)\b|^\w+ *=.*\.to_flow\(\)", re.MULTILINE),
}
_FILE_NAME: Final = re.compile(r"\w[\w .+-]{0,59}")
_FOLDER_NAME: Final = re.compile(r"(?!\.|_orgs$)[^/\\:]+")
_NOT_NAMES: Final = frozenset({"validate", "import", "export"})
_RECHECK_SECONDS: Final = 5.0


@dataclass(frozen=True, slots=True)
class FlowFile:
    name: str
    path: Path
    text: str
    source: Source
    report: FlowReport
    etag: str

    @property
    def read_only(self) -> bool:
        return self.source in ("python", "flowgram")

    def runnable(self) -> Program:
        if self.report.program is None:
            raise self._invalid()
        return self.report.program

    def readable(self) -> dict[str, Any]:
        if self.report.document is None:
            raise self._invalid()
        return self.report.document

    def discreet_problems(self) -> list[Problem]:
        """For those who may not edit: a problem can quote a line that holds a credential."""
        if self.report.is_understood:
            problems = [problem.model_dump() for problem in self.report.problems]
            return list(map(Problem.model_validate, masked(problems, self.report.secrets)))
        cause, fix = (
            "the file has an error, and may hold credentials, so it is not shown",
            "An editor can see and mend it.",
        )
        return [Problem(code="not-shown", cause=cause, fix=fix, message=f"{cause.capitalize()}. {fix}")]

    def _invalid(self) -> Refusal:
        def refusal(problems: list[Problem]) -> Refusal:
            errors = [problem for problem in problems if problem.severity == "error"]
            return Refusal(422, f"Flow '{self.name}' is not valid.", problems=errors)

        discreet = refusal(self.discreet_problems())
        discreet.for_editors = refusal(self.report.problems)
        return discreet


@dataclass(frozen=True, slots=True)
class _Known:
    report: FileReport
    node_types: dict[str, NodeDefinition]
    expires_at: float


@lru_cache(maxsize=8192)
def _holds_a_flow(file: Path, version: tuple[int, ...]) -> bool:
    with suppress(OSError):
        if file.is_file() and file.stat().st_size <= MAX_FILE_BYTES:
            data = decode_text(file.read_bytes(), errors="replace").encode()
            has_sign = _SIGNS[file.suffix.lower()].search(data) is not None
            return has_sign and (file.suffix != ".py" or b"dagy" in data)
    return False


class FlowFiles:
    def __init__(
        self, settings: Settings, store: Store, catalogue: Catalogue, inspectors: Inspectors
    ) -> None:
        self._settings = settings
        self._store = store
        self._catalogue = catalogue
        self._inspectors = inspectors
        self._known: dict[tuple[str, Path], _Known] = {}
        self._inspecting: defaultdict[Path, threading.Lock] = defaultdict(threading.Lock)
        self._saving: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._places: dict[tuple[str, str], Path] = {}
        self._last_readable: dict[tuple[str, Path], str] = {}

    def all(self, org: str) -> dict[str, FlowFile]:
        folder = self._settings.folder_of(org)
        found = [flow for file in self._candidates(org) for flow in self.in_file(org, file)]
        flows: dict[str, FlowFile] = {}
        for flow in sorted(found, key=lambda flow: (flow.path.stem != flow.name, len(flow.path.parts))):
            if flow.name in flows or "/" in flow.name:
                flow = _misnamed(flow, flows.get(flow.name), folder)
            else:
                self._places[org, flow.name] = flow.path
            flows[flow.name] = flow
        return dict(sorted(flows.items()))

    def find(self, org: str, name: str, read_from: str | None = None) -> FlowFile | None:
        """`read_from` is the file that the flow was in, where it may now be broken or named otherwise."""
        if read_from is not None:
            path = self._settings.folder_of(org) / read_from
            if (self._places.get((org, name)) == path or path in self._candidates(org)) and (
                flows := self.in_file(org, path)
            ):
                if flows[0].report.document is None and not flows[0].read_only:
                    return replace(flows[0], name=name)
                if flows[0].name != name and len(flows) == 1:  # Another file may have that name.
                    flows = [flow for flow in self.all(org).values() if flow.path == path] or flows
                if found := next((flow for flow in flows if flow.name == name or len(flows) == 1), None):
                    return found
        if (file := self._places.get((org, name))) is None:
            file = next((file for file in self._candidates(org) if file.stem == name), None)
        for flow in self.in_file(org, file) if file else ():
            if flow.name == name:
                self._places[org, name] = flow.path
                return flow
            if flow.report.document is None and not flow.read_only:  # Broken, it cannot tell its name.
                return self.all(org).get(name) or replace(flow, name=name)
        self._places.pop((org, name), None)
        return self.all(org).get(name)

    def get(self, org: str, name: str, read_from: str | None = None) -> FlowFile:
        if flow := self.find(org, name, read_from):
            return flow
        fix = suggest(name, self.all(org), "GET /flows lists the flows.")
        raise Refusal(404, f"There is no flow '{name}'. {fix}", field="name")

    def in_file(self, org: str, file: Path) -> list[FlowFile]:
        if not self._is_current(org, file):
            with self._inspecting[file]:
                if not file.is_file():
                    return []
                if not self._is_current(org, file):
                    self._known[org, file] = self._inspect(org, file)
        report = self._known[org, file].report
        if report.flows and report.flows[0].document is not None:
            self._last_readable[org, file] = report.text
        etag = f'"{hashlib.sha256(report.text.encode()).hexdigest()[:32]}"'
        return [FlowFile(flow.name, file, report.text, report.source, flow, etag) for flow in report.flows]

    def check(self, org: str, written: str | dict[str, Any], draft_of: str | None = None) -> FlowReport:
        """Validate a flow that is not saved. If it is valid, its `program` can be run."""
        file = self._file_of_draft(org, draft_of)
        try:
            return FlowReport.model_validate(self._ask(org, "check", written=written, file=str(file)))
        except InspectionFailed as failure:
            return FlowReport(name=file.stem, problems=failure.body.problems)

    def export(self, org: str, draft: ExportRequest) -> Exported:
        asked = dict(draft) | {"file": str(self._file_of_draft(org, draft.flow))}
        del asked["flow"]
        return Exported.model_validate(self._ask(org, "export", **asked))

    def up_to(self, org: str, flow: FlowFile, node: str, including: bool) -> Program:
        """The part of a flow that one node needs."""
        whole = flow.runnable() if flow.read_only else flow.report.program
        asked = {"program": whole and whole.model_dump(mode="json"), "file": str(flow.path)}
        return Program.model_validate(self._ask(org, "up_to", node=node, including=including, **asked))

    def _file_of_draft(self, org: str, name: str | None) -> Path:
        stored = self.find(org, name) if name else None
        file = stored.path if stored else self._settings.folder_of(org) / "unsaved"
        return file.with_suffix(".yaml")  # which JSON also is

    def _ask(self, org: str, question: str, **arguments: Any) -> Any:
        """Ask an inspector something about a flow, which may use the organisation's registered nodes."""
        registered = [node.model_dump(mode="json") for node in self._catalogue.registered(org)]
        return self._inspectors.ask(org, question, registered=registered, **arguments)

    def save(
        self,
        org: str,
        name: str,
        written: str | dict[str, Any],
        if_match: str | None,
        only_new: bool,
        read_from: str | None,
    ) -> tuple[FlowFile, bool]:
        """Write a document or a text. Gives the flow as saved, and whether it is new."""
        with self._saving[org]:
            old = self.find(org, name, read_from)
            _check_unchanged(old, name, if_match)
            if old and only_new:
                raise Refusal(412, f"There is already a flow '{name}'. Choose another name.", field="name")
            if old and old.read_only:
                raise Refusal(
                    409,
                    f"'{name}' is in {old.path.name}, which is read-only here. Save it under another name.",
                    field="name",
                )
            file = old.path if old else self._former_file(org, read_from) or self._new_file(org, name)
            prepared = self._inspectors.ask(
                org,
                "prepare_save",
                written=written,
                file=str(file),
                name=name,
                old_text=old and self._readable_text(org, old),
            )
            if (new_name := prepared["name"]) != (old.report.name if old else name):
                self._check_rename(org, name, new_name, file, exists=bool(old or read_from))
            self._write(file, prepared["text"], old)
            [saved] = self.in_file(org, file)
            return saved, old is None

    def _readable_text(self, org: str, flow: FlowFile) -> str:
        """Its text or, if that cannot be parsed, the last that could: there the comments can be found."""
        return (
            self._last_readable.get((org, flow.path), flow.text)
            if flow.report.document is None
            else flow.text
        )

    def delete(self, org: str, flow: FlowFile, if_match: str | None) -> None:
        _check_unchanged(flow, flow.name, if_match)
        if flow.read_only:
            raise Refusal(409, f"'{flow.name}' is read-only here. Edit or remove {flow.path.name} itself.")
        with self._saving[org]:
            self._write(flow.path, None, flow)

    def _candidates(self, org: str) -> list[Path]:
        return [
            file
            for file in project_files(self._settings.folder_of(org), MAX_FOLDER_DEPTH)
            if file.suffix.lower() in _SIGNS
            and not re.fullmatch(r"test_.*\.py|.*_test\.py", file.name)
            and _holds_a_flow(file, tuple(stamp(file) or ()))
        ]

    def _is_current(self, org: str, file: Path) -> bool:
        known = self._known.get((org, file))
        return (
            known is not None
            and time.monotonic() < known.expires_at
            and unchanged(known.report.stamps)
            and self._catalogue.among(org, known.report.other_types) == known.node_types
        )

    def _inspect(self, org: str, file: Path) -> _Known:
        began, began_ns = time.monotonic(), time.time_ns()
        try:
            report = FileReport.model_validate(self._ask(org, "inspect_file", file=str(file)))
        except InspectionFailed as failure:
            report = FileReport(
                text=editable_text(file.read_bytes()),
                source=source_by_suffix(file),
                flows=[FlowReport(name=file.stem, problems=failure.body.problems)],
                stamps=stamps_of([file, *file.parent.glob("*.py")], began_ns),
            )
        # A broken flow may be mended from anywhere, such as by installing a package.
        is_sound = all(flow.program for flow in report.flows)
        lifetime = float("inf") if is_sound else _RECHECK_SECONDS + 20 * (time.monotonic() - began)
        return _Known(report, report.registered, time.monotonic() + lifetime)

    def _new_file(self, org: str, name: str) -> Path:
        if not _FILE_NAME.fullmatch(name) or name in _NOT_NAMES:
            raise Refusal(
                422,
                f"A new flow cannot be named {name[:80]!r}. Use up to 60 letters, digits, spaces, "
                f"_ . + and -, and none of the words {', '.join(sorted(_NOT_NAMES))}.",
                field="name",
            )
        folder = self._settings.folder_of(org)
        file, number = folder / f"{name}.yaml", 1
        while file.exists():
            number += 1
            file = folder / f"{name}-{number}.yaml"
        return file

    def _former_file(self, org: str, read_from: str | None) -> Path | None:
        """Where to write a flow whose file was deleted."""
        if read_from is None:
            return None
        folder = self._settings.folder_of(org)
        file = folder / read_from
        is_served = all(_FOLDER_NAME.fullmatch(part) for part in PurePosixPath(read_from).parts)
        if not is_served or file.suffix.lower() not in (".yaml", ".yml", ".json"):
            raise Refusal(422, f"{read_from[:200]!r} cannot be a flow's file.", field="file")
        if file.exists():
            raise Refusal(409, f"{read_from} now holds something else. Save a copy.", field="file")
        return file

    def _check_rename(self, org: str, name: str, new_name: str, file: Path, *, exists: bool) -> None:
        if not exists:
            message = f"The flow is named '{new_name}', but the address says '{name}'. Make them the same."
            raise Refusal(422, message, field="name")
        self._new_file(org, new_name)
        if (other := self.find(org, new_name)) and other.path != file:
            raise Refusal(409, f"There is already a flow '{new_name}'. Choose another name.", field="name")

    def _write(self, file: Path, text: str | None, old: FlowFile | None) -> None:
        """Replace or remove the file, unless an editor or another server has changed it since `old`."""
        with self._store.transaction(lock=f"file {file}"):
            try:
                current = editable_text(file.read_bytes()) if file.exists() else None
                if current != (old and old.text):
                    raise _stale(file.stem)
                if text is None:
                    file.unlink()
                elif text != current:
                    mode = file.stat().st_mode & 0o777 if old else 0o666
                    write_new(file.resolve(), text.encode(), sync=True, replace=True, mode=mode)
            except OSError as error:
                raise StoreError(f"{file} cannot be written: {error.strerror}.") from None


def _check_unchanged(flow: FlowFile | None, name: str, if_match: str | None) -> None:
    if if_match is not None:
        accepted = {tag.strip().removeprefix("W/").strip('"') for tag in if_match.split(",")}
        if flow is None or not accepted & {"*", flow.etag.strip('"')}:
            raise _stale(name)


def _stale(name: str) -> Refusal:
    message = f"Flow '{name}' has changed since you read it. Read it again, and redo your change."
    return Refusal(412, message, field="If-Match")


def _misnamed(flow: FlowFile, holder: FlowFile | None, folder: Path) -> FlowFile:
    """List it under its file's name, so that it can still be opened and mended."""
    cause = (
        f"The name '{flow.name}' is taken by {holder.path.relative_to(folder)}"
        if holder
        else f"The name '{flow.name}' has a slash, so no address can name it"
    )
    problem = Problem(
        code="bad-name", cause=cause, fix="Rename the flow.", message=f"{cause}. Rename the flow."
    )
    report = flow.report.model_copy(update={"program": None, "problems": [problem, *flow.report.problems]})
    name = f"{flow.name} ({flow.path.relative_to(folder).as_posix()})".replace("/", ":")
    return replace(flow, name=name, report=report)
