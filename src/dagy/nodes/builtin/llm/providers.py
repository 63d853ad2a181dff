"""The two APIs that the LLM nodes speak, and whose they are."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Final


@dataclass
class Provider:
    title: str
    home: str
    default_model: str


PROVIDERS: Final = {
    "openai": Provider("OpenAI", "https://api.openai.com/v1", "gpt-5.4-mini"),
    "anthropic": Provider("Anthropic", "https://api.anthropic.com", "claude-haiku-5-5"),
}
