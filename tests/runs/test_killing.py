import pytest

from tests.runs.killing import WORKERS, kill_at_random
from tests.support.stores import new_address


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_workers_killed_at_random_end_every_run_once_and_fire_every_tick_once(kind, request, tmp_path):
    runs, kills = kill_at_random(new_address(kind, request), tmp_path, seconds=2)

    assert runs > WORKERS and kills >= WORKERS
