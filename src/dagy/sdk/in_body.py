"""What calling a task, a flow or a node does inside the body of a durable flow."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Coroutine, Generator, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from dagy.executors.context import current_attempt
from dagy.fingerprints.watching import watch_here
from dagy.nodes.exceptions import PermanentError
from dagy.sdk.callables import NodeMaker
from dagy.sdk.refs import FlowDefinitionError, Ref, refs_in
from dagy.sdk.tracing import Trace, node_name
from dagy.spec.calls import other_spellings, plain_defaults
from dagy.spec.model import FlowSpec, NodeSpec, ParamSpec
from dagy.values.codec import Codec, pack
from dagy.values.shapes import MapResults
from dagy.values.tables import is_table, to_rows

if TYPE_CHECKING:
    from dagy.engine.runtime.durable.calls import Callee, Result
    from dagy.engine.runtime.durable.passes import Future, Pass

_FOR_GRAPHS = frozenset({"after", "after_any", "keep_going", "key", "break_if", "continue_if"})
_NO_SECRETS: Mapping[str, Any] = {}


def current_body() -> Pass | None:
    """The durable body that this code is part of. None inside a task, and outside a run."""
    attempt: Any = current_attempt.get()
    if attempt is not None:
        return attempt.host if attempt.call.work.is_body else None
    around = watch.outer if (watch := watch_here()) else None  # on a thread that the body started
    return around.body() if around and around.body else None


def refuse_in_body() -> None:
    if current_body() is not None:
        raise FlowDefinitionError(
            "A durable flow would do this to another run again in each replay. "
            "Call the flow itself, or do this in a task."
        )


class BodyCallable(NodeMaker, ABC):
    """Something that a durable body can call."""

    _is_async = _sees_positions = False
    _is_made_in_body = False  # so what is bound to it may change from one call to the next

    @abstractmethod
    def _variant(self) -> Hashable:
        """Equal for those that make the same node."""

    @abstractmethod
    def _identity(self, body: Pass) -> bytes:
        """What it is known by from one version of the code to the next."""

    @abstractmethod
    def _reader(self) -> Callable[[Mapping[str, bytes], Codec], Any]:
        """What gives a call's value from its node's outputs."""

    def _call_in(self, body: Pass, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if self._is_async and not body.is_async:
            self._refuse_on_a_loop()
        future = self._make(body, args, kwargs)
        return awaited(future) if self._is_async and body.is_async else future.result()

    def _refuse_on_a_loop(self) -> None:
        import asyncio

        if asyncio._get_running_loop() is not None:
            raise FlowDefinitionError(
                f"{self.__name__}() is called on an event loop that the flow started itself. Make the flow "
                "an `async def`, and use `await` in place of `asyncio.run`."
            )

    def _submit(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Future[Any]:
        if (body := current_body()) is None:
            raise self._cannot_submit()
        return body.submit(self._make(body, args, kwargs))

    def _map_in(self, body: Pass, items: Iterable[Any], fixed: Mapping[str, Any]) -> Any:
        mapped = _Map(
            body,
            [self._make(body, (item,), fixed) for item in _listed(items)],
            self.node_options.get("concurrency"),
        )
        if not body.is_async:
            return mapped.values()
        if not self._is_async:
            mapped.values()
        return MapResults.later(mapped.values, mapped.awaited)

    def _make(self, body: Pass, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Future[Any]:
        inputs = self._inputs(args, kwargs)
        callee = self._known(body, tuple(inputs), len(args), _NO_SECRETS)
        try:
            if not (callee.pickle and (secrets := _with_secrets(inputs))):
                return body.make(callee, inputs)
        except PermanentError:  # A secret's name cannot be stored, which spares searching each call for one.
            if not (secrets := _with_secrets(inputs)):
                raise
        return body.make(self._known(body, tuple(inputs), len(args), secrets), inputs)

    def _known(
        self, body: Pass, names: tuple[str, ...], positional: int, secrets: Mapping[str, Any]
    ) -> Callee:
        key = (
            self._variant(),
            self._identity(body) if self._is_made_in_body else b"",
            positional,
            names,
            repr(self.node_options) if self.node_options else "",
            self._spelled(secrets) if secrets else b"",
        )
        return body.callee(key) or body.learn(key, self._callee(body, names, positional, secrets))

    def _spelled(self, value: Any) -> bytes:
        """Arguments that hold secrets, each of which counts by its name."""
        if type(value) is Ref:
            return value._source.encode()
        if type(value) in (list, tuple, dict):
            parts = value.items() if type(value) is dict else value
            return pack([type(value).__name__, *map(self._spelled, parts)])
        if [*refs_in(value)]:
            raise FlowDefinitionError(
                f"{self.__name__}() is given a secret inside a {type(value).__name__}. Pass it by itself, "
                "or in a list, a tuple or a dict."
            )
        return pack(value)

    def _respell(
        self,
        defaults: Mapping[str, Any],
        positional: int,
        secrets: Mapping[str, Any],
        body: Pass,
        inputs: Mapping[str, Any],
    ) -> Iterable[tuple[Callee, Mapping[str, Any]]]:
        for other in other_spellings(inputs, defaults):
            by_position = sum(name in other for name in list(inputs)[:positional])
            if list(other)[:by_position] == list(inputs)[:by_position]:
                yield self._known(body, tuple(other), by_position, secrets), other
            elif not self._sees_positions:
                yield self._known(body, tuple(other), 0, secrets), other

    def _callee(
        self, body: Pass, names: Sequence[str], positional: int, secrets: Mapping[str, Any]
    ) -> Callee:
        from dagy.engine.runtime.durable.calls import Callee

        options = self.node_options
        for option in options.keys() & _FOR_GRAPHS:
            raise FlowDefinitionError(
                f"{self.__name__}() has the option `{option}`, which is for graphs. In a durable flow, "
                "order, `if` and `try` do that."
            )
        ports = tuple(sorted(name for name in names if name not in secrets))
        name = options.get("id") or node_name(self.__name__)
        identity = self._identity(body) + repr((ports, [])).encode()
        identity += self._spelled(sorted(secrets.items())) if secrets else b""
        describe = partial(self._as_flow, name, names, positional, ports, secrets)
        callee = Callee(
            name, identity, ports, describe, self._reader(), options.get("pickle", False) or body.pickles
        )
        if defaults := plain_defaults(getattr(self, "__wrapped__", None)):
            callee.respell = partial(self._respell, defaults, positional, secrets)
        return callee

    def _as_flow(
        self,
        name: str,
        names: Sequence[str],
        positional: int,
        ports: Sequence[str],
        secrets: Mapping[str, Any],
    ) -> FlowSpec:
        spec = FlowSpec(name, params={f"p{number}": ParamSpec() for number in range(len(ports))})
        trace = Trace(spec, spec.nodes)
        given = {port: Ref(trace, f"params.p{number}") for number, port in enumerate(ports)} | dict(secrets)
        node = self._node(trace, False)
        inputs = self._bind(
            node,
            [given[port] for port in names[:positional]],
            {port: given[port] for port in names[positional:]},
        )
        options = {option: value for option, value in self.node_options.items() if option != "concurrency"}
        trace.add(name, node, inputs, options)
        return spec


async def awaited(future: Future[Any]) -> Any:
    return await future


def read_port(port: str, outputs: Mapping[str, bytes], codec: Codec) -> Any:
    return codec.decode(outputs[port]) if port in outputs else None


def _with_secrets(inputs: Mapping[str, Any]) -> dict[str, Any]:
    return {port: value for port, value in inputs.items() if [*refs_in(value)]}


def _listed(items: Iterable[Any]) -> Iterable[Any]:
    """A table's items are its rows, as in a graph."""
    return to_rows(items) if is_table(items) else items


class _Map:
    """With `concurrency`, the next call starts when the oldest has ended, and none starts after a failure."""

    def __init__(self, body: Pass, futures: list[Future[Any]], concurrency: int | None) -> None:
        self._body = body
        self._later = deque(futures[concurrency:] if concurrency else ())
        self._started = futures[: len(futures) - len(self._later)]
        self._results: list[Result] = []
        body.submit_all(self._started)

    def _unended(self) -> Iterable[Future[Any]]:
        while len(self._results) < len(self._started):
            yield self._started[len(self._results)]
            if self._results[-1].outputs is None or self._results[-1].error:
                self._later.clear()
            if self._later:
                self._started.append(self._body.submit(self._later.popleft()))

    def values(self) -> list[Any]:
        for future in self._unended():
            self._results.append(self._body.wait(future))
        return self._body.values_of(self._started, self._results)

    def awaited(self) -> Generator[Any, None, list[Any]]:
        try:
            for future in self._unended():
                self._results.append((yield from self._body.awaiting(future)))
        except BaseException:
            self._body.withdraw_all(self._started[len(self._results) :])
            raise
        return self._body.values_of(self._started, self._results)


def call_on_loop(
    name: str,
    identity: str,
    work: Callable[[], Coroutine[Any, Any, Any]],
    *,
    code: Sequence[Any] = (),
    shown: Mapping[str, Any] | None = None,
    options: Mapping[str, Any] | None = None,
) -> Future[Any]:
    """For integrations: make a coroutine over an async body's live objects one node, to be awaited.

    The call is known by `name` and `identity`. A rerun reuses it while those, `shown` (its inputs, for people
    to read) and the functions in `code` are the same. An unrecorded one never counts as a body gone astray.
    """
    from contextvars import copy_context
    from hashlib import blake2b

    from dagy.engine.plan.model import Code
    from dagy.engine.runtime.durable.async_passes import AsyncPass, run_coroutine
    from dagy.engine.runtime.durable.calls import Callee

    body, inputs = current_body(), {**(shown or {}), "identity": identity}
    if not isinstance(body, AsyncPass):
        raise FlowDefinitionError(
            f"{name} is durable only inside an `async def` that is marked @dagy.durable."
        )
    name, ports = node_name(name), tuple(sorted(inputs))
    key = name, ports, tuple(code), repr(options)

    def describe() -> FlowSpec:
        spec = FlowSpec(name, params={f"p{number}": ParamSpec() for number in range(len(ports))})
        trace = Trace(spec, spec.nodes)
        given = {port: Ref(trace, f"params.p{number}") for number, port in enumerate(ports)}
        trace.add(name, NodeSpec(target=run_coroutine), given, options or {})
        return spec

    read = partial(read_port, "output")
    callee = body.callee(key) or body.learn(
        key, Callee(name, b"", ports, describe, read, code=Code((run_coroutine, *code), name))
    )
    future = body.make(callee, inputs, blake2b(f"{name} {identity}".encode(), digest_size=6).digest())
    if body.body.result_of(future._path) is None:
        body.coroutines[future._path] = work, copy_context()
    return future
