"""How an expression sees data: selecting a key, an index or a field, tables as rows, and values as text."""

from __future__ import annotations

from collections.abc import ItemsView, Iterator, KeysView, Mapping, Sequence, ValuesView
from functools import cached_property
from typing import Any, Final

from dagy.errors import DagyError
from dagy.spec.problems import shown, suggest
from dagy.values.jsonform import to_text
from dagy.values.tables import is_table, to_arrow, to_rows

PLAIN_TYPES: Final = frozenset({str, int, float, bool, type(None), list, dict, tuple, bytes})
ABSENT: Final = object()


class ExpressionError(DagyError):
    """An expression cannot be read, or cannot be worked out from the values given."""


class Rows(Sequence[Any]):
    """A table seen as its list of row objects. It is converted only as far as it is read."""

    def __init__(self, table: Any) -> None:
        self.table = table

    def __len__(self) -> int:
        return len(self.table)

    def __iter__(self) -> Iterator[Any]:
        return iter(to_rows(self._arrow))

    def __getitem__(self, key: Any) -> Any:
        chosen = range(len(self))[key]
        if isinstance(chosen, int):
            return to_rows(self._arrow.slice(chosen, 1))[0]
        if chosen.step != 1:
            return list(self)[key]
        return to_rows(self._arrow.slice(chosen.start, len(chosen)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | Rows) and len(self) == len(other) and list(self) == list(other)

    def __add__(self, other: Any) -> list[Any]:
        return [*self, *other] if isinstance(other, list | Rows) else NotImplemented

    def __radd__(self, other: Any) -> list[Any]:
        return [*other, *self] if isinstance(other, list) else NotImplemented

    def names(self) -> list[str]:
        return list(self._arrow.column_names)

    def nbytes(self) -> int:
        return int(self._arrow.nbytes)

    def column(self, name: str) -> Any:
        if name in self.names():
            return [row[name] for row in to_rows(self._arrow.select([name]))]
        return {"num_rows": len(self), "column_names": self.names()}.get(name, ABSENT)

    @cached_property
    def _arrow(self) -> Any:
        return to_arrow(self.table)


def enter(value: Any) -> Any:
    """A value as an expression sees it."""
    return Rows(value) if type(value) not in PLAIN_TYPES and is_table(value) else value


def leave(value: Any) -> Any:
    """The result of an expression as a value that can be stored."""
    if type(value) in PLAIN_TYPES:
        return value
    if type(value) is Rows:
        return value.table
    return list(value) if isinstance(value, Iterator | KeysView | ValuesView | ItemsView | range) else value


def select(owner: Any, key: Any) -> Any:
    """`owner.key` and `owner[key]` alike, or ABSENT. Methods and private attributes are never selected."""
    if type(owner) is dict or isinstance(owner, Mapping):
        return enter(owner.get(key, ABSENT))
    if isinstance(key, str):
        if type(owner) is Rows:
            return owner.column(key)
        value = ABSENT if key.startswith("_") else getattr(owner, key, ABSENT)
        return ABSENT if callable(value) else enter(value)
    try:
        return enter(owner[key])
    except (LookupError, TypeError):
        return ABSENT


def why_absent(owner: Any, key: Any) -> str:
    """Why `select` found nothing, and what to do."""
    fallback = "Add `| default(...)` if it may be missing."
    if owner is None:
        return f"null has no {shown(key)}. {fallback}"
    if isinstance(key, int) and isinstance(owner, Sequence):
        return f"there is no item {key} among {len(owner)}. {fallback}"
    if isinstance(owner, Mapping):
        what, names = "the mapping has no key", [name for name in owner if isinstance(name, str)]
    elif isinstance(owner, Rows):
        what, names = "the table has no column", owner.names()
    else:
        what = f"a value of type {type(owner).__name__} has no field"
        names = [name for name in getattr(owner, "__dict__", ()) if not name.startswith("_")]
    return f"{what} {shown(key)}. {suggest(str(key), names, fallback)}"


def as_text(value: Any) -> str:
    """A value inside text: containers, booleans and null as JSON, dates in ISO 8601."""
    return str(value) if type(value) in (str, int) else to_text(leave(value))
