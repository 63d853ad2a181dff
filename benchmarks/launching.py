"""Start trials, each in a fresh process with a fresh store, and take the median of their results."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.request import urlopen

from benchmarks.peers import ROOT, TOOLS, python_of
from tests.support.services import free_port, wait_until_serving

_REPEATS = 3
_PATIENCE_SECONDS = 10  # a case that has taken this long is not repeated
_LONGEST_TRIAL_SECONDS = 600
_QUIET = {
    "DO_NOT_TRACK": "1",
    "HAMILTON_TELEMETRY_ENABLED": "false",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "PREFECT_LOGGING_LEVEL": "ERROR",
    "PREFECT_LOGGING_TO_API_ENABLED": "false",
}
# The caller's own settings could send a system to another store or service, or keep it from caching bytecode.
_DROPPED = ("DAGY_", "DBOS", "PREFECT_", "LANGSMITH_", "LANGCHAIN_", "OTEL_", "PYTHON")


@dataclass(frozen=True)
class System:
    name: str
    forms: tuple[str, ...]  # classes in systems/, as `module:Class`; the fastest counts
    peer: str | None = None  # whose interpreter runs it; None for this one
    forms_for: dict[str, tuple[str, ...]] = field(default_factory=dict)  # in place of those, by workload


@contextmanager
def scratch() -> Iterator[Path]:
    """Not the system's temporary folder, which may be in memory, where a sync costs nothing."""
    TOOLS.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=TOOLS) as folder:
        yield Path(folder)


def environment(folder: Path) -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_DROPPED)}
    return kept | _QUIET | dict.fromkeys(("TMPDIR", "DAGY_HOME", "PREFECT_HOME"), str(folder))


def trial(
    system: System,
    form: str,
    workload: str,
    size: int,
    seconds: float,
    *,
    store: str | None = None,
    synchronous: str = "NORMAL",
    launches: int = 1,
) -> dict[str, float]:
    """What trial.py measures in the last launch, and the seconds of that whole `process`."""
    if system.peer:
        python_of(system.peer)  # installed before the clock starts
    with scratch() as folder:
        arguments = [form, workload, size, store or folder / "store.db", synchronous, seconds]
        for _ in range(launches):
            began = time.perf_counter()
            figures = launch(system.peer, "benchmarks.trial", arguments, folder)
            process = time.perf_counter() - began
    return {**figures, "process": process}


def launch(peer: str | None, module: str, arguments: list, folder: Path) -> dict[str, float]:
    """Run a module in a peer's interpreter, or this one. Gives the JSON on its last line."""
    command = [python_of(peer) if peer else sys.executable, "-m", module, *map(str, arguments)]
    place = {"cwd": ROOT, "env": environment(folder)}
    done = subprocess.run(command, capture_output=True, text=True, timeout=_LONGEST_TRIAL_SECONDS, **place)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command[2:])} exited with {done.returncode}:\n{done.stderr[-4000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def medians(
    forms: tuple[str, ...], sample: Callable[[str], dict[str, float]], judged_by: str, quick: bool
) -> tuple[str, dict[str, float]]:
    """Sample each form once, and then the fastest again. Gives that form too."""
    began = time.monotonic()
    firsts = {form: sample(form) for form in forms}
    form = min(firsts, key=lambda form: firsts[form][judged_by])
    samples = [firsts[form]]
    if not quick and time.monotonic() - began < _PATIENCE_SECONDS * len(firsts):
        samples += [sample(form) for _ in range(_REPEATS - 1)]
    return form, {name: statistics.median(each[name] for each in samples) for name in samples[0]}


@contextmanager
def prefect_server() -> Iterator[str]:
    """Gives the address of its API."""
    python, port = python_of("prefect"), free_port()
    address = f"http://127.0.0.1:{port}/api"
    command = [python, "-m", "prefect", "server", "start", "--host", "127.0.0.1", "--port", str(port)]
    # While its services file tasks' events, a new flow run is refused, and waits seconds to retry.
    command += ["--analytics-off", "--no-ui", "--no-services"]
    with scratch() as folder, (folder / "log").open("w") as log:
        place = {"cwd": ROOT, "env": environment(folder)}
        subprocess.run([python, "-m", "benchmarks.systems.prefect"], check=True, **place)
        server = subprocess.Popen(command, stdout=log, stderr=log, **place)
        try:
            wait_until_serving(server, lambda: urlopen(f"{address}/health").close(), folder / "log", 300)
            yield address
        finally:
            server.kill()
            server.wait()


def microseconds_per_step(chain: Callable[[int], int], size: int, seed: int) -> float:
    began = time.perf_counter()
    if (result := chain(seed)) != seed + size:
        raise AssertionError(f"The chain gave {result!r}, not {seed + size}")
    return (time.perf_counter() - began) / size * 1e6
