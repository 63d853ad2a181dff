"""A quick set of the random edits in `mutating.py`."""

import pytest

from tests.reuse.mutating import PROJECTS, Sample, check_harmless_edit, check_real_edit


@pytest.mark.parametrize("project", PROJECTS, ids=lambda project: project.name)
def test_a_rerun_equals_a_fresh_run_and_repeats_nothing_needlessly(project, tmp_path):
    sample = Sample(project, tmp_path)

    for seed in range(10):
        check_harmless_edit(sample, seed)
    results = [check_real_edit(sample, seed) for seed in range(16)]

    assert results.count("different") >= 4
