"""What may start a deployed flow: a person, a schedule, a signed webhook, or another flow's end."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Annotated, Any, Final, Literal, Self, TypeAlias
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import Field, ValidationError, field_validator, model_validator

from dagy.spec.model import FlowSpec
from dagy.spec.model_errors import Fault, StrictModel, faults_of
from dagy.spec.problems import InvalidFlow, Problem, line_of, shown, suggest

ANY_FLOW: Final = "*"

_CRON_ALIASES: Final = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


class ManualTrigger(StrictModel):
    """The flow is started by hand or through the API, as any flow can be."""

    type: Literal["manual"]


class ScheduleTrigger(StrictModel):
    """Starts a run at each tick of a cron expression."""

    type: Literal["schedule"]
    cron: str = Field(description="Five fields; six with seconds first; or an alias such as @daily.")
    timezone: str = Field("UTC", description="An IANA name, such as Europe/Oslo.")
    catch_up: Literal["none", "latest", "all"] = Field(
        "latest", description="Which of the ticks missed while no server was up still run."
    )
    overlap: Literal["skip", "queue", "allow"] = Field(
        "skip", description="What a tick does while the previous tick's run is unfinished."
    )
    deadline_seconds: float | None = Field(
        None, gt=0, le=10**9, description="A tick that has not completed this long after its time is `late`."
    )
    params: dict[str, Any] = Field({}, description="Values for the flow's parameters.")

    @field_validator("cron")
    @classmethod
    def _expand_cron(cls, cron: str) -> str:
        cron = _CRON_ALIASES.get(cron.strip().lower(), cron)
        try:
            CronSim(cron, datetime(2000, 1, 1, tzinfo=UTC))
        except (CronSimError, ValueError) as error:
            raise ValueError(
                f"{shown(cron)} is not a cron expression: {str(error).lower()}\n"
                'Write minute, hour, day, month and weekday, as in "30 6 * * mon-fri", or @daily.'
            ) from None
        return cron

    @field_validator("timezone")
    @classmethod
    def _check_timezone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            fix = suggest(name, sorted(available_timezones()), "Use an IANA name, such as Europe/Oslo.")
            raise ValueError(f"there is no time zone {shown(name)}\n{fix}") from None
        return name

    @field_validator(
        "catch_up", mode="before", json_schema_input_type=Literal["none", "latest", "all"] | bool
    )
    @classmethod
    def _accept_flag(cls, value: Any) -> Any:
        return "all" if value is True else "none" if value is False else value


class Webhook(StrictModel):
    secret: str = Field(
        pattern=r"^[\w.-]+$", description="The name of the secret that signs each request, not its value."
    )


class EventTrigger(StrictModel):
    """Starts a run on a signed webhook, or when a run of another flow ends."""

    type: Literal["event"]
    webhook: Webhook | None = None
    flow: str | None = Field(None, min_length=1, description='The flow to follow, or "*" for all others.')
    states: list[Literal["completed", "failed", "cancelled", "late"]] = Field(
        ["completed"],
        min_length=1,
        description="The endings that count, and `late` for a tick past its deadline.",
    )
    params: dict[str, Any] = Field({}, description="Values for the flow's parameters.")

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.webhook is None) == (self.flow is None):
            raise ValueError(
                "an event trigger has exactly one source\nSet `webhook: {secret: NAME}` or `flow: NAME`."
            )
        if self.webhook and "states" in self.model_fields_set:
            raise ValueError("'states' applies only to an event from another `flow`\nRemove it.")
        return self


Trigger: TypeAlias = Annotated[ManualTrigger | ScheduleTrigger | EventTrigger, Field(discriminator="type")]

_MODELS: Final[dict[str, type[ManualTrigger | ScheduleTrigger | EventTrigger]]] = {
    "manual": ManualTrigger,
    "schedule": ScheduleTrigger,
    "event": EventTrigger,
}


def parse_triggers(spec: FlowSpec) -> list[Trigger]:
    """The triggers in order, with defaults filled in and cron aliases expanded. Raises InvalidFlow."""
    triggers, faults = read_triggers(spec)
    if faults:
        raise InvalidFlow(
            Problem(fault.code, fault.cause, fault.fix, file=spec.file, line=line_of(spec.lines, fault.keys))
            for fault in faults
        )
    return list(triggers.values())


def read_triggers(spec: FlowSpec) -> tuple[dict[int, Trigger], list[Fault]]:
    """The sound triggers by their index, and what is wrong with the others."""
    triggers, faults = {}, []
    for index, written in enumerate(spec.triggers):
        keys = ("triggers", index)
        kind = str(written.get("type")) if isinstance(written, dict) else None
        if kind not in _MODELS:
            fix = suggest(kind, _MODELS) if kind else "Write a mapping, such as {type: manual}."
            faults.append(Fault(keys, "bad-trigger", f"trigger {index + 1} has no known `type`", fix))
            continue
        try:
            triggers[index] = _MODELS[kind].model_validate(written)
        except ValidationError as invalid:
            faults += [
                fault._replace(keys=keys + fault.keys, code="bad-trigger")
                for fault in faults_of(invalid, _MODELS[kind])
            ]
    return triggers, faults
