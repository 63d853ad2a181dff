import csv
import datetime as dt
import gzip
import io
import re
import zipfile
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from dagy.nodes import node_registry
from tests.support.nodes import failure_of, outputs_of, run_in_flow, zipped

CLEAN = "name,zip,amount,day\nAda,00123,1234.5,2024-01-31\nBo,99999,2.25,2024-02-01\n"
ROWS = [
    {"name": "Ada", "zip": "00123", "amount": 1234.5, "day": dt.date(2024, 1, 31)},
    {"name": "Bo", "zip": "99999", "amount": 2.25, "day": dt.date(2024, 2, 1)},
]


@pytest.fixture
def read(tmp_path):
    def read(content, name="f.csv", run=outputs_of, **config):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return run("file_read", {"path": name, **config}, tmp_path)

    return read


@pytest.fixture
def rows(read):
    return lambda *args, **config: read(*args, **config)["data_out"].to_pylist()


@pytest.fixture
def refusal(read):
    def refusal(*args, **config):
        error = read(*args, run=failure_of, **config)
        assert not error.retryable
        return str(error)

    return refusal


def one_column(*cells, separator=","):
    return f"id{separator}x\n" + "".join(f'r{separator}"{cell}"\n' for cell in cells)


def workbook(**sheets):
    stream = io.BytesIO()
    with xlsxwriter.Workbook(stream, {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, lines in sheets.items():
            sheet = book.add_worksheet(name)
            for number, cells in enumerate(lines):
                sheet.write_row(number, 0, cells)
    return stream.getvalue()


SAVED_OTHERWISE = {
    "as is": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "thousands": CLEAN.replace("1234.5", '"1,234.50"'),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "title": "Sales, by person\n\n" + CLEAN,
    "title as wide as the table": "Sales, by person, January, final\n\n" + CLEAN,
    "padded title": "Sales,,,\n,,,\n" + CLEAN,
    "export details": "Exported,2024-03-01\nBy,Ada\n" + CLEAN,
    "comments": "# Exported,by,Ada,today\n# Page 1\n" + CLEAN,
    "group names": "Who,,What,\n" + CLEAN,
    "separator hint": "sep=^\n" + CLEAN.replace(",", "^"),
    "empty rows": "\n" + CLEAN.replace("\nBo", "\n\n  \n,,,\nBo") + ",,,\n\n",
    "spaces": CLEAN.replace(",", " , ").replace("Ada ", '"Ada"'),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator below": CLEAN.replace("31\n", "31,\n"),
    "day first": CLEAN.replace("2024-01-31", "31/01/2024").replace("2024-02-01", "01/02/2024"),
    "month first": CLEAN.replace("2024-01-31", "1/31/24").replace("2024-02-01", "2/1/24"),
    "dotted and named": CLEAN.replace("2024-01-31", "31 Jan 2024").replace("2024-02-01", "01.02.2024"),
}


@pytest.mark.parametrize("form", SAVED_OTHERWISE)
def test_a_csv_file_gives_the_same_rows_however_it_was_saved(rows, form):
    assert rows(SAVED_OTHERWISE[form]) == ROWS


def test_rows_left_out_above_the_header_are_reported(read):
    (warning,) = read("Sales 2024\n" + CLEAN)["metadata_out"]["warnings"]
    assert "row 1 ('Sales 2024')" in warning and "skip_rows" in warning


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "NA", "n/a", "", "-2"], [1, None, None, None, -2]),
        (["NO", "NA", "DE"], ["NO", "NA", "DE"]),
        (["9007199254740993", "1"], [2**53 + 1, 1]),
        ([2**70, 1], [Decimal(2**70), Decimal(1)]),
        (["9007199254740993", "0.5"], [Decimal(2**53 + 1), Decimal("0.5")]),
        (["0.1234567890123456789"], [Decimal("0.1234567890123456789")]),
        (["0.30000000000000004", "1e3", "-inf"], [0.1 + 0.2, 1000.0, float("-inf")]),
        (["1" * 50], ["1" * 50]),
        (["1e999", "1.5"], ["1e999", "1.5"]),
        (["7", "007"], ["7", "007"]),
        (["01.10", "10.20"], ["01.10", "10.20"]),
        (["+4791234567"], ["+4791234567"]),
        (["2310009E13"], ["2310009E13"]),
        (["1,234,567", "1,234"], [1234567, 1234]),
        (["1 234,5", "\u22121,5"], [1234.5, -1.5]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["TRUE", "false", ""], [True, False, None]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
        (["2024-01-31 10:30", "2024-02-01"], [dt.datetime(2024, 1, 31, 10, 30), dt.datetime(2024, 2, 1)]),
        (["Jan 31, 2024 12:05 AM"], [dt.datetime(2024, 1, 31, 0, 5)]),
        (["2024-01-31T10:30:00+02:00"], [dt.datetime(2024, 1, 31, 8, 30, tzinfo=dt.UTC)]),
        (["2024-01-31T10:30:00Z", "2024-01-31T10:30:00"], ["2024-01-31T10:30:00Z", "2024-01-31T10:30:00"]),
        (["2024-02-30", "2024-02-28", "2024-02-27"], ["2024-02-30", "2024-02-28", "2024-02-27"]),
        (["Rene\u0301\u00a0B"], ["René B"]),
        (["(2.5)", "3.5-", "\uff11\uff12"], [-2.5, -3.5, 12.0]),
        (["(1)", "(2)"], ["(1)", "(2)"]),
    ],
)
def test_a_column_gets_the_type_that_loses_nothing(rows, cells, expected):
    values = [row["x"] for row in rows(one_column(*cells))]
    assert values == expected
    assert list(map(type, values)) == list(map(type, expected))


def test_a_stray_word_keeps_a_column_as_text_and_is_named(read):
    outputs = read(one_column("1,5", "2,5", "about 3", "NA", separator=";"))
    assert outputs["data_out"]["x"].to_pylist() == ["1.5", "2.5", "about 3", None]
    assert "f.csv: row 4, column 'x': 'about 3'" in outputs["metadata_out"]["warnings"][0]


@pytest.mark.parametrize(
    ("content", "named", "setting", "expected"),
    [
        (one_column("03/04/2024"), "'03/04/2024'", {"date_order": "month_first"}, dt.date(2024, 3, 4)),
        (one_column("03/04/2024"), "2024-04-03", {"date_order": "day_first"}, dt.date(2024, 4, 3)),
        (one_column("1,234"), "'1,234'", {"decimal": "."}, 1234),
        (one_column("1.234", separator=";"), "'1.234'", {"decimal": ","}, 1234),
        ("id,x,y\nr,1\nr,2,3\nr,2,3\n", "3 column", {"pad_short_rows": True}, 1),
        ("id,x\nr,1\nTotal,1\n", "totals row", {"skip_footer": 1}, 1),
        ("id,x\nr,1\nGesamtsumme (EUR):,1\n", "totals row", {"skip_footer": 1}, 1),
        ("x\n1,5\n2,25\n", "one column", {"delimiter": ";"}, 1.5),
    ],
)
def test_what_is_ambiguous_is_named_with_the_setting_that_settles_it(
    rows, refusal, content, named, setting, expected
):
    message = refusal(content)
    assert message.startswith("f.csv: row ") and next(iter(setting)) in message
    assert named in message
    assert rows(content, **setting)[0]["x"] == expected


def test_a_currency_sign_is_dropped_only_on_request(read, rows, refusal):
    prices = one_column("$1,234.50", "-$2.00")
    assert "currency sign" in read(prices)["metadata_out"]["warnings"][0]
    assert [row["x"] for row in rows(prices, types={"x": "decimal"})] == [Decimal("1234.5"), -2]
    assert "'$1'" in refusal(one_column("$1", "€2"), types={"x": "decimal"})


def test_another_column_settles_the_decimal_mark(rows):
    assert rows("a;b\n1.234;0,5\n") == [{"a": 1234, "b": 0.5}]


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("a,b\n1,2\n3,4,5\n6,7\n", "row 3 ('3, 4, 5') has 3 cell(s)"),
        ("a,b\n1,2\n3,4,5,6,7\n", "row 3"),
        ("a,b\nx,y\nx,y,z\nx,y,z\n", "row 3"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "row 2"),
        ('a,b\n1,"x\n2,y\n3,z\n', "row 2 has a quote that is never closed"),
        ("1,Ada\n2,Bo\n", "'header'"),
        ("```csv\nname\nAda\n```\n", "code fence"),
        ("", "empty"),
        (" \n\n", "empty"),
        ("a,b\nRené,1\n".encode("cp1252"), "line 2 is not utf-8 text (byte 0xe9). Set 'encoding'"),
        (CLEAN.encode("utf-16-le"), "utf-16"),
    ],
)
def test_a_file_that_would_lose_rows_is_refused(refusal, content, named):
    assert named in refusal(content)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_one_setting(rows, encoding):
    assert rows("a,b\nRené,€\n".encode(encoding), encoding=encoding) == [{"a": "René", "b": "€"}]


def test_headers_of_other_shapes(rows, read):
    assert rows("1,Ada\n", header=False) == [{"column_1": 1, "column_2": "Ada"}]
    assert rows(",a\n0,x\n1,y\n")[0] == {"column_1": 0, "a": "x"}
    assert rows("a,a\n1,2\n") == [{"a": 1, "a_2": 2}]
    assert rows("land,2023,2024\nNO,1,2\n") == [{"land": "NO", "2023": 1, "2024": 2}]
    assert rows("x,y\na,b\n1,2\n", skip_rows=1) == [{"a": 1, "b": 2}]
    assert rows("name\nAda\nBo\n") == [{"name": "Ada"}, {"name": "Bo"}]
    assert rows("a,b\nx,\n\nu,v\n") == [{"a": "x", "b": None}, {"a": "u", "b": "v"}]
    assert read("a,b\n")["metadata_out"]["columns"] == ["a", "b"]


def test_types_and_null_values_override(rows, refusal):
    types = {"A": "string", "b": "decimal", "c": "integer", "d": "boolean"}
    assert rows("a,b,c,d,e\n1.10,1.10,007,yes,-\n", types=types, null_values=["-"]) == [
        {"a": "1.10", "b": Decimal("1.10"), "c": 7, "d": True, "e": None}
    ]
    assert "row 3, column 'x': '2.5' is not of type integer" in refusal(
        one_column(1, 2.5), types={"x": "integer"}
    )
    assert "Did you mean 'amount'" in refusal(CLEAN, types={"amont": "string"})


@settings(max_examples=60)
@given(
    cells=st.lists(st.lists(st.text('ab,;"\n\r é', min_size=1), min_size=3, max_size=3), max_size=6),
    separator=st.sampled_from(",;\t|"),
    title=st.sampled_from(["", "Title\n\n"]),
)
def test_any_well_formed_csv_keeps_every_cell(tmp_path, cells, separator, title):
    cells = [["x" + cell for cell in row] for row in cells]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([["p", "q", "r"], *cells])
    (tmp_path / "f.csv").write_bytes((title + text.getvalue()).encode())
    table = outputs_of("file_read", {"path": "f.csv", "trim": False}, tmp_path)["data_out"]
    assert table.to_pylist() == [dict(zip("pqr", row, strict=True)) for row in cells]


@settings(max_examples=60)
@given(st.lists(st.decimals(allow_nan=False, allow_infinity=False) | st.integers(), min_size=1, max_size=5))
def test_no_digit_is_lost(tmp_path, numbers):
    (tmp_path / "f.csv").write_text(one_column(*(f"{Decimal(number):f}" for number in numbers)))
    values = outputs_of("file_read", {"path": "f.csv"}, tmp_path)["data_out"]["x"].to_pylist()
    assert [Decimal(str(value)) for value in values] == numbers


def test_a_workbook_reads_like_a_csv_file(read, rows, refusal):
    table = [["Sales"], [], list(ROWS[0]), list(ROWS[0].values()), [], list(ROWS[1].values())]
    content = workbook(Cover=[], Sales=table, Counts=[["n", "share"], [3, 1.234]])
    outputs = read(content, "f.XLSX")
    assert outputs["data_out"].to_pylist() == ROWS
    assert "and not 'Cover', 'Counts'" in outputs["metadata_out"]["warnings"][0]
    assert rows(content, "f.xlsx", sheet="counts", decimal=",") == [{"n": 3, "share": 1.234}]
    assert "Cover, Sales, Counts" in refusal(content, "f.xlsx", sheet="Other")


def test_json_keeps_digits_keys_and_nesting(rows):
    content = '[{"a": 1180591620717411303424, "z": "007"}, {"b": {"c": [1]}, "p": 0.12345678901234567890}]'
    assert rows(content, "f.json") == [
        {"a": 2**70, "z": "007", "b": None, "p": None},
        {"a": None, "z": None, "b": {"c": [1]}, "p": Decimal("0.12345678901234567890")},
    ]
    assert rows('{"a": 1}\r\n\n{"a": 2}', "f.ndjson") == [{"a": 1}, {"a": 2}]
    assert rows('{"d": {"i": [{"a": "1"}]}}', "f.json", records="d.i", types={"a": "integer"}) == [{"a": 1}]


@pytest.mark.parametrize(
    ("content", "name", "named"),
    [
        ('{"a": 1}\n{"a": }\n', "f.jsonl", "f.jsonl: line 2, column 7"),
        ('{"a": 1}\n{"a": 2,\n{"a": 3}\n', "f.jsonl", "starts on line 2"),
        ('{"a": 1}\n{"a": 1, "a": 2}', "f.jsonl", "'a' twice"),
        ("[" * 100_000, "f.json", "nested too deeply"),
        ("[" * 500 + "]" * 500, "f.json", "nested too deeply"),
        ("a,b", "f.parquet", "not a readable Parquet"),
        ("a,b", "f.xlsx", "not a readable workbook"),
        (gzip.compress(CLEAN.encode())[:-9], "f.csv.gz", "not a whole gzip"),
        (workbook(S=[["a"]]), "f.csv", "Name it .xlsx"),
        ("a,b", "f.dat", "Set 'format'"),
    ],
    ids=range(10),
)
def test_a_broken_file_is_named(refusal, content, name, named):
    assert named in refusal(content, name)


def test_the_size_limit_counts_what_gzip_unpacks(refusal):
    assert "max_megabytes" in refusal(gzip.compress(b"a\n" * 2**20), "f.csv.gz", max_megabytes=1)


def test_files_that_match_a_pattern_are_typed_together(tmp_path):
    folder = tmp_path / "in [2024]"
    (folder / "deep").mkdir(parents=True)
    (folder / "a.csv").write_text("Zip,n\n123,1\n")
    (folder / "deep" / "b.csv").write_text("n;zip;extra\n2;007;x\n")
    (folder / "~$a.csv").write_text("lock")
    config = {"path": "in [2024]/**/*.csv", "source_column": "file"}

    outputs = outputs_of("file_read", config, tmp_path)

    assert outputs["data_out"].to_pylist() == [
        {"Zip": "123", "n": 1, "extra": None, "file": "in [2024]/a.csv"},
        {"Zip": "007", "n": 2, "extra": "x", "file": "in [2024]/deep/b.csv"},
    ]
    assert "extra" in outputs["metadata_out"]["warnings"][0]
    declared = node_registry.get("file_read").source_files(config, tmp_path)
    assert list(declared) == [folder / "a.csv", folder / "deep" / "b.csv"]


def test_files_whose_types_disagree_lose_nothing(tmp_path):
    pyarrow.parquet.write_table(pa.table({"n": [2**53 + 1]}), tmp_path / "a.parquet")
    (tmp_path / "b.json").write_text('[{"n": 0.5}]')
    table = outputs_of("file_read", {"path": "."}, tmp_path)["data_out"]
    assert table["n"].to_pylist() == ["9007199254740993", "0.5"]


def test_a_text_file_is_one_row(rows):
    assert rows("# Title\r\n\r\nBody", "f.md") == [{"source": "f.md", "text": "# Title\n\nBody"}]


def test_no_file_is_an_error_unless_allowed(tmp_path):
    assert str(tmp_path / "*.csv") in str(failure_of("file_read", {"path": "*.csv"}, tmp_path))
    assert outputs_of("file_read", {"path": "*.csv", "allow_empty": True}, tmp_path)["data_out"].num_rows == 0


def test_a_cover_sheet_is_passed_over_and_named(read):
    outputs = read(workbook(About=[["Exported on Monday"]], Data=[["a", "b"], [1, 2]]), "f.xlsx")

    assert outputs["data_out"].to_pylist() == [{"a": 1, "b": 2}]
    assert "and not 'About'" in outputs["metadata_out"]["warnings"][0]


def test_in_json_too_a_marker_among_numbers_is_null_and_a_stray_word_is_named(read, rows):
    content = '[{"n": 1, "country": "NA", "m": 1}, {"n": "n/a", "country": "-", "m": "many"}]'

    outputs = read(content, "f.json")

    assert outputs["data_out"].to_pydict() == {"n": [1, None], "country": ["NA", "-"], "m": ["1", "many"]}
    marker, warning = outputs["metadata_out"]["warnings"]
    assert "Column 'n' has the text 'n/a'" in marker
    assert "Column 'm'" in warning and "'many'" in warning
    assert rows(content, "f.json", null_values=["-", "many"])[1] == {"n": "n/a", "country": None, "m": None}


def test_the_files_in_a_zip_archive_are_read_together(rows, refusal):
    archive = zipped({"b/2.csv": "a\n2\n", "1.csv": "a\n1\n", "b/": "", "__MACOSX/._1.csv": "\0"})

    assert rows(archive, "f.zip", source_column="file") == [
        {"a": 1, "file": "f.zip/1.csv"},
        {"a": 2, "file": "f.zip/b/2.csv"},
    ]
    assert "cannot be unzipped" in refusal(archive[:-30], "f.zip")
    assert "f.zip/inner.zip: " in refusal(zipped({"inner.zip": archive}), "f.zip")
    assert "max_megabytes" in refusal(zipped({"a.csv": "a\n" * 2**20}), "f.zip", max_megabytes=1)


def test_the_size_limit_counts_what_a_workbook_or_parquet_file_unpacks(refusal):
    texts = [f"{number}{'x' * 30_000}" for number in range(40)]
    stream = io.BytesIO()
    pyarrow.parquet.write_table(pa.table({"a": texts}), stream, compression="zstd")

    assert "max_megabytes" in refusal(workbook(S=[[text] for text in texts]), "f.xlsx", max_megabytes=1)
    assert "max_megabytes" in refusal(stream.getvalue(), "f.parquet", max_megabytes=1)


def test_what_a_workbook_shows_but_does_not_store_as_a_value_is_kept_or_named(read):
    stream = io.BytesIO()
    with xlsxwriter.Workbook(stream) as book:
        book.add_worksheet("Cover").write(0, 0, "Sales")
        sheet = book.add_worksheet("Data")
        sheet.write_row("B2", ["zip", "share"])
        sheet.write_column("B3", [123, 12345, 7, 8], book.add_format({"num_format": "00000"}))
        for row, value in enumerate([0.5, "#DIV/0!", "", "#N/A"], 2):
            sheet.write_formula(row, 2, "=A1/A2", None, value)

    outputs = read(stream.getvalue(), "f.xlsx")

    assert outputs["data_out"].to_pydict() == {
        "zip": ["00123", "12345", "00007", "00008"],
        "share": [0.5, None, None, None],
    }
    _, errors, uncalculated = outputs["metadata_out"]["warnings"]
    assert errors.startswith("f.xlsx: Error cells are read as null: C4 (#DIV/0!), C6 (#N/A).")
    assert "never calculated are read as null: C5." in uncalculated


def test_an_error_cell_is_placed_in_a_sheet_that_gives_no_positions(read):
    with zipfile.ZipFile(io.BytesIO(workbook(S=[["a", "b"], [1, 2]]))) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    sheet = parts["xl/worksheets/sheet1.xml"].replace("><v>2<", ' t="e"><v>#REF!<')
    parts["xl/worksheets/sheet1.xml"] = re.sub(r' r="\w+"', "", sheet)

    assert "B2 (#REF!)" in read(zipped(parts), "f.xlsx")["metadata_out"]["warnings"][0]


def test_a_totals_row_without_a_label_is_kept_and_named(read):
    content = "name,n\nAda,2.5\nBo,3\n,5.5\n"

    outputs = read(content)["metadata_out"]

    assert outputs["rows"] == 3 and "row 4 holds the sum of the column 'n'" in outputs["warnings"][0]
    assert read(content, skip_footer=0)["metadata_out"]["warnings"] == []
    assert read(content.replace("5.5", "6"))["metadata_out"]["warnings"] == []


def test_a_header_may_start_with_the_comment_sign(rows):
    assert rows("#,name\n1,Ada\n2,Bo\n")[0] == {"#": 1, "name": "Ada"}
    assert rows("# n,name\nNA,Ada\n2,Bo\n")[0] == {"# n": None, "name": "Ada"}


@pytest.mark.parametrize("setting", [{"types": {"x": "date"}}, {"date_order": "day_first"}])
def test_dotted_dates_with_a_short_year_are_named_and_read_on_request(read, rows, setting):
    content = one_column("31.01.24", "01.02.99")

    assert "Set it to date" in read(content)["metadata_out"]["warnings"][0]
    assert [row["x"] for row in rows(content, **setting)] == [dt.date(2024, 1, 31), dt.date(1999, 2, 1)]


def test_types_and_markers_may_be_written_as_in_pandas_or_sql(rows):
    types = {"a": "VARCHAR", "b": "int", "c": "float64"}
    assert rows("a,b,c\n1,007,-999\n", types=types, null_values=[-999]) == [{"a": "1", "b": 7, "c": None}]


def test_json_values_that_become_text_are_named(read):
    outputs = read('[{"a": [1]}, {"a": {"b": 1}}]', "f.json")

    assert outputs["data_out"]["a"].to_pylist() == ["[1]", '{"b": 1}']
    assert "column 'a'" in outputs["metadata_out"]["warnings"][0]


def test_inner_folders_are_named_with_the_pattern_that_reads_them(tmp_path):
    (tmp_path / "d" / "2024").mkdir(parents=True)
    (tmp_path / "d" / "2024" / "a.csv").write_text("a\n1\n")
    assert "set 'path' to d/**" in str(failure_of("file_read", {"path": "d"}, tmp_path))

    (tmp_path / "d" / "b.csv").write_text("a\n2\n")
    assert "2024/" in outputs_of("file_read", {"path": "d"}, tmp_path)["metadata_out"]["warnings"][0]
    assert outputs_of("file_read", {"path": "d/**"}, tmp_path)["data_out"]["a"].to_pylist() == [1, 2]


def test_a_refusal_in_a_run_shows_no_traceback(tmp_path):
    (tmp_path / "f.csv").write_text("a,b\n1,2,3\n")

    assert run_in_flow(tmp_path, "file_read", {"path": "f.csv"}).error["traceback"] == ""


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("land,n\nA,1\nB,2\nSubtotal,3\nC,4\n", "row 4 ('Subtotal, 3') looks like a totals row"),
        ("land,n\nA,1\nTotal,1\nSource: us,\n", "row 3 ('Total, 1') looks like a totals row"),
        ("id,n\n17,1\n1.23457E+15,2\n", "row 3, column 'id': '1.23457E+15' may be a long id"),
        ("n,orderDate\n45322,45322\n45323,45323.5\n", "'orderDate' is read as numbers"),
    ],
)
def test_what_a_spreadsheet_has_added_or_rounded_is_named(read, content, named):
    (warning,) = read(content)["metadata_out"]["warnings"]
    assert named in warning


def test_a_sheets_text_settles_its_decimal_mark_and_its_own_numbers_stay_as_they_are(read, rows, refusal):
    lines = [["price", "count", "share", "note"], ["80,25", 3, 1.234, "a"], ["1.234,5", "1.500", 2.5, 2.5]]
    content = workbook(S=[*lines, [1.234, 1.125, 1.5e-7, "b"]])

    assert read(content, "f.xlsx")["data_out"].to_pydict() == {
        "price": [80.25, 1234.5, 1.234],
        "count": [3, 1500, 1.125],
        "share": [1.234, 2.5, 1.5e-7],
        "note": ["a", "2.5", "b"],
    }
    assert rows(content, "f.xlsx", types={"share": "string"}, null_values=[2.5])[0]["share"] == "1.234"
    assert rows(content, "f.xlsx", null_values=[2.5])[1]["share"] is None
    assert rows(workbook(S=[["n"], ["(2,5)"], [1.5]]), "f.xlsx") == [{"n": -2.5}, {"n": 1.5}]
    assert "'1.500' may mean 1.500 or 1500" in refusal(workbook(S=[["n"], [2.5], ["1.500"]]), "f.xlsx")


def test_jsons_own_numbers_stay_as_they_are_among_text_with_a_decimal_comma(rows):
    content = '[{"n": 1.234}, {"n": "80,25"}, {"n": "1.500"}, {"n": "n/a"}]'

    assert [row["n"] for row in rows(content, "f.json", types={"n": "number"})] == [1.234, 80.25, 1500, None]
    assert [row["n"] for row in rows(content, "f.json", types={"n": "string"})][::3] == ["1.234", "n/a"]
    assert rows(content, "f.json")[3] == {"n": "n/a"}


@pytest.mark.parametrize(
    ("notes", "count"),
    [
        (",,,\nSource: the ledger,,,\n", 1),
        ("\nConfidential,,,\n,,,\nPrinted by,Ada,on Monday,\n", 2),
        (',,,\n,"In euros, net",,\n2024-03-01,,,\n', 2),
        (",,,\n2024-03-01,,,\n", 1),
        ("Total,,1236.75,\n,,,\n* estimated,,,\n", 2),
    ],
)
def test_notes_that_are_padded_to_the_tables_width_are_refused(rows, refusal, notes, count):
    sheet = workbook(S=list(csv.reader(io.StringIO(CLEAN + notes))))

    for content, name in [(CLEAN + notes, "f.csv"), (sheet, "f.xlsx")]:
        assert f"Set 'skip_footer' to {count} " in refusal(content, name)
        assert rows(content, name, skip_footer=count) == ROWS
        assert len(rows(content, name, skip_footer=0)) == 2 + count


@pytest.mark.parametrize(
    ("content", "is_named"),
    [
        (CLEAN + "Confidential,,,\n", True),
        (CLEAN + "Source:,the ledger,page 2,\n", True),
        ("a,b\nx,1\ny,\nz,2\nNote: rounded,\n", True),
        ("a,b\nx,u\ny,v\nSource:,the ledger\n", True),
        ("a,b\nx,1\ny,2\nz,\n", False),
        ("a,b,c\n1,x,y\n2,x,y\n3,,\n", False),
        ("a,b,c\nx,1,2\ny,,\nz,1,2\nw,,\n", False),
        (CLEAN + "Cy,11111,3.5,\n", False),
    ],
)
def test_a_last_row_that_may_be_a_note_is_kept_and_named(read, content, is_named):
    about = read(content)["metadata_out"]

    assert about["rows"] == content.count("\n") - 1
    assert ("looks like a note" in str(about["warnings"])) == is_named


@pytest.mark.parametrize(
    "content",
    [
        "17,4.5,2024-01-31",
        "Ada,$4.50\n",
        "x,2024-01-31T10:00:00Z\n",
        "17,4.5,2024-01-31\n18,,2024-02-01\n",
        "17,NA,x\n18,2.5,y\n",
        "Ada,true\nBo,false\n",
        "Ada,2019\nBo,2020\nCy,2021\n",
    ],
)
def test_a_first_row_of_data_is_never_taken_for_names(rows, refusal, content):
    assert "'header'" in refusal(content)
    assert len(rows(content, header=False)) == len(content.splitlines())


def test_a_lone_row_of_words_is_named(read):
    assert "'header' to false" in read("Ada,Oslo\n")["metadata_out"]["warnings"][0]
    assert read("Ada,Oslo\n", header=True)["metadata_out"]["warnings"] == []


@pytest.mark.parametrize(
    ("saved_as", "config"),
    [
        ("utf-16-le", {}),
        ("utf-16-be", {}),
        ("utf-8", {"encoding": "cp1252"}),
        ("utf-32-le", {"encoding": "utf-32"}),
    ],
)
def test_a_byte_order_mark_decides_the_encoding(rows, saved_as, config):
    assert rows("\ufeffa\tb\né\t€\n".encode(saved_as), **config) == [{"a": "é", "b": "€"}]
    assert rows('\ufeff{"a": "é"}'.encode(saved_as), "f.json", **config) == [{"a": "é"}]


@pytest.mark.parametrize(
    ("text", "saved_as", "label"),
    [
        ("chef\u2019s 5€", "cp1252", "ISO-8859-1"),
        ("chef\u2019s 5€", "cp1252", "latin-1"),
        ("①髙", "cp932", "Windows-31J"),
        ("①髙", "cp932", "Shift_JIS"),
        ("é░", "cp850", "cp850"),
    ],
)
def test_an_encodings_label_means_what_it_does_on_the_web(rows, text, saved_as, label):
    assert rows(f"a\n{text}\n".encode(saved_as), encoding=label) == [{"a": text}]


def test_a_workbook_whose_zip_headers_disagree_is_read(rows, refusal):
    content = bytearray(workbook(S=[["a", "b"], [1, 2]]))
    parts = zipfile.ZipFile(io.BytesIO(content)).infolist()
    for part in parts:
        content[part.header_offset + 10] ^= 1  # the time

    assert rows(bytes(content), "f.xlsx") == [{"a": 1, "b": 2}]
    content[parts[1].header_offset - 20] ^= 1  # the content
    assert "not a readable workbook" in refusal(bytes(content), "f.xlsx")


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ('```json\n[{"a": 1}]\n```', "code fence"),
        ('Here it is:\n```json\n[{"a": 1}]\n```', "code fence"),
        ('[{"a": 1} // one\n]', "comment"),
        ('/* rows */ [{"a": 1}]', "comment"),
        ('[{"a": 1},\n]', "trailing comma"),
        ('[{"a": 1, }]', "trailing comma"),
        ("[{'a': 1}]", "double quotes"),
        ('[{"a": None}]', "null"),
        ('[{"a": ",]" "b": 1}]', "missing or extra"),
    ],
)
def test_the_cause_of_mistyped_json_is_named(refusal, content, named):
    assert named in refusal(content, "f.json")
