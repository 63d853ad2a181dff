"""Who may do what: every route is walked, so a new one cannot be left out."""

import json
import re

import pytest
from fastapi.routing import iter_route_contexts

from dagy.server.access.bodies import parse_json
from dagy.server.app import Api
from dagy.server.errors import Refusal
from dagy.server.limits import MAX_BODY_BYTES, MAX_BODY_VALUES
from tests.server.kit import APPROVAL, DOUBLE, fields, saved, unique
from tests.support.server import TOKEN, Server

ROLES = ["viewer", "runner", "editor", "admin"]
PUBLIC = {
    *(("GET", path) for path in ("/", "/health", "/info", "/signin", "/ui", "/ui/{file}")),
    ("HEAD", "/ui/{file}"),
    ("POST", "/session"),
    ("POST", "/hooks/{org}/{environment}/{flow}"),
}
RUNNERS = r".*/(runs|cancel|signal|messages|rerun|rerun/preview|backfill)|/runs/.*/resume"


def route_table():
    routes = iter_route_contexts(Api().routes)
    return sorted((method, route.path_format) for route in routes for method in route.methods)


def least_role(method, path):
    if path.startswith("/tokens"):
        return "admin"
    if method in ("GET", "HEAD") or path in ("/session", "/nodes/validate-connection", "/mcp"):
        return "viewer"
    return "runner" if re.fullmatch(RUNNERS, path) else "editor"


def filled(path, **values):
    return re.sub(r"\{(\w+)\}", lambda found: values.get(found[1], "nothing"), path)


def test_every_route_but_the_public_ones_needs_a_token(server):
    routes = route_table()
    assert len(routes) > 60
    assert ("GET", "/openapi.json") in routes
    for client in (server.client(), server.client("not-a-token")):
        open_ = {(m, path) for m, path in routes if client.request(m, filled(path)).status_code != 401}
        assert open_ == PUBLIC - {("POST", "/hooks/{org}/{environment}/{flow}")}  # which wants a signature


def test_each_route_needs_its_role(server):
    clients = {role: server.client(server.token(role, "walkers")) for role in ROLES}
    for method, path in set(route_table()) - PUBLIC:
        allowed = [role for role in ROLES if clients[role].request(method, filled(path)).status_code != 403]
        assert allowed == ROLES[ROLES.index(least_role(method, path)) :], (method, path)


def test_no_route_shows_or_changes_what_another_organisation_has(server):
    owner, stranger = (server.client(server.token("admin", org)) for org in ("owner", "stranger"))
    word = unique("private")
    server.write("_orgs/owner/steps.py", "def double(x):\n    return x * 2\n")
    owner.save(word, APPROVAL + "triggers: [{type: schedule, cron: '0 0 1 1 *'}]")
    owner.ok("POST", "/nodes/registry", {"node_type": word, "label": word})
    owner.ok("PUT", f"/secrets/{word}", {"value": "hidden"})
    owner.ok("PUT", f"/state/{word}/mark", {"value": 1})
    ids = {
        "name": word,
        "flow": word,
        "key": "mark",
        "node_type": word,
        "environment": "default",
        "deployment_id": owner.ok("POST", f"/flows/{word}/deploy")["id"],
        "run_id": owner.run(word)["run_id"],
        "schedule_id": owner.ok("GET", "/schedules")["items"][0]["id"],
        "token_id": owner.ok("POST", "/tokens", {"role": "viewer", "name": word})["id"],
    }
    query = {"q": "", "path": "gate", "port": "shipped", "taskID": ids["run_id"], "cron": "* * * * *"}
    bodies = {
        "/runs/{run_id}/signal": {"node_path": "gate", "value": {"approved": True}},
        "/schedules/{schedule_id}/backfill": {"start": "2020-01-01T00:00:00", "end": "2020-01-02T00:00:00"},
        "/runs/{run_id}/messages": {"topic": "news", "value": 1},
        "/flows/{name}/trials": {"node": "gate"},
        "/api/task/cancel": {"taskID": ids["run_id"]},
    }
    lists = ["/flows", "/runs", "/schedules", "/secrets", "/tokens", "/nodes/registry/custom", "/state"]
    before = [owner.ok("GET", path) for path in lists]
    assert all(word in json.dumps(listed) for listed in before)
    assert word in owner.get("/metrics").text

    for method, path in sorted(set(route_table()) - PUBLIC):
        if method == "PUT" and path in ("/flows/{name}", "/secrets/{name}", "/state/{flow}/{key}"):
            continue  # These make the caller's own, under the same name.
        for client in (stranger, server.client(server.token("admin"))):
            body = bodies.get(path, {}) if method in ("POST", "PUT") else None
            params = query if method == "GET" else {}
            response = client.request(method, filled(path, **ids), params=params, json=body)
            if "{" in path:
                assert response.status_code == 404, (method, path, response.text)
            elif response.is_success:
                assert word not in response.text and ids["run_id"] not in response.text, (method, path)

    stranger.save(word, "nodes: {}\noutputs: {mine: 1}")
    stranger.ok("PUT", f"/secrets/{word}", {"value": "another"})
    stranger.ok("PUT", f"/state/{word}/mark", {"value": 2})
    stranger.ok("POST", "/nodes/registry", {"node_type": word, "label": "Another"})
    assert stranger.run(word)["outputs"] == {"mine": 1}
    assert [owner.ok("GET", path) for path in lists] == before


def test_only_the_servers_own_token_may_choose_an_organisation(server, api):
    member = server.client(server.token("admin", "acme"))
    assert member.get("/session", headers={"X-Org-Id": "acme"}).json()["org"] == "acme"
    assert member.get("/session", headers={"X-Org-Id": "default"}).status_code == 403
    assert member.get("/session?org_id=default").status_code == 403
    assert server.client(server.token("admin")).get("/session?org_id=acme").status_code == 403
    assert api.ok("GET", "/session?org_id=acme")["org"] == "acme"
    assert fields(api.get("/session?org_id=../x")) == ["org_id"]


def test_the_link_signs_a_browser_in_and_holds_no_token(server):
    browser = server.client()
    assert TOKEN not in server.log
    assert "set-cookie" not in browser.get("/signin?code=outdated").headers
    response = browser.get(server.link)
    assert response.headers["location"] == "ui/"
    assert {"httponly", "samesite=strict"} <= set(response.headers["set-cookie"].lower().split("; "))
    assert browser.ok("GET", "/session")["role"] == "admin"
    assert browser.get("/session", headers={"Sec-Fetch-Site": "same-site"}).status_code == 403

    kept = dict(browser.cookies)
    browser.ok("DELETE", "/session")
    browser.cookies.update(kept)
    assert browser.get("/session").status_code == 401


def test_a_token_from_the_command_line_is_stored_hashed_and_can_be_revoked(server):
    token = server.dagy("token", "create", "--org", "cli", "--role", "runner", "--name", "ci").stdout.strip()
    client, browser = server.client(token), server.client()
    assert browser.ok("POST", "/session", {"token": token}) | {"role": "runner"} == client.ok(
        "GET", "/session"
    )
    stored = b"".join(file.read_bytes() for file in (server.folder / ".dagy").glob("dagy.db*"))
    assert token.encode() not in stored

    [listed] = json.loads(server.dagy("token", "list", "--org", "cli", "--json").stdout)
    assert server.dagy("token", "revoke", listed["id"]).returncode == 0
    assert client.get("/session").status_code == browser.get("/session").status_code == 401


@pytest.mark.parametrize(("header", "value"), [("Host", "flows.example"), ("Origin", "http://other.example")])
def test_a_foreign_host_or_origin_is_refused(api, header, value):
    response = api.get("/flows", headers={header: value})
    assert (response.status_code, fields(response)) == (403, [header])


def test_a_server_makes_its_own_token_and_trusts_only_the_names_and_origin_that_it_is_given(folder):
    editor = {"Origin": "http://localhost:3000"}
    options = "--allow-host", "Flows.Example:8443", "--editor-origin", "http://localhost:3000/"
    with Server(folder, *options, env={"DAGY_TOKEN": ""}) as server:
        file, anyone = folder / ".dagy" / "token", server.client()
        assert file.stat().st_mode & 0o077 == 0
        assert server.client(file.read_text()).get("/runs", headers={"Host": "flows.example"}).is_success

        preflight = anyone.options(
            "/api/task/run", headers=editor | {"Access-Control-Request-Headers": "x-a"}
        )
        assert (preflight.status_code, preflight.headers["access-control-allow-headers"]) == (204, "x-a")
        assert preflight.headers["access-control-allow-origin"] == editor["Origin"]
        assert anyone.post("/api/task/run", headers=editor, json={}).status_code == 400
        assert anyone.post("/api/task/run", json={}).status_code == 401
        assert anyone.post("/api/task/run", headers={"Origin": "http://localhost:3001"}).status_code == 403
        assert anyone.get("/flows", headers=editor).status_code == 403

        second = server.dagy("serve", "--port", str(server.port))
        assert second.returncode == 2
        assert "Choose another --port" in second.stderr


def test_oversized_and_overnested_bodies_are_refused(api):
    headers = {"Content-Type": "application/json"}
    assert (
        api.post("/flows/validate", content=b" " * (MAX_BODY_BYTES + 1), headers=headers).status_code == 413
    )
    chunks = (b" " * 2**20 for _ in range(17))
    assert api.post("/flows/validate", content=chunks, headers=headers).status_code == 413
    deep = api.post("/flows/validate", content="[" * 100_000, headers=headers)
    assert (deep.status_code, deep.json()["message"]) == (422, "The body nests deeper than 200 levels.")


@pytest.mark.parametrize("item", [b"[ ]", b"{}", b"0", rb'"[,\\\",{"'])
def test_a_body_may_hold_just_the_stated_number_of_values(item):
    assert len(parse_json(b"[%s]" % b",".join([item] * (MAX_BODY_VALUES - 1)))) == MAX_BODY_VALUES - 1
    with pytest.raises(Refusal, match="1,000,000 values"):
        parse_json(b"[%s]" % b",".join([item] * MAX_BODY_VALUES))


def test_too_many_values_are_refused_wherever_they_would_be_parsed(api):
    many = f"[{'[],' * MAX_BODY_VALUES}[]]"
    answers = [
        api.post("/flows/any/runs", content=many, headers={"Content-Type": "application/json"}),
        api.post("/flows/validate", content="- []\n" * MAX_BODY_VALUES),
        api.post("/flows/import", json={"text": many}),
        api.post("/api/task/run", json={"schema": json.dumps({"default": many}), "inputs": {}}),
    ]
    assert [(answer.status_code, *fields(answer)) for answer in answers] == [
        (413, field) for field in ("body", "body", "text", "schema")
    ]


def test_a_runner_cannot_point_a_path_parameter_outside_the_served_folder(server, api):
    name = saved(api, "params: {file: path}\nnodes: {}\noutputs: {file: '${{ params.file }}'}")
    runner = server.client(server.token("runner"))
    assert runner.run(name, {"file": "in/a.csv"})["outputs"] == {"file": str(server.folder / "in/a.csv")}
    tagged = {"$dagy": "path", "value": str(server.folder.parent)}
    for path in ("../a.csv", ".dagy/key", "_orgs/acme/a.yaml", str(server.folder.parent), tagged):
        response = runner.post(f"/flows/{name}/runs", json={"params": {"file": path}})
        assert (response.status_code, fields(response)) == (403, ["params.file"])
    assert api.run(name, {"file": "../a.csv"})["state"] == "completed"


def test_a_packed_value_is_never_opened(api):
    name = saved(api, DOUBLE)
    response = api.post(f"/flows/{name}/runs", json={"params": {"x": [{"$dagy": "packed", "value": "AQ=="}]}})
    assert (response.status_code, fields(response)) == (422, ["params.x"])


def test_the_designers_files_stay_inside_their_folder(server):
    anyone = server.client()
    assert anyone.get("/").headers["location"] == "ui/"
    assert anyone.get("/ui/%2e%2e/app.py").status_code == 404
