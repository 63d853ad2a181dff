"""The HTTP client under the providers' SDKs, which evens out what compatible servers do differently."""

from __future__ import annotations

import base64
import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from ssl import SSLContext
from typing import Any, Final, Literal

import httpx2

from dagy.nodes import PermanentError

_PART_MARK: Final = f"part-{secrets.token_hex(16)}:"  # random, so that no user's text can pose as a part
_exchange: ContextVar[str | httpx2.Response] = ContextVar("exchange", default="whole")


class WholeReply(BaseException):
    """The server was asked for a stream, and sent its reply in one piece.

    Not an `Exception`, which the SDKs would report as a lost connection.
    """

    def __init__(self, response: httpx2.Response) -> None:
        self.response = response


@contextmanager
def expecting(reply: Literal["stream"] | httpx2.Response) -> Iterator[None]:
    """Requests made here want a stream, or are answered with a reply that is paid for already."""
    token = _exchange.set(reply)
    try:
        yield
    finally:
        _exchange.reset(token)


class Malformed(PermanentError):
    """A success that is not in the API's format. It holds the name of the missing field."""


def as_is(part: dict[str, Any]) -> str:
    """Text that stands for a provider's own content part until it is sent, so that no field of it is lost."""
    return _PART_MARK + base64.b64encode(json.dumps(part).encode()).decode()


def part_behind(text: str) -> Any:
    return json.loads(base64.b64decode(text.removeprefix(_PART_MARK)))


@cache
def _tls_context() -> SSLContext:
    """Loading the certificates is nearly the whole cost of a new client, so it is done once."""
    return httpx2.create_ssl_context()


class Wire(httpx2.AsyncClient):
    def __init__(self) -> None:
        super().__init__(verify=_tls_context(), limits=httpx2.Limits(max_connections=None))

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if isinstance(expected := _exchange.get(), httpx2.Response):
            return expected
        response = await super().send(_with_parts(request), **options)
        if not response.is_success or "event-stream" in response.headers.get("content-type", ""):
            return response
        await response.aread()
        response = _mended(response)
        if expected == "stream" and response.is_success:
            raise WholeReply(response)
        return response


def _with_parts(request: httpx2.Request) -> httpx2.Request:
    if _PART_MARK.encode() not in request.content and b'"text":""' not in request.content:
        return request
    headers = {name: value for name, value in request.headers.items() if name != "content-length"}
    body = json.loads(request.content, object_hook=_restored)
    return httpx2.Request("POST", request.url, headers=headers, json=body, extensions=request.extensions)


def _restored(sent: dict[str, Any]) -> Any:
    if sent.get("type") == "tool_result" and sent.get("content") == [{"type": "text", "text": ""}]:
        return sent | {"content": ""}  # Anthropic takes an empty result, but no empty block
    if not str(sent.get("text")).startswith(_PART_MARK):
        return sent
    part = part_behind(sent["text"])
    if sent["type"] != "input_text":
        return part
    match part:  # The Responses API has other names for the same parts.
        case {"type": "text"}:
            return part | {"type": "input_text"}
        case {"type": "image_url", "image_url": {"url": url, **rest}}:
            return {"type": "input_image", "image_url": url, "detail": "auto", **rest}
        case {"type": "file", "file": dict(file)}:
            return {"type": "input_file", **file}
    return part


def _mended(response: httpx2.Response) -> httpx2.Response:
    """An error inside a success becomes an error, and the fields that small servers leave out are added."""
    request, path = response.request, response.request.url.path
    lists = {"/completions": "choices", "/messages": "content", "/responses": "output", "/embeddings": "data"}
    if (field := lists.get(path[path.rfind("/") :])) is None:
        return response
    try:
        body = response.json()
        items = body.get(field)
        first = items[0] if field == "choices" and items else {}
        if error := body.get("error") or first.get("error"):
            code = str(error.get("code")) if isinstance(error, dict) else ""
            status = int(code) if code.isdecimal() and 400 <= int(code) < 600 else 502
            return httpx2.Response(status, json={"error": error}, request=request)
        if not isinstance(items, list):
            raise Malformed(field)
        body["model"] = body.get("model") or json.loads(request.content)["model"]
        if field == "choices":
            _complete_chat(body)
        elif field == "data":
            items.sort(key=lambda item: item.get("index") or 0)
    except (ValueError, LookupError, AttributeError, TypeError):
        raise Malformed(field) from None
    headers = {"content-type": "application/json"}
    return httpx2.Response(200, headers=headers, content=json.dumps(body).encode(), request=request)


def _complete_chat(body: dict[str, Any]) -> None:
    body |= {"id": body.get("id") or "", "object": "chat.completion", "created": 0}
    choice = body["choices"][0]
    choice["index"], choice["message"]["role"] = 0, "assistant"
    for number, call in enumerate(choice["message"].get("tool_calls") or ()):
        call["id"] = call.get("id") or f"call_{number}"
        call["function"]["arguments"] = call["function"].get("arguments") or "{}"
    if usage := body.get("usage") or None:
        counts = {name: usage.get(name) or 0 for name in ("prompt_tokens", "completion_tokens")}
        usage |= counts | {"total_tokens": usage.get("total_tokens") or sum(counts.values())}
    body["usage"] = usage
