"""Refusals: failures that the API answers with a status, a code and what to change."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from starlette.responses import Response

from dagy.errors import DagyError
from dagy.nodes.exceptions import PermanentError
from dagy.runs.errors import Conflict, NotFound, QueueFull, Refused, TooLarge
from dagy.server.models.common import ApiError, Issue, Problem
from dagy.server.node_store.base import NodeExists, NodeNotFound, NodeTooLarge
from dagy.spec.problems import InvalidFlow
from dagy.store.database import StoreError
from dagy.store.runs import RunBusy

_CODES = {
    400: "BAD_REQUEST",
    401: "UNAUTHORIZED",
    403: "FORBIDDEN",
    404: "NOT_FOUND",
    405: "METHOD_NOT_ALLOWED",
    409: "CONFLICT",
    412: "PRECONDITION_FAILED",
    413: "TOO_LARGE",
    422: "INVALID",
    429: "TOO_MANY_RUNS",
    500: "INTERNAL",
    503: "UNAVAILABLE",
}


class Refusal(DagyError):
    def __init__(
        self,
        status: int,
        message: str,
        *,
        field: str | None = None,
        problems: Sequence[Problem] = (),
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__("\n".join([message, *(problem.message for problem in problems)]))
        self.status = status
        self.headers = headers
        self.for_editors = self  # It may say more.
        self.body = ApiError(
            code=_CODES.get(status, "ERROR"),
            message=message,
            issues=[Issue(field=field, message=message)] if field else [],
            problems=list(problems),
        )

    @staticmethod
    def restored(status: int, body: ApiError) -> "Refusal":
        field = body.issues[0].field if body.issues else None
        return Refusal(status, body.message, field=field, problems=body.problems)


def response_for(error: DagyError) -> Response:
    refusal = as_refusal(error)
    return Response(refusal.body.model_dump_json(), refusal.status, refusal.headers, "application/json")


def as_refusal(error: DagyError) -> Refusal:
    match error:
        case Refusal():
            return error
        case InvalidFlow():
            return Refusal(422, "The flow is not valid.", problems=[Problem.of(p) for p in error.problems])
        case StoreError():
            return Refusal(503, str(error), headers={"Retry-After": "1"})
        case NodeExists() | NodeNotFound():
            return Refusal(409 if isinstance(error, NodeExists) else 404, str(error), field="node_type")
        case NodeTooLarge():
            return Refusal(413, str(error), field="body")
        case QueueFull():
            return Refusal(429, str(error), headers={"Retry-After": "1"})
        case Refused():
            status = {NotFound: 404, Conflict: 409, TooLarge: 413}.get(type(error), 422)
            return Refusal(status, str(error), field=error.field)
        case RunBusy():
            return Refusal(409, str(error))
    return Refusal(422, str(error))


@contextmanager
def refusing_params() -> Iterator[None]:
    try:
        yield
    except InvalidFlow as invalid:
        raise _bad_params(invalid) from None
    except PermanentError as error:  # such as a value that nests too deeply to store
        raise Refusal(422, str(error), field="params") from None


def _bad_params(invalid: InvalidFlow) -> Refusal:
    problems = [
        replace(problem, fix="Give it a value under `params`.")
        if problem.code == "missing-param"
        else problem
        for problem in invalid.problems
    ]
    message = " ".join(str(replace(problem, file=None, line=None)) for problem in problems)
    return Refusal(
        422, message[:1].upper() + message[1:], field="params", problems=list(map(Problem.of, problems))
    )
