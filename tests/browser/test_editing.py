"""The designer's controls, each judged by what it leaves in the flow's file."""

import json

from playwright.sync_api import expect

from tests.browser.designer import task
from tests.support.examples import edit

LABELS = "controls => controls.map((control) => control.ariaLabel)"
PAIR = {"first": task("return 1"), "second": task("return 2", input="${{ first.output }}")}


def test_a_connection_dropped_on_open_space_or_on_a_node_finds_its_port(ui):
    ui.edit("dropping", {"shell": {"type": "shell_command", "config": {"command": "true"}}, "last": task()})
    ui.port("shell", "output:exit_code").hover()
    expect(ui.page.get_by_role("tooltip")).to_contain_text("number")

    ui.drop_link(ui.port("shell", "output:exit_code"), 0, 150)
    expect(ui.dialog.get_by_role("button", name="Wait")).to_be_visible()
    expect(ui.dialog.get_by_role("button", name="Deduplicate")).to_have_count(0)
    ui.page.keyboard.type("merge\n")
    ui.hold_link(ui.port("merge", "output:data_out"), ui.node("last"))
    ui.page.mouse.up()

    nodes = ui.save()["nodes"]
    assert nodes["merge"] == {"type": "merge", "inputs": {"data_in": "${{ shell.exit_code }}"}}
    assert nodes["last"]["inputs"] == {"input": "${{ merge.data_out }}"}


def test_a_loop_is_built_on_the_canvas_and_runs(ui):
    ui.edit("looping", {"items": task("return [1, 2]")})
    ui.drag_in("Loop", 300, 480)
    ui.button("Fit to view").click()
    ui.connect("items", "loop", target_port="items:for_each")
    ui.double_click(ui.node("loop").locator(".container-body"))
    expect(ui.page.locator("input:focus")).to_be_visible()
    ui.page.keyboard.press("Enter")
    ui.connect("loop", "loop/task", source_port="variable:item")
    ui.connect("loop/task", "loop", target_port="result:+")

    ui.button("Run").click()
    ui.expect_run("Completed")
    ui.select("loop")
    assert json.loads(ui.panel.locator(".value").first.inner_text()) == [1, 2]


def test_shortcuts_copy_paste_delete_undo_and_redo(ui):
    ui.edit("shortcuts", PAIR)
    ui.select("first")
    for keys, count in (("a", 2), ("c", 2), ("v", 4), ("z", 2), ("Shift+z", 4)):
        ui.page.keyboard.press(f"ControlOrMeta+{keys}")
        expect(ui.nodes).to_have_count(count)
    ui.page.keyboard.press("Escape")
    ui.node("first").focus()
    ui.page.keyboard.press("Enter")
    ui.page.keyboard.press("Delete")

    nodes = ui.save()["nodes"]
    assert sorted(nodes) == ["first_2", "second", "second_2"]
    assert "inputs" not in nodes["second"]
    assert nodes["second_2"]["inputs"] == {"input": "${{ first_2.output }}"}
    ui.button("Lay out automatically").click()
    assert "ui" not in ui.save()


def test_the_panels_edit_parameters_cases_order_and_connections(ui):
    ui.edit("panels", {"first": task()})
    ui.button("Flow settings").click()
    ui.button("Add param").click()
    ui.field("Type of param").select_option("integer")
    ui.write("Default of param", "5")
    ui.select("first")
    ui.button("Add Branch").click()
    ui.menu("Connect data_in", "first.output")
    ui.button("Add case").click()
    ui.field("Condition of case 2").click()
    ui.page.keyboard.press("Control+a")
    ui.page.keyboard.press("Backspace")
    ui.page.keyboard.type("${{ par")
    ui.page.get_by_role("option", name="params.param").click()
    ui.button("Test case 2 earlier").click()
    ui.button("Remove case 2").click()
    ui.button("Duplicate").click()
    ui.panel.get_by_text("Conditions").click()
    ui.menu("Connect after", "branch.else")
    ui.page.get_by_label("data link from first to branch_2").press("Enter")
    ui.button("Remove connection").press("Enter")

    saved = ui.save()
    branch = {"type": "branch", "config": {"cases": [{"when": "${{ params.param }}", "port": "then_2"}]}}
    assert saved["params"] == {"param": {"type": "integer", "default": 5}}
    assert saved["nodes"]["branch"] == branch | {"inputs": {"data_in": "${{ first.output }}"}}
    assert saved["nodes"]["branch_2"] == branch | {"after": ["branch.else"]}


def test_a_problem_leads_to_its_node_and_a_wrong_value_is_not_saved(ui):
    ui.edit("problems", {"load": {"type": "file_read"}})
    ui.button("Run").click()
    ui.page.get_by_role("button", name="is required").click()
    ui.write("Path", "rows.csv")
    expect(ui.page.get_by_text("No problems")).to_be_visible()

    ui.write("Retries", "11")
    expect(ui.panel).to_contain_text("Enter a number from 0 to 10.")
    ui.button("Save").click()
    expect(ui.page.get_by_text("Correct “Retries” first.")).to_be_visible()
    ui.write("Retries", "3")

    assert ui.save()["nodes"]["load"] == {"type": "file_read", "config": {"path": "rows.csv"}, "retries": 3}


def test_leaving_with_unsaved_work_asks_first(ui):
    ui.edit("leaving", PAIR)
    ui.select("first")
    ui.rename("start")
    ui.go("/runs")
    ui.confirm("Cancel")
    expect(ui.node("start")).to_be_visible()

    ui.page.get_by_role("link", name="Secrets").click()
    ui.confirm("Save and leave")

    expect(ui.page.get_by_role("heading", name="Secrets", exact=True)).to_be_visible()
    assert ui.stored("leaving")["nodes"]["second"]["inputs"] == {"input": "${{ start.output }}"}


def test_a_flowgram_document_is_imported_run_and_exported(ui, server):
    schema = {"type": "object", "properties": {"word": {"type": "string", "default": "hello"}}}
    values = {"word": {"type": "ref", "content": ["start_0", "word"]}}
    document = {
        "nodes": [
            {"id": "start_0", "type": "start", "meta": {}, "data": {"outputs": schema}},
            {"id": "end_0", "type": "end", "meta": {}, "data": {"inputs": schema, "inputsValues": values}},
        ],
        "edges": [{"sourceNodeID": "start_0", "targetNodeID": "end_0"}],
    }
    ui.go("/flows")
    ui.button("Import").click()
    upload = {"name": "drawn.json", "mimeType": "application/json", "buffer": json.dumps(document).encode()}
    ui.field("Flow file").set_input_files(upload)
    ui.confirm("Import")
    ui.field("Name").fill("imported")
    ui.confirm("Create flow")

    ui.menu("More", "Export")
    with ui.page.expect_download() as download:
        ui.confirm("Download")
    assert download.value.path().read_text() == (server.folder / "imported.yaml").read_text()
    ui.confirm("Cancel")
    ui.button("Run").click()
    ui.write("word", "goodbye")
    ui.confirm("Start run")
    ui.expect_run("Completed")
    expect(ui.panel.locator(".value").first).to_have_text("goodbye")


def test_a_file_that_cannot_be_parsed_is_mended_as_text(ui, server):
    (server.folder / "broken.yaml").write_text("dagy: 1\nname: broken\nnodes: [\n")
    ui.go("/flows/broken")
    expect(ui.page.get_by_role("alert")).to_contain_text("cannot be drawn")

    ui.write("Flow text", "dagy: 1\nname: broken\nnodes: {gate: {type: approval}}\n")
    ui.button("Save").click()

    expect(ui.node("gate")).to_be_visible()


def test_the_canvas_follows_an_edit_made_in_a_text_editor(ui, server):
    ui.edit("followed", PAIR)
    edit(server.folder / "followed.yaml", "second:", "last:")

    ui.look_again()

    expect(ui.node("last")).to_be_visible()


def test_without_the_registry_a_task_is_still_offered(ui):
    ui.page.route("**/nodes/registry", lambda route: route.abort())
    ui.edit("alone", {})
    expect(ui.page.locator(".library-entry")).to_have_count(1)
    ui.button("Add a Task").click()
    assert ui.save()["nodes"]["task"]["type"] == "task"

    ui.page.unroute("**/nodes/registry")
    ui.button("Try again").click()
    expect(ui.button("Add Loop")).to_be_visible()


def test_every_setting_of_every_built_in_node_has_a_control(ui, server):
    definitions = server.api.get("/nodes/registry/builtin").json()["items"]
    definitions = [
        definition for definition in definitions if definition["node_type"] not in ("task", "branch")
    ]
    ui.edit("catalogue", {entry["node_type"]: {"type": entry["node_type"]} for entry in definitions})
    ui.button("Fit to view").click()
    controls = ui.panel.locator("select, [contenteditable=true]")

    for definition in definitions:
        ui.node(definition["node_type"]).press("Enter")
        expect(ui.field("Node id")).to_have_value(definition["node_type"])
        labels = set(controls.evaluate_all(LABELS))
        for other_tab in ui.panel.get_by_role("tab", selected=False).all():
            other_tab.press("Enter")
            labels.update(controls.evaluate_all(LABELS))
        assert {field["label"] for field in definition["config_schema"]} <= labels, definition["node_type"]
