"""Read any number of files, in any of the formats, into one table."""

from __future__ import annotations

import gzip
import io
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from dagy.errors import PermanentError
from dagy.formats.columns import TextColumn, as_text, mark_hint
from dagy.formats.delimited import read_delimited
from dagy.formats.footers import check_footer, summed_column
from dagy.formats.grid import Grid
from dagy.formats.names import format_of, is_data, is_zipped
from dagy.formats.options import ReadOptions
from dagy.formats.partitions import typed_values, values_in
from dagy.formats.records import nested_rows, parse_documents, rows_in, tabulate
from dagy.values.columns import column_named, find_column, with_column
from dagy.values.text import decode_text

_TYPES_FIX = "Correct it, add it to 'null_values', or take the column out of 'types'."


@dataclass(frozen=True)
class _Part:
    name: str
    table: Any
    grid: Grid | None = None  # if the cells are still text
    partition: dict[str, str | None] = field(default_factory=dict)  # columns that its folders hold


class TableReader:
    """`add` each file, then take the `table`. Types are detected over all the files together."""

    def __init__(self, options: ReadOptions, log_warning: Callable[[str], None]) -> None:
        self._options = options
        self._log_warning = log_warning
        self._parts: list[_Part] = []
        self.warnings: list[str] = []
        self._bytes_left = options.max_megabytes << 20

    def add(
        self,
        name: str,
        stream: IO[bytes],
        format: str | None = None,
        encoding: str | None = None,
        folders: Sequence[str] = (),
    ) -> None:
        """`format` and `encoding` are for a source that declares them. `folders` may be partitions."""
        if format == "zip" or is_zipped(name):
            self._add_archive(name, stream, folders)
        else:
            self._add_file(name, stream, format or format_of(name, self._options.format), encoding, folders)

    def _add_archive(self, name: str, stream: IO[bytes], folders: Sequence[str]) -> None:
        with naming(name):
            data = self._read_all(stream, self._bytes_left)
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                members = [
                    each for each in archive.infolist() if not each.is_dir() and is_data(each.filename)
                ]
                if not members and not self._options.allow_empty:
                    raise PermanentError(f"{name}: it is empty. Check what wrote it, or set 'allow_empty'.")
                for member in sorted(members, key=lambda each: each.filename):
                    path = f"{name}/{member.filename}"
                    inner = [*folders, *member.filename.split("/")[:-1]]
                    with archive.open(member) as content:
                        self._add_file(path, content, format_of(path, self._options.format), None, inner)
        except (zipfile.BadZipFile, RuntimeError) as error:  # The latter: a password, or an unknown method.
            raise PermanentError(f"{name}: it cannot be unzipped ({error}). Unpack it first.") from None

    def _add_file(
        self, name: str, stream: IO[bytes], format: str, encoding: str | None, folders: Sequence[str]
    ) -> None:
        with naming(name):
            data = self._read_all(stream, self._bytes_left)
            if data.startswith(b"\x1f\x8b"):
                data = self._read_all(gzip.GzipFile(fileobj=io.BytesIO(data)), self._bytes_left)
            self._bytes_left -= _unpacked_size(data, format)
            if self._bytes_left < 0:
                raise self._too_large()
            content = self._parse(name, format, data, encoding) if data or format == "text" else None
            if content is None and not self._options.allow_empty:
                raise PermanentError("it is empty. Check what wrote it, or set 'allow_empty'.")
            if isinstance(content, Grid):
                check_footer(content, self._options.skip_footer, self._warner(name))
        grid = content if isinstance(content, Grid) else None
        table = grid.table if grid else pa.table({}) if content is None else content
        # Some programs write a partition's columns into its files too.
        partition = {key: value for key, value in values_in(folders).items() if key not in table.column_names}
        self._parts.append(_Part(name, table, grid, partition))

    def add_documents(self, name: str, documents: list[Any]) -> None:
        """Add JSON that is parsed already, a document for each page of an API."""
        with naming(name):
            self._suggest_records(name, documents[0])
            self._parts.append(_Part(name, self._tabulate(name, documents)))

    @property
    def files(self) -> list[dict[str, Any]]:
        return [{"name": part.name, "rows": part.table.num_rows} for part in self._parts]

    def warn(self, message: str) -> None:
        self.warnings.append(message)
        self._log_warning(message)

    def _warner(self, name: str) -> Callable[[str], None]:
        return lambda message: self.warn(f"{name}: {message}")

    def _read_all(self, stream: IO[bytes] | gzip.GzipFile, limit: int) -> bytes:
        data = io.BytesIO()
        try:
            while chunk := stream.read(1 << 22):
                data.write(chunk)
                if data.tell() > limit:
                    raise self._too_large()
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise PermanentError(f"it is not a whole gzip or zip file ({error}).") from None
        return data.getvalue()

    def _too_large(self) -> PermanentError:
        return PermanentError(
            f"the input is over {self._options.max_megabytes:,} MB unpacked. Raise 'max_megabytes'."
        )

    def _parse(self, name: str, format: str, data: bytes, encoding: str | None) -> Any:
        """A grid, a table, or None if the file holds nothing."""
        warn = self._warner(name)
        if format == "xlsx":
            from dagy.formats.workbook import read_sheet

            return read_sheet(data, self._options, warn)
        if format == "parquet":
            return _read_parquet(data)
        if data.startswith(b"PK\x03\x04"):
            raise PermanentError(f"it is a workbook or a zip file, not {format}. Name it .xlsx or .zip.")
        text = decode(data, encoding or self._options.encoding)
        if format == "text":
            return pa.table({"source": [name], "text": [io.StringIO(text, newline=None).read()]})
        if format in ("csv", "tsv"):
            return read_delimited(text, "," if format == "csv" else "\t", self._options, warn)
        documents = parse_documents(text)
        if len(documents) == 1:
            self._suggest_records(name, documents[0])
        return self._tabulate(name, documents) if documents else None

    def _suggest_records(self, name: str, document: Any) -> None:
        if not self._options.records and (key := nested_rows(document)):
            self.warn(
                f"{name}: Read as one row. If the rows are those under '{key}', set 'records' to {key}."
            )

    def _tabulate(self, name: str, documents: list[Any]) -> Any:
        rows = [row for document in documents for row in rows_in(document, self._options.records)]
        return tabulate(rows, self._options, self._warner(name))

    def table(self) -> Any:
        parts = [part for part in self._parts if part.table.num_columns]
        if not parts:
            # With no row to show the columns, `types` names them, so that a query downstream still binds.
            parts = [_Part("", pa.table({name: pa.nulls(0) for name in self._options.types}))]
        if all(part.grid for part in parts):
            table = self._typed(parts)
        else:
            table = self._concatenate([_Part(part.name, self._typed([part])) for part in parts])
        for name in self._partition_columns(parts):
            table = with_column(table, name, self._partition_column(name, parts, table))
        if column := self._options.source_column:
            if column in table.column_names:
                raise PermanentError(f"The table has a column '{column}' already. Change 'source_column'.")
            names = pa.chunked_array([pa.repeat(part.name, part.table.num_rows) for part in parts])
            table = table.append_column(column, names)
        return table

    def _partition_columns(self, parts: list[_Part]) -> list[str]:
        return list(dict.fromkeys(name for part in parts for name in part.partition))

    def _partition_column(self, name: str, parts: list[_Part], table: Any) -> Any:
        for part in parts:
            if name not in part.partition and name not in part.table.column_names:
                self.warn(f"{part.name} is in no folder {name}=..., as other files are, so '{name}' is null.")
                break
        text = pa.chunked_array([[part.partition.get(name) for part in parts]], pa.string())
        if chosen := find_column(list(self._options.types), name):
            column = TextColumn(name, text, self._options, lambda index: parts[index].name)
            values = column.require(self._options.types[chosen], _TYPES_FIX)
        else:
            values = typed_values(name, text)
        cells = values.take(
            pa.concat_arrays([pa.repeat(n, part.table.num_rows) for n, part in enumerate(parts)])
        )
        if name not in table.column_names:
            return cells
        both = cells, table[name]
        return pc.coalesce(*(both if cells.type == table[name].type else map(as_text, both)))

    def _typed(self, parts: list[_Part]) -> Any:
        def place(index: int) -> str:
            for part in parts:
                if index < part.table.num_rows:
                    break
                index -= part.table.num_rows
            return f"{part.name}: row {part.grid.row_numbers[index] if part.grid else index + 1}"

        table = self._concatenate(parts)
        names = table.column_names
        known = list(dict.fromkeys([*names, *self._partition_columns(parts)]))
        chosen = {column_named(known, name, "types"): kind for name, kind in self._options.types.items()}
        grids = [part.grid for part in parts if part.grid]
        has_stored = not grids or any(grid.separator is None for grid in grids)
        columns = [
            TextColumn(name, table[name], self._options, place, has_stored=has_stored)
            for name in names
            if grids or name in chosen
        ]
        voters = [column for column in columns if chosen.get(column.name) != "string"]
        is_open = any(grid.separator in (";", None) for grid in grids)  # A sheet has no separator to go by.
        marks = mark_hint(voters, "unknown" if is_open else "point_likely")
        for column in columns:
            kind = chosen.get(column.name)
            typed = column.require(kind, _TYPES_FIX, marks) if kind else column.detect(marks, self.warn)
            table = with_column(table, column.name, typed)
        if self._options.skip_footer is None:
            self._warn_of_sums(table, parts)
        return table

    def _warn_of_sums(self, table: Any, parts: list[_Part]) -> None:
        start = 0
        for part in parts:
            if part.grid and (name := summed_column(table.slice(start, part.table.num_rows))):
                self.warn(
                    f"{part.name}: row {part.grid.row_numbers[-1]} holds the sum of the column '{name}' "
                    "above it. If it is a totals row, set 'skip_footer' to 1; if not, to 0."
                )
            start += part.table.num_rows

    def _concatenate(self, parts: list[_Part]) -> Any:
        """Columns are matched by name. One that a file lacks is null there."""
        first = parts[0]
        names, tables = list(first.table.column_names), [first.table]
        for part in parts[1:]:
            own = part.table.column_names
            others = [name for name in names if name not in own]
            aligned = [name if name in names else find_column(others, name) or name for name in own]
            aligned = aligned if len(set(aligned)) == len(own) else own
            if differing := sorted(set(aligned) ^ set(first.table.column_names)):
                self.warn(
                    f"Only one of {first.name} and {part.name} has the column(s) {', '.join(differing)}."
                )
            names += [name for name in aligned if name not in names]
            tables.append(part.table.rename_columns(aligned))
        for name in names if len(tables) > 1 else ():
            holders = [position for position, table in enumerate(tables) if name in table.column_names]
            if not _have_common_type([tables[position].select([name]) for position in holders]):
                self.warn(f"Column '{name}' differs in type between files, so it is kept as text.")
                for position in holders:
                    tables[position] = with_column(tables[position], name, as_text(tables[position][name]))
        return pa.concat_tables(tables, promote_options="permissive")


def _unpacked_size(data: bytes, format: str) -> int:
    """What the file says of itself. A broken one is left for its parser to name."""
    with suppress(zipfile.BadZipFile, pa.ArrowException, OSError):
        if format == "xlsx":
            return sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist())
        if format == "parquet":
            from pyarrow.parquet import read_metadata

            about = read_metadata(pa.BufferReader(data))
            return sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
    return len(data)


def _have_common_type(columns: list[Any]) -> bool:
    kinds = [column.schema.types[0] for column in columns]
    if any(map(pa.types.is_decimal, kinds)) and any(map(pa.types.is_floating, kinds)):
        return False  # Arrow would round the decimals.
    try:
        pa.concat_tables(columns, promote_options="permissive")
    except pa.ArrowException:
        return False
    return True


@contextmanager
def naming(source: str) -> Iterator[None]:
    """Put the file's or the service's name before a message about its content."""
    try:
        yield
    except PermanentError as error:
        raise PermanentError(f"{source}: {error}") from None


def decode(data: bytes, encoding: str) -> str:
    try:
        text = decode_text(data, encoding)
    except LookupError:
        raise PermanentError(f"it claims the unknown encoding '{encoding}'. Set 'encoding'.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        name = encoding if error.encoding == "charmap" else error.encoding
        raise PermanentError(
            f"line {line} is not {name} text (byte 0x{error.object[error.start]:02x}). Set 'encoding': "
            "files saved on Windows are often cp1252."
        ) from None
    if "\0" in text[:2]:
        raise PermanentError(f"it is not {encoding} text. Set 'encoding' to utf-16-le, utf-16-be or utf-32.")
    return text


def _read_parquet(data: bytes) -> Any:
    import pyarrow.parquet

    try:
        return pyarrow.parquet.ParquetFile(pa.BufferReader(data)).read().replace_schema_metadata()
    except (pa.ArrowException, OSError) as error:
        raise PermanentError(f"it is not a readable Parquet file ({error}).") from None
