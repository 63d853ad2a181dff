"""Carry out one attempt, in whichever process and thread it has reached: decode, call, encode."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from inspect import iscoroutinefunction
from types import CoroutineType
from typing import Any

from dagy.errors import DagyError
from dagy.executors.arguments import Argument, realize
from dagy.executors.context import RunningAttempt, current_attempt
from dagy.executors.failures import OwnStoreError, outcome_of
from dagy.executors.protocol import Call, Done, Failed, Host, Outcome, Work
from dagy.executors.streams import finish_output
from dagy.fingerprints.observed import observed
from dagy.fingerprints.watching import current_watch
from dagy.nodes.base import BlockingNode, FlowNode
from dagy.nodes.exceptions import PermanentError
from dagy.nodes.execution import ExecutionResult
from dagy.store.database import StoreError
from dagy.values.codec import UnstorableValue, has_blobs
from dagy.values.exceptions import encode_exception

_SMALL = (type(None), bool, int, float)


def is_blocking(node: type[FlowNode]) -> bool:
    """Whether a node class needs a thread or a process to itself."""
    return issubclass(node, BlockingNode)


@cache
def _has_async_hooks(node: type[FlowNode]) -> bool:
    hooks = ("run", "execute", "pre_execute", "post_execute", "on_error")
    overrides = any(getattr(node, hook) is not getattr(BlockingNode, hook) for hook in hooks)
    return overrides or iscoroutinefunction(node.validate_config)


def perform(call: Call, host: Host) -> Outcome:
    """Run the attempt on this thread. Never raises."""
    if call.work.is_async or (call.work.is_node and _has_async_hooks(call.work.target)):
        import asyncio

        return asyncio.run(aperform(call, host))
    attempt = RunningAttempt(call, host)
    token, watching = current_attempt.set(attempt), current_watch.set(attempt.watch)
    try:
        node = _load(attempt)
        if node is not None:
            return _done(attempt, node.run_blocking(attempt.context))
        value = _invoke(call.work, attempt.inputs)
        if type(value) is CoroutineType:  # an async function behind a sync decorator
            import asyncio

            value = asyncio.run(value)
        return _done(attempt, {call.work.result_port: value})
    except BaseException as error:
        return _outcome(error, attempt)
    finally:
        if attempt.unfinished_lines or attempt.relay:
            finish_output(attempt)
        attempt.watch.is_over = True
        current_watch.reset(watching)
        current_attempt.reset(token)


async def aperform(call: Call, host: Host) -> Outcome:
    """Run async work on the current loop, and large values' decoding and encoding off it. Never raises."""
    import asyncio

    attempt = RunningAttempt(call, host)
    token, watching = current_attempt.set(attempt), current_watch.set(attempt.watch)
    try:
        if _are_inline((*call.inputs.values(), *call.config.values())):
            node = _load(attempt)
        else:
            node = await asyncio.to_thread(_load, attempt)
        if node is None:
            outputs = {call.work.result_port: await _invoke(call.work, attempt.inputs)}
        else:
            result = await node.run(attempt.context)
            if not result.success:
                return _failed(result, attempt)
            outputs = result.outputs
        if _are_small(list(outputs.values())):
            return _done(attempt, outputs)
        return await asyncio.to_thread(_done, attempt, outputs)
    except BaseException as error:
        return _outcome(error, attempt)
    finally:
        if attempt.unfinished_lines or attempt.relay:
            finish_output(attempt)
        attempt.watch.is_over = True
        current_watch.reset(watching)
        current_attempt.reset(token)


def _are_inline(arguments: Iterable[Argument]) -> bool:
    for argument in arguments:  # noqa: SIM110 (a generator would cost more than the test)
        if type(argument) is not bytes or has_blobs(argument):
            return False
    return True


def _are_small(values: list[Any]) -> bool:
    """Whether encoding them takes less than handing them to a thread would."""
    characters = 0
    for value in values:
        if type(value) in (dict, list) and len(values) + len(value) <= 256:
            values += [*value, *value.values()] if type(value) is dict else value
        elif type(value) is str:
            characters += len(value)
        elif type(value) not in _SMALL:
            return False
    return characters < 16384


def _load(attempt: RunningAttempt) -> Any:
    """Decode the inputs into `attempt`, and make the node if the work is a node class."""
    call, secrets = attempt.call, attempt.host.secret
    work, codec, inputs = call.work, call.run.codec, attempt.inputs
    for port, argument in call.inputs.items():
        try:
            value = codec.decode(argument) if type(argument) is bytes else realize(argument, codec, secrets)
            inputs[port] = work.adapters[port](value) if port in work.adapters else value
        except DagyError as error:
            raise placed(error, f"Input '{port}'") from None
    if work.has_limit:
        attempt.host.note_start()
    if not work.is_node:
        return None
    config = {}
    for name, argument in call.config.items():
        try:
            config[name] = realize(argument, codec, secrets)
        except DagyError as error:
            raise placed(error, f"Setting '{name}'") from None
    return work.target(config, call.path)


def placed(error: DagyError, place: str) -> DagyError:
    """The same kind of error, with the place at the start of its message."""
    if isinstance(error, StoreError):
        return OwnStoreError(str(error))
    kind = type(type(error).__name__, (PermanentError,), {})
    return kind(f"{place}: {error}")  # type: ignore[no-any-return]


def _invoke(work: Work, inputs: dict[str, Any]) -> Any:
    if not work.positional:
        return work.target(**inputs)
    keywords = dict(inputs)
    return work.target(*[keywords.pop(name, default) for name, default in work.positional], **keywords)


def _done(attempt: RunningAttempt, outputs: dict[str, Any]) -> Done:
    work, codec = attempt.call.work, attempt.call.run.codec
    stored = {}
    for port, value in outputs.items():
        if work.is_node and port not in work.ports:
            known = ", ".join(sorted(work.ports))
            raise PermanentError(f"It emitted '{port}', but its outputs are {known}. Declare the connector.")
        try:
            stored[port] = codec.encode(value, pickle=work.pickle)
        except (UnstorableValue, StoreError) as error:
            raise placed(error, f"Output '{port}'") from None
    uses = observed(attempt.watch, stored.values(), codec)
    return Done(stored, attempt.built.commit_actions if attempt.built else (), uses)


def _outcome(error: BaseException, attempt: RunningAttempt) -> Outcome:
    call = attempt.call
    outcome = outcome_of(error, call.run.codec)
    if isinstance(outcome, Failed):
        outcome.exception = error if call.work.is_body else None
        if call.work.stores_exception:
            with suppress(Exception):  # the body then gets a namesake with the same message
                outcome.uses = observed(attempt.watch, (), call.run.codec)
                outcome.raised = encode_exception(error, call.run.codec)
    return outcome


def _failed(result: ExecutionResult, attempt: RunningAttempt) -> Outcome:
    kind = result.error_type or "ExecutionError"
    if result.exception is None:
        return Failed(kind, result.error or "", retryable=kind not in ("ConfigError", "PermanentError"))
    outcome = _outcome(result.exception, attempt)
    if isinstance(outcome, Failed):
        outcome.type = kind
    return outcome
