"""A budget in dollars."""

import json

import pytest

import dagy
from tests.support.examples import edit
from tests.support.language_models import FakeModel
from tests.support.server import Server
from tests.support.services import require_module

require_module("pydantic_ai")

# A call is 10 tokens in and 3 out, so it costs 10 cents.
OWN = {"small": {"input": 7000, "output": 10_000}}


@pytest.fixture
def model(http_mock):
    model = FakeModel(http_mock, "openai")
    model.says("a")
    return model


def flow_file(folder, model, budget, /, **config):
    config = model.config | {"labels": ["a", "b"], "concurrency": 1, "allow_failed_rows": True} | config
    node = {"type": "llm_classify", "inputs": {"data_in": list("0123456789")}, "config": config}
    (folder / "flow.json").write_text(json.dumps({"dagy": 1, "budget": budget, "nodes": {"sort": node}}))
    return folder / "flow.json"


@pytest.mark.parametrize("executor", ["local", "process"])
def test_spent_dollars_pause_a_run_and_more_finish_it(tmp_path, model, executor):
    flow = flow_file(tmp_path, model, {"usd": 0.8, "prices": OWN})

    paused = dagy.run(flow, executor=executor)
    assert (paused.state, paused.cost_usd, len(model.requests)) == ("waiting", 0.8, 8)
    assert dagy.resume(paused.id).state == "waiting"
    edit(flow, "0.8", "5")
    run = dagy.resume(paused.id)

    assert (run.state, run.cost_usd, run.nodes["sort"].cost_usd, len(model.requests)) == (
        "completed",
        1,
        1,
        10,
    )


def test_a_known_model_has_a_bundled_price_and_cached_tokens_cost_less(tmp_path, model):
    reply = model.reply("a")
    reply.json["model"] = "gpt-4o-mini-2024-07-18"
    reply.json["usage"] = {"prompt_tokens": 3000, "completion_tokens": 1000}
    reply.json["usage"]["prompt_tokens_details"] = {"cached_tokens": 2000}
    model.says(reply)
    run = dagy.run(flow_file(tmp_path, model, {"usd": 1}, model="gpt-4o-mini"))
    assert run.cost_usd == pytest.approx(10 * (1000 * 0.15 + 2000 * 0.075 + 1000 * 0.6) / 1e6)


def test_a_model_with_no_price_is_refused_before_it_is_asked_but_only_under_dollars(tmp_path, model):
    refused = dagy.run(flow_file(tmp_path, model, {"usd": 1}))
    assert "'small' has no known price" in refused.error["message"]
    assert not model.requests
    run = dagy.run(flow_file(tmp_path, model, {"tokens": 999}))
    assert (run.state, run.cost_usd) == ("completed", None)


def test_a_task_states_a_model_or_a_cost():
    @dagy.task
    def ask(usage: dict) -> None:
        dagy.context().record_usage(10, 3, **usage)

    @dagy.flow(budget={"usd": 9, "prices": OWN})
    def asking(usage: dict):
        return ask(usage)

    given = [{"model": "small"}, {"cost_usd": 2}, {}, {"model": "other"}, {"cost_usd": float("nan")}]
    runs = [dagy.run(asking, {"usage": usage}) for usage in given]
    assert [run.cost_usd for run in runs] == [0.1, 2, None, None, None]
    assert [run.state for run in runs] == ["completed"] * 2 + ["failed"] * 3


@pytest.mark.parametrize("budget", [{"usd": -1}, {"usd": "$5"}, {"prices": {"small": {"in": 1}}}])
def test_a_wrong_budget_is_refused(tmp_path, model, budget):
    with pytest.raises(dagy.InvalidFlow, match=r"budget|usd|prices"):
        dagy.run(flow_file(tmp_path, model, budget))
    with pytest.raises(dagy.InvalidFlow, match="a budget cannot be"):
        dagy.run(dagy.flow(budget=budget, name="empty")(lambda: dagy.node("wait", seconds=0)()))


def test_the_api_and_the_terminal_show_the_cost_and_a_resume_raises_the_budget(tmp_path, model):
    flow_file(tmp_path, model, {"usd": 0.2, "prices": OWN})
    with Server(tmp_path) as server:
        run_id = server.api.run("flow")["run_id"]
        assert server.api.ok("GET", f"/runs/{run_id}/details")["usage"]["cost_usd"] == 0.2
        assert (
            server.api.ok("POST", f"/runs/{run_id}/resume?wait=true", {"budget": {"usd": 5}})["state"]
            == "completed"
        )
        assert [data["cost_usd"] for _, kind, data in server.api.events(run_id) if kind == "usage"] == [
            0.1
        ] * 10
        assert "130 tokens, $1.00" in server.dagy("show", run_id).stdout
