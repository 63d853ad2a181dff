"""What durability costs an agent: time beside DBOS's pydantic-ai integration, and space beside LangGraph.

A turn is one request to an instant model and one tool call, and both are recorded. The tool awaits nothing.
LangGraph has its usual `MessagesState`, which it stores whole at each step, and no delta channel.
"""

from collections.abc import Iterator

from benchmarks.launching import launch, scratch

ADDED = "agent: time added to a turn"


def measure(quick: bool, wanted=lambda workload, system: True) -> Iterator[dict]:
    for name, system, peer in (("dagy", "dagy", None), ("DBOS", "dbos", "dbos_agents")):
        if wanted(ADDED, name):
            found = _trial(system, peer, "time", 2 if quick else 25)
            note = f"a turn without durability takes {found['plain'] * 1000:.1f} ms"
            yield {
                "workload": ADDED,
                "system": name,
                "value": found["added"] * 1000,
                "unit": "ms",
                "note": note,
            }
    turns = 10 if quick else 1000
    workload = f"agent: store after {turns:,} turns"
    for name, system, peer in (("dagy", "dagy", None), ("LangGraph", "langgraph", "langgraph")):
        if wanted(workload, name):
            megabytes = _trial(system, peer, "size", turns)["bytes"] / 2**20
            yield {"workload": workload, "system": name, "value": megabytes, "unit": "MB"}


def _trial(system: str, peer: str | None, what: str, turns: int) -> dict[str, float]:
    with scratch() as folder:
        return launch(peer, "benchmarks.systems.agents", [system, what, turns, folder / "store.db"], folder)
