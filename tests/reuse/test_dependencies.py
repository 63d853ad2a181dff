"""Each kind of thing that a result can rest on: an edit is seen and named, and a harmless one is not."""

import os

import pytest

import dagy
from dagy.store.journal import pack_entries
from dagy.store.store import open_store

FLOW = """
params: {customer: {type: string, default: alice}}
nodes:
  given: {call: "steps:given"}
  step: {call: "steps:step", inputs: {x: "${{ given }}"}}
outputs: {result: "${{ step }}"}
"""
PRELUDE = "from pathlib import Path\nHERE = Path(__file__).parent\ndef given(): return None\n"
HARMLESS = "\n# A note.\ndef unrelated(): return 3\nimport string\nUNRELATED = string.Formatter()\n"
ORDER = """
import dataclasses
@dataclasses.dataclass
class Order:
    net: int
    def gross(self): return self.net * @@
"""
MODEL = "import pydantic\nclass M(pydantic.BaseModel):\n    {}\ndef step(x): return {}"

# What the preview names, the steps, and other files. The result depends on what stands at the @@.
CASES = {
    "helper": ("helper", "def helper(): return @@\ndef step(x): return helper()", {}),
    "constant": ("RATE", "RATE = @@\ndef step(x): return RATE", {}),
    "late import": (
        "rate",
        "def step(x):\n from aid import rate\n return rate()",
        {"aid.py": "def rate(): return @@"},
    ),
    "late module": ("N", "def step(x):\n import aid\n return aid.N", {"aid.py": "N = @@"}),
    "late package": (
        "N",
        "def step(x):\n import pack.front\n return pack.front.N",
        {"pack/front.py": "from .back import *", "pack/back.py": "N = @@"},
    ),
    "late registry": (
        "ALL",
        "def step(x):\n import aid\n return aid.ALL['f']()",
        {"aid.py": "ALL = {}\ndef add(f): ALL['f'] = f\n@add\ndef one(): return @@"},
    ),
    "late file": (
        "n.txt",
        "def step(x):\n import aid\n return aid.N",
        {
            "aid.py": "import pathlib\nN = pathlib.Path(__file__).with_name('n.txt').read_text()",
            "n.txt": "@@",
        },
    ),
    "import by name": (
        "N",
        "import importlib\ndef step(x): return importlib.import_module('aid2'[:3 + bool(x)]).N",
        {"aid.py": "N = @@"},
    ),
    "input's method": (
        "Order.gross",
        ORDER + "def given(): return [Order(3)]\ndef step(x): return x[0].gross()",
        {},
    ),
    "input's late class": (
        "Order",
        "def given():\n from aid import Order\n return Order(3)\ndef step(x): return x.gross()",
        {"aid.py": ORDER},
    ),
    "template": ("P", "import jinja2\nP = jinja2.Template('@@')\ndef step(x): return P.render()", {}),
    "imported template": (
        "TEXT",
        "from aid import P\ndef step(x): return P.render()",
        {"aid.py": "import jinja2\nTEXT = '@@'\nP = jinja2.Template(TEXT)"},
    ),
    "changed from afar": (
        "aid.ENV",
        "import aid\naid.ENV.globals['n'] = @@\ndef step(x): return aid.ENV.from_string('{{ n }}').render()",
        {"aid.py": "import jinja2\nENV = jinja2.Environment()"},
    ),
    "class's template": (
        "A",
        "import jinja2\nclass A:\n P = jinja2.Template('@@')\ndef step(x): return A.P.render()",
        {},
    ),
    "set up by a function": (
        "set_up",
        "import jinja2\ndef set_up():\n global P\n P = jinja2.Template('@@')\nset_up()\n"
        "def step(x): return P.render()",
        {},
    ),
    "config parser": (
        "a.ini",
        "import configparser\nC = configparser.ConfigParser()\nC.read(HERE / 'a.ini')\n"
        "def step(x): return C['a']['n']",
        {"a.ini": "[a]\nn = @@"},
    ),
    "seeded generator": (
        "R",
        "import random\nR = random.Random()\nR.seed(@@)\ndef step(x): return R.random()",
        {},
    ),
    "setdefault": ("S", "S = {'n': @@}\ndef step(x):\n S.setdefault('m', 0)\n return S['n']", {}),
    "counter": ("n", "n = @@\ndef step(x):\n global n\n n += 1\n return n", {}),
    "subclasses": (
        "B.n",
        "ALL = []\nclass A:\n def __init_subclass__(cls): ALL.append(cls)\nclass B(A):\n def n(): return @@\n"
        "def step(x): return ALL[0].n()",
        {},
    ),
    "metaclass": (
        "B",
        "class Meta(type):\n all = {}\n def __init__(cls, name, bases, space): Meta.all[name] = cls\n"
        "class B(metaclass=Meta): n = @@\ndef step(x): return Meta.all['B'].n",
        {},
    ),
    "__subclasses__": (
        "B",
        "class A: ...\nclass B(A): n = @@\ndef step(x): return A.__subclasses__()[0].n",
        {},
    ),
    "globals": ("f", "def f(): return @@\ndef step(x): return globals()['f']()", {}),
    "excluded field": (
        "M",
        MODEL.format("n: int = pydantic.Field(0, exclude=@@ == 2)", "M().model_dump()"),
        {},
    ),
    "alias": ("M", MODEL.format("n: int = pydantic.Field(validation_alias='a@@')", "M(a1=1, a2=2).n"), {}),
    "model's docstring": ("M", MODEL.format("'@@'", "M.model_json_schema()"), {}),
    "validator's fields": (
        "M",
        MODEL.format(
            "a1: int; a2: int\n    @pydantic.field_validator('a@@')\n    def twice(cls, n): return n * 2",
            "M(a1=1, a2=1).a1",
        ),
        {},
    ),
    "decorator's settings": (
        "f",
        "import pydantic\n@pydantic.validate_call(config={'str_to_upper': @@ == 2})\ndef f(s: str):"
        " return s\ndef step(x): return f('a')",
        {},
    ),
    "annotation": (
        "the annotation of an input",
        "import pyarrow\ndef given(): return [{'a': 1}]\n"
        "def step(x: [0, list[dict], pyarrow.Table][@@]): return type(x).__name__",
        {},
    ),
    "file": ("prompt.txt", "def step(x): return (HERE / 'prompt.txt').read_text()", {"prompt.txt": "@@"}),
    "file, async": (
        "prompt.txt",
        "async def step(x): return await asyncio.to_thread((HERE / 'prompt.txt').read_text)",
        {"prompt.txt": "@@"},
    ),
    "file, on a thread": (
        "prompt.txt",
        "import threading\ndef step(x):\n got = []\n"
        " t = threading.Thread(target=lambda: got.append(open(HERE / 'prompt.txt').read()))\n"
        " t.start(); t.join()\n return got",
        {"prompt.txt": "@@"},
    ),
    "file, by a library": (
        "a.txt",
        "import numpy\ndef step(x): return int(numpy.loadtxt(HERE / 'a.txt'))",
        {"a.txt": "@@"},
    ),
    "file, read once": (
        "a.txt",
        "import functools\n@functools.cache\ndef load(): return (HERE / 'a.txt').read_text()\n"
        "EARLY = load()\ndef step(x): return load()",
        {"a.txt": "@@"},
    ),
    "template file": (
        "a.txt",
        "import jinja2\nENV = jinja2.Environment(loader=jinja2.FileSystemLoader(HERE))\n"
        "EARLY = ENV.get_template('a.txt')\ndef step(x): return ENV.get_template('a.txt').render()",
        {"a.txt": "@@"},
    ),
    "library's setting": (
        "random",
        "import random\nrandom.seed(@@)\ndef step(x): return random.random()",
        {},
    ),
    "changed through a part": (
        "ENV and NAMES",
        "import jinja2\nENV = jinja2.Environment()\nNAMES = ENV.globals\nNAMES['n'] = @@\n"
        "def step(x): return ENV.from_string('{{ n }}').render()",
        {},
    ),
    "changed by a call from afar": (
        "S",
        "from aid import get, put\nput(n=@@)\ndef step(x): return get()",
        {"aid.py": "S = {}\ndef put(**more): S.update(more)\ndef get(): return S.setdefault('n', 0)"},
    ),
    "a tool's docstring": (
        "tool.__doc__",
        "import argparse\ndef tool(): '@@'\nP = argparse.ArgumentParser()\nP.set_defaults(tool=tool)\n"
        "def step(x): return P.get_default('tool').__doc__",
        {},
    ),
    "file, copied to a temporary folder": (
        "a.txt",
        "import shutil, tempfile\ndef step(x):\n with tempfile.TemporaryDirectory() as folder:\n"
        "  return open(shutil.copy2(HERE / 'a.txt', folder)).read()",
        {"a.txt": "@@"},
    ),
    "a package's file": (
        "a.txt",
        "import pkgutil\ndef step(x): return pkgutil.get_data(__name__, 'a.txt')",
        {"a.txt": "@@"},
    ),
    "seeded by name": (
        "random and seed",
        "from random import random, seed\nseed(@@)\ndef step(x): return random()",
        {},
    ),
    "a docstring that an agent is shown": (
        "tool",
        "import pydoc\ndef tool(): '@@'\ndef step(x): return pydoc.render_doc(dict(tools=tool)['tools'])",
        {},
    ),
    "script": (
        "aid.py",
        "import subprocess, sys\ndef step(x):\n"
        " return subprocess.check_output([sys.executable, '-BS', 'a.py'], cwd=HERE)",
        {"a.py": "import aid\nprint(aid.N)", "aid.py": "N = @@"},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_an_edit_is_seen_and_named_and_a_harmless_one_repeats_nothing(project, case, monkeypatch):
    name, steps, files = CASES[case]
    monkeypatch.chdir(project.folder)

    def write(value, more=""):
        project.steps(PRELUDE + steps.replace("@@", value) + more)
        for file, text in files.items():
            project.write(
                file, text.replace("@@", value) + more * (file.endswith(".py") and case != "script")
            )

    write("1")
    first = project.run(FLOW)
    assert first.state == "completed", first.error
    write("1", HARMLESS * (case != "globals"))
    assert project.preview(first)["step"] == ("reuse", "nothing changed")
    reused = project.rerun(first)
    assert reused.nodes["step"].reused

    write("2")
    assert project.preview(reused)["step"] == ("run", f"{name} changed")
    assert project.rerun(reused).outputs != first.outputs


def test_all_kinds_are_seen_wherever_a_node_runs(anywhere, monkeypatch):
    anywhere.write("aid.py", "def rate(): return 1")
    anywhere.write("prompt.txt", "1")
    anywhere.steps(f"""{ORDER.replace("@@", "1")}
def given(): return Order(1)
def step(x):
    from aid import rate
    context = dagy.context()
    note()
    return [x.gross(), rate(), (context.folder / "prompt.txt").read_text(), context.parameters["customer"]]
""")
    run = anywhere.run(FLOW.replace('"steps:step",', '"steps:step", cache: true,'))
    anywhere.edit("aid.py", "def", "def other(): pass\ndef")
    assert anywhere.run().nodes["step"].reused

    for edit in [
        ("steps.py", "net * 1", "net * 2"),
        ("aid.py", "return 1", "return 2"),
        ("prompt.txt", "1", "2"),
    ]:
        anywhere.edit(*edit)
        run = anywhere.rerun(run)
        assert not run.nodes["step"].reused
    assert anywhere.preview(run, params={"customer": "bob"})["step"] == (
        "run",
        "the parameter customer changed",
    )
    assert anywhere.rerun(run, params={"customer": "bob"}).outputs == {"result": [2, 2, "2", "bob"]}


def test_inline_code_and_a_shell_node_follow_what_they_run(project):
    project.write("aid.py", "N = 1")
    project.write("run.sh", "echo 1; echo ran >> log")
    run = project.run("""
        nodes:
          inline: {type: task, config: {code: "def main(inputs):\\n  import aid\\n  return aid.N"}}
          shell: {type: shell_command, config: {command: "sh run.sh"}}
        outputs: {all: "${{ [inline, shell.stdout] }}"}
    """)
    project.write("aid.py", "N = 1\nM = 2")
    project.write("log", "other lines")
    assert {action for action, _ in project.preview(run).values()} == {"reuse"}

    project.write("aid.py", "N = 2")
    project.edit("run.sh", "1", "2")
    assert project.preview(run) == {"inline": ("run", "N changed"), "shell": ("run", "run.sh changed")}
    assert project.rerun(run).outputs == {"all": [2, "2\n"]}


def test_only_the_variables_that_the_projects_code_reads_count(project, monkeypatch, dagy_home):
    project.steps("""
        import shutil
        EARLY = {"key": os.environ["SHOP_API_KEY"]}
        def given(): return None
        def step(x):
            shutil.which("sh"), dict(os.environ), EARLY, os.environ["SHOP_TOKEN"]
            os.environ["SHOP_OWN"] = "set"
            return [os.getenv("SHOP_MODE"), os.environ["SHOP_OWN"]]
    """)
    for name in ("SHOP_API_KEY", "SHOP_TOKEN", "SHOP_OWN"):
        monkeypatch.setenv(name, f"first {name}")
    run = project.run(FLOW)
    for name in ("SHOP_API_KEY", "SHOP_TOKEN", "SHOP_OWN", "SHOP_OTHER"):
        monkeypatch.setenv(name, f"second {name}")
    monkeypatch.setenv("PATH", os.environ["PATH"] + ":/else")
    project.edit("steps.py", "import shutil", "import shutil  # So it is loaded again.")
    assert project.rerun(run).nodes["step"].reused

    monkeypatch.setenv("SHOP_MODE", "live")
    assert project.preview(run)["step"] == ("run", "the environment variable SHOP_MODE changed")


def test_a_class_of_settings_counts_by_the_variables_that_it_names(project, monkeypatch):
    project.steps("""
        from pydantic_settings import BaseSettings
        class Settings(BaseSettings, env_prefix="SHOP_"):
            rate: int = 1
        def given(): return None
        def step(x): return Settings().rate
    """)
    run = project.run(FLOW)
    monkeypatch.setenv("SHOP_OTHER", "2")
    assert project.preview(run)["step"] == ("reuse", "nothing changed")
    monkeypatch.setenv("SHOP_RATE", "2")
    assert project.preview(run)["step"] == ("run", "the environment variable SHOP_RATE changed")


def test_the_cache_keeps_environments_apart_for_a_task_that_asks_for_its_own(project):
    project.steps("def step(): return dagy.context().environment")
    flow = 'nodes: {step: {call: "steps:step", cache: true}}\noutputs: {name: "${{ step }}"}\nenvironment: '
    assert project.run(flow + "dev").outputs == {"name": "dev"}
    assert project.run(flow + "dev").nodes["step"].reused
    assert project.run(flow + "prod").outputs == {"name": "prod"}


def test_what_an_attempt_writes_itself_does_not_count(project):
    project.steps(f"""{PRELUDE}
import tempfile
def step(x):
    count = HERE / "count"
    count.write_text(count.read_text() + "1")
    with tempfile.TemporaryDirectory() as folder:
        os.system(f"echo 1 > {{folder}}/made")
        return Path(folder, "made").read_text()
""")
    project.touch("count")
    run = project.run(FLOW)
    project.write("count", "other")
    assert project.rerun(run).nodes["step"].reused


@pytest.mark.parametrize("executor", ["local", "process"])
def test_each_item_rests_on_what_a_lazy_global_was_filled_from_and_on_its_own_file(project, executor):
    project.steps(f"""{PRELUDE}
_prompt, sizes = None, {{}}
def prompt():
    global _prompt
    _prompt = _prompt or (HERE / "prompt.txt").read_text()
    return _prompt
def step(x):
    sizes[x] = len((HERE / x).read_text())
    return prompt()
""")
    for name in ("a", "b", "prompt.txt"):
        project.write(name, "1")
    run = project.run(f"""
        nodes:
          each: {{call: "steps:step", for_each: [a, b], inputs: {{x: "${{{{ item }}}}"}}, concurrency: 1}}
        executor: {executor}
    """)
    project.write("a", "2")
    assert project.preview(run)["each[1]"] == ("reuse", "nothing changed")
    project.write("prompt.txt", "2")
    assert project.preview(run)["each[1]"] == ("run", "prompt.txt changed")


def test_a_class_that_only_holds_settings_and_helpers_counts_by_those_that_are_used(project):
    project.steps(f"""{PRELUDE}
class Tax:
    rate, other = 1, 10
    @staticmethod
    def fee(): return 100
    @staticmethod
    def unused(): return 1000
def step(x): return Tax.rate + Tax.fee()
""")
    run = project.run(FLOW)
    project.edit("steps.py", "1, 10", "1, 20")
    project.edit("steps.py", "1000", "2000")
    assert project.preview(run)["step"] == ("reuse", "nothing changed")
    project.edit("steps.py", "1, 20", "2, 20")
    project.edit("steps.py", "return 100", "return 200")
    assert project.preview(run)["step"] == ("run", "Tax.rate and Tax.fee changed")


def test_a_search_counts_by_what_it_finds(project):
    project.steps(f"{PRELUDE}def step(x): return sorted(file.name for file in HERE.glob('*.csv'))")
    run = project.run(FLOW)
    project.touch("other.txt")
    assert project.rerun(run).nodes["step"].reused
    project.touch("new.csv")
    assert project.preview(run)["step"] == ("run", "the list of files that match *.csv changed")


def test_a_file_that_was_made_and_returned_must_still_be_there(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.steps(f"{PRELUDE}def step():\n (HERE / 'a.txt').write_text('made')\n return HERE / 'a.txt'")
    run = project.run("""
        nodes:
          step: {call: "steps:step"}
          save: {type: file_write, config: {path: b.json}, inputs: {data_in: [1]}}
    """)
    assert {action for action, _ in project.preview(run).values()} == {"reuse"}

    project.write("a.txt", "other")
    (project.folder / "b.json").unlink()
    assert project.preview(run) == {
        "step": ("run", "a.txt has been overwritten"),
        "save": ("run", "b.json is gone"),
    }
    project.rerun(run)
    assert (project.folder / "a.txt").read_text() == "made" and (project.folder / "b.json").exists()


def test_what_nothing_can_vouch_for_runs_again_and_the_preview_says_why(project):
    project.steps("""
        def given(): return None
        def make(numbers): return lambda x: next(numbers)
        exec("step = make(n for n in (1, 2, 3))")
    """)
    run = project.run(FLOW)
    assert project.preview(run)["step"] == ("run", "dagy cannot look into numbers, a generator")
    assert project.rerun(run).outputs == {"result": 2}


def test_a_step_that_is_recalled_brings_along_what_it_read(project):
    project.steps(f"""{PRELUDE}
def step(x):
    text = dagy.context().step("read", lambda: note("read") or (HERE / "prompt.txt").read_text())
    assert not (HERE / "outage").exists()
    return text
""")
    project.write("prompt.txt", "one")
    project.touch("outage")
    failed = project.run(FLOW)
    (project.folder / "outage").unlink()
    recalled = project.rerun(failed)
    assert project.calls == ["read"]

    project.write("prompt.txt", "two")
    assert project.rerun(failed).outputs == project.rerun(recalled).outputs == {"result": "two"}


@pytest.mark.parametrize("executor", ["local", "process"])
def test_a_result_is_not_stored_under_other_code_than_ran(project, executor):
    project.write("aid.py", "def rate(): return 1")
    project.steps(f"""{PRELUDE}
def early(): return 1
def given():
    for name, old in ("aid.py", "rate(): return "), ("steps.py", "early(): return "):
        if (HERE / "edit").exists():
            (HERE / name).write_text((HERE / name).read_text().replace(old + "1", old + "2"))
def late(x):
    from aid import rate
    return rate()
def step(x): return early()
def other(x): return 1
""")
    project.touch("edit")
    nodes = [
        f'  {name}: {{call: "steps:{name}", inputs: {{x: "${{{{ given }}}}"}}, '
        f"cache: true, executor: {executor}}}"
        for name in ("late", "step", "other")
    ]
    flow = "\n".join(
        ['outputs: {all: "${{ [late, step] }}"}\nnodes:\n  given: {call: "steps:given"}', *nodes]
    )
    assert project.run(flow).outputs == {"all": [2, 1 if executor == "local" else 2]}

    (project.folder / "edit").unlink()
    project.edit("aid.py", "return 2", "return 1")
    project.edit("steps.py", "early(): return 2", "early(): return 1")
    again = project.run()
    assert again.outputs == {"all": [1, 1]}
    assert again.nodes["other"].reused


def test_a_change_in_memory_between_two_runs_of_one_plan_is_seen():
    import numpy

    class Tax:
        rate = 1

    table, weights, tax = {"rows": [{"n": 1}]}, numpy.ones(1), Tax()

    def helper(n=1):
        return n

    @dagy.task(cache=True)
    def step():
        return [table["rows"][0]["n"], int(weights[0]), tax.rate, helper()]

    flow = dagy.flow(lambda: step(), name="tables")
    assert flow() == flow() == [1, 1, 1, 1]
    table["rows"][0]["n"] = 2
    assert flow() == [2, 1, 1, 1]
    weights[0] = 2
    assert flow() == [2, 2, 1, 1]
    Tax.rate = 2
    assert flow() == [2, 2, 2, 1]
    tax.rate = 3
    assert flow() == [2, 2, 3, 1]
    helper.__defaults__ = (2,)
    assert flow() == [2, 2, 3, 2]


def test_what_many_results_rest_on_is_recorded_once(project):
    def size(steps):
        project.steps(f"{PRELUDE}{steps}")
        run = project.run(
            'nodes: {each: {call: "steps:step", for_each: "${{ range(200) }}", inputs: {x: 1}}}'
        )
        store = open_store(project.store)
        return len(pack_entries([*store.runs.read(store.runs.get(run.id))]))

    helpers = "".join(f"def helper_{n}(): return helper_{n + 1}()\n" for n in range(50))
    reads = "def helper_50(): return len((HERE / 'flow.yaml').read_text()) * 0\n"
    assert size(f"{helpers}{reads}def step(x): return helper_0()") - size("def step(x): return 0") < 200 * 60
