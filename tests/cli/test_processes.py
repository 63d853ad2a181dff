"""What only a real process shows: signals, file descriptors, a terminal, and what is imported."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

HOLD = """called("b")
    import dagy, time
    print("holding")
    while not Path("go").exists() and not dagy.context().cancelled:
        time.sleep(0.01)
"""


@pytest.fixture
def held(project, spawn):
    """Starts the chain, and gives its process once that is inside b, where it stays until `go` exists."""

    def held(*arguments, **options):
        project.edit("steps.py", 'called("b")\n', HOLD)
        process = spawn("run", "flow.yaml", "--run-id", "one", *arguments, **options)
        project.wait_for(lambda: Path("calls").exists() and Path("calls").read_text() == "ab")
        project.calls()
        return process

    return held


def test_ctrl_c_cancels_the_run_and_resume_finishes_it(held, dagy, project):
    process = held()
    process.send_signal(signal.SIGINT)
    stopped = process.result()
    assert stopped.code == 130 and "Traceback" not in stopped.err
    assert stopped.offered("dagy").startswith("dagy resume one")
    Path("go").touch()
    assert (dagy("resume", "--json").json["outputs"], project.calls()) == ({"result": 35}, "bc")


def test_another_process_can_follow_and_cancel_a_run_but_not_take_it(held, dagy, spawn):
    process, follower = held("--json"), spawn("logs", "one", "--follow")
    assert follower.stdout.readline().endswith("b | holding\n")
    assert dagy("show").offered("dagy").startswith("dagy logs one --follow")
    for command in ("resume", "rerun"):
        refused = dagy(command, "one")
        assert refused.code == 2 and "dagy cancel one" in refused.err
    assert dagy("cancel", "one").code == 0
    stopped = process.result()
    assert (stopped.code, stopped.json["state"], follower.result().code) == (130, "cancelled", 0)


def test_a_killed_run_is_listed_as_interrupted_and_resumes(held, dagy, project):
    process = held()
    project.wait_for(lambda: dagy("show", "--json").json["nodes"]["b"]["state"] == "running")
    process.kill()
    process.wait()
    assert dagy("runs").lines[1].startswith("one interrupted")
    assert "interrupted b" in dagy("show").lines
    Path("go").touch()
    assert (dagy("resume").code, project.calls()) == (0, "bc")


def test_a_signal_to_a_run_that_has_an_owner_is_left_to_that_owner(held, dagy, project):
    project.edit(
        "flow.yaml",
        "outputs:\n",
        "  gate: {type: wait, config: {signal: true}}\noutputs:\n  said: ${{ gate }}\n",
    )
    process = held("--json")
    project.wait_for(lambda: dagy("show", "--json").json["nodes"]["gate"]["state"] == "waiting")
    sent = dagy("signal", "one", "gate", "--value", '"hello"')
    assert sent.code == 0 and "another process" in sent.err
    Path("go").touch()
    assert process.result().json["outputs"] == {"said": "hello", "result": 35}


def test_a_run_goes_on_when_its_reader_has_left(held, dagy):
    process = held(stderr=subprocess.STDOUT)
    process.stdout.close()
    Path("go").touch()
    process.wait(120)
    assert dagy("show", "--json").json["state"] == "completed"


def test_json_stands_alone_on_standard_output_whoever_else_prints(project, spawn):
    project.write(
        "noisy.py",
        """
        import atexit, os, dagy
        print("on import")
        atexit.register(print, "at exit")

        @dagy.task
        def here():
            print("from a thread")
            os.system("echo from a child")

        @dagy.task(executor="process")
        def there():
            os.write(1, b"from a worker\\n")

        @dagy.flow
        def noisy():
            here(), there()
        """,
    )
    done = spawn("run", "noisy.py", "--json").result()
    assert done.json["state"] == "completed"
    assert all(
        words in done.err for words in ("on import", "here | from a thread", "from a child", "at exit")
    )


def test_a_terminal_gets_live_progress_within_its_width_and_its_cursor_back(held, monkeypatch):
    pty, termios = pytest.importorskip("pty"), pytest.importorskip("termios")
    monkeypatch.setenv("TERM", "xterm-256color")
    screen, line = pty.openpty()
    termios.tcsetwinsize(line, (24, 40))
    process = held(stdin=line, stdout=line, stderr=line, env=os.environ)  # without readline's COLUMNS
    os.close(line)
    seen = b""

    def shown():
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", seen.decode(errors="replace"))

    while not re.search(r"running +b .*pending +c.*1 of 3 nodes", shown(), re.DOTALL):
        seen += os.read(screen, 4096)
    Path("go").touch()
    with suppress(OSError), open(screen, "rb", buffering=0) as rest:
        while more := rest.read(4096):
            seen += more
    assert process.wait(120) == 0 and "result: 35" in shown()
    assert [row for row in re.split(r"[\r\n]", shown()) if len(row) > 40] == []
    assert seen.rfind(b"\x1b[?25h") > seen.rfind(b"\x1b[?25l")


def test_a_new_project_runs_through_the_installed_command_in_any_locale(project):
    script = str(Path(sys.executable).with_name("dagy"))
    ascii_only = {**os.environ, "LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    subprocess.run([script, "init", "shop"], check=True, capture_output=True)
    Path("shop/orders.csv").write_text("id,region,amount\n1,Sør,30\n2,Nord,10\n", encoding="utf-8")
    done = subprocess.run([script, "run", "shop/flow.yaml"], env=ascii_only, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "S\\xf8r leads with 75% of sales." in done.stdout
    assert "Sør" in Path("shop/out/by_region.csv").read_text(encoding="utf-8")


def test_starting_up_loads_no_heavy_library():
    script = "import sys; from dagy.cli.app import build_app; build_app(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    heavy = {"pydantic", "pyarrow", "duckdb", "jinja2", "fastapi", "httpx", "rich", "ruamel", "cryptography"}
    assert "dagy.cli.app" in loaded.stdout and heavy.isdisjoint(loaded.stdout.split())
