import json
from datetime import UTC, datetime, timedelta

import psycopg

import dagy
from tests.support.examples import copy_example, dagy_process, edit
from tests.support.http_mock import HttpMock, Reply
from tests.support.server import eventually

FLOW = "nightly_orders.flows:load_orders"


def test_it_loads_by_a_watermark_redoes_a_day_as_deployed_and_raises_the_alarm(
    tmp_path, postgres_url, monkeypatch
):
    example = copy_example("nightly", tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(example / "src"))  # as `pip install -e .` would
    monkeypatch.setenv("DAGY_SECRET_DATABASE_URL", postgres_url)
    days = [(datetime.now(UTC) - timedelta(days=ago)).date().isoformat() for ago in (5, 4)]

    def command(*words):
        with dagy_process(example, *words, "--json") as process:
            return json.load(process.stdout)

    with psycopg.connect(postgres_url, autocommit=True) as database, HttpMock() as alerts:
        monkeypatch.setenv("DAGY_SECRET_ALERT_URL", alerts.on("/", Reply()))
        database.execute((example / "shop.sql").read_text())

        def loaded():
            return database.execute("SELECT COUNT(*) FROM loaded_orders").fetchone()[0]

        assert len(command("backfill", FLOW, "--start", days[0], "--end", days[1])) == 2 and loaded() == 48
        latest = command("run", FLOW)
        assert loaded() == 48 + latest["outputs"]["result"] > 120
        [watermark] = command("state")
        assert watermark["run_id"] == latest["run_id"]

        assert "sql/upsert.sql" in command("deploy", FLOW)["files"]
        command("deploy", "nightly_orders.flows:alert")
        edit(example / "src/nightly_orders/sql/upsert.sql", "INSERT", "broken")
        database.execute("TRUNCATE loaded_orders")
        redo = "backfill", "load_orders", "--start", days[0], "--end", days[0], "--redo"
        with dagy_process(example, "worker", "--runners", "1"):
            assert dagy.handle(command(*redo)[0]["run_id"]).result(90) == loaded() == 24
            edit(example / "src/nightly_orders/warehouse.py", "retries=2", "retries=0")
            assert command("run", FLOW)["state"] == "failed"  # as it is now, and not as deployed
            [alert] = eventually(lambda: alerts.requests)

    assert "load_orders" in alert.json()["text"] and "failed" in alert.json()["text"]
    assert command("state")[0]["value"] == watermark["value"]
    assert command("limits") == [
        {"name": "warehouse", "concurrency": 2, "rate": None, "started": 0, "holders": [], "waiters": []}
    ]
