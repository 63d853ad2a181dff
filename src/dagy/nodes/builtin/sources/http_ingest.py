"""The node that reads a table from an HTTP API, page by page."""

from __future__ import annotations

import asyncio
import io
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import model_validator

from dagy.formats.names import format_of, is_zipped
from dagy.formats.options import ReadOptions
from dagy.nodes import (
    ConfigFieldType,
    ConnectorDef,
    ExecutionContext,
    ExecutionResult,
    NodeCategory,
    NodeMetadata,
    PermanentError,
)
from dagy.nodes.builtin import official
from dagy.nodes.builtin._http import MEGABYTE, AnyCase, ReplyTooLarge, send
from dagy.nodes.builtin._steps import step_key
from dagy.nodes.builtin._tables import source_outputs, source_ports
from dagy.nodes.builtin._text_setting import Text
from dagy.nodes.traits import Traits
from dagy.nodes.typed import NodeConfig, TypedNode, setting
from dagy.values.jsonform import to_json, to_text

if TYPE_CHECKING:
    import httpx

_FORMAT_WORDS = {
    "json": "json",
    "csv": "csv",
    "tab-separated": "tsv",
    "spreadsheetml": "xlsx",
    "parquet": "parquet",
}


class _Request(NodeConfig):
    url: str = setting(label="URL", pattern="^https?://", description="The address of the first page.")
    method: Annotated[Literal["GET", "POST", "PUT", "PATCH", "DELETE"], AnyCase] = setting(
        "GET", description="The request's method."
    )
    query: dict[str, Any] = setting({}, description="Query parameters, which are escaped for you.")
    headers: dict[str, Text] = setting({}, description="Further headers.")
    body: Any = setting(None, description="The request's body: text as it is, anything else as JSON.")
    token: str | None = setting(None, kind=ConfigFieldType.SECRET, description="Sent as a bearer token.")
    token_header: str | None = setting(
        None, description="Send the token in this header instead, as in X-API-Key."
    )
    username: str | None = setting(None, description="For basic authentication.")
    password: str | None = setting(None, kind=ConfigFieldType.SECRET, description="For basic authentication.")
    paging: Literal["auto", "none", "link", "cursor"] = setting(
        "auto",
        description="How to find the next page. Auto uses the cursor if one is set, else a Link header.",
    )
    cursor_path: str | None = setting(
        None, description="The dotted path in a reply to the next page's cursor or URL, as in meta.next."
    )
    cursor_param: str | None = setting(
        None, label="Cursor parameter", description="The query parameter for the cursor. Unset, it is a URL."
    )
    cursor_in_body: bool = setting(False, description="Put the cursor parameter in the JSON body instead.")
    max_pages: int = setting(
        1000, gt=0, description="More pages than this is an error, not a shorter result."
    )
    request_timeout_seconds: float = setting(60, gt=0, description="How long to wait for the server.")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not self.cursor_path and (self.paging == "cursor" or self.cursor_param):
            raise ValueError("paging by cursor needs 'cursor_path'")
        if self.paging == "link" and self.cursor_path:
            raise ValueError("paging by link takes no 'cursor_path'")
        if self.cursor_in_body and not (self.cursor_param and isinstance(self.body or {}, dict)):
            raise ValueError("'cursor_in_body' needs 'cursor_param', and an object as 'body'")
        return self


class HttpIngestConfig(ReadOptions, _Request):
    pass


class HttpIngest(TypedNode[HttpIngestConfig]):
    # Any other method may have a side effect, which an upgrade must not repeat.
    _traits = Traits(
        revision=lambda config: "1.1.0" if str(config.get("method", "GET")).upper() == "GET" else None
    )

    @classmethod
    def metadata(cls) -> NodeMetadata:
        about = "Reads JSON, CSV or another format from a URL into a table, following its pages."
        return official(
            "http_ingest", "Read HTTP", about, NodeCategory.INGESTION, "globe", "api", "rest", "fetch"
        )

    @classmethod
    def connectors(cls) -> list[ConnectorDef]:
        return source_ports("The rows of all the pages.", "`pages`, the last `status`, and `warnings`.")

    async def execute(self, context: ExecutionContext) -> ExecutionResult:
        import httpx

        given = self.settings
        paging = ("paging", "records", "cursor_path", "cursor_param", "cursor_in_body")
        asked = step_key("pages1", given, "url", "method", "query", "body", *paging)
        pages: list[dict[str, Any]] = []
        seen: set[str] = set()
        room, following = given.max_megabytes * MEGABYTE, None
        async with httpx.AsyncClient(
            timeout=given.request_timeout_seconds,
            follow_redirects=True,
            event_hooks={"request": [self._authorize]},
        ) as client:
            while True:
                key = f"page {len(pages) + 1}"
                # Pages are journalled, so a retry after throttling goes on from the page that failed.
                page = await context.astep(f"{asked}:{key}", self._fetch, client, following, room)
                pages.append(page)
                room -= len(page["body"])
                if (following := page["next"]) is None:
                    break
                if to_text(following) in seen:
                    raise PermanentError(
                        f"{self._name}: {key} leads to a page already read. Check 'cursor_path'."
                    )
                if len(pages) == given.max_pages:
                    raise PermanentError(f"{self._name} has over {len(pages):,} pages. Raise 'max_pages'.")
                seen.add(to_text(following))
        return ExecutionResult.from_success(await asyncio.to_thread(self._tabulate, pages, context))

    @property
    def _name(self) -> str:
        import httpx

        return f"The API at {httpx.URL(self.settings.url).netloc.decode()}"

    def _is_own(self, url: httpx.URL) -> bool:
        own = type(url)(self.settings.url)
        is_upgrade = (own.scheme, url.scheme, own.port, url.port) == ("http", "https", None, None)
        return url.host == own.host and (is_upgrade or (url.scheme, url.port) == (own.scheme, own.port))

    async def _authorize(self, request: httpx.Request) -> None:
        """Give headers and credentials to the configured server, and to none that it redirects to."""
        import httpx

        given = self.settings
        headers = httpx.Headers(given.headers)
        if given.token:
            token = given.token.strip()
            headers[given.token_header or "Authorization"] = (
                token if given.token_header else f"Bearer {token}"
            )
        if not self._is_own(request.url):
            for name in headers:
                request.headers.pop(name, None)
            return
        request.headers.update(headers)
        if given.username is not None:
            next(httpx.BasicAuth(given.username, given.password or "").auth_flow(request))

    async def _fetch(self, client: httpx.AsyncClient, following: Any, room: int) -> dict[str, Any]:
        given = self.settings
        url, body = self._address(following)
        content = {"content": body} if isinstance(body, str | bytes) else {"json": to_json(body)}
        try:
            reply = await send(client, "The API", given.method, url, max_bytes=room, **content)
        except ReplyTooLarge:
            limit = f"{given.max_megabytes:,} MB"
            raise PermanentError(
                f"{self._name} sent over {limit}. Ask for less, or raise 'max_megabytes'."
            ) from None
        page = {"status": reply.status_code, "body": reply.content, "format": self._format(reply)}
        page["encoding"] = reply.charset_encoding if "encoding" not in given.model_fields_set else None
        # Parsed here too, so that a broken reply is not journalled and replayed.
        documents = await asyncio.to_thread(self._documents, page)
        return {**page, "next": self._next(reply, documents, following)}

    def _address(self, following: Any) -> tuple[httpx.URL | str, Any]:
        import httpx

        given = self.settings
        cursor = {given.cursor_param: following} if given.cursor_param and following is not None else {}
        if following is not None and not cursor:
            return following, given.body
        query = {name: value for name, value in to_json(given.query).items() if value is not None}
        try:
            url = httpx.URL(given.url)
        except httpx.InvalidURL:
            raise PermanentError("'url' is not a valid address. Check its host and port.") from None
        query |= {} if given.cursor_in_body else cursor
        body = {**(given.body or {}), **cursor} if given.cursor_in_body else given.body
        return url.copy_merge_params(query) if query else url, body

    def _format(self, reply: httpx.Response) -> str:
        declared = reply.headers.get("content-type", "").lower()
        if declared.startswith("application/zip") or is_zipped(reply.url.path):
            return "zip"
        if self.settings.format != "auto":
            return self.settings.format
        if not reply.content or self.settings.records or self.settings.cursor_path:
            return "json"
        if named := next((format for word, format in _FORMAT_WORDS.items() if word in declared), None):
            return named
        try:
            return format_of(reply.url.path, "auto")
        except PermanentError:
            if declared.startswith("text/"):
                return "text"
            raise PermanentError(
                f"{self._name} sent {declared or 'no content type'}. Set 'format'."
            ) from None

    def _documents(self, page: dict[str, Any]) -> list[Any] | None:
        from dagy.formats.reading import decode, naming
        from dagy.formats.records import parse_documents

        if page["format"] not in ("json", "jsonl") or page["body"].startswith(b"\x1f\x8b"):
            return None
        with naming(self._name):
            return parse_documents(decode(page["body"], page["encoding"] or self.settings.encoding))

    def _next(self, reply: httpx.Response, documents: list[Any] | None, current: Any) -> Any:
        """The next page's cursor or URL; None after the last."""
        from dagy.formats.records import follow

        given = self.settings
        if given.paging == "none":
            return None
        following: Any = reply.links.get("next", {}).get("url")
        if given.cursor_path:
            try:
                following = follow(documents[-1] if documents else None, given.cursor_path)
            except LookupError:
                return None
        if following is None or following is False or following == "":
            return None
        if given.cursor_param:
            # A feed that is caught up gives no rows, and the same cursor for next time.
            return None if following == current and not self._has_rows(documents) else following
        if given.cursor_path and not (isinstance(following, str) and set("/?") & set(following)):
            raise PermanentError(f"{self._name} gave a cursor that is not a URL. Set 'cursor_param'.")
        url = reply.url.join(following)
        if not self._is_own(url):
            raise PermanentError(
                f"{self._name} puts its next page on another server, {url.host}. Use that one."
            )
        return str(url)

    def _has_rows(self, documents: list[Any] | None) -> bool:
        from dagy.formats.records import rows_in

        return any(rows_in(document, self.settings.records) for document in documents or ())

    def _tabulate(self, pages: list[dict[str, Any]], context: ExecutionContext) -> dict[str, Any]:
        from dagy.formats.reading import TableReader
        from dagy.formats.records import follow

        reader = TableReader(self.settings, context.log_warning)
        documents = []
        for number, page in enumerate(pages, 1):
            if (found := self._documents(page)) is not None:
                documents += found
            else:
                name = f"{self._name}, page {number}"
                reader.add(name, io.BytesIO(page["body"]), page["format"], page["encoding"])
        if documents:
            reader.add_documents(self._name, documents)
        if len(pages) == 1 and self.settings.cursor_path and self.settings.paging != "none":
            try:
                follow(documents[-1] if documents else None, self.settings.cursor_path)
            except LookupError as error:
                reader.warn(f"Read one page only: for 'cursor_path', {error}.")
        status = pages[-1]["status"]
        return source_outputs(reader.table(), warnings=reader.warnings, pages=len(pages), status=status)
