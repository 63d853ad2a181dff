"""A rerun on a new deployed version compares the versions, and not the working files."""

from tests.support.server import Server

STEPS = """
from pathlib import Path
HERE = Path(__file__).parent

def prompt():
    return (HERE / "prompt.txt").read_text()

def late():
    import aid
    return aid.N
"""


def test_only_what_differs_between_two_versions_runs_again(tmp_path):
    with Server(tmp_path / "project") as server:
        api = server.api
        server.write("steps.py", STEPS)
        server.write("prompt.txt", "one")
        server.write("aid.py", "N = 1")
        server.write(
            "job.yaml", "name: job\nnodes: {prompt: {call: 'steps:prompt'}, late: {call: 'steps:late'}}"
        )
        api.ok("POST", "/flows/job/deploy", {"environment": "prod"})
        run = api.run("job", environment="prod")

        def reasons():
            steps = api.ok("POST", f"/runs/{run['run_id']}/rerun/preview")["items"]
            return {step["path"]: step["reason"] for step in steps}

        server.write("aid.py", "N = 2")
        assert reasons() == {"prompt": "nothing changed", "late": "nothing changed"}
        api.ok("POST", "/flows/job/deploy", {"environment": "prod"})
        assert reasons() == {"prompt": "nothing changed", "late": "N changed"}
        server.write("prompt.txt", "two")
        assert reasons()["prompt"] == "prompt.txt changed"
