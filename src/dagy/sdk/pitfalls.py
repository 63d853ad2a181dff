"""Find where a flow function reads as if its calls ran there, when they only add nodes to a graph.

A reference cannot object to `is None`, `try` or `with`, so the source is read for them. Only what is known
for certain is reported: a name that may hold something else on another path raises no alarm.
"""

from __future__ import annotations

import ast
import builtins
import dis
import inspect
import linecache
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack, nullcontext, suppress
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from dagy.errors import DagyError
from dagy.fingerprints.reach import reachable
from dagy.fingerprints.user_code import is_library_file
from dagy.sdk import catalogue, tracing
from dagy.sdk.callables import NodeMaker, definitions
from dagy.sdk.refs import USE_DURABLE
from dagy.spec.problems import Problem

CODES = ("tested-reference", "unreached-except", "early-finally", "early-with")

_DEEPEST_HELPER = 4
_TESTS = frozenset({"isinstance", "type", "hasattr", "callable", "repr"})
_TESTING_OPCODES = frozenset(
    code
    for name, code in dis.opmap.items()
    if name == "IS_OP" or "_NONE" in name or name.startswith("MATCH_")
)


class _Value(Enum):
    """What an expression is known to give, where that is not a real object."""

    UNKNOWN = auto()
    PARAMETER = auto()  # a reference to one of the flow's
    RESULT = auto()  # any other reference
    MAKER = auto()  # a call of it adds a node
    RESOURCE = auto()  # what a `with` has opened, or the name of that


def _is_reference(value: Any) -> bool:
    return value is _Value.PARAMETER or value is _Value.RESULT


def _is_one_of(value: Any, *known: Any) -> bool:
    return any(value is candidate for candidate in known)  # `in` would call the user's `__eq__`


_known: dict[tuple[CodeType, str], tuple[int, list[Problem]]] = {}


def pitfalls(function: Callable[..., Any]) -> list[Problem]:
    """The warnings for a flow function and for the helpers that it calls."""
    plain = inspect.unwrap(getattr(function, "__func__", function))
    key = plain.__code__, plain.__code__.co_filename
    count, found = _known.get(key, (None, []))
    if count != definitions.count:
        found = []
        if any(map(_may_have_one, reachable([plain], _outside_libraries))):
            given: dict[str, Any] = dict.fromkeys(inspect.signature(plain).parameters, _Value.PARAMETER)
            if isinstance(function, MethodType):
                given[next(iter(given))] = function.__self__
            with suppress(RecursionError):
                _Reader(plain, given, found, (), {}).read()
        if len(_known) > 1000:
            _known.clear()
        _known[key] = definitions.count, found
    return found


def _outside_libraries(found: Any) -> Iterable[Any] | None:
    return None if type(found) is FunctionType and not is_library_file(found.__code__.co_filename) else ()


def _may_have_one(found: Any) -> bool:
    """Reading the source takes longer than tracing, and most flows have none of these."""
    return type(found) is CodeType and bool(
        found.co_exceptiontable
        or _TESTS.intersection(found.co_names)
        or _TESTING_OPCODES.intersection(found.co_code[::2])
    )


_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


@lru_cache(maxsize=8)
def _functions_in(source: str) -> dict[tuple[int, str], _Function | None]:
    """By first line and name. None where two lambdas share a line."""
    found: dict[tuple[int, str], _Function | None] = {}
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, _Function):
                first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
                key = first, getattr(node, "name", "<lambda>")
                found[key] = None if key in found else node
    return found


class _Reader(ast.NodeVisitor):
    """Follows one call of a function. Visiting an expression gives its value, as far as that is known."""

    def __init__(
        self,
        function: FunctionType,
        given: dict[str, Any],
        found: list[Problem],
        callers: tuple[Any, ...],
        helpers: dict[Any, _Reader],
    ) -> None:
        self._helpers = helpers  # those read so far, by the kinds of their arguments
        self._function, self._found, self._callers = function, found, (*callers, function)
        self._names = dict.fromkeys(function.__code__.co_varnames, _Value.UNKNOWN) | given
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not assigned yet
                self._names[name] = cell.cell_contents
        self.nodes = self.other_calls = self.resources_passed = 0
        self.results: list[Any] = []

    def read(self) -> None:
        code = self._function.__code__
        source = "".join(linecache.getlines(code.co_filename, self._function.__globals__))
        if tree := _functions_in(source).get((code.co_firstlineno, code.co_name)):
            self._each(tree.body if isinstance(tree.body, list) else [tree.body])

    def _warn(self, node: ast.stmt | ast.expr | ast.ExceptHandler, code: str, cause: str, fix: str) -> None:
        file = Path(self._function.__code__.co_filename).absolute()
        problem = Problem(
            code, cause, f"{fix} {USE_DURABLE}", file=file, line=node.lineno, severity="warning"
        )
        if problem not in self._found:
            self._found.append(problem)

    def _warn_of_test(self, node: ast.stmt | ast.expr, test: str, subject: ast.expr) -> None:
        cause = (
            f"`{test}` looks at a reference, since `{ast.unparse(subject)}` has no value until the flow runs"
        )
        self._warn(node, "tested-reference", cause, "Do this in a task, or branch with `dagy.when`.")

    def _each(self, nodes: Iterable[ast.AST]) -> list[Any]:
        return [self.visit(node) for node in nodes]

    def _either(self, *branches: Iterable[ast.AST]) -> None:
        """Afterwards a name is known only if every branch agrees on it."""
        before, outcomes = self._names, []
        for branch in branches:
            self._names = dict(before)
            self._each(branch)
            outcomes.append(self._names)
        self._names = {
            name: _agreed([outcome.get(name, _Value.UNKNOWN) for outcome in outcomes])
            for name in set().union(*outcomes)
        }

    def generic_visit(self, node: ast.AST) -> Any:
        values = self._each(ast.iter_child_nodes(node))
        if isinstance(name := getattr(node, "name", None), str):  # such as `except ... as name`
            self._names[name] = _Value.UNKNOWN
        return _Value.RESOURCE if _is_one_of(_Value.RESOURCE, *values) else _Value.UNKNOWN

    def visit_Name(self, node: ast.Name) -> Any:
        if not isinstance(node.ctx, ast.Load):
            self._names[node.id] = _Value.UNKNOWN
        places = self._names, self._function.__globals__, vars(builtins)
        return next((names[node.id] for names in places if node.id in names), _Value.UNKNOWN)

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        owner = self.visit(node.value)
        if isinstance(owner, _Value):
            return _part_of(owner)
        found = inspect.getattr_static(owner, node.attr, _Value.UNKNOWN)
        is_bound = type(found) is FunctionType and not isinstance(owner, type | ModuleType)
        return MethodType(found, owner) if is_bound else found

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        return _part_of(self._each([node.value, node.slice])[0])

    def visit_Await(self, node: ast.Await) -> Any:
        return self.visit(node.value)

    def visit_Return(self, node: ast.Return) -> None:
        self.results.append(self.visit(node.value) if node.value else None)

    def visit_Assign(self, node: ast.Assign | ast.AnnAssign | ast.NamedExpr) -> Any:
        value = self.visit(node.value) if node.value else _Value.UNKNOWN
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            self._bind(target, value)
        return value

    visit_AnnAssign = visit_NamedExpr = visit_Assign

    def _bind(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self._names[target.id] = value
        elif isinstance(target, ast.Tuple | ast.List):
            for part in target.elts:
                self._bind(part, _part_of(value))
        else:
            self.visit(target)

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> None:
        self.other_calls += 1
        for alias in node.names:
            name = alias.asname or alias.name.partition(".")[0]
            if isinstance(node, ast.Import):
                self._names[name] = sys.modules.get(alias.name if alias.asname else name, _Value.UNKNOWN)
            else:
                module = None if node.level else sys.modules.get(node.module or "")
                self._names[name] = inspect.getattr_static(module, alias.name, _Value.UNKNOWN)

    visit_ImportFrom = visit_Import

    def visit_FunctionDef(self, node: _Function) -> Any:
        """One with a decorator may be a task, whose body gets real values."""
        if not getattr(node, "decorator_list", ()):
            outer = self._names, self.nodes, self.results
            arguments = (part.arg for part in ast.walk(node.args) if isinstance(part, ast.arg))
            self._names, self.results = self._names | dict.fromkeys(arguments, _Value.UNKNOWN), []
            self._each(node.body if isinstance(node.body, list) else [node.body])
            self._names, self.nodes, self.results = outer
        self._names[getattr(node, "name", "")] = _Value.UNKNOWN
        return _Value.UNKNOWN

    visit_AsyncFunctionDef = visit_Lambda = visit_FunctionDef

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        self._names[node.name] = _Value.UNKNOWN

    def visit_ListComp(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp) -> Any:
        outer, self._names = self._names, dict(self._names)
        self._each(node.generators)
        self._each([node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt])
        self._names = outer
        return _Value.UNKNOWN

    visit_SetComp = visit_GeneratorExp = visit_DictComp = visit_ListComp

    def visit_If(self, node: ast.If | ast.While) -> None:
        self.visit(node.test)
        self._either(node.body, node.orelse)

    visit_While = visit_If

    def visit_For(self, node: ast.For) -> None:
        self.visit(node.iter)
        self._either([node.target, *node.body], [])
        self._each(node.orelse)

    def visit_Compare(self, node: ast.Compare) -> Any:
        operands = [node.left, *node.comparators]
        values = self._each(operands)
        if isinstance(node.ops[0], ast.Is | ast.IsNot) and sum(map(_is_reference, values[:2])) == 1:
            subject, other = (0, 1) if _is_reference(values[0]) else (1, 0)
            if isinstance(operands[other], ast.Constant) or not isinstance(values[other], _Value):
                self._warn_of_test(node, ast.unparse(node), operands[subject])
        return _Value.UNKNOWN

    def visit_Match(self, node: ast.Match) -> None:
        if _is_reference(self.visit(node.subject)):
            self._warn_of_test(node, "match", node.subject)
        self._either(*([case] for case in node.cases), [])

    def visit_Call(self, node: ast.Call) -> Any:
        callee, arguments = self.visit(node.func), self._each(node.args)
        keywords = {keyword.arg: self.visit(keyword.value) for keyword in node.keywords}
        has_resource = _is_one_of(_Value.RESOURCE, *arguments, *keywords.values())
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        is_method = type(callee) is MethodType and isinstance(callee.__self__, NodeMaker)
        if callee is catalogue.node or (name == "options" and (is_method or callee is _Value.MAKER)):
            return _Value.MAKER
        if is_method or isinstance(callee, NodeMaker) or _is_one_of(callee, *_ADD_NODES):
            self.nodes += 1
            self.resources_passed += has_resource
            return _Value.RESULT
        if _is_one_of(callee, tracing.expr, tracing.secret) or (name == "port" and _is_reference(callee)):
            return _Value.RESULT
        if name in _TESTS and callee is vars(builtins)[name] and arguments and _is_reference(arguments[0]):
            self._warn_of_test(node, ast.unparse(node), node.args[0])
        self.other_calls += 1
        if has_resource and name in ("str", "Path", "join", "fspath"):
            return _Value.RESOURCE
        is_spread = None in keywords or any(isinstance(argument, ast.Starred) for argument in node.args)
        return self._follow(callee, [] if is_spread else arguments, {} if is_spread else keywords)

    def _follow(self, callee: Any, arguments: list[Any], keywords: dict[Any, Any]) -> Any:
        if type(callee) is MethodType:
            callee, arguments = callee.__func__, [callee.__self__, *arguments]
        if type(callee) is not FunctionType or is_library_file(callee.__code__.co_filename):
            return _Value.UNKNOWN
        if callee in self._callers or len(self._callers) > _DEEPEST_HELPER:
            return _Value.UNKNOWN
        signature, given = inspect.signature(callee, follow_wrapped=False), {}
        with suppress(TypeError):
            for name, value in signature.bind_partial(*arguments, **keywords).arguments.items():
                # In `def stage(after=None)`, a test asks whether a node was given, and is right.
                is_optional_node = value is _Value.RESULT and signature.parameters[name].default is None
                given[name] = _Value.UNKNOWN if is_optional_node else value
        key = (
            callee,
            *((name, v if isinstance(v, _Value) else isinstance(v, NodeMaker)) for name, v in given.items()),
        )
        if (helper := self._helpers.get(key)) is None:
            helper = self._helpers[key] = _Reader(callee, given, self._found, self._callers, self._helpers)
            helper.read()
        self.nodes += helper.nodes
        self.resources_passed += helper.resources_passed
        return _agreed(helper.results or [_Value.UNKNOWN])

    def visit_Try(self, node: ast.Try | ast.TryStar) -> None:
        nodes, other_calls = self.nodes, self.other_calls
        self._each(node.body)
        adds_nodes, does_more = self.nodes > nodes, self.other_calls > other_calls
        for handler in node.handlers if adds_nodes else ():
            written = (
                handler.type.elts if isinstance(handler.type, ast.Tuple) else filter(None, [handler.type])
            )
            meant = (DagyError, OSError, ImportError, LookupError) if does_more else DagyError
            caught = self._each(written)
            if not caught or not all(isinstance(kind, type) and issubclass(kind, meant) for kind in caught):
                cause = (
                    "this `except` never sees a task's failure, since the tasks run after the flow function"
                )
                self._warn(handler, "unreached-except", cause, 'Pass `ref.port("error")` to a task.')
        self._either(node.orelse, *([handler] for handler in node.handlers))
        if node.finalbody and self.nodes > nodes:
            cause = "this `finally` runs while the graph is built, before the tasks in its `try`"
            self._warn(node.finalbody[0], "early-finally", cause, "Put both into one task.")
        self._each(node.finalbody)

    visit_TryStar = visit_Try

    def visit_With(self, node: ast.With) -> None:
        managers = []
        for item in node.items:
            opening = item.context_expr
            manager = self.visit(opening.func if isinstance(opening, ast.Call) else opening)
            self.visit(opening)
            if item.optional_vars:
                self._bind(item.optional_vars, _Value.RESOURCE)
            managers.append((item, manager))
        nodes, passed = self.nodes, self.resources_passed
        self._each(node.body)
        for item, manager in managers if self.nodes > nodes else ():
            # One that gives a value is often only read from, as a file of settings is.
            is_needed = self.resources_passed > passed if item.optional_vars else _is_for_its_effect(manager)
            if is_needed or getattr(manager, "__module__", None) == "tempfile":
                cause = f"`with {ast.unparse(item.context_expr)}` has ended before the tasks in it run"
                self._warn(node, "early-with", cause, "Move it into a task.")


_ADD_NODES = (_Value.MAKER, catalogue.first, catalogue.loop)


def _part_of(value: Any) -> _Value:
    return value if isinstance(value, _Value) else _Value.UNKNOWN


def _agreed(values: list[Any]) -> Any:
    if all(value is values[0] for value in values):
        return values[0]
    return _Value.RESULT if all(map(_is_reference, values)) else _Value.UNKNOWN


def _is_for_its_effect(manager: Any) -> bool:
    """False for what may be a condition of the graph, such as a helper around `dagy.when`."""
    conditions = tracing.when, tracing.unless, nullcontext, ExitStack
    if isinstance(manager, _Value):
        return False
    inner = inspect.unwrap(manager) if type(manager) is FunctionType else manager
    return not any(_is_one_of(used, *conditions) for used in reachable([inner], _outside_libraries))
