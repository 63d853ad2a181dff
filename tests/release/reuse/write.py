"""Write the store in this folder. Run it with release 0.1 on Python 3.11, since keys depend on both."""

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import dagy

if __name__ == "__main__":
    here = Path(__file__).parent.absolute()
    with tempfile.TemporaryDirectory(prefix="dagy-") as scratch:
        project = shutil.copytree(here / "project", Path(scratch, "project"))
        os.environ["DAGY_HOME"] = str(project / ".dagy")
        assert dagy.run(project / "shop.py", run_id="completed").state == "completed"
        (project / "calls").unlink()
        (project / "outage").touch()
        assert dagy.run(project / "shop.py", run_id="failed").state == "failed"

        shutil.copy(project / "calls", here / "failed_calls.txt")
        shutil.rmtree(here / "home", ignore_errors=True)
        shutil.copytree(project / ".dagy", here / "home", ignore=shutil.ignore_patterns("*.db*", ".*"))
        with closing(sqlite3.connect(project / ".dagy" / "dagy.db")) as connection:
            connection.execute("VACUUM INTO ?", (str(here / "home" / "dagy.db"),))
