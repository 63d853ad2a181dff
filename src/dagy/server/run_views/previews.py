"""A run's values, cut to what a page can show."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from dagy.errors import DagyError
from dagy.server.run_views.outlines import restored
from dagy.store.runs import RunRow
from dagy.store.store import Store
from dagy.values.codec import has_blobs
from dagy.values.jsonform import preview


class Previews:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._large = lru_cache(maxsize=256)(self._preview)

    def of(self, run: RunRow, values: Mapping[str, bytes]) -> dict[str, Any]:
        shown = {}
        for name, value in values.items():
            try:
                data = restored(value, self._store.runs, run)
                shown[name] = self._large(data) if has_blobs(data) else self._preview(data)
            except DagyError as error:  # One value that is gone must not hide the rest of the run.
                shown[name] = f"… {error}"
        return shown

    def _preview(self, data: bytes) -> Any:
        return preview(self._store.codec().view(data))
