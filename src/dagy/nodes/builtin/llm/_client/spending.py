"""Hold a model's requests to the run's budget."""

from __future__ import annotations

from typing import Any

from dagy.nodes import ExecutionContext


class Spending:
    """`model` is one of pydantic-ai's, for chat or for embeddings."""

    def __init__(self, model: Any, context: ExecutionContext) -> None:
        self._name, self._context = model.model_name, context
        self._host = {"provider": model.system, "url": model.base_url or ""}

    def check(self) -> None:
        """Before a request: fails if the model has no price, and waits if the budget is spent."""
        self._context.recorder.pricing.check(self._name, **self._host)
        self._context.check_budget()

    def record(self, usage: Any, served: str | None) -> None:
        pricing = self._context.recorder.pricing
        cost = pricing.cost(self._name, usage, served=served or "", **self._host)
        if pricing.is_required and not (usage.input_tokens or usage.output_tokens):
            self._context.log_warning("The server reported no tokens, so the budget cannot count this call.")
        self._context.record_usage(usage.input_tokens, usage.output_tokens, cost_usd=cost)
