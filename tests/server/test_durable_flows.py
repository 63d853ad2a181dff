"""A server takes a durable flow as it takes any other."""

import pytest

from tests.support.server import Server, eventually

SHOP = """
    import time
    from pathlib import Path

    import dagy

    @dagy.task
    def note(text: str) -> str:
        with open(Path({folder!r}) / "calls", "a") as calls:
            print(text, file=calls)
        return text

    @dagy.task
    def hold() -> None:
        while not dagy.context().cancelled:
            time.sleep(0.02)

    @dagy.durable
    def order(item: str, slowly: bool = False) -> str:
        note(item)
        try:
            if slowly:
                hold()
            if not dagy.confirm(f"Ship {{item}}?"):
                return "refused"
            return note(dagy.receive("address"))
        finally:
            note("tidied")
"""


@pytest.fixture
def shop(tmp_path):
    with Server(tmp_path) as server:
        server.file = server.write("shop.py", SHOP.format(folder=str(tmp_path)))
        yield server


def calls(server):
    file = server.folder / "calls"
    return file.read_text().split() if file.exists() else []


def edit(server, old, new):
    server.file.write_text(server.file.read_text().replace(old, new))


def test_it_waits_through_a_kill_and_an_edit_and_is_rerun_for_nothing(shop):
    api = shop.api
    run_id = api.start("order", {"item": "tea"})
    api.until(run_id, "waiting")
    shop.kill()
    edit(shop, "note(item)", 'note("new"), note(item)')
    api = shop.start().api

    api.ok("POST", f"/runs/{run_id}/messages", {"topic": "address", "value": "home"})
    api.ok("POST", f"/runs/{run_id}/signal", {"node_path": "confirm", "value": {"approved": True}})
    assert api.until(run_id)["outputs"] == {"result": "home"}
    assert calls(shop) == ["tea", "new", "home", "tidied"]

    assert '"run"' not in api.post(f"/runs/{run_id}/rerun/preview").text
    again = api.ok("POST", f"/runs/{run_id}/rerun")["run_id"]
    assert api.until(again)["outputs"] == {"result": "home"} and len(calls(shop)) == 4


@pytest.mark.parametrize("slowly", [True, False])
def test_a_cancel_lets_it_tidy_up(shop, slowly):
    run_id = shop.api.start("order", {"item": "tea", "slowly": slowly})
    eventually(lambda: calls(shop))
    shop.api.until(run_id, "running" if slowly else "waiting")
    shop.api.ok("POST", f"/runs/{run_id}/cancel")
    assert shop.api.until(run_id)["state"] == "cancelled"
    assert calls(shop) == ["tea", "tidied"]


def test_a_deployed_run_keeps_its_body(shop):
    shop.api.ok("POST", "/flows/order/deploy", {"environment": "prod"})
    run_id = shop.api.start("order", {"item": "tea"}, environment="prod")
    shop.api.until(run_id, "waiting")
    edit(shop, "refused", "edited")
    shop.api.ok("POST", f"/runs/{run_id}/signal", {"node_path": "confirm", "value": {"approved": False}})
    assert shop.api.until(run_id)["outputs"] == {"result": "refused"}
