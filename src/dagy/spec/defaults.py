"""Tell a parameter's default that was edited from one that comes out differently each time."""

import ast
import re
from contextlib import suppress

from dagy.fingerprints.loads import text_to_import
from dagy.fingerprints.slices import Slice, roots_of
from dagy.fingerprints.statements import statements_of
from dagy.spec.model import FlowSpec

_VARIES = re.compile(
    r"today|(utc)?now|time|uuid[1467]?|u?random|secrets|tempfile|mk[ds]temp|getpid|getcwd|cwd"
)


def varying_defaults(spec: FlowSpec) -> set[str]:
    """The parameters whose defaults come from the clock or by chance, as `day=date.today()` does."""
    if spec.file is None or spec.file.suffix != ".py":
        return set()
    file, varying = str(spec.file), set()
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(text_to_import(file))):
            if isinstance(node, ast.arguments):
                pairs = [
                    *zip(reversed(node.posonlyargs + node.args), reversed(node.defaults), strict=False),
                    *zip(node.kwonlyargs, node.kw_defaults, strict=True),
                ]
                varying |= {
                    parameter.arg
                    for parameter, default in pairs
                    if default and parameter.arg in spec.params and _varies(default, file, spec)
                }
    return varying


def _varies(default: ast.expr, file: str, spec: FlowSpec) -> bool:
    own, found = statements_of(ast.unparse(default).encode()), Slice(roots_of(spec.folder))
    statements = list(own.all) if own else []
    found.add_statements(file, statements)
    for module, name in found.parts:
        statements += whole.building(name) if (whole := statements_of(found.text(module))) else []
    paths = [path for each in statements for path in (*each.reads, *(i.path for _, i in each.imports))]
    return any(_VARIES.fullmatch(word) for path in paths for word in path)
