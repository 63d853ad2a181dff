"""The node that cuts text into overlapping chunks."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, Literal, Self

from pydantic import model_validator

from dagy.nodes import (
    BlockingNode,
    ConnectorDef,
    DataType,
    ExecutionContext,
    NodeCategory,
    NodeMetadata,
    inbound,
)
from dagy.nodes.builtin import official
from dagy.nodes.builtin._tables import TABLE_TYPES, input_table, table_out
from dagy.nodes.typed import NodeConfig, TypedNode, setting
from dagy.values.columns import column_named
from dagy.values.tables import distinct_names

_PARAGRAPH_END = re.compile(r"\n[^\S\n]*\n")
# Where a chunk may end, best first: after a paragraph, a line, a sentence, a word.
_BREAKS = [_PARAGRAPH_END, *map(re.compile, (r"\n", r"[.!?]\s|[\u3002\uff01\uff1f]", r"\s"))]
_WORD_START = re.compile(r"(?<=\s)\S")
_VISIBLE = re.compile(r"\S")


def split_text(text: str, size: int, overlap: int = 0) -> list[str]:
    """Chunks of at most `size` characters. Each repeats up to `overlap` of the one before."""
    return [chunk for _, chunk in _chunks(text, 0, len(text), size, overlap)]


def _chunks(text: str, start: int, stop: int, size: int, overlap: int) -> Iterator[tuple[int, str]]:
    covered = start
    while news := _VISIBLE.search(text, covered, stop):
        if news.start() >= start + size or start >= covered:
            start = news.start()
        end = stop if stop <= start + size else _last_break(text, start + (size + overlap) // 2, start + size)
        if end > news.start():
            yield start, text[start:end].rstrip()
        covered = max(covered, end)
        start = max(end - overlap, start + 1)
        if word := _WORD_START.search(text, start, end):
            start = word.start()
        elif _BREAKS[-1].search(text, start, end):
            start = end


def _last_break(text: str, earliest: int, latest: int) -> int:
    for pattern in _BREAKS:
        if ends := [match.end() for match in pattern.finditer(text, earliest, latest)]:
            return ends[-1]
    return latest


def _paragraphs(text: str) -> Iterator[tuple[int, int]]:
    start = 0
    for gap in _PARAGRAPH_END.finditer(text):
        yield start, gap.start()
        start = gap.end()
    yield start, len(text)


class TextSplitterConfig(NodeConfig):
    text_column: str = setting("text", description="The column that holds the text.")
    chunk_size: int = setting(1000, gt=0, description="The most characters in a chunk.")
    chunk_overlap: int | None = setting(
        None,
        ge=0,
        description="The most characters repeated from the chunk before. Unset, a tenth of the size.",
    )
    by: Literal["size", "paragraph"] = setting(
        "size", label="Split by", description="Fill each chunk, or start a new one at every paragraph."
    )

    @model_validator(mode="after")
    def _overlap_is_smaller(self) -> Self:
        if (self.chunk_overlap or 0) >= self.chunk_size:
            raise ValueError("'chunk_overlap' must be smaller than 'chunk_size'")
        return self


class TextSplitter(TypedNode[TextSplitterConfig], BlockingNode):
    @classmethod
    def metadata(cls) -> NodeMetadata:
        about = "Cuts text into overlapping chunks, at paragraphs, sentences or words."
        return official(
            "text_splitter", "Split text", about, NodeCategory.TRANSFORM, "scissors", "chunk", "rag"
        )

    @classmethod
    def connectors(cls) -> list[ConnectorDef]:
        kinds = (*TABLE_TYPES, DataType.STRING, DataType.DOCUMENT)
        return [
            inbound("data_in", "A text, a list of texts, or rows with a text column.", *kinds, required=True),
            table_out("A row a chunk: its source's other columns, `text`, `chunk_index` and `start`."),
        ]

    def process(self, context: ExecutionContext) -> dict[str, Any]:
        import pyarrow as pa

        from dagy.formats.columns import as_text

        table = self._documents(context)
        column = column_named(table.column_names, self.settings.text_column, "text_column")
        sources, texts, indices, starts = [], [], [], []
        for row, text in enumerate(as_text(table[column]).to_pylist()):
            for index, (start, chunk) in enumerate(self._split(text or "")):
                sources.append(row)
                texts.append(chunk)
                indices.append(index)
                starts.append(start)
        if blank := table.num_rows - len(set(sources)):
            context.log_warning(f"{blank:,} row(s) have no text, and so give no chunk.")
        rest = table.drop_columns(column).take(pa.array(sources, pa.int64()))
        added = {
            "text": pa.array(texts, pa.string()),
            "chunk_index": pa.array(indices, pa.int64()),
            "start": pa.array(starts, pa.int64()),
        }
        kept_names = distinct_names([*added, *rest.column_names])[len(added) :]
        return {"data_out": pa.table([*rest.columns, *added.values()], [*kept_names, *added])}

    def _documents(self, context: ExecutionContext) -> Any:
        import pyarrow as pa

        value, column = context.get_upstream_data("data_in"), self.settings.text_column
        if isinstance(value, str):
            return pa.table({column: [value]})
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            return pa.table({"source": pa.arange(0, len(value)), column: pa.array(value, pa.string())})
        table = input_table(context)
        return table if table.num_columns else pa.table({column: pa.nulls(0)})

    def _split(self, text: str) -> Iterator[tuple[int, str]]:
        size, overlap = self.settings.chunk_size, self.settings.chunk_overlap
        for start, stop in _paragraphs(text) if self.settings.by == "paragraph" else [(0, len(text))]:
            yield from _chunks(text, start, stop, size, size // 10 if overlap is None else overlap)
