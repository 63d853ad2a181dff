"""What a run's owner does for its attempts: logs, durable steps, usage and the budget, and secrets."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from hashlib import blake2b
from typing import Any

from dagy.engine.history import History
from dagy.engine.machine.scopes import Job
from dagy.engine.reuse.evidence import without_names
from dagy.engine.reuse.keys import CODE
from dagy.engine.reuse.lookup import Reuse
from dagy.engine.reuse.steps import is_step_of, step_reads
from dagy.engine.runtime.ledger import Ledger
from dagy.engine.runtime.shared_limits import Lent, SharedLimits
from dagy.engine.runtime.slots import Pool, Slots
from dagy.executors.arguments import Argument, Secret, parts
from dagy.executors.context import READS_STEP, current_attempt
from dagy.executors.protocol import Call
from dagy.executors.streams import echo
from dagy.nodes.prices import total_cost
from dagy.store.database import StoreError
from dagy.store.journal import Emitted, Entry, Logged, StepRecorded, TokensUsed
from dagy.values.codec import pack
from dagy.values.secrecy import MASK

_MOST_LOG_LINES = 100_000  # for one attempt
_LONGEST_LOG_LINE = 65_536
_SHORT_INPUT_BYTES = 256
_SECRET = pack("***")
_REMOTE = pack("(a large value, worked out on the worker)")


class RunEffects:
    """What the attempts of one run share. It changes only under the ledger's lock."""

    def __init__(
        self,
        ledger: Ledger,
        history: History,
        reuse: Reuse,
        limits: SharedLimits,
        budget: Mapping[str, Any],
        echoes: bool,
    ) -> None:
        self.ledger = ledger
        self.values = ledger.values
        self.reuse = reuse
        self.limits = limits
        reuse.state.on_read = partial(_journal, ledger)
        self.echoes = echoes
        self.steps = history.steps
        self.recalled: set[str] = set()  # the paths that have taken a step from an earlier attempt
        self.raised: dict[str, bytes] = {}  # the encoded exceptions of nodes under a durable body, by path
        self.spenders = history.spenders
        self.tokens = history.input_tokens + history.output_tokens
        self.cost_usd = history.cost_usd or 0.0
        self.abandoned = False  # the run goes back to the queue, and no outcome is wanted any more
        caller = getattr(current_attempt.get(), "host", None)  # the task that has called this flow
        self.slots = Slots(ledger, caller.lent_slots() if isinstance(caller, AttemptHost) else {})
        if isinstance(caller, AttemptHost):
            limits.borrowed = caller.lent_places()
        self._most_tokens: float = budget.get("tokens", math.inf)
        self._most_usd: float = budget.get("usd", math.inf)
        self._long_inputs: set[bytes] = set()

    def budget_spent(self) -> bool:
        return self.tokens >= self._most_tokens or self.cost_usd >= self._most_usd

    def input_record(self, inputs: Mapping[str, Argument]) -> dict[str, Any]:
        """Inputs as the journal keeps them: a long one is written once, however many nodes get it."""
        record: dict[str, Any] = {}
        for port, argument in inputs.items():
            if type(argument) is not bytes:
                record[port] = _SECRET if any(type(part) is Secret for part in parts(argument)) else _REMOTE
            elif len(argument) <= _SHORT_INPUT_BYTES:
                record[port] = argument
            else:
                digest = blake2b(argument, digest_size=12).digest()
                record[port] = (digest,) if digest in self._long_inputs else (digest, argument)
                self._long_inputs.add(digest)
        return record


def _journal(ledger: Ledger, entry: Entry) -> None:
    with ledger.lock:
        ledger.entries.append(entry)


class AttemptHost:
    """The `Host` of one attempt."""

    is_ending = False  # so what it writes from here on can share the commit of its outcome
    _lines = 0
    _earlier_steps: Mapping[str, tuple[bytes, bytes]] | None = None

    def __init__(self, effects: RunEffects, job: Job, call: Call) -> None:
        self._effects = effects
        self._job = job
        self._call = call
        self._follows_another = effects.reuse.is_rerun or job.path in effects.steps

    def _write(self, kind: Callable[..., Entry], *detail: Any) -> None:
        self._effects.ledger.entries.append(kind(self._job.path, self._call.attempt, time.time(), *detail))

    def log(self, level: str, message: str) -> None:
        effects = self._effects
        text = effects.values.codec.masker.mask(message, in_lines=True)
        if effects.echoes and level in ("stdout", "stderr"):
            echo(level, text)
        self._lines += 1
        if self._lines > _MOST_LOG_LINES + 1:
            return
        if self._lines > _MOST_LOG_LINES:
            level, text = "warning", f"The log of this attempt stops here, after {_MOST_LOG_LINES:,} entries."
        elif len(text) > _LONGEST_LOG_LINE:
            text = f"{text[:_LONGEST_LOG_LINE]} ... ({len(text):,} characters in all)"
        with effects.ledger.lock:
            self._write(Logged, level, text)

    def recall(self, key: str) -> bytes | None:
        effects, job, call = self._effects, self._job, self._call
        # Which text is a secret may not be known yet, or may not have been when the step was recorded.
        may_be_hidden = self._follows_another or effects.values.codec.masker.secrets
        names = (key, self._hidden(key)) if may_be_hidden else (key,)
        for identity, value in filter(None, map(effects.steps.get(job.path, {}).get, names)):
            if is_step_of(identity, call):  # `resume` keeps it under new code
                effects.recalled.add(job.path)
                return value
        if self._earlier_steps is None:
            self._earlier_steps = effects.reuse.earlier_steps(job, call)
        for _, value in filter(None, map(self._earlier_steps.get, names)):
            if not effects.values.codec.loss([value]):
                with effects.ledger.lock:  # for a rerun of this rerun
                    for uses in () if job.path in effects.recalled else step_reads(self._earlier_steps):
                        self._note_reads(uses)
                    self._keep(self._step_name(key), value)
                    effects.recalled.add(job.path)
                return value
        return None

    def _step_name(self, key: str) -> str:
        return key if self._effects.values.codec.masker.mask(key, in_lines=True) == key else self._hidden(key)

    def _hidden(self, key: str) -> str:
        salted = self._call.identity + key.encode(errors="surrogatepass")
        return MASK + blake2b(salted, digest_size=16).hexdigest()

    def remember(self, key: str, value: bytes) -> None:
        ledger, uncommitted = self._effects.ledger, threading.Lock()  # An Event costs a sixth of a step.
        uncommitted.acquire()
        with ledger.lock:
            if self.is_cancelled():
                return
            if key == READS_STEP:  # committed with the step that follows
                reuse = self._effects.reuse
                self._note_reads(without_names(reuse.evidence.record(reuse.codes.of(self._job.node), value)))
                return
            self._keep(self._step_name(key), value)
            ledger.afterwards.append(uncommitted.release)
            ledger.commit()
        uncommitted.acquire()
        if ledger.failure is not None:
            raise StoreError(str(ledger.failure))

    def _keep(self, key: str, value: bytes) -> None:
        identity = self._call.key[CODE] + self._call.identity
        self._effects.steps.setdefault(self._job.path, {})[key] = identity, value
        self._write(StepRecorded, identity, key, value)

    def _note_reads(self, uses: bytes) -> None:
        """Each addition is a step of its own, so that a long loop of them stays small."""
        steps = self._effects.steps.get(self._job.path, {})
        if uses and (key := READS_STEP + blake2b(uses, digest_size=6).hexdigest()) not in steps:
            self._keep(key, pack(uses))

    def add_usage(self, input_tokens: int, output_tokens: int, *cost_usd: float) -> None:
        effects = self._effects
        with effects.ledger.lock:
            effects.tokens += input_tokens + output_tokens
            effects.cost_usd = total_cost([effects.cost_usd, *cost_usd]) or 0.0
            effects.spenders.add(self._job.node.address)
            self._write(TokensUsed, int(input_tokens), int(output_tokens), *cost_usd)
            if not self.is_ending:
                effects.ledger.request_commit()

    def emit(self, value: bytes) -> None:
        with self._effects.ledger.lock:
            if not self.is_cancelled():
                self._write(Emitted, value)
                if not self.is_ending:
                    self._effects.ledger.request_commit()

    def budget_spent(self) -> bool:
        return self._effects.budget_spent()

    def secret(self, name: str) -> str | None:
        return self._effects.values.secrets(name)

    def lent_slots(self) -> Mapping[Pool, Pool]:
        return self._effects.slots.lent_by(self._job)

    def read_state(self, key: str) -> bytes | None:
        return self._effects.reuse.state.get(key)

    def lent_places(self) -> Lent:
        return self._effects.limits.lent_in(self._job.scope, self._job.path)

    def note_start(self) -> None:
        self._effects.limits.started(self._job.path)

    def place(self, request: int, wanted: bool) -> bool:
        return self._effects.limits.for_request(self._job, request, wanted and not self.is_cancelled())

    def is_cancelled(self) -> bool:
        job, effects = self._job, self._effects
        return (
            not job.live
            or job.attempt != self._call.attempt
            or effects.abandoned
            or effects.ledger.failure is not None
        )
