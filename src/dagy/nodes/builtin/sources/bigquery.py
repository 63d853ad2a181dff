"""The node that reads the result of a BigQuery query, under a cost cap."""

from __future__ import annotations

import itertools
import json
import re
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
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
from dagy.nodes.builtin._decimals import with_narrow_decimals
from dagy.nodes.builtin._http import retry_after, status_error
from dagy.nodes.builtin._steps import step_key
from dagy.nodes.builtin._tables import source_outputs, source_ports
from dagy.nodes.builtin.sources._bigquery_parameters import ParameterType, needed_types, parameter, type_of
from dagy.nodes.typed import NodeConfig, TypedNode, setting

_REQUEST_SECONDS = 120
_ONCE = {"retry": None, "job_retry": None}
# BigQuery throttles with a 403, so the reason decides and not the status.
_PASSING_REASONS = {"ratelimitexceeded", "backenderror", "internalerror", "badgateway"}
_MISSED_POLLS = 3  # in a row, before the attempt fails


class BigQueryConfig(NodeConfig):
    project: str = setting(
        min_length=1, description="The Google Cloud project that runs the query, and pays."
    )
    query: str = setting(min_length=1, kind=ConfigFieldType.CODE, description="GoogleSQL.")
    params: dict[str, Any] = setting({}, label="Parameters", description="Values for @name in the query.")
    param_types: dict[str, ParameterType] = setting(
        {}, label="Parameter types", description="Where a value does not tell, as in {ids: INT64} for a list."
    )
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
    _guessed: Sequence[str] = ()  # parameters whose type nothing told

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
        except (GoogleAPICallError, OSError, TransportError) as error:
            raise self._explained(error) from None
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
        from google.api_core.exceptions import NotFound

        # A job's id is recorded before it is sent. So a later attempt finds the job, and pays for no other
        # unless that one failed, or was only a SELECT whose rows have since expired.
        key = step_key("job1", self.settings, "project", "query", "params", "param_types")
        for number in itertools.count():
            job_id = context.step(f"{key}:{number}", lambda: f"dagy_{uuid.uuid4().hex}")
            job, is_new = self._submit(client, job_id)
            self._wait(client, job, context)
            if job.error_result and not is_new and not context.cancelled:
                continue
            try:
                rows = job.result(timeout=_REQUEST_SECONDS, **_ONCE)
                table = rows.to_arrow(create_bqstorage_client=False)
                break
            except NotFound:
                if is_new or job.statement_type != "SELECT":
                    raise
        if table.num_rows != (rows.total_rows or 0):
            raise RetryableError(f"BigQuery sent {table.num_rows:,} of {rows.total_rows:,} rows.")
        details = {"job_id": job.job_id, "bytes_billed": job.total_bytes_billed, "cache_hit": job.cache_hit}
        return source_outputs(with_narrow_decimals(table, context.log_warning), **details)

    def _submit(self, client: Any, job_id: str) -> tuple[Any, bool]:
        """The job of this id, and whether it is new."""
        from google.api_core.exceptions import Conflict
        from google.cloud.bigquery import QueryJobConfig

        given = self.settings
        config = QueryJobConfig(
            query_parameters=self._parameters(client),
            maximum_bytes_billed=given.maximum_bytes_billed,
            job_timeout_ms=int(given.job_timeout_seconds * 1000),
        )
        try:
            return client.query(given.query, config, job_id, timeout=_REQUEST_SECONDS, **_ONCE), True
        except Conflict as error:
            # A job in a single region is found only by its location, as in `Job shop:europe-west1.ID`.
            named = re.search(rf":([\w-]+)\.{job_id}", error.message)
            location = named[1] if named else given.location
            return client.get_job(job_id, location=location, retry=None, timeout=_REQUEST_SECONDS), False

    def _parameters(self, client: Any) -> list[Any]:
        """A null or an empty list has no type. A free dry run without it tells what the query needs."""
        from google.api_core.exceptions import BadRequest
        from google.cloud.bigquery import QueryJobConfig

        given = self.settings
        types = {name: given.param_types.get(name) or type_of(name, v) for name, v in given.params.items()}
        if None in types.values():
            known = [parameter(name, given.params[name], kind) for name, kind in types.items() if kind]
            config = QueryJobConfig(dry_run=True, query_parameters=known)
            with suppress(BadRequest):  # The query itself will say what is wrong, if anything is.
                trial = client.query(given.query, config, timeout=_REQUEST_SECONDS, **_ONCE)
                needed = needed_types(trial)
                types = {name: kind or needed.get(name.lower()) for name, kind in types.items()}
        self._guessed = [name for name, kind in types.items() if not kind]
        return [parameter(name, given.params[name], kind or "STRING") for name, kind in types.items()]

    def _wait(self, client: Any, job: Any, context: ExecutionContext) -> None:
        from google.api_core.exceptions import GoogleAPICallError

        def stop() -> None:
            with suppress(Exception):  # It is asked again until the job has ended.
                client.cancel_job(job.job_id, location=job.location, retry=None, timeout=10)

        missed = 0
        with interrupt_on_cancel(context, stop):
            while job.state != "DONE":
                try:
                    if not job.done(retry=None, timeout=_REQUEST_SECONDS):
                        with suppress(TimeoutError):
                            job.result(timeout=_REQUEST_SECONDS, **_ONCE)
                    missed = 0
                except (GoogleAPICallError, OSError) as error:
                    # A poll also fails when its job has, which the next look at the job shows.
                    missed += 1
                    failure = self._explained(error)
                    if job.state != "DONE" and missed > _MISSED_POLLS:
                        failure.args = (f"{failure} The job {job.job_id} goes on, and a retry waits for it.",)
                        raise failure from None
                    if job.state != "DONE" and failure.retryable:
                        time.sleep(
                            2**missed / 4 if failure.retry_after is None else min(failure.retry_after, 30)
                        )

    def _explained(self, error: Any) -> NodeError:
        if not hasattr(error, "errors"):
            return RetryableError(f"BigQuery did not answer: {str(error) or 'timed out'}")
        fault = next((each for each in error.errors if isinstance(each, dict)), {})
        reason, said = fault.get("reason", ""), fault.get("message") or error.message
        headers = getattr(error.response, "headers", {})
        if reason == "bytesBilledLimitExceeded":
            return PermanentError(f"BigQuery: {said} Narrow the query, or raise 'maximum_bytes_billed'.")
        if reason.lower().removeprefix("job") in _PASSING_REASONS:
            return RetryableError(f"BigQuery: {reason}: {said}", retry_after(headers))
        if reason == "invalidQuery" and self._guessed:
            names = ", ".join(self._guessed)
            return PermanentError(
                f"BigQuery: {said} Having no value, {names} went as STRING: set 'param_types'."
            )
        if reason and error.code not in (401, 403):
            return PermanentError(f"BigQuery: {reason}: {said}")
        return status_error("BigQuery", error.code or 500, f"{reason} {said}", headers)
