"""A chat's text, as it comes."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dagy
from dagy.nodes.execution import Recorder
from dagy.nodes.text_stream import TextStream
from tests.support.language_models import FakeModel
from tests.support.server import Server
from tests.support.services import require_module

require_module("pydantic_ai")


@pytest.fixture
def model(http_mock):
    return FakeModel(http_mock, "openai")


def flow_text(model, **config):
    node = {"type": "llm_chat", "retries": 1, "retry_delay_seconds": 0}
    node["config"] = model.config | {"prompt": "Hi"} | config
    return json.dumps({"dagy": 1, "name": "chat", "nodes": {"ask": node}})


def broken_off(model, text):
    reply = model.reply(text)
    reply.json["choices"][0]["finish_reason"] = "error"
    return reply


def test_pieces_reach_a_handle_by_attempt_and_a_repair_starts_afresh(tmp_path, model):
    model.says(broken_off(model, "Half a"), "not json", '{"a": 1}')
    (tmp_path / "chat.json").write_text(flow_text(model, schema={"type": "object"}))

    run = dagy.run(tmp_path / "chat.json")

    assert [(e.attempt, e.value) for e in dagy.handle(run.id).events() if e.kind == "emit"] == [
        *((1, {"text": piece}) for piece in ("Half ", "a")),
        *((2, {"text": piece}) for piece in ("not ", "json")),
        (2, {"text": "", "afresh": True}),
        *((2, {"text": piece}) for piece in ('{"a": ', "1}")),
    ]


def test_text_reaches_the_terminal_in_lines_and_the_api_by_attempt(tmp_path, model):
    model.says(broken_off(model, "Half a"), "One line.\nAnother \x1b[2J")
    server = Server(tmp_path)
    server.write("chat.json", flow_text(model))

    shown = server.dagy("run", "chat.json", "--run-id", "chat").stderr
    with server:
        emitted = [data for _, kind, data in server.api.events("chat") if kind == "emit"]

    assert "ask | Half a\n" in shown and "ask | One line.\nask | Another \\x1b[2J\n" in shown
    said = ["".join(data["value"]["text"] for data in emitted if data["attempt"] == n) for n in (1, 2)]
    assert said == ["Half a", "One line.\nAnother \x1b[2J"]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.text("ab ", max_size=4)), st.sets(st.text("ab", min_size=2, max_size=5), max_size=2))
def test_no_text_is_lost_and_no_secret_is_split(pieces, secrets):
    emitted = []

    class Listening(Recorder):
        def emit(self, value):
            emitted.append(value["text"])

        def known_secrets(self):
            return secrets

    with TextStream(Listening()) as stream:
        for piece in pieces:
            stream.add(piece)

    def found(text):
        return sum(text.startswith(secret, at) for secret in secrets for at in range(len(text)))

    assert "".join(emitted) == "".join(pieces)
    assert sum(map(found, emitted)) == found("".join(pieces))
