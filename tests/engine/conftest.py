import pytest

from tests.support.project import Project
from tests.support.stores import new_address

# A flow means the same wherever it runs. To save time, each slow executor is tried with only one store.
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
