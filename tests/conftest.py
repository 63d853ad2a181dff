"""Keep every test offline, repeatable and away from the developer's own store."""

import gc
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing-secret",
    AWS_REGION="us-east-1",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    CDK_DISABLE_CLI_TELEMETRY="true",
    NO_GCE_CHECK="true",
    ORT_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    DO_NOT_TRACK="1",
    ANONYMIZED_TELEMETRY="False",
)

# A test runner in the background ignores SIGINT, and so would the processes that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

pytest_plugins = ["tests.support.services", "tests.support.dask_cluster", "tests.support.long_sets"]


@pytest.fixture(autouse=True, scope="module")
def spare_the_collector():
    """Otherwise each full collection searches every library that any test has imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def dagy_home(tmp_path, monkeypatch):
    for name in ("DAGY_STORE", "DAGY_BLOBS", "DAGY_KEY", "DAGY_SYNC", "DAGY_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    home = tmp_path / ".dagy"
    monkeypatch.setenv("DAGY_HOME", str(home))
    return home
