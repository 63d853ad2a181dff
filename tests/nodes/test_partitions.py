"""Hive-style folders, on disk and in S3."""

import datetime as dt

import pyarrow as pa
import pyarrow.dataset
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.nodes import failure_of, outputs_of, zipped
from tests.support.services import s3_client

JAN, FEB = dt.date(2024, 1, 31), dt.date(2024, 2, 1)
ROWS = [{"n": 1, "dt": JAN, "shop": 7}, {"n": 2, "dt": JAN, "shop": None}, {"n": 3, "dt": FEB, "shop": 7}]


class Disk:
    def __init__(self, folder):
        self._folder = folder

    def put(self, name, text):
        (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self._folder / name).write_text(text)

    def names(self):
        files = (each for each in self._folder.rglob("*") if each.is_file())
        return sorted(each.relative_to(self._folder).as_posix() for each in files)

    def write(self, rows, to="sales", run=outputs_of, **config):
        return run("file_write", {"path": to, **config}, self._folder, data_in=rows)

    def read(self, place="sales/", **config):
        return outputs_of("file_read", {"path": place, **config}, self._folder)


class Bucket:
    def __init__(self, endpoint, bucket):
        self._client, self._place = s3_client(endpoint), {"endpoint_url": endpoint, "bucket": bucket}

    def put(self, name, text):
        self._client.put_object(Bucket=self._place["bucket"], Key=name, Body=text.encode())

    def names(self):
        return sorted(
            each["Key"] for each in self._client.list_objects_v2(Bucket=self._place["bucket"])["Contents"]
        )

    def write(self, rows, to="sales", run=outputs_of, **config):
        return run("s3_write", {**self._place, "key": to, **config}, data_in=rows)

    def read(self, place="sales/", **config):
        return outputs_of("s3_ingest", {**self._place, "prefix": place, **config})


@pytest.fixture(params=["disk", "s3"])
def lake(request, tmp_path):
    if request.param == "disk":
        return Disk(tmp_path)
    return Bucket(*map(request.getfixturevalue, ["s3_endpoint", "s3_bucket"]))


def rows_of(outputs):
    return outputs["data_out"].sort_by("n").to_pylist()


def test_a_repeat_replaces_only_its_own_partitions(lake):
    written = lake.write(ROWS, partition_by=["dt", "shop"])["data_out"]
    assert (written["rows"], written["partitions"]) == (3, 3)
    assert rows_of(lake.read()) == ROWS
    lake.put("sales/dt=2024-02-01/shop=7/from-spark.csv", "n\n8\n")
    lake.put("sales/dt=2024-02-01/shop=70/from-spark.csv", "n\n9\n")

    lake.write([{"n": 4, "dt": FEB, "shop": 7}], partition_by=["dt", "shop"])
    assert lake.write([], partition_by="dt")["data_out"]["rows"] == 0

    assert [row["n"] for row in rows_of(lake.read())] == [1, 2, 4, 9]
    assert lake.names() == [
        "sales/dt=2024-01-31/shop=7/part-0.parquet",
        "sales/dt=2024-01-31/shop=__HIVE_DEFAULT_PARTITION__/part-0.parquet",
        "sales/dt=2024-02-01/shop=7/part-0.parquet",
        "sales/dt=2024-02-01/shop=70/from-spark.csv",
    ]


def test_what_spark_leaves_beside_the_data_is_passed_over(lake):
    for name in ["dt=2024-01-31/a.csv", "dt=2024-02-01/a.csv", "_temporary/0/dt=2024-01-31/a.csv"]:
        lake.put(f"sales/{name}", "n\n1\n")
    for name in ["dt=2024-01-31/_temporary/a.csv", ".spark-staging/a.csv", "_SUCCESS", "dt=x_$folder$"]:
        lake.put(f"sales/{name}", "n\n1\n")

    outputs = lake.read()

    assert outputs["data_out"].to_pydict() == {"n": [1, 1], "dt": [JAN, FEB]}
    assert outputs["metadata_out"]["warnings"] == []
    assert rows_of(lake.read("sales/dt=2024-02-01/", types={"dt": "string"})) == [
        {"n": 1, "dt": "2024-02-01"}
    ]


def test_a_value_stays_text_and_inside_the_folder(lake):
    values = ["../../x", "a=b/c%41", "", " é ", "007", "__HIVE_DEFAULT_PARTITION__", "x_$folder$", None]
    rows = [{"n": n, ".k/": value, "version": ["1.1", "1.10"][n % 2]} for n, value in enumerate(values)]

    lake.write(rows, "sales.csv.gz", partition_by=[".k/", "version"])

    assert rows_of(lake.read("sales.csv.gz/")) == rows
    assert {(name.split("/")[0], name.split("/")[3]) for name in lake.names()} == {
        ("sales.csv.gz", "part-0.csv.gz")
    }


def test_if_exists_fail_accepts_new_partitions_and_a_repeat(lake):
    config = {"partition_by": "dt", "if_exists": "fail"}
    lake.write(ROWS[:2], **config)
    lake.write(ROWS, **config)
    lake.put("sales/dt=2024-02-01/other.csv", "n\n8\n")

    assert "part-0.parquet exists" in str(lake.write(ROWS[:1], run=failure_of, **config))
    assert "other.csv exists" in str(lake.write(ROWS[2:], run=failure_of, **config))
    assert lake.read()["metadata_out"]["rows"] == 4


def test_a_failed_write_replaces_no_partition(tmp_path):
    disk, config = Disk(tmp_path), {"partition_by": "k", "format": "csv", "encoding": "ascii"}
    disk.write([{"n": "a", "k": 1}], **config)

    assert "lacks 'é'" in str(disk.write([{"n": "b", "k": 1}, {"n": "é", "k": 2}], run=failure_of, **config))
    assert "every column" in str(disk.write([{"k": 1}], run=failure_of, **config))
    assert "table is needed" in str(disk.write("text", run=failure_of, **config))
    assert rows_of(disk.read()) == [{"n": "a", "k": 1}] and len(disk.names()) == 1


def test_patterns_archives_and_files_that_hold_the_column_or_lack_it(tmp_path):
    disk = Disk(tmp_path / "env=test")
    disk.put("sales/k=1/a.csv", "n\n1\n")
    disk.put("sales/k=2/a.csv", "n,k\n2,2\n")
    disk.put("sales/a.csv", "n\n3\n")
    (tmp_path / "a.zip").write_bytes(zipped({"k=1/a.csv": "n\n1\n", "_temporary/a.csv": "n\n1\n"}))

    outputs = disk.read("sales/**/*.csv")

    assert rows_of(outputs) == [{"n": 1, "k": 1}, {"n": 2, "k": 2}, {"n": 3, "k": None}]
    assert "sales/a.csv is in no folder k=" in outputs["metadata_out"]["warnings"][-1]
    assert rows_of(disk.read("*/k=1/*.csv")) == rows_of(disk.read("../a.zip")) == [{"n": 1, "k": 1}]


@settings(max_examples=15)
@given(st.lists(st.text("a1 /\\%=:+#*[\n\"'é", max_size=9).map("v{}".format), min_size=1, max_size=4))
def test_arrow_reads_our_folders_and_we_read_its(tmp_path_factory, values):
    folder = tmp_path_factory.mktemp("lake")
    table = pa.table({"n": range(len(values)), "k": values})

    Disk(folder).write(table, "ours", partition_by="k")
    pyarrow.dataset.write_dataset(
        table, folder / "its", format="parquet", partitioning=["k"], partitioning_flavor="hive"
    )

    assert pyarrow.dataset.dataset(folder / "ours", partitioning="hive").to_table().sort_by("n") == table
    assert rows_of(Disk(folder).read("its")) == table.to_pylist()
