"""Run the manual's model and notification flows, on stand-ins for their services."""

import re
from pathlib import Path

import pytest

import dagy
from tests.support.http_mock import Reply
from tests.support.language_models import FakeModel
from tests.support.mailbox import smtp_server
from tests.support.services import require_module

for module in ("openai", "anthropic", "fastembed", "chromadb", "pinecone", "aiosmtplib"):
    require_module(module)

DOCS = Path(__file__).parents[2] / "docs" / "reference"
PAGES = (DOCS / "llm.md").read_text() + (DOCS / "notifications.md").read_text()
FLOWS = {
    name: text for text, name in re.findall(r"```yaml test\n(dagy: 1\nname: (\w+)\n.*?)```", PAGES, re.DOTALL)
}


@pytest.fixture
def run(tmp_path):
    def outputs(name, **params):
        (tmp_path / "flow.yaml").write_text(FLOWS[name])
        finished = dagy.run(tmp_path / "flow.yaml", params)
        assert finished.state == "completed", finished.error
        return finished.outputs

    return outputs


def test_the_chat_flows(run, http_mock):
    model = FakeModel(http_mock, "openai")
    base_url = model.config["base_url"]

    model.says('{"part": "hinges", "quantity": 3}')
    assert run("extract", base_url=base_url) == {"quantity": 3}

    model.says("negative", "negative", "Short.")
    first, _ = run("reviews", base_url=base_url)["rows"]
    assert first == {"id": 1, "text": "Broke on the first day.", "label": "negative", "summary": "Short."}

    model.says("large", "A slot.")
    assert run("routed", base_url=base_url) == {"answer": "A slot.", "route": "large"}


def test_the_vector_flow(run):
    assert run("search") == {"best": "cat"}


def test_the_notification_flows(run, http_mock, monkeypatch):
    monkeypatch.setenv("DAGY_SECRET_SLACK_WEBHOOK_URL", http_mock.on("/slack", Reply(body="ok")))
    monkeypatch.setenv("DAGY_SECRET_WEBHOOK_SECRET", "made-up")

    run("watched")
    assert re.match("<!here> Loading failed: .*missing.csv", http_mock.requests[0].json()["text"])
    assert run("announce", url=http_mock.on("/hook", Reply(204))) == {"status": 204}
    with smtp_server() as mailbox:
        sent = run("report", host="127.0.0.1", port=mailbox.config["port"])
    assert mailbox.recipients == [sent["recipients"]] == [["ops@example.com", "finance@example.com"]]
