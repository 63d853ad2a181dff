"""Make one HTTP request, and turn each way it can go wrong into a retryable or a permanent error.

Nothing here retries: that is the job of the node's `retries`, which honour `Retry-After`.
Messages show only a URL's host, since its path and query often hold a token.
"""

from __future__ import annotations

import math
import re
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pydantic import BeforeValidator

from dagy.nodes import NodeError, PermanentError, RetryableError

if TYPE_CHECKING:
    import httpx

AnyCase = BeforeValidator(lambda method: method.upper() if isinstance(method, str) else method)
"""For a setting that names a request's method."""

MEGABYTE = 1 << 20
_TRANSIENT = frozenset({408, 425, 429}) | frozenset(range(500, 600)) - {501, 505}


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a `Retry-After` header asks for, whether it gives a number or a date."""
    from email.utils import mktime_tz, parsedate_tz

    text = _header(headers, "retry-after")
    try:
        seconds = float(text)
    except ValueError:
        date = parsedate_tz(text)
        seconds = mktime_tz(date) - time.time() if date else math.nan
    return max(seconds, 0.0) if math.isfinite(seconds) else None


def _until_reset(headers: Mapping[str, str]) -> float | None:
    """The seconds until a spent allowance is renewed. Some services give a time for that, others a span."""
    reset = _header(headers, "x-ratelimit-reset")
    if _header(headers, "x-ratelimit-remaining") != "0" or not re.fullmatch(r"[0-9]{1,10}(\.[0-9]+)?", reset):
        return None
    return max(float(reset) - time.time(), 0.0) if float(reset) > 1e9 else float(reset)


def _header(headers: Mapping[str, str], wanted: str) -> str:
    return next((value for name, value in headers.items() if name.lower() == wanted), "")


def status_error(service: str, status: int, detail: str, headers: Mapping[str, str]) -> NodeError:
    """The error for a reply that is not a success. `detail` is the service's own explanation."""
    message = f"{service} answered {status}" + (f": {_excerpt(detail)}" if detail.strip() else "")
    wait = retry_after(headers)
    wait = _until_reset(headers) if wait is None else wait
    is_throttled = status == 429 or (status == 403 and wait is not None)  # GitHub sends either
    if is_throttled:
        message = f"{message.rstrip('.')}. That is a rate limit: allow more retries, or send less at once."
    if is_throttled or status in _TRANSIENT:
        return RetryableError(message, wait)
    if status in (401, 403):
        message = f"{message.rstrip('.')}. Check the credential and what it is allowed to do."
    elif 300 <= status < 400:
        message = f"{message.rstrip('.')}. That is a redirect: give the final URL."
    return PermanentError(message)


def is_untrusted(failure: object) -> bool:
    """Whether a connection failed on the server's certificate, which no retry will mend."""
    return "CERTIFICATE_VERIFY_FAILED" in str(failure)


def _excerpt(detail: str) -> str:
    # Cutting inside a word could leave the start of a secret, which masking would not recognise.
    text = " ".join(detail[:10_000].split())
    return text if len(text) <= 300 else text[:300].rpartition(" ")[0] + " …"


async def send(
    client: httpx.AsyncClient,
    service: str,
    method: str,
    url: str | httpx.URL,
    *,
    max_bytes: int = 16 * MEGABYTE,
    any_status: bool = False,
    **request: Any,
) -> httpx.Response:
    """Give a successful reply, read whole, or raise. With `any_status`, every status counts as a success.

    `request` goes to `httpx.AsyncClient.stream`.
    """
    import httpx

    try:
        target = httpx.URL(url)
        if target.scheme not in ("http", "https") or not target.host:
            raise httpx.InvalidURL(service)
        service = f"{service} at {target.netloc.decode()}"
        async with client.stream(method, target, **request) as reply:
            is_wanted = any_status or reply.is_success
            body = await _read_past(reply, max_bytes if is_wanted else 10_000)
    except (httpx.InvalidURL, httpx.UnsupportedProtocol):
        raise PermanentError(f"{service}: the URL is not valid. Give a whole http(s):// address.") from None
    except (httpx.LocalProtocolError, UnicodeEncodeError):
        raise PermanentError(
            f"{service}: a header cannot be sent. Remove line breaks, outer spaces and non-ASCII characters."
        ) from None
    except httpx.TimeoutException:
        raise RetryableError(f"{service} did not answer in time.") from None
    except httpx.HTTPError as error:
        lasting = isinstance(error, httpx.TooManyRedirects) or is_untrusted(error)
        kind = PermanentError if lasting else RetryableError
        raise kind(f"{service} could not be reached: {str(error) or type(error).__name__}") from None
    if not is_wanted:
        raise status_error(service, reply.status_code, body.decode(errors="replace"), reply.headers)
    if len(body) > max_bytes:
        raise ReplyTooLarge(f"{service} sent more than the limit of {max_bytes:,} bytes.")
    # The body is decompressed already.
    headers = [(name, value) for name, value in reply.headers.raw if name.lower() != b"content-encoding"]
    return httpx.Response(reply.status_code, headers=headers, content=body, request=reply.request)


class ReplyTooLarge(PermanentError):
    """A reply passed the size cap."""


async def _read_past(reply: httpx.Response, limit: int) -> bytes:
    """The body, stopping as soon as it is longer than `limit`."""
    body = bytearray()
    async for chunk in reply.aiter_bytes():
        body += chunk
        if len(body) > limit:
            break
    return bytes(body)
