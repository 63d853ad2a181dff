"""Reach a run through the store, whoever owns it: answer, send or cancel. Needs none of its code."""

from __future__ import annotations

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from dagy.engine.answers import MESSAGES, SignalRefused, check_answer, check_topic
from dagy.engine.history import History, NodeHistory
from dagy.engine.paths import AmbiguousPath, full_path
from dagy.engine.run_facts import run_codec
from dagy.executors.protocol import Waiting
from dagy.nodes.execution import NodeState
from dagy.runs.listeners import tell, tell_workers
from dagy.store.actions import Verb
from dagy.store.journal import BodyBegan
from dagy.store.runs import RunBusy, RunRow, RunState
from dagy.store.store import Store

_PATHS_LISTED = 10


def open_waits(store: Store, run: RunRow, nodes: Mapping[str, NodeHistory]) -> dict[str, Waiting]:
    """By path, those that have no answer yet."""
    answered = store.runs.answers(run)
    return {
        path: past.wait
        for path, past in nodes.items()
        if past.wait and past.state is NodeState.WAITING and (path, past.attempts) not in answered
    }


def send_signal(store: Store, run: RunRow, path: str, value: Any, *, by: str | None = None) -> None:
    """Store the answer and make the run due. Its owner, or its next one, delivers it."""
    nodes = History().add(store.runs.read(run)).nodes
    waits = {
        name: past.wait
        for name, past in nodes.items()
        if past.state is NodeState.WAITING and past.wait and past.wait.takes_answer
    }
    open_ = [name for name in open_waits(store, run, nodes) if name in waits]
    try:
        path = full_path(full_path(path, open_), waits)
    except AmbiguousPath as error:
        raise SignalRefused(str(error)) from None
    if path not in waits:
        with suppress(AmbiguousPath):
            path = full_path(path, nodes)
        listed = ", ".join(open_[:_PATHS_LISTED]) + (", ..." if len(open_) > _PATHS_LISTED else "")
        found = (
            f"it is {nodes[path].state}" if path in nodes else "it has not started, or there is no such node"
        )
        fix = f"These are waiting: {listed}." if open_ else "No node of it is waiting for one."
        for topic in awaited_topics(store, nodes)[:1]:
            fix += f" It waits for a message on '{topic}': use `send`, not `signal`."
        raise SignalRefused(f"'{path}' in run {run.id} is not waiting for a signal: {found}. {fix}")
    wait = waits[path]
    check_answer(wait.kind, path, value)
    if wait.until is not None and wait.until < time.time():
        raise SignalRefused(
            f"The deadline of '{path}' has passed. `dagy resume {run.id}` carries the run on."
        )
    action: Verb = "answered" if wait.kind != "approval" else "approved" if value["approved"] else "rejected"
    if not store.runs.answer(run, path, nodes[path].attempts, run_codec(store).encode(value), action, by):
        raise SignalRefused(f"'{path}' in run {run.id} already has its answer: the first signal wins.")
    tell_workers(store, woken=True)


def awaited_topics(store: Store, nodes: Mapping[str, NodeHistory]) -> list[str]:
    """Those on which a `dagy.receive` is waiting."""
    waits = [past.wait for past in nodes.values() if past.state is NodeState.WAITING and past.wait]
    return sorted({store.codec().view(wait.details) for wait in waits if wait.kind == "message"})


def send_message(store: Store, run: RunRow, topic: str, value: Any) -> None:
    """Keep a message for the run's `dagy.receive`, behind those already sent on the topic."""
    path = MESSAGES + check_topic(topic)
    if run.state is RunState.COMPLETED:
        raise SignalRefused(f"Run {run.id} has completed, so nothing would read a message.")
    data = run_codec(store).encode(value)
    while not store.runs.answer(run, path, store.runs.count_answers(run, path), data):
        pass  # another sender took that number
    tell_workers(store, woken=True)


def has_to_clean_up(store: Store, run: RunRow) -> bool:
    """Whether a cancel of this run, which nobody is driving, needs its code: a body's `finally` is to run."""
    return (
        not run.state.ended
        and not run.has_live_owner
        and any(type(entry) is BodyBegan for entry in store.runs.read(run))
    )


def cancel_run(store: Store, run: RunRow, by: str | None = None, *, by_next_owner: bool = False) -> None:
    """Cancel at once if nobody owns the run; otherwise its owner does so. An ended run stays as it is."""
    store.runs.request_cancel(run, by)
    if by_next_owner:
        tell_workers(store, woken=True)
        return
    with suppress(RunBusy):
        if claim := store.runs.claim(run.id):
            store.runs.release_as(claim, RunState.CANCELLED)
    tell(run.id)
