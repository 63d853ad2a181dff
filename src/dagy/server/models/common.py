"""Shapes that several resources share."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    model_validator,
)
from pydantic_core import to_json

from dagy.spec import problems
from dagy.spec.literals import TAG, read_data

T = TypeVar("T")

Role = Literal["viewer", "runner", "editor", "admin"]

NAME_PATTERN = r"^[A-Za-z0-9_][A-Za-z0-9_.+-]{0,127}$"
Name = Annotated[str, StringConstraints(pattern=NAME_PATTERN)]
# A whole number is spelt out. A fraction is refused, since 1.10 has already lost its spelling.
VersionName = Annotated[Name, BeforeValidator(lambda given: str(given) if type(given) is int else given)]

Document = dict[str, Any]

AnyCase = BeforeValidator(lambda word: word.lower() if isinstance(word, str) else word)
"""For a choice among words, which Python spells `INBOUND` and answers spell `inbound`."""


def _read_value(data: Any) -> Any:
    if TAG.encode() not in to_json(data):  # far quicker than the walks below, which hold up the event loop
        return data
    pending = [data]
    for part in pending:
        if isinstance(part, dict) and part.get(TAG) == "packed":  # It may hold a pickle.
            raise ValueError(f"the API takes no packed {TAG} value")
        if isinstance(part, dict | list):
            pending.extend(part.values() if isinstance(part, dict) else part)
    return read_data(data)


Text = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$")]  # PostgreSQL's text cannot hold a NUL

Data = Annotated[
    Any,
    AfterValidator(_read_value),
    Field(
        description='JSON. What JSON lacks is tagged as in a flow file: {"$dagy": "float", "value": "nan"}.'
    ),
]


class Body(BaseModel):
    """A request, in which a misspelt field is an error, and null leaves an optional one out."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        defaulted = {n for n, f in cls.model_fields.items() if not f.is_required() and f.default is not None}
        return {name: value for name, value in data.items() if value is not None or name not in defaulted}


class Answer(BaseModel):
    """A response, in which every field is always present."""

    model_config = ConfigDict(json_schema_serialization_defaults_required=True)


class Page(Answer, Generic[T]):
    items: list[T]
    total: int


def page_of(items: Iterable[T]) -> Page[T]:
    """A list that is short enough to need no paging."""
    listed = list(items)
    return Page(items=listed, total=len(listed))


class Problem(Answer):
    code: str
    cause: str
    fix: str
    message: str
    severity: Literal["error", "warning"] = "error"
    node: str | None = None
    port: str | None = None
    file: str | None = None
    line: int | None = None

    @classmethod
    def of(cls, problem: problems.Problem) -> Self:
        file = problem.file and problems.short_path(problem.file)
        return cls.model_validate(asdict(problem) | {"file": file, "message": str(problem)})

    def plain(self) -> problems.Problem:
        file = Path(self.file).absolute() if self.file else None
        return problems.Problem(**self.model_dump(exclude={"message", "file"}), file=file)


class Issue(Answer):
    field: str
    message: str


class ApiError(Answer):
    code: str
    message: str
    issues: list[Issue]
    problems: list[Problem]
