import pytest

from tests.support.project import Project
from tests.support.stores import new_address

# Each executor with each store, so that a flow means the same wherever it runs.
# An executor never sees the store, so each of the slow ones is tried with only one.
PLACES = [("local", "sqlite"), ("local", "postgres"), ("process", "sqlite"), ("dask", "postgres")]


@pytest.fixture(params=PLACES, ids="-".join)
def anywhere(request, tmp_path):
    executor, store = request.param
    if executor == "dask":
        executor = request.getfixturevalue("dask_address")
    return Project(tmp_path, new_address(store, request), executor)


@pytest.fixture(params=["sqlite", "postgres"])
def any_store(request, tmp_path):
    return Project(tmp_path, new_address(request.param, request))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
