"""The top of the exported file: its imports and its long texts, and literal values that need them."""

from __future__ import annotations

import math
import re
from collections.abc import Container
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, Final

from dagy.errors import DagyError
from dagy.sdk.exporting.layout import Brackets, Code, call, dictionary, flat, is_identifier, quoted
from dagy.spec.expressions.references import KEYWORDS
from dagy.spec.model import RESERVED_NAMES
from dagy.spec.shared_limits import Limit

# What the exported code itself uses, and the words of expressions.
_USED: Final = {
    *("dagy", "Path", "Decimal", "datetime", "pyarrow", "bool", "bytes", "dict", "float", "frozenset"),
    *("int", "list", "range", "set", "str", *RESERVED_NAMES, *KEYWORDS),
}
_BRACKETS: Final[dict[type, tuple[str, str]]] = {list: ("[", "]"), tuple: ("(", ")")}


class NotExportable(DagyError):
    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"This flow cannot be written in Python: {cause}. {fix}")


def free_name(wanted: str, *taken: Container[str]) -> str:
    stem = (
        wanted
        if is_identifier(f"{wanted}_")
        else re.sub(r"\W+|^(?=\d)", "_", wanted, flags=re.ASCII) or "flow"
    )
    name, number = stem, 1
    while not is_identifier(name) or name in _USED or any(name in names for names in taken):
        number += 1
        name = f"{stem}_{number}"
    return name


class Module:
    def __init__(self, parameters: set[str]) -> None:
        """`parameters` are those of every flow in it, which would hide a name of the module."""
        self.names: set[str] = set()
        self._parameters = parameters
        self._standard: set[str] = set()
        self._own: dict[str, str] = {}  # the user's modules, each with the name that it has here
        self._limits: dict[Limit, str] = {}
        self._definitions: list[str] = []

    def new_name(self, wanted: str, *taken: Container[str]) -> str:
        self.names.add(name := free_name(wanted, self.names, self._parameters, *taken))
        return name

    def is_free(self, name: str) -> bool:
        return name not in self.names and name not in self._parameters

    def needs(self, statement: str) -> None:
        self._standard.add(statement)

    def imported(self, module: str) -> str:
        if module not in self._own:
            self._own[module] = self.new_name(module.rpartition(".")[2])
        return self._own[module]

    def define(self, source: str) -> None:
        self._definitions.append(source)

    def limit(self, limit: Limit) -> str:
        if limit not in self._limits:
            self._limits[limit] = self.new_name(limit.name.upper())
            bounds = {
                key: self.literal(value) for key in ("concurrency", "rate") if (value := getattr(limit, key))
            }
            self.define(f"{self._limits[limit]} = {flat(call('dagy.Limit', [quoted(limit.name)], bounds))}")
        return self._limits[limit]

    def text(self, text: str, name: str) -> Code:
        """Text of several lines, such as code, is written out above the flow."""
        quotes = next(
            (marks for marks in ('"""', "'''") if marks not in text and text[-1:] != marks[0]), None
        )
        if (
            "\n" not in text.strip()
            or quotes is None
            or not text.replace("\n", "").replace("\t", "").isprintable()
        ):
            return quoted(text)
        constant, escaped = self.new_name(name.upper()), text.replace("\\", "\\\\")
        self.define(f"{constant} = {quotes}\\\n{escaped}{quotes}")
        return constant

    def literal(self, value: Any) -> Code:
        kind = type(value)
        if kind is str:
            return quoted(value)
        if kind is float and not math.isfinite(value):
            return f'float("{value}")'
        if value is None or kind in (bool, int, float, bytes):
            return repr(value)
        if kind is dict:
            return dictionary((self.literal(key), self.literal(item)) for key, item in value.items())
        if kind in _BRACKETS:
            opening, closing = _BRACKETS[kind]
            return Brackets(
                opening, tuple(map(self.literal, value)), ",)" if value and kind is tuple else closing
            )
        if kind in (set, frozenset):
            return call(kind.__name__, [self.literal(sorted(value, key=repr))])
        if isinstance(value, Path | Decimal):
            module, name = ("pathlib", "Path") if isinstance(value, Path) else ("decimal", "Decimal")
            self.needs(f"from {module} import {name}")
            return call(name, [quoted(str(value))])
        if isinstance(value, date | time | timedelta) and "zoneinfo" not in repr(value):
            self.needs("import datetime")
            return repr(value)
        raise NotExportable(
            f"it holds a {kind.__name__}, which has no spelling", "Make that value in a task."
        )

    def source(self) -> str:
        standard = sorted(self._standard, key=lambda line: (line.startswith("from"), line))
        own = [
            f"import {module}" + ("" if module == name else f" as {name}")
            for module, name in sorted(self._own.items())
        ]
        imports = "\n\n".join("\n".join(group) for group in (standard, ["import dagy"], own) if group)
        return "\n\n\n".join([imports, *self._definitions]) + "\n"
