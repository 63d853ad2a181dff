"""The fingerprint of each node's code, kept from run to run for as long as nothing behind it is touched."""

from __future__ import annotations

from functools import lru_cache, partial
from pathlib import PurePath
from typing import Any
from weakref import WeakKeyDictionary

from dagy.engine.machine.scopes import Job
from dagy.engine.plan.model import Code as Source
from dagy.engine.plan.model import Plan, PlanNode
from dagy.engine.reuse.keys import CODE, FUNCTION, NAMELESS
from dagy.engine.reuse.records import Record
from dagy.fingerprints.code import Code, Fingerprints
from dagy.fingerprints.outline import released_fingerprint, unwrapped
from dagy.fingerprints.slices import roots_of
from dagy.fingerprints.uses import NAMED, UNKNOWN, Use, pack_uses, short_digest
from dagy.spec.importing.frozen import as_deployed, snapshot_in_use
from dagy.structs import dataclass
from dagy.values.classes import module_name


@dataclass(slots=True, eq=False)
class NodeCode:
    source: Source
    roots: list[str]
    parts: list[Code]
    digest: bytes
    name: str | None  # of its function, if that has one of its own
    record: tuple[bytes, ...]  # of a result that used nothing more
    needs_loaded: bool  # whether the record depends on which modules the attempt's process has loaded
    _released: bytes | None = None

    @property
    def function(self) -> bytes:
        return NAMELESS if self.name is None else _short(self.name)

    @property
    def released(self) -> bytes:
        """What release 0.1 had in the place of `digest`."""
        if self._released is None:
            prints = b"".join(map(released_fingerprint, self.source.objects))
            self._released = short_digest(prints + self.source.text.encode(errors="surrogatepass"))
        return self._released

    def made(self, key: bytes) -> bool:
        """Whether the call with this key ran this very code."""
        return key[CODE] == self.digest or (not any(key[FUNCTION]) and key[CODE] == self.released)


class Codes:
    def __init__(self) -> None:
        self.prints = Fingerprints(_outside_snapshot) if snapshot_in_use() else Fingerprints()
        self.by_node: dict[PlanNode, NodeCode] = {}
        self.key_parts: dict[PlanNode, tuple[bytes, bytes]] = {}  # its code; its function and order
        # For `Evidence`, which would otherwise work them out again in each run.
        self.records: dict[tuple[Any, ...], Record] = {}
        self.met: dict[tuple[NodeCode, str, bool], Code | None] = {}  # classes and modules, by name
        self._shared: dict[Any, NodeCode] = {}

    @staticmethod
    def today(plan: Plan) -> Codes:
        """The plan's own are worked out before any node runs, since a node may change what another reads."""
        codes = _latest.get(plan)
        if codes is None or not codes.prints.hold():
            codes = Codes()
            for node in plan.nodes.values():
                if node.work is not None:
                    code = codes.of(node)
                    _ = node.cache and code.released
            _latest[plan] = codes
        return codes

    def of(self, node: PlanNode) -> NodeCode:
        if (code := self.by_node.get(node)) is None:
            assert node.work is not None
            adapters = node.work.adapters
            conversions = (
                repr([(port, _outline(adapters[port])) for port in sorted(adapters)]) if adapters else ""
            )
            if (key := (node.code, node.work.folder, conversions)) not in self._shared:
                self._shared[key] = self._work_out(node, node.code, conversions)
            code = self.by_node[node] = self._shared[key]
        return code

    def key_parts_of(self, job: Job) -> tuple[bytes, bytes]:
        before, jobs, code = [], [job], self.of(job.node)
        if job.scope.container:
            jobs += [scope.container.job for scope in job.scope.lineage() if scope.container]
        for inner in jobs:
            for edge in inner.node.after + inner.node.after_any:
                node = inner.scope.outer(edge.up).block.nodes[edge.source]
                before.append(self.of(node).name or node.work.node_type if node.work else "")
        order = _short(" ".join(sorted(before))) if before else bytes(4)
        parts = self.key_parts[job.node] = code.digest, code.function + order
        return parts

    def _work_out(self, node: PlanNode, source: Source, conversions: str) -> NodeCode:
        assert node.work is not None
        roots = roots_of(as_deployed(node.work.folder))
        parts = [self.prints.of(target, roots) for target in source.objects]
        if node.traits.has_python and "import" in source.text:
            parts.append(self.prints.of_inline(source.text, roots))
        text = source.text.encode(errors="surrogatepass")
        named = {label: digest for part in parts for label, digest in part.named.items() if label}
        if conversions:
            named["the annotation of an input"] = short_digest(conversions.encode())[:4]
        uses = [Use(UNKNOWN, f"dagy cannot look into {part.unknown}", b"") for part in parts if part.unknown]
        if named:
            own = short_digest(b"".join([text, *(part.named.get("", b"") for part in parts)]))[:4]
            uses += [Use(NAMED, label, digest) for label, digest in {"its code": own, **named}.items()]
        return NodeCode(
            source,
            roots,
            parts,
            short_digest(b"".join([*(part.digest for part in parts), text, conversions.encode()])),
            None if node.work.is_node or not source.objects else _own_name(unwrapped(source.objects[0])),
            (pack_uses(uses),) if uses else (),
            any(part.lines or part.by_name is not None for part in parts),
        )


_latest: WeakKeyDictionary[Plan, Codes] = WeakKeyDictionary()


def _outside_snapshot(value: object) -> str | None:
    """A path made from `__file__` differs in each deployed version, and means the same."""
    root = str(snapshot_in_use())
    is_inside = issubclass(type(value), str | PurePath) and str(value).startswith(root)
    return str(value).removeprefix(root) if is_inside else None


@lru_cache(maxsize=1024)
def _short(name: str) -> bytes:
    return short_digest(name.encode(errors="surrogatepass"))[:4]


def _own_name(function: Any) -> str | None:
    """Lambdas, closures and the methods of different objects share theirs."""
    name = getattr(function, "__qualname__", "<")
    if "<" in name or hasattr(function, "__self__"):
        return None
    return f"{module_name(str(function.__module__))}:{name}"


def _outline(convert: Any) -> Any:
    """Which conversion it is, in words that do not change when dagy's code moves."""
    if isinstance(convert, partial):
        return [part for part in map(_outline, convert.args) if part] or None
    if isinstance(convert, tuple):
        return [_outline(part) for part in convert]
    return getattr(convert, "__name__", "").strip("_") or None
