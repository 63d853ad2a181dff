"""A page belongs to one user of one organisation, and says when the server is away."""

from playwright.sync_api import expect

from tests.browser.designer import Designer, task


def sign_in(ui, token):
    ui.field("Token").fill(token)
    ui.button("Sign in").click()


def editing_with_a_token(page, server, flow):
    made = server.api.ok("POST", "/tokens", {"role": "editor"})
    ui = Designer(page, server)
    ui.store(flow, {"first": task()})
    ui.go(f"/flows/{flow}")
    sign_in(ui, made["token"])
    ui.select("first")
    ui.rename("unsaved")
    return ui, made["id"]


def test_work_outlives_a_revoked_token_but_never_reaches_another_organisation(page, server):
    ui, token_id = editing_with_a_token(page, server, "private")
    server.api.ok("DELETE", f"/tokens/{token_id}")
    ui.look_again()
    expect(page.get_by_text("This tab holds unsaved work")).to_be_visible()
    sign_in(ui, server.token("editor"))
    expect(ui.node("unsaved")).to_be_visible()

    page.context.clear_cookies()
    ui.look_again()
    sign_in(ui, server.token("editor", org="other"))

    expect(page.get_by_text("No flows yet")).to_be_visible()
    assert "private" not in page.content()


def test_a_sign_in_in_another_tab_does_not_carry_this_tabs_flow_away(page, server):
    ui, _ = editing_with_a_token(page, server, "mine")
    page.route("**/session", lambda route: None)  # This tab has not noticed yet.
    page.context.request.post(f"{server.url}/session", data={"token": server.token("editor", org="second")})

    ui.button("Save").click()
    expect(ui.dialog).to_contain_text("belongs to the organisation 'second'")
    page.unroute("**/session")
    ui.look_again()
    ui.button("Discard it, and go on as editor of second").click()
    expect(page.get_by_text("No flows yet")).to_be_visible()


def test_signing_out_asks_about_unsaved_work(page, server):
    ui, _ = editing_with_a_token(page, server, "left")
    ui.button("Sign out").click()
    ui.confirm("Save and leave")

    expect(ui.field("Token")).to_be_visible()
    assert list(ui.stored("left")["nodes"]) == ["unsaved"]


def test_the_page_says_when_the_server_is_away_and_catches_up_when_it_is_back(ui, server):
    ui.store("before", {})
    ui.go("/flows")
    expect(ui.page.get_by_role("link", name="before")).to_be_visible()
    server.kill()
    ui.look_again()
    expect(ui.page.get_by_role("alert")).to_contain_text("The server cannot be reached")

    server.write("after.yaml", "dagy: 1\nname: after\nnodes: {}\n")
    server.start()

    expect(ui.page.get_by_role("link", name="after")).to_be_visible()
    expect(ui.page.get_by_role("alert")).to_have_count(0)
