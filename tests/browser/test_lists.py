"""The pages that are lists: flows, runs, approvals, triggers, limits, state and secrets."""

import re
import subprocess
import time
from datetime import date, timedelta

import pytest
from playwright.sync_api import expect

from dagy.store.store import open_store
from dagy.store.tables.deadlines import LateTick
from tests.browser.designer import Designer, task

YEARLY = [{"type": "schedule", "cron": "0 6 1 1 *"}]
NOTHING = {"nothing": {"type": "wait", "config": {"seconds": 0}}}


def test_a_schedule_is_set_deployed_paused_and_backfilled(ui, server):
    ui.edit("yearly", {"nothing": {"type": "wait", "config": {"seconds": 0}}})
    ui.button("Flow settings").click()
    ui.button("Schedule").click()
    ui.write("Cron", "0 6 1 1 *")
    expect(ui.panel).to_contain_text("January")
    ui.button("Deploy").click()
    ui.confirm("Deploy")
    expect(ui.dialog).to_have_count(0)

    ui.page.get_by_role("link", name="Schedules").click()
    ui.field("Schedule of yearly is on").click()
    expect(ui.page.get_by_text("Paused")).to_be_visible()
    rows = ui.page.locator("tbody tr")
    for redo, runs in ((False, 2), (True, 4)):
        ui.go("/schedules")
        ui.button("Backfill").click()
        ui.field("From").fill("2020-01-01T00:00")
        ui.field("To").fill("2021-06-01T00:00")
        ui.field("Redo ticks that have run").set_checked(redo)
        ui.confirm("Start 2 runs")
        expect(rows.filter(has_text="Completed")).to_have_count(runs)
    ui.field("Trigger").select_option("backfill")
    expect(rows).to_have_count(4)
    ui.field("State").select_option("failed")
    expect(ui.page.get_by_text("No run matches")).to_be_visible()

    [schedule] = server.api.ok("GET", "/schedules")["items"]
    late = LateTick(schedule["id"], time.time() - 7200, "default", "default", "yearly", "run", time.time())
    deadlines = open_store(server.folder / ".dagy/dagy.db").deadlines
    deadlines.watch(late.schedule, 0, afresh=True)
    deadlines.advance(late.schedule, 0, late.tick, None, [late])
    ui.go("/schedules")
    expect(ui.page.locator(".late")).to_have_text("Late: 2 hours ago")

    ui.open("yearly")
    ui.button("Deploy").click()
    ui.confirm("Stop")
    expect(ui.button("Make live")).to_be_visible()
    assert server.api.get("/schedules").json()["items"] == []


def test_a_secret_is_stored_from_a_form_listed_by_name_and_deleted(ui, server):
    ui.edit("keyed", {"chat": {"type": "llm_chat", "config": {"prompt": "Hello"}}})
    ui.select("chat")
    ui.button("New secret").click()
    ui.field("Name").fill("MODEL_KEY")
    ui.field("Value").fill("made-up-value")
    ui.confirm("Store secret")
    expect(ui.dialog).to_have_count(0)
    assert ui.save()["nodes"]["chat"]["config"]["api_key"] == "${{ secrets.MODEL_KEY }}"

    ui.go("/secrets")
    ui.button("Delete MODEL_KEY").click()
    assert "made-up-value" not in ui.page.content()
    ui.confirm("Delete secret")
    expect(ui.page.get_by_text("No secrets yet")).to_be_visible()


def test_a_flow_is_found_and_deleted(ui, server):
    ui.store("unwanted", {"only": task()})
    ui.go("/flows")
    ui.field("Search flows").fill("unwant")
    expect(ui.page.locator("tbody tr")).to_have_count(1)

    ui.menu("More for unwanted", "Delete")
    ui.confirm("Delete flow")

    expect(ui.page.locator("tbody tr")).to_have_count(0)
    assert not (server.folder / "unwanted.yaml").exists()


def test_a_viewer_signs_in_by_token_and_can_only_look(ui, server):
    ui.store("watched", {"only": task()})
    token = server.token("viewer")
    ui.page.context.clear_cookies()
    ui.go("/flows/watched")
    ui.field("Token").fill(token)
    ui.button("Sign in").click()

    ui.select("only")
    for name in ("Save", "Deploy", "Run", "Add Task", "Delete"):
        expect(ui.button(name)).to_have_count(0)
    ui.button("Dark theme").click()
    ui.button("Sign out").click()
    expect(ui.field("Token")).to_be_visible()
    expect(ui.page.locator("html")).to_have_attribute("data-theme", "dark")


def deployed(ui, name, triggers=YEARLY, nodes=NOTHING, environment="prod", **settings):
    ui.store(name, nodes, triggers=triggers, **settings)
    ui.server.api.ok("POST", f"/flows/{name}/deploy", {"environment": environment})


def schedules(server, *flows):
    listed = server.api.ok("GET", "/schedules")["items"]
    return [(each["flow"], each["environment"]) for each in listed if each["flow"] in flows]


def test_a_second_deploy_and_a_rename_leave_one_schedule(ui, server):
    deployed(ui, "nightly")
    ui.open("nightly")
    ui.button("Deploy").click()
    expect(ui.field("Environment")).to_have_value("prod")
    expect(ui.dialog).to_contain_text("by admin")
    ui.field("Environment").fill("test")
    expect(ui.dialog).to_contain_text("It stays live in prod too")
    ui.field("Environment").fill("prod")
    ui.field("Name").fill("renamed")
    ui.confirm("Stop it")
    expect(ui.button("Make live")).to_be_visible()
    ui.confirm("Deploy")
    expect(ui.dialog).to_have_count(0)
    assert schedules(server, "nightly", "renamed") == [("renamed", "prod")]

    ui.go("/flows")
    ui.menu("More for renamed", "Delete")
    ui.confirm("Delete flow")
    expect(ui.page.get_by_text("renamed", exact=True)).to_have_count(0)
    assert schedules(server, "renamed") == []


def test_a_deployment_whose_file_is_gone_is_stopped_from_either_page(ui, server):
    for page, item in (("/flows", "Deployments"), ("/schedules", "Stop or roll back")):
        deployed(ui, "orphan")
        (server.folder / "orphan.yaml").unlink()
        ui.go(page)
        row = ui.page.get_by_role("row").filter(has_text="orphan")
        expect(row).to_contain_text(re.compile("no file", re.IGNORECASE))
        ui.menu("More for orphan", item)
        ui.confirm("Stop")
        expect(row).to_have_count(0)
        assert schedules(server, "orphan") == []


@pytest.mark.parametrize("secret", ["it's plain", "whsec_bWFkZS11cC1zZWNyZXQtZm9yLXRlc3Rz"])
def test_the_command_for_a_webhook_works_and_its_secret_says_what_uses_it(ui, server, secret):
    server.api.ok("PUT", "/secrets/HOOK", {"value": secret})
    triggers = [{"type": "event", "webhook": {"secret": "HOOK"}}, {"type": "event", "flow": "upstream"}]
    deployed(ui, "hooked", triggers, params={"who": {"type": "string", "default": "O'Hara $HOME"}})
    ui.go("/schedules")
    expect(ui.page.get_by_role("table", name="After another flow")).to_contain_text(
        "upstream ends as completed"
    )
    ui.button("How to call it").click()
    expect(ui.dialog).to_contain_text("Hara")
    environment = server.env | {"SECRET": secret, "no_proxy": "127.0.0.1"}
    subprocess.run(ui.dialog.locator(".command code").inner_text(), shell=True, env=environment, check=True)
    run_id = server.api.runs(flow="hooked")[0]["run_id"]
    assert server.api.ok("GET", f"/runs/{run_id}/details")["params"] == {"who": "O'Hara $HOME"}

    ui.go("/secrets")
    expect(ui.page.locator(".uses li")).to_have_text(["hooked", "hooked (live in prod)"])
    server.api.ok("DELETE", "/secrets/HOOK")
    server.api.ok("DELETE", "/flows/hooked/environments/prod")


def test_runs_are_found_by_id_and_between_dates(ui, server):
    ui.store("dated", NOTHING)
    wanted, _other = (server.api.run("dated")["run_id"] for _ in range(2))
    ui.go("/runs?flow=dated")
    ui.field("Run id").fill(wanted[:10])
    rows = ui.page.locator("tbody tr")
    expect(rows).to_have_text([re.compile(f"{wanted}.*by admin")])
    ui.field("Period").select_option("dates")
    ui.page.get_by_label("From", exact=True).fill(str(date.today() + timedelta(2)))
    expect(rows).to_have_count(0)
    ui.page.get_by_label("From", exact=True).fill(str(date.today() - timedelta(2)))
    expect(rows).to_have_count(1)
    ui.page.get_by_label("To", exact=True).fill(str(date.today() - timedelta(2)))
    expect(rows).to_have_count(0)


def test_limits_are_listed_and_state_is_changed_and_deleted(ui, server):
    keep = {
        "type": "state_set",
        "config": {"key": "mark"},
        "inputs": {"value": "first"},
        "limit": "warehouse",
    }
    ui.store("marking", {"keep": keep}, limits={"warehouse": {"concurrency": 2}})
    server.api.run("marking")
    ui.go("/shared")
    expect(ui.page.get_by_role("table", name="Limits")).to_contain_text("warehouse2 at a time")
    ui.button("Change").click()
    ui.write("Value", "second")
    ui.confirm("Set value")
    expect(ui.page.get_by_role("table", name="State")).to_contain_text("second")
    ui.button("Delete mark").click()
    ui.confirm("Delete value")
    expect(ui.page.get_by_role("table", name="State")).to_have_count(0)


SPILLS_OVER = """[...document.querySelectorAll("html, main, .card, .banners, .toolbar, .sidebar")]
    .filter((box) => box.scrollWidth > box.clientWidth + 1).map((box) => box.className || box.tagName)"""


def test_long_names_fit_a_laptop_and_a_phone_where_an_approval_is_given_from_the_inbox(ui, server):
    name = "quarterly_revenue_reconciliation_for_the_nordic_and_baltic"
    gate = {"type": "approval", "config": {"message": "Send it?"}, "inputs": {"input": [{"total": 1234}]}}
    deployed(ui, name, nodes={name: gate}, environment="production-europe-north-secondary")
    run_id = server.api.run(name, environment="production-europe-north-secondary")["run_id"]
    server.api.ok("PUT", f"/secrets/{name.upper()}", {"value": "made-up"})
    for width in (1280, 390):
        ui.page.set_viewport_size({"width": width, "height": 800})
        for page in ("/flows", "/runs", "/schedules", "/secrets", f"/runs/{run_id}", "/approvals"):
            ui.go(page)
            expect(ui.page.get_by_text(name).filter(visible=True).first).to_be_visible()
            assert ui.page.evaluate(SPILLS_OVER) == [], f"{page} at {width}"
    expect(ui.page.get_by_role("cell")).to_have_text("1234")
    ui.button("Approve").click()
    expect(ui.page.get_by_text("Approved by admin")).to_be_visible()


def test_nothing_goes_on_or_can_be_pressed_while_the_server_is_dead(page, empty_server):
    ui = Designer(page, empty_server).sign_in()
    deployed(ui, "waiting", nodes={"gate": {"type": "approval"}})
    empty_server.api.run("waiting")
    other = Designer(page.context.new_page(), empty_server)
    other.go("/schedules")
    ui.go("/approvals")
    expect(ui.button("Approve")).to_be_enabled()
    expect(other.button("Backfill")).to_be_enabled()

    empty_server.kill()
    expect(ui.button("Approve")).to_have_accessible_description(re.compile("cannot be reached"))
    expect(other.page.get_by_text("Not known")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(1)
