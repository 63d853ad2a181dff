"""A per-row LLM node inside a run: what a crash, a budget and a rerun cost."""

import json
import threading

import pytest

import dagy
from dagy.store.store import open_store
from tests.support.examples import dagy_process, edit
from tests.support.language_models import KEY, FakeModel, refusal
from tests.support.services import require_module

require_module("openai")

TEXTS = [f"{n} is {'odd' if n % 2 else 'even'}" for n in range(40)]
LABELS = {"labels": ["even", "odd"] * 20}
TOKENS_A_CALL = 13


def label(text):
    return text.split()[-1]


@pytest.fixture
def model(http_mock):
    return FakeModel(http_mock, "openai")


@pytest.fixture
def flow(tmp_path, model):
    config = model.config | {"labels": ["even", "odd"], "concurrency": 4}
    document = {
        "dagy": 1,
        "name": "rows",
        "budget": {"tokens": 9999},
        "nodes": {"sort": {"type": "llm_classify", "inputs": {"data_in": TEXTS}, "config": config}},
        "outputs": {"labels": "${{ sort.data_out }}"},
    }
    (tmp_path / "flow.json").write_text(json.dumps(document))
    return tmp_path / "flow.json"


def test_a_kill_at_row_thirty_repeats_only_the_open_requests(flow, model):
    held, killed = threading.Semaphore(0), threading.Event()

    def answer(text):
        if TEXTS.index(text) >= 30:
            held.release()
            killed.wait(120)
        return label(text)

    model.says(answer)
    with dagy_process(flow.parent, "run", flow.name, "--run-id", "rows"):
        assert all(held.acquire(timeout=120) for _ in range(4))
    killed.set()

    run = dagy.resume("rows")

    assert (run.outputs, len(model.requests)) == (LABELS, 40 + 4)
    assert sum(run.usage.values()) == 40 * TOKENS_A_CALL


@pytest.mark.parametrize("executor", ["local", "process"])
def test_a_budget_pauses_the_rows_and_none_is_paid_for_twice(flow, model, executor):
    model.says(label)
    edit(flow, "9999", str(10 * TOKENS_A_CALL))

    paused = dagy.run(flow, executor=executor)

    assert paused.state == "waiting"
    assert 10 <= len(model.requests) < 10 + 4
    edit(flow, f'"tokens": {10 * TOKENS_A_CALL}', '"tokens": 9999')
    run = dagy.resume(paused.id)
    assert (run.outputs, len(model.requests)) == (LABELS, 40)
    assert run.usage == run.nodes["sort"].usage == {"input_tokens": 400, "output_tokens": 120}


def test_a_rerun_after_a_refused_key_pays_only_for_the_rest(flow, model, dagy_home):
    model.says(lambda text: refusal(401, f"{KEY} is revoked") if text == TEXTS[20] else label(text))
    failed = dagy.run(flow)
    model.says(label)

    run = dagy.rerun(failed.id)

    assert "Row 21: " in failed.error["message"]
    assert (run.outputs, len(model.requests)) == (LABELS, 40 + 1)
    assert not any(KEY.encode() in file.read_bytes() for file in dagy_home.rglob("*") if file.is_file())


def test_each_request_takes_a_place_under_the_nodes_limit(flow, model):
    held = []

    def answer(text):
        held.append(len(open_store().limits.report("default")[0].holders))
        return label(text)

    model.says(answer)
    edit(flow, '"budget"', '"limits": {"model": {"concurrency": 2, "rate": "99/hour"}}, "budget"')
    edit(flow, '"type"', '"limit": "model", "type"')

    assert dagy.run(flow).outputs == LABELS
    assert max(held) <= 2 and open_store().limits.report("default")[0].started == len(TEXTS)
