"""A flow can be filled in and mended without writing JSON, YAML or an expression."""

from playwright.sync_api import expect

from tests.browser.designer import task


def test_a_line_replaces_a_parameter_that_the_canvas_shows_and_says_so(ui):
    ui.edit("greeting", {"name": task(), "greet": task(input="${{ params.who }}")}, params={"who": "string"})
    expect(ui.node("greet")).to_contain_text("params.who")
    ui.connect("name", "greet")

    expect(ui.page.get_by_text("The input held ${{ params.who }}")).to_be_visible()
    assert ui.save()["nodes"]["greet"]["inputs"] == {"input": "${{ name.output }}"}


def test_several_nodes_are_dragged_into_a_loop_and_a_cut_node_keeps_its_output(ui):
    nodes = {"a": task(), "b": task(), "c": task(), "each": {"type": "loop", "for_each": [1]}}
    ui.edit("gathering", nodes, outputs={"result": "${{ c.output }}"})
    ui.select("c")
    ui.page.keyboard.press("ControlOrMeta+x")
    ui.page.keyboard.press("ControlOrMeta+v")
    ui.button("Close panel").click()
    ui.select("a")
    ui.node("b").click(modifiers=["Shift"])
    ui.drag_onto("b", ui.node("each").locator(".container-body"))

    saved = ui.save()
    assert list(saved["nodes"]["each"]["nodes"]) == ["a", "b"]
    assert saved["outputs"] == {"result": "${{ c.output }}"}


def test_a_schema_a_list_and_a_rule_are_built_and_variables_are_picked(ui):
    nodes = {
        "order": task("return {'total': 120}"),
        "chat": {"type": "llm_chat", "config": {"api_key": "${{ secrets.KEY }}"}, "when": False},
    }
    ui.store("built", nodes, params={"who": {"default": "Ada"}})
    ui.server.api.run("built")
    ui.open("built")
    ui.select("chat")
    ui.button("Insert a variable into Prompt").click()
    ui.page.get_by_role("button", name="order.output.total 120").click()
    expect(ui.field("Prompt")).to_be_focused()
    ui.page.keyboard.type(" for ${{ params.w")
    ui.page.get_by_role("option", name="params.who").click()

    ui.button("Add field").click()
    ui.field("Name of field field").fill("mood")
    ui.field("Name of field field").press("Enter")
    ui.field("Kind of mood").select_option("One of a few texts")
    ui.write("choice 1 of mood", "glad")
    ui.panel.get_by_text("More settings").click()
    ui.button("Add item to Messages").click()
    ui.field("Role").select_option("user")

    ui.button("Build a rule for Run only when").click()
    ui.field("Variable 1").fill("order.output.total")
    ui.field("Test 1").select_option("is more than")
    ui.field("Value 1").fill("100")
    ui.confirm("Use this rule")

    chat = ui.save()["nodes"]["chat"]
    assert chat["when"] == "${{ order.output.total > 100 }}"
    assert chat["config"]["prompt"] == "${{ order.output.total }} for ${{ params.who }}"
    assert chat["config"]["messages"] == [{"role": "user"}]
    mood = {"type": "string", "enum": ["glad"]}
    assert chat["config"]["schema"] == {"type": "object", "properties": {"mood": mood}, "required": ["mood"]}


def test_an_unknown_type_and_key_are_mended_and_a_renamed_parameter_is_followed(ui):
    pause = {"type": "wiat", "retires": 2, "config": {"seconds": "${{ params.n }}"}}
    ui.edit("mending", {"pause": pause}, params={"n": "number"}, colour="red")
    ui.select("pause")
    ui.field("Node type").select_option("wait")
    ui.field("Name of key retires").fill("retries")
    ui.button("Flow settings").click()
    ui.button("Remove colour").click()
    ui.field("Name of param n").fill("seconds")
    ui.button("Show the file").click()

    expect(ui.field("Flow text")).to_contain_text("seconds: ${{ params.seconds }}")
    expect(ui.page.get_by_text("No problems")).to_be_visible()
    ui.field("Flow text").press("ControlOrMeta+End")
    ui.page.keyboard.insert_text("# Typed here.\n")
    ui.button("Show the canvas").click()
    expect(ui.node("pause")).to_be_visible()
    assert ui.save()["nodes"]["pause"]["retries"] == 2
    assert "# Typed here." in (ui.server.folder / "mending.yaml").read_text()


def test_a_typed_key_is_warned_of_and_moved_to_a_secret_without_a_line_break(ui, server):
    ui.edit("clear", {"chat": {"type": "llm_chat", "config": {"prompt": "Hello"}}})
    ui.select("chat")
    ui.button("Use an expression for API key").click()
    ui.write("API key", "made-up-key")
    ui.panel.get_by_role("button", name="Store as a secret").click()
    ui.field("Value").press("Enter")
    expect(ui.dialog).to_have_count(0)

    ui.store(
        "comparing",
        {"same": task("import dagy; return dagy.context().get_secret('CHAT_API_KEY') == 'made-up-key'")},
        outputs={"same": "${{ same }}"},
    )
    assert ui.server.api.run("comparing")["outputs"] == {"same": True}
    assert ui.save()["nodes"]["chat"]["config"]["api_key"] == "${{ secrets.CHAT_API_KEY }}"
    expect(ui.page.get_by_text("No problems")).to_be_visible()


def test_a_durable_flow_shows_its_code_and_a_parameter_with_few_values_is_a_choice(ui, server):
    source = (
        "import dagy, typing\n@dagy.durable\ndef shipping(by: typing.Literal['air', 'sea']):\n    return by\n"
    )
    server.write("shipping.py", source)
    ui.go("/flows/shipping")
    expect(ui.field("Flow text")).to_contain_text("def shipping")
    expect(ui.button("Show the canvas")).to_have_accessible_description(
        "A durable flow has no graph until it runs."
    )
    ui.button("Run").click()
    ui.field("by").select_option("sea")
    ui.confirm("Start run")
    ui.expect_run("Completed")
    assert server.api.until(server.api.runs(flow="shipping")[0]["run_id"])["outputs"] == {"result": "sea"}


def test_a_node_is_tried_on_the_canvas_and_the_flow_is_exported_as_python(ui):
    nodes = {
        "first": task("return 20"),
        "second": task(input="${{ first }}"),
        "last": task(input="${{ second }}"),
    }
    ui.edit("tried", nodes, params={"who": "string"})
    ui.select("second")
    ui.button("Run up to it").click()
    ui.write("who", "Ada")
    ui.confirm("Start")
    ui.expect_state("first", "completed")

    ui.tab("Code")
    ui.write("Code", "def main(inputs): return inputs['input'] + 1")
    ui.button("Try this node").click()
    expect(ui.panel.locator(".value").first).to_have_text("21")
    expect(ui.node("first")).to_contain_text("reused")
    expect(ui.node("last").locator(".node-run")).to_have_count(0)

    ui.menu("More", "Export")
    ui.field("Format").select_option("Python")
    expect(ui.field("Flow text")).to_contain_text("def tried(who: str):")


def test_a_shared_limit_is_defined_taken_and_renamed(ui):
    ui.edit("limited", {"only": task()})
    ui.button("Flow settings").click()
    ui.button("Add limit").click()
    ui.select("only")
    ui.tab("Config")
    ui.panel.get_by_role("checkbox", name="limit").check()
    ui.button("Close panel").click()
    ui.field("Name of limit limit").fill("warehouse")

    saved = ui.save()
    assert (saved["limits"], saved["nodes"]["only"]["limit"]) == (
        {"warehouse": {"concurrency": 1}},
        "warehouse",
    )
