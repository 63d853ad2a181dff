"""The server's Prometheus metrics. An organisation sees only its own runs in them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from dagy.store.tables.run_reader import RunReader

_RUN_BUCKETS: Final = (0.01, 0.05, 0.25, 1, 5, 15, 60, 300, 1800, 7200, 86400)


@dataclass
class _Listed(Collector):
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


class Metrics:
    def __init__(self, runs: RunReader) -> None:
        self._runs = runs
        self._registry = registry = CollectorRegistry()
        flow = ["org", "flow"]
        self.accepted = Counter(
            "dagy_runs_accepted", "Runs that this server queued.", [*flow, "trigger"], registry=registry
        )
        self.finished = Counter(
            "dagy_runs_finished", "Runs that ended on this server.", [*flow, "state"], registry=registry
        )
        self.run_seconds = Histogram(
            "dagy_run_seconds",
            "From a run's acceptance to its end.",
            flow,
            buckets=_RUN_BUCKETS,
            registry=registry,
        )
        self.runners = Gauge("dagy_runners", "Runner processes of this server.", registry=registry)
        self.runner_crashes = Counter("dagy_runner_crashes", "Runner processes that died.", registry=registry)
        self.request_seconds = Histogram(
            "dagy_http_request_seconds",
            "Until an answer starts.",
            ["method", "route", "status"],
            registry=registry,
        )

    def text(self, org: str | None) -> bytes:
        """With no `org`, every organisation's."""
        unfinished = GaugeMetricFamily(
            "dagy_runs", "Unfinished runs in the store.", labels=["org", "flow", "state"]
        )
        for *labels, count in self._runs.count_unfinished():
            unfinished.add_metric(labels, count)
        families = [unfinished, *self._registry.collect()]
        for family in families if org else ():
            family.samples = [sample for sample in family.samples if sample.labels.get("org", org) == org]
        return generate_latest(_Listed(families))
