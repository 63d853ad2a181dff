"""A first visit, from the printed link to a file that the command line runs."""

import json

from playwright.sync_api import expect

from tests.browser.designer import Designer

NUMBERS = "def main(inputs):\n    print('counting')\n    return [1, 2, 3]\n"
DOUBLE = "function main(inputs) {\n  return inputs.input.map((n) => n * 2);\n}\n"
BROKEN_TOTAL = "def main(inputs):\n    return sum(inputs['numbers'])\n"
TOTAL = "def main(inputs):\n    return f\"total {sum(inputs['input'])}\"\n"


def draw_three_tasks(ui):
    for name, y, code in (("numbers", 70, NUMBERS), ("double", 200, DOUBLE), ("total", 330, BROKEN_TOTAL)):
        ui.drag_in("Task", 170, y)
        ui.rename(name)
        if code is DOUBLE:
            ui.field("Language").select_option("JavaScript")
        ui.write("Code", code)
    ui.tab("Config")
    ui.field("Output of the flow").check()
    ui.connect("numbers", "double")
    ui.connect("double", "total")
    expect(ui.links).to_have_count(2)


def have_wrong_connections_refused(ui):
    ui.hold_link(ui.port("total", "output:output"), ui.port("numbers", "input:input"))
    expect(ui.page.locator(".refusal")).to_contain_text("cycle: total → numbers → double → total")
    ui.page.mouse.up()

    ui.drag_in("Shell command", 520, 70)
    ui.drag_in("Deduplicate", 520, 250)
    ui.hold_link(ui.port("shell_command", "output:exit_code"), ui.port("deduplicate", "input:data_in"))
    expect(ui.page.locator(".refusal")).to_contain_text(
        "'exit_code' gives number, but 'data_in' takes dataframe"
    )
    ui.page.mouse.up()
    expect(ui.links).to_have_count(2)

    ui.button("Undo").click()
    ui.button("Undo").click()
    expect(ui.nodes).to_have_count(3)


def test_a_new_user_draws_deploys_mends_and_approves_a_flow(page, empty_server):
    ui = Designer(page, empty_server).sign_in()
    expect(page.get_by_text("No flows yet")).to_be_visible()
    assert page.url == f"{empty_server.url}/ui/#/flows"
    ui.button("New flow").click()
    ui.field("Name").fill("first")
    ui.confirm("Create flow")

    draw_three_tasks(ui)
    have_wrong_connections_refused(ui)
    ui.drag_in("Approval", 170, 460)
    ui.connect("total", "approval")
    ui.save()

    page.reload()
    expect(ui.nodes).to_have_count(4)
    expect(ui.links).to_have_count(3)
    ui.select("double")
    expect(ui.field("Code")).to_contain_text("n * 2")

    ui.button("Deploy").click()
    ui.field("Version").fill("1.0")
    ui.field("Environment").fill("staging")
    ui.confirm("Deploy")
    expect(page.get_by_text("Deployed version 1.0 to staging")).to_be_visible()

    ui.button("Run").click()
    ui.confirm("Start run")
    ui.expect_run("Failed")
    ui.expect_state("double", "completed")
    ui.expect_state("total", "failed")
    ui.button("Inspect").click()
    expect(ui.panel.locator(".failure")).to_contain_text("KeyError")
    expect(ui.panel.locator(".failure pre")).to_contain_text("sum(inputs['numbers'])")

    page.get_by_role("link", name="Open in designer").click()
    ui.write("Code", TOTAL)
    ui.tab("Last run")
    ui.button("Save and rerun").click()
    plan = ui.dialog.get_by_role("listitem")
    expect(plan.filter(has_text="Reuse").locator("code")).to_have_text(["numbers", "double"])
    ui.confirm("Start rerun")
    ui.expect_run("Waiting")
    expect(ui.node("numbers")).to_contain_text("reused")
    ui.expect_state("approval", "waiting")
    ui.button("Approve").click()
    ui.expect_run("Completed")
    expect(ui.panel.locator(".value")).to_have_text("total 12")

    def command(*arguments):
        return json.loads(empty_server.dagy(*arguments, "--json").stdout)

    waiting = command("run", "first.yaml")
    assert waiting["state"] == "waiting"
    command("signal", waiting["run_id"], "approval", "--value", '{"approved": true}')
    done = empty_server.api.until(waiting["run_id"])  # The server may take the run before the command does.
    assert (done["state"], done["outputs"]) == ("completed", {"total": "total 12"})
