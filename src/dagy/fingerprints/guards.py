"""Tell that nothing a fingerprint was made from has been touched, far faster than by making it again."""

from collections.abc import Callable, Collection
from itertools import chain, repeat
from operator import is_
from types import MappingProxyType
from typing import Any

from dagy.fingerprints.mutation import UNSET


class Guards:
    """Things are compared by identity, in loops that all run in C."""

    def __init__(self) -> None:
        self._seen: set[Any] = set()
        self._views: list[Collection[Any]] = []
        self._sizes: list[int] = []
        self._items: list[Any] = []
        self._entries: tuple[list[Any], list[Any], list[Any]] = [], [], []
        self._attributes: tuple[list[Any], list[Any], list[Any]] = [], [], []
        self._checks: list[Callable[[], bool]] = []

    def _is_new(self, *what: Any) -> bool:
        return what not in self._seen and not self._seen.add(what)  # type: ignore[func-returns-value]

    def contents(self, container: Any, owner: Any = None) -> None:
        """`owner` stands for a container that is made anew on each look, as a class's `vars` is."""
        if self._is_new(id(container if owner is None else owner)):
            is_mapping = isinstance(container, dict | MappingProxyType)
            for view in (container.keys(), container.values()) if is_mapping else (container,):
                items = list(view)
                self._views.append(view)
                self._sizes.append(len(items))
                self._items += items

    def entry(self, namespace: dict[str, Any], name: str) -> None:
        if self._is_new(id(namespace), name):
            for column, value in zip(
                self._entries, (namespace, name, namespace.get(name, UNSET)), strict=True
            ):
                column.append(value)

    def attribute(self, owner: Any, name: str) -> None:
        if self._is_new(id(owner), ".", name):
            try:
                found = getattr(owner, name, UNSET)
            except ValueError:  # a closure's variable that is not assigned yet
                self.check(lambda: False)
                return
            for column, value in zip(self._attributes, (owner, name, found), strict=True):
                column.append(value)

    def check(self, holds: Callable[[], bool]) -> None:
        self._checks.append(holds)

    def hold(self) -> bool:
        (namespaces, keys, values), (owners, names, found) = self._entries, self._attributes
        try:
            return (
                list(map(len, self._views)) == self._sizes
                and all(map(is_, chain.from_iterable(self._views), self._items))
                and all(map(is_, map(dict.get, namespaces, keys, repeat(UNSET)), values))
                and all(map(is_, map(getattr, owners, names, repeat(UNSET)), found))
                and all(holds() for holds in self._checks)
            )
        except (RuntimeError, ValueError):  # changed while it was looked at; a variable deleted
            return False
