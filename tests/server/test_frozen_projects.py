"""A deployment runs the project's code as it was, wherever that is imported from."""

import shutil

import pytest

from tests.support.server import Server

PROJECT = {
    "pyproject.toml": "",
    "data/today.txt": "old",
    "src/shop/__init__.py": "",
    "src/shop/rates.py": "WORD = 'old'",
    "src/shop/lazy.py": "WORD = 'old'",
    "src/shop/sql/query.sql": "old",
    "src/shop/secrets.json": "{}",
    "src/shop/steps.py": """
        from importlib import import_module, resources
        from pathlib import Path
        from . import rates

        def words(inputs=None):
            from shop import lazy
            from company.tools import WORD
            import single
            query = resources.files("shop").joinpath("sql/query.sql").read_text()
            return {rates.WORD, lazy.WORD, WORD, single.WORD, import_module("plugin").WORD, query}

        def today():
            return (Path(__file__).parents[2] / "data" / "today.txt").read_text()
        """,
    "src/shop/flows.py": """
        import dagy
        from pydantic import BaseModel
        from . import rates, steps

        class Order(BaseModel):
            word: str = rates.WORD

        @dagy.flow
        def packaged(order: Order):
            return dagy.task(steps.words)(), dagy.task(steps.words, executor="process")(), order.word
        """,
    "src/company/tools.py": "from .words import WORD",
    "src/company/words.py": "WORD = 'old'",
    "src/single.py": "WORD = 'old'",
    "src/plugin.py": "WORD = 'old'",
    "src/unused.py": "WORD = 'old'",
    "flows/prompt.txt": "old",
    "flows/beside.py": """
        from pathlib import Path
        PROMPT = Path(__file__).with_name("prompt.txt").read_text()

        def prompt():
            return [PROMPT]

        def hidden():
            return eval("__imp" + "ort__('unused')").WORD
        """,
    "flows/nightly.yaml": """
        nodes:
          here: {call: "shop.steps:words"}
          worker: {call: "shop.steps:words", executor: process}
          cluster: {call: "shop.steps:words", executor: "DASK"}
          prompt: {call: "beside:prompt"}
          prompt_there: {call: "beside:prompt", executor: process}
          inline:
            type: task
            config:
              code: |
                from shop.rates import WORD
                def main(inputs):
                    return [WORD]
          today: {call: "shop.steps:today"}
        outputs:
          words: ${{ [here, worker, cluster, prompt, prompt_there, inline] | map('list') | list }}
          today: ${{ today }}
        """,
    "flows/sneaky.yaml": "nodes: {a: {call: 'beside:hidden'}}",
}


@pytest.fixture
def project(tmp_path, dask_address):
    server = Server(tmp_path / "project", "--runners", "1", env={"PYTHONPATH": str(tmp_path / "project/src")})
    for name, text in PROJECT.items():
        server.write(name, text.replace("DASK", dask_address))
    with server:
        yield server


def test_nothing_that_is_edited_after_a_deployment_reaches_it(project):
    api = project.api
    said = project.dagy("deploy", "flows/nightly.yaml", "--env", "prod").stdout
    made = api.post("/flows/nightly/deploy", json={"environment": "prod"})
    assert made.status_code == 200, said  # the very same version
    files = made.json()["files"]
    assert {"prompt.txt", "../src/shop/sql/query.sql", "../src/company/tools.py"} < set(files)
    assert "../src/unused.py" not in files and made.json()["live_files"] == ["../src/shop/secrets.json"]
    assert all(file in said for file in files)
    api.ok("POST", "/flows/packaged/deploy", {"environment": "prod"})
    api.ok("POST", "/flows/sneaky/deploy", {"environment": "prod"})
    live = api.run("nightly")
    assert live["outputs"].get("words") == [["old"]] * 6, live["error"]

    project.write("flows/prompt.txt", "new")
    assert api.run("nightly")["outputs"]["words"][3:5] == [["new"]] * 2
    for name, text in PROJECT.items():
        if "old" in text:
            project.write(name, text.replace("old", "new"))

    frozen = {"words": [["old"]] * 6, "today": "new"}
    assert api.run("nightly", environment="prod")["outputs"] == frozen
    assert "'unused' is not part of" in api.run("sneaky", environment="prod")["error"]["message"]
    assert api.run("nightly")["outputs"]["words"] == [["new"]] * 6
    assert api.run("packaged", {"order": {}})["outputs"] == {"result": [["new"], ["new"], "new"]}
    shutil.rmtree(project.folder / "src")
    assert api.run("packaged", {"order": {}}, environment="prod")["outputs"] == {
        "result": [["old"], ["old"], "old"]
    }
