"""What passes through the canvas comes out as it went in, and is only ever shown as text."""

import difflib
import math
import shutil

from playwright.sync_api import expect

import dagy
from tests.browser.designer import Designer
from tests.support.examples import EXAMPLES

STORE = ".dagy/dagy.db"
COMMENTED = """\
# Kept in Git.
dagy: 1
name: commented
nodes:
  # Its package is not installed.
  fetch:
    type: acme_fetch   # on purpose
    config: {region: 'eu', depth: 1.10}
  each:
    type: loop
    for_each: ${{ fetch.rows }}
    nodes:
      twice:
        type: task
        inputs:
          input: ${{ item }}
        config:
          code: |
            def main(inputs):  # doubles
                return inputs["input"] * 2
    outputs:
      values: ${{ twice.output }}
ui:
  positions:
    fetch: {x: 60, y: 0}
    each: {x: 0, y: 140}
"""

NUMBERS = """\
dagy: 1
name: numbers
nodes:
  echo:
    type: task
    inputs:
      input: [.nan, .inf, 9007199254740993, 1180591620717411303424]
    config:
      code: |
        def main(inputs):
            return inputs["input"]
  gate:
    type: approval
    after: [echo]
  again:
    type: merge
    after: [gate]
    inputs:
      data_in: ${{ echo.output }}
outputs:
  values: ${{ again.data_out }}
"""

STRINGS = ["10:30", "NO", "on", "007", "1.10", "2027-01-01"]
PYTHON_FLOW = f"""\
import dagy

@dagy.flow
def spellings():
    echo = dagy.node("task", code="def main(inputs):\\n    return inputs")
    return echo(**{ {f"text_{index}": text for index, text in enumerate(STRINGS)}!r})
"""

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


def changed_lines(before, after):
    return [line for line in difflib.ndiff(before.splitlines(), after.splitlines()) if line[0] in "+-"]


def test_moving_a_node_changes_only_its_position_and_a_stale_tab_gets_a_conflict(ui, server):
    file = server.folder / "commented.yaml"
    file.write_text(COMMENTED)
    other = Designer(ui.page.context.new_page(), server)
    other.open("commented")
    other.move("each", -40, 0)
    ui.open("commented")
    expect(ui.node("fetch")).to_contain_text("Unknown type: acme_fetch")
    expect(ui.links).to_have_count(3)

    ui.move("fetch", 120, 0)
    ui.save()

    saved = file.read_text()
    removed, added = changed_lines(COMMENTED, saved)
    assert removed == "-     fetch: {x: 60, y: 0}"
    assert added.startswith("+     fetch: {x: ")

    assert other.try_save().status == 412
    expect(other.dialog).to_contain_text("The file has changed")
    assert file.read_text() == saved
    other.confirm("Discard mine and reload")
    expect(other.page.locator(".save-state")).to_have_text("Saved")
    other.save()
    assert file.read_text() == saved


def test_unusual_numbers_keep_every_digit_through_a_save_a_run_and_a_restart(page, empty_server):
    file = empty_server.folder / "numbers.yaml"
    file.write_text(NUMBERS)
    ui = Designer(page, empty_server).sign_in()
    ui.open("numbers")
    ui.select("echo")
    ui.tab("Config")
    ui.button("Add input").click()
    ui.button("input_2: read as text").click()
    ui.write("input_2", "18446744073709551617")
    ui.save()
    assert changed_lines(NUMBERS, file.read_text()) == ["+       input_2: 18446744073709551617"]

    ui.button("Run").click()
    ui.expect_run("Waiting")
    empty_server.kill()
    empty_server.start()
    page.reload()
    ui.button("Approve").click()
    ui.expect_run("Completed")

    for shown in ("NaN", "Infinity", "9007199254740993", str(2**70)):
        expect(ui.panel.locator(".value")).to_contain_text(shown)
    nan, *others = dagy.get_run(ui.run_id, store=empty_server.folder / STORE).outputs["values"]
    assert math.isnan(nan)
    assert others == [math.inf, 9007199254740993, 2**70]


def test_strings_that_look_like_other_types_go_from_python_through_the_canvas_to_a_run(ui, server):
    (server.folder / "spellings.py").write_text(PYTHON_FLOW)
    ui.open("spellings")
    expect(ui.page.get_by_text("Read-only")).to_be_visible()
    expect(ui.button("Add Task")).to_have_count(0)
    ui.button("Save as YAML").click()
    ui.confirm("Create flow")
    expect(ui.page.get_by_role("heading", name="spellings-copy")).to_be_visible()

    ui.select("task")
    ui.tab("Config")
    for index, text in enumerate(STRINGS):
        expect(ui.field(f"text_{index}")).to_have_text(text)
        ui.write(f"text_{index}", STRINGS[-1 - index])
    ui.save()
    ui.button("Run").click()
    ui.expect_run("Completed")

    assert (
        list(dagy.get_run(ui.run_id, store=server.folder / STORE).outputs["result"].values()) == STRINGS[::-1]
    )


def test_every_example_survives_open_and_save_byte_for_byte(page, empty_server):
    shutil.copytree(
        EXAMPLES, empty_server.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("out", ".*")
    )
    files = {file.relative_to(EXAMPLES).as_posix() for file in EXAMPLES.glob("*/*.yaml")}
    names = {flow["file"]: flow["name"] for flow in empty_server.api.ok("GET", "/flows")["items"]}
    assert files
    ui = Designer(page, empty_server).sign_in()

    for file in sorted(files):
        ui.open(names[file])
        expect(ui.nodes.first).to_be_visible()
        ui.save()
        assert (empty_server.folder / file).read_bytes() == (EXAMPLES / file).read_bytes(), file


def test_markup_in_a_name_a_log_an_error_or_an_output_is_text(ui):
    code = f"def main(inputs):\n    print({MARKUP!r})\n    return [{{{MARKUP!r}: {MARKUP!r}}}]\n"
    nodes = {
        "rows": {"type": "task", "config": {"code": code}},
        "ask": {"type": "approval", "after": ["rows"], "config": {"message": MARKUP}},
        "fail": {
            "type": "task",
            "after": ["ask"],
            "config": {"code": f"def main(_): raise ValueError({MARKUP!r})"},
        },
    }
    params = {"note": {"type": "string", "default": MARKUP, "description": MARKUP}}
    ui.store("markup", nodes, description=MARKUP, params=params)
    ui.store("markup-type", {"odd": {"type": MARKUP}})

    def shown_as_text(place):
        expect(place).to_contain_text(MARKUP)
        expect(ui.page.locator("img[src=x], b:not(.count)")).to_have_count(0)

    ui.open("markup-type")
    shown_as_text(ui.node("odd"))
    ui.go("/flows")
    shown_as_text(ui.page.get_by_role("table"))
    ui.button("Run markup").click()
    shown_as_text(ui.dialog)
    ui.confirm("Start run")
    shown_as_text(ui.page.locator(".banners"))
    ui.select("rows")
    shown_as_text(ui.panel.locator("th"))
    shown_as_text(ui.panel.locator("td"))
    ui.tab("Logs")
    shown_as_text(ui.page.get_by_role("log"))
    ui.button("Approve").click()
    ui.expect_run("Failed")
    shown_as_text(ui.page.locator(".banners"))
