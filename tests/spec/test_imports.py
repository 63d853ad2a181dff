import importlib
import os
import sys

import pytest

from dagy.spec.importing.modules import importing
from dagy.spec.importing.targets import import_file, import_target
from dagy.spec.problems import InvalidFlow


def test_a_call_names_a_module_beside_the_flow_a_file_or_anything_importable(write, tmp_path):
    write("lib/my-tools.py", "class Box:\n    @staticmethod\n    def one(): return 1")
    write("lib/more.py", "def two(): return 2")
    write("pack/__init__.py", "")
    write("pack/base.py", "VALUE = 3")
    write("pack/inner.py", "from .base import VALUE\ndef three(): return VALUE")
    assert import_target("steps:twice", tmp_path)(2) == 4
    assert import_target("lib/my-tools.py:Box.one", tmp_path)() == 1
    assert import_target("lib.more:two", tmp_path)() == 2
    assert import_target("pack.inner:three", tmp_path)() == 3
    assert import_target("pack/inner.py:three", tmp_path)() == 3
    assert import_target("os.path:join", tmp_path) is os.path.join
    assert str(tmp_path) not in sys.path


def test_two_folders_keep_their_own_modules(write, tmp_path):
    for name in "ab":
        write(f"{name}/helper.py", f"NAME = {name!r}")
        write(f"{name}/steps.py", "import helper\ndef who(): return helper.NAME")
    first, second, again = (import_target("steps:who", tmp_path / name) for name in "aba")
    assert (first(), second()) == ("a", "b")
    assert again is first
    with pytest.raises(InvalidFlow, match="no module 'steps'"):
        import_target("steps:who", write("c/other.py", "").parent)


def test_an_edit_of_the_same_size_and_time_is_seen_and_the_rest_is_not_imported_again(write, tmp_path):
    helper = write("helper.py", "VALUE = 1")
    write("stable.py", "MARK = object()")
    write("uses.py", "from helper import VALUE\nfrom stable import MARK\ndef get(): return VALUE, MARK")
    get = import_target("uses:get", tmp_path)
    assert import_target("uses:get", tmp_path) is get

    stamp = helper.stat()
    write("helper.py", "VALUE = 2")
    os.utime(helper, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))

    assert import_target("uses:get", tmp_path)() == (2, get()[1])


def test_an_edit_inside_a_package_is_seen(write, tmp_path):
    write("pack/__init__.py", "")
    write("uses.py", "from pack import base\ndef get(): return base.VALUE")
    for value in (1, 2):
        write("pack/base.py", f"VALUE = {value}")
        assert import_target("uses:get", tmp_path)() == value


def test_a_task_can_import_a_neighbour_while_it_runs(write, tmp_path):
    write("late.py", "VALUE = 5")
    write("uses.py", "def get():\n    import late\n    return late.VALUE")
    assert import_target("uses:get", tmp_path)() == 5


def test_the_programs_own_module_stays_in_place(write, tmp_path, monkeypatch):
    write("mine/tools.py", "def who(): return 'mine'")
    write("other/tools.py", "def who(): return 'other'")
    monkeypatch.syspath_prepend(tmp_path / "mine")
    mine = importlib.import_module("tools")

    assert import_target("tools:who", tmp_path / "other")() == "other"
    assert import_target("tools:who", tmp_path / "mine") is mine.who
    assert sys.modules["tools"] is mine


def test_a_file_named_like_a_library_does_not_hide_it(write, tmp_path):
    write("email.py", "import email.utils\ndef send(): return email.utils.quote('a')")
    assert import_target("email:send", tmp_path)() == "a"
    assert not hasattr(sys.modules["email"], "send")


def test_a_script_is_kept_up_to_where_it_starts_a_run(write):
    script = write(
        "script.py",
        """
        from dagy.spec.importing.modules import StopImport, importing
        before = importing()
        raise StopImport
        after = 1
        """,
    )
    module = import_file(script)
    assert module.before and not hasattr(module, "after") and not importing()


@pytest.mark.parametrize(
    ("call", "source", "message"),
    [
        ("bad:f", "x = 1\ny = 1 / 0", r"bad\.py:2, `y = 1 / 0`: ZeroDivisionError"),
        ("bad:f", "import json\njson.loads('')", r"bad\.py:2"),
        ("bad:f", "\n\n\ndef f(:", r"bad\.py:1, `def f\(:`: SyntaxError"),
        ("bad:f", "import not_installed_here", "Install 'not_installed_here'"),
        ("bad:f", "raise SystemExit(2)", "__main__"),
        ("steps:twise", "", "Did you mean 'twice'"),
        ("stepz:twice", "", "Did you mean 'steps'"),
        ("stepz.py:twice", "", "Did you mean 'steps.py'"),
        ("steps.twice", "", "steps:twice"),
        ("steps:f.<locals>.g", "", "top level"),
    ],
)
def test_a_failed_import_shows_the_cause(write, tmp_path, call, source, message):
    write("bad.py", source)
    with pytest.raises(InvalidFlow, match=message):
        import_target(call, tmp_path)


def test_a_module_imports_once_it_is_fixed(write, tmp_path):
    write("bad.py", "1 / 0")
    with pytest.raises(InvalidFlow):
        import_target("bad:f", tmp_path)
    write("bad.py", "def f(): return 1")
    assert import_target("bad:f", tmp_path)() == 1
