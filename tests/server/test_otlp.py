"""Where spans go and under which name, as OpenTelemetry's own variables say."""

import os
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from dagy.errors import DagyError
from dagy.server.monitoring.otlp import open_tracing, wants_tracing
from tests.support.http_mock import Reply


@pytest.fixture
def trace(monkeypatch):
    """Sends one run's span under these variables, which are named without `OTEL_`."""
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)

    def trace(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"OTEL_{name}", value)
        tracing = open_tracing()
        tracing.of(SimpleNamespace(id="r", created_at=0, flow="f", org="o"))._root.end()
        tracing.close()

    return trace


def service_of(batch):
    [spans] = batch.resource_spans
    return {each.key: each.value.string_value for each in spans.resource.attributes}["service.name"]


@pytest.mark.parametrize(
    ("variables", "service"),
    [
        ({"RESOURCE_ATTRIBUTES": "team=data", "EXPORTER_OTLP_PROTOCOL": "http/json"}, "dagy"),
        ({"RESOURCE_ATTRIBUTES": "service.name=billing"}, "billing"),
        ({"RESOURCE_ATTRIBUTES": "service.name=billing", "SERVICE_NAME": "shop"}, "shop"),
        ({"EXPORTER_OTLP_PROTOCOL": "grpc", "EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf"}, "dagy"),
    ],
)
def test_over_http(trace, http_mock, variables, service):
    http_mock.on("/v1/traces", Reply())

    trace(EXPORTER_OTLP_ENDPOINT=http_mock.url, **variables)

    [request] = http_mock.requests
    assert service_of(trace_service_pb2.ExportTraceServiceRequest.FromString(request.body)) == service


def test_over_grpc(trace):
    batches = []

    class Collector(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            batches.append(request)
            return trace_service_pb2.ExportTraceServiceResponse()

    server = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Collector(), server)
    endpoint = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        trace(EXPORTER_OTLP_ENDPOINT=endpoint, EXPORTER_OTLP_PROTOCOL="grpc")
    finally:
        server.stop(0).wait()

    assert list(map(service_of, batches)) == ["dagy"]


def test_an_unknown_protocol_is_refused(trace, http_mock, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", http_mock.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "thrift")

    with pytest.raises(DagyError, match="OTEL_EXPORTER_OTLP_PROTOCOL is 'thrift'"):
        wants_tracing()
