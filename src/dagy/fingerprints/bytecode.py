"""Read one code object: what it does, whatever its layout, and the outer variables it reads or changes."""

import dis
import hashlib
import inspect
from bisect import bisect_left
from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

MUTATORS = frozenset(
    "add append appendleft clear difference_update discard extend extendleft insert intersection_update "  # noqa: SIM905
    "move_to_end pop popitem popleft remove reverse rotate setdefault sort subtract update".split()
)
_PADDING = frozenset({"NOP", "EXTENDED_ARG", "NOT_TAKEN"})
_CLASS_NOTES = frozenset({"__doc__", "__firstlineno__", "__qualname__"})
_DEAD_ENDS = frozenset({"SWAP", "RETURN_VALUE", "RETURN_CONST", "JUMP_BACKWARD", "RERAISE"})
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_CALL_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_COROUTINE | inspect.CO_GENERATOR


class VariableKind(Enum):
    GLOBAL = auto()
    CLOSURE = auto()
    PARAMETER = auto()


class Effect(Enum):
    READS = auto()
    ASSIGNS = auto()
    """Rebinds the variable, or the last attribute of the path."""
    SETS_ITEM = auto()
    CALLS_MUTATOR = auto()
    """Calls a method named like `append`, which changes a container but may be anything on another object."""


class Use(NamedTuple):
    """`helpers.seen[k] = v` is the global `helpers`, the path `("seen",)` and the effect `SETS_ITEM`."""

    scope: VariableKind
    name: str
    path: tuple[str, ...]
    effect: Effect


class Import(NamedTuple):
    module: str
    names: tuple[str, ...]
    level: int


class Analysis(NamedTuple):
    """Each field takes in the functions and classes defined inside the code."""

    digest: bytes
    reads: tuple[Use, ...]
    """Of globals and closure variables, in order of appearance."""
    changes: tuple[Use, ...]
    imports: tuple[Import, ...]
    names: frozenset[str]
    """Every global and attribute that is mentioned."""


@lru_cache(maxsize=8192)
def analyse(code: CodeType) -> Analysis:
    steps = _steps(code)
    offsets = [step.offset for step in steps]
    uses = list(_uses(code, steps, offsets))
    imports, names = list(_imports(steps)), {step.argval for step in steps if step.opcode in dis.hasname}
    for inner in (analyse(constant) for constant in code.co_consts if isinstance(constant, CodeType)):
        imports += inner.imports
        names |= inner.names
        for use in inner.reads + inner.changes:
            if use.scope is not VariableKind.PARAMETER and (
                scope := _scope(code, use.name, use.scope is VariableKind.GLOBAL)
            ):
                uses.append(use._replace(scope=scope))
    reads = (use._replace(effect=Effect.READS) for use in uses if use.scope is not VariableKind.PARAMETER)
    return Analysis(
        hashlib.sha256(ascii(_outline(code, steps, offsets)).encode()).digest(),
        tuple(dict.fromkeys(reads)),
        tuple(dict.fromkeys(use for use in uses if use.effect is not Effect.READS)),
        tuple(dict.fromkeys(imports)),
        frozenset(names),
    )


def parameters(code: CodeType) -> tuple[str, ...]:
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def _steps(code: CodeType) -> list[dis.Instruction]:
    steps: list[dis.Instruction] = []
    for step in dis.get_instructions(code):
        if step.opname == "STORE_NAME" and step.argval in _CLASS_NOTES:
            steps.pop()
        elif step.opname not in _PADDING:
            steps.append(step)
    return steps


def _outline(code: CodeType, steps: list[dis.Instruction], offsets: list[int]) -> list[Any]:
    """The code with every table index replaced by what it means, since a docstring shifts the indexes."""
    outline: list[Any] = [
        parameters(code),
        code.co_argcount,
        code.co_posonlyargcount,
        code.co_flags & _CALL_FLAGS,
    ]
    for step in steps:
        if step.opcode in dis.hasconst:
            argument = _constant(code.co_consts[step.arg or 0])
        elif step.opcode in _JUMPS:
            argument = bisect_left(offsets, step.argval)
        else:
            argument = step.argrepr or step.arg
        outline.append((step.opname, argument))
    for handler in dis.Bytecode(code).exception_entries:  # type: ignore[attr-defined]
        outline.append(
            [bisect_left(offsets, offset) for offset in (handler.start, handler.end, handler.target)]
        )
    return outline


def _constant(constant: Any) -> Any:
    if isinstance(constant, CodeType):
        return ["code", analyse(constant).digest]
    if isinstance(constant, tuple):
        return tuple(map(_constant, constant))
    if isinstance(constant, frozenset):
        return ["set", *sorted(ascii(_constant(member)) for member in constant)]
    return ["int", hex(constant)] if type(constant) is int else constant


def _imports(steps: list[dis.Instruction]) -> Iterator[Import]:
    for position, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            yield Import(step.argval, steps[position - 1].argval or (), steps[position - 2].argval)


def _scope(code: CodeType, name: str, is_global: bool) -> VariableKind | None:
    if is_global:
        return VariableKind.GLOBAL
    if name in code.co_freevars:
        return VariableKind.CLOSURE
    return VariableKind.PARAMETER if name in parameters(code) else None


def _uses(code: CodeType, steps: list[dis.Instruction], offsets: list[int]) -> Iterator[Use]:
    for position, step in enumerate(steps):
        operation = step.opname
        is_global = operation.endswith(("_GLOBAL", "_GLOBALS")) or operation == "LOAD_NAME"
        if step.argval == "type" and is_global and _is_call_on_parameter(steps[position + 1 : position + 4]):
            after = next(at for at in range(position, position + 4) if steps[at].opname == "CALL") + 1
            path, effect = _follow(steps, offsets, after, 1)
            yield Use(VariableKind.PARAMETER, steps[position + 1].argval, ("__class__", *path), effect)
        if not (is_global or operation.endswith("DEREF") or "LOAD_FAST" in operation):
            continue
        # Newer versions of Python fuse two loads, or a store and a load, into one step.
        names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        loaded = names[-max(operation.count("LOAD_"), 1) :]
        for height, name in enumerate(reversed(loaded), 1):
            if (scope := _scope(code, name, is_global)) is None:
                continue
            if "LOAD_" in operation:
                yield Use(scope, name, *_follow(steps, offsets, position + 1, height))
            elif scope is not VariableKind.PARAMETER:
                yield Use(scope, name, (), Effect.ASSIGNS)


def _is_call_on_parameter(steps: list[dis.Instruction]) -> bool:
    operations = [step.opname for step in steps if step.opname != "PRECALL"]
    return operations[1:2] == ["CALL"] and operations[0].startswith("LOAD_FAST")


def _follow(
    steps: list[dis.Instruction], offsets: list[int], position: int, height: int
) -> tuple[tuple[str, ...], Effect]:
    """Watch a loaded value until a step consumes it. `height` counts it and what is stacked on it."""
    path: tuple[str, ...] = ()
    indexed = False
    while position + 1 < len(steps):
        step, following = steps[position], steps[position + 1]
        operation = step.opname
        position += 1
        if height == 1 and operation in ("LOAD_ATTR", "LOAD_METHOD"):
            if step.argval in MUTATORS:
                return (
                    (path, Effect.CALLS_MUTATOR) if indexed else ((*path, step.argval), Effect.CALLS_MUTATOR)
                )
            path = path if indexed else (*path, step.argval)
            if _stack_effect(step):
                break
        elif height == 1 and (attribute := _assigned_attribute(step, following)):
            return (path, Effect.SETS_ITEM) if indexed else ((*path, attribute), Effect.ASSIGNS)
        elif height == 2 and _sets_item(step, following):
            return path, Effect.SETS_ITEM
        elif height == 2 and (
            operation == "BINARY_SUBSCR" or (operation, step.argrepr) == ("BINARY_OP", "[]")
        ):
            height, indexed = 1, True
        elif operation == "JUMP_FORWARD":
            position = bisect_left(offsets, step.argval)
        else:
            height += _stack_effect(step)
            # A condition inside an index leaves the value on top again, but untouched.
            is_consumed = height < 1 or (height == 1 and not operation.startswith(("POP_JUMP", "JUMP_IF")))
            if is_consumed or operation in _DEAD_ENDS:
                break
    return path, Effect.READS


def _stack_effect(step: dis.Instruction) -> int:
    return dis.stack_effect(step.opcode, step.arg, jump=False)


def _assigned_attribute(step: dis.Instruction, following: dis.Instruction) -> str | None:
    if step.opname in ("STORE_ATTR", "DELETE_ATTR"):
        return str(step.argval)
    is_augmented = (step.opname, step.arg, following.opname) == ("COPY", 1, "LOAD_ATTR")
    return following.argval if is_augmented else None


def _sets_item(step: dis.Instruction, following: dis.Instruction) -> bool:
    is_augmented = (step.opname, step.arg) == (following.opname, following.arg) == ("COPY", 2)
    return is_augmented or step.opname in ("STORE_SUBSCR", "DELETE_SUBSCR")
