"""Hold a model's requests to the run's budget."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

from dagy.nodes import ExecutionContext


class Spending:
    """`model` is one of pydantic-ai's, for chat or for embeddings."""

    def __init__(self, model: Any, context: ExecutionContext) -> None:
        self._models, self._context = _members(model), context

    def check(self) -> None:
        """Before a request: fails if the model has no price, and waits if the budget is spent."""
        for model in self._models:
            self._context.recorder.pricing.check(model.model_name, **_host_of(model))
        self._context.check_budget()

    def record(self, usage: Any, served: str | None, failed_attempts: Sequence[Any] | None = None) -> None:
        """Each failed attempt is of one of a fallback's models, in turn. A rejected reply is paid for too."""
        models = iter(self._models)
        for attempt, model in zip(failed_attempts or (), models, strict=False):
            if attempt.usage is not None:
                self._record(model, attempt.usage, None)
        self._record(next(models, self._models[-1]), usage, served)

    def _record(self, model: Any, usage: Any, served: str | None) -> None:
        pricing = self._context.recorder.pricing
        cost = pricing.cost(model.model_name, usage, served=served or "", **_host_of(model))
        if pricing.is_required and not (usage.input_tokens or usage.output_tokens):
            self._context.log_warning("The server reported no tokens, so the budget cannot count this call.")
        self._context.record_usage(usage.input_tokens, usage.output_tokens, cost_usd=cost)


def _members(model: Any) -> list[Any]:
    inner = model
    while isinstance(inner, WrapperModel):
        inner = inner.wrapped
    if isinstance(inner, FallbackModel):
        return [member for each in inner.models for member in _members(each)]
    return [model]


def _host_of(model: Any) -> dict[str, str]:
    return {"provider": model.system, "url": model.base_url or ""}
