"""What `rerun --from` covers."""

from __future__ import annotations

import re
from hashlib import blake2b

from dagy.engine.machine.scopes import Job
from dagy.engine.paths import address_of
from dagy.engine.plan.model import Block, DurableBody, Plan
from dagy.errors import DagyError
from dagy.spec.problems import suggest

_SEGMENT = re.compile(r"([^/\[]+)(\[[^\]]*\])?")


class Renewal:
    """One `--from`: the node, all that is inside it, and all that follows it."""

    def __init__(self, plan: Plan, path: str, run_id: str) -> None:
        self.run_id = run_id
        self.mark = blake2b(run_id.encode(), digest_size=6).digest()
        self._segments = _SEGMENT.findall(path)
        self._addresses: set[str] = set()
        self._path = path
        self._has_bodies = plan.has_bodies
        self._calls_followed: set[str] = set()
        if not plan.spec.is_durable:
            self._follow(plan.block, 0)

    def _follow(self, block: Block, start: int) -> None:
        """From the block that holds that segment, down to the node or to a durable flow on the way to it."""
        for depth, (name, _) in enumerate(self._segments[start:], start + 1):
            node = next((node for node in block.nodes if node.name in (name, "")), None)
            if node is None:
                self._addresses.clear()  # the node has since left the flow
                return
            pending = [node.index] if depth == len(self._segments) else list(node.dependants)
            for index in pending:
                if block.nodes[index].address not in self._addresses:
                    self._addresses.add(block.nodes[index].address)
                    pending.extend(block.nodes[index].dependants)
            while node.body is not None:
                if isinstance(node.body, DurableBody):
                    return
                block = node.body.block
                if not block.nodes or block.nodes[0].name:
                    break
                node = block.nodes[0]  # a map's one node has the map's own name

    def is_within(self, path: str) -> bool:
        return self._path == path or self._path.startswith(f"{path}/")

    def covers(self, job: Job) -> bool:
        for scope in job.scope.lineage() if self._has_bodies else ():
            is_call = scope.container is not None and isinstance(scope.container.job.node.body, DurableBody)
            if is_call and self.is_within(scope.prefix) and scope.prefix not in self._calls_followed:
                self._follow(scope.block, len(_SEGMENT.findall(scope.prefix)) - 1)
                self._calls_followed.add(scope.prefix)
        address = job.node.address
        while address and address not in self._addresses:
            address = address.rpartition("/")[0]
        if not address:
            return False
        for (name, index), (other_name, other_index) in zip(
            self._segments, _SEGMENT.findall(job.path), strict=False
        ):
            if name != other_name:
                break
            if index and index != other_index:
                return False  # `--from each[3]/x` leaves the other iterations alone
        return True


def is_inside_body(plan: Plan, path: str) -> bool:
    bodies = (address for address, node in plan.nodes.items() if isinstance(node.body, DurableBody))
    return any(not address or address_of(path).startswith(f"{address}/") for address in bodies)


def check_from_node(plan: Plan, path: str) -> None:
    if address_of(path) not in plan.nodes and not is_inside_body(plan, path):
        fix = suggest(address_of(path), plan.nodes, "`dagy plan` lists the nodes.")
        raise DagyError(f"Flow '{plan.spec.name}' has no node '{path}' to rerun from. {fix}")
