"""dagy beside other engines and the floors: the cost of a step, a run and a process, and how it grows."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache

from benchmarks.launching import System, medians, prefect_server, trial
from benchmarks.workloads import WIDTH
from tests.support.services import PostgresServer

DAGY = System("dagy", ("dagy:Dagy",))
COMMIT = System("bare commit", ("floors:Commit",))
TASK = System("bare asyncio task", ("floors:AsyncioTask",))
DBOS = System("DBOS", ("dbos:InTurn",), "dbos", {"fan": ("dbos:InTurn", "dbos:Gathered")})
LANGGRAPH = System(
    "LangGraph",
    ("langgraph:StateGraph", "langgraph:Functional"),
    "langgraph",
    # The other form is slower on chains and fans, and on the layers its time grows with the steps' square.
    dict.fromkeys(("layers", "list_chain", "list_fan", "list_waits"), ("langgraph:StateGraph",)),
)
DASK = System("Dask threaded", ("dask:Dask",), "dask")
HAMILTON = System("Hamilton", ("hamilton:Hamilton",), "hamilton")
PREFECT = System("Prefect", ("prefect:InTurn",), "prefect", {"fan": ("prefect:InTurn", "prefect:Mapped")})
# Prefect is last, so that its server is not there beside the others.
SYSTEMS = (DAGY, COMMIT, TASK, DBOS, LANGGRAPH, DASK, HAMILTON, PREFECT)

FIRST_RUN = "built and run once"
_SECONDS = 0.5  # for which a process repeats a run
_PREFECT_SIZE = 300


@dataclass(frozen=True)
class Case:
    name: str
    workload: str
    size: int
    systems: tuple[System, ...]
    figure: str = "step"  # or: run, rate, process, memory
    store: str = "SQLite"  # or: PostgreSQL, :memory:
    synchronous: str = "NORMAL"
    peers_size: int | None = None

    @property
    def group(self) -> str:
        if self.systems == (DAGY,):
            return "growth"
        names = {"SQLite": f"SQLite, synchronous={self.synchronous}", ":memory:": "in memory"}
        return names.get(self.store, self.store)

    @property
    def shares_commits(self) -> bool:
        """Whether dagy commits several results at once here, which DBOS and the bare commit never do."""
        return "chain" not in self.workload and self.store != ":memory:" and self.systems != (DAGY,)

    @property
    def first_run(self) -> bool:
        """Whether to report the cost with building too. That is the same on every durable store."""
        usual = self.synchronous == "NORMAL" and self.store != "PostgreSQL"
        return usual and self.figure == "step" and self.workload in ("chain", "fan", "layers")


_DURABLE = (DAGY, DBOS, LANGGRAPH, PREFECT)
_FASTEST = (DAGY, DBOS, LANGGRAPH)  # Prefect is far behind both
_SYNCED = (DAGY, COMMIT, DBOS, LANGGRAPH)  # Prefect has no such setting
_IN_MEMORY = (DAGY, LANGGRAPH, DASK, HAMILTON)
CASES = (
    Case("chain of 1,000", "chain", 1000, (*_DURABLE, COMMIT)),
    Case("fan of 1,000", "fan", 1000, (*_DURABLE, COMMIT)),
    Case("100 x 100 layers", "layers", 10_000, (*_DURABLE, COMMIT)),
    Case("5-step flow", "chain", 5, _DURABLE, "rate"),
    Case("1,000 waits of 50 ms", "waits", 1000, (*_DURABLE, TASK), "run"),
    Case("chain of 1,000 that take lists", "list_chain", 1000, _FASTEST),
    Case("fan of 1,000 that take lists", "list_fan", 1000, _FASTEST),
    Case("1,000 waits that take lists", "list_waits", 1000, _FASTEST, "run"),
    Case("whole process", "chain", 5, _DURABLE, "process"),
    Case("synced chain of 1,000", "chain", 1000, _SYNCED, synchronous="FULL"),
    Case("synced fan of 1,000", "fan", 1000, _SYNCED, synchronous="FULL"),
    Case("synced 100 x 100 layers", "layers", 10_000, _SYNCED, synchronous="FULL", peers_size=1000),
    Case("in-memory chain of 1,000", "chain", 1000, (*_IN_MEMORY, TASK), store=":memory:"),
    Case("in-memory fan of 1,000", "fan", 1000, (*_IN_MEMORY, TASK), store=":memory:"),
    Case("in-memory 100 x 100 layers", "layers", 10_000, _IN_MEMORY, store=":memory:"),
    Case("PostgreSQL chain of 1,000", "chain", 1000, (DAGY, COMMIT, DBOS), store="PostgreSQL"),
    Case("PostgreSQL fan of 1,000", "fan", 1000, (DAGY, COMMIT, DBOS), store="PostgreSQL"),
    *(
        Case(f"growth: {workload} of {size:,}", workload, size, (DAGY,))
        for workload in ("chain", "fan", "map")
        for size in (10_000, 100_000)
    ),
    Case("growth: map of 1,000,000", "map", 1_000_000, (DAGY,), "memory"),
)


def measure(quick: bool, wanted: Callable[[str, str], bool]) -> Iterator[dict]:
    with ExitStack() as servers:
        postgres = cache(lambda: servers.enter_context(PostgresServer(fsync=True)))
        prefect = cache(lambda: servers.enter_context(prefect_server()))

        def new_store(case: Case, system: System) -> str | None:
            if system is PREFECT:
                return prefect()
            if case.store == "PostgreSQL":
                return postgres().create_database()
            return ":memory:" if case.store == ":memory:" or system is TASK else None

        for case in CASES:  # The machine's speed drifts, so what is compared is measured together.
            for system in SYSTEMS:
                if system in case.systems and wanted(case.name, system.name):
                    yield from _figures(case, system, new_store, quick)


def _size(case: Case, system: System, quick: bool) -> int:
    size = (system.peer and case.peers_size) or case.size
    if quick and size > WIDTH:
        return 2 * WIDTH if case.workload == "layers" else max(size // 200, 20)
    return min(size, _PREFECT_SIZE) if system is PREFECT and case.figure == "step" else size


def _figures(
    case: Case, system: System, new_store: Callable[[Case, System], str | None], quick: bool
) -> Iterator[dict]:
    size, whole = _size(case, system, quick), case.figure == "process"
    seconds = 0 if whole or case.figure == "memory" else _SECONDS / (10 if quick else 1)

    def sample(form: str) -> dict[str, float]:
        # A process is timed on its second launch, when its store exists and its bytecode is cached.
        options = {"store": new_store(case, system), "synchronous": case.synchronous, "launches": 1 + whole}
        return trial(system, form, case.workload, size, seconds, **options)

    forms = system.forms_for.get(case.workload, system.forms)
    form, found = medians(forms, sample, "process" if whole else "run", quick)
    notes = [form.partition(":")[2]] * (len(forms) > 1) + [f"size {size:,}"] * (size != case.size)
    notes += ["shared commits"] * (system is DAGY and case.shares_commits)
    per_step, memory = 1e6 / size, (f"{case.name}, peak memory", found["megabytes"], "MB")
    figures = {
        "step": [(case.name, found["run"] * per_step, "µs per step")],
        "run": [(case.name, found["run"] * 1000, "ms")],
        "rate": [(case.name, 1 / found["run"], "runs a second")],
        "process": [(case.name, found["process"] * 1000, "ms"), memory],
        "memory": [(case.name, found["run"] * per_step, "µs per step"), memory],
    }[case.figure]
    if case.first_run and system not in (COMMIT, TASK):
        figures.append((f"{case.name}, {FIRST_RUN}", found["first"] * per_step, "µs per step"))
    for workload, value, unit in figures:
        yield {
            "workload": workload,
            "system": system.name,
            "value": value,
            "unit": unit,
            "note": ", ".join(notes),
        }
