"""Walk all that a function or a class depends on, and give each part a name.

This adds to the outline what can be seen of an object. Where that is not the whole of it, the statements that
built it count too. Where there are none either, dagy cannot vouch for it.
"""

import dataclasses
import marshal
import pickle
import re
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from enum import Enum
from functools import partial
from types import FunctionType, MappingProxyType, ModuleType
from typing import Any

from dagy.fingerprints.bytecode import Import, Use, VariableKind, analyse
from dagy.fingerprints.guards import Guards
from dagy.fingerprints.mutation import (
    UNSET,
    State,
    attribute,
    defines_classes,
    function_of,
    holder_of,
    own_attributes,
    variable,
)
from dagy.fingerprints.origins import Builders, Namespace, Origin, definition_of, file_of, source_of
from dagy.fingerprints.outline import Walk
from dagy.fingerprints.slices import Slice
from dagy.fingerprints.statements import Imported, may_configure, statements_of
from dagy.fingerprints.uses import short_digest
from dagy.fingerprints.watching import credentials
from dagy.values.codec import pack
from dagy.values.forms.walk import SCALARS
from dagy.values.shapes import is_model_class

# How these were set up changes no result.
_INERT = re.compile(
    r"(threading|_thread|asyncio|concurrent|multiprocessing|dataclasses|dagy)\.|logging\..*(Logger|Handler)"
    r"|builtins\.(object|ellipsis|NotImplementedType|\w+_descriptor)$|_?collections\._tuplegetter"
    r"|.*\.PydanticUndefinedType$|typing\._Special|os\._Environ"
)
_PASSING = frozenset({"queue", "_queue", "_contextvars"})  # hold what passes through, so are state at most
_SET_UP_FOR_THE_PROCESS = frozenset({"dagy", "logging", "os", "sys", "warnings", "multiprocessing", "signal"})
_PLAIN_DECORATORS = re.compile(r"dagy\.|(functools|contextlib|reprlib)$")  # which have no settings that count
_IMMUTABLE = frozenset({"builtins", "datetime", "decimal", "fractions", "pathlib", "re", "uuid", "zoneinfo"})
_PYDANTIC_PARTS = frozenset({"FieldInfo", "ModelPrivateAttr", "_PydanticGeneralMetadata"})
_FIELD_PARTS = ("default", "default_factory", "init", "repr", "hash", "compare", "metadata", "kw_only")
_CLASS_NOTES = re.compile("__(module|qualname|doc|firstlineno|static_attributes|pydantic_.*|slots)__")
_SHORTEST_CREDENTIAL = 8
_EVALUATORS = frozenset({"globals", "eval", "exec"})
_NOTE_READERS = ("__doc__", "getdoc", "annotation", "get_type_hints", "__annotations__")
_TOOL_MAKERS = ("bind_tools", "Tool", "function_tool", "from_function")  # A model is shown their docstrings.
_IMPORTERS = frozenset({"import_module", "__import__", "resolve_name", "spec_from_file_location"})


class DependencyWalk(Walk):
    """References are tuples here, so that a part's own digest can leave them out."""

    def __init__(
        self, root: Any, state: State, memo: dict[Any, Any], stand_in: Callable[[Any], str | int | None]
    ) -> None:
        super().__init__(root, state, memo)
        self._stand_in = stand_in
        self._origin = self._own_origin(root, Origin(""))._replace(label="")
        self._origins = [self._origin]
        self._origins_read: list[Origin] = []
        self._scalars: dict[str, Any] = {}
        self._holders: list[tuple[int, Origin]] = []
        self._unseen: list[tuple[Origin, Any]] = []  # with the object, if nothing else of it was seen
        self._importers: list[tuple[FunctionType, tuple[Import, ...]]] = []
        self._module_names: list[str] = []
        self._evaluators: list[Namespace] = []
        self.guarded: list[tuple[Callable[..., None], tuple[Any, ...]]] = []

    @property
    def variables(self) -> list[tuple[Namespace, str]]:
        """The variables of modules that were followed."""
        origins = self._origins + self._origins_read
        return [(o.namespace, o.name) for o in origins if o.namespace is not None and not o.line]

    @property
    def by_name(self) -> frozenset[str] | None:
        """If it imports modules by name, the attributes that it may read of them. None named means any."""
        if not self._mentions(*_IMPORTERS):
            return None
        return frozenset(
            () if self._mentions("getattr", "vars", "getmembers", "resolve_name") else self._state.mentioned
        )

    def named_entries(self) -> defaultdict[str, list[Any]]:
        named = defaultdict(list, {label: [value] for label, value in self._scalars.items()})
        for origin, entry in zip(self._origins, self.entries, strict=False):
            if entry[0] != "library":
                named[origin.label].append(_without_references(entry))
        return named

    def add_builders(self, builders: Builders) -> str | None:
        """Let statements stand for what was not seen. Gives what nothing can stand for."""
        changed = {holder for holder, name in self._state.rebound if not name.startswith("__")}
        unseen = [*self._unseen, *((origin, UNSET) for holder, origin in self._holders if holder in changed)]
        unknown, found = None, dict[int, bool]()
        for origin, value in unseen:
            if id(origin) not in found:
                found[id(origin)] = builders.add(origin, self._root)
                if origin.namespace and isinstance(cells := origin.namespace.get("_ih"), list):
                    self._guard(Guards.contents, cells)
            if found[id(origin)] or value is UNSET:
                continue
            if (digest := _pickled(value)) is not None:
                builders.local.append((origin.label, digest))
                self._guard(Guards.check, partial(_is_still, _pickled, value, digest))
            else:
                unknown = unknown or f"{origin.label or 'it'}, a {type(value).__name__}"
        return unknown

    def add_imports(self, modules: Slice) -> None:
        """The modules that are imported as the code runs, and those that it looks through by name."""
        for namespace in self._evaluators:
            if (text := source_of(namespace)) is not None:
                modules.texts[file_of(namespace)] = text
                modules.add(file_of(namespace))
        for name in self._module_names:
            if module := modules.module_named(name):
                modules.add_attributes(module, self.by_name or ())
        for function, imports in self._importers:
            file, line = file_of(function.__globals__), function.__code__.co_firstlineno
            statements = statements_of(source_of(function.__globals__) or b"")
            own = next((s for s in (statements.all if statements else ()) if line in s.lines), None)
            read = own.reads if own else ()
            bound = own.imports if own else ()
            for imported in _imported(imports):
                names = {name for name, found in bound if found.path == imported.path[: len(found.path)]}
                wanted = [(f, path[1:]) for n, f in bound if n in names for path in read if path[0] == n]
                for found, attributes in wanted or [(imported, ())]:
                    modules.add_import(file, found, attributes)

    def _guard(self, how: Callable[..., None], *what: Any) -> None:
        self.guarded.append((how, what))

    def _own_origin(self, value: Any, otherwise: Origin) -> Origin:
        if type(value) is FunctionType and self._is_followed(value):
            return definition_of(value, value.__globals__) or otherwise
        if issubclass(type(value), type) and self._is_ours(value):
            return definition_of(value) or otherwise
        return otherwise

    def _refer(self, value: Any) -> Any:
        if type(value) is str:
            return self._stand_in(value) or _without_credentials(value)
        if type(value) not in SCALARS and (stand_in := self._stand_in(value)) is not None:
            self._guard(Guards.attribute, value, "__class__")  # so its id is not given to another
            return "stands for", stand_in
        reference = super()._refer(value)
        if len(self._queue) > len(self._origins):
            self._origins.append(self._own_origin(value, self._origin))
        elif reference == ["state"]:
            self._unseen.append((self._origin, UNSET))
        return tuple(reference) if type(reference) is list else reference

    def _describe(self, value: Any) -> list[Any]:
        self._origin = self._origins[len(self.entries)]
        if issubclass(type(value), ModuleType) and self._is_read_by_part(value, "__name__"):
            self._guard(Guards.contents, own_attributes(value))
        return super()._describe(value)

    def _named(self, owner: Any, members: Any) -> list[Any]:
        self._holders.append((id(holder_of(owner)), self._origin))
        return super()._named(owner, members)

    def _function(self, function: FunctionType) -> list[Any]:
        if not self._is_followed(function):
            if function.__closure__ and not _PLAIN_DECORATORS.match(function.__globals__.get("__name__", "")):
                self._unseen.append((self._origin, UNSET))  # such as a decorator's settings
            return super()._function(function)
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            self._guard(Guards.attribute, function, name)
        for attributes in (vars(function), function.__kwdefaults__ or ()):
            self._guard(Guards.contents, attributes)
        analysis = analyse(function.__code__)
        if defines_classes(function):  # What it did shows in the classes, and it is not run again.
            return [analysis.digest]
        entry = super()._function(function)
        if any(
            use.name in _EVALUATORS or (use.name, *use.path[:1]) == ("sys", "modules")
            for use in analysis.reads
        ):
            self._evaluators.append(function.__globals__)
        if not _IMPORTERS.isdisjoint(analysis.names):
            texts = [text for text in function.__code__.co_consts if type(text) is str]
            self._module_names += [text for text in texts if re.fullmatch(r"\w+(\.\w+)*", text)]
        if any(type(names) is tuple and "tools" in names for names in function.__code__.co_consts):
            self._state.mentioned.add("bind_tools")  # a keyword, as in `Agent(tools=[look_up])`
        if self._mentions("getsource"):
            code, lines = function.__code__, (source_of(function.__globals__) or b"").splitlines()
            entry.append(lines[code.co_firstlineno - 1 : max(line or 0 for *_, line in code.co_lines())])
        reads_notes = self._mentions(*_NOTE_READERS) or self._state.mentioned >= {"inspect", "signature"}
        if reads_notes or (function is not self._root and self._mentions(*_TOOL_MAKERS)):
            entry += [self._refer(function.__doc__), self._refer(function.__annotations__)]
        if self._mentions("__name__", "__qualname__") and function is not self._root:
            entry.append(function.__name__)
        return entry

    def _mentions(self, *names: str) -> bool:
        return not self._state.mentioned.isdisjoint(names)

    def _imports(self, function: FunctionType, imports: tuple[Import, ...]) -> list[bytes]:
        self._importers.append((function, imports))
        return []

    def _read(self, function: FunctionType, use: Use) -> Any:
        around, (holder, _) = self._origin, variable(function, use)
        is_constant = (id(holder), use.name) not in self._state.rebound
        if use.scope is VariableKind.GLOBAL:
            self._origin = Origin(use.name, holder, use.name)
            if is_constant:
                self._guard(Guards.entry, holder, use.name)
        else:
            self._origin = Origin(
                use.name, function.__globals__, use.name, function.__code__.co_firstlineno, around
            )
            if is_constant:
                self._guard(Guards.attribute, holder, "cell_contents")
        reference = super()._read(function, use)
        if type(reference) is not tuple:
            if reference != ["state"]:
                self._scalars[self._origin.label] = reference
            elif not self._origin.name.startswith("__"):
                self._unseen.append((self._origin, UNSET))
            reference = ("is", reference)
        if reference:  # not a built-in
            self._origins_read.append(self._origin)
        self._origin = around
        return reference

    def _is_read_by_part(self, value: Any, step: str) -> bool:
        if type(value) is type and self._is_ours(value) and self._is_plain_member(value, step):
            self._guard(Guards.contents, vars(value), value)
            self._origin = self._origin._replace(label=f"{self._origin.label}.{step}")
            return True
        if not super()._is_read_by_part(value, step):
            return False
        namespace = own_attributes(value)
        if (id(holder_of(value)), step) not in self._state.rebound:
            self._guard(Guards.entry, namespace, step)
        if issubclass(type(value), ModuleType):
            self._origin = Origin(f"{self._origin.label}.{step}", namespace, step)
        else:
            self._origin = self._origin._replace(label=f"{self._origin.label}.{step}")
        return True

    def _is_plain_member(self, cls: type, name: str) -> bool:
        """A setting or a static method, which is given neither the class nor an instance."""
        kind = type(vars(cls).get(name, UNSET))
        if name.startswith("__") or not (kind in SCALARS or kind in (tuple, staticmethod)):
            return False
        self._state.note_methods(cls)
        return (id(cls), name) not in self._state.rebound

    def _module(self, module: ModuleType) -> list[Any]:
        entry = super()._module(module)
        origin = self._origin
        may_matter = entry[0] == "library" and entry[1].partition(".")[0] not in _SET_UP_FOR_THE_PROCESS
        if may_matter and origin.namespace and may_configure(source_of(origin.namespace) or b"", origin.name):
            self._unseen.append((origin, UNSET))  # as in `random.seed(1)`
        return entry

    def _class(self, cls: Any) -> list[Any]:
        if is_model_class(cls) and self._is_ours(cls) and not cls.__pydantic_complete__:
            cls.model_rebuild(raise_errors=False)  # as its first use would
        entry = super()._class(cls)
        if not self._is_ours(cls):
            if (
                attribute(sys.modules.get(cls.__module__), cls.__name__) is not cls
                and "dagy." not in entry[1]
            ):
                self._unseen += [(self._origin, UNSET)] * (cls.__module__ != "builtins")  # made by a call
            return entry
        self._guard(Guards.contents, vars(cls), cls)
        entry += [self._refer(type(cls)), self._declarations(cls)]
        if is_model_class(cls) or issubclass(cls, Enum) or self._mentions("__doc__", "getdoc"):
            entry.append(self._refer(vars(cls).get("__doc__")))  # which a JSON schema repeats
        if self._mentions("__subclasses__"):
            subclasses = partial(type.__subclasses__, cls)
            self._guard(Guards.check, partial(_is_still, lambda get: get(), subclasses, subclasses()))
            entry.append(self._all(subclasses()))
        return entry

    def _members(self, cls: type) -> list[tuple[str, Any]]:
        """Also settings such as `__tablename__`, but not a registry of subclasses that nothing reads."""
        functions = [function for base in cls.__mro__ for function in map(function_of, vars(base).values())]
        filled = {n for f in functions if f and defines_classes(f) for n in analyse(f.__code__).names}
        members = [
            (name, member)
            for name, member in super()._members(cls)
            if not (name in filled and type(member) in (dict, list, set)) or self._mentions(name)
        ]
        return members + [
            (name, member)
            for name, member in list(vars(cls).items())
            if name.endswith("__") and type(member) in (str, int, bool, tuple)
            if not _CLASS_NOTES.fullmatch(name) and name != "__orig_bases__"
        ]

    def _declarations(self, cls: Any) -> list[Any]:
        if is_model_class(cls):
            decorators = own_attributes(cls.__pydantic_decorators__) or {
                field.name: getattr(cls.__pydantic_decorators__, field.name)
                for field in dataclasses.fields(cls.__pydantic_decorators__)
            }
            hooks = [
                part for kind in decorators.values() for name, d in kind.items() for part in (name, d.info)
            ]
            return self._all([cls.__pydantic_fields__, cls.__private_attributes__, *hooks])
        fields = vars(cls).get("__dataclass_fields__", {}).values()
        parts = [getattr(field, part) for field in fields for part in _FIELD_PARTS]
        # Postponed annotations name classes only in text.
        hints = " ".join(hint for hint in vars(cls).get("__annotations__", {}).values() if type(hint) is str)
        namespace = own_attributes(sys.modules.get(cls.__module__))
        named = [namespace.get(word) for word in re.findall(r"\w+", hints)]
        return self._all([*parts, *(found for found in named if issubclass(type(found), type))])

    def _has_visible_attributes(self, cls: type) -> bool:
        is_declaration = cls.__name__ in _PYDANTIC_PARTS and cls.__module__.startswith("pydantic.")
        return is_declaration or super()._has_visible_attributes(cls)

    def _instance(self, value: Any) -> list[Any]:
        cls = type(value)
        if _INERT.match(f"{cls.__module__}.{cls.__qualname__}") and not self._has_visible_attributes(cls):
            return ["instance", self._refer(cls), self._refer(attribute(value, "__wrapped__"))]
        if issubclass(cls, defaultdict | deque) or attribute(value, "__wrapped__") is not UNSET:
            self._unseen += [(self._origin, UNSET)] * (not _PLAIN_DECORATORS.match(cls.__module__))
        return super()._instance(value)

    def _attributes(self, value: Any) -> list[tuple[str, Any]]:
        attributes, cls = super()._attributes(value), type(value)
        stored = own_attributes(value)
        self._guard(Guards.contents, stored if type(stored) is dict else ())
        for name, _ in attributes:
            if name not in stored:
                self._guard(Guards.attribute, value, name)
        if is_model_class(cls):
            self._guard(Guards.attribute, value, "__dict__")
            attributes += [("private", value.__pydantic_private__), ("extra", value.__pydantic_extra__)]
        elif not cls.__module__.startswith(("pydantic", "annotated_types", "dagy.")) and not all(
            self._is_ours(base) or base.__module__ in ("abc", "typing", "builtins") for base in cls.__mro__
        ):
            self._unseen.append((self._origin, UNSET))  # A library keeps part of it to itself.
        return attributes

    def _contents(self, container: Any) -> Any:
        if not isinstance(container, tuple | frozenset):
            self._guard(Guards.contents, container)
        items = super()._contents(container)
        if credentials and isinstance(container, dict | list | tuple | MappingProxyType):
            return [self._refer(item) if type(item) is str else item for item in items]
        return items

    def _data_digest(self, value: Any) -> bytes | None:
        digest = super()._data_digest(value)
        if digest is None:
            self._unseen.append((self._origin, UNSET if type(value).__module__ in _PASSING else value))
        elif type(value) is bytearray or type(value).__module__.partition(".")[0] not in _IMMUTABLE:
            self._guard(Guards.check, partial(_is_still, _packed, value, _packed(value)))
        return digest


def _imported(imports: Sequence[Import]) -> Iterator[Imported]:
    for module, names, level in imports:
        for name in names or ("",):
            yield Imported(level, tuple(filter(None, (*module.split("."), name))))


def _without_credentials(text: str) -> str:
    """Each counts by its name. A short one is looked for only as the whole text."""
    for secret, name in list(credentials.items()):
        if secret == text or len(secret) >= _SHORTEST_CREDENTIAL:
            text = text.replace(secret, f"<{name}>")
    return text


def _is_still(digest: Callable[[Any], Any], value: Any, expected: Any) -> bool:
    return bool(digest(value) == expected)


def _packed(value: Any) -> bytes | None:
    with suppress(Exception):
        return short_digest(pack(value))
    return None


def _pickled(value: Any) -> bytes | None:
    with suppress(Exception):
        return short_digest(pickle.dumps(value))
    return None


def _without_references(entry: Any) -> Any:
    if type(entry) is list:
        return [_without_references(part) for part in entry if type(part) is not tuple]
    return entry


def dumped(entries: Any) -> bytes:
    return marshal.dumps(entries, 2)  # Later versions show which objects happen to be shared.
