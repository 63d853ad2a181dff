"""Compile the shared limits of a node and of a whole run."""

from __future__ import annotations

from dagy.engine.plan.bindings import Binding, Outputs, Readable, constant
from dagy.engine.plan.model import Limited
from dagy.engine.plan.names import Level
from dagy.engine.run_values import RunValues
from dagy.executors.arguments import Argument
from dagy.spec.literals import unwrap
from dagy.spec.model import UNSET, FlowSpec, NodeSpec
from dagy.spec.problems import InvalidFlow, Problem
from dagy.spec.shared_limits import BadLimit, limits_in
from dagy.structs import dataclass
from dagy.values.codec import NULL


def limit_of_run(flow: FlowSpec) -> Limited | None:
    if not flow.limit:
        return None
    key = None if flow.limit_key is None else Level(flow).setting(flow.limit_key)
    return Limited(limits_in(flow.limit, flow.limits), key)


def limit_of_node(node: NodeSpec, inner: FlowSpec | None, level: Level, address: str) -> Limited:
    """A sub-flow takes its flow's own limits too. A key on the node wins over the flow's."""
    try:
        limits = limits_in(node.limit, level.flow.limits)  # They may be those of the task behind `call`.
    except BadLimit as error:
        raise InvalidFlow([Problem("unknown-limit", error.cause, error.fix, address)]) from None
    key = level.setting(node.limit_key)
    if inner and (own := limit_of_run(inner)):
        limits = tuple({limit.name: limit for limit in own.limits + limits}.values())
        if key is None and own.key is not None:
            params = {
                name: level.setting(node.inputs.get(name, UNSET)) or constant(unwrap(param.default))
                for name, param in inner.params.items()
            }
            key = _InSubflow(own.key, params)
    return Limited(limits, key)


@dataclass(slots=True)
class _InSubflow:
    """A setting over a sub-flow's parameters, read before the sub-flow has a scope."""

    setting: Binding
    params: dict[str, Binding]

    def read(self, scope: Readable, values: RunValues) -> Argument | None:
        given = {name: binding.read(scope, values) for name, binding in self.params.items()}
        variables = {name: values.encoded(value or NULL) for name, value in given.items()}
        return self.setting.read(_Parameters(variables, []), values)


@dataclass(slots=True)
class _Parameters:
    variables: dict[str, bytes]
    results: list[Outputs | None]

    def outer(self, up: int) -> _Parameters:
        return self
