"""What a flow needs of the server that runs it, and what in it is better kept there."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from dagy.errors import DagyError
from dagy.server.inspector.answers import SecretUse
from dagy.spec.credentials import Credential
from dagy.spec.expressions.templates import parse, references
from dagy.spec.model import FlowSpec
from dagy.spec.ports import node_class
from dagy.spec.problems import Problem
from dagy.spec.triggers import ANY_FLOW
from dagy.spec.wiring import config_settings, control_settings


def secret_uses(spec: FlowSpec) -> Iterator[SecretUse]:
    for path, node, _ in spec.walk():
        settings = [setting.value for setting in (*config_settings(node), *control_settings(node))]
        names = [*_secrets_in([node.inputs, settings]), *_default_secrets(node_class(node), node.config)]
        yield from (SecretUse(name=name, node=path) for name in dict.fromkeys(names))
    hooks = [trigger.get("webhook") for trigger in spec.triggers if isinstance(trigger, dict)]
    signing = [hook.get("secret") for hook in hooks if isinstance(hook, dict)]
    for name in dict.fromkeys(
        [*_secrets_in(spec.outputs), *(name for name in signing if isinstance(name, str))]
    ):
        yield SecretUse(name=name, node=None)


def _secrets_in(setting: Any) -> list[str]:
    with suppress(DagyError):  # Validation reports an expression that cannot be read.
        return [
            read.port
            for read in references(parse(setting))
            if read.name == "secrets" and read.port and not read.guarded
        ]
    return []


def _default_secrets(cls: Any, config: dict[str, Any]) -> list[str]:
    """Those that a built-in node reads when it is given no key."""
    fields = getattr(getattr(cls, "config_model", None), "model_fields", ())
    if "api_key" not in fields or config.get("api_key") or config.get("base_url"):
        return []
    if "provider" in fields:
        is_claude = str(config.get("model")).startswith("claude-")
        provider = config.get("provider") or ("anthropic" if is_claude else "openai")
        return [f"{provider.upper()}_API_KEY"] if provider in ("openai", "anthropic") else []
    return ["PINECONE_API_KEY"] if cls.metadata().node_type == "pinecone" else []


def followed_flows(spec: FlowSpec) -> list[str]:
    named = (trigger.get("flow") for trigger in spec.triggers if isinstance(trigger, dict))
    return [name for name in named if name and isinstance(name, str) and name not in (spec.name, ANY_FLOW)]


def written_in_clear(credential: Credential) -> Problem:
    cause = f"'{credential.setting}' is written into the flow's file, where anyone who gets the file reads it"
    fix = "Store it as a secret."
    return Problem("written-credential", cause, fix, credential.node, credential.setting, severity="warning")
