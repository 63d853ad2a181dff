"""Find a table's column by name, and replace it."""

import difflib
import unicodedata
from collections.abc import Sequence
from typing import Any

from dagy.errors import PermanentError


def find_column(names: Sequence[str], wanted: str) -> str | None:
    """The column of that name, else the only one that differs just in case, spaces, `_` and `-`."""
    if wanted in names:
        return wanted
    alike = [name for name in names if _folded(name) == _folded(wanted)]
    return alike[0] if len(alike) == 1 else None


def column_named(names: Sequence[str], wanted: str, setting: str) -> str:
    found = find_column(names, wanted)
    if found is None:
        nearest = difflib.get_close_matches(wanted, names, 1)
        hint = f"Did you mean '{nearest[0]}'?" if nearest else f"The columns are: {', '.join(names[:40])}."
        raise PermanentError(f"'{setting}' names the column '{wanted}', which the table lacks. {hint}")
    return found


def _folded(name: str) -> str:
    plain = unicodedata.normalize("NFKC", name).casefold()
    return "".join(plain.replace("_", " ").replace("-", " ").split())


def with_column(table: Any, name: str, column: Any) -> Any:
    """The table with the column of that name replaced, or added at the end."""
    if name in table.column_names:
        return table.set_column(table.column_names.index(name), name, column)
    return table.append_column(name, column)
