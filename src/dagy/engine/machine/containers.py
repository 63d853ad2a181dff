"""Loops, maps and sub-flows in progress: each opens scopes in the machine and gathers what they give."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from dagy.engine.machine.scopes import Error, Job, Outputs, Scope
from dagy.engine.plan.bindings import Binding, value_of
from dagy.engine.plan.model import EachBody, LoopBody, SubflowBody, WhileBody
from dagy.executors.arguments import Argument, encoded
from dagy.executors.failures import failure_of
from dagy.executors.protocol import Done, Failed
from dagy.nodes.exceptions import PermanentError
from dagy.values.codec import pack

if TYPE_CHECKING:
    from dagy.engine.machine.machine import Machine

# A map opens no more iterations while the run has this many jobs out, which bounds its memory.
_MOST_JOBS = 2048
_FEWEST_ITERATIONS = 16  # so that one map cannot starve another


class LoopError(PermanentError):
    """A loop cannot go on."""


def open_container(machine: Machine, job: Job) -> Container:
    body = job.node.body
    if isinstance(body, EachBody):
        return _Each(machine, job, body)
    if isinstance(body, WhileBody):
        return _While(machine, job, body)
    assert body is not None
    return _Subflow(machine, job, body)


class Container(ABC):
    def __init__(self, machine: Machine, job: Job) -> None:
        self.machine = machine
        self.job = job
        self.run = job.scope.run
        self.holding = 0  # open scopes that are at work
        self.woken: deque[tuple[Job, Done | Failed]] = deque()  # ended waits that need a slot
        self.timed_out = False
        self._open = 0
        self._scheduled = False
        self._reused = self.run.is_rerun and job.stale is None
        self._failure: tuple[int, Error] | None = None

    @abstractmethod
    def _next_scope(self) -> Scope | None:
        """A scope to open now, if there is one."""

    @abstractmethod
    def _collect(self, scope: Scope) -> None: ...

    @abstractmethod
    def _outputs(self) -> Outputs: ...

    def is_full(self) -> bool:
        return False

    def _has_given_up(self) -> bool:
        return self._failure is not None

    def schedule(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self.machine.later(Container._advance, self)

    def _advance(self) -> None:
        self._scheduled = False
        machine, job = self.machine, self.job
        if not job.live:
            return
        if self.woken and not self.is_full():
            self.schedule()
            machine.readmit(self.woken.popleft())
            return
        stopped = self.timed_out or machine.is_dropped(job.scope)
        try:
            scope = None if stopped or self._has_given_up() else self._next_scope()
        except Exception as error:
            scope, self._failure = None, (-1, machine.describe(failure_of(error), job.path))
        if scope is not None:
            self._open += 1
            self.schedule()
            machine.open(scope)
        elif not self._open:
            self._finish(stopped)

    def _finish(self, stopped: bool) -> None:
        machine, job = self.machine, self.job
        if self.timed_out:
            machine.fail(job, Failed.timeout(job.node.timeout or 0))
        elif self._failure is not None and not (stopped and job.node.handled):
            machine.fail(job, self._failure[1])
        elif stopped:
            machine.cancel_job(job)
        else:
            machine.complete(job, self._outputs(), self._reused)

    def closed(self, scope: Scope) -> None:
        self._open -= 1
        self._reused = self._reused and not scope.fresh
        if scope.failure is not None:
            self._failed(scope, scope.failure[1])
        elif not self.machine.is_dropped(scope):
            try:
                self._collect(scope)
            except Exception as error:
                self._failed(scope, self.machine.describe(failure_of(error), scope.prefix.rstrip("/")))

    def _failed(self, scope: Scope, error: Error) -> None:
        if self._failure is None or scope.number < self._failure[0]:
            self._failure = scope.number, error

    def _encoded(self, argument: Argument) -> bytes:
        return encoded(argument, self.run.codec, self.run.secrets)


class _Subflow(Container):
    def __init__(self, machine: Machine, job: Job, body: SubflowBody) -> None:
        super().__init__(machine, job)
        given = {name: binding.read(job.scope) for name, binding in body.defaults.items()} | job.inputs
        params = {name: self._encoded(argument) for name, argument in given.items() if argument is not None}
        self._scope: Scope | None = Scope(body.block, f"{job.path}/", params, self.run, self)
        self._result: Outputs = {}

    def _next_scope(self) -> Scope | None:
        scope, self._scope = self._scope, None
        return scope

    def _collect(self, scope: Scope) -> None:
        self._result = self.machine.read_outputs(scope)

    def _outputs(self) -> Outputs:
        return self._result


class _Loop(Container):
    def __init__(self, machine: Machine, job: Job, body: LoopBody) -> None:
        super().__init__(machine, job)
        self._block = body.block
        self._started = 0
        self._state: dict[str, bytes] = {}

    def _carry(self, following: Mapping[str, Binding], scope: Scope) -> None:
        for name, binding in following.items():
            if (argument := binding.read(scope)) is not None:  # a dead one carries over
                self._state[name] = self._encoded(argument)

    def _iteration(self, variables: dict[str, bytes]) -> Scope:
        number = self._started
        variables["index"] = pack(number)
        return Scope(self._block, self._prefix(number), variables, self.run, self, number)

    def _prefix(self, name: object) -> str:
        is_map = bool(self._block.nodes) and not self._block.nodes[0].name
        return f"{self.job.path}[{name}]" if is_map else f"{self.job.path}[{name}]/"


class _Each(_Loop):
    def __init__(self, machine: Machine, job: Job, body: EachBody) -> None:
        super().__init__(machine, job, body)
        self._body = body
        try:
            self._items: Sequence[bytes] = self.run.codec.split_list(self._encoded(job.config["for_each"]))
        except TypeError as error:
            raise LoopError(f"`for_each` cannot go through this value: {error}") from None
        self._end = len(self._items)  # a break brings it forward
        self._gathered: dict[str, list[bytes | None]] = {name: [] for name in body.block.outputs}
        self._failed_items: dict[int, bytes] = {}
        self._keys: set[str] = set()
        self._unopened: set[str] | None = None
        for name in filter("for_each".__ne__, job.config):
            self._state[name.removeprefix("state.")] = self._encoded(job.config[name])

    def is_full(self) -> bool:
        return self._body.concurrency is not None and self.holding >= self._body.concurrency

    def _has_given_up(self) -> bool:
        """After an item's failure, the iterations that an earlier owner began are still finished."""
        if self._failure is None or self._failure[0] < 0:
            return self._failure is not None
        if self._unopened is None:
            opened = self._keys or map(str, range(self._started))
            self._unopened = self.machine.begun_iterations.get(self.job.path, set()).difference(opened)
        return not self._unopened

    def _next_scope(self) -> Scope | None:
        body, machine = self._body, self.machine
        if self._started >= self._end or self.is_full():
            return None
        if body.sequential and (self.holding if machine.previewing and body.next is None else self._open):
            return None
        crowded = len(machine.jobs) - len(machine.waiting) >= _MOST_JOBS
        if crowded and body.concurrency is None and self.holding >= _FEWEST_ITERATIONS:
            return None
        scope = self._iteration({body.item_name: self._items[self._started]})
        if body.next is not None:
            scope.variables["state"] = self.run.codec.join_dict(self._state)
        name = None if body.key is None else self._name(scope)
        if name is not None:
            scope.prefix = self._prefix(name)
        if self._unopened:
            self._unopened.discard(str(scope.number) if name is None else name)
        self._started += 1
        for values in self._gathered.values():
            values.append(None)
        return scope

    def _name(self, scope: Scope) -> str:
        key = self.run.codec.masker.mask(str(value_of(self._body.key, scope)))
        name = key.replace("[", "%5B").replace("]", "%5D").encode(errors="backslashreplace").decode()
        if name in self._keys:
            raise LoopError(
                f"Item {scope.number} repeats the key '{key}'. Give `key` a value that is unique."
            )
        self._keys.add(name)
        return name

    def _collect(self, scope: Scope) -> None:
        body = self._body
        if body.next:
            self._carry(body.next, scope)
        if body.break_if and value_of(body.break_if, scope):
            self._break_at(scope.number)
        elif not (body.continue_if and value_of(body.continue_if, scope)):
            for name, value in self.machine.read_outputs(scope).items():
                self._gathered[name][scope.number] = value

    def _break_at(self, number: int) -> None:
        self._end = min(self._end, number)
        if self._failure is not None and self._failure[0] > number:
            self._failure = None
        if self._open:
            self.machine.drop_where(lambda scope: scope.container is self and scope.number > number)

    def _failed(self, scope: Scope, error: Error) -> None:
        if scope.number >= self._end:
            return  # one at a time, it would never have started
        if not self._body.keep_going:
            super()._failed(scope, error)
            return
        item = scope.variables[self._body.item_name]
        fields = {"index": pack(scope.number), "item": item, "error": self.machine.error_value(error)}
        self._failed_items[scope.number] = self.run.codec.join_dict(fields)

    def _outputs(self) -> Outputs:
        join, end = self.run.codec.join_list, self._end
        outputs = {name: join(list(filter(None, values[:end]))) for name, values in self._gathered.items()}
        failed = [item for number, item in sorted(self._failed_items.items()) if number < end]
        if self._body.next is not None:
            outputs["state"] = self.run.codec.join_dict(self._state)
        return {**outputs, "failed": join(failed)}


class _While(_Loop):
    def __init__(self, machine: Machine, job: Job, body: WhileBody) -> None:
        super().__init__(machine, job, body)
        self._body = body
        self._state = {name: self._encoded(argument) for name, argument in job.config.items()}
        self._over = False

    def _next_scope(self) -> Scope | None:
        if self._open or self._over:
            return None
        body = self._body
        scope = self._iteration({"state": self.run.codec.join_dict(self._state)})
        if body.condition is not None and not value_of(body.condition, scope):
            self._over = True
            return None
        if self._started >= body.max_iterations:
            raise LoopError(
                f"The loop is still going after {body.max_iterations} iterations. "
                "Check `while` and `next`, or raise `max_iterations`."
            )
        self._started += 1
        return scope

    def _collect(self, scope: Scope) -> None:
        body = self._body
        if value_of(body.break_if, scope):
            self._over = True
        elif not value_of(body.continue_if, scope):
            self._carry(body.next, scope)

    def _outputs(self) -> Outputs:
        return {"output": self.run.codec.join_dict(self._state)}
