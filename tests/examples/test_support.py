import json
import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor

import pytest

import dagy
from dagy.nodes import node_registry
from dagy.store.journal import Emitted, NodeCompleted
from dagy.store.store import open_store
from dagy.store.tables.run_table import RunTable
from tests.support.examples import copy_example, watched_model
from tests.support.gguf_models import CHAT_MODEL
from tests.support.language_models import KEY, llama_server
from tests.support.project import waiting
from tests.support.services import require_module

# Here, so that each forked life need not.
for module in ("dagy.integrations.agent_node._running", "pydantic_ai.mcp", "pydantic_ai.models.openai"):
    require_module(module)
require_module("openai.resources.chat")
require_module("genai_prices.data_snapshot").get_snapshot()
node_registry.list_all()

FORK = multiprocessing.get_context("fork")
FORMS = pytest.mark.parametrize("form", ["support.py", "flow.yaml"])
STEPS = ["get_tools", "model", "receive", "get_tools", "model", "find_order", "model", "return_policy"]
STEPS += ["model", "confirm", "refund", "model"]


@pytest.fixture
def example(tmp_path):
    return copy_example("support", tmp_path)


def settle(file, params):
    run = dagy.run(file, params, run_id="case")
    while run.state == "waiting":
        if "receive" in waiting(run)[0]:
            run = dagy.send(run.id, "customer", "It is order A-17.")
        else:
            run = dagy.signal(run.id, waiting(run)[0], {"approved": True})


def settle_until_a_call_is_recorded(file, params):
    append = RunTable.append

    def append_and_die(table, claim, entries):
        append(table, claim, entries)
        if any(isinstance(entry, NodeCompleted) and "[" in entry.path for entry in entries):
            os.kill(os.getpid(), signal.SIGKILL)

    RunTable.append = append_and_die
    settle(file, params)
    os._exit(0)


def summary():
    run = dagy.get_run("case")
    calls = [(path, node.attempts) for path, node in run.nodes.items() if "[" in path]
    return run.to_json()["outputs"], run.error, run.usage, calls


@FORMS
def test_killed_at_every_step_it_repeats_no_finished_call(example, form, monkeypatch):
    with watched_model(example) as model:
        monkeypatch.setenv("OPENAI_BASE_URL", model.params["base_url"])
        kills, params = 0, model.params if form == "flow.yaml" else {}
        while True:
            life = FORK.Process(target=settle_until_a_call_is_recorded, args=(example / form, params))
            life.start()
            life.join()
            if life.exitcode != -signal.SIGKILL:
                break
            kills += 1
    with ProcessPoolExecutor(1, FORK) as reader:
        outputs, error, usage, calls = reader.submit(summary).result()

    assert outputs == {"result": {"summary": "Order A-17 was refunded.", "refunded_euros": 40}}, error
    assert all(step in path for step, (path, _) in zip(STEPS, calls, strict=True))
    assert (kills, model.calls, usage["output_tokens"]) == (len(STEPS), 5, 100)
    assert [json.loads(line)["euros"] for line in (example / "out" / "refunds.jsonl").open()] == [40]


@FORMS
def test_it_talks_with_a_real_model(example, form, tmp_path, monkeypatch):
    """The model is too small to settle a case, so this looks only at two turns and their waits."""
    with llama_server(CHAT_MODEL, tmp_path, "-c", "2048", "--jinja", "-n", "16", "--temp", "0") as url:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        flow = example / "flow.yaml"
        flow.write_text(flow.read_text().replace("      receive:", f"      api_key: {KEY}\n      receive:"))
        run = dagy.run(example / form, {"base_url": f"{url}/v1"} if form == "flow.yaml" else {})
        assert run.state == "waiting", run.error
        first = run.usage["input_tokens"]
        run = dagy.send(run.id, "customer", "It is order A-17.")

    assert run.state == "waiting", run.error
    assert run.usage["input_tokens"] > 2 * first > 0
    assert any(isinstance(entry, Emitted) for entry in open_store().runs.read(open_store().runs.get(run.id)))
