"""Watching and steering runs."""

import re
import subprocess
import sys

import pyarrow.parquet
from playwright.sync_api import expect
from python_calamine import CalamineWorkbook

from tests.browser.designer import centre, task
from tests.support.language_models import FakeModel
from tests.support.server import eventually
from tests.support.services import require_module


def test_a_live_run_is_cancelled_resumed_and_signalled(ui, server):
    flag = server.folder / "go-on"
    waits_for_flag = (
        f"import os, time; print('begun')\n    while not os.path.exists({str(flag)!r}): time.sleep(0.05)"
    )
    nodes = {
        "slow": task(waits_for_flag),
        "ask": {"type": "wait", "after": ["slow"], "config": {"signal": True}},
    }
    ui.run("steered", nodes, outputs={"answer": "${{ ask.output }}"})
    ui.expect_state("slow", "running")
    ui.tab("Logs")
    expect(ui.page.get_by_role("log")).to_contain_text("begun")

    ui.button("Cancel run").click()
    ui.confirm("Stop the run")
    ui.expect_run("Cancelled")
    flag.touch()
    ui.store("steered", nodes)
    ui.button("Resume").click()
    expect(ui.page.locator(".banners")).to_contain_text("The wiring of the outputs has changed since")
    ui.button("Send a signal").click()
    ui.write("Value", "007")
    ui.confirm("Send")

    ui.expect_run("Completed")
    expect(ui.panel.locator(".value")).to_have_text("007")


def test_a_rejection_skips_what_follows_and_a_rerun_from_there_asks_again(ui):
    nodes = {
        "draft": task(),
        "gate": {"type": "approval", "after": ["draft"]},
        "publish": task() | {"after": ["gate"]},
    }
    ui.run("gated", nodes)
    ui.button("Reject").click()
    ui.expect_run("Completed")
    ui.expect_state("publish", "skipped")

    ui.select("gate")
    ui.button("Rerun from here").click()
    expect(ui.dialog.get_by_role("listitem").filter(has_text="draft")).to_contain_text("Reuse")
    ui.confirm("Start rerun")
    ui.button("Approve").click()
    ui.expect_state("publish", "completed")


def test_the_items_of_a_long_loop_are_found_by_state_index_and_scrolling(ui, server):
    (server.folder / "halving.py").write_text(
        "def invert(n):\n    return [{'n': n, 'inverse': 1 / (n - 7)}]\n"
    )
    invert = {"call": "halving:invert", "inputs": {"n": "${{ item }}"}}
    loop = {"type": "loop", "for_each": list(range(450)), "keep_going": True, "nodes": {"invert": invert}}
    ui.run("long", {"each": loop})
    ui.expect_run("Completed, 1 failure")
    expect(ui.node("each/invert")).to_contain_text("1 failed")
    ui.select("each/invert")
    items = ui.page.get_by_role("region", name="Items")

    expect(items).to_contain_text("each[0]/invert")
    items.evaluate("list => { list.scrollTop = list.scrollHeight }")
    expect(items).to_contain_text("each[449]/invert")

    ui.field("Items by state").select_option("failed")
    items.get_by_role("button", name="each[7]/invert").click()
    expect(ui.panel.locator(".failure")).to_contain_text("ZeroDivisionError")

    ui.field("Items by state").select_option("")
    ui.field("Index or key").fill("9")
    items.get_by_role("button", name="each[9]/invert").click()
    expect(ui.panel.get_by_role("cell")).to_have_text(["9", "0.5"])
    with ui.page.expect_download() as download:
        ui.menu("Download output", "JSON")
    assert "0.5" in download.value.path().read_text()
    ui.button("Enlarge output").click()
    expect(ui.dialog.get_by_role("cell")).to_have_text(["9", "0.5"])
    ui.confirm("Close")

    ui.tab("Timeline")
    ui.page.get_by_role("region", name="Timeline").get_by_role("button", name="each[3]/invert").click()
    expect(ui.panel.get_by_role("cell")).to_have_text(["3", "-0.25"])


def approvals(count):
    ask = {"message": "Pay invoice ${{ item }}?"}
    return {"gate": {"type": "approval", "for_each": list(range(count)), "concurrency": 1, "config": ask}}


def test_a_click_decides_the_request_that_was_seen_whoever_else_answers(ui, server):
    colleague = server.client(server.api.ok("POST", "/tokens", {"role": "runner", "name": "bo"})["token"])
    ui.run("invoices", approvals(22))
    requests = ui.page.locator(".request")
    first, second = (centre(ui.button("Approve").nth(number)) for number in range(2))

    ui.page.mouse.click(*first)
    expect(requests.nth(0)).to_contain_text("Approved by admin")
    ui.page.mouse.click(*first)
    colleague.ok("POST", f"/runs/{ui.run_id}/signal", {"node_path": "gate[1]", "value": {"approved": False}})
    expect(requests.nth(1)).to_contain_text("Rejected by bo")
    ui.page.mouse.click(*second)

    ui.button("Show more").click()
    requests.filter(has_text="invoice 21?").get_by_role("button", name="Approve").dblclick()
    expect(ui.panel.locator(".run-actions li")).to_contain_text(
        ["admin approved gate[21]", "bo rejected gate[1]", "admin approved gate[0]"]
    )
    assert server.api.ok("GET", "/approvals", params={"run_id": ui.run_id})["total"] == 19
    ui.button("Hide the answered").click()
    expect(requests).to_have_count(19)
    ui.select("gate")
    ui.field("Items by state").select_option("rejected")
    expect(ui.page.get_by_role("region", name="Items").get_by_role("button")).to_have_text(
        ["gate[1]rejected"]
    )


def test_a_map_shows_its_true_progress_its_own_result_and_reruns_one_item(ui, server):
    server.write(
        "slowly.py",
        """
        import pathlib, time

        def step(n):
            while n >= 10 and not pathlib.Path("map-goes-on").exists():
                time.sleep(0.05)
            return 1 / (n - 3)
        """,
    )
    options = {"for_each": list(range(60)), "concurrency": 1, "keep_going": True}
    ui.run("mapped", {"step": {"call": "slowly:step", "inputs": {"n": "${{ item }}"}} | options})
    expect(ui.node("step")).to_contain_text("10/60")
    (server.folder / "map-goes-on").touch()
    ui.expect_run("Completed, 1 failure")
    ui.expect_state("step", "failed")
    ui.select("step")
    expect(ui.panel.locator(".field", has_text="failed")).to_contain_text("ZeroDivisionError")

    ui.page.get_by_role("region", name="Items").get_by_role("button", name="step[1]").click()
    ui.button("Rerun from here").click()
    expect(ui.dialog.get_by_role("listitem").filter(has_text="step[1]")).to_contain_text("Run")
    expect(ui.dialog.get_by_role("listitem").filter(has_text="step[2]")).to_contain_text("Reuse")


def test_a_killed_command_and_what_becomes_of_its_run_show_without_a_reload(ui, server, tmp_path):
    flag, file = tmp_path / "go-on", tmp_path / "elsewhere.py"
    file.write_text(
        "import os, time, dagy\n"
        f"@dagy.task\ndef slow():\n    while not os.path.exists({str(flag)!r}): time.sleep(0.05)\n"
        "@dagy.flow\ndef elsewhere():\n    return dagy.node('approval')(input=slow())\n"
    )
    command = [sys.executable, "-P", "-m", "dagy", "run", str(file)]
    with subprocess.Popen(command, env=server.env, cwd=tmp_path) as process:
        try:
            [run] = eventually(lambda: server.api.runs(flow="elsewhere"))
            ui.go(f"/runs/{run['run_id']}")
            ui.expect_state("slow", "running")
        finally:
            process.kill()
    ui.expect_run("Interrupted")
    expect(ui.page.locator(".banners code")).to_have_text(f"dagy resume {ui.run_id}")
    ui.button("Cancel run").click()
    ui.confirm("Stop the run")
    ui.expect_run("Cancelled")
    expect(ui.button("Resume")).to_have_accessible_description(re.compile("does not have the flow's code"))

    flag.touch()
    server.dagy("resume", ui.run_id)
    ui.select("slow")
    ui.tab("Attempts")
    expect(ui.panel.locator(".badge")).to_have_text(["Interrupted", "Completed"])
    ui.button("Approve").click()
    expect(ui.page.locator(".banners")).to_contain_text("It is ready to go on")


def test_a_wide_table_says_what_is_cut_and_downloads_unchanged_from_inside_a_file_sub_flow(ui, server):
    server.write(
        "wide.py",
        "import pyarrow\ndef make():\n"
        "    return pyarrow.table({f'c{n}': ['+47 555 0000'] for n in range(130)})",
    )
    ui.store("inner", {"make": {"call": "wide:make"}})
    ui.run("outer", {"sub": {"type": "subflow", "config": {"path": "inner.yaml"}}})
    ui.expect_run("Completed")
    ui.select("sub/make")
    expect(ui.panel.locator(".value-note")).to_have_text("1 row, first 100 of 130 columns")
    files = {}
    for form in ("Parquet", "Excel workbook"):
        with ui.page.expect_download() as download:
            ui.menu("Download output", form)
        files[form] = download.value.path()
    assert pyarrow.parquet.read_table(files["Parquet"])["c129"].to_pylist() == ["+47 555 0000"]
    with files["Excel workbook"].open("rb") as workbook:
        assert (
            CalamineWorkbook.from_filelike(workbook).get_sheet_by_index(0).to_python()[1][129]
            == "+47 555 0000"
        )
    ui.button("Enlarge output").click()
    expect(ui.dialog.get_by_role("columnheader")).to_have_count(130)


def test_a_log_is_followed_searched_and_downloaded(ui):
    talker = task("for n in range(1200): print('line', n)")
    ui.run("talkative", {"talk": talker, "gate": {"type": "approval", "after": ["talk"]}})
    ui.tab("Logs")
    expect(ui.page.get_by_role("log").get_by_text("line 1199")).to_be_in_viewport()
    ui.field("Search the log").fill("LINE 77")
    expect(ui.page.locator(".log-message").first).to_contain_text("line 77")
    with ui.page.expect_download() as download:
        ui.page.get_by_role("link", name="Download the log").click()
    text = download.value.path().read_text()
    assert "line 779" in text and "line 78" not in text


def test_a_durable_run_is_drawn_as_its_calls_and_takes_a_message(ui, server):
    server.write(
        "greeting.py",
        """
        import dagy

        @dagy.task
        def post(address): return address.upper()

        @dagy.durable
        def mail(addresses): return post.map(addresses)

        @dagy.durable
        def greet():
            letters = mail.submit(["Oslo", "Bergen"])
            name = dagy.receive("name")
            return dagy.confirm(f"Greet {name}?", input=letters.result())["approved"]
        """,
    )
    run_id = server.api.start("greet")
    ui.go(f"/runs/{run_id}")
    calls = ui.page.get_by_role("region", name="Calls").locator(".record-path")
    made = ['mail(addresses=["Oslo", "Bergen"])', 'post(address="Oslo")', 'post(address="Bergen")']
    expect(calls).to_have_text([*made, 'receive(topic="name")'])
    calls.nth(1).click()
    expect(ui.panel.locator(".value").first).to_have_text("OSLO")

    ui.button("Send a message").click()
    ui.write("Value", "Ada")
    ui.confirm("Send")
    expect(calls.last).to_contain_text("Greet Ada?")
    ui.button("Approve").click()
    ui.expect_run("Completed")

    again = server.api.ok("POST", f"/runs/{run_id}/rerun?wait=true")["run_id"]
    assert f"reused  {made[0]}\nreused    {made[1]}\n" in server.dagy("show", again).stdout


def test_an_agent_is_a_conversation_that_a_budget_in_dollars_stops(ui, server, http_mock):
    require_module("pydantic_ai")
    model = FakeModel(http_mock, "openai")
    broken_off = model.reply("A wrong start")
    broken_off.json["choices"][0] |= {"finish_reason": "error", "error": {"code": 502, "message": "Lost."}}
    model.says(
        broken_off,
        model.reply("Let me see.", calls=[("double", {"x": 2})]),
        model.reply(calls=[("final_answer", {"twice": 4})]),
    )
    server.write("doubling.py", "def double(x: int) -> int:\n    return x * 2")
    config = model.config | {
        "prompt": "Double two.",
        "tools": [{"call": "doubling:double", "confirm": True}],
        "schema": {"type": "object", "properties": {"twice": {"type": "integer"}}},
    }
    agent = {"type": "llm_agent", "config": config, "retries": 1, "retry_delay_seconds": 0}
    prices = {"small": {"input": 10_000, "output": 0}}  # ten cents a reply
    ui.run("talker", {"agent": agent}, budget={"usd": 0.1, "prices": prices})
    ui.tab("Conversation")
    ui.button("Approve").click()

    ui.button("Raise the budget").click()
    expect(ui.field("Dollars in all")).to_be_focused()
    ui.write("Dollars in all", "0.75")
    ui.confirm("Resume")
    ui.expect_run("Completed")
    expect(ui.page.locator(".turn")).to_have_text(
        [
            "Double two.",
            re.compile(r"^agentattempt 2 · .*Let me see\.$"),
            'ApprovalAllow double?{"x":2}Approved',
            'double{"x":2}4',
            'agent10 in, 3 out, $0.10{"twice":4}',
        ]
    )
    expect(ui.page.get_by_text("A wrong start")).to_have_count(0)
    ui.tab("Calls")
    expect(ui.page.get_by_text('(agent="agent", arguments={"x": 2})')).to_be_visible()
