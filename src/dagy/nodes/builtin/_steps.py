"""Name a node's journalled steps after the settings that they depend on."""

from hashlib import sha256

from pydantic import BaseModel

from dagy.values.jsonform import to_text


def step_key(prefix: str, settings: BaseModel, *names: str) -> str:
    """A resumed node keeps its steps even if it was edited. Under this key, only those that still hold."""
    chosen = to_text([getattr(settings, name) for name in names])
    return f"{prefix}:{sha256(chosen.encode()).hexdigest()[:32]}"
