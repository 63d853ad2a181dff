"""An upgrade repeats nothing that release 0.1 finished, and changes no idempotency key."""

import shutil
import sys
from pathlib import Path

import pytest

import dagy

STORED = Path(__file__).parent / "reuse"

pytestmark = pytest.mark.skipif(
    sys.version_info[:2] != (3, 11), reason="the stored fingerprints are of Python 3.11's bytecode"
)


@pytest.fixture
def project(tmp_path, dagy_home):
    shutil.copytree(STORED / "home", dagy_home)
    shutil.copytree(STORED / "project", tmp_path, dirs_exist_ok=True)
    (tmp_path / "calls").touch()
    return tmp_path


def calls(project):
    return (project / "calls").read_text().splitlines()


def test_a_rerun_reuses_every_result_and_so_does_the_next(project):
    """But for a reader that has been corrected. It reads the same here, so what follows it is reused."""
    for run, repeated in [(first := dagy.rerun("completed"), ["file_read"]), (dagy.rerun(first.id), [])]:
        assert run.state == "completed"
        assert [path for path, node in run.nodes.items() if not node.reused] == repeated
    assert calls(project) == []


def test_the_cache_is_still_hit(project):
    (project / "other.yaml").write_text("""
        dagy: 1
        name: other
        nodes:
          made: {call: "shop:order"}
          billed: {call: "shop:bill", inputs: {order: "${{ made }}"}, cache: true}
    """)

    assert dagy.run(project / "other.yaml").nodes["billed"].reused


@pytest.mark.parametrize("go_on", [dagy.resume, dagy.rerun])
def test_a_run_in_flight_keeps_its_idempotency_keys(project, go_on):
    assert go_on("failed").state == "completed"

    earlier = (STORED / "failed_calls.txt").read_text().splitlines()
    assert calls(project) == [line for line in earlier if line.startswith("send:cat")]
