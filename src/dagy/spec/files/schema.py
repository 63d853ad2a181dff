"""The shape of a flow file, as pydantic models and as a JSON Schema for editors."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field, SkipValidation, model_validator

from dagy.spec.model_errors import StrictModel
from dagy.spec.ports import PARAM_TYPES
from dagy.spec.triggers import Trigger

if TYPE_CHECKING:
    ParamType = str
else:
    ParamType = Literal[tuple(PARAM_TYPES)]

Names = Annotated[
    list[str],
    BeforeValidator(
        lambda names: [names] if isinstance(names, str) else names, json_schema_input_type=list[str] | str
    ),
]


def _about(description: str, default: Any = None, **more: Any) -> Any:
    return Field(default, description=description, **more)


class Param(StrictModel):
    """A value that is given when the flow is run."""

    type: ParamType = _about("A data type, or integer, or path.", "any")
    default: Any = _about("Without one, the parameter is required.")
    description: str = ""

    @model_validator(mode="before")
    @classmethod
    def _accept_bare_type(cls, written: Any) -> Any:
        return {"type": written} if isinstance(written, str) else written


class Node(StrictModel):
    """One step: a registered type, a Python function, a loop or a sub-flow."""

    type: str = _about("A node type, as `dagy nodes` lists them.", "python_function")
    call: str | None = _about("A Python function: module:function or dir/file.py:function.")
    description: str = ""
    config: dict[str, Any] = _about("The node type's settings.", {})
    inputs: dict[str, Any] = _about("A literal, ${{ node.port }} or an expression for each input port.", {})

    when: Any = _about("The node is skipped unless this ${{ expression }} holds.")
    after: Names = _about("Runs after all of these: node or node.port.", [])
    after_any: Names = _about("Runs after these have settled, if one of them is live.", [])

    retries: int = _about("Further attempts after a failure.", 0, ge=0)
    retry_delay_seconds: float = _about("The first wait before a retry.", 1.0, ge=0, allow_inf_nan=False)
    timeout_seconds: float | None = _about("The time allowed for one attempt.", gt=0, allow_inf_nan=False)
    concurrency_limit: int = _about("Attempts at once, across items and runs; 0 is no limit.", 0, ge=0)
    cache: bool = _about("Reuse a result with the same code, config and inputs from any run.", False)
    reuse: bool = _about("Whether a rerun may reuse the result.", True)
    executor: str | None = _about("local, process, dask, or a Dask scheduler's address.")
    resources: dict[str, float] = _about("Dask worker resources, such as {GPU: 1}.", {})
    pickle: bool = _about("Allow results that can only be stored pickled.", False)
    limit: Names = _about("The `limits` in which each attempt, or a whole sub-flow, takes a place.", [])
    limit_key: Any = _about("Each value of this has an allowance of its own.")

    for_each: Any = _about("A list. A loop runs its body for each item; any other node is mapped.")
    as_: str = _about("The item's name.", "item", alias="as")
    key: Any = _about("An expression that names each iteration, in place of its index.")
    concurrency: int | None = _about("Iterations at once.", ge=1)
    keep_going: bool = _about("Leave failed items out, and list them on `failed`.", False)
    break_if: Any = _about("Stop at the first iteration for which this holds, and keep those before it.")
    continue_if: Any = _about("An iteration for which this holds adds nothing to the results.")

    state: dict[str, Any] | None = _about("The initial values of a loop's state.")
    while_: Any = _about("Tested before each turn.", alias="while")
    next: dict[str, Any] = _about("New state values after each turn; the rest carry over.", {})
    max_iterations: int | None = _about("Reaching this many turns fails the loop.", ge=1)

    nodes: dict[str, Node] = _about("A loop's body.", {})
    outputs: dict[str, Any] = _about("What each iteration gives. Outside, each is a list.", {})
    flow: Flow | None = _about("A sub-flow written in place.")


class Price(StrictModel):
    """The dollars for a million tokens."""

    input: float = Field(0, ge=0, allow_inf_nan=False)
    output: float = Field(0, ge=0, allow_inf_nan=False)


class Budget(StrictModel):
    tokens: int | None = _about("No model call starts once this many tokens are spent.", ge=0)
    usd: float | None = _about("Nor once this many dollars are.", ge=0, allow_inf_nan=False)
    prices: dict[str, Price] = _about("By model. They come before the bundled prices.", {})


class SharedLimit(StrictModel):
    """A bound that holds across all runs, processes and machines on a store."""

    concurrency: int | None = _about("How many at once.", ge=1)
    rate: str | None = _about("How many starts in any window, such as 60/minute or 5/10 seconds.")


class Flow(StrictModel):
    """A dagy flow file."""

    dagy: Literal[1] = _about("The format's version.", 1)
    name: str = _about("By default, the file's name.", "", min_length=1)
    description: str = ""
    version: str = _about("Your own label for this version of the flow.", "")
    executor: str | None = _about("local, process, dask, or a Dask scheduler's address.")
    environment: str | None = _about("The environment to deploy to.")
    # Checked by validation, so that a draft with an unfinished trigger can still be opened and saved.
    triggers: list[SkipValidation[Trigger]] = _about("What starts the flow once it is deployed.", [])
    fail_fast: bool = _about("Cancel the other branches at the first failure.", False)
    budget: Budget | None = None
    max_concurrent_runs: int = _about("Runs at once on a server; 0 is no limit.", 0, ge=0)
    timeout_seconds: float | None = _about("The time allowed for a whole run.", gt=0, allow_inf_nan=False)
    limits: dict[str, SharedLimit] = _about("Shared limits, by name.", {})
    limit: Names = _about("The `limits` in which a whole run takes a place.", [])
    limit_key: Any = _about("An expression over `params`. Each value has an allowance of its own.")
    params: dict[str, Param] = _about("The flow's parameters, by name.", {})
    nodes: dict[str, Node] = Field(description="The flow's nodes, by id.")
    outputs: dict[str, Any] = _about("What a run returns, by name.", {})
    ui: dict[str, Any] = _about("Canvas positions. They never affect a run.", {})


Node.model_rebuild()


def flow_schema() -> dict[str, Any]:
    """The JSON Schema of a flow file."""
    schema = Flow.model_json_schema()
    definitions = schema["$defs"]
    for definition in definitions.values():
        for field in definition["properties"].values():
            field.pop("title", None)
    params = definitions["Flow"]["properties"]["params"]
    params["additionalProperties"] = {"anyOf": [params["additionalProperties"], {"enum": list(PARAM_TYPES)}]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "dagy flow", **schema}
