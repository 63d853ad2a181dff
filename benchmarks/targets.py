"""What dagy aims at, and how the figures compare with that."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from benchmarks.engines import FIRST_RUN

_DURABLE = ("DBOS", "LangGraph", "Prefect")
_COMMIT = ("bare commit",)
_GRAPHS = ("chain of 1,000", "fan of 1,000", "100 x 100 layers")


@dataclass(frozen=True)
class Target:
    """Names may hold `*`. The ratio is their cost over dagy's for `at_least`, and else the inverse."""

    topic: str
    workload: str
    against: Sequence[str] = ()  # the best of these counts; with none, the figure itself is judged
    at_least: float | None = None
    at_most: float | None = None
    ours: str = "dagy"
    their_workload: str | None = None


@dataclass(frozen=True)
class Verdict:
    ours: dict
    theirs: dict | None
    target: Target
    ratio: float
    met: bool


TARGETS = (
    Target("realistic_flow", "*", _DURABLE, at_least=10, their_workload="5-step flow"),
    Target("realistic_flow", "*", ["dagy, trivial steps"], at_most=1.3),
    *(Target("engines", graph, _DURABLE, at_least=10) for graph in _GRAPHS),
    *(Target("engines", graph, _COMMIT, at_most=3) for graph in _GRAPHS),
    Target("engines", "5-step flow", _DURABLE, at_least=5),
    Target("engines", "1,000 waits of 50 ms", _DURABLE, at_least=4),
    *(Target("engines", f"{graph}, {FIRST_RUN}", _DURABLE, at_least=10) for graph in _GRAPHS[:2]),
    Target("engines", "* of 1,000 that take lists", _DURABLE[:2], at_least=20),
    Target("engines", "1,000 waits that take lists", _DURABLE[:2], at_least=8),
    Target("engines", "whole process", _DURABLE, at_least=5),
    Target("engines", "whole process, peak memory", _DURABLE, at_most=1),
    Target("engines", "synced chain of 1,000", _COMMIT, at_most=1.3),
    Target("engines", "synced fan of 1,000", _DURABLE[:2], at_least=10),
    *(Target("engines", f"in-memory {graph}", ["Dask threaded"], at_least=3) for graph in _GRAPHS),
    *(Target("engines", f"in-memory {graph}, {FIRST_RUN}", ["Hamilton"], at_least=1) for graph in _GRAPHS),
    Target("engines", "PostgreSQL chain of 1,000", ["DBOS"], at_least=2),
    Target("engines", "PostgreSQL fan of 1,000", ["DBOS"], at_least=5),
    *(
        Target("engines", f"{name} of 100,000", ["dagy"], at_most=1.5, their_workload=f"{name} of 10,000")
        for name in ("growth: chain", "growth: fan", "growth: map")
    ),
    Target("engines", "growth: map of 1,000,000, peak memory", at_most=1000),
    Target("durable_flows", "1,000 *", ["DBOS"], at_least=10),
    Target("durable_flows", "* sync body", ["dagy, as a graph"], at_most=2),
    Target("durable_flows", "100,000 calls", ["dagy, made"], at_most=1, ours="dagy, replayed"),
    Target("sw4rm_layers", "* 10,000 nodes *", ["sw4rm-sdk"], at_least=10),
    Target("worker_steps", "*", ["bare process pool"], at_most=2),
    Target("starter", "*", ["by hand"], at_most=2),
    Target("flowgram_loop", "* a script", ["*runtime-js*"], at_most=2),
    Target("flowgram_loop", "* a model call", ["*runtime-js*"], at_most=1.2),
    Target("flowgram_loop", "* a condition", ["*runtime-js*"], at_least=1),
    Target("dask_maps", "no-op chain *", ["Dask Client.submit"], at_most=1.5, ours="dagy on Dask"),
    Target("dask_maps", "CPU-bound *", ["*1 worker"], at_least=1.7, ours="*2 workers"),
    Target("dask_maps", "no-op map *", ["Dask Client.map"], at_least=1, ours="dagy on Dask"),
    Target("server", "5-step runs, *", ["DBOS"], at_least=2, ours="dagy serve", their_workload="5-step flow"),
    Target("queues", "*queued 5-step runs", ["DBOS"], at_least=5),
    Target("queues", "*from *", ["DBOS"], at_least=5),
    Target("queues", "*full queue*", ["dagy, 1 worker"], at_least=1.6, ours="dagy, 2 workers"),
    Target("queues", "*idle worker", at_most=1),
    Target("limits", "*", _COMMIT, at_most=3),
    Target("agents", "agent: time added *", ["DBOS"], at_least=5),
    Target("agents", "agent: store after *", ["LangGraph"], at_least=10),
    Target("designer", "load the page of *", at_most=1000),
    Target("postgres_read", "*rows", ["psycopg*"], at_most=1.5),
    Target("postgres_write", "*rows", ["bare COPY*"], at_most=1.5),
)


def verdicts(topic: str, by_topic: Mapping[str, Sequence[dict]]) -> Iterator[Verdict]:
    """A target is passed over unless all that it is compared with has been measured."""
    figures = [figure for found in by_topic.values() for figure in found]
    for target in (target for target in TARGETS if target.topic == topic):
        for ours in _matching(by_topic[topic], target.workload, target.ours):
            workload = target.their_workload or ours["workload"]
            rivals = [_matching(figures, workload, system) for system in target.against]
            if all(rivals):
                yield _judge(target, ours, [figure for found in rivals for figure in found])


def _matching(figures: Sequence[dict], workload: str, system: str) -> list[dict]:
    return [f for f in figures if fnmatchcase(f["workload"], workload) and fnmatchcase(f["system"], system)]


def _judge(target: Target, ours: dict, rivals: list[dict]) -> Verdict:
    theirs = min(rivals, key=_cost, default=None)
    if theirs is None:
        ratio = ours["value"]
    else:
        ratio = _cost(ours) / _cost(theirs) if target.at_least is None else _cost(theirs) / _cost(ours)
    met = ratio <= target.at_most if target.at_least is None else ratio >= target.at_least
    return Verdict(ours, theirs, target, ratio, met)


def _cost(figure: dict) -> float:
    """Lower is better."""
    return 1 / figure["value"] if figure["unit"].endswith(("a second", "/s")) else figure["value"]
