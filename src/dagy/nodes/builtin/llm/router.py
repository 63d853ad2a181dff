"""The node that chooses one of several models for a question, and falls back to the others."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

from pydantic import model_validator

from dagy.nodes import (
    ConfigError,
    ConnectorDef,
    ExecutionContext,
    ExecutionResult,
    NodeCategory,
    NodeError,
    NodeMetadata,
    PermanentError,
    RetryableError,
)
from dagy.nodes.builtin import official
from dagy.nodes.builtin.llm.chat import chat_ports, chat_result, question_from
from dagy.nodes.builtin.llm.conversation import Question
from dagy.nodes.builtin.llm.per_row import classify
from dagy.nodes.builtin.llm.session import Session
from dagy.nodes.builtin.llm.settings import LLM_EXTRA, ModelSettings, PromptSettings
from dagy.nodes.traits import Traits
from dagy.nodes.typed import TypedNode, setting
from dagy.values.jsonform import to_text

_CLASSIFIED_CHARS = 4000


class Route(ModelSettings):
    name: str = ""
    description: str = ""
    when: bool | None = None

    @model_validator(mode="after")
    def _named(self) -> Self:
        self.name = self.name or self.model or self.provider
        return self


class RouterConfig(PromptSettings):
    routes: list[Route] = setting(
        min_length=1,
        description="Models in fallback order: {name, when, description} and llm_chat's model settings.",
    )
    classifier: ModelSettings | None = setting(
        None, description="A model that picks a route by its description, when no route's `when` holds."
    )

    @model_validator(mode="after")
    def _distinct_routes(self) -> Self:
        names = [route.name for route in self.routes]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two routes are named '{repeated[0]}': give each its own name")
        return self


class LlmRouter(TypedNode[RouterConfig]):
    _traits = Traits(limits_requests=True)

    @classmethod
    def metadata(cls) -> NodeMetadata:
        about = "Chooses a model by rule or by classification, and falls back in order when one fails."
        tags = ("openai", "anthropic", "fallback", "failover", "cost")
        return official("llm_router", "LLM router", about, NodeCategory.LLM, "route", *tags)

    @classmethod
    def connectors(cls) -> list[ConnectorDef]:
        return chat_ports({})

    @classmethod
    def connectors_for(cls, config: Mapping[str, Any]) -> list[ConnectorDef]:
        return chat_ports(config)

    @classmethod
    def requires(cls, config: Mapping[str, Any]) -> Mapping[str, str]:
        return LLM_EXTRA

    async def execute(self, context: ExecutionContext) -> ExecutionResult:
        question = question_from(self.settings, context)
        failures: dict[str, NodeError] = {}
        async with Session(context) as session:
            for route in await self._in_order(session, question, context):
                try:
                    model = await session.model(route, streams=True)
                    answer = await model.ask(f"route:{route.name}", question)
                except NodeError as failure:
                    context.log_warning(f"Route '{route.name}' failed. {failure}")
                    failures[route.name] = failure
                else:
                    details = {"route": route.name, "failed_routes": list(failures), **session.usage}
                    return chat_result(context, question, answer, details)
        raise _all_failed(failures)

    async def _in_order(self, session: Session, question: Question, context: ExecutionContext) -> list[Route]:
        # A false `when` also bars a route as a fallback: the rule may be that it must not see this data.
        allowed = [route for route in self.settings.routes if route.when is not False]
        if not allowed:
            raise ConfigError("Every route's `when` is false. Add a route without `when` as the default.")
        chosen = next((route for route in allowed if route.when), None)
        if chosen is None and self.settings.classifier and len(allowed) > 1:
            routes = {route.name: route for route in allowed}
            labels = {name: route.description for name, route in routes.items()}
            text = to_text(question.messages[-1].content)[:_CLASSIFIED_CHARS]
            try:
                model = await session.model(self.settings.classifier)
                purpose = "Each label is a model. Choose the one that should answer the text."
                chosen = routes[await classify(model, "classifier", text, labels, purpose)]
            except NodeError as failure:
                context.log_warning(f"The classifier failed, so the routes are tried in order. {failure}")
        return sorted(allowed, key=lambda route: route is not chosen)


def _all_failed(failures: Mapping[str, NodeError]) -> NodeError:
    message = "Every route failed.\n" + "\n".join(f"- {name}: {error}" for name, error in failures.items())
    waits = [failure.retry_after or 0 for failure in failures.values() if failure.retryable]
    return RetryableError(message, min(waits) or None) if waits else PermanentError(message)
