"""Records in a Weaviate collection: the properties that hold their fields, and filters on whole values.

Weaviate compares text word by word unless a property was declared otherwise, so that `report.md` also finds
`old/report.md`. A collection may come from anywhere. So its filters only find candidates, each checked here.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime
from typing import Any, Final
from uuid import NAMESPACE_URL, UUID, uuid5

from dagy.nodes import PermanentError
from dagy.nodes.builtin.vector.store import Filter, Match, Record, Vector

_ID: Final = "record_id"  # Weaviate's own ids must be UUIDs, so the row's is kept here
_RESERVED: Final = frozenset({"id", "_id", "_additional", "vector", "text", _ID})
_ESCAPED: Final = "dagy_"
_DATA_TYPES: Final = {str: "text", list: "text[]", bool: "boolean", int: "number", float: "number"}
_PAGE = 1000
_MOST_RESULTS = 10_000  # the server's QUERY_MAXIMUM_RESULTS, unless it is set otherwise


class Collection:
    def __init__(self, collections: Any, name: str, tenant: str | None, vector_name: str) -> None:
        self._collections, self._name, self._tenant, self._vector_name = (
            collections,
            name,
            tenant,
            vector_name,
        )
        self._objects = collections.use(name).with_tenant(tenant) if tenant else collections.use(name)
        self._types = self._read_types()

    def _read_types(self) -> dict[str, str] | None:
        """Each property's data type, if the collection exists."""
        if not self._collections.exists(self._name):
            return None
        return {each.name: each.data_type.value for each in self._objects.config.get(simple=True).properties}

    def upsert(self, records: list[Record]) -> None:
        from weaviate.classes.data import DataObject

        name = self._vector_name
        objects = [
            DataObject(
                properties=_properties(r), uuid=_uuid(r.id), vector={name: r.vector} if name else r.vector
            )
            for r in records
        ]
        self._declare({name: value for item in reversed(objects) for name, value in item.properties.items()})
        if refused := self._objects.data.insert_many(objects).errors:
            position, first = min(refused.items())
            raise PermanentError(
                f"Weaviate refused {len(refused)} of a batch of {len(records)} records. "
                f"The first is '{records[position].id}': {first.message}"
            )

    def _declare(self, examples: dict[str, Any]) -> None:
        """Left to itself, Weaviate would split a new field into words, or take it for a date or a UUID."""
        from weaviate.exceptions import UnexpectedStatusCodeError, WeaviateInvalidInputError

        while missing := [_property(n, v) for n, v in examples.items() if n not in (self._types or ())]:
            known = self._types
            try:
                if known is None:
                    self._create(missing)
                else:
                    for each in missing:
                        self._objects.config.add_property(each)
            except (UnexpectedStatusCodeError, WeaviateInvalidInputError):
                self._types = self._read_types()
                if self._types == known:  # else another node was quicker
                    raise
            else:
                self._types = (known or {}) | {each.name: each.dataType.value for each in missing}

    def _create(self, properties: list[Any]) -> None:
        from weaviate.classes.config import Configure

        self._collections.create(
            self._name,
            properties=properties,
            vector_config=Configure.Vectors.self_provided(name=self._vector_name or None),
            multi_tenancy_config=Configure.multi_tenancy(auto_tenant_creation=True) if self._tenant else None,
        )

    def query(self, vector: Vector, top_k: int, where: Filter) -> list[Match]:
        if self._types is None:
            raise PermanentError(f"Weaviate has no collection '{self._name}'. Upsert first.")
        selection, limit = _Selection(where, self._types), top_k
        while selection.is_possible:
            found = selection.candidates(
                self._objects.query.near_vector,
                near_vector=vector,
                limit=limit,
                target_vector=self._vector_name or None,
                return_metadata=["distance"],
            )
            matching = list(filter(selection.holds, found))
            if len(matching) >= top_k or len(found) < limit:
                return list(map(_match, matching[:top_k]))
            if limit >= _MOST_RESULTS:
                raise PermanentError(
                    f"Weaviate matches {', '.join(where)} word by word, and only {len(matching)} of the "
                    f"nearest {limit:,} records have the whole value. Upsert them into a new collection."
                )
            limit = min(limit * 10, _MOST_RESULTS)
        return []

    def delete(self, ids: list[str]) -> None:
        if self._types is not None:
            self._delete(map(_uuid, ids))

    def delete_where(self, where: Filter) -> None:
        selection = _Selection(where, self._types or {})
        fields = {"return_properties": list(selection.wanted)}
        while selection.is_possible:
            found = selection.candidates(self._objects.query.fetch_objects, limit=_PAGE, **fields)
            deleted = self._delete(item.uuid for item in found if selection.holds(item))
            if len(found) < _PAGE:
                return
            if not deleted:  # Only the cursor gets past any number of near misses, and it takes no filter.
                everything = self._objects.iterator(cache_size=_PAGE, **fields)
                self._delete(item.uuid for item in everything if selection.holds(item))
                return

    def _delete(self, uuids: Iterable[UUID]) -> int:
        from weaviate.classes.query import Filter as By

        chosen, deleted = list(uuids), 0
        for start in range(0, len(chosen), _PAGE):
            result = self._objects.data.delete_many(By.by_id().contains_any(chosen[start : start + _PAGE]))
            if result.failed:
                raise PermanentError(
                    f"Weaviate failed to delete {result.failed} of {result.matches} records."
                )
            deleted += result.successful
        return deleted


class _Selection:
    """A filter in a collection's terms. Weaviate refuses an unknown property, or a value of another type."""

    def __init__(self, where: Filter, types: dict[str, str]) -> None:
        self.wanted: dict[str, list[Any]] = {}
        for field, values in where.items():
            name = _property_name(field)
            if field in ("text", _ID) and name not in types:
                name = field
            typed = (_as_type(value, types.get(name, "").removesuffix("[]")) for value in values)
            self.wanted[name] = [value for value in typed if value is not None]
        self.is_possible = all(self.wanted.values())
        self._sets = {name: set(values) for name, values in self.wanted.items()}

    def candidates(self, search: Callable[..., Any], **options: Any) -> list[Any]:
        from weaviate.classes.query import Filter as By
        from weaviate.exceptions import WeaviateQueryError

        tests = [By.any_of([By.by_property(n).equal(v) for v in values]) for n, values in self.wanted.items()]
        try:
            return list(search(filters=By.all_of(tests) if tests else None, **options).objects)
        except WeaviateQueryError as error:
            if "only stopwords" not in str(error):  # It cannot look for a value such as `it`, `no` or `-`.
                raise
        return list(search(**options).objects)

    def holds(self, item: Any) -> bool:
        for name, values in self._sets.items():
            held = item.properties.get(name)
            if values.isdisjoint(held if isinstance(held, list) else [held]):
                return False
        return True


def _as_type(value: Any, data_type: str) -> Any:
    """The value as the client gives those of that type, or None if none can equal it."""
    if isinstance(value, bool):
        return value if data_type == "boolean" else None
    if not isinstance(value, str):
        return {"number": float(value), "int": int(value) if value % 1 == 0 else None}.get(data_type)
    with suppress(ValueError):
        if data_type == "uuid":
            return UUID(value)
        if data_type == "date" and (moment := datetime.fromisoformat(value)).tzinfo:
            return moment
    return value if data_type == "text" else None


def _property_name(field: str) -> str:
    """Weaviate lowers a name's first letter itself. A name that it refuses is escaped."""
    name = field[:1].lower() + field[1:]
    if re.fullmatch(r"[_A-Za-z][_0-9A-Za-z]*", field) and name not in _RESERVED:
        return name
    return _ESCAPED + re.sub(r"[^0-9A-Za-z]", lambda found: f"_{ord(found[0]):x}_", field)


def _field_name(name: str) -> str:
    with suppress(ValueError, OverflowError):
        field = re.sub(r"_([0-9a-f]+)_", lambda found: chr(int(found[1], 16)), name.removeprefix(_ESCAPED))
        if _property_name(field) == name:
            return field
    return name


def _properties(record: Record) -> dict[str, Any]:
    fields: dict[str, str] = {}
    for field in record.metadata:
        if (other := fields.setdefault(_property_name(field), field)) != field:
            raise PermanentError(f"Weaviate takes the fields '{other}' and '{field}' for one. Rename either.")
    properties = {name: record.metadata[field] for name, field in fields.items()} | {_ID: record.id}
    return properties if record.text is None else properties | {"text": record.text}


def _property(name: str, example: Any) -> Any:
    from weaviate.classes.config import DataType, Property, Tokenization

    is_label = isinstance(example, str | list) and name != "text"
    data_type = DataType(_DATA_TYPES[type(example)])
    return Property(name=name, data_type=data_type, tokenization=Tokenization.FIELD if is_label else None)


def _match(item: Any) -> Match:
    held = {name: value for name, value in item.properties.items() if value is not None}
    record_id, text = str(held.pop(_ID, item.uuid)), held.pop("text", None)
    return Match(record_id, 1 - item.metadata.distance, text, {_field_name(n): v for n, v in held.items()})


def _uuid(record_id: str) -> UUID:
    """An id in a UUID's own spelling stands for itself, so that records written by others can be reached."""
    with suppress(ValueError):
        if str(UUID(record_id)) == record_id:
            return UUID(record_id)
    return uuid5(NAMESPACE_URL, record_id)
