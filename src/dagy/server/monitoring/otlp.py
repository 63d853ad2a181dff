"""Whether runs are traced. Nothing is loaded or sent unless the user names an OTLP endpoint."""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from dagy.errors import DagyError

if TYPE_CHECKING:
    from dagy.server.monitoring.spans import Tracing

# The exporter cannot write JSON, and a collector takes either form at the same address.
_TRANSPORTS = {"grpc": "grpc", "http/protobuf": "http", "http/json": "http"}


def wants_tracing() -> bool:
    """Raises if tracing is asked for and cannot be had."""
    setting = os.environ.get
    if not (setting("OTEL_EXPORTER_OTLP_ENDPOINT") or setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")):
        return False
    if setting("OTEL_SDK_DISABLED", "").lower() == "true" or setting("OTEL_TRACES_EXPORTER") == "none":
        return False
    exporter = _exporter_module()
    try:
        if find_spec("opentelemetry.sdk") and find_spec(exporter):
            return True
    except ModuleNotFoundError:
        pass
    raise DagyError(
        "An OTLP endpoint is set, but its exporter is missing. Install it: pip install 'dagy[otel]', "
        "or set OTEL_TRACES_EXPORTER=none."
    )


def _exporter_module() -> str:
    names = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
    name = next((name for name in names if os.environ.get(name, "").strip()), None)
    protocol = os.environ[name].strip().lower() if name else "http/protobuf"
    if protocol not in _TRANSPORTS:
        raise DagyError(f"{name} is '{protocol}'. Use grpc or http/protobuf.")
    return f"opentelemetry.exporter.otlp.proto.{_TRANSPORTS[protocol]}"


def open_tracing() -> "Tracing | None":
    if not wants_tracing():
        return None
    from dagy.server.monitoring.spans import Tracing

    return Tracing(import_module(f"{_exporter_module()}.trace_exporter").OTLPSpanExporter())
