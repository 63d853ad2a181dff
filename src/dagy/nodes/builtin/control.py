"""Nodes that steer a run: branches, joins and waits, and the entries of the engine's own constructs."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping
from datetime import UTC, date, datetime
from typing import Any

from dagy.nodes import (
    BlockingNode,
    ConfigFieldType,
    ConnectorDef,
    DataType,
    ExecutionContext,
    NodeCategory,
    NodeConfigField,
    NodeMetadata,
    PermanentError,
    SelectOption,
    inbound,
    outbound,
)
from dagy.nodes.builtin import official, plain_field
from dagy.nodes.exceptions import Suspended
from dagy.nodes.traits import Traits
from dagy.values.tables import is_table, to_arrow

_CONTROL = NodeCategory.CONTROL_FLOW


class Branch(BlockingNode):
    _traits = Traits(steers=True, cases_setting="cases")

    @classmethod
    def metadata(cls) -> NodeMetadata:
        about = "Sends its input down the port of the first case that holds, or down `else`."
        return official("branch", "Branch", about, _CONTROL, "split", "if", "condition", "switch")

    @classmethod
    def config_schema(cls) -> list[NodeConfigField]:
        about = "A list of {when, port}, tested in order."
        return [plain_field("cases", ConfigFieldType.JSON, about, required=True)]

    @classmethod
    def connectors(cls) -> list[ConnectorDef]:
        return [inbound("data_in", "The value to pass on."), outbound("else", "Taken when no case holds.")]

    @classmethod
    def connectors_for(cls, config: Mapping[str, Any]) -> list[ConnectorDef]:
        cases = config.get("cases")
        names = [case["port"] for case in cases if _is_case(case)] if isinstance(cases, list) else []
        data_in, otherwise = cls.connectors()
        ports = [
            outbound(name, "Taken when its case holds.") for name in dict.fromkeys(names) if name != "else"
        ]
        return [data_in, *ports, otherwise]

    @classmethod
    def check_config(cls, config: Mapping[str, Any], unknown: Collection[str] = ()) -> list[tuple[str, str]]:
        cases = config.get("cases")
        if cases is None and "cases" in unknown:
            return []
        if not isinstance(cases, list) or not all(map(_is_case, cases)):
            return [("cases", "'cases' must be a list of {when: ${{ ... }}, port: NAME}")]
        if any(case["port"] == "error" for case in cases):
            return [("cases", "'error' is every node's failure port: give the case another port name")]
        return []

    def process(self, context: ExecutionContext) -> dict[str, Any]:
        port = next((case["port"] for case in self.config["cases"] if case["when"]), "else")
        return {port: context.get_upstream_data("data_in")}


def _is_case(case: Any) -> bool:
    return isinstance(case, dict) and case.keys() == {"when", "port"} and isinstance(case["port"], str)


class Merge(BlockingNode):
    _traits = Traits(steers=True, joins_lists=True)

    @classmethod
    def metadata(cls) -> NodeMetadata:
        about = "Joins branches: the first live value, all of them as a list, or their concatenation."
        return official("merge", "Merge", about, _CONTROL, "merge", "join", "first", "concat")

    @classmethod
    def config_schema(cls) -> list[NodeConfigField]:
        options = [
            SelectOption("First live value", "first"),
            SelectOption("All, as a list", "all"),
            SelectOption("Concatenate lists, tables or text", "concat"),
        ]
        about = "How the values are joined, in the order in which their edges are written."
        return [plain_field("mode", ConfigFieldType.SELECT, about, default="first", options=options)]

    @classmethod
    def connectors(cls) -> list[ConnectorDef]:
        return [
            inbound("data_in", "The values to join. Skipped branches drop out.", required=True, many=True),
            outbound("data_out", "The joined value."),
        ]

    def process(self, context: ExecutionContext) -> dict[str, Any]:
        values = context.get_upstream_list("data_in")
        if self.config["mode"] == "first":
            return {"data_out": next(iter(values), None)}
        return {"data_out": values if self.config["mode"] == "all" else _concatenate(values)}


def _concatenate(values: list[Any]) -> Any:
    if any(map(is_table, values)):
        import pyarrow

        try:
            return pyarrow.concat_tables(map(to_arrow, values), promote_options="permissive")
        except (pyarrow.ArrowInvalid, pyarrow.ArrowTypeError) as error:
            raise PermanentError(f"The tables do not fit together: {error}. Cast the column first.") from None
    if all(isinstance(value, list | tuple) for value in values):
        return [item for value in values for item in value]
    if all(isinstance(value, str) for value in values):
        return "".join(values)
    kinds = ", ".join(type(value).__name__ for value in values)
    raise PermanentError(f"Only lists, tables or text can be concatenated, not {kinds}. Use `mode: all`.")


class Wait(BlockingNode):
    _traits = Traits(steers=True, waits=True)

    @classmethod
    def metadata(cls) -> NodeMetadata:
        about = "Waits for a number of seconds, until a time, or for a signal. The wait survives a restart."
        return official("wait", "Wait", about, _CONTROL, "clock", "sleep", "delay", "signal", "timer")

    @classmethod
    def config_schema(cls) -> list[NodeConfigField]:
        return [
            plain_field("seconds", ConfigFieldType.NUMBER, "How long to wait."),
            plain_field("until", ConfigFieldType.STRING, "An ISO 8601 time; UTC unless it has an offset."),
            plain_field(
                "signal", ConfigFieldType.BOOLEAN, "Wait for `dagy signal`, whose value is the output."
            ),
        ]

    @classmethod
    def connectors(cls) -> list[ConnectorDef]:
        return [
            inbound("input", "A value to pass on after a timed wait."),
            outbound("output", "The signal's value, or the input after a timed wait."),
        ]

    @classmethod
    def check_config(cls, config: Mapping[str, Any], unknown: Collection[str] = ()) -> list[tuple[str, str]]:
        given = {name for name, value in config.items() if value is not None and value is not False}
        chosen = given.union(unknown) & {"seconds", "until", "signal"}
        if len(chosen) != 1:
            return [("", "set exactly one of 'seconds', 'until' and 'signal'")]
        (name,) = chosen
        if name == "signal" or name in unknown:
            return []
        try:
            _deadline(config)
        except (TypeError, ValueError):
            wanted = "a number, 0 or more" if name == "seconds" else "a time such as 2027-01-31T09:00:00Z"
            return [(name, f"'{name}' must be {wanted}, not {config[name]!r}")]
        return []

    def process(self, context: ExecutionContext) -> dict[str, Any]:
        if self.config.get("signal"):
            raise Suspended("signal", details=context.get_upstream_data("input"))
        raise Suspended("timer", _deadline(self.config), context.get_upstream_data("input"))


def _deadline(config: Mapping[str, Any]) -> float:
    if (seconds := config.get("seconds")) is not None:
        if not 0 <= seconds < float("inf"):
            raise ValueError(seconds)
        return time.time() + float(seconds)
    until = config["until"]
    moment = datetime.fromisoformat(until.isoformat() if isinstance(until, date) else until)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


class Approval(BlockingNode):
    _traits = Traits(steers=True, waits=True)

    @classmethod
    def metadata(cls) -> NodeMetadata:
        about = "Waits until a person approves or rejects. The node's timeout is its deadline."
        return official("approval", "Approval", about, _CONTROL, "user-check", "human", "review", "gate")

    @classmethod
    def config_schema(cls) -> list[NodeConfigField]:
        return [plain_field("message", ConfigFieldType.TEXTAREA, "The question to show.")]

    @classmethod
    def connectors(cls) -> list[ConnectorDef]:
        return [
            inbound("input", "What is to be approved; shown with the request."),
            outbound("output", "The answer, if it approves.", DataType.JSON),
            outbound("rejected", "The answer, if it rejects.", DataType.JSON),
        ]

    def process(self, context: ExecutionContext) -> dict[str, Any]:
        request = {"message": self.config.get("message"), "input": context.get_upstream_data("input")}
        raise Suspended("approval", details=request)


class _Construct(BlockingNode):
    """A catalogue entry for something that the engine itself carries out."""

    open_inputs = True

    @classmethod
    def connectors(cls) -> list[ConnectorDef]:
        return [outbound("output", "The result.")]

    def process(self, context: ExecutionContext) -> dict[str, Any]:
        raise PermanentError(f"A '{self.metadata().node_type}' node runs only inside a flow. Use dagy.run.")


class Loop(_Construct):
    open_inputs = False

    @classmethod
    def metadata(cls) -> NodeMetadata:
        about = "Runs the nodes inside it for each item of a list, or while a condition on its state holds."
        return official("loop", "Loop", about, _CONTROL, "repeat", "for_each", "while", "map")


class Subflow(_Construct):
    @classmethod
    def metadata(cls) -> NodeMetadata:
        about = "Runs another flow as one node: inputs are its parameters, and ports its outputs."
        return official("subflow", "Sub-flow", about, _CONTROL, "workflow", "include", "nested")

    @classmethod
    def config_schema(cls) -> list[NodeConfigField]:
        return [plain_field("path", ConfigFieldType.STRING, "The flow file, relative to this one.")]


class PythonFunction(_Construct):
    @classmethod
    def metadata(cls) -> NodeMetadata:
        about = "Calls a Python function, named by `call: module:function`. Its parameters are the inputs."
        return official(
            "python_function", "Python function", about, NodeCategory.CUSTOM_CODE, "square-function", "call"
        )
