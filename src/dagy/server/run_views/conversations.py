"""A run's models as a conversation: what they were asked, what they said, and the calls in between."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Final, Literal

from pydantic import Field

from dagy.engine.history import History, NodeHistory
from dagy.engine.paths import address_of
from dagy.nodes.text_stream import piece_in
from dagy.server.models.common import Answer, Page
from dagy.server.models.runs import Failure, NodeState, Usage
from dagy.server.run_views.totals import usage_of
from dagy.spec.model import FlowSpec
from dagy.store.journal import Emitted, Entry, NodeBegan
from dagy.store.runs import RunRow
from dagy.store.store import Store
from dagy.values.jsonform import preview, to_json

_FOLLOWED_RUNS: Final = 4
_NO_PART_OF_IT: Final = ("receive", "sleep", "now")
_TALKING_NODES: Final = ("llm_chat", "llm_router", "llm_agent")

View = Callable[[bytes], Any]


class Turn(Answer):
    path: str
    kind: Literal["model", "tool", "approval"]
    name: str = Field(description="Of the agent, the tool or the node.")
    state: NodeState
    attempts: int
    reused: bool
    usage: Usage
    error: Failure | None
    prompt: str = Field("", description="What the user said before a model's turn.")
    text: str = Field("", description="A model's reply so far, or an approval's question.")
    arguments: Any = Field(None, description="Of a tool or an approval, or the calls that a chat asks for.")
    result: Any = Field(None, description="A tool's, an approval's, or an agent's structured answer.")


@dataclass
class _Followed:
    history: History = field(default_factory=lambda: History(detailed=True))
    streamed: dict[str, list[str]] = field(default_factory=dict)  # by path, of its latest attempt
    lock: threading.Lock = field(default_factory=threading.Lock)

    def listening(self, entries: Iterator[Entry], view: View) -> Iterator[Entry]:
        for entry in entries:
            if isinstance(entry, NodeBegan) and entry.path in self.streamed:
                self.streamed[entry.path] = []
            elif isinstance(entry, Emitted) and (found := piece_in(to_json(view(entry.value)))):
                if found[1]:
                    self.streamed[entry.path] = []
                self.streamed.setdefault(entry.path, []).append(found[0])
            yield entry


class Conversations:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._followed = lru_cache(maxsize=_FOLLOWED_RUNS)(lambda num: _Followed())

    def latest(self, run: RunRow, limit: int) -> Page[Turn]:
        followed, view = self._followed(run.num), self._store.codec().view
        with followed.lock:
            history, streamed = followed.history, followed.streamed
            history.add(followed.listening(self._store.runs.read(run, history.entries), view))
            bodies = {_body_of(path) for path, past in history.nodes.items() if _is_request(past)}
            paths = [
                path
                for path, past in history.nodes.items()
                if (_body_of(path) in bodies and _is_shown(path, past)) or _is_chat(path, past, streamed)
            ]
            turns = [_turn(path, history.nodes[path], streamed, view) for path in paths[-limit:]]
            return Page(items=turns, total=len(paths))


def has_conversation(spec: FlowSpec, firsts: Mapping[str, NodeHistory]) -> bool:
    """`firsts` holds one execution of each address. In a durable flow, a node is named after its type."""
    return any(node.type in _TALKING_NODES for _, node, _ in spec.walk()) or any(
        _is_request(past) or _name_of(address) in _TALKING_NODES for address, past in firsts.items()
    )


def _body_of(path: str) -> str:
    return path.rpartition("/")[0]


def _name_of(path: str) -> str:
    return address_of(path).rpartition("/")[2]


def _is_request(past: NodeHistory) -> bool:
    return past.inputs is not None and past.inputs.keys() >= {"agent", "prompt", "setup"}


def _is_chat(path: str, past: NodeHistory, streamed: dict[str, list[str]]) -> bool:
    return not past.is_container and (path in streamed or "tool_calls_out" in (past.outputs or ()))


def _is_shown(path: str, past: NodeHistory) -> bool:
    is_housekeeping = (past.inputs or {}).keys() == {"agent", "identity"}  # such as listing a server's tools
    return bool(path) and not is_housekeeping and _name_of(path) not in _NO_PART_OF_IT


def _structured_answer(parts: list[dict[str, Any]]) -> Any:
    """A model gives it as the arguments of a tool that is never run."""
    for part in parts:
        if part["part_kind"] == "tool-call" and part["tool_name"].startswith("final_"):
            with suppress(TypeError, ValueError):
                return json.loads(part["args"])
            return part["args"]
    return None


def _turn(path: str, past: NodeHistory, streamed: dict[str, list[str]], view: View) -> Turn:
    inputs, outputs = (
        {port: view(value) for port, value in (side or {}).items()} for side in (past.inputs, past.outputs)
    )
    result = (
        next(iter(outputs.values())) if outputs.keys() in ({"output"}, {"result"}, {"rejected"}) else outputs
    )
    name, text = _name_of(path), "".join(streamed.get(path, ()))
    said: dict[str, Any]
    if _is_request(past):
        parts = result.get("response", result).get("parts", ())
        whole = "\n\n".join(part["content"] for part in parts if part["part_kind"] == "text")
        said = {"kind": "model", "name": inputs["agent"], "prompt": inputs["prompt"], "text": whole or text}
        said["result"] = preview(_structured_answer(parts))
    elif "tool_calls_out" in outputs:
        *earlier, reply = outputs["messages_out"]
        asked = earlier[-1]["content"] if earlier[-1]["role"] == "user" else ""
        said = {"kind": "model", "prompt": asked if isinstance(asked, str) else "", "text": reply["content"]}
        said["arguments"] = preview(outputs["tool_calls_out"]) or None
    elif name == "confirm":
        said = {"kind": "approval", "text": str(inputs.get("message")), "arguments": inputs.get("input")}
    elif inputs.keys() >= {"agent", "arguments", "setup"}:
        said = {"kind": "tool", "arguments": inputs["arguments"]}
        result = result.get("result", result.get("message", result.get("kind")))
    else:
        said = {"kind": "model", "text": text} if path in streamed else {"kind": "tool", "arguments": inputs}
    if said["kind"] != "model":
        said |= {"arguments": preview(said["arguments"]), "result": preview(result) if outputs else None}
    common = {"path": path, "name": name, "state": past.state.value, "attempts": past.attempts}
    return Turn.model_validate(
        common | {"reused": past.reused, "usage": usage_of([past]), "error": past.error} | said
    )
