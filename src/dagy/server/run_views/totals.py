"""Sum up each node of a run's graph over its executions."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Final

from dagy.engine.history import History, NodeHistory
from dagy.nodes.execution import NodeState
from dagy.nodes.prices import total_cost
from dagy.runs.views import moment
from dagy.server.models.runs import Decision, NodeTotals, Usage
from dagy.spec.model import UNSET, FlowSpec

# A node with several executions shows the first of these states that any of them is in.
_PRECEDENCE: Final = (
    "running", "retrying", "waiting", "queued", "failed",
    "timed_out", "cancelled", "completed", "skipped", "pending",
)  # fmt: skip
_DONE: Final = (NodeState.COMPLETED, NodeState.SKIPPED)


def usage_of(histories: Sequence[NodeHistory | History]) -> Usage:
    return Usage(
        input_tokens=sum(past.input_tokens for past in histories),
        output_tokens=sum(past.output_tokens for past in histories),
        cost_usd=total_cost(past.cost_usd for past in histories),
    )


def executions(paths: list[str]) -> list[str]:
    """A map has a path of its own beside those of its items."""
    return [path for path in paths if path.endswith("]")] or paths


def decision_of(past: NodeHistory) -> Decision | None:
    """Of an approval."""
    if past.is_container or past.state is not NodeState.COMPLETED:
        return None
    return "rejected" if "rejected" in (past.outputs or ()) else "approved"


class Totals:
    def __init__(
        self, spec: FlowSpec, histories: Mapping[str, NodeHistory], by_address: Mapping[str, list[str]]
    ) -> None:
        self._histories, self._by_address = histories, by_address
        self._nodes = {address: node for address, node, _ in spec.walk()}

    def of(self, address: str) -> NodeTotals:
        histories, paths = self._histories, self._by_address[address]
        every = [histories[path] for path in paths]
        items = [histories[path] for path in executions(paths)]
        states = {past.state for past in self._wholes(address) or every}
        ends = [past.ended_at for past in every]
        is_approval = address in self._nodes and self._nodes[address].type == "approval"
        return NodeTotals.model_validate(
            {
                "state": next(state for state in _PRECEDENCE if state in states),
                "counts": Counter(past.state.value for past in items),
                "decisions": Counter(filter(None, map(decision_of, items))) if is_approval else {},
                "total": len(items),
                "planned": self._planned(address, len(items)),
                "reused": sum(past.reused for past in items),
                "started_at": moment(min(filter(None, (past.started_at for past in every)), default=None)),
                "finished_at": None if None in ends else moment(max(filter(None, ends))),
                "usage": usage_of(every),
            }
        )

    def _wholes(self, address: str) -> list[NodeHistory]:
        return [self._histories[path] for path in self._by_address.get(address, ()) if not path.endswith("]")]

    def _planned(self, address: str, begun: int) -> int | None:
        """A loop opens its items a few at a time, so those that have begun may not be all."""
        ids = address.split("/")
        loops = [
            self._wholes(outer)
            for depth in range(1, len(ids) + 1)
            if (node := self._nodes.get(outer := "/".join(ids[:depth])))
            and (outer != address if node.type == "loop" else node.for_each is not UNSET)
        ]
        is_open = [any(whole.state not in _DONE for whole in wholes) for wholes in loops]
        if not any(is_open):
            return begun
        sizes = [whole.size for whole in loops[-1] if whole.state is not NodeState.SKIPPED]
        return None if any(is_open[:-1]) or None in sizes else sum(filter(None, sizes))
