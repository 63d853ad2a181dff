"""Find a result that a job need not compute: in the run that this one reruns, or in the cache."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from itertools import takewhile
from typing import NamedTuple

from dagy.engine.flow_state import FlowState
from dagy.engine.history import History, NodeHistory
from dagy.engine.machine.messages import Ended
from dagy.engine.machine.scopes import Job
from dagy.engine.plan.model import DurableBody, Plan
from dagy.engine.reuse.codes import Codes, NodeCode
from dagy.engine.reuse.evidence import Evidence, changed_names, uses_in, without_names
from dagy.engine.reuse.keys import (
    CODE,
    CONFIG,
    CONTENT,
    FUNCTION,
    INPUTS,
    NO_RENEWAL,
    ORDER,
    renewal_of,
    seat_of,
    widened,
)
from dagy.engine.reuse.pairing import EarlierCall, Pairing
from dagy.engine.reuse.records import Record
from dagy.engine.reuse.renewals import Renewal
from dagy.engine.reuse.steps import is_step_of, step_reads
from dagy.executors.protocol import Call, Done, Failed, RunFacts
from dagy.fingerprints.observed import classes_in
from dagy.fingerprints.uses import PARAMETER, PRESENT, PRODUCT, STATE, STATE_WRITE, UNKNOWN
from dagy.nodes.execution import NodeState
from dagy.store.runs import RunRow
from dagy.store.store import Store
from dagy.values.codec import pack, unpack

_OUTCOMES = {
    NodeState.FAILED: "it failed",
    NodeState.TIMED_OUT: "it timed out",
    NodeState.SKIPPED: "it was skipped",
}
_RECORD_PORT = "\0"  # among a cache entry's outputs
_NEVER_OVERLOOKED = frozenset({PARAMETER, STATE, STATE_WRITE, PRODUCT, PRESENT})  # even by `--only-failed`
_MOST_NAMED = 3


class Found(NamedTuple):
    outputs: Mapping[str, bytes]
    key: bytes
    record: Record
    reason: str
    caught: Failed | None = None  # in place of outputs: a failure that a durable body went on from

    def ending(self, job: Job) -> Ended:
        return Ended(job, self.caught or Done(dict(self.outputs)), self.key, reused=True, record=self.record)


class _Standing(NamedTuple):
    """How a job of a rerun relates to the runs before it."""

    earlier: EarlierCall | None
    renewal: bytes
    seat: str
    is_renewed: bool = False


class Reuse:
    def __init__(
        self,
        store: Store,
        run: RunRow,
        plan: Plan,
        facts: RunFacts,
        own: History,
        *,
        previewing: bool = False,
    ) -> None:
        self.codes = Codes.today(plan)
        self.state = FlowState(store, run, facts, own)
        self.evidence = Evidence(self.codes, facts.params, self.state.digest_today, facts.environment)
        self.is_rerun = bool(run.meta.reuses)
        self._cache, self._run, self._facts, self._own = store.cache, run, facts, own
        self._previewing = previewing
        if self.is_rerun:
            self._renewals = [Renewal(plan, path, run_id) for path, run_id in run.meta.renewals]
            rows = filter(None, takewhile(bool, map(store.runs.find, run.meta.reuses)))
            runs = ((History().add(store.runs.read(row)), len(row.meta.renewals)) for row in rows)
            self._pairing = Pairing(runs, own, self.codes)
            self.evidence.earlier_records = self._pairing.records
            self._standings: dict[str, _Standing] = {}

    def find(self, job: Job, call: Call) -> Found | str:
        """A result, or why there is none. In a rerun this also gives the call its idempotency key."""
        code, earlier, why_not = self.codes.of(job.node), None, ""
        if self.is_rerun:
            standing = self._seat(job, call, code)
            earlier = standing.earlier
            why_not = self._obstacle(job, call.key, code, standing) or ""
            if earlier is not None and not why_not:
                return self._from_earlier(job, call, code, earlier)
        if job.node.cache and job.node.reuse and not self._run.meta.no_cache and not renewal_of(call.key):
            # The release recorded less, so its entry must not overrule a change that has been seen.
            may_be_released = earlier is None or earlier.past.outputs is None
            return self._from_cache(call, code, may_be_released) or why_not
        return why_not

    def _seat(self, job: Job, call: Call, code: NodeCode) -> _Standing:
        if (standing := self._standings.get(job.path)) is None:
            standing = self._standings[job.path] = self._standing(job, call.key, code)
        origin, seat = self._facts.origin.encode(), standing.seat.encode(errors="surrogatepass")
        arguments = call.identity[len(origin) :].removesuffix(job.path.encode(errors="surrogatepass"))
        call.identity = origin + standing.renewal + arguments + seat
        if standing.renewal or standing.seat != job.path:
            call.key += (standing.renewal or NO_RENEWAL) + (seat if standing.seat != job.path else b"")
        return standing

    def _standing(self, job: Job, key: bytes, code: NodeCode) -> _Standing:
        pairing, path = self._pairing, job.path
        covering = [number for number, renewal in enumerate(self._renewals) if self._covers(renewal, job)]
        mark = self._renewals[covering[-1]].mark if covering else b""
        if (begun := self._own.nodes.get(path)) and begun.key:  # before this run was interrupted
            was = widened(begun.key)
            earlier = pairing.with_identity(was, path)
            is_renewed = earlier is not None and renewal_of(earlier.key) != renewal_of(was)
            return _Standing(earlier, renewal_of(was), seat_of(was, path), is_renewed)
        if (
            earlier := None
            if begun and begun.attempts
            else pairing.take(path, key, code, _may_have_moved(job))
        ) is None:
            is_free = (begun and begun.attempts) or not pairing.has_seat(key, path)
            seat = path if is_free else f"{path}#{self._run.id}"
            return _Standing(
                None, mark, seat, bool(covering) and self._renewals[covering[-1]].run_id == self._run.id
            )
        is_renewed = bool(covering) and covering[-1] >= earlier.renewals
        mark = mark if is_renewed else renewal_of(earlier.key)
        return _Standing(earlier, mark, seat_of(earlier.key, earlier.path), is_renewed)

    def _obstacle(self, job: Job, key: bytes, code: NodeCode, standing: _Standing) -> str | None:
        earlier = standing.earlier
        if standing.is_renewed:
            return "--from asks for it"
        if earlier is None:
            past = self._pairing.nodes.get(job.path)
            if reason := self._unusable(job, past):
                return reason
            assert past is not None
            return self._differences(widened(past.key), (), key, code) or "another call took its result"
        if (reason := self._unusable(job, earlier.past)) and not self._caught(job, earlier):
            return reason
        if reason := self._differences(earlier.key, earlier.record, key, code):
            return reason
        if job.stale:
            return f"it comes after {job.stale}, which runs again"
        if earlier.is_inherited and any(key[ORDER]):
            return "it did not run last time"  # and what it comes after may have run again since
        return self._facts.codec.loss([*(earlier.past.outputs or {}).values(), earlier.past.raised])

    def _caught(self, job: Job, earlier: EarlierCall) -> Failed | None:
        """What followed it rests on it. A task's timeout or crash is not its code's doing, so is not kept."""
        past = earlier.past
        if not (past.error and past.failed_for_good and past.handled and _is_call(job)):
            return None
        if not (past.raised or job.node.traits.waits) or not job.node.reuse or self._run.meta.only_failed:
            return None
        texts = past.error["type"], past.error["message"], past.error["traceback"]
        return Failed(
            *texts, retryable=False, timed_out=past.state is NodeState.TIMED_OUT, raised=past.raised
        )

    def _unusable(self, job: Job, past: NodeHistory | None) -> str | None:
        outputs = past.outputs if past else None
        if not job.node.reuse and not (self._run.meta.only_failed and outputs is not None):
            return "it has `reuse: false`"
        if past is None:
            return "it has not run before"
        return f"{_OUTCOMES.get(past.state, 'it did not finish')} last time" if outputs is None else None

    def _differences(self, was: bytes, record: Record, key: bytes, code: NodeCode) -> str | None:
        """`key` may stop after its code, if the job's arguments are not known yet."""
        names, only_failed = [], self._run.meta.only_failed
        if not only_failed and not code.made(was):
            names = changed_names(record, uses_in(b"".join(code.record))) or ["its code"]
        pieces = {"its config": CONFIG, "its inputs": INPUTS}
        names += [name for name, piece in pieces.items() if key[piece] and was[piece] != key[piece]]
        reasons = [f"{_listed(names)} changed"] if names else []
        if not reasons or self._previewing:
            changes = self.evidence.changes(code, record, _NEVER_OVERLOOKED if only_failed else None)
            reasons += [
                reason for reason in dict.fromkeys(changes) if reason.removesuffix(" changed") not in names
            ]
        return "; ".join(reasons[:_MOST_NAMED]) or None

    def _from_earlier(self, job: Job, call: Call, code: NodeCode, earlier: EarlierCall) -> Found:
        outputs, key = earlier.past.outputs or {}, call.key
        if not code.made(earlier.key):
            # It keeps the mark of the code that made it, so that a later rerun is not misled.
            key = (
                earlier.key[CODE]
                + key[CODE.stop : FUNCTION.start]
                + earlier.key[FUNCTION]
                + key[FUNCTION.stop :]
            )
            return Found(outputs, key, earlier.record, "--only-failed keeps it")
        record = earlier.record
        if caught := self._caught(job, earlier):
            return Found({}, key, record, "nothing changed, and the flow caught its failure", caught)
        if earlier.key[CODE] != code.digest:
            record = self._adopt(call, code, outputs, job.node.cache)
        is_overlooked = (
            self._previewing and self._run.meta.only_failed and any(self.evidence.changes(code, record))
        )
        return Found(outputs, key, record, "--only-failed keeps it" if is_overlooked else "nothing changed")

    def _adopt(self, call: Call, code: NodeCode, outputs: Mapping[str, bytes], is_cached: bool) -> Record:
        """From now on, a result of the release rests on all that its code can be seen to use today."""
        record = self.evidence.record(code, classes_in(call.inputs.values(), self._facts.codec))
        if is_cached and not self._previewing:
            self.keep(code, call.key, outputs, record, replaces_released=True)
        return record

    def _from_cache(self, call: Call, code: NodeCode, may_be_released: bool) -> Found | None:
        org, content = self._run.org, call.key[CONTENT]
        outputs = self._cache.get(org, content)
        if was_released := outputs is None and may_be_released:
            outputs = self._cache.get(org, code.released + content[CODE.stop :])
        if outputs is None:
            return None
        record = (*code.record, *([unpack(outputs.pop(_RECORD_PORT))] if _RECORD_PORT in outputs else ()))
        if any(self.evidence.changes(code, record)) or self._facts.codec.loss(outputs.values()):
            return None
        if was_released:
            record = self._adopt(call, code, outputs, True)
        return Found(outputs, call.key, record, "it is in the cache")

    def keep(
        self,
        code: NodeCode,
        key: bytes,
        outputs: Mapping[str, bytes],
        record: Record,
        replaces_released: bool = False,
    ) -> None:
        if any(use.kind == UNKNOWN for part in record for use in uses_in(part)):
            return
        checked = without_names(record)
        self._cache.put(
            self._run.org, key[CONTENT], {**outputs, **({_RECORD_PORT: pack(checked)} if checked else {})}
        )
        if replaces_released or self._run.meta.no_cache:
            self._cache.remove(self._run.org, code.released + key[CODE.stop : CONTENT.stop])

    def earlier_steps(self, job: Job, call: Call) -> Mapping[str, tuple[bytes, bytes]]:
        """The `context.step`s that the job got through in the earlier run, before it stopped."""
        standing = self._standings.get(job.path) if self.is_rerun else None
        if standing is None or not job.node.reuse or job.stale is not None:
            return {}
        code, earlier = self.codes.of(job.node), standing.earlier
        steps = earlier.steps if earlier else self._pairing.steps.get(job.path, {})
        steps = {
            name: step
            for name, step in steps.items()
            if is_step_of(step[0], call) and step[0][CODE] in (code.digest, code.released)
        }
        has_changed = any(self.evidence.changes(code, step_reads(steps)))
        return {} if has_changed or (earlier and earlier.key[INPUTS] != call.key[INPUTS]) else steps

    def certain_change(self, job: Job) -> str | None:
        """Why an earlier result is of no use to a job whose arguments are not known yet, if that is so."""
        past, earlier = self._pairing.nodes.get(job.path), self._pairing.at.get(job.path)
        if job.node.work is not None and job.node.reuse:
            code = self.codes.of(job.node)
            if earlier and earlier.past.outputs is not None and self._pairing.may_be_of(earlier, code):
                return self._differences(earlier.key, earlier.record, code.digest, code)
            if self._pairing.has_results_elsewhere(job.node):
                return None
        return self._unusable(job, past)

    def is_renewed(self, job: Job) -> bool:
        """By this run's own `--from`."""
        return any(
            renewal.run_id == self._run.id and self._covers(renewal, job) for renewal in self._renewals
        )

    def _covers(self, renewal: Renewal, job: Job) -> bool:
        return (job.scope.is_renewed and renewal.run_id == self._run.id) or renewal.covers(job)

    def is_from(self, path: str) -> bool:
        """Whether this run's own `--from` names that call, or something inside it."""
        return self.is_rerun and any(
            each.run_id == self._run.id and each.is_within(path) for each in self._renewals
        )

    def earlier_paths(self) -> Collection[str]:
        return self._pairing.nodes if self.is_rerun else ()

    def was_marked(self, body_path: str, mark: str) -> bool:
        return body_path in self._pairing.bodies and mark in self._pairing.bodies[body_path].marks

    def earlier_order(self, path: str) -> int | None:
        """Where in the run before a call at this path ended, if it did."""
        past = self._pairing.nodes.get(path)
        return past.order if past and (past.outputs is not None or past.failed_for_good) else None


def _is_call(job: Job) -> bool:
    return job.scope.container is not None and isinstance(job.scope.container.job.node.body, DurableBody)


def _may_have_moved(job: Job) -> bool:
    """A body's wait, or its call with no arguments such as `now()`, is about that very body."""
    return not _is_call(job) or (bool(job.inputs or job.config) and not job.node.traits.waits)


def _listed(names: list[str]) -> str:
    if len(names) > _MOST_NAMED + 1:
        names = [*names[:_MOST_NAMED], f"{len(names) - _MOST_NAMED} more"]
    text = f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]
    return (
        text.replace(" and its ", " and ").replace(", its ", ", ")
        if all(n.startswith("its ") for n in names)
        else text
    )
