from concurrent.futures import ThreadPoolExecutor

from dagy.store import owners
from dagy.store.runs import RunRow, RunState
from dagy.store.store import Store
from dagy.store.tables.limits import Place, Request
from tests.support.stores import new_address


def test_a_run_that_is_let_go_while_its_line_is_served_keeps_its_turn(request, monkeypatch):
    store, is_gone = Store(new_address("postgres", request)), owners.is_gone
    holder, waiter = (store.runs.create(RunRow(name, "f", {}), b"", own=True) for name in ("one", "two"))
    first, second = (Request(claim.run, "step", [Place("pool", 1)]) for claim in (holder, waiter))
    assert store.limits.take(first) and not store.limits.take(second)

    def let_go_first(*claim):
        with ThreadPoolExecutor(1) as outside_the_transaction:
            outside_the_transaction.submit(store.runs.release_as, waiter, RunState.WAITING).result()
        return is_gone(*claim)

    monkeypatch.setattr(owners, "is_gone", let_go_first)
    store.limits.give_back(first)

    assert store.limits.given_to(waiter.run) == {"step"}
    assert store.runs.get("two").wake_at == 0
    store.database.close()
