"""Run by .ci/steps/62-lowest-versions.sh alone, where the lowest versions are installed."""

import tomllib
from importlib.metadata import version
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]


def test_no_bound_is_lower_than_what_is_tested():
    extras = [lines for name, lines in PROJECT["optional-dependencies"].items() if name not in ("cdk", "dev")]
    needed = [Requirement(line) for lines in (PROJECT["dependencies"], *extras) for line in lines]
    untested = {
        each.name: version(each.name)
        for each in needed
        for bound in each.specifier
        if bound.operator == ">=" and version(each.name) not in SpecifierSet(f"=={bound.version}.*")
    }
    assert not untested, f"Other packages need more than these bounds allow. Raise them: {untested}"
