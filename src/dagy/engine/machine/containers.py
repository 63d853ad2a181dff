"""Loops, maps and sub-flows in progress: each opens scopes in the machine and gathers what they give.

A method that takes `values` is the work of an evaluation. It may run twice, or on another thread, and so
changes nothing.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from dagy.engine.machine.decisions import Decisions, error_value, outputs_of
from dagy.engine.machine.durable import Durable
from dagy.engine.machine.scopes import Container, Job, Scope
from dagy.engine.plan.bindings import Binding, Output, Outputs, value_of
from dagy.engine.plan.model import DurableBody, EachBody, LoopBody, SubflowBody, WhileBody
from dagy.engine.run_values import RunValues
from dagy.executors.protocol import Failed
from dagy.nodes.exceptions import PermanentError
from dagy.store.journal import Error, LoopSized
from dagy.values.codec import pack

T = TypeVar("T")
State = dict[str, bytes]

_MOST_JOINED_INLINE = 4096  # items


class LoopError(PermanentError):
    """A loop cannot go on."""


def open_container(decisions: Decisions, job: Job) -> Container:
    body = job.node.body
    if isinstance(body, EachBody):
        return _Each(decisions, job, body)
    if isinstance(body, WhileBody):
        return _While(decisions, job, body)
    if isinstance(body, DurableBody):
        return Durable(decisions, job)
    assert body is not None
    return _Subflow(decisions, job, body)


class _Planned(Container):
    """A container whose nodes are known before it starts."""

    def __init__(self, decisions: Decisions, job: Job) -> None:
        super().__init__(job)
        self._decisions = decisions
        self._open = 0
        self._evaluating = 0  # nothing opens or ends meanwhile
        self._scheduled = False
        self._reused = decisions.is_rerun and job.stale is None
        self._failure: tuple[int, Error] | None = None

    @abstractmethod
    def _open_next(self) -> bool:
        """Set about opening a scope, if there is one to open now."""

    @abstractmethod
    def _collect(self, scope: Scope) -> None: ...

    @abstractmethod
    def _outputs(self, values: RunValues) -> Outputs: ...

    def _has_given_up(self) -> bool:
        """After a failure."""
        return True

    def _is_large(self) -> bool:
        return False

    def schedule(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self._decisions.agenda.append((_Planned._advance, self))

    def _advance(self) -> None:
        self._scheduled = False
        decisions, job = self._decisions, self.job
        if not job.live:
            return
        if self.woken and not self.is_full():
            self.schedule()
            decisions.readmit(self.woken.popleft())
        elif (
            not self._evaluating
            and (self._is_stopped() or (self._failure and self._has_given_up()) or not self._open_next())
            and not self._open
        ):
            self._finish()

    def _is_stopped(self) -> bool:
        return self.timed_out or (self._decisions.is_dropping and self._decisions.is_dropped(self.job.scope))

    def _start(self, scope: Scope) -> None:
        self.schedule()
        if not self._is_stopped():
            self._open += 1
            self._decisions.open(scope)

    def _finish(self) -> None:
        decisions, job, stopped = self._decisions, self.job, self._is_stopped()
        if self.timed_out:
            decisions.fail(job, Failed.timeout(job.node.timeout or 0))
        elif self._failure is not None and not (stopped and job.node.handled):
            decisions.fail(job, self._failure[1])
        elif stopped:
            decisions.cancel_job(job)
        else:
            complete = partial(decisions.complete, job, reused=self._reused)
            self._evaluate(self._outputs, complete, large=self._is_large())

    def closed(self, scope: Scope) -> None:
        self._open -= 1
        self._reused = self._reused and not scope.fresh
        if scope.failure is not None:
            self._failed(scope, scope.failure[1])
        elif not (self._decisions.is_dropping and self._decisions.is_dropped(scope)):
            self._collect(scope)

    def _evaluate(
        self,
        work: Callable[[RunValues], T],
        then: Callable[[T], None],
        about: Scope | None = None,
        large: bool = False,
    ) -> None:
        """A failure is that of the scope that the work is `about`, or else the container's own."""

        def go_on(result: T | Failed) -> None:
            self._evaluating -= 1
            if about is None:  # otherwise the release of that scope sees to it
                self.schedule()
            if not isinstance(result, Failed):
                then(result)
            elif about is None:
                self._failure = -1, result.at(self.job.path)
            else:
                self._failed(about, result.at(about.prefix.rstrip("/")))

        self._evaluating += 1
        self._decisions.evaluate(about or self.job.scope, work, go_on, large)

    def _failed(self, scope: Scope, error: Error) -> None:
        if self._failure is None or scope.number < self._failure[0]:
            self._failure = scope.number, error


class _Subflow(_Planned):
    def __init__(self, decisions: Decisions, job: Job, body: SubflowBody) -> None:
        super().__init__(decisions, job)
        self._body = body
        self._begun = False
        self._result: Outputs = {}

    def _open_next(self) -> bool:
        if self._begun:
            return False
        self._begun = True
        self._evaluate(self._scope, self._start)
        return True

    def _scope(self, values: RunValues) -> Scope:
        job, body = self.job, self._body
        given = {
            **{name: binding.read(job.scope, values) for name, binding in body.defaults.items()},
            **job.inputs,
        }
        params = {name: values.encoded(argument) for name, argument in given.items() if argument is not None}
        return Scope(body.block, f"{job.path}/", params, self)

    def _collect(self, scope: Scope) -> None:
        self._evaluate(partial(outputs_of, scope), partial(setattr, self, "_result"), scope)

    def _outputs(self, values: RunValues) -> Outputs:
        return self._result


class _Loop(_Planned):
    def __init__(self, decisions: Decisions, job: Job, body: LoopBody) -> None:
        super().__init__(decisions, job)
        self._block = body.block
        self._started = 0
        self._state: State = {}
        is_map = bool(body.block.nodes) and not body.block.nodes[0].name
        self._closing = "]" if is_map else "]/"

    def _next_state(self, following: Mapping[str, Binding], scope: Scope, values: RunValues) -> State:
        given = ((name, binding.read(scope, values)) for name, binding in following.items())
        return {
            name: values.encoded(argument) for name, argument in given if argument is not None
        }  # a dead one carries over

    def _iteration(self, variables: dict[str, bytes]) -> Scope:
        number = self._started
        variables["index"] = pack(number)
        return Scope(self._block, self._prefix(number), variables, self, number)

    def _prefix(self, name: object) -> str:
        return f"{self.job.path}[{name}{self._closing}"


class _Each(_Loop):
    def __init__(self, decisions: Decisions, job: Job, body: EachBody) -> None:
        super().__init__(decisions, job, body)
        self._body = body
        self._items: Sequence[bytes] = ()
        self._end = 0  # a break brings it forward
        self._gathered: dict[str, list[bytes | None]] = {name: [] for name in body.block.outputs}
        # Outputs that are only passed on, as a map's are, need no evaluation.
        direct = [
            (self._gathered[name], given)
            for name, given in body.block.outputs.items()
            if type(given) is Output
        ]
        is_plain = len(direct) == len(self._gathered) and not (body.next or body.break_if or body.continue_if)
        self._passed_on = direct if is_plain else None
        self._failed_items: dict[int, dict[str, bytes]] = {}
        self._keys: set[str] = set()
        self._unopened: set[str] | None = None
        self._evaluate(self._items_and_state, self._begin)

    def _items_and_state(self, values: RunValues) -> tuple[Sequence[bytes], State]:
        config = self.job.config
        try:
            items = values.codec.split_list(values.encoded(config["for_each"]))
        except TypeError as error:
            raise LoopError(f"`for_each` cannot go through this value: {error}") from None
        names = filter("for_each".__ne__, config)
        return items, {name.removeprefix("state."): values.encoded(config[name]) for name in names}

    def _begin(self, found: tuple[Sequence[bytes], State]) -> None:
        self._items, self._state = found
        self._end = len(self._items)
        self._decisions.commands.entries.append(
            LoopSized(self.job.path, self.job.attempt, self._decisions.now, self._end)
        )

    def is_full(self) -> bool:
        return self._body.concurrency is not None and self.holding >= self._body.concurrency

    def _is_large(self) -> bool:
        return self._end > _MOST_JOINED_INLINE

    def _has_given_up(self) -> bool:
        """After an item's failure, the iterations that an earlier owner began are still finished."""
        if self._failure is None or self._failure[0] < 0:
            return True
        if self._unopened is None:
            opened = self._keys or map(str, range(self._started))
            self._unopened = self._decisions.begun_iterations.get(self.job.path, set()).difference(opened)
        return not self._unopened

    def _open_next(self) -> bool:
        body, decisions = self._body, self._decisions
        if self._started >= self._end or self.is_full():
            return False
        if body.sequential and (self.holding if decisions.previewing and body.next is None else self._open):
            return False
        if body.concurrency is None and decisions.is_crowded(self):
            return False
        if body.key is None and body.next is None:
            self._start_item((self._iteration({body.item_name: self._items[self._started]}), None))
        else:
            self._evaluate(self._named_iteration, self._start_item)
        return True

    def _named_iteration(self, values: RunValues) -> tuple[Scope, str | None]:
        body = self._body
        scope = self._iteration({body.item_name: self._items[self._started]})
        if body.next is not None:
            scope.variables["state"] = values.codec.join_dict(self._state)
        if body.key is None:
            return scope, None
        key = values.codec.masker.mask(str(value_of(body.key, scope, values)))
        name = key.replace("[", "%5B").replace("]", "%5D").encode(errors="backslashreplace").decode()
        if name in self._keys:
            raise LoopError(
                f"Item {scope.number} repeats the key '{key}'. Give `key` a value that is unique."
            )
        scope.prefix = self._prefix(name)
        return scope, name

    def _start_item(self, iteration: tuple[Scope, str | None]) -> None:
        scope, name = iteration
        if self._started >= self._end or self.is_full():
            return  # a break, or a wait that ended, came while its key was being worked out
        if name is not None:
            self._keys.add(name)
        if self._unopened:
            self._unopened.discard(str(scope.number) if name is None else name)
        self._started += 1
        for values in self._gathered.values():
            values.append(None)
        self._start(scope)

    def _collect(self, scope: Scope) -> None:
        if self._passed_on is None:
            self._evaluate(partial(self._yield_of, scope), partial(self._take, scope.number), scope)
            return
        for gathered, output in self._passed_on:
            gathered[scope.number] = output.read(scope)

    def _yield_of(self, scope: Scope, values: RunValues) -> tuple[State | None, Outputs | None]:
        """The changes to the state, and the outputs: none after a `continue`, and None after a `break`."""
        body = self._body
        state = self._next_state(body.next, scope, values) if body.next else None
        if body.break_if and value_of(body.break_if, scope, values):
            return state, None
        return state, {} if body.continue_if and value_of(body.continue_if, scope, values) else outputs_of(
            scope, values
        )

    def _take(self, number: int, given: tuple[State | None, Outputs | None]) -> None:
        state, outputs = given
        if state:
            self._state.update(state)
        if outputs is None:
            self._break_at(number)
            return
        for name, value in outputs.items():
            self._gathered[name][number] = value

    def _break_at(self, number: int) -> None:
        self._end = min(self._end, number)
        if self._failure is not None and self._failure[0] > number:
            self._failure = None
        if self._open:
            self._decisions.drop_where(
                lambda scope: scope.container is self and scope.number > number, stop=False
            )

    def _failed(self, scope: Scope, error: Error) -> None:
        if scope.number >= self._end:
            return  # one at a time, it would never have started
        if not self._body.keep_going:
            super()._failed(scope, error)
            return
        item = scope.variables[self._body.item_name]
        self._failed_items[scope.number] = {
            "index": pack(scope.number),
            "item": item,
            "error": error_value(error),
        }

    def _outputs(self, values: RunValues) -> Outputs:
        codec, end = values.codec, self._end
        outputs = {
            name: codec.join_list(list(filter(None, items[:end]))) for name, items in self._gathered.items()
        }
        failed = [
            codec.join_dict(item) for number, item in sorted(self._failed_items.items()) if number < end
        ]
        if self._body.next is not None:
            outputs["state"] = codec.join_dict(self._state)
        return {**outputs, "failed": codec.join_list(failed)}


class _While(_Loop):
    def __init__(self, decisions: Decisions, job: Job, body: WhileBody) -> None:
        super().__init__(decisions, job, body)
        self._body = body
        self._over = False
        self._evaluate(
            lambda values: {name: values.encoded(given) for name, given in job.config.items()}, self._take
        )

    def _open_next(self) -> bool:
        if self._open or self._over:
            return False
        self._evaluate(self._next_iteration, self._start_or_end)
        return True

    def _next_iteration(self, values: RunValues) -> Scope | None:
        body = self._body
        scope = self._iteration({"state": values.codec.join_dict(self._state)})
        if body.condition is not None and not value_of(body.condition, scope, values):
            return None
        if self._started >= body.max_iterations:
            raise LoopError(
                f"The loop is still going after {body.max_iterations} iterations. "
                "Check `while` and `next`, or raise `max_iterations`."
            )
        return scope

    def _start_or_end(self, scope: Scope | None) -> None:
        self._over = scope is None
        if scope is not None:
            self._started += 1
            self._start(scope)

    def _collect(self, scope: Scope) -> None:
        self._evaluate(partial(self._changes, scope), self._take, scope)

    def _changes(self, scope: Scope, values: RunValues) -> State | None:
        """To the state. None after a `break`."""
        body = self._body
        if value_of(body.break_if, scope, values):
            return None
        return {} if value_of(body.continue_if, scope, values) else self._next_state(body.next, scope, values)

    def _take(self, changes: State | None) -> None:
        self._over = changes is None
        self._state.update(changes or {})

    def _outputs(self, values: RunValues) -> Outputs:
        return {"output": values.codec.join_dict(self._state)}
