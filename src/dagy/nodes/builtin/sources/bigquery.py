"""The node that reads the result of a BigQuery query, under a cost cap."""

from __future__ import annotations

import datetime as dt
import json
from collections.abc import Mapping
from contextlib import closing, suppress
from decimal import Decimal
from typing import Any

from dagy.nodes import (
    BlockingNode,
    ConfigFieldType,
    ConnectorDef,
    ExecutionContext,
    NodeCategory,
    NodeError,
    NodeMetadata,
    PermanentError,
    RetryableError,
)
from dagy.nodes.builtin import official
from dagy.nodes.builtin._cancelling import interrupt_on_cancel
from dagy.nodes.builtin._http import retry_after, status_error
from dagy.nodes.builtin._tables import source_outputs, source_ports
from dagy.nodes.typed import NodeConfig, TypedNode, setting

_REQUEST_SECONDS = 120
# BigQuery throttles with a 403, so the reason decides and not the status.
_PASSING_REASONS = {"ratelimitexceeded", "backenderror", "internalerror", "badgateway"}
_PARAMETER_TYPES = {
    bool: "BOOL",
    int: "INT64",
    float: "FLOAT64",
    Decimal: "BIGNUMERIC",
    str: "STRING",
    bytes: "BYTES",
    dt.date: "DATE",
    dt.time: "TIME",
    dt.datetime: "DATETIME",
}


class BigQueryConfig(NodeConfig):
    project: str = setting(
        min_length=1, description="The Google Cloud project that runs the query, and pays."
    )
    query: str = setting(min_length=1, kind=ConfigFieldType.CODE, description="GoogleSQL.")
    params: dict[str, Any] = setting({}, label="Parameters", description="Values for @name in the query.")
    maximum_bytes_billed: int = setting(
        10 * 2**30,
        gt=0,
        description="BigQuery refuses, at no charge, a query that would bill more. 10 GiB by default.",
    )
    location: str | None = setting(None, description="Where the data is, such as EU.")
    credentials: str | None = setting(
        None,
        kind=ConfigFieldType.SECRET,
        description="A service account's JSON key. Unset, Application Default Credentials apply.",
    )
    endpoint_url: str | None = setting(
        None, label="Endpoint", pattern="^https?://", description="The API's URL, if it is not Google's."
    )
    anonymous: bool = setting(False, description="Send no credentials, as an emulator expects.")
    job_timeout_seconds: float = setting(3600, gt=0, description="Stop the query after this long.")


class BigQueryIngest(TypedNode[BigQueryConfig], BlockingNode):
    @classmethod
    def metadata(cls) -> NodeMetadata:
        about = "Reads the result of a BigQuery query into a table, under a cost cap."
        return official(
            "bigquery_ingest", "Read BigQuery", about, NodeCategory.INGESTION, "warehouse", "sql", "gcp"
        )

    @classmethod
    def connectors(cls) -> list[ConnectorDef]:
        return source_ports("The query's rows.", "`job_id`, `bytes_billed` and `cache_hit`.")

    @classmethod
    def requires(cls, config: Mapping[str, Any]) -> Mapping[str, str]:
        return {"google.cloud.bigquery": "bigquery"}

    def process(self, context: ExecutionContext) -> dict[str, Any]:
        from google.api_core.exceptions import GoogleAPICallError
        from google.auth.exceptions import GoogleAuthError, TransportError

        try:
            with closing(self._client()) as client:
                return self._query(client, context)
        except GoogleAPICallError as error:
            raise self._explained(error) from None
        except (OSError, TransportError) as error:
            raise RetryableError(f"BigQuery did not answer: {str(error) or 'timed out'}") from None
        except GoogleAuthError as error:
            kind = RetryableError if error.retryable else PermanentError
            raise kind(f"BigQuery: could not sign in. Check 'credentials'. {error}") from None

    def _client(self) -> Any:
        from google.auth.credentials import AnonymousCredentials
        from google.cloud import bigquery
        from google.oauth2.service_account import Credentials

        given = self.settings
        credentials = AnonymousCredentials() if given.anonymous else None
        if given.credentials:
            try:
                credentials = Credentials.from_service_account_info(json.loads(given.credentials))
            except (ValueError, AttributeError):
                raise PermanentError(
                    "BigQuery: 'credentials' must be a service account's JSON key."
                ) from None
        options = {"api_endpoint": given.endpoint_url}
        return bigquery.Client(given.project, credentials, location=given.location, client_options=options)

    def _query(self, client: Any, context: ExecutionContext) -> dict[str, Any]:
        from google.cloud import bigquery

        given = self.settings
        config = bigquery.QueryJobConfig(
            query_parameters=[_parameter(name, value) for name, value in given.params.items()],
            maximum_bytes_billed=given.maximum_bytes_billed,
            job_timeout_ms=int(given.job_timeout_seconds * 1000),
        )
        once = {"retry": None, "job_retry": None}
        job = client.query(given.query, config, timeout=_REQUEST_SECONDS, **once)

        def stop() -> None:
            with suppress(Exception):  # The failure that led here is the one to report.
                client.cancel_job(job.job_id, location=job.location, retry=None, timeout=10)

        try:
            with interrupt_on_cancel(context, stop):
                while not job.done(retry=None, timeout=_REQUEST_SECONDS):
                    with suppress(TimeoutError):
                        job.result(timeout=_REQUEST_SECONDS, **once)
        except BaseException:
            if job.state != "DONE":
                stop()  # A retry starts a new job, and both would be billed.
            raise
        rows = job.result(timeout=_REQUEST_SECONDS, **once)
        table = rows.to_arrow(create_bqstorage_client=False)
        if table.num_rows != (rows.total_rows or 0):
            raise RetryableError(f"BigQuery sent {table.num_rows:,} of {rows.total_rows:,} rows.")
        return source_outputs(
            table, job_id=job.job_id, bytes_billed=job.total_bytes_billed, cache_hit=job.cache_hit
        )

    def _explained(self, error: Any) -> NodeError:
        fault = next((each for each in error.errors if isinstance(each, dict)), {})
        reason, said = fault.get("reason", ""), fault.get("message") or error.message
        headers = getattr(error.response, "headers", {})
        if reason == "bytesBilledLimitExceeded":
            return PermanentError(f"BigQuery: {said} Narrow the query, or raise 'maximum_bytes_billed'.")
        if reason.lower().removeprefix("job") in _PASSING_REASONS:
            return RetryableError(f"BigQuery: {reason}: {said}", retry_after(headers))
        if reason and error.code not in (401, 403):
            return PermanentError(f"BigQuery: {reason}: {said}")
        return status_error("BigQuery", error.code or 500, f"{reason} {said}", headers)


def _parameter(name: str, value: Any) -> Any:
    from google.cloud.bigquery import ArrayQueryParameter, ScalarQueryParameter

    items = list(value) if isinstance(value, list | tuple) else [value]
    kinds = {_parameter_type(item) for item in items if item is not None} or {"STRING"}
    kinds = {"FLOAT64"} if kinds == {"INT64", "FLOAT64"} else kinds
    kind = kinds.pop()
    if kinds or kind is None:
        raise PermanentError(f"BigQuery: parameter '{name}' must be one plain value, or a list of one type.")
    if isinstance(value, list | tuple):
        return ArrayQueryParameter(name, kind, items)
    return ScalarQueryParameter(name, kind, value)


def _parameter_type(value: Any) -> str | None:
    if isinstance(value, dt.datetime) and value.tzinfo:
        return "TIMESTAMP"
    return next((_PARAMETER_TYPES[cls] for cls in type(value).__mro__ if cls in _PARAMETER_TYPES), None)
