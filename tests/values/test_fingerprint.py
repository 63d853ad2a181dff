import importlib
import sys
import textwrap
import types

import pytest

from dagy.fingerprints.code import code_fingerprint
from dagy.values.files import file_digest
from tests.values.kit import python

PRELUDE = """
import collections, dataclasses, datetime, enum, functools, logging, re, string, threading, types, typing
import numpy, pydantic
"""


@pytest.fixture
def load(monkeypatch):
    def load(source, name="steps", file="/project/steps.py"):
        module = types.ModuleType(name)
        module.__file__ = file
        monkeypatch.setitem(sys.modules, name, module)
        exec(compile(PRELUDE + textwrap.dedent(source), file, "exec"), vars(module))
        return module

    return load


# In each, `step` depends on what stands at the @@.
DEPENDENCIES = {
    "body": "def step(): return @@",
    "helper": "def inner(): return @@\ndef helper(): return inner()\ndef step(): return helper()",
    "comprehension": "N = @@\ndef step(xs): return [lambda: x + N for x in xs]",
    "constant": "LIMITS = {'a': [(@@,)]}\ndef step(): return LIMITS['a']",
    "set": "ALLOWED = {'a', @@}\ndef step(x): return x in ALLOWED",
    "default": "def step(x=@@): return x",
    "keyword default": "def step(*, x=@@): return x",
    "closure": "def make(n):\n def step(): return n\n return step\nstep = make(@@)",
    "partial": "def f(x): return x\nstep = functools.partial(f, x=@@)",
    "library decorator": "@functools.cache\ndef helper(): return @@\ndef step(): return helper()",
    "own decorator": "def twice(f): return lambda: f() * 2\n@twice\ndef step(): return @@",
    "dispatch": "@functools.singledispatch\ndef step(x): ...\n@step.register\ndef _(x: int): return @@",
    "recursion": "def a(n): return step(n) + @@\ndef step(n): return a(n) + step(n)",
    "registry": "TOOLS = {}\ndef add(f): TOOLS['t'] = f\nadd(lambda: @@)\ndef step(): return TOOLS['t']()",
    "method": "class A:\n def m(self): return @@\nclass B(A): pass\ndef step(): return B().m()",
    "property": "class step:\n @property\n def m(self): return @@",
    "class constant": "class step:\n rate = @@\n def m(self): self.rate = 9",
    "instance": "class S:\n def __init__(s, n): s.n = n\n def __call__(s): return s.n\nstep = S(@@)",
    "unused setter": "class S:\n def set(s, n): s.n = n\ns = S(); s.set(@@)\ndef step(): return vars(s)",
    "dataclass": "@dataclasses.dataclass(slots=True)\nclass C: n: object\nc = C(@@)\ndef step(): return c.n",
    "field default": "@dataclasses.dataclass(slots=True)\nclass C: n: object = @@\ndef step(): return C()",
    "model": "class M(pydantic.BaseModel): n: object = @@\ndef step(): return M()",
    "model constraint": "class M(pydantic.BaseModel): n: typing.Literal[@@]\ndef step(): return M",
    "named tuple": "class P(typing.NamedTuple): n: object = @@\ndef step(): return P()",
    "enum": "class E(enum.Enum): A = @@\ndef step(): return E.A",
    "array": "W = numpy.array([@@])\ndef step(): return W",
    "pattern": "match = re.compile(repr(@@)).match\ndef step(x): return match(x)",
    "template": "T = string.Template(repr(@@))\ndef step(): return T.substitute()",
    "copied": "BASE = [@@]\ndef step():\n BASE.copy().append(1); (BASE + []).pop(); sorted(BASE).pop()",
    "as index": "K = (@@,)\nL = [K]\ndef step(d):\n d[K] = L; d[L[0]] += 1; d.x = L; d.append(L)",
    "shadowed": "N = [@@]\ndef other():\n N = []; N.append(1)\ndef step(): return other(), N",
}


@pytest.mark.parametrize("source", DEPENDENCIES.values(), ids=DEPENDENCIES)
def test_a_change_to_anything_that_the_code_uses_is_seen(load, source):
    def fingerprint(value):
        return code_fingerprint(load(source.replace("@@", value)).step)

    assert fingerprint("1") == fingerprint("1")
    assert len({fingerprint(value) for value in ("1", "2", "1.0", "True", "'1'")}) == 5


def test_comments_docstrings_layout_and_location_are_ignored(load):
    plain = """
        UNUSED = 1
        def helper(x):
            class Local:
                n = 1
            try: return Local.n + x
            except TypeError: return None
        class Thing:
            def method(self): pass
        def step(xs):
            return [helper(x) for x in xs], Thing, logging.getLogger(__name__)
        """
    annotated = '''
        UNUSED = 2
        # A comment.

        def helper(x):
            """A docstring."""
            class Local:
                """Another."""
                n = 1  # And another.
            try:
                return Local.n + x
            except TypeError:
                return None
        class Thing:
            """Another."""
            def method(self):
                """Another."""
        def step(xs):
            """Another."""
            return (
                [helper(x) for x in xs],
                Thing,
                logging.getLogger(__name__),
            )
        '''
    assert code_fingerprint(load(plain).step) == code_fingerprint(load(annotated, "moved", "/else.py").step)


STATEFUL = {
    "append": "calls = []\ndef step(): calls.append(1)",
    "item": "seen = {}\ndef step(k=1): seen[len(seen) if k else 0] = 1",
    "augmented": "count = collections.Counter()\ndef step(): count['a'] += 1",
    "nested": "log = {'a': []}\ndef step(): log['a'].append(1)",
    "global": "n = 0\ndef step():\n global n\n n += 1",
    "nonlocal": "def make():\n n = 0\n def step():\n  nonlocal n\n  n += 1\n return step\nstep = make()",
    "closure": "def make(calls):\n return lambda: [calls.append(n) for n in (1, 2)]\nstep = make([])",
    "met late": "calls = []\ndef a(): calls.append(1)\ndef b(): a()\ndef step(): return len(calls), b()",
    "default": "def step(memo={}): memo[len(memo)] = 1",
    "attribute": "stats = types.SimpleNamespace(n=0, xs=[])\ndef step(): stats.n += 1; stats.xs.append(1)",
    "function attribute": "def step(): step.calls += 1\nstep.calls = 0",
    "bound": "calls = []\nnote = calls.append\ndef step(): note(1)",
    "through self": """
        class Shop:
            made = []
            def __init__(self): self.charges, self.n = [], 0
            def charge(self): self._note(); self.made.append(1)
            def _note(self): self.charges.append(1); self.n += 1
            @functools.cached_property
            def rate(self): return 2
        shop = Shop()
        def step(): shop.charge(); return shop.rate, shop.n
        """,
    "class counters": """
        class step:
            a = b = c = 0
            def __init__(self): type(self).a += 1; step.b += 1; self.bump()
            @classmethod
            def bump(cls): cls.c += 1
        """,
    "opaque": "lock = threading.Semaphore()\ndef step(): lock.release()",
    "library caches": """
        class F(enum.Flag): A = 1; B = 2
        class M(pydantic.BaseModel, defer_build=True): n: int = 1
        @functools.cache
        def helper(): return F.A | F.B, M()
        def step(): return helper()
        """,
}


@pytest.mark.parametrize("source", STATEFUL.values(), ids=STATEFUL)
def test_running_the_code_does_not_change_its_fingerprint(load, source):
    step = load(source).step
    before = code_fingerprint(step)

    step()

    assert code_fingerprint(step) == before


def test_only_the_used_part_of_a_helper_module_counts(load):
    def fingerprint(used, unused):
        load(f"calls = []\ndef update(): return {used}\ndef other(): return {unused}", "helpers")
        step = load("import helpers\ndef step(): helpers.calls.append(1); return helpers.update()").step
        step() if unused else None
        return code_fingerprint(step)

    assert fingerprint(1, 0) == fingerprint(1, 1) != fingerprint(2, 0)


def test_a_module_that_is_searched_by_name_counts_whole(load):
    def fingerprint(value):
        load(f"def tool(): return {value}", "tools")
        return code_fingerprint(load("import tools\ndef step(name): return getattr(tools, name)()").step)

    assert fingerprint(1) == fingerprint(1) != fingerprint(2)


def test_a_library_counts_by_name_unless_the_task_itself_is_in_it(load):
    def fingerprints(value):
        library = load(f"def g(): return {value}\ndef f(): return g()", "lib", "/venv/site-packages/lib.py")
        return code_fingerprint(load("from lib import f\ndef step(): f()").step), code_fingerprint(library.f)

    (caller, own), (caller_after, own_after) = fingerprints(1), fingerprints(2)
    assert caller == caller_after and own != own_after


def test_an_import_inside_the_function_is_followed_without_importing(load, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "lazy_tools").mkdir()
    (tmp_path / "lazy_tools" / "front.py").write_text("from .back import N")
    back = tmp_path / "lazy_tools" / "back.py"
    step = load("def step():\n import json\n from lazy_tools import front\n return front.N").step

    def fingerprint(source):
        back.write_text(source)
        importlib.invalidate_caches()
        return code_fingerprint(step)

    first = fingerprint("N = 1")
    assert fingerprint('"""Notes."""\nN = 1  # One.') == first != fingerprint("N = 2")
    assert "lazy_tools" not in sys.modules
    as_loaded = code_fingerprint(step)
    assert step() == 2
    assert fingerprint("N = 3") == as_loaded


def test_a_built_in_node_counts_by_its_version(load):
    def fingerprint(version, body):
        source = f"""
            class Node:
                metadata = classmethod(lambda cls: types.SimpleNamespace(version={version!r}))
                def execute(self): return {body}
            """
        return code_fingerprint(load(source, "dagy.nodes.builtin.x", "/venv/site-packages/dagy/x.py").Node)

    assert fingerprint("1", 1) == fingerprint("1", 2) != fingerprint("2", 1)


def test_long_chains_and_cyclic_constants_are_no_trouble(load):
    chain = "".join(f"def f{n}(): return f{n + 1}()\n" for n in range(1200))

    def fingerprint(value):
        return code_fingerprint(load(f"{chain}LOOP = [{value}]\nLOOP.append(LOOP)\nf1200 = lambda: LOOP").f0)

    assert fingerprint(1) != fingerprint(2)


def test_it_is_the_same_in_any_process_whether_the_file_is_run_or_imported(tmp_path):
    source = """
        import dataclasses, enum, threading
        from dagy.fingerprints.code import code_fingerprint

        class Kind(enum.Enum):
            A = "a"
            B = "b"

        @dataclasses.dataclass(frozen=True)
        class Rule:
            kind: Kind
            tags: list[Kind] = dataclasses.field(default_factory=tuple)

        def one(): return 1
        def two(): return 2
        LOCK, MIXED = threading.Lock(), {"x", "y", "z", Kind.A, Rule(Kind.B), one, two}

        def step(word):
            return word in {"p", "q", "r", "s"}, LOCK, MIXED

        print(code_fingerprint(step).hex())
        """
    (tmp_path / "job.py").write_text(textwrap.dedent(source))

    as_script = python("job.py", cwd=tmp_path, PYTHONHASHSEED="1")
    assert python("-c", "import job", cwd=tmp_path, PYTHONHASHSEED="2") == as_script


def test_a_folder_counts_by_names_and_content_and_a_looping_link_ends(tmp_path):
    (tmp_path / "a").write_text("1")
    (tmp_path / "up").symlink_to(tmp_path)
    before = file_digest(tmp_path)

    (tmp_path / "a").rename(tmp_path / "b")
    assert file_digest(tmp_path) != before
    (tmp_path / "b").rename(tmp_path / "a")
    assert file_digest(tmp_path) == before
