"""A value that grows on every turn takes space in proportion to its final size."""

import random

import pytest
from pydantic import BaseModel

import dagy
from dagy.store.prune import prune
from dagy.store.store import open_store

TURNS = 150  # Whole copies would take 23 MB.


class Message(BaseModel):
    role: str
    content: str


def words(turn):
    return random.Random(turn).randbytes(512).hex()


@dagy.task
def as_dicts(state):
    return {
        "turn": state["turn"] + 1,
        "talk": [*state["talk"], {"role": "user", "content": words(state["turn"])}],
    }


@dagy.task
def as_models(state):
    return {
        "turn": state["turn"] + 1,
        "talk": [*state["talk"], Message(role="user", content=words(state["turn"]))],
    }


@dagy.task
def as_text(state):
    return {"turn": state["turn"] + 1, "talk": (state["talk"] or "") + words(state["turn"])}


def space(folder):
    return sum(file.stat().st_blocks * 512 for file in folder.rglob("*") if not file.name.endswith("-wal"))


@pytest.mark.parametrize("answer", [as_dicts, as_models, as_text])
def test_a_loop_with_a_growing_state_stays_small_and_survives_a_prune(answer, dagy_home):
    def turn(state):
        answered = answer(state)
        return {"turn": answered["turn"], "talk": answered["talk"]}

    @dagy.flow
    def chat():
        return dagy.loop(
            turn, state={"turn": 0, "talk": []}, while_=f"state.turn < {TURNS}", max_iterations=TURNS
        )["talk"]

    first = dagy.run(chat)
    assert space(dagy_home) < TURNS * 25_000
    assert words(TURNS - 1) in str(first.outputs)

    open_store().database.execute("UPDATE runs SET ended_at = ended_at - 7200")
    second = dagy.rerun(first.id)
    assert prune(open_store(), 3600).runs == 1
    assert dagy.get_run(second.id).outputs == first.outputs


def test_a_conversation_that_a_durable_flow_passes_to_each_call_stays_small(dagy_home):
    @dagy.task
    def answer(talk):
        return [*talk, Message(role="assistant", content=words(len(talk))[:512])]

    @dagy.durable
    def chat():
        talk = []
        for turn in range(TURNS):
            talk = answer([*talk, Message(role="user", content=words(-turn - 1)[:512])])
        return len(talk)

    assert chat() == 2 * TURNS and space(dagy_home) < TURNS * 25_000
