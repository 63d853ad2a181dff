"""The settings that the LLM nodes share."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, model_validator

from dagy.nodes import ConfigFieldType
from dagy.nodes.builtin._text_setting import Text
from dagy.nodes.builtin.llm.conversation import JsonSchema, Message, Tool
from dagy.nodes.typed import NodeConfig, setting

LLM_EXTRA = {"pydantic_ai": "llm", "openai": "llm", "anthropic": "llm"}
ProviderName = Literal["openai", "anthropic"]
PROVIDER_HELP = "The API to speak. Local servers such as llama.cpp, Ollama and vLLM speak OpenAI's."


def _web_address(url: str) -> str:
    if url and not url.startswith(("http://", "https://")):
        raise ValueError("must start with https:// or http://")
    return url


class ServerSettings(NodeConfig):
    base_url: Annotated[str, AfterValidator(_web_address)] | None = setting(
        None,
        label="Base URL",
        description="A compatible server in place of the provider's own. For OpenAI's API it ends in /v1.",
    )
    api_key: str | None = setting(
        None,
        label="API key",
        kind=ConfigFieldType.SECRET,
        description="Without a base URL, the secret OPENAI_API_KEY or ANTHROPIC_API_KEY is the default.",
    )
    request_timeout_seconds: float = setting(600, gt=0, description="How long one request may take.")


class ModelSettings(ServerSettings):
    provider: ProviderName = setting("openai", description=PROVIDER_HELP)
    model: str | None = setting(
        None, description="The model's name. The default is the provider's small one."
    )
    max_tokens: int | None = setting(
        None, ge=1, description="The longest reply. Anthropic needs a limit, and gets 4096 by default."
    )
    temperature: float | None = setting(
        None, ge=0, le=2, description="Randomness, sent only when set. Many recent models refuse it."
    )
    native_schema: bool = setting(
        True, description="Ask the server to enforce a reply's schema. Turn off if it refuses to."
    )
    max_repairs: int = setting(
        2, ge=0, le=10, description="How often a wrong reply is shown to the model and asked for again."
    )
    stream: bool = setting(True, description="Ask for a chat's reply piece by piece, to show it as it comes.")
    extra_body: dict[str, Any] = setting(
        {}, description="Further fields for each request, such as reasoning_effort or seed."
    )

    @model_validator(mode="after")
    def _evident_provider(self) -> Self:
        """With no provider given, an address or a model that can only be the other one's decides."""
        if "provider" not in self.model_fields_set:
            if self.base_url:
                if self.base_url.rstrip("/").endswith("/v1"):
                    self.provider = "openai"
            elif self.model and self.model.startswith(("gpt-", "claude-")):
                self.provider = "openai" if self.model.startswith("gpt-") else "anthropic"
        return self


class PromptSettings(NodeConfig):
    system: Text = setting(
        "", label="System prompt", kind=ConfigFieldType.TEXTAREA, description="Standing instructions."
    )
    prompt: Text = setting(
        "", kind=ConfigFieldType.TEXTAREA, description="The question. Data on data_in is added after it."
    )
    messages: list[Message] = setting(
        [], description="The conversation so far, as a list of {role, content}. A prompt comes after it."
    )
    tools: list[Tool] = setting(
        [], description="What the model may call, as a list of {name, description, parameters}."
    )
    reply_schema: JsonSchema | None = setting(
        None,
        alias="schema",
        label="Reply schema",
        description="A JSON Schema. The reply is parsed, checked against it, and asked for again if wrong.",
    )

    @model_validator(mode="after")
    def _distinct_tools(self) -> Self:
        names = [tool.name for tool in self.tools]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two tools are named '{repeated[0]}'")
        return self


class RowSettings(NodeConfig):
    text_column: str = setting("text", description="The column that holds each row's text.")
    concurrency: int = setting(8, ge=1, le=256, description="How many requests may be open at once.")
    request_retries: int = setting(
        3,
        ge=0,
        le=20,
        description="Retries of each throttled or failed request. With 0, the node's own retries apply.",
    )
