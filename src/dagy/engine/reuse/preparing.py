"""Turn a job into a call: settle its arguments, and work out the key that decides reuse."""

from __future__ import annotations

from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

from dagy.engine.machine.scopes import Job
from dagy.engine.plan.model import EachBody, PlanNode
from dagy.engine.reuse.codes import Codes
from dagy.errors import DagyError
from dagy.executors.arguments import Argument, Computed, Fields, Secret, Secrets, encoded, parts, realize
from dagy.executors.protocol import Call, RunFacts
from dagy.executors.work import placed
from dagy.values.codec import has_blobs, is_plain
from dagy.values.files import file_digest
from dagy.values.wire import EXTENSION_BYTE

_NO_CONFIG = bytes(8)


class Preparer:
    def __init__(self, codes: Codes, run: RunFacts, secrets: Secrets) -> None:
        self._codes = codes
        self._run = run
        self._secrets = secrets
        self._origin = run.origin.encode()

    def is_quick(self, job: Job) -> bool:
        """Whether preparing the job reads no file, blob or table."""
        for data in job.inputs.values():
            if type(data) is not bytes or (EXTENSION_BYTE in data and not is_plain(data)):
                return False
        # Settings are only hashed, even if sealed.
        return not job.node.reads_files and set(map(type, job.config.values())) <= {bytes}

    def prepare(self, job: Job, remote: bool = False) -> Call:
        """An expression or a conversion may raise."""
        node, inputs, settings = job.node, dict(job.inputs), job.config
        assert node.work is not None
        digest, plain = blake2b(digest_size=16), not node.reads_files and not node.traits.steers
        for port, argument in inputs.items():
            if type(argument) is not bytes:
                argument = inputs[port] = self._settle(argument, f"Input '{port}'", remote)
                argument = _recipe(argument)
            digest.update(port.encode() + b"\0" + argument)
            if plain and EXTENSION_BYTE in argument:
                plain = is_plain(argument)
        values = digest.digest()
        config = self._config_digest(node, settings := dict(settings), remote) if settings else _NO_CONFIG
        contents = values if plain else self._contents(job, inputs, settings, values)
        code, callee = self._codes.key_parts.get(node) or self._codes.key_parts_of(job)
        key = code + config + contents + values[:8] + callee
        # Without code or file contents, so that it is the same after a fix, or after the node's own writes.
        identity = self._origin + config + values + job.path.encode(errors="surrogatepass")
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
