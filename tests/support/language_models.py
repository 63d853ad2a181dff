"""Model servers for tests: a real llama.cpp, and scripted replies in each provider's format."""

import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from urllib.request import urlopen

from tests.support.http_mock import Reply
from tests.support.services import TOOLS, free_port, unavailable, wait_until_serving

KEY = "made-up-model-key"


@contextmanager
def llama_server(model, folder, *options):
    """Gives the server's URL, without /v1."""
    program = shutil.which("llama-server", path=f"{TOOLS / 'llm' / 'bin'}{os.pathsep}{os.environ['PATH']}")
    if program is None or not model.exists():
        unavailable("llama.cpp or its models are not installed: see .ci/steps/30-language-models.sh")
    port, log = free_port(), folder / "log"
    command = [program, "-m", model, "--host", "127.0.0.1", "--port", str(port), "--api-key", KEY]
    # One thread: llama.cpp's threads spin while they wait for each other, which a busy machine makes slow.
    command += ["--offline", "--no-webui", "--no-warmup", "-t", "1", "-np", "1", *options]
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
    url = f"http://127.0.0.1:{port}"
    wait_until_serving(process, lambda: urlopen(f"{url}/health", timeout=5).close(), log)
    try:
        yield url
    finally:
        process.kill()
        process.wait()


class FakeModel:
    """One provider's chat endpoint on an HTTP mock. Every reply costs 10 tokens in and 3 out."""

    def __init__(self, mock, provider, prefix=""):
        self._mock, self.provider, self.streams = mock, provider, True
        self._path = prefix + ("/v1/chat/completions" if provider == "openai" else "/v1/messages")
        base_url = mock.url + prefix + ("/v1" if provider == "openai" else "")
        self.config = {"provider": provider, "base_url": base_url, "api_key": KEY, "model": "small"}

    @property
    def requests(self):
        return [request.json() for request in self._mock.requests if request.path == self._path]

    def says(self, *replies):
        """Each is a text, a Reply, or a function from the last message's text to either."""

        def scripted(reply):
            def respond(request):
                given = reply(last_text(request.json())) if callable(reply) else reply
                given = self.reply(given) if isinstance(given, str) else given
                return streamed(given) if self.streams and request.json().get("stream") else given

            return respond

        self._mock.on(self._path, *map(scripted, replies))

    def reply(self, text="", calls=(), stop="stop"):
        """`calls` are (name, arguments); `stop` is stop, length or refusal."""
        build = _openai_reply if self.provider == "openai" else _anthropic_reply
        return Reply(json=build(text, [(f"call-{n}", *call) for n, call in enumerate(calls)], stop))


def refusal(status, message="no", retry_after=None, **details):
    headers = {} if retry_after is None else {"Retry-After": retry_after}
    return Reply(status, json={"error": {"message": message, **details}}, headers=headers)


def streamed(reply):
    """A chat reply as its provider streams it, a word at a time. Any other reply stays as it is."""
    body = reply.json if isinstance(reply.json, dict) and reply.status == 200 else {}
    if body.get("choices"):
        return events(*_openai_chunks(body))
    return events(*_anthropic_events(body)) if "content" in body else reply


def events(*data):
    lines = [
        f"event: {item.get('type')}\n" * ("type" in item) + f"data: {json.dumps(item)}\n\n" for item in data
    ]
    return Reply(body="".join(lines), headers={"Content-Type": "text/event-stream"})


def _words(text):
    return re.findall(r"\S+\s*|\s+", text)


def _openai_chunks(body):
    choice = body["choices"][0]
    message = dict(choice["message"])
    content, calls = message.pop("content", None), message.pop("tool_calls", ())
    deltas = [
        message,
        *({"content": w} for w in (_words(content) if isinstance(content, str) else [content])),
    ]
    deltas += [{"tool_calls": [call | {"index": n}]} for n, call in enumerate(calls)]
    chunk = {"id": "chat-1", "object": "chat.completion.chunk", "created": 1, "model": body["model"]}
    for delta in deltas:
        yield chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    error = {"error": choice["error"]} if "error" in choice else {}
    yield chunk | error | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    yield chunk | {"choices": [], "usage": body["usage"]}


def _anthropic_events(body):
    start = body | {"id": "msg-1", "type": "message", "content": [], "stop_reason": None}
    yield {"type": "message_start", "message": start}
    for index, block in enumerate(body["content"]):
        deltas = [{"type": "text_delta", "text": word} for word in _words(block.get("text", ""))]
        if "input" in block:
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        empty = {name: type(value)() for name, value in block.items() if name in ("text", "input")}
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": body["stop_reason"]}, "usage": body["usage"]}
    yield {"type": "message_stop"}


def last_text(body):
    content = body["messages"][-1]["content"]
    return content if isinstance(content, str) else content[-1].get("text", "")


def _openai_reply(text, calls, stop):
    message = {"role": "assistant", "refusal" if stop == "refusal" else "content": text or None}
    message["tool_calls"] = [
        {"id": key, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for key, name, arguments in calls
    ]
    finish = "length" if stop == "length" else "tool_calls" if calls else "stop"
    choice = {"index": 0, "message": message, "finish_reason": finish}
    usage = {"prompt_tokens": 10, "completion_tokens": 3, "total_tokens": 13}
    return {
        "id": "chat-1",
        "object": "chat.completion",
        "model": "small-1",
        "choices": [choice],
        "usage": usage,
    }


def _anthropic_reply(text, calls, stop):
    content = [{"type": "text", "text": text}] if text else []
    content += [{"type": "tool_use", "id": key, "name": name, "input": given} for key, name, given in calls]
    reason = {"length": "max_tokens", "refusal": "refusal"}.get(stop, "tool_use" if calls else "end_turn")
    usage = {"input_tokens": 6, "cache_read_input_tokens": 4, "output_tokens": 3}
    return {
        "model": "small-1",
        "role": "assistant",
        "content": content,
        "stop_reason": reason,
        "usage": usage,
    }
