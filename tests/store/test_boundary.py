"""All of the store's SQL is inside its folder."""

import ast
import re
from pathlib import Path

import dagy

SOURCE = Path(dagy.__file__).parent
STATEMENT = re.compile(r"\b(SELECT .*FROM|INSERT INTO|DELETE FROM|UPDATE \w+ SET|ORDER BY)\b|\w = \?")


def reaches_in(node):
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str) and STATEMENT.search(node.value)
    return isinstance(node, ast.Attribute) and node.attr in ("database", "_db")


def test_nothing_outside_the_store_writes_sql_or_holds_its_database():
    found = {
        file.relative_to(SOURCE).parts[0]
        for file in SOURCE.rglob("*.py")
        if "builtin" not in file.parts  # these nodes query their users' databases
        and any(map(reaches_in, ast.walk(ast.parse(file.read_bytes()))))
    }

    assert found == {"store"}
