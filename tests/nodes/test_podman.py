"""`docker_container` on a real Podman, with a storage of its own and an image that holds only BusyBox."""

import json
import os
import shutil
import subprocess
import sys
import tarfile

import psutil
import pytest

from dagy.nodes.builtin.code.docker import DockerContainer
from tests.support.attempts import Bench, wait_for
from tests.support.nodes import failure_of, outputs_of
from tests.support.services import TOOLS, unavailable

CONTAINER = {"engine": "podman", "image": "localhost/busybox", "network": "none"}
AWKWARD = "a b; $(id) '\"* \n-n é"


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    path = f"{TOOLS / 'podman' / 'bin'}{os.pathsep}{os.environ['PATH']}"
    busybox = shutil.which("busybox")
    if not (busybox and shutil.which("podman", path=path)):
        unavailable("Podman or BusyBox is not installed: see .ci/steps/13-podman.sh")
    home = tmp_path_factory.mktemp("podman")
    settings = home / ".config" / "containers"
    settings.mkdir(parents=True)
    only_files = {
        "default": [{"type": "reject"}],
        "transports": {"tarball": {"": [{"type": "insecureAcceptAnything"}]}},
    }
    (settings / "policy.json").write_text(json.dumps(only_files))
    (settings / "storage.conf").write_text(
        f'[storage]\ndriver="vfs"\ngraphroot="{home}/g"\nrunroot="{home}/r"'
    )
    (settings / "containers.conf").write_text(
        f'[engine]\nevents_logger="none"\nlock_type="file"\npull_policy="never"\ntmp_dir="{home}/t"'
    )
    variables = {
        "PATH": path,
        "HOME": str(home),
        "CONTAINERS_CONF": str(settings / "containers.conf"),
        "CONTAINERS_STORAGE_CONF": str(settings / "storage.conf"),
        "PODMAN_IGNORE_CGROUPSV1_WARNING": "1",
    }
    with tarfile.open(home / "image.tar", "w", dereference=True) as image:
        image.add(busybox, "bin/sh")  # whose shell has the other programs built in
    command = ["podman", "import", "--quiet", home / "image.tar", CONTAINER["image"]]
    subprocess.run(command, env=os.environ | variables, check=True)
    return variables


@pytest.fixture(autouse=True)
def podman(environment, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)


def containers():
    return subprocess.run(
        ["podman", "ps", "--all", "--quiet"], capture_output=True, check=True
    ).stdout.split()


def test_a_container_gets_its_settings(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "note").write_text("mounted")
    script = """printf '%s|' "$(cat)" "$1" "$TOKEN" "$HOME" "$(cat note)" "$(id -u)"; touch made || exit 3"""
    config = {
        "command": script,
        "args": [AWKWARD],
        "env": {"TOKEN": AWKWARD, "HOME": "/inside"},
        "check": False,
    }
    config |= {
        "volumes": ["./data:/data:ro"],
        "workdir": "/data",
        "user": "1234",
        "memory": "64m",
        "cpus": 0.5,
    }

    outputs = outputs_of("docker_container", CONTAINER | config, tmp_path, stdin=AWKWARD)

    assert outputs["stdout"].split("|") == [AWKWARD] * 3 + ["/inside", "mounted", "1234", ""]
    assert (outputs["exit_code"], outputs["stderr"]) == (3, "touch: made: Read-only file system\n")
    assert containers() == []


def test_bytes_pass_through_whole():
    data = bytes(range(256)) * 8000
    config = CONTAINER | {"command": "cat", "binary": True}

    assert outputs_of("docker_container", config, stdin=data)["stdout"] == data


def test_a_missing_image_is_never_an_output():
    error = failure_of("docker_container", CONTAINER | {"image": "localhost/absent", "check": False})

    assert "code 125" in str(error) and "localhost/absent" in str(error)


@pytest.fixture
def sleeper(tmp_path):
    """The config of a container that sleeps, and a function that waits for its process."""
    script = f"touch /out/started; sleep 600; echo {tmp_path}"

    def started():
        wait_for((tmp_path / "started").exists)
        found = [
            p
            for p in psutil.process_iter(["cmdline"])
            if (p.info["cmdline"] or ())[:3] == ["sh", "-c", script]
        ]
        return found[0]

    return CONTAINER | {"command": script, "volumes": [f"{tmp_path}:/out"]}, started


def has_ended(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


def test_a_stop_removes_the_container(tmp_path, sleeper):
    config, started = sleeper
    attempt = Bench("process", tmp_path).start(DockerContainer, config=config)
    process = started()

    attempt.stop()

    assert attempt.outcome.type == "Cancelled"
    assert has_ended(process) and containers() == []


def test_the_owners_death_removes_the_container(tmp_path, sleeper):
    config, started = sleeper
    flow = {"dagy": 1, "name": "one", "nodes": {"it": {"type": "docker_container", "config": config}}}
    (tmp_path / "flow.json").write_text(json.dumps(flow))
    with subprocess.Popen([sys.executable, "-m", "dagy", "run", "flow.json"], cwd=tmp_path) as owner:
        try:
            process = started()
        finally:
            owner.kill()

    wait_for(lambda: has_ended(process) and containers() == [])
