"""The manual's samples work, and its links lead somewhere.

A fenced block tagged `file=NAME` is written to that file. One tagged `test` is then checked: a page's Python
runs as one script, its YAML is validated, and each line of a console session that starts with `$ ` is run.
A command whose output ends in `Killed` is killed once it has printed the rest.
"""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from subprocess import PIPE, STDOUT

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*/README.md")])
BLOCK = re.compile(r"^( *)```(\w+)([^\n]*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
VARYING = re.compile(r"\b[0-9a-f]{12,16}\b|\b[\d.]+ (?:ms|s|µs)\b|<1 ms")  # ids and durations


def blocks(page):
    for _, language, tags, text in BLOCK.findall(page.read_text()):
        yield language, dict(tag.partition("=")[::2] for tag in tags.split()), textwrap.dedent(text)


def name_of(page):
    return str(page.relative_to(ROOT))


def options(folder):
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    return {"cwd": folder, "env": environment, "stdout": PIPE, "stderr": STDOUT, "text": True}


def run(command, folder):
    return subprocess.run(command, shell=isinstance(command, str), **options(folder))


def kill_after(command, last_line, folder):
    with subprocess.Popen(f"exec {command}", shell=True, **options(folder)) as process:
        printed = any(steady(last_line) in steady(line) for line in process.stdout)
        process.kill()
    assert printed, command


def steady(text):
    return " ".join(VARYING.sub("", text).split())


def test_the_readmes_samples_pass_a_strict_type_check(tmp_path):
    samples = [text for language, _, text in blocks(ROOT / "README.md") if language == "python"]
    wrong = "report(topics=1)  # type: ignore[arg-type]"  # an error too, if it is not needed
    (tmp_path / "readme.py").write_text("\n".join([*samples, wrong]))
    cache = ROOT / ".mypy_cache" / "readme"
    done = run([sys.executable, "-m", "mypy", "--strict", f"--cache-dir={cache}", "readme.py"], tmp_path)
    assert done.returncode == 0, done.stdout


def check_session(text, folder):
    """Each line that the page shows must be among what the command prints. `...` stands for the rest."""
    for exchange in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
        command, *shown = exchange.splitlines()
        if shown[-1:] == ["Killed"]:
            kill_after(command, shown[-2], folder)
            continue
        done = run(command, folder)
        assert shown or done.returncode == 0, done.stdout
        for line in shown:
            assert line.strip() == "..." or steady(line) in steady(done.stdout), f"$ {command}\n{done.stdout}"


@pytest.mark.parametrize("page", [p for p in PAGES if any("test" in b[1] for b in blocks(p))], ids=name_of)
def test_the_samples_work(page, tmp_path):
    script = ""
    for language, tags, text in blocks(page):
        file = tmp_path / tags.get("file", f"sample.{language}")
        if "file" in tags or "test" in tags:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        if "test" not in tags:
            continue
        if language == "python":
            script += text
        elif language == "console":
            check_session(text, tmp_path)
        else:
            check_session(f"$ dagy validate {file}", tmp_path)
    if script:
        (tmp_path / "page.py").write_text(script)
        done = run([sys.executable, "page.py"], tmp_path)
        assert done.returncode == 0, done.stdout


def anchors(page):
    headings = re.findall(r"^#+ (.+)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [name_of(page) for page in ROOT.glob("docs/**/*.md") if f"({name_of(page)})" not in readme] == []


def test_the_generated_pages_are_current():
    # In a process of its own, since another test may have replaced a built-in type in this one.
    done = run([sys.executable, "-m", "tests.generated_docs", "--check"], ROOT)
    assert done.returncode == 0, done.stdout


def test_the_page_of_settings_has_every_variable():
    source = "".join(file.read_text() for file in (ROOT / "src").glob("**/*.py"))
    read = set(re.findall(r"(?:environ\.get\(|environ\[|getenv\()\"(DAGY_\w+)", source))
    assert read and read <= set(re.findall(r"DAGY_\w+", (ROOT / "docs/reference/settings.md").read_text()))
