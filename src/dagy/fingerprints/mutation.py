"""Tell the variables that code changes as it runs, which are its state, from those that are its constants."""

from collections.abc import MutableMapping, MutableSequence, MutableSet
from functools import cached_property
from types import FunctionType, MemberDescriptorType
from typing import Any

from dagy.fingerprints.bytecode import MUTATORS, Analysis, Effect, Use, VariableKind, analyse, parameters

UNSET: Any = object()
CONSTRUCTORS = frozenset({"__init__", "__post_init__", "__new__", "__setstate__", "model_post_init"})


def variable(function: FunctionType, use: Use) -> tuple[Any, Any]:
    """What holds the variable (a namespace or a cell), and its value now. A parameter has its default."""
    code = function.__code__
    if use.scope is VariableKind.GLOBAL:
        return function.__globals__, function.__globals__.get(use.name, UNSET)
    if use.scope is VariableKind.PARAMETER:
        positional = reversed(parameters(code)[: code.co_argcount])
        defaults = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
        return None, (defaults | (function.__kwdefaults__ or {})).get(use.name, UNSET)
    cell = (function.__closure__ or ())[code.co_freevars.index(use.name)]
    try:
        return cell, cell.cell_contents
    except ValueError:
        return cell, UNSET


def own_attributes(value: Any) -> Any:
    """An object's `__dict__`, got without waking a lazy object or a proxy."""
    try:
        return object.__getattribute__(value, "__dict__") if not isinstance(value, type) else vars(value)
    except (AttributeError, TypeError):
        return {}


def attribute(value: Any, name: str) -> Any:
    """An attribute as it is stored. No property runs."""
    if name in (attributes := own_attributes(value)):
        return attributes[name]
    for base in value.__mro__ if isinstance(value, type) else type(value).__mro__:
        if name in vars(base):
            found = vars(base)[name]
            is_slot = type(found) is MemberDescriptorType and not isinstance(value, type)
            return getattr(value, name, UNSET) if is_slot else found
    return UNSET


def holder_of(value: Any) -> Any:
    """What stands for an object when one of its attributes is rebound: for a module, its globals."""
    attributes = own_attributes(value)
    return attributes if type(attributes) is dict and "__spec__" in attributes else value


class State:
    """What the code seen so far changes. It only grows."""

    def __init__(self) -> None:
        self.changed: set[int] = set()
        """The ids of objects changed in place."""
        self.rebound: set[tuple[int, str]] = set()
        """The id of what holds a variable or an attribute, and its name."""
        self.mentioned: set[str] = set()

    def size(self) -> int:
        return len(self.changed) + len(self.rebound) + len(self.mentioned)

    def note_function(self, function: FunctionType, analysis: Analysis) -> None:
        self.mentioned |= analysis.names
        for use in analysis.changes:
            holder, value = variable(function, use)
            if use.effect is Effect.ASSIGNS and not use.path:
                self.rebound.add((id(holder), use.name))
            elif value is not UNSET:
                self._note(value, use)

    def note_methods(self, owner: Any, *, all_are_called: bool = False) -> None:
        """Note what the methods in use do to `owner`, which is an instance or a class, through `self`."""
        cls = owner if isinstance(owner, type) else type(owner)
        for name, member in [item for base in cls.__mro__[:-1] for item in vars(base).items()]:
            if isinstance(member, cached_property):
                self.rebound.add((id(owner), name))
            if not (all_are_called or name in self.mentioned or name.startswith("__")):
                continue
            function = function_of(member)
            if function is None or not function.__code__.co_argcount or self._ignores(function):
                continue
            takes_class = isinstance(member, classmethod)
            for use in analyse(function.__code__).changes:
                if (use.scope, use.name) != (VariableKind.PARAMETER, function.__code__.co_varnames[0]):
                    continue
                if takes_class or use.path[:1] == ("__class__",):
                    self._note(cls, use._replace(path=use.path[not takes_class :]))
                elif owner is cls:
                    if use.effect is not Effect.ASSIGNS:
                        self._note(cls, use)
                elif name not in CONSTRUCTORS:
                    self._note(owner, use)

    def _ignores(self, function: FunctionType) -> bool:
        return False

    def _note(self, value: Any, use: Use) -> None:
        path = use.path
        ends_in_name = use.effect is Effect.ASSIGNS or (
            use.effect is Effect.CALLS_MUTATOR and bool(path) and path[-1] in MUTATORS
        )
        for name in path[:-1] if ends_in_name else path:
            value = attribute(value, name)
        if value is UNSET:
            return
        if use.effect is Effect.ASSIGNS:
            self.rebound.add((id(holder_of(value)), path[-1]))
        elif use.effect is Effect.SETS_ITEM or issubclass(
            type(value), MutableSequence | MutableMapping | MutableSet
        ):
            self.changed.add(id(value))


class RunningState(State):
    """Leaves out what is changed only as classes are defined, such as a registry of subclasses."""

    def _ignores(self, function: FunctionType) -> bool:
        return defines_classes(function)


def defines_classes(function: FunctionType) -> bool:
    code = function.__code__
    of_metaclass = code.co_name in ("__new__", "__init__") and "bases" in parameters(code)
    return of_metaclass or code.co_name in ("__init_subclass__", "__set_name__")


def function_of(member: Any) -> FunctionType | None:
    if isinstance(member, property):
        member = member.fget
    elif isinstance(member, classmethod):
        member = member.__func__
    if type(member) is not FunctionType:
        return None
    wrapped = vars(member).get("__wrapped__")
    return wrapped if type(wrapped) is FunctionType else member
