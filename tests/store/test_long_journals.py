"""Reading a journal takes little memory, however it was committed."""

import tracemalloc

from dagy.store.journal import Logged, pack_entries
from dagy.store.tables.journal_rows import split_long_rows
from dagy.store.tables.run_reader import SPAN
from tests.support.stores import start

LINES = [Logged("a", 1, 0.0, "info", str(n) * (4_000 if n % 3 else 1)) for n in range(1000, 2000)]  # 10 MB


def peak_of_reading(store, run):
    tracemalloc.start()
    try:
        assert all(found == line for found, line in zip(store.runs.read(run), LINES, strict=True))
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_one_long_commit_and_many_short_ones_are_read_in_pieces(store):
    claim = start(store)
    store.runs.append(claim, LINES[:500])
    for line in LINES[500:]:
        store.runs.append(claim, [line])

    assert peak_of_reading(store, claim.run) < 2_500_000
    assert store.runs.length(claim.run) == claim.entries == len(LINES)
    assert list(store.runs.read(claim.run, 333)) == LINES[333:]


def test_an_upgrade_splits_the_long_rows_of_an_earlier_release(store):
    run = start(store).run
    store.database.execute("INSERT INTO journal VALUES (?, ?)", (run.num * SPAN, pack_entries(LINES)))

    split_long_rows(store.database)

    assert peak_of_reading(store, run) < 2_500_000
