"""Random ordinary programs give what plain Python gives, however often they are killed or edited."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.stores import new_address


@pytest.mark.parametrize(
    ("kills", "place", "options"),
    [
        (20, "local-sqlite", []),
        (10, "local-postgres", ["--edit"]),
        (3, "process-postgres", []),
        (3, "process-sqlite", ["--edit"]),
        (3, "dask-sqlite", []),
        (3, "dask-postgres", ["--edit"]),
    ],
)
def test_a_program_that_is_killed_at_random_points_repeats_no_committed_call(request, kills, place, options):
    executor, store = place.split("-")
    command = [
        sys.executable,
        "-m",
        "tests.durable.crashing",
        str(kills),
        "--store",
        new_address(store, request),
        *options,
    ]
    if executor != "local":
        command += ["--executor", request.getfixturevalue("dask_address") if executor == "dask" else executor]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
