"""The pydantic-ai model that a node's settings describe."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import Any, Final, Literal

from pydantic_ai import ModelMessage, ModelResponse, RunContext, ToolDefinition
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.models import CompletedStreamedResponse, Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.output import OutputObjectDefinition

from dagy.nodes import ExecutionContext
from dagy.nodes.builtin.llm._client import schemas
from dagy.nodes.builtin.llm._client.connection import Connection
from dagy.nodes.builtin.llm._client.cutting import Cutting
from dagy.nodes.builtin.llm._client.failures import said_by
from dagy.nodes.builtin.llm._client.messages import check_whole, history, reply_of, text_in, texts_of
from dagy.nodes.builtin.llm._client.spending import Spending
from dagy.nodes.builtin.llm._client.wire import WholeReply, expecting
from dagy.nodes.builtin.llm.conversation import Question, Reply
from dagy.nodes.builtin.llm.providers import PROVIDERS
from dagy.nodes.builtin.llm.settings import ModelSettings
from dagy.nodes.text_stream import TextStream

Habit = Literal["responses", "max_completion_tokens", "no_stream", "loose_schema"]

# A name does not tell what is behind an Azure deployment or a proxy, but its refusal does, and costs nothing.
_DEMANDS: Final[dict[Habit, re.Pattern[str]]] = {
    "responses": re.compile(r"v1/responses|Responses API"),
    "max_completion_tokens": re.compile(r"[Uu]se .max_completion_tokens"),
    "no_stream": re.compile(r"\bstream(ing|_options)?\b", re.IGNORECASE),
    "loose_schema": re.compile(r"Invalid schema|output_(config\.)?format.*schema|too complex"),
}
_OPENAI_MODEL: Final = re.compile(r"(openai/|ft:)?(gpt-\d|o\d)")
_ANTHROPIC_PROFILE: Final[Any] = {
    "json_schema_transformer": None,
    "supports_inline_system_prompts": False,
    "anthropic_disallows_sampling_settings": False,  # a temperature that is set is sent
}
_OPENAI_PROFILE: Final[Any] = {
    "json_schema_transformer": None,  # a tool's schema is sent as it was written
    "supports_json_schema_output": True,
    "supports_inline_system_prompts": True,
    "tool_call_ids_are_response_scoped": False,
    "thinking_tags": ("\0<think>", "\0</think>"),  # and a reply's text is given as it was written
    "ignore_streamed_leading_whitespace": False,
    "openai_chat_function_tools_require_reasoning_off": False,
    "openai_chat_streaming_requires_finish_reason": True,
    "openai_chat_streaming_repeats_usage_totals": True,
    "openai_chat_completion_tokens_omit_reasoning": True,  # Gemini's thinking shows only in the total
}


class ChatModel(WrapperModel):
    def __init__(self, settings: ModelSettings, context: ExecutionContext) -> None:
        self.connection = Connection(settings.provider, settings, context)
        self._chosen, self._context = settings, context
        self._name = settings.model or PROVIDERS[settings.provider].default_model
        self._is_openais = self.connection.is_hosted or self.connection.is_azure
        self._habits: set[Habit] = {"max_completion_tokens"} if self._is_openais else set()
        self._cutting = Cutting(self.connection, self._name)
        super().__init__(self._built())

    @property
    def settings(self) -> Any:
        """Those that shape a reply, so that an agent's rerun sees a change. `_request` sends them."""
        chosen = self._chosen.model_dump(include={"temperature", "max_tokens", "extra_body"})
        return {name: value for name, value in chosen.items() if value is not None}

    async def reply(self, question: Question, text: TextStream | None) -> Reply:
        tools = [
            ToolDefinition(name=t.name, description=t.description, parameters_json_schema=t.parameters)
            for t in question.tools
        ]
        asked = ModelRequestParameters(function_tools=tools)
        if question.schema and self._chosen.native_schema:
            shape = OutputObjectDefinition(json_schema=question.schema, name="reply")
            asked = replace(asked, output_mode="native", output_object=shape)
        messages = history(question.messages, self.system)
        spending = Spending(self, self._context)
        spending.check()
        if text is None:
            response = await self.request(messages, None, asked)
        else:
            with text:
                async with self.request_stream(messages, None, asked) as stream:
                    async for event in stream:
                        text.add(text_in(event))
            response = stream.get()
        spending.record(response.usage, response.model_name)
        check_whole(response)
        return reply_of(response, bool(tools))

    async def request(
        self, messages: list[ModelMessage], model_settings: Any, asked: ModelRequestParameters
    ) -> ModelResponse:
        async with self._answer(messages, asked, None, streams=False) as whole:
            return whole.get()

    def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: Any,
        asked: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> Any:
        return self._answer(messages, asked, run_context, streams=self._chosen.stream)

    @asynccontextmanager
    async def _answer(
        self, messages: list[ModelMessage], asked: ModelRequestParameters, run: Any, streams: bool
    ) -> AsyncIterator[StreamedResponse]:
        reasons = self.profile.get("openai_supports_reasoning")
        if self._is_openais and reasons and (asked.function_tools or asked.output_tools):
            self._adopt("responses")  # elsewhere, these models take no tools while they reason
        with self.connection.worded():
            async with AsyncExitStack() as stack:
                while True:
                    habits = set(self._habits)
                    try:
                        answer = await self._open(stack, messages, asked, run, streams)
                        break
                    except ModelHTTPError as refusal:
                        demands = [h for h, words in _DEMANDS.items() if words.search(said_by(refusal))]
                        if refusal.status_code not in (400, 404, 422) or habits.issuperset(demands):
                            raise
                        self._adopt(*demands)
                yield answer
        has_ended = answer.finish_reason or (answer.provider_details or {}).get("finish_reason")
        if not has_ended and not isinstance(answer, CompletedStreamedResponse):
            answer.finish_reason = "error"  # the connection closed in mid-reply
        if warning := await self._cutting.warning(texts_of(messages), answer.get().usage.input_tokens):
            self._context.log_warning(warning)

    async def _open(
        self,
        stack: AsyncExitStack,
        messages: list[ModelMessage],
        asked: ModelRequestParameters,
        run: Any,
        streams: bool,
    ) -> StreamedResponse:
        model, request = self.wrapped, (messages, *self._request(asked))
        if streams and "no_stream" not in self._habits:
            try:
                with expecting("stream"):
                    return await stack.enter_async_context(model.request_stream(*request, run))
            except WholeReply as whole:
                with expecting(whole.response):
                    response = await model.request(*request)
        else:
            response = await model.request(*request)
        return CompletedStreamedResponse(response, model_request_parameters=asked, replay_events=True)

    def _adopt(self, *habits: Habit) -> None:
        if not self._habits.issuperset(habits):
            self._habits.update(habits)
            self.wrapped = self._built()

    def _built(self) -> Model:
        client = self.connection.client
        if self._chosen.provider == "anthropic":
            from pydantic_ai.models.anthropic import AnthropicModel
            from pydantic_ai.providers.anthropic import AnthropicProvider

            return AnthropicModel(
                self._name, provider=AnthropicProvider(anthropic_client=client), profile=_ANTHROPIC_PROFILE
            )
        from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
        from pydantic_ai.providers.openai import OpenAIProvider

        newer = "max_completion_tokens" in self._habits
        profile = _OPENAI_PROFILE | {"openai_chat_supports_max_completion_tokens": newer}
        if "responses" not in self._habits:
            return OpenAIChatModel(self._name, provider=OpenAIProvider(openai_client=client), profile=profile)
        name = self._name
        if deployment := re.fullmatch(r"(.*/openai)/deployments/([^/]+)", self.connection.url):
            name, client = deployment[2], client.copy(base_url=f"{deployment[1]}/v1", set_default_query={})
        profile |= {"openai_supports_encrypted_reasoning_content": True}
        return OpenAIResponsesModel(name, provider=OpenAIProvider(openai_client=client), profile=profile)

    def _request(self, asked: ModelRequestParameters) -> tuple[Any, ModelRequestParameters]:
        """pydantic-ai's settings and parameters, for the API that is in use now."""
        chosen, shape = self._chosen, asked.output_object if asked.output_mode == "native" else None
        extra = dict(chosen.extra_body)
        settings: dict[str, Any] = {"max_tokens": chosen.max_tokens, "extra_body": extra}
        if chosen.temperature is not None:
            extra.setdefault("temperature", chosen.temperature)  # here, it is sent whatever the model's name
        if chosen.provider == "anthropic":
            settings |= {"max_tokens": chosen.max_tokens or 4096, "cache": False}
            if "temperature" in extra:  # which later versions of the API refuse
                settings["extra_headers"] = {"anthropic-version": "2023-06-01"}
            if (
                shape
                and "loose_schema" not in self._habits
                and (fit := schemas.for_anthropic(shape.json_schema))
            ):
                output = {"format": {"type": "json_schema", "schema": fit}}
                extra["output_config"] = output | extra.get("output_config", {})
            shape = None
        elif shape:
            shape = self._for_openai(shape)
        if "responses" in self._habits:
            settings["openai_store"] = False  # as with chat completions
            if "verbosity" in extra:
                settings["openai_text_verbosity"] = extra.pop("verbosity")
            if "reasoning_effort" in extra:
                extra["reasoning"] = {"effort": extra.pop("reasoning_effort")} | extra.get("reasoning", {})
            settings["max_tokens"] = extra.pop("max_completion_tokens", chosen.max_tokens)
        if asked.output_mode == "native":
            asked = replace(asked, output_mode="native" if shape else "text", output_object=shape)
        return {key: value for key, value in settings.items() if value is not None}, asked

    def _for_openai(self, shape: OutputObjectDefinition) -> OutputObjectDefinition | None:
        schema = shape.json_schema
        if schema.get("type") != "object":
            return None
        if "loose_schema" in self._habits:
            return replace(shape, strict=False)
        # Other servers enforce a schema as it is written.
        if (self._is_openais or _OPENAI_MODEL.match(self._name)) and (fit := schemas.for_openai(schema)):
            return replace(shape, json_schema=fit, strict=True)
        return replace(shape, strict=schemas.is_strict(schema))
