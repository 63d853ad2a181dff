"""Get vectors from OpenAI's API or a compatible one."""

from __future__ import annotations

from typing import Any

from pydantic_ai.embeddings import EmbeddingSettings
from pydantic_ai.embeddings.openai import OpenAIEmbeddingModel
from pydantic_ai.providers.openai import OpenAIProvider

from dagy.nodes import ExecutionContext, PermanentError
from dagy.nodes.builtin.llm._client.connection import Connection
from dagy.nodes.builtin.llm._client.cutting import Cutting
from dagy.nodes.builtin.llm._client.spending import Spending
from dagy.nodes.builtin.llm.replies import InputTooLong
from dagy.nodes.builtin.llm.settings import ServerSettings


class Embedder:
    def __init__(self, server: ServerSettings, context: ExecutionContext, name: str) -> None:
        self.connection = Connection("openai", server, context)
        self._context = context
        self._model = OpenAIEmbeddingModel(
            name, provider=OpenAIProvider(openai_client=self.connection.client)
        )
        self._cutting = Cutting(self.connection, name)

    async def embed(self, texts: list[str], dimensions: int | None, may_cut: bool) -> dict[str, Any]:
        """The vectors in the order of the texts, and the tokens that they cost."""
        settings = EmbeddingSettings(extra_body={"encoding_format": "float"})  # which every server can send
        if dimensions:
            settings["dimensions"] = dimensions
        spending = Spending(self._model, self._context)
        spending.check()
        with self.connection.worded():
            result = await self._model.embed(texts, input_type="document", settings=settings)
        spending.record(result.usage, result.model_name)
        name, vectors, tokens = self.connection.name, result.embeddings, result.usage.input_tokens
        if len(vectors) != len(texts):
            raise PermanentError(
                f"{name} gave {len(vectors)} vectors for {len(texts)} texts. Lower batch_size."
            )
        if not may_cut:
            if await self._cutting.was_cut(texts, tokens):
                raise InputTooLong(f"{name} embedded only the start of a text. To allow that, set truncate.")
            if warning := self._cutting.evident(texts, tokens):
                self._context.log_warning(warning)
        return {"vectors": vectors, "input_tokens": tokens, "output_tokens": 0}
