"""Read a module's source as a list of statements, each with the names that it builds and that it reads."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import copy
from functools import lru_cache
from typing import Any, NamedTuple

from dagy.fingerprints.bytecode import MUTATORS
from dagy.fingerprints.uses import short_digest

Dotted = tuple[str, ...]

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*_FUNCTIONS, ast.ClassDef)
_SCOPES = (*_FUNCTIONS, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")
_FLOW_MAKERS = frozenset({"flow", "durable"})
_PLAIN_DECORATORS = frozenset(
    "task cache lru_cache cached_property property classmethod staticmethod wraps dataclass".split()  # noqa: SIM905
)
_ONLY_LOOKS = frozenset({"print", "pprint", "repr", "debug", "info", "warning", "error", "dump", "run"})
_CONFIGURES = re.compile("seed|set|register|config")


class Imported(NamedTuple):
    """What an import binds: `from ..a.b import c` is level 2 and the path a, b, c."""

    level: int
    path: Dotted


class Statement(NamedTuple):
    """A definition or a simple statement, together with the heads of the blocks that it stands in."""

    lines: frozenset[int]
    digest: bytes
    notes: bytes  # the digest of the docstrings and annotations that `digest` leaves out
    reads: frozenset[Dotted]
    builds: frozenset[Dotted]  # what it binds, or changes in place
    calls: frozenset[Dotted]  # as it is run; a definition calls its decorators and bases
    effects: frozenset[Dotted]  # what a definition changes when it is called
    uses: frozenset[Dotted]  # what a definition calls when it is called
    imports: tuple[tuple[str, Imported], ...]  # by the name bound, also inside a definition
    is_flow: bool
    is_class: bool
    is_import: bool
    owner: str  # the variable of which it assigns a part to another


class Statements:
    def __init__(self, body: list[ast.stmt]) -> None:
        modules = {name for node in body if isinstance(node, ast.Import) for name, _ in _imports(node)}
        self.all = [_statement(node, heads, modules) for node, heads in _flattened(body, ())]
        if any(_has_registry(node) for node in body):
            self.all = [_as_registry(statement) for statement in self.all]
        read = {path[0] for statement in self.all for path in statement.reads}
        self.imported_for_effect = [
            Imported(getattr(node, "level", 0), tuple(alias.name.split(".")))
            for node in body
            if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not node.module)
            for alias in node.names
            if (alias.asname or alias.name.partition(".")[0]) not in read
        ]
        self._building: defaultdict[str, set[int]] = defaultdict(set)
        for number, statement in enumerate(self.all):
            for path in statement.builds:
                self._building[path[0]].add(number)
        for number, statement in enumerate(self.all):
            for path in self._effects(statement.calls):
                self._building[path[0]].add(number)
        # After `from random import random, seed`, a call of `seed` changes `random`.
        sources = {name: i.path[:-1] for s in self.all if s.is_import for name, i in s.imports if i.path[1:]}
        for number, statement in enumerate(self.all):
            called = {path[0] for path in statement.calls if len(path) == 1 and "seed" in path[0]}
            for name, source in sources.items() if called else ():
                if source in map(sources.get, called):
                    self._building[name].add(number)
        # After `group = parser.add_group()`, what changes the group changes the parser.
        for number, statement in reversed(list(enumerate(self.all))):
            if statement.owner and statement.owner not in modules:
                later = {n for path in statement.builds for n in self._building[path[0]] if n > number}
                self._building[statement.owner] |= later and {number, *later}
        self.names = sorted(name for name, numbers in self._building.items() if numbers)

    def building(self, name: str) -> list[Statement]:
        """In order, each statement that binds the name or changes its object, also by way of a function."""
        return [self.all[number] for number in sorted(self._building.get(name, ()))]

    def changers(self, name: str) -> list[str]:
        """The functions and classes that change this variable when they are called."""
        return [other for other in self.names if any(path[0] == name for path in self._effects([(other,)]))]

    def _effects(self, calls: Iterable[Dotted]) -> set[Dotted]:
        names, effects = list({path[0] for path in calls}), set[Dotted]()
        for name in names:
            for definition in self.building(name):
                effects |= definition.effects
                names += {path[0] for path in definition.uses}.difference(names)
        return effects


@lru_cache(maxsize=512)
def statements_of(text: bytes) -> Statements | None:
    tree = _tree(text)
    return Statements(tree.body) if tree else None


@lru_cache(maxsize=512)
def functions_around(text: bytes, line: int) -> list[tuple[Statements, set[str]]]:
    """The body and the parameters of each function that holds this line in its body, innermost first."""
    tree, found = _tree(text), []
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, _FUNCTIONS) and node.body[0].lineno <= line <= (node.end_lineno or 0):
            parameters = {part.arg for part in ast.walk(node.args) if isinstance(part, ast.arg)}
            found.append((Statements(node.body), parameters))
    return found[::-1]


def may_configure(text: bytes, module: str) -> bool:
    """A quick look for a statement at the top level that sets up a module, to spare parsing most files."""
    pattern = rf"(?m)^{re.escape(module)}\.([\w.]*({_CONFIGURES.pattern})\w*\(|[\w.()]+ *=[^=])"
    return module.encode() + b"." in text and re.search(pattern.encode(), text) is not None


def _tree(text: bytes) -> ast.Module | None:
    with suppress(SyntaxError, ValueError, RecursionError):
        return ast.parse(text)
    return None


def _flattened(body: list[Any], heads: tuple[Any, ...]) -> Iterator[tuple[ast.stmt, tuple[Any, ...]]]:
    for node in body:
        blocks = [name for name in _BLOCKS if getattr(node, name, None)]
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                single = copy(node)
                single.names = [alias]
                yield single, heads
        elif isinstance(node, _DEFINITIONS) or not blocks:
            yield node, heads
        else:
            head = [value for name, value in ast.iter_fields(node) if name not in _BLOCKS]
            for name in blocks:
                yield from _flattened(getattr(node, name), (*heads, name, *_spread(head)))
            if isinstance(node, ast.For | ast.With):
                yield ast.copy_location(ast.Pass(), node), (*heads, *_spread(head))


def _spread(values: list[Any]) -> list[Any]:
    return [item for value in values for item in (value if isinstance(value, list) else [value])]


def _statement(node: ast.stmt, heads: tuple[Any, ...], modules: set[str]) -> Statement:
    is_flow, notes = _tidy(node)
    around = [head for head in heads if isinstance(head, ast.AST)]
    is_definition = isinstance(node, _DEFINITIONS)
    builds: set[Dotted] = {(name,) for name in _bound([node])}
    if isinstance(node, ast.Pass):
        builds |= {(name,) for name in _bound(around)}
    changes = set(_changes(node, modules))
    called = {path for part in ast.walk(node) if isinstance(part, ast.Call) and (path := _dotted(part.func))}
    calls, reads = called, {path for part in (*around, node) for path in _free(part)}
    if is_definition:
        outside = [*getattr(node, "decorator_list", ()), *getattr(node, "bases", ())]
        outside += [keyword.value for keyword in getattr(node, "keywords", ())]
        calls = {path for part in outside if (path := _dotted(part))}
        builds |= {path[:-1] for part in getattr(node, "decorator_list", ()) if _changes_owner(
            path := _dotted(part), modules)}  # fmt: skip
        declared = {name for part in ast.walk(node) if isinstance(part, ast.Global) for name in part.names}
        changes = {path for path in changes if path[0] in {read[0] for read in reads}}
        changes |= {(name,) for name in declared}
    spans = [part for head in (*around, node) for part in ast.walk(head) if hasattr(part, "end_lineno")]
    shape = [ast.dump(part) if isinstance(part, ast.AST) else part for part in (*heads, node)]
    return Statement(
        frozenset(line for part in spans for line in range(part.lineno, part.end_lineno + 1)),  # type: ignore[attr-defined]
        short_digest(ascii(shape).encode()),
        short_digest(ascii(notes).encode()),
        frozenset(reads),
        frozenset(builds if is_definition else builds | changes),
        frozenset(calls),
        frozenset(changes if is_definition and not is_flow else ()),
        frozenset(called if is_definition and not is_flow else ()),
        tuple(pair for part in ast.walk(node) for pair in _imports(part)),
        is_flow,
        isinstance(node, ast.ClassDef),
        isinstance(node, ast.Import | ast.ImportFrom),
        _owner(node),
    )


def _owner(node: ast.stmt) -> str:
    if isinstance(node, ast.Assign | ast.AnnAssign) and node.value is not None:
        path = _dotted(node.value)
        if len(path) > 1 or (path and not isinstance(node.value, ast.Call)):
            return path[0]
    return ""


def _has_registry(node: ast.stmt) -> bool:
    named = (getattr(part, field, None) for part in ast.walk(node) for field in ("name", "attr", "arg"))
    return any(name in ("__init_subclass__", "__subclasses__", "metaclass") for name in named)


def _as_registry(statement: Statement) -> Statement:
    """Where classes keep track of their subclasses, defining one changes its bases."""
    if not statement.is_class:
        return statement
    effects, uses = statement.effects | statement.builds, statement.uses | statement.calls
    return statement._replace(effects=effects, uses=uses)


def _tidy(node: ast.stmt) -> tuple[bool, list[str]]:
    """Take out a task's options, and the docstrings and annotations that no decorator or base may read."""
    is_flow, notes = False, []
    for part in ast.walk(node):
        if not isinstance(part, _DEFINITIONS):
            continue
        decorators = {decorator: (_dotted(decorator) or ("",))[-1] for decorator in part.decorator_list}
        is_flow |= part is node and not _FLOW_MAKERS.isdisjoint(decorators.values())
        part.decorator_list = [decorator for decorator, name in decorators.items() if name != "task"]
        if getattr(part, "bases", None) or not _PLAIN_DECORATORS.issuperset(decorators.values()):
            continue
        if docstring := ast.get_docstring(part):
            notes.append(docstring)
            part.body = part.body[1:] or [ast.copy_location(ast.Pass(), part)]
        if isinstance(part, _FUNCTIONS):
            arguments = [argument for argument in ast.walk(part.args) if isinstance(argument, ast.arg)]
            notes += [ast.dump(hint) for hint in (part.returns, *(a.annotation for a in arguments)) if hint]
            part.returns = None
            for argument in arguments:
                argument.annotation = None
    return is_flow, notes


def _imports(node: ast.AST) -> Iterator[tuple[str, Imported]]:
    for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
        path = tuple(alias.name.split("."))
        if isinstance(node, ast.ImportFrom):
            module = tuple(node.module.split(".")) if node.module else ()
            yield alias.asname or alias.name, Imported(node.level, module + path * (alias.name != "*"))
        else:
            yield alias.asname or path[0], Imported(0, path if alias.asname else path[:1])


def _dotted(node: ast.AST) -> Dotted:
    """`a.b["c"].d()` is about a.b."""
    path: Dotted = ()
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        path = (node.attr, *path) if isinstance(node, ast.Attribute) else path
        node = node.func if isinstance(node, ast.Call) else node.value
    return (node.id, *path) if isinstance(node, ast.Name) else ()


def _changes(statement: ast.stmt, modules: set[str]) -> Iterator[Dotted]:
    """What is assigned into, and what is handed to a call whose result is thrown away."""
    for node in ast.walk(statement):
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            yield from filter(None, [_dotted(node)])
        elif isinstance(node, ast.Call) and len(path := _dotted(node)) > 1 and path[-1] in MUTATORS:
            yield path[:-1]
        elif isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
            if (path := _dotted(call)) and path[-1] in _ONLY_LOOKS:
                continue
            if _changes_owner(path, modules):
                yield path[:-1]
            given = [*call.args, *(keyword.value for keyword in call.keywords)]
            yield from filter(None, (_dotted(a) for a in given if isinstance(a, ast.Name | ast.Attribute)))


def _changes_owner(callee: Dotted, modules: set[str]) -> bool:
    """A method may change its object, but few functions change their module, as `random.seed` does."""
    if len(callee) == 2 and callee[0] in modules:
        return _CONFIGURES.search(callee[1]) is not None
    return len(callee) > 1


def _bound(nodes: Iterable[ast.AST]) -> set[str]:
    """The names that these bind in their own scope."""
    names, pending = set(), list(nodes)
    for node in pending:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, _DEFINITIONS):
            names.add(node.name)
        elif not isinstance(node, _SCOPES):
            names.update(name for name, _ in _imports(node))
            pending += ast.iter_child_nodes(node)
    return names


def _free(root: ast.AST) -> set[Dotted]:
    """What it reads of outer variables, and of the modules that it imports."""
    found: set[Dotted] = set()
    pending: list[tuple[ast.AST, frozenset[str]]] = [(root, frozenset())]
    for node, local in pending:
        inner, path = node, Dotted()
        while isinstance(inner, ast.Attribute):
            path, inner = (inner.attr, *path), inner.value
        if isinstance(inner, ast.Name):
            if inner.id not in local and (path or isinstance(inner.ctx, ast.Load)):
                found.add((inner.id, *path))
            continue
        children = list(ast.iter_child_nodes(inner))
        if isinstance(inner, _SCOPES):
            # These are worked out outside, as in `def f(rate=rate)` and `[x for x in x]`.
            if arguments := getattr(inner, "args", None):
                pending += [(part, local) for part in (*arguments.defaults, *arguments.kw_defaults) if part]
            pending += [(part.iter, local) for part in getattr(inner, "generators", ())[:1]]
            parts = list(ast.walk(inner))
            shared = {name for part in parts if isinstance(part, ast.Global) for name in part.names}
            shared |= {name for part in parts for name, _ in _imports(part)}
            local = (local | _bound(children)) - shared
        pending += [(child, local) for child in children]
    return found
