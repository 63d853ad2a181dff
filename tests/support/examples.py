"""Work on a copy of an example, in this process or in one that can be killed."""

import runpy
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def copy_example(name, folder):
    return shutil.copytree(
        EXAMPLES / name, folder / name, ignore=shutil.ignore_patterns("out", ".*", "__pycache__")
    )


def edit(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new))


@contextmanager
def watched_model(example):
    """The example's mock model. It counts its calls, and holds those from number `hold_from` on."""

    class Watched(runpy.run_path(str(example / "mock_model.py"))["MockModel"]):
        calls = open_calls = most_open = 0
        hold_from = None
        changed = threading.Condition()

        def answer(self, *args, **kwargs):
            with self.changed:
                self.calls += 1
                self.open_calls += 1
                self.most_open = max(self.most_open, self.open_calls)
                number = self.calls
                self.changed.notify_all()
                self.changed.wait_for(lambda: self.hold_from is None or number < self.hold_from, 120)
            try:
                return super().answer(*args, **kwargs)
            finally:
                with self.changed:
                    self.open_calls -= 1

        def wait_until_holding(self, count):
            with self.changed:
                assert self.changed.wait_for(lambda: self.calls >= self.hold_from + count - 1, 120)

        def release(self):
            with self.changed:
                self.hold_from = None
                self.changed.notify_all()

        def handle_error(self, *_):
            """A killed client has hung up."""

    with Watched(0) as model:
        model.params = {"base_url": f"http://127.0.0.1:{model.server_port}/v1"}
        threading.Thread(target=model.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield model
        finally:
            model.release()
            model.shutdown()


@contextmanager
def dagy_process(example, *arguments):
    """The command line, run in the example's folder and ended with SIGKILL if it is still there."""
    command = [shutil.which("dagy", path=Path(sys.executable).parent), *arguments]
    with subprocess.Popen(command, cwd=example, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()
