import difflib
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dagy.spec.files.editing import update_text
from dagy.spec.files.flow_file import read_document
from tests.spec.samples import DATA, ORDERS, TEXT

WINDOWS = "\ufeff" + ORDERS.replace("\n", "\r\n")
JSON = json.dumps(read_document(ORDERS), indent=4)
ANCHORED = """\
# Shared settings.
nodes:
    a: &usual   # the pattern
        call: steps:number
        retries: &few 2
        after:
            - x   # first
            -
            - - y
              - z
    b:
        <<: *usual
        description: >
            folded
            text
    c: *usual
    d: {retries: *few, config: , after: [
        a,
        b ]}
    e: |+
        kept

ui: {}"""
REMOVE = object()


def edited(text, *keys, to):
    holder = document = read_document(text)
    for key in keys[:-1]:
        holder = holder[key]
    if to is REMOVE:
        del holder[keys[-1]]
    else:
        holder[keys[-1]] = to
    result = update_text(text, document)
    assert read_document(result) == document
    return result


def changes(old, new):
    lines = difflib.ndiff(old.splitlines(), new.splitlines())
    return [line[0] + line[2:] for line in lines if line[0] in "+-"]


@pytest.mark.parametrize(
    "text", [ORDERS, WINDOWS, JSON, ANCHORED, "version: 1.10\nui: {a: .nan, b: 1.0, c: 0x10}"]
)
def test_an_unchanged_document_gives_the_same_bytes(text):
    through_a_browser = json.dumps(read_document(text), sort_keys=True).replace("1.0,", "1,")
    assert update_text(text, json.loads(through_a_browser)) == text


@pytest.mark.parametrize("text", [ORDERS, WINDOWS], ids=["unix", "windows"])
@pytest.mark.parametrize(
    ("keys", "value", "expected"),
    [
        (
            ("ui", "positions", "load"),
            {"x": 40, "y": -7.5},
            ["-    load: {x: 0, y: 0}", "+    load: {x: 40, y: -7.5}"],
        ),
        (("ui", "positions", "total"), {"x": 1, "y": 2}, ["+    total: {x: 1, y: 2}"]),
        (
            ("nodes", "total", "retries"),
            5,
            ["-    retries: 2  # the share is flaky", "+    retries: 5  # the share is flaky"],
        ),
        (("nodes", "total", "retries"), REMOVE, ["-    retries: 2  # the share is flaky"]),
        (
            ("nodes", "total", "call"),
            "steps:pair",
            ["-    call: 'steps:anything'", "+    call: 'steps:pair'"],
        ),
        (("nodes", "query", "after"), ["total"], ["-    after: [load, total]", "+    after: [total]"]),
        (
            ("nodes", "query", "config", "query"),
            "select id\nfrom data_in\n",
            ["-          select *", "+          select id"],
        ),
        (("nodes", "load", "config", "sheet"), "007", ['+      sheet: "007"']),
        (
            ("nodes", "new"),
            {"type": "task", "after": ["load"]},
            ["+  new:", "+    type: task", "+    after: [load]", "+"],
        ),
        (("triggers", 1), REMOVE, ["-- type: manual"]),
    ],
)
def test_one_change_touches_only_its_own_lines(text, keys, value, expected):
    result = edited(text, *keys, to=value)
    assert sorted(changes(text, result)) == sorted(expected)
    assert (result.count("\r\n") == result.count("\n")) == result.startswith("\ufeff") == (text is WINDOWS)


def test_a_renamed_node_keeps_its_place_and_its_comments():
    document = read_document(ORDERS)
    document["nodes"]["sum"] = document["nodes"].pop("total")
    assert changes(ORDERS, update_text(ORDERS, document)) == ["-  total:", "+  sum:"]


NOTED = """\
nodes:
  # About a.
  a:  # beside a
    type: task
    retries: 1  # flaky
    # the end of a

  # About b.
  b:
    type: task

  each:
    type: loop
    nodes:
      # About c.
      c: {type: 'wait'}  # beside c
"""


def comments_by_node(text):
    """The comments on top of each node, and on its first line."""
    found = re.findall(r"(?m)^ +(?:(# About \w).\n +)?(\w+):(?=\s+#|\n +type| \{)[^#\n]*(#.*)?", text)
    return {name: f"{above} {beside}".strip() for above, name, beside in found if above or beside}


def test_a_node_that_is_renamed_and_changed_keeps_its_comments():
    document = read_document(NOTED)
    nodes = document["nodes"]
    document["nodes"] = {"first": nodes.pop("a") | {"retries": 2}} | nodes
    expected = NOTED.replace("  a:", "  first:").replace("retries: 1", "retries: 2")
    assert update_text(NOTED, document) == expected
    assert update_text(NOTED, document, [(("nodes", "a"), ("nodes", "first"))]) == expected


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_node_takes_its_lines_into_a_loop_and_out_of_one(newline):
    document = read_document(NOTED)
    nodes, body = document["nodes"], document["nodes"]["each"]["nodes"]
    body["a"], nodes["c"] = nodes.pop("a"), body.pop("c")
    assert update_text(NOTED.replace("\n", newline), document) == newline.join(
        [
            "nodes:",
            "  # About b.",
            "  b:",
            "    type: task",
            "",
            "  each:",
            "    type: loop",
            "    nodes:",
            "      # About a.",
            "      a:  # beside a",
            "        type: task",
            "        retries: 1  # flaky",
            "        # the end of a",
            "",
            "  # About c.",
            "  c: {type: 'wait'}  # beside c",
            "",
        ]
    )


@settings(max_examples=60)
@given(st.data())
def test_comments_follow_their_nodes_through_any_renames_moves_and_deletions(data):
    document, moves = read_document(NOTED), []
    bodies = {("nodes",): document["nodes"], ("nodes", "each", "nodes"): document["nodes"]["each"]["nodes"]}
    places = {"a": ("nodes", "a"), "b": ("nodes", "b"), "c": ("nodes", "each", "nodes", "c")}
    for _ in range(data.draw(st.integers(1, 3))):
        first = data.draw(st.sampled_from(sorted(places)))
        place = places.pop(first)
        node = bodies[place[:-1]].pop(place[-1])
        if data.draw(st.integers(0, 4)):
            free = sorted(set("abcxy") - {taken[-1] for taken in places.values()})
            body, name = data.draw(st.sampled_from(list(bodies))), data.draw(st.sampled_from(free))
            bodies[body][name], places[first] = node | {"cache": True}, (*body, name)
            moves.append((place, places[first]))
    result, before = update_text(NOTED, document, moves), comments_by_node(NOTED)
    assert read_document(result) == document
    assert comments_by_node(result) == {place[-1]: before[first] for first, place in places.items()}


def test_json_stays_json_in_its_own_indentation():
    result = edited(JSON, "nodes", "load", "config", "types", to={"id": "string"})
    assert result == json.dumps(read_document(result), indent=4)


def test_editing_an_anchored_value_leaves_its_other_users_as_they_were():
    result = edited(ANCHORED, "nodes", "a", "retries", to=9)
    assert [read_document(result)["nodes"][name]["retries"] for name in "abcd"] == [9, 2, 2, 2]
    assert "# the pattern" in result and "# first" in result
    assert changes(ANCHORED, edited(ANCHORED, "nodes", "b", "retries", to=9)) == ["+        retries: 9"]


def test_a_new_file_keeps_the_comments_it_had():
    assert update_text("# Draft\n", {"name": "f", "nodes": {}}) == "# Draft\nname: f\nnodes: {}\n"


@pytest.mark.parametrize(
    "text", [ORDERS, WINDOWS, JSON, ANCHORED], ids=["unix", "windows", "json", "anchors"]
)
@settings(max_examples=40)
@given(st.data())
def test_any_edits_are_spliced_and_read_back(text, data):
    # A comment on a key that no edit touches: it would be lost if the file were written anew.
    newline = "\r\n" if text is WINDOWS else "\n"
    witness = ('"kept":  [1],' if text is JSON else "kept: 1  # witness") + newline
    text = re.sub(r'(?m)^(?= *"?nodes"?:)', witness, text, count=1)
    document = read_document(text)
    for _ in range(data.draw(st.integers(1, 3))):
        holder = document
        while holder:
            keys = (
                [key for key in holder if key != "kept"] if isinstance(holder, dict) else range(len(holder))
            )
            key = data.draw(st.sampled_from(keys or ["new"]))
            if not (
                keys and isinstance(holder[key], dict | list) and holder[key] and data.draw(st.integers(0, 3))
            ):
                break
            holder = holder[key]
        action = data.draw(st.sampled_from(["set", "remove", "add"]))
        if action == "remove" and keys:
            del holder[key]
        elif action == "add" and isinstance(holder, list):
            holder.insert(key, data.draw(DATA))
        else:
            holder[data.draw(TEXT) if action == "add" else key] = data.draw(DATA)
    result = update_text(text, document)
    assert read_document(result) == document
    assert witness.strip().removesuffix(",") in result
