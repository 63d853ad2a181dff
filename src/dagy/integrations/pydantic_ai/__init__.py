"""Durable pydantic-ai agents. It needs the `agents` extra."""

from importlib.util import find_spec

if find_spec("pydantic_ai") is None:
    raise ImportError("Durable agents need pydantic-ai. Install it with: pip install 'dagy[agents]'")

from dagy.integrations.pydantic_ai.durability import DagyDurability

__all__ = ["DagyDurability"]
