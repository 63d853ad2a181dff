"""Check data against a pydantic model at the file boundary, and put each failure in a flow writer's words."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Final, NamedTuple, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from dagy.spec.problems import KeyPath, nearest, shown, suggest

_WANTED: Final = {
    "bool_type": "true or false",
    "dict_type": "a mapping",
    "finite_number": "a finite number",
    "float_type": "a number",
    "int_type": "a whole number",
    "list_type": "a list",
    "model_type": "a mapping",
    "string_pattern_mismatch": "a plain name",
    "string_too_short": "some text",
    "string_type": "text",
    "too_short": "a list of one item or more",
}
# What other workflow tools call the same thing.
_SYNONYMS: Final = {
    "args": "inputs",
    "condition": "when",
    "depends_on": "after",
    "function": "call",
    "if": "when",
    "jobs": "nodes",
    "needs": "after",
    "parameters": "params",
    "params": "inputs",
    "retry": "retries",
    "schedule": "triggers",
    "steps": "nodes",
    "tasks": "nodes",
    "with": "inputs",
}


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True)


class Fault(NamedTuple):
    keys: KeyPath
    code: str
    cause: str
    fix: str
    meant: str | None = None  # the right spelling of an unknown key


def faults_of(invalid: ValidationError, model: type[BaseModel]) -> list[Fault]:
    faults = [_fault(error, model) for error in invalid.errors(include_url=False)]
    misspelt = {(*fault.keys[:-1], fault.meant) for fault in faults if fault.meant}
    return [fault for fault in faults if fault.code != "missing-key" or fault.keys not in misspelt]


def _fault(error: Mapping[str, Any], root: type[BaseModel]) -> Fault:
    keys, kind, given = tuple(error["loc"]), error["type"], error["input"]
    name = next((key for key in reversed(keys) if isinstance(key, str)), "")
    context = error.get("ctx", {})
    if kind == "extra_forbidden":
        known = _keys_at(root, keys[:-1])
        meant = _SYNONYMS[name] if _SYNONYMS.get(name) in known else nearest(name, known)
        elsewhere = "Put a node type's own settings under `config:`." if "config" in known else "Remove it."
        fix = suggest(meant or name, known, elsewhere)
        return Fault(keys, "unknown-key", f"unknown key '{name}'", fix, meant)
    if kind == "missing":
        return Fault(keys, "missing-key", f"'{name}' is required", "Add it.")
    if kind == "value_error":
        cause, _, fix = str(context["error"]).partition("\n")
        return Fault(keys, "bad-value", cause, fix)
    if kind == "literal_error":
        choices = [choice.strip(" '") for choice in context["expected"].replace(" or ", ",").split(",")]
        fix = suggest(str(given), choices, f"Use {context['expected']}.")
        if given in choices:
            fix = "Write it without quotes."
        return Fault(keys, "bad-value", f"'{name}' cannot be {shown(given)}", fix)
    bound = f"{context['ge']:g} or more" if "ge" in context else f"more than {context.get('gt', 0):g}"
    wanted = bound if kind.startswith("greater_than") else _WANTED.get(kind, "something else")
    code = "not-a-mapping" if wanted == "a mapping" else "bad-value"
    found = "and is empty" if given is None else f"not {shown(given)}"
    return Fault(keys, code, f"'{name}' must be {wanted}, {found}", _fix(kind, name, given))


def _fix(kind: str, name: str, given: Any) -> str:
    if isinstance(given, str) and "${{" in given:
        return "Write the value itself: expressions are not read here."
    if isinstance(given, list) and kind in ("dict_type", "model_type"):
        return f"Under `{name}:`, write `name: value` lines with no dashes."
    if isinstance(given, str) and kind == "bool_type":
        return "Write true or false, without quotes: in YAML 1.2, yes, no, on and off are text."
    if isinstance(given, str) and kind in ("int_type", "float_type"):
        return "Write the number alone, without quotes or a unit."
    return "Check its indentation." if kind in ("dict_type", "model_type") else "Correct it."


def _keys_at(model: type[BaseModel], keys: KeyPath) -> list[str]:
    """The keys of the model that a path leads to."""
    steps = iter(keys)
    for key in steps:
        annotation = model.model_fields[str(key)].annotation
        model = next(
            inner
            for inner in get_args(annotation)
            if isinstance(inner, type) and issubclass(inner, StrictModel)
        )
        if get_args(annotation)[0] is str:
            next(steps)
    return [field.alias or name for name, field in model.model_fields.items()]
