"""Turn a job into a call: settle its arguments, and work out the fingerprints that decide reuse.

A key is the digests of the code, the config and the inputs, then a mark of the last `--from` that
covered the node. Its parts are kept apart so that a changed one can be named.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import Any, Final

from dagy.engine.machine.scopes import Job
from dagy.engine.paths import address_of
from dagy.engine.plan.model import Code, EachBody, Plan, PlanNode
from dagy.errors import DagyError
from dagy.executors.arguments import Argument, Computed, Fields, Secret, Secrets, encoded, parts, realize
from dagy.executors.protocol import Call, RunFacts
from dagy.executors.work import placed
from dagy.fingerprints.code import code_fingerprint, file_digest
from dagy.spec.problems import suggest
from dagy.values.codec import has_blobs, is_plain

CODE: Final = slice(0, 8)
CONFIG: Final = slice(8, 16)
INPUTS: Final = slice(16, 32)
CONTENT: Final = slice(0, 32)
RENEWAL: Final = slice(32, None)

_NO_CONFIG = bytes(8)
_SEGMENT = re.compile(r"([^/\[]+)(\[[^\]]*\])?")


class CodeDigests(dict[Code, bytes]):
    """Today's fingerprint of each piece of code: the plan's at once, before any of it has run."""

    def __init__(self, plan: Plan) -> None:
        self._memo: dict[Any, Any] = {}
        for code in dict.fromkeys(node.code for node in plan.nodes.values()):
            self.__missing__(code)

    def __missing__(self, code: Code) -> bytes:
        prints = b"".join([code_fingerprint(target, self._memo) for target in code.objects])
        self[code] = blake2b(prints + code.text.encode(errors="surrogatepass"), digest_size=8).digest()
        return self[code]


class Renewal:
    """One `--from`: the node, all that is inside it, and all that follows it."""

    def __init__(self, plan: Plan, path: str, run_id: str) -> None:
        self.mark = blake2b(run_id.encode(), digest_size=6).digest()
        self._segments = _SEGMENT.findall(path)
        self._addresses: set[str] = set()
        block = plan.block
        for depth, (name, _) in enumerate(self._segments, 1):
            node = next((node for node in block.nodes if node.name == name), None)
            if node is None:
                self._addresses.clear()  # the node has since left the flow
                return
            pending = [node.index] if depth == len(self._segments) else list(node.dependants)
            for index in pending:
                if block.nodes[index].address not in self._addresses:
                    self._addresses.add(block.nodes[index].address)
                    pending.extend(block.nodes[index].dependants)
            while node.body is not None:
                block = node.body.block
                if not block.nodes or block.nodes[0].name:
                    break
                node = block.nodes[0]  # a map's one node has the map's own name

    def covers(self, job: Job) -> bool:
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


def check_from_node(plan: Plan, path: str) -> None:
    if address_of(path) not in plan.nodes:
        fix = suggest(address_of(path), plan.nodes, "`dagy plan` lists the nodes.")
        raise DagyError(f"Flow '{plan.spec.name}' has no node '{path}' to rerun from. {fix}")


class Preparer:
    def __init__(
        self, plan: Plan, run: RunFacts, secrets: Secrets, renewals: Sequence[Sequence[str]]
    ) -> None:
        self._run = run
        self._secrets = secrets
        self._origin = run.origin.encode()
        self._codes = CodeDigests(plan)
        self._renewals = [Renewal(plan, path, run_id) for path, run_id in reversed(renewals)]

    def code_of(self, node: PlanNode) -> bytes | None:
        return None if node.work is None else self._codes[node.code]

    def is_quick(self, job: Job) -> bool:
        """Whether preparing the job reads no file, blob or table."""
        return (
            not job.node.reads_files
            and all(type(data) is bytes and is_plain(data) for data in job.inputs.values())
            and all(type(data) is bytes for data in job.config.values())  # only hashed, even if sealed
        )

    def prepare(self, job: Job, remote: bool = False) -> Call:
        """An expression or a conversion may raise."""
        node, inputs, settings = job.node, dict(job.inputs), dict(job.config)
        assert node.work is not None
        digest, plain = blake2b(digest_size=16), not node.reads_files and not node.traits.steers
        for port, argument in inputs.items():
            if type(argument) is not bytes:
                argument = inputs[port] = self._settle(argument, f"Input '{port}'", remote)
            data = argument if type(argument) is bytes else _recipe(argument)
            digest.update(port.encode() + b"\0" + data)
            plain = plain and is_plain(data)
        values = digest.digest()
        config = self._config_digest(node, settings, remote) if settings else _NO_CONFIG
        mark = (
            next((renewal.mark for renewal in self._renewals if renewal.covers(job)), b"")
            if self._renewals
            else b""
        )
        key = (
            self._codes[node.code]
            + config
            + (values if plain else self._contents(job, inputs, settings, values))
            + mark
        )
        # Without code or file contents, so that it is the same after a fix, or after the node's own writes.
        identity = self._origin + mark + config + values
        return Call(node.work, self._run, job.path, job.attempt + 1, inputs, settings, identity, key)

    def _settle(self, argument: Argument, place: str, remote: bool) -> Argument:
        """Work the argument out here, unless that would handle a secret, or a large value bound elsewhere."""
        for part in parts(argument):
            if type(part) is Secret or (remote and type(part) is bytes and has_blobs(part)):
                return argument
        try:
            return encoded(argument, self._run.codec, self._secrets)
        except DagyError as error:
            raise placed(error, place) from None

    def _config_digest(self, node: PlanNode, config: dict[str, Argument], remote: bool) -> bytes:
        digest = blake2b(digest_size=8)
        for name, argument in config.items():
            if type(argument) is not bytes:
                argument = config[name] = self._settle(argument, f"Setting '{name}'", remote)
            if name not in node.code_fields:
                digest.update(name.encode() + b"\0" + _recipe(argument))
        return digest.digest()

    def _contents(
        self, job: Job, inputs: Mapping[str, Argument], config: Mapping[str, Argument], values: bytes
    ) -> bytes:
        """The inputs' digest, with what lies behind them: files, and the item that a wait is about."""
        codec, node, behind = self._run.codec, job.node, []
        for argument in inputs.values():
            behind += [
                codec.content_digest(p) for p in parts(argument) if type(p) is bytes and not is_plain(p)
            ]
        if node.reads_files:
            behind += map(file_digest, self._source_files(node, config))
        if node.traits.waits:
            for scope in job.scope.lineage():
                if scope.container and isinstance(body := scope.container.job.node.body, EachBody):
                    behind.append(scope.variables[body.item_name])
        return blake2b(b"".join([values, *behind]), digest_size=16).digest() if behind else values

    def _source_files(self, node: PlanNode, config: Mapping[str, Argument]) -> list[Any]:
        assert node.work is not None
        settings = {name: realize(value, self._run.codec, self._secrets) for name, value in config.items()}
        if node.work.target.check_config(settings):
            return []  # the node itself reports this
        return list(node.work.target.source_files(settings, node.work.folder))


def _recipe(argument: Argument) -> bytes:
    """Stands for an argument in a digest. A secret counts by its name, so rotating it reruns nothing."""
    if type(argument) is bytes:
        return argument
    pieces = []
    for part in parts(argument):
        if isinstance(part, bytes):
            pieces.append(part)
        elif isinstance(part, Secret):
            pieces.append(f"<secret {part.name}>".encode())
        elif isinstance(part, Computed):
            dead = [source is None for source in part.sources]
            pieces.append(f"<{part.expression.source!r} {dead}>".encode())
        else:
            shape = list(part.items) if isinstance(part, Fields) else len(getattr(part, "items", ()))
            pieces.append(f"<{type(part).__name__} {shape!r}>".encode())
    return b"".join(pieces)
