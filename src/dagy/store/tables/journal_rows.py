"""Keep the journal's rows short and read them a few at a time, so that readers need little memory."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

import msgpack

from dagy.store.database import Database
from dagy.store.journal import Entry, unpack_entries

ROW_BYTES: Final = 256 << 10  # unless a single entry is longer
_PAGE: Final = 500  # rows
_SHORT: Final = 1024  # a row that comes with the list of its page


def split_commit(data: bytes) -> Iterator[tuple[int, bytes]]:
    """A long commit as rows, each after the number of its first entry within the commit."""
    unpacker = msgpack.Unpacker(max_buffer_size=len(data), max_array_len=len(data))
    unpacker.feed(data)
    count = unpacker.read_array_header()
    first, start = 0, unpacker.tell()
    for done in range(1, count + 1):
        unpacker.skip()
        if (end := unpacker.tell()) - start >= ROW_BYTES or done == count:
            yield first, msgpack.Packer().pack_array_header(done - first) + data[start:end]
            first, start = done, end


def split_long_rows(database: Database) -> None:
    """For a store from before rows were kept short."""
    for (position,) in database.query(
        "SELECT position FROM journal WHERE length(entries) > ?", (2 * ROW_BYTES,)
    ):
        [(data,)] = database.query("DELETE FROM journal WHERE position = ? RETURNING entries", (position,))
        for number, row in split_commit(data):
            database.execute(
                "INSERT INTO journal (position, entries) VALUES (?, ?)", (position + number, row)
            )


def read_entries(database: Database, start: int, end: int, position: int) -> Iterator[Entry]:
    """The entries whose positions lie from `start` to before `end`. `position` is that of the first's row."""
    while True:
        page = database.query(
            f"SELECT position, length(entries), CASE WHEN length(entries) <= {_SHORT} THEN entries END "
            f"FROM journal WHERE position >= ? AND position < ? ORDER BY position LIMIT {_PAGE}",
            (position, end),
        )
        fetched: dict[int, bytes] = {}
        for index, (at, _, data) in enumerate(page):
            if data is None and at not in fetched:
                sql = "SELECT position, entries FROM journal WHERE position BETWEEN ? AND ?"
                fetched = dict(database.query(sql, (at, _last_that_fits(page[index:]))))
                if at not in fetched:
                    return  # The run has been pruned meanwhile.
            yield from unpack_entries(data or fetched[at])[max(0, start - at) :]
        if len(page) < _PAGE:
            return
        position = page[-1][0] + 1


def _last_that_fits(rows: list[tuple[int, ...]]) -> int:
    room = ROW_BYTES
    for position, length, _ in rows:
        if (room := room - length) <= 0:
            return position
    return rows[-1][0]
