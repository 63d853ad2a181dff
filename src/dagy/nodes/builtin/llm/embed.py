"""The node that turns texts into vectors."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, Final, Literal

from dagy.nodes import (
    ConfigError,
    ConnectorDef,
    DataType,
    ExecutionContext,
    ExecutionResult,
    NodeCategory,
    NodeMetadata,
    PermanentError,
    outbound,
)
from dagy.nodes.builtin import official
from dagy.nodes.builtin._batches import batches
from dagy.nodes.builtin.llm.local_model import LocalModel
from dagy.nodes.builtin.llm.replies import InputRefused
from dagy.nodes.builtin.llm.session import Session, digest_of
from dagy.nodes.builtin.llm.settings import LLM_EXTRA, RowSettings, ServerSettings
from dagy.nodes.builtin.llm.texts import TEXTS_IN, Texts
from dagy.nodes.traits import Traits
from dagy.nodes.typed import NodeConfig, TypedNode, setting

_LOCAL_MODEL: Final = "Xenova/all-MiniLM-L6-v2"
_OPENAI_MODEL: Final = "text-embedding-3-small"
_REQUEST_BYTES: Final = 300_000  # OpenAI's limit is this many tokens, and no token is under a byte
_GEMINI_TEXTS: Final = 100

Vector = list[float]
Batch = list[tuple[int, str]]  # texts, each with its row


class EmbeddingSettings(NodeConfig):
    provider: Literal["auto", "local", "openai"] = setting(
        "auto", description="Auto is OpenAI's API given a key, a base URL or one of its models, else local."
    )
    model: str | None = setting(
        None,
        description=f"Local: a Hugging Face name or a folder, by default {_LOCAL_MODEL}. "
        f"OpenAI: by default {_OPENAI_MODEL}.",
    )
    output_column: str = setting("embedding", description="The column that gets each row's vector.")
    batch_size: int = setting(128, ge=1, le=2048, description="The most texts in one request.")
    dimensions: int | None = setting(None, ge=1, description="OpenAI: shorten the vectors to this size.")
    truncate: bool = setting(
        False, description="Embed the start of a text that is too long for the model, and do not fail."
    )
    pooling: Literal["mean", "cls"] = setting(
        "mean", description="Local: how a model that fastembed does not list pools its tokens."
    )


class EmbedConfig(ServerSettings, RowSettings, EmbeddingSettings):
    pass


class LlmEmbed(TypedNode[EmbedConfig]):
    _traits = Traits(limits_requests=True)

    @classmethod
    def metadata(cls) -> NodeMetadata:
        about = "Gives each text a vector, from a local model that needs no key or from OpenAI's API."
        tags = ("embedding", "vector", "rag", "openai", "local", "search")
        return official("llm_embed", "Embed", about, NodeCategory.LLM, "scatter-chart", *tags)

    @classmethod
    def connectors(cls) -> list[ConnectorDef]:
        kinds = (DataType.DATAFRAME, DataType.LIST, DataType.EMBEDDING, DataType.JSON)
        return [
            TEXTS_IN,
            outbound(
                "data_out", "The rows, each with its vector. For bare texts, the vector of each.", *kinds
            ),
            outbound("metadata_out", "The model, the rows, the vectors' size and the usage.", DataType.JSON),
        ]

    @classmethod
    def requires(cls, config: Mapping[str, Any]) -> Mapping[str, str]:
        return {"fastembed": "embed"} if _is_local(config) else LLM_EXTRA

    async def execute(self, context: ExecutionContext) -> ExecutionResult:
        settings = self.settings
        texts = Texts(context.get_upstream_data("data_in"), settings.text_column)
        present = [(row, text) for row, text in enumerate(texts.values) if text is not None]
        work = list(
            batches(present, _batch_size(settings), _REQUEST_BYTES, lambda item: len(item[1].encode()))
        )
        is_local = _is_local(self.config)
        model = settings.model or (_LOCAL_MODEL if is_local else _OPENAI_MODEL)
        async with Session(context, settings) as session:
            if is_local:
                results = await asyncio.to_thread(self._embed_here, context, model, work, texts)
            else:
                results = await self._embed_remotely(session, model, work)
        vectors = [vector for result in results for vector in result]
        by_row = {row: vector for (row, _), vector in zip(present, vectors, strict=True)}
        column = [by_row.get(row) for row in range(len(texts.values))]
        size = len(vectors[0]) if vectors else None
        return ExecutionResult.from_success(
            {
                "data_out": texts.with_results(settings.output_column, column, vectors=True),
                "metadata_out": {"model": model, "rows": len(column), "dimensions": size, **session.usage},
            }
        )

    async def _embed_remotely(self, session: Session, model: str, work: list[Batch]) -> list[list[Vector]]:
        embedder = await session.embedder(self.settings, model)
        size = self.settings.dimensions

        async def one_batch(number: int, batch: Batch) -> list[Vector]:
            texts = [text for _, text in batch]
            send = partial(embedder.embed, texts, size, self.settings.truncate)
            try:
                reply, _ = await session.paid(str(number), [model, size, texts], send)
            except InputRefused as refusal:
                row, text = max(batch, key=lambda item: len(item[1]))
                raise InputRefused(
                    f"{refusal} (The longest text sent was row {row + 1}, with {len(text):,} characters. "
                    "Split long texts with text_splitter.)"
                ) from None
            vectors: list[Vector] = reply["vectors"]
            if size and len(vectors[0]) != size:
                raise ConfigError(
                    f"{embedder.connection.name} gave {len(vectors[0])} dimensions, not {size}. "
                    "Leave 'dimensions' out."
                )
            return vectors

        return await session.each(work, one_batch)

    def _embed_here(
        self, context: ExecutionContext, name: str, work: list[Batch], texts: Texts
    ) -> list[list[Vector]]:
        if self.settings.dimensions:
            raise ConfigError("A local model has one size of vector. Leave 'dimensions' out.")
        if not work:
            return []
        model = LocalModel(name, self._model_folder(context, name), self.settings.pooling)

        def embed(batch: Batch) -> list[Vector]:
            if context.cancelled:
                raise PermanentError("The embedding was cancelled.")
            values = [text for _, text in batch]
            if not self.settings.truncate and (position := model.first_too_long(values)) is not None:
                raise PermanentError(
                    f"{texts.place(batch[position][0])}The text is longer than the {model.max_tokens} tokens "
                    f"that '{name}' reads. Split it with text_splitter, or set truncate to embed its start."
                )
            return model.embed(values)

        if len(work) == 1:  # the node's own result is all the journal that it needs
            return [embed(work[0])]
        how = [name, self.settings.pooling, self.settings.truncate]
        return [context.step(f"embed2:{digest_of([how, batch])}", embed, batch) for batch in work]

    @staticmethod
    def _model_folder(context: ExecutionContext, name: str) -> Path | None:
        folder = context.resolve_path(name)
        if folder.is_dir():
            return folder
        if name.startswith((".", "~")) or Path(name).is_absolute():
            raise ConfigError(f"There is no model folder {folder}. Correct 'model'.")
        return None


def _batch_size(settings: EmbedConfig) -> int:
    is_gemini = "/v1beta/openai" in (settings.base_url or "") or "gemini" in (settings.model or "")
    return min(settings.batch_size, _GEMINI_TEXTS) if is_gemini else settings.batch_size


def _is_local(config: Mapping[str, Any]) -> bool:
    provider = config.get("provider", "auto")
    if provider in ("local", "openai"):
        return bool(provider == "local")
    is_openai_model = str(config.get("model")).startswith("text-embedding-")
    return not (config.get("api_key") or config.get("base_url") or is_openai_model)
