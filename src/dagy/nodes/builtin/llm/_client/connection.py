"""One model server: its address, its key, its SDK client, and its failures in words that name the fix."""

from __future__ import annotations

import importlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlsplit

from pydantic_ai import exceptions as errors

from dagy.nodes import ExecutionContext, PermanentError, RetryableError
from dagy.nodes.builtin._http import status_error
from dagy.nodes.builtin.llm._client.failures import failure_of, said_by
from dagy.nodes.builtin.llm._client.wire import Malformed, Wire
from dagy.nodes.builtin.llm.providers import PROVIDERS
from dagy.nodes.builtin.llm.settings import ServerSettings
from dagy.values.secrecy import Masker


class Connection:
    def __init__(self, api: str, server: ServerSettings, context: ExecutionContext) -> None:
        provider = PROVIDERS[api]
        url = urlsplit(server.base_url or provider.home)
        # Azure's portal shows the whole address of a request, with its `api-version`.
        path = re.sub(r"/(chat/completions|responses|embeddings)$", "", url.path.rstrip("/"))
        query = dict(parse_qsl(url.query))
        self.url = url._replace(path=path, query="", fragment="").geturl()
        self.is_hosted = self.url == provider.home
        self.is_azure = "api-version" in query or (url.hostname or "").endswith(".azure.com")
        host = url.netloc.rpartition("@")[2]
        self.name = provider.title if self.is_hosted else f"The {provider.title}-compatible server at {host}"
        # The provider's own key never goes to another server. A client needs some key, or it looks for one.
        key = server.api_key or (context.get_secret(f"{api.upper()}_API_KEY") if self.is_hosted else "")
        key = key.strip()
        if not (key.isascii() and key.isprintable()):
            raise PermanentError(
                f"The API key for {provider.title} holds characters no key has. Copy it again."
            )
        self._masker = Masker()
        self._masker.add(key)
        self._timeout = server.request_timeout_seconds
        self.wire = Wire()
        self._sdk = importlib.import_module(api)
        self.client = getattr(self._sdk, f"Async{provider.title}")(
            api_key=key or "none",
            base_url=self.url,
            default_query=query,
            default_headers={"api-key": key} if "api-version" in query else None,
            timeout=self._timeout,
            max_retries=0,
            http_client=self.wire,
        )

    @contextmanager
    def worded(self) -> Iterator[None]:
        try:
            yield
        except (errors.AgentRunError, errors.UserError, Malformed, self._sdk.APIStatusError) as error:
            raise self._failure(error) from None

    def _failure(self, error: BaseException) -> Exception:
        for cause in _causes(error):
            if isinstance(cause, Malformed):
                return PermanentError(
                    f"{self.name} sent a reply without '{cause}'. Check that base_url and provider are right."
                )
            if 300 <= (status := getattr(cause, "status_code", 0)) < 400:
                return status_error(self.name, status, "", {})
        if isinstance(error, errors.ModelTimeoutError) and not isinstance(error, errors.ModelHTTPError):
            return RetryableError(
                f"{self.name} did not answer in {self._timeout:g} seconds. Raise request_timeout_seconds."
            )
        if not isinstance(error, errors.ModelAPIError):
            return PermanentError(f"{self.name} cannot be asked this: {self._masker.mask(str(error))}")
        failure = failure_of(error, self.name, self._masker.mask(said_by(error)))
        if getattr(error, "status_code", None) == 404 and not self.is_hosted:
            return PermanentError(
                f"{str(failure).rstrip('.')}. Check model, provider and base_url, "
                "which ends in /v1 for OpenAI's API and not for Anthropic's."
            )
        return failure


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__
