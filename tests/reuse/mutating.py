"""Edit sample projects at random, and compare a rerun with a fresh run: python -m tests.reuse.mutating 2000

After a real edit the two must agree. After a harmless one, nothing may run.
"""

import ast
import logging
import os
import random
import re
import shutil
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import dagy
from dagy.spec.importing import modules

PROJECTS = sorted((Path(__file__).parent / "projects").iterdir())
PARAMS = {"customer": "ann"}  # A rerun keeps those of the first run, whatever their defaults are now.
OPERATORS = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.Gt: ast.Lt, ast.Is: ast.IsNot}
UNRELATED = [
    "def unrelated_@(x):\n    return x + @",
    "UNRELATED_@ = {'limit': @}",
    "import string\nUNRELATED_@ = string.Formatter()",
    "class Unrelated@:\n    size = @",
    "unrelated_@ = []\nunrelated_@.append(@)",
    "import decimal",
]


class Sample:
    """A copy of a project that has been run once, and that goes back to that after each edit."""

    def __init__(self, project, scratch):
        self.folder = shutil.copytree(
            project, scratch / project.name, ignore=shutil.ignore_patterns("__pyc*")
        )
        self.flow = next(self.folder.glob("flow.*"))
        self.store, self.params = scratch / f"{project.name}-store" / "dagy.db", PARAMS
        self.scratch = scratch
        self.first = self.outcome(lambda: dagy.run(self.flow, store=self.store, run_id="first"))
        assert self.first[0] == "completed", dagy.get_run("first", store=self.store).error
        self.files = {file: file.read_bytes() for file in sorted(self.folder.rglob("*")) if file.is_file()}
        self.sources = [file for file in self.files if file.suffix == ".py"]

    def outcome(self, run):
        """As a new process would find it."""
        modules._folders.clear()
        for name, module in list(sys.modules.items()):
            if str(vars(module).get("__file__") if module else "").startswith(str(self.scratch)):
                del sys.modules[name]
        try:
            self.run = run()
        except dagy.InvalidFlow:
            return "invalid", None
        products = {file.name: file.read_text() for file in self.folder.glob("*.out*")}
        return str(self.run.state), (self.run.outputs, products) if self.run.state == "completed" else None

    def rerun(self):
        return self.outcome(lambda: dagy.rerun("first", params=self.params, store=self.store))

    def fresh(self):
        with (
            mock.patch("dagy.store.tables.cache.Cache.get", return_value=None),
            mock.patch("dagy.store.tables.cache.Cache.put"),
        ):
            return self.outcome(lambda: dagy.run(self.flow, self.params, store=self.store))

    @contextmanager
    def edited(self):
        with mock.patch.dict(os.environ):
            yield
        self.params = PARAMS
        for file in self.folder.rglob("*"):
            if file.is_file() and file not in self.files:
                file.unlink()
        for file, content in self.files.items():
            if not file.exists() or file.read_bytes() != content:
                file.write_bytes(content)


def edit_code(sample, rng):
    (file,) = rng.choices(sample.sources, [len(sample.files[file]) + 200 for file in sample.sources])
    tree = ast.parse(file.read_text())
    node = rng.choice([node for node in ast.walk(tree) if _can_edit(node)])
    before = ast.unparse(node)
    if isinstance(node, ast.Constant):
        value = node.value
        node.value = not value if type(value) is bool else value + ("x" if type(value) is str else 1)
    elif isinstance(node, ast.BinOp):
        node.op = OPERATORS[type(node.op)]()
    elif isinstance(node, ast.Compare):
        node.ops[0] = OPERATORS[type(node.ops[0])]()
    else:
        parts = node.body if isinstance(node, ast.ClassDef) else node.keywords
        parts.remove(rng.choice(parts))
    file.write_text(ast.unparse(tree))
    return f"{file.name}:{node.lineno}: {before[:70]!r} -> {ast.unparse(node)[:70]!r}"


def _can_edit(node):
    return (
        (isinstance(node, ast.Constant) and type(node.value) in (bool, int, float, str))
        or (isinstance(node, ast.BinOp) and type(node.op) in OPERATORS)
        or (isinstance(node, ast.Compare) and type(node.ops[0]) in OPERATORS)
        or (isinstance(node, ast.Call) and node.keywords)
        or (isinstance(node, ast.ClassDef) and len(node.body) > 1)
    )


def edit_file(sample, rng):
    file = rng.choice([file for file in sample.files if file.suffix not in (".py", ".yaml")])
    text, how = file.read_text(), rng.choice(["edit"] * 4 + ["delete", "copy"])
    if how == "edit":
        word = rng.choice(list(re.finditer(r"\w+", text)))
        file.write_text(f"{text[: word.end()]}{rng.randrange(10)}{text[word.end() :]}")
    elif how == "copy":
        file.with_name(f"copy{file.suffix.replace('.out', '')}").write_text(text)
    else:
        file.unlink()
    return f"{how} {file.name}"


def edit_surroundings(sample, rng):
    if rng.random() < 0.5:
        os.environ["SAMPLE_ZONE"] = "abroad"
        return "SAMPLE_ZONE=abroad"
    sample.params = {"customer": "bob"}
    return "customer=bob"


def add_comments(sample, rng):
    file = rng.choice([file for file in sample.files if file.suffix in (".py", ".sh", ".yaml")])
    lines = file.read_text().splitlines()
    for _ in range(3):
        lines.insert(rng.randrange(len(lines) + 1), rng.choice(["# A note.", ""]))
    file.write_text("\n".join(lines) + "\n")
    return f"comments in {file.name}"


def add_unrelated(sample, rng):
    file, text = rng.choice(sample.sources), rng.choice(UNRELATED).replace("@", str(rng.randrange(100)))
    tree = ast.parse(file.read_text())
    position = rng.randrange(len(tree.body) + 1)
    tree.body[position:position] = ast.parse(text).body
    file.write_text(ast.unparse(tree))
    return f"{text!r} in {file.name}"


def move_function(sample, rng):
    """To just before the first definition, or among those that no statement of the module needs."""
    file = rng.choice([file for file in sample.sources if b"\ndef " in sample.files[file]])
    tree = ast.parse(file.read_text())
    functions = [n for n in tree.body if isinstance(n, ast.FunctionDef) and "register" not in ast.unparse(n)]
    if functions:
        function = rng.choice(functions)
        last = tree.body.index(function)
        first = max(
            [n + 1 for n, node in enumerate(tree.body) if isinstance(node, ast.Import | ast.ImportFrom)] + [0]
        )
        tree.body.insert(rng.randint(min(first, last), last), tree.body.pop(last))
        for argument in function.args.args if rng.random() < 0.3 else ():
            argument.annotation = argument.annotation or ast.Name("object")
        function.body.insert(0, ast.Expr(ast.Constant("Explained.")))
    file.write_text(ast.unparse(tree))
    return f"a function moved and described in {file.name}"


def touch_others(sample, rng):
    folder = rng.choice([sample.folder, *(path for path in sample.folder.iterdir() if path.is_dir())])
    (folder / rng.choice(["README.md", "unrelated.py", "other.csv"])).write_text("x = 1\n")
    file = rng.choice(list(sample.files))
    file.write_bytes(file.read_bytes())
    os.environ["SAMPLE_UNRELATED"] = "1"
    return f"a new file in {folder.name}, and {file.name} saved as it was"


def check_real_edit(sample, seed):
    """Gives what the edit came to, so that a set of edits that change nothing can be noticed."""
    rng = random.Random(seed)
    with sample.edited():
        what = rng.choices([edit_code, edit_file, edit_surroundings], [16, 4, 1])[0](sample, rng)
        again, fresh = sample.rerun(), sample.fresh()
    assert again == fresh, f"seed {seed}, {sample.folder.name}: {what}"
    return fresh[0] if fresh[0] != "completed" else "same" if fresh == sample.first else "different"


def check_harmless_edit(sample, seed):
    rng = random.Random(seed)
    with sample.edited():
        what = rng.choice([add_comments, add_unrelated, move_function, touch_others])(sample, rng)
        again = sample.rerun()
    repeated = [path for path, node in sample.run.nodes.items() if not node.reused]
    assert (again, repeated) == (sample.first, []), f"seed {seed}, {sample.folder.name}: {what}: {repeated}"
    return "nothing repeated"


if __name__ == "__main__":
    logging.disable()
    with tempfile.TemporaryDirectory(prefix="dagy-") as scratch:
        os.environ["DAGY_HOME"] = scratch
        samples, results = [Sample(project, Path(scratch)) for project in PROJECTS], Counter()
        for check in (check_harmless_edit, check_real_edit):
            for seed in range(int(sys.argv[1])):
                try:
                    results[check(samples[seed % len(samples)], seed)] += 1
                except AssertionError as error:
                    results["WRONG"] += 1
                    print(error, flush=True)
        print(dict(results))
    sys.exit("WRONG" in results)
