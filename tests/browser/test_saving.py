"""The page never calls something saved that is not, and loses nothing that was typed."""

from playwright.sync_api import expect

from tests.browser.designer import Designer, task
from tests.support.examples import edit

NOTED = """\
# The whole flow.
name: NAME
nodes:
  # About first.
  first:
    type: task
    config: {code: "def main(inputs): return 'old'"}  # beside its code

  # About each.
  each:
    type: loop
    for_each: [1]
    nodes: {}
outputs:
  result: ${{ first.output }}
"""


def opened(ui, name):
    file = ui.server.write(f"{name}/flow.yaml", NOTED.replace("NAME", name))
    ui.open(name)
    return file


def test_the_page_follows_a_file_that_is_put_back_and_runs_what_it_shows(ui):
    file = opened(ui, "reverted")
    before = file.read_text()
    ui.select("first")
    ui.write("Code", "def main(inputs): return 'new'")
    ui.save()

    file.write_text(before)
    ui.look_again()
    expect(ui.field("Code")).to_contain_text("'old'")
    ui.button("Run").click()
    ui.expect_run("Completed")
    expect(ui.panel.locator(".value")).to_have_text("old")

    ui.page.go_back()
    ui.button("Undo").click()
    expect(ui.field("Code")).to_contain_text("'new'")
    ui.expect_file("Unsaved changes")


def test_a_deleted_or_broken_file_is_not_called_saved(ui):
    file = opened(ui, "vanishing")
    before = file.read_text()
    file.unlink()
    ui.look_again()
    ui.expect_file("File deleted")
    expect(ui.page.get_by_text("No problems")).to_have_count(0)
    ui.button("Run").click()
    ui.confirm("Write the file again")
    ui.expect_file("Saved")
    assert file.read_text() == before

    file.write_text(before + "[")
    ui.look_again()
    ui.expect_file("File broken")
    expect(ui.field("Validation")).to_contain_text("not valid YAML")
    ui.write("Flow text", before)
    ui.page.get_by_role("link", name="Secrets").click()
    ui.confirm("Save and leave")
    expect(ui.page.get_by_role("heading", name="Secrets", exact=True)).to_be_visible()
    assert file.read_text() == before


def test_overwriting_a_renamed_or_broken_file_writes_that_file_with_its_comments(ui, server):
    file = opened(ui, "contested")
    before = file.read_text()
    for node_id, spoil in (("second", "name: taken"), ("third", "name: [")):
        ui.nodes.first.locator(".node-head").click()
        ui.rename(node_id)
        edit(file, "name: contested", spoil)
        ui.button("Save").click()
        ui.confirm("Overwrite the file")
        ui.expect_file("Saved")
        assert file.read_text() == before.replace("first:", f"{node_id}:").replace("{ first", f"{{ {node_id}")
    assert not list(server.folder.glob("contested*.yaml"))


def test_comments_go_with_a_node_that_is_renamed_changed_and_dragged_into_a_loop(ui):
    file = opened(ui, "dragged")
    ui.select("first")
    ui.rename("inner")
    ui.write("Code", "def main(inputs): return 1")
    ui.button("Close panel").click()
    ui.drag_onto("inner", ui.node("each").locator(".container-body"))
    ui.save()

    assert "    nodes:\n      # About first.\n      inner:\n        type: task\n" in file.read_text()
    assert 'return 1"}  # beside its code' in file.read_text()


def test_an_import_keeps_comments_and_order_and_can_be_left_by_keyboard(ui, server):
    text = NOTED.replace("NAME", "brought") + "  by_year: {b: 0, 2027: 1, 2026: 2}\n"
    ui.go("/flows")
    ui.button("Import").click()
    ui.write("Flow text", text)
    ui.page.keyboard.press("Tab")
    expect(ui.button("Cancel")).to_be_focused()
    ui.confirm("Import")
    ui.confirm("Create flow")

    expect(ui.node("first")).to_be_visible()
    assert (server.folder / "brought.yaml").read_text() == text


def test_what_is_no_value_yet_stays_with_its_field_and_is_never_saved_in_part(ui):
    ui.edit("typing", {"first": task() | {"retries": 3}, "second": task()})
    ui.select("first")
    ui.tab("Config")
    ui.field("Retries").press("ControlOrMeta+a")
    ui.field("Retries").press_sequentially("15")
    ui.field("Timeout").press_sequentially("2,5")
    ui.field("Node id").fill("second")
    ui.select("second")
    expect(ui.field("Node id")).to_have_value("second")
    expect(ui.field("Retries")).to_have_text("0")  # its placeholder
    ui.expect_file("Unsaved changes")

    ui.button("Save").click()
    expect(ui.field("Retries")).to_have_text("15")
    expect(ui.field("Timeout")).to_have_text("2,5")
    ui.page.get_by_role("button", name="3 errors").click()
    for _ in range(3):
        ui.button("Discard what was typed").first.click()
    assert ui.save()["nodes"] == {"first": task() | {"retries": 3}, "second": task()}


def test_run_is_heard_during_a_save_and_after_a_rename(ui):
    ui.edit("hasty", {"only": task()})
    held = []
    ui.page.route("**/flows/text", lambda route: held.append(route), times=1)
    ui.button("Flow settings").click()
    ui.field("Name").fill("hastier")
    with ui.page.expect_request("**/flows/text"):
        ui.button("Save").click()
    ui.button("Run").click()
    held[0].continue_()

    ui.expect_run("Completed")
    ui.page.go_back()
    expect(ui.page.get_by_role("heading", name="hastier")).to_be_visible()


def test_a_viewer_is_not_shown_a_broken_file(page, server):
    server.write("leaky.yaml", "nodes:\n  a: {type: llm_chat, config: {api_key: written-key}\n")
    page.request.post(f"{server.url}/session", data={"token": server.token("viewer")})
    Designer(page, server).go("/flows/leaky")

    expect(page.get_by_text("An editor can see and mend it")).to_be_visible()
    assert "written-key" not in page.content()
