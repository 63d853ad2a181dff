"""Read a request's body within the stated limits: on its bytes, its values and its nesting."""

import json
import re
from typing import Final

from pydantic_core import from_json
from starlette.requests import Request

from dagy.server.errors import Refusal
from dagy.server.limits import MAX_BODY_BYTES, MAX_BODY_VALUES, MAX_NESTING
from dagy.values.text import decode_text, json_fix

# Every value but the first follows a comma, or a bracket that opens something.
_TOO_MANY_VALUES: Final = re.compile(
    rb'(?:(?:[^",\[{]++|"(?:[^"\\]++|\\.)*+"|[\[{]\s*+[\]}])*+[,\[{]){%d}+' % MAX_BODY_VALUES
)
_USE_A_FILE: Final = "Pass large data as a path or a URL."


async def read_body(request: Request) -> bytes:
    declared = int(request.headers.get("content-length", 0))
    body = bytearray()
    if declared <= MAX_BODY_BYTES:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                break
    if max(declared, len(body)) > MAX_BODY_BYTES:
        raise Refusal(413, f"A request may have {MAX_BODY_BYTES // 2**20} MiB. {_USE_A_FILE}", field="body")
    return bytes(body)


def body_text(body: bytes, status: int = 422) -> str:
    try:
        return decode_text(body)
    except UnicodeDecodeError:
        raise Refusal(status, "The body is not UTF-8 text. Send it as UTF-8.", field="body") from None


def parse_json(body: bytes, status: int = 422) -> object:
    """Unlike the standard library, this refuses runaway size and nesting, and text that is not Unicode."""
    text = body_text(body, status)
    body = text.encode()
    if sum(map(body.count, b",[{")) >= MAX_BODY_VALUES and _TOO_MANY_VALUES.match(body):
        raise Refusal(413, f"A request may hold {MAX_BODY_VALUES:,} values. {_USE_A_FILE}", field="body")
    try:
        return from_json(body)
    except ValueError as error:
        too_deep = "recursion limit" in str(error)
        cause = f"nests deeper than {MAX_NESTING} levels" if too_deep else f"is not JSON: {error}"
        raise Refusal(status, f"The body {cause}.{_fix_for(text)}", field="body") from None


def _fix_for(text: str) -> str:
    try:
        json.loads(text)
    except (ValueError, RecursionError) as error:
        if isinstance(error, json.JSONDecodeError):
            return f" {json_fix(text, error.pos)}"
    return ""


def checked_flow_text(text: str, field: str) -> str:
    """Whatever could start a value counts as one: only a slow parser could tell, and text may hold JSON."""
    if sum(map(text.count, (",", "[", "{", "\n", "\r", "- "))) - text.count("\r\n") >= MAX_BODY_VALUES:
        cause = f"A flow's text may have {MAX_BODY_VALUES:,} lines, dashes, commas and opening brackets."
        raise Refusal(413, f"{cause} Move its data to files that nodes read.", field=field)
    return text
