"""Events, logs, previews and downloads."""

import csv
import io
import json
from itertools import takewhile
from urllib.parse import quote

import pyarrow.parquet
import pytest

from tests.server.kit import GATED, fields, saved, unique
from tests.support.server import eventually

PROGRAM = """
import pathlib, dagy, pyarrow

class Trap:
    def __init__(self, file):
        self.file = file
    def __reduce__(self):
        return pathlib.Path.touch, (pathlib.Path(self.file),)

def trap(file):
    return Trap(file)

def table():
    return pyarrow.table({"n": range(-1, 11_999), "text": ["=SUM(A1)", 'a,"b"', None] * 4_000})

def blob():
    return bytes(range(256)) * 20_000

def flaky(x):
    print("try", x)
    if x == 2 and dagy.context().attempt == 1 or x == 3:
        raise ValueError(f"no {x}")
    return x

def leak(key):
    import logging, subprocess
    print("using", key)
    logging.info("logged %s", key)
    subprocess.run(["echo", "a subprocess has", key])
    return {"url": f"https://api.example/?key={key}"}

def fail(key):
    raise RuntimeError(f"refused {key}")
"""


@pytest.fixture(scope="module", autouse=True)
def program(server):
    server.write("program.py", PROGRAM)


def test_the_event_stream_follows_a_run_and_continues_without_a_gap(api, marks):
    run_id = api.start(saved(api, GATED), marks.params)
    before = list(takewhile(lambda event: event[2].get("path") != "held", api.events(run_id)))
    following = api.events(run_id, headers={"Last-Event-ID": str(before[-1][0])})
    after = [next(following)]
    marks.open_gate()
    after += following

    assert before + after == list(api.events(run_id))
    assert [number for number, _, _ in before + after[:-1]] == list(range(1, len(before + after)))
    assert [(data["path"], data["state"]) for _, kind, data in before + after if kind == "node"] == [
        (path, state) for path in ("first", "held", "last") for state in ("running", "completed")
    ]
    assert after[-1][1:] == ("end", {"state": "completed"})
    assert api.get(f"/runs/{run_id}/events").text.count(f"id: {after[-2][0]}\n") == 1


def test_a_long_run_is_streamed_and_listed_whole(api):
    text = "nodes: {each: {call: 'steps:double', for_each: '${{ range(1500) }}', inputs: {x: '${{ item }}'}}}"
    run_id = api.start(saved(api, text))
    done = [
        data["path"]
        for _, kind, data in api.events(run_id)
        if kind == "node" and data["state"] == "completed"
    ]
    assert len(done) == len(set(done)) == 1501

    lines, page = [], {"next": 0}
    while page["next"] is not None:
        page = api.ok("GET", f"/runs/{run_id}/logs", params={"after": page["next"], "limit": 400})
        lines += [line["message"] for line in page["items"]]
    assert sorted(lines) == sorted(f"doubling {n}" for n in range(1500))
    last = api.ok("GET", f"/runs/{run_id}/nodes", params={"node": "each", "offset": 1400})
    assert (last["total"], len(last["items"])) == (1500, 100)


def test_each_item_shows_its_inputs_attempts_and_logs(api):
    name = saved(
        api,
        """
        nodes:
          each:
            call: program:flaky
            for_each: [1, 2, 3]
            inputs: {x: "${{ item }}"}
            retries: 1
            retry_delay_seconds: 0
            keep_going: true
          never: {call: "steps:double", inputs: {x: 1}, when: false}
        """,
    )
    path = f"/runs/{api.run(name)['run_id']}"
    totals = api.ok("GET", f"{path}/details")["nodes"]
    assert (totals["each"]["state"], totals["each"]["counts"]) == ("completed", {"completed": 2, "failed": 1})
    assert totals["never"]["state"] == "skipped"
    assert [node["path"] for node in api.ok("GET", f"{path}/nodes?state=failed")["items"]] == ["each[2]"]

    item = api.ok("GET", f"{path}/node?path=each[1]")
    assert (item["inputs"], item["outputs"]) == ({"x": 2}, {"output": 2})
    assert [attempt["state"] for attempt in item["history"]] == ["failed", "completed"]
    assert item["history"][0]["error"]["message"] == "no 2"
    printed = [
        line for line in api.ok("GET", f"{path}/logs?path=each[1]")["items"] if line["level"] == "stdout"
    ]
    assert [line["message"] for line in printed] == ["try 2", "try 2"]
    assert fields(api.get(f"{path}/node?path=each[9]")) == ["path"]


def test_large_values_are_cut_for_previews_and_whole_in_downloads(api):
    nodes = "nodes: {table: {call: 'program:table'}, blob: {call: 'program:blob'}}"
    path = "/runs/" + api.run(saved(api, nodes))["run_id"]

    def download(node, **query):
        return api.get(f"{path}/download", params={"path": node, "port": "output"} | query)

    shown = api.ok("GET", f"{path}/preview?path=table&port=output&rows=3")["preview"]
    assert (shown["columns"], len(shown["rows"]), shown["total"]) == (["n", "text"], 3, 12_000)
    assert api.ok("GET", f"{path}/node?path=blob")["outputs"]["output"].endswith("(5,120,000 bytes)")
    assert download("blob").content == bytes(range(256)) * 20_000
    assert fields(download("blob", format="csv")) == ["format"]
    assert fields(download("blob", port="outptu")) == ["port"]

    exact = pyarrow.parquet.read_table(io.BytesIO(download("table", format="parquet").content)).to_pylist()
    assert len(exact) == 12_000
    assert download("table", format="json").json() == exact
    rows = list(csv.reader(io.StringIO(download("table").text)))
    assert (len(rows), rows[:4]) == (12_001, [["n", "text"], ["-1", "'=SUM(A1)"], ["0", 'a,"b"'], ["1", ""]])


def test_the_server_unpickles_nothing(api, tmp_path):
    sprung = tmp_path / "sprung"
    name = saved(api, f"nodes: {{a: {{call: 'program:trap', inputs: {{file: '{sprung}'}}, pickle: true}}}}")
    path = f"/runs/{api.run(name)['run_id']}"
    for route in ("node?path=a", "preview?path=a&port=output", "download?path=a&port=output"):
        assert "<pickled" in api.get(f"{path}/{route}").text
    assert not sprung.exists()


def test_a_secret_is_written_used_and_never_read_back(server, api):
    secret, value = unique("KEY"), "made-up/token+1234567"
    api.ok("PUT", f"/secrets/{secret}", {"value": value})
    inputs = f"inputs: {{key: '${{{{ secrets.{secret} }}}}'}}"
    nodes = f"nodes: {{a: {{call: 'program:leak', {inputs}}}, b: {{call: 'program:fail', {inputs}}}}}"
    run_id = api.run(saved(api, nodes))["run_id"]

    routes = [
        "",
        "/details",
        "/logs",
        "/events",
        "/node?path=a",
        "/node?path=b",
        "/download?path=a&port=output",
    ]
    answers = [api.get(f"/runs/{run_id}{route}").text for route in routes]
    assert all("***" in answer for answer in answers)
    assert "logged ***" in answers[2]
    eventually(lambda: "a subprocess has ***" in server.log)
    stored = b"".join(file.read_bytes() for file in (server.folder / ".dagy").glob("dagy.db*")).decode(
        "latin-1"
    )
    for text in (*answers, api.get("/secrets").text, server.log, stored):
        assert value not in text and quote(value, safe="") not in text
    api.ok("DELETE", f"/secrets/{secret}")
    assert secret not in api.get("/secrets").text


def test_every_number_keeps_its_digits_in_valid_json(api):
    name = saved(api, "params: {values: list}\nnodes: {gate: {type: wait, config: {signal: true}}}")
    document = api.ok("GET", f"/flows/{name}")
    numbers = [
        {"$dagy": "float", "value": "nan"},
        {"$dagy": "float", "value": "-inf"},
        9007199254740993,
        2**70,
    ]
    document["nodes"]["copy"] = {"call": "steps:double", "inputs": {"x": "${{ params.values }}"}}
    document["outputs"] = {"node": "${{ copy }}", "signal": "${{ gate }}", "written": numbers}
    api.ok("PUT", f"/flows/{name}", document)
    assert api.ok("GET", f"/flows/{name}") == document

    path = f"/runs/{api.run(name, {'values': numbers})['run_id']}"
    answer = api.post(f"{path}/signal?wait=true", json={"node_path": "gate", "value": numbers})
    shown = ["NaN", "-Infinity", 9007199254740993, 2**70]
    for text in (answer.text, api.get(f"{path}/details").text):
        outputs = json.loads(text, parse_constant=pytest.fail)["outputs"]
        assert outputs == {"node": shown * 2, "signal": shown, "written": shown}


def test_a_deeply_nested_value_is_shown(server, api):
    module = unique("deep")
    server.write(
        f"{module}.py", "def nest():\n    v = 0\n    for _ in range(99):\n        v = [v]\n    return v"
    )
    run = api.run(saved(api, f"nodes: {{a: {{call: '{module}:nest'}}}}\noutputs: {{v: '${{{{ a }}}}'}}"))
    assert json.dumps(run["outputs"]["v"]).count("[") == 99
    assert api.get(f"/runs/{run['run_id']}/details").is_success


def test_a_long_log_comes_in_pages_and_long_values_are_fetched_when_asked_for(server, api):
    server.write(
        "loud.py",
        "def shout(text):\n    for n in range(100):\n        print(n, text)\n    return text.upper()",
    )
    text = "x" * 30_000
    run = api.run(saved(api, f"nodes: {{a: {{call: 'loud:shout', inputs: {{text: {text}}}}}}}"))
    place = f"/runs/{run['run_id']}"

    first = api.ok("GET", f"{place}/logs")
    rest = api.ok("GET", f"{place}/logs", params={"after": first["next"]})
    lines = [line["message"] for line in first["items"] + rest["items"]]
    assert rest["next"] is None and lines == [f"{n} {text}" for n in range(100)]
    assert [data["message"] for _, kind, data in api.events(run["run_id"]) if kind == "log"] == lines
    assert api.get(f"{place}/download?path=a&side=input&port=text").text == text
    assert api.get(f"{place}/download?path=a&port=output").text == text.upper()


def test_a_map_counts_the_items_that_it_has_not_opened_and_those_that_failed(api):
    gated = "nodes: {gate: {type: approval, timeout_seconds: 600, for_each: [1, 2, 3]}}"
    nested = """
        nodes:
          each:
            type: loop
            for_each: [1, 2, 3]
            break_if: ${{ index > 5 }}
            nodes: {gate: {type: approval}, inner: {type: approval, for_each: [1, 2]}}
    """

    def totals(text):
        nodes = api.ok("GET", f"/runs/{api.run(saved(api, text))['run_id']}/details")["nodes"]
        return {address: (node["total"], node["planned"]) for address, node in nodes.items()}

    assert totals(gated) == {"gate": (3, 3)}
    assert totals(nested) == {"each": (1, 1), "each/gate": (1, 3), "each/inner": (2, None)}
    name = saved(
        api,
        "nodes: {n: {call: 'program:flaky', for_each: [1, 2, 3], keep_going: true, "
        "inputs: {x: '${{ item }}'}}}",
    )
    assert api.run(name)["state"] == "completed"
    assert api.runs(flow=name)[0]["handled_failures"] == 2


def test_a_log_is_searched_and_downloaded_and_a_run_found_by_the_start_of_its_id(api):
    name = saved(api, "nodes: {n: {call: 'steps:double', for_each: [10, 21], inputs: {x: '${{ item }}'}}}")
    run_id = api.run(name)["run_id"]
    [found] = api.ok("GET", f"/runs/{run_id}/logs?search=DOUBLING 2")["items"]
    assert found["path"] == "n[1]"
    lines = api.get(f"/runs/{run_id}/logs/download").text.splitlines()
    assert sorted(line.partition(" ")[2] for line in lines) == [
        "n[0] stdout: doubling 10",
        "n[1] stdout: doubling 21",
    ]
    assert [run["run_id"] for run in api.runs(run_id=run_id[:12])] == [run_id]
