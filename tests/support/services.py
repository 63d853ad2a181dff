"""Real servers on loopback that several test areas share."""

import glob
import importlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.http_mock import HttpMock

TOOLS = Path(__file__).parents[2] / ".tools"
PGVECTOR = Path("/opt/pgvector/bin")
BUCKET = "dagy-test"


def unavailable(reason):
    """Skip on a developer's machine, but fail in CI, where everything must be installed."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason, allow_module_level=True)


def require_module(name):
    """Import the client of an extra, or report it as unavailable."""
    try:
        return importlib.import_module(name)
    except ImportError:
        return unavailable(f"the Python package for '{name}' is not installed")


def free_ports(count):
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.socket()) for _ in range(count)]
        for listener in listeners:
            listener.bind(("127.0.0.1", 0))
        return [listener.getsockname()[1] for listener in listeners]


def free_port():
    return free_ports(1)[0]


def wait_until_serving(process, probe, log, seconds=90):
    """Call `probe` until it stops raising. If the server never answers, end it and show its log."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return probe()
        except Exception as error:
            if process.poll() is not None or time.monotonic() > deadline:
                process.kill()
                process.wait()
                raise RuntimeError(f"{process.args[0]} did not start:\n{log.read_text()[-3000:]}") from error
        time.sleep(0.1)


class PostgresServer:
    """A private cluster. Use it in a `with`; `stop()` and `start()` keep its data and its port."""

    def __init__(self, fsync=False, programs=None):
        self._fsync = fsync
        self._psycopg = require_module("psycopg")
        initdb = max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None) or shutil.which("initdb")
        if not (programs or initdb):
            unavailable("PostgreSQL is not installed: see .ci/steps/10-postgresql.sh")
        self._programs = programs or Path(initdb).parent
        # PostgreSQL refuses to run as root, and another user cannot enter pytest's own folders.
        self._user = "nobody" if os.geteuid() == 0 else None
        self._folder = Path(tempfile.mkdtemp(prefix="dagy-postgres-"))
        self._process = None
        self.port = free_port()

    def __enter__(self):
        if self._user:
            shutil.chown(self._folder, self._user)
        command = [self._programs / "initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8"]
        subprocess.run(
            [*command, "--no-sync", "--locale=C"],
            cwd=self._folder,
            user=self._user,
            check=True,
            stdout=subprocess.DEVNULL,
        )
        rules = "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        (self._folder / "data" / "pg_hba.conf").write_text(rules)
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def url(self, database="postgres"):
        """The superuser's URL. Any other role needs its password."""
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def start(self):
        log = self._folder / "log"
        command = [self._programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port)]
        with log.open("a") as output:
            self._process = subprocess.Popen(
                [*command, "-k", "", "-c", f"fsync={self._fsync}"],
                cwd=self._folder,
                user=self._user,
                stdout=output,
                stderr=output,
            )
        wait_until_serving(self._process, lambda: self.execute("SELECT 1"), log)

    def stop(self):
        """Shut down at once, dropping every connection."""
        self._process.send_signal(signal.SIGINT)
        self._process.wait()

    def execute(self, statement):
        with self._psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(statement)

    def create_database(self):
        """Make an empty database and give its URL."""
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)


@pytest.fixture(scope="session")
def postgres_server():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    url = postgres_server.create_database()
    yield url
    postgres_server.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")


@pytest.fixture(scope="session")
def pgvector_server():
    if not PGVECTOR.exists():
        unavailable("pgvector is not installed: see .ci/steps/12-pgvector.sh")
    with PostgresServer(programs=PGVECTOR) as server:
        yield server


def s3_client(endpoint):
    boto3 = require_module("boto3")
    from botocore.config import Config

    return boto3.client("s3", endpoint_url=endpoint, config=Config(retries={"total_max_attempts": 1}))


@pytest.fixture(scope="session")
def s3_endpoint(tmp_path_factory):
    """SeaweedFS's URL. It accepts only the AWS keys that conftest.py puts in the environment."""
    weed = shutil.which("weed", path=f"{TOOLS / 's3' / 'bin'}{os.pathsep}{os.environ['PATH']}")
    if weed is None:
        unavailable("SeaweedFS is not installed: see .ci/steps/11-seaweedfs.sh")
    folder = tmp_path_factory.mktemp("seaweedfs")
    flags = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(flags, free_ports(len(flags)), strict=True))
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    client = s3_client(endpoint)
    command = [weed, "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-s3.port.iceberg=0"]
    command += ["-volume.max=100", "-volume.minFreeSpace=0"]
    command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    command += [f"-{flag}={port}" for flag, port in ports.items()]
    log = folder / "log"
    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)

    def store_an_object():
        if not client.list_buckets().get("Buckets"):
            client.create_bucket(Bucket=BUCKET)
        client.put_object(Bucket=BUCKET, Key="probe", Body=b"probe")

    # After its first write the server warms up, and holds the next one for 15 seconds. Sit that out here.
    for _ in range(2):
        wait_until_serving(process, store_an_object, log)
    yield endpoint
    process.kill()
    process.wait()


@pytest.fixture
def s3_bucket(s3_endpoint):
    """The name of an empty bucket. It is always the same one: a new one takes seconds to set up."""
    client = s3_client(s3_endpoint)
    while objects := client.list_objects_v2(Bucket=BUCKET).get("Contents"):
        client.delete_objects(Bucket=BUCKET, Delete={"Objects": [{"Key": each["Key"]} for each in objects]})
    return BUCKET


@pytest.fixture
def http_mock():
    with HttpMock() as mock:
        yield mock
