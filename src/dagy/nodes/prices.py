"""What a model's tokens cost, by the flow's own prices or by those bundled with genai-prices."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from dagy.errors import PermanentError


@dataclass(frozen=True, slots=True)
class Tokens:
    input_tokens: int = 0
    output_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Pricing:
    """What a flow's budget says of money."""

    own: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # dollars for a million tokens
    is_required: bool = False  # the budget is in dollars, so nothing may go uncounted

    @classmethod
    def of(cls, budget: Mapping[str, Any]) -> Pricing:
        return cls(budget.get("prices", {}), "usd" in budget)

    def cost(
        self, model: str, usage: Any, *, served: str = "", provider: str = "", url: str = ""
    ) -> float | None:
        """In dollars. `usage` is `Tokens`, or pydantic-ai's, which tells cached tokens apart.

        `served` is the model that the reply names: a local server answers to any name with the one it has.
        """
        if (own := self.own.get(model)) is not None:
            return float(own["input"] * usage.input_tokens + own.get("output", 0) * usage.output_tokens) / 1e6
        cost = _bundled(served or model, usage, provider, url)
        return _bundled(model, usage, provider, url) if cost is None and self.is_required else cost

    def check(self, model: str, *, provider: str = "", url: str = "") -> None:
        """Refuse a model whose calls the budget could not count."""
        if self.is_required and self.cost(model, Tokens(), provider=provider, url=url) is None:
            raise PermanentError(
                f"The flow's budget is in dollars, and the model '{model}' has no known price. "
                "Add the dollars for a million tokens to the budget, with 0 if it is free: "
                f"prices: {{{model!r}: {{input: 0.5, output: 2}}}}"
            )


def total_cost(costs: Iterable[float | None]) -> float | None:
    """Of those that are known. Rounded, so that ten times $0.10 reaches a budget of $1."""
    known = [cost for cost in costs if cost is not None]
    return round(sum(known), 12) if known else None


def _bundled(model: str, usage: Any, provider: str, url: str) -> float | None:
    for place in _places_with_a_price(model, provider, url):
        from genai_prices import Usage, calc_price

        if isinstance(usage, Tokens):
            usage = Usage(input_tokens=usage.input_tokens, output_tokens=usage.output_tokens)
        with suppress(LookupError, ValueError):
            return float(calc_price(usage, model, **place).total_price)
    return None


@lru_cache(maxsize=256)
def _places_with_a_price(model: str, provider: str, url: str) -> list[dict[str, Any]]:
    """The address decides, since hosts charge differently for one model. Behind a proxy, the name does."""
    try:
        from genai_prices import Usage, calc_price  # whose prices change only when the package does
    except ImportError:
        return []
    places: list[dict[str, Any]] = [{"provider_api_url": url}] if url else []
    found = []
    for place in (*places, {"provider_id": provider or "openai"}, {}):
        with suppress(LookupError, ValueError):
            calc_price(Usage(), model, **place)
            found.append(place)
    return found
