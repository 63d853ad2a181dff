"""Take a value apart into a tree for MessagePack, and put it together again, by each type's form."""

import importlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import is_dataclass
from enum import Enum
from functools import lru_cache
from types import GeneratorType, ModuleType
from typing import Any, TypeVar

from dagy.values import wire
from dagy.values.shapes import (
    MAX_DEPTH,
    ErrorDetails,
    MapResults,
    is_model_class,
    is_namedtuple_class,
    type_name,
)
from dagy.values.storage import Sealed, Storage
from dagy.values.wire import HEADS, INLINE_LIMIT, Tag, UnreadableValue, UnstorableValue

SCALARS = frozenset({str, int, float, bool, type(None)})
ALLOW_PICKLE = "set pickle=True on the task (`pickle: true` in a flow file)"
# Each level holds a parser on the C stack, which Python's recursion limit does not guard.
_MAX_PACKED_DEPTH = 50

Write = Callable[["Writer", Any], list[Any]]
Read = TypeVar("Read", bound=Callable[..., Any])
_WRITERS: dict[str, Write] = {}
_READERS: dict[Tag, Callable[..., Any]] = {}


def writes(*names: str) -> Callable[[Write], Write]:
    """Register a function that gives `[tag, *parts]` for the classes named `package.Class`.

    Going by name spares the import. `package.Class+` takes in the subclasses that the same package defines.
    """

    def register(write: Write) -> Write:
        _WRITERS.update(dict.fromkeys(names, write))
        return write

    return register


def reads(*tags: Tag) -> Callable[[Read], Read]:
    """Register a function that takes the reader and a tag's parts, already read, and gives the value."""

    def register(read: Read) -> Read:
        _READERS.update(dict.fromkeys(tags, read))
        return read

    return register


def short_name(cls: type) -> str:
    """`package.Class`, which stays the same when a library moves the class between its modules."""
    return f"{str(cls.__module__).partition('.')[0]}.{cls.__name__}"


@lru_cache(maxsize=1024)
def _writer_for(cls: type) -> Write | None:
    name = short_name(cls)
    if name in _WRITERS:
        return _WRITERS[name]
    if issubclass(cls, Enum):
        return _WRITERS["enum"]
    if is_namedtuple_class(cls):
        return _WRITERS["named tuple"]
    if is_model_class(cls):
        return _WRITERS["model"]
    package = name.partition(".")[0]
    for base in cls.__mro__:
        if (family := f"{package}.{base.__name__}+") in _WRITERS:
            return _WRITERS[family]
    return _WRITERS["dataclass"] if is_dataclass(cls) else None


class NotATree(UnstorableValue):
    """A cycle or deep nesting: pickling only the part where it shows would change the value."""


class Writer:
    """One walk over one value. With no storage, everything stays inline."""

    def __init__(self, storage: Storage | None, pickle: bool = False) -> None:
        self.storage = storage
        self._pickle = pickle
        self._open: set[int] = set()

    def write(self, value: Any) -> Any:
        cls: type = type(value)
        if cls in SCALARS or (cls is bytes and len(value) <= INLINE_LIMIT):
            return value
        if len(self._open) >= MAX_DEPTH:
            raise NotATree(f"it is nested more than {MAX_DEPTH} deep", f"Flatten it, or {ALLOW_PICKLE}.")
        if cls is list and SCALARS.issuperset(map(type, value)):
            return value
        if (
            cls is dict
            and SCALARS.issuperset(map(type, value.values()))
            and SCALARS.issuperset(map(type, value))
        ):
            return value
        if id(value) in self._open:
            raise NotATree("it contains itself", f"Remove the cycle, or {ALLOW_PICKLE}.")
        self._open.add(id(value))
        try:
            if cls is list or cls is MapResults:
                return self.items(value)
            if cls is dict or cls is ErrorDetails:
                return self.mapping(value)
            if (write := _writer_for(cls)) is None:
                raise unsupported(value)
            tree = write(self, value)
            tree[0] = HEADS[tree[0]]
            return tree
        except UnstorableValue as error:
            if not self._pickle or isinstance(error, NotATree | NotPicklable):
                raise
            return self.pickled(value)
        finally:
            self._open.remove(id(value))

    def at(self, step: str, value: Any) -> Any:
        """Write a part that `step`, such as `.index`, leads to."""
        try:
            return self.write(value)
        except UnstorableValue as error:
            error.path = step + error.path
            raise

    def items(self, values: Iterable[Any]) -> list[Any]:
        trees: list[Any] = []
        try:
            for value in values:
                trees.append(value if type(value) in SCALARS else self.write(value))
        except UnstorableValue as error:
            error.path = f"[{len(trees)}]{error.path}"
            raise
        return trees

    def mapping(self, values: Mapping[Any, Any], step: str = "[{!r}]") -> dict[Any, Any]:
        trees = {}
        for key, value in values.items():
            try:
                stored_key = key if type(key) in SCALARS else _key(self.write(key))
                trees[stored_key] = value if type(value) in SCALARS else self.write(value)
            except UnstorableValue as error:
                error.path = step.format(key) + error.path
                raise
        return trees

    def payload(self, data: bytes | memoryview, *, in_blob: bool = False, wide_text: bool = False) -> Any:
        if self.storage is None:
            return data
        return self.storage.keep(data, in_blob=in_blob, wide_text=wide_text)

    def pickled(self, value: Any) -> list[Any]:
        import cloudpickle

        try:
            data = cloudpickle.dumps(value, protocol=5)
        except Exception as error:  # An object's own `__reduce__` may raise anything.
            raise NotPicklable(
                f"it is of type {type_name(value)}, which cannot be pickled ({error})",
                "Return the data that it holds, or what is needed to make it again, such as an address.",
            ) from None
        return [HEADS[Tag.PICKLE], self.payload(data), type_name(value)]


class NotPicklable(UnstorableValue):
    """Pickling was allowed, and failed too."""


class _CompoundKey(list[Any]):
    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)


def _key(tree: Any) -> Any:
    return _CompoundKey(tree) if type(tree) is list else tree


def unsupported(value: Any) -> UnstorableValue:
    cause = f"it is of type {type_name(value)}"
    bases = (dict, list, tuple, set, frozenset, str, bytes, int, float)
    if base := next((base.__name__ for base in bases if isinstance(value, base)), None):
        return UnstorableValue(
            f"{cause}, which would come back as a plain {base}",
            f"Convert it with {base}(...), or {ALLOW_PICKLE}.",
        )
    if isinstance(value, GeneratorType | map | filter | zip | enumerate) or cause.endswith(
        ("iterator", "dict_keys", "dict_values", "dict_items")
    ):
        return UnstorableValue(cause, "Collect its items with list(...).")
    return UnstorableValue(
        cause,
        "Return plain data, a dataclass or a pydantic model in its place (for a connection or an open file, "
        f"what is needed to open it), or {ALLOW_PICKLE}.",
    )


class Reader:
    """One reading of one value. For `display` it runs none of the user's code."""

    def __init__(self, storage: Storage | None, display: bool = False) -> None:
        self.storage = storage
        self.display = display
        self.classes: dict[Any, Any] = {}
        self.depth = 0

    def read(self, data: bytes | memoryview) -> Any:
        return wire.load(data, ext_hook=wire.read_extension, list_hook=self._build)

    def payload(self, payload: bytes | str | Sealed) -> bytes | memoryview:
        if isinstance(payload, bytes):
            return payload
        if self.storage is None:
            raise UnreadableValue("The value has parts in a store. Read it with that store's codec.")
        return self.storage.fetch(payload)

    def _build(self, items: list[Any]) -> Any:
        if items and type(items[0]) is Tag:
            read, items[0] = _READERS[items[0]], self
            return read(*items)
        return items


def library(name: str) -> Any:
    """Import a library that a form itself names. A name from stored data never gets here unchecked."""
    try:
        module: ModuleType = importlib.import_module(name)
    except ImportError:
        package = name.partition(".")[0]
        install = {"dateutil": "python-dateutil"}.get(package, package)
        raise UnreadableValue(
            f"A stored value needs {package}, which is not installed here. Run: pip install {install}"
        ) from None
    return module


@reads(Tag.SEALED)
def _read_sealed(reader: Reader, secrets: bytes, payload: bytes | str, *blobs: str) -> Sealed:
    return Sealed(secrets, payload)


@reads(Tag.PACKED, Tag.PACKED_WITH_PATHS)
def _read_packed(reader: Reader, payload: Any, names_blobs: bool) -> Any:
    if reader.depth >= _MAX_PACKED_DEPTH:
        raise wire.too_deep()
    reader.depth += 1
    value = reader.read(reader.payload(payload))
    reader.depth -= 1
    return value


@reads(Tag.PICKLE)
def _read_pickle(reader: Reader, payload: Any, name: str) -> Any:
    if reader.display:
        return f"<pickled {name}>"
    import pickle

    data = reader.payload(payload)
    try:
        return pickle.loads(data)
    except Exception as error:  # So may an object's own `__setstate__`.
        raise UnreadableValue(
            f"A pickled {name} cannot be loaded ({type(error).__name__}: {error}). "
            "Restore the code that it was made with, or rerun from the node that gave it."
        ) from error
