"""Turn a run's journal entries into OpenTelemetry spans: one for the run, and one for each attempt."""

import hashlib
import re
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, Final

from opentelemetry.context import Context
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace import Span, StatusCode, Tracer, set_span_in_context

from dagy.engine.paths import address_of
from dagy.store.journal import Entry, NodeBegan, NodeCompleted, NodeFailed, NodeRetrying, RunChanged
from dagy.store.runs import RunRow

_ENDINGS: Final = frozenset({"completed", "failed", "timed_out", "retrying", "cancelled", "waiting"})
_BOUNDARY: Final = re.compile(r"[/\[]")
_trace_id: ContextVar[int] = ContextVar("dagy_trace_id")


class _Ids(RandomIdGenerator):
    def generate_trace_id(self) -> int:
        return _trace_id.get()


class Tracing:
    def __init__(self, exporter: SpanExporter) -> None:
        # The user's name for the service wins, from OTEL_SERVICE_NAME or OTEL_RESOURCE_ATTRIBUTES.
        is_named = OTELResourceDetector().detect().attributes.get("service.name")
        resource = Resource.create({} if is_named else {"service.name": "dagy"})
        self._provider = TracerProvider(resource=resource, id_generator=_Ids())
        self._provider.add_span_processor(BatchSpanProcessor(exporter))

    def of(self, run: RunRow) -> "RunSpans":
        # A run that waits or changes owners has a span for each stretch, all in one trace.
        _trace_id.set(int.from_bytes(hashlib.sha256(f"{run.id} {run.created_at}".encode()).digest()[:16]))
        return RunSpans(self._provider.get_tracer("dagy"), run)

    def close(self) -> None:
        self._provider.shutdown()


class RunSpans:
    def __init__(self, tracer: Tracer, run: RunRow) -> None:
        self._tracer = tracer
        self._run = run
        facts = {"dagy.run.id": run.id, "dagy.flow": run.flow, "dagy.org": run.org}
        self._root = tracer.start_span(run.flow, Context(), attributes=facts)
        self._open: dict[str, Span] = {}

    def add(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            path, at = entry.path, entry.at
            if isinstance(entry, RunChanged):
                if entry.state != "running":
                    self._close(entry.state, at)
            elif isinstance(entry, NodeBegan):
                self._open[path] = self._start(path, entry.attempt, at)
            elif entry.kind in _ENDINGS:
                span = self._open.pop(path, None) or self._start(path, entry.attempt, at)
                if isinstance(entry, NodeCompleted):
                    span.set_attribute("dagy.node.reused", entry.reused)
                _end(
                    span,
                    entry.kind,
                    at,
                    entry.error if isinstance(entry, NodeFailed | NodeRetrying) else None,
                )

    def _start(self, path: str, attempt: int, at: float) -> Span:
        around = (path[: boundary.start()] for boundary in reversed(list(_BOUNDARY.finditer(path))))
        parent = next((self._open[outer] for outer in around if outer in self._open), self._root)
        return self._tracer.start_span(
            address_of(path),
            set_span_in_context(parent),
            attributes={"dagy.run.id": self._run.id, "dagy.node.path": path, "dagy.node.attempt": attempt},
            start_time=int(at * 1e9),
        )

    def _close(self, state: str, at: float) -> None:
        while self._open:
            _end(self._open.popitem()[1], state, at, None)
        _end(self._root, state, at, self._run.error)


def _end(span: Span, state: str, at: float, error: dict[str, Any] | None) -> None:
    span.set_attribute("dagy.state", state)
    if error:
        span.set_attribute("error.type", error["type"])
        span.set_status(StatusCode.ERROR, error["message"])
    span.end(int(at * 1e9))
