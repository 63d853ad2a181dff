"""The nodes that call out: llm and http. The engine does their retries."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Final
from urllib.parse import parse_qsl, urlencode, urlsplit

from dagy.flowgram.nodes.base import Awaiting, field
from dagy.flowgram.nodes.connections import fetch
from dagy.flowgram.values import (
    Variables,
    as_object,
    as_text,
    evaluate,
    evaluate_all,
    member,
    parse_json,
    type_of,
)
from dagy.nodes import ConfigError, ConfigFieldType, ExecutionContext, PermanentError

LLM_RETRIES: Final = 3
# Goes before a key such as "x" or "ollama". As a secret by itself, that would be masked in every text.
SHORT_KEY_MARK: Final = "short-api-key:"

_LLM_SECONDS: Final = 600
_MOST_RETRIES: Final = 100
_EMPTY_BOUNDARY: Final = "empty"  # httpx sends no form that has no fields
_FORMS: Final = {"form-data": "formData", "x-www-form-urlencoded": "xWwwFormUrlencoded"}
_TEXTS: Final = {"JSON": ("json",), "raw-text": ("rawText", "json"), "binary": ("binary",)}
_MEDIA_TYPES: Final = {
    "JSON": "application/json",
    "raw-text": "text/plain",
    "binary": "application/octet-stream",
    "x-www-form-urlencoded": "application/x-www-form-urlencoded",
}


class Llm(Awaiting):
    """Asks an OpenAI-compatible server for one reply."""

    kind, icon = "llm", "sparkles"
    fields = (field("api_key", "Stands in for the input `apiKey`.", ConfigFieldType.SECRET),)

    def inputs(self, variables: Variables) -> dict[str, Any]:
        key = self.config.get("api_key")
        return super().inputs(variables) | (
            {"apiKey": as_text(key).removeprefix(SHORT_KEY_MARK)} if key else {}
        )

    async def call(self, variables: Variables, context: ExecutionContext) -> dict[str, Any]:
        inputs = self.inputs(variables)
        missing = [name for name in ("modelName", "apiKey", "apiHost", "prompt") if not inputs.get(name)]
        if missing := missing + ["temperature"] * (inputs.get("temperature") is None):
            raise ConfigError(
                f"These inputs have no value: {', '.join(missing)}. "
                "Give each a value of the type that the node's `inputs` declares."
            )
        texts = {"system": inputs.get("systemPrompt"), "user": inputs["prompt"]}
        messages = [{"role": role, "content": as_text(text)} for role, text in texts.items() if text]
        question = {"model": inputs["modelName"], "temperature": inputs["temperature"], "messages": messages}
        pricing = context.recorder.pricing
        priced = as_text(inputs["modelName"]) if pricing.is_required or pricing.own else ""
        context.check_budget(priced)
        response = await fetch(
            "The model server",
            "POST",
            f"{as_text(inputs['apiHost']).strip().rstrip('/')}/chat/completions",
            _LLM_SECONDS,
            headers={
                "Authorization": f"Bearer {as_text(inputs['apiKey']).strip()}",
                "Content-Type": "application/json",
            },
            content=_utf8(as_text(question | {"stream": False})),
            follow_redirects=True,
        )
        reply = None
        with suppress(ValueError):
            reply = parse_json(response.text)
        message = member(member(member(reply, "choices"), "0"), "message")
        if not isinstance(message, dict):
            raise PermanentError("The model server's answer is not a chat completion. Check apiHost.")
        usage = [member(member(reply, "usage"), name) for name in ("prompt_tokens", "completion_tokens")]
        context.record_usage(*(count if type(count) is int else 0 for count in usage), model=priced)
        return {"result": message.get("content") or ""}


def http_limits(data: Mapping[str, Any]) -> tuple[float, int]:
    """The milliseconds for each attempt, and the retries."""
    written = as_object(data.get("timeout"))
    timeout, retries = written.get("timeout", -1), written.get("retryTimes", "")
    return (
        min(timeout, 2**32) if type(timeout) in (int, float) and timeout >= 0 else 10_000,
        min(max(int(retries), 0), _MOST_RETRIES) if type_of(retries) == "integer" else 1,
    )


class Http(Awaiting):
    """Makes one HTTP request. Any status is a success."""

    kind, icon = "http", "globe"

    def shown_inputs(self, variables: Variables) -> dict[str, Any]:
        data, api = self.data, as_object(self.data.get("api"))
        method, body = as_text(api.get("method") or "GET").upper(), as_object(data.get("body"))
        url = evaluate(api.get("url"), None, variables)
        if url is None or not as_text(url.value).strip():
            raise ConfigError("The URL is blank. Fill it in.")
        timeout, retries = http_limits(data)
        return {
            "method": method,
            "url": as_text(url.value),
            "headers": evaluate_all(data.get("headersValues"), data.get("headers"), variables),
            "params": evaluate_all(data.get("paramsValues"), data.get("params"), variables),
            "bodyType": as_text(body.get("bodyType", "none")),
            "body": "" if method in ("GET", "HEAD") else _body(body, variables),
            "retryTimes": retries,
            "timeout": timeout,
        }

    async def call(self, variables: Variables, context: ExecutionContext) -> dict[str, Any]:
        self.inputs(variables)  # they go unused, but a bad one fails this node like any other
        request = self.shown_inputs(variables)
        kind, body = request["bodyType"], request["body"]
        try:
            url = _with_params(request["url"].strip(), _texts(request["params"]))
            headers = {k.lower(): v.strip().encode("latin-1") for k, v in _texts(request["headers"]).items()}
        except UnicodeError:
            raise ConfigError(
                "A header or a parameter holds a character that cannot be sent. Encode it."
            ) from None
        except ValueError:
            raise ConfigError("The URL is not valid. Give a whole http(s):// address.") from None
        if kind in _MEDIA_TYPES and not headers.get("content-type"):
            headers["content-type"] = _MEDIA_TYPES[kind].encode()
        elif (kind, body) == ("form-data", "{}"):
            headers.setdefault("content-type", f"multipart/form-data; boundary={_EMPTY_BOUNDARY}".encode())
        response = await fetch(
            "The server",
            request["method"],
            url,
            request["timeout"] / 1000,
            headers=headers,
            follow_redirects=True,
            any_status=True,
            **(_content(kind, body) if body else {}),
        )
        text = response.content.decode("utf-8-sig", errors="replace")
        return {"headers": dict(response.headers), "statusCode": response.status_code, "body": text}


def _body(body: dict[str, Any], variables: Variables) -> str:
    """The text to send. That of a form is its fields as JSON."""
    kind = as_text(body.get("bodyType", "none"))
    if kind == "none":
        return ""
    if kind in _FORMS:
        key = _FORMS[kind]
        if body.get(key) is not None and body.get(f"{key}Values") is not None:
            return as_text(evaluate_all(body[f"{key}Values"], body[key], variables))
    elif kind not in _TEXTS:
        raise ConfigError(f"There is no body type '{kind}'. Use one of: none, {', '.join(_TEXTS | _FORMS)}.")
    for key in _TEXTS.get(kind, ()):
        if found := evaluate(body.get(key), None, variables):
            return as_text(found.value)
    raise ConfigError(f"The {kind} body is blank. Fill it in, or set the body type to none.")


def _content(kind: str, body: str) -> dict[str, Any]:
    if kind not in _FORMS:
        return {"content": _utf8(body)}
    fields = _texts(parse_json(_utf8(body).decode()))
    if kind == "form-data" and not fields:
        return {"content": f"--{_EMPTY_BOUNDARY}--\r\n".encode()}
    if kind == "form-data":  # whose line breaks are CRLF, by the HTML standard
        return {"files": {name: (None, re.sub(r"\r\n?|\n", "\r\n", text)) for name, text in fields.items()}}
    return {"content": urlencode(fields).encode()}


def _with_params(url: str, params: dict[str, str]) -> str:
    """Raises ValueError for a URL that cannot be split."""
    params = {name: text for name, text in params.items() if text}
    parts = urlsplit(url)
    if not params:
        return url
    kept = [pair for pair in parse_qsl(parts.query, keep_blank_values=True) if pair[0] not in params]
    return parts._replace(query=urlencode([*kept, *params.items()])).geturl()


def _texts(values: dict[str, Any]) -> dict[str, str]:
    return {name: as_text(value) for name, value in values.items()}


def _utf8(text: str) -> bytes:
    return text.encode(errors="replace")  # A script that cuts text can leave half a character.
