"""Write the store that later releases must open: python -m tests.release.write_store tests/release/vN"""

import os
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import dagy
from tests.support.server import Server

CUSTOM_NODE = {"node_type": "doubler", "label": "Doubler", "import_path": "steps:double"}


def write(version):
    with tempfile.TemporaryDirectory(prefix="dagy-") as scratch:
        folder = shutil.copytree(version / "project", Path(scratch, "project"))
        with Server(folder) as server:
            server.api.ok("PUT", "/secrets/WORD", {"value": "made-up-word"})
            server.api.ok("POST", "/nodes/registry", CUSTOM_NODE)
            server.api.ok("POST", "/flows/everything/deploy", {"environment": "production"})
            (version / "viewer-token.txt").write_text(server.token("viewer"))
            server.stop()
        os.environ["DAGY_HOME"] = server.env["DAGY_HOME"]
        for run_id in ("completed", "waiting"):
            assert dagy.run(folder / "flow.yaml", run_id=run_id).state == "waiting"
        assert dagy.signal("completed", "gate", {"approved": True}).state == "completed"
        for run_id in ("durable-completed", "durable-waiting"):
            dagy.run(f"{folder}/ordinary.py:ordinary", run_id=run_id)
            assert dagy.send(run_id, "name", "ann").state == "waiting"
        assert dagy.signal("durable-completed", "confirm", {"approved": True}).state == "completed"

        home = Path(server.env["DAGY_HOME"])
        shutil.copytree(home, version / "home", ignore=shutil.ignore_patterns("*.db*", ".*", "__*"))
        (database,) = home.glob("*.db")
        with closing(sqlite3.connect(database)) as connection:
            connection.execute("VACUUM INTO ?", (str(version / "home" / database.name),))


if __name__ == "__main__":
    write(Path(sys.argv[1]).absolute())
