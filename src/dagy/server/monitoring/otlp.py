"""Whether runs are traced. Nothing is loaded or sent unless the user names an OTLP endpoint."""

import os
from importlib.util import find_spec
from typing import TYPE_CHECKING

from dagy.errors import DagyError

if TYPE_CHECKING:
    from dagy.server.monitoring.spans import Tracing


def wants_tracing() -> bool:
    """Raises if tracing is asked for and cannot be had."""
    setting = os.environ.get
    if not (setting("OTEL_EXPORTER_OTLP_ENDPOINT") or setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")):
        return False
    if setting("OTEL_SDK_DISABLED", "").lower() == "true" or setting("OTEL_TRACES_EXPORTER") == "none":
        return False
    try:
        if find_spec("opentelemetry.sdk") and find_spec("opentelemetry.exporter.otlp.proto.http"):
            return True
    except ModuleNotFoundError:
        pass
    raise DagyError(
        "An OTLP endpoint is set, but its exporter is missing. Install it: pip install 'dagy[otel]', "
        "or set OTEL_TRACES_EXPORTER=none."
    )


def open_tracing() -> "Tracing | None":
    if not wants_tracing():
        return None
    from dagy.server.monitoring.spans import Tracing

    return Tracing()
