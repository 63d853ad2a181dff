"""Compile Jinja expressions to a plain Python function of their references.

Jinja parses and generates the code. Rendering a template builds a context on every call, which
costs more than a whole step, so the generated expression becomes the body of a lambda instead.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Final

from jinja2 import TemplateSyntaxError, nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.parser import Parser

from dagy.spec.expressions import sandbox
from dagy.spec.expressions.access import ExpressionError, enter
from dagy.spec.expressions.allowance import limited
from dagy.spec.expressions.references import DEAD, Reference
from dagy.spec.expressions.sandbox import FUNCTIONS, SANDBOX
from dagy.spec.problems import suggest

_Key = tuple[str, str | None]

_RUNTIME: Final[dict[str, Any]] = {
    "environment": SANDBOX,
    "context": SANDBOX.from_string("").new_context(),
    "inf": float("inf"),
    "DEAD": DEAD,
    "as_text": sandbox.text,
    "attempt": sandbox.attempt,
    "dead": sandbox.dead,
    "default": sandbox.default,
    "enter": enter,
    "item": sandbox.item,
    "settle": sandbox.settle,
    "settle_deeply": sandbox.settle_deeply,
    **FUNCTIONS,
}
_SPELLINGS: Final = {"&": "Write `and`.", "!": "Write `not`.", "?": "Write `a if condition else b`."}
_FUNCTION_FILTERS: Final = {"len": "length", "str": "string", "sorted": "sort"}


def compile_parts(
    parts: list[str], is_text: bool, variables: frozenset[str]
) -> tuple[Callable[..., Any], tuple[Reference, ...]]:
    """A function for text and expressions in turn, and the references that are its arguments."""
    writer = _Writer(variables)
    try:
        if is_text:
            writer.write("''.join((")
            for index, part in enumerate(parts):
                if index % 2:
                    writer.write("as_text(")
                    writer.whole(_read(part))
                    writer.write("), ")
                else:
                    writer.write(f"{part!r}, ")
            writer.write("))")
        else:
            writer.whole(_read(parts[1]))
        return writer.finish()
    except TemplateSyntaxError as error:
        cause = str(error.message).replace("end of template", "end of the expression")
        raise ExpressionError(f"{cause}. {_syntax_fix(cause)}") from None
    except (RecursionError, MemoryError, SyntaxError, ValueError):
        raise ExpressionError("it is too long, too deeply nested or malformed. Simplify it.") from None


def _syntax_fix(cause: str) -> str:
    for character, fix in _SPELLINGS.items():
        if f"char '{character}'" in cause:
            return fix
    if "got '|'" in cause:
        return "Write `or` for `||`."
    return "Write `==` to compare." if "'='" in cause else "Expressions use Jinja2's syntax."


def _read(source: str) -> nodes.Expr:
    if not source.strip():
        raise ExpressionError("the expression is empty. Put a reference such as node.port in it.")
    parser = Parser(SANDBOX, source, state="variable")
    expression = parser.parse_tuple()
    if not parser.stream.eos:
        parser.fail(f"unexpected '{parser.stream.current.value}'")
    return expression


class _Writer(CodeGenerator):
    """Jinja's code generator, with references as arguments and with the guards around each noted."""

    def __init__(self, variables: frozenset[str]) -> None:
        self._code: list[str] = []
        super().__init__(SANDBOX, None, None, optimized=False)
        self._variables = variables
        self._namespace = dict(_RUNTIME)
        self._slots: dict[_Key, int] = {}
        self._unguarded: set[_Key] = set()
        self._guards = 0
        self._proven: frozenset[_Key] = frozenset()  # references that an enclosing test found defined

    def write(self, x: str) -> None:
        self._code.append(x)

    def whole(self, expression: nodes.Expr) -> None:
        used = {node.name for node in nodes.Output([expression]).find_all(nodes.Filter)}
        settle = "settle_deeply" if used & {"map", "groupby"} else "settle"
        self._wrapped(f"{settle}(", expression, Frame(nodes.EvalContext(SANDBOX)))

    def finish(self) -> tuple[Callable[..., Any], tuple[Reference, ...]]:
        reads = tuple(Reference(*key, guarded=key not in self._unguarded) for key in self._slots)
        arguments = ", ".join(f"v{slot}" for slot in self._slots.values())
        function = eval(f"lambda {arguments}: {''.join(self._code)}", {**self._namespace, "reads": reads})
        return limited(function), reads

    def _wrapped(self, before: str, node: nodes.Node, frame: Frame, after: str = ")") -> None:
        self.write(before)
        self.visit(node, frame)
        self.write(after)

    def _key(self, node: nodes.Node | None) -> _Key | None:
        """The reference that this very node is, if it is one."""
        match node:
            case nodes.Name(name=name) if name != "null":
                return name, None
            case (
                nodes.Getattr(node=nodes.Name(name=name), attr=port)
                | nodes.Getitem(node=nodes.Name(name=name), arg=nodes.Const(value=str(port)))
            ) if name not in self._variables and name != "null":
                return name, port
        return None

    def visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> Any:
        if (key := self._key(node)) is None:
            return super().visit(node, *args, **kwargs)
        slot = self._slots.setdefault(key, len(self._slots))
        if not self._guards and key not in self._proven:
            self._unguarded.add(key)
        return self.write(f"(dead(reads[{slot}]) if v{slot} is DEAD else enter(v{slot}))")

    def visit_Name(self, node: nodes.Name, frame: Frame) -> None:
        self.write("None")  # Every name but `null` is a reference.

    def _guarded(self, before: str, node: nodes.Node, frame: Frame, after: str) -> None:
        self._guards += 1
        self._wrapped(before, node, frame, after)
        self._guards -= 1

    def _defined_when(self, test: nodes.Node, outcome: bool) -> Iterator[_Key]:
        """The references that must be alive for a test to have this outcome."""
        match test:
            case nodes.Not(node=inner):
                yield from self._defined_when(inner, not outcome)
            case nodes.And() | nodes.Or() if isinstance(test, nodes.And) == outcome:
                yield from self._defined_when(test.left, outcome)
                yield from self._defined_when(test.right, outcome)
            case nodes.Test(name=name, node=operand) if name == ("defined" if outcome else "undefined"):
                while self._key(operand) is None and isinstance(operand, nodes.Getattr | nodes.Getitem):
                    operand = operand.node
                if key := self._key(operand):
                    yield key

    @contextmanager
    def _knowing(self, test: nodes.Node, outcome: bool) -> Iterator[None]:
        before = self._proven
        self._proven = before.union(self._defined_when(test, outcome))
        yield
        self._proven = before

    def visit_And(self, node: nodes.BinExpr, frame: Frame) -> None:
        self._wrapped("(", node.left, frame, " and ")
        with self._knowing(node.left, True):
            self._wrapped("", node.right, frame)

    def visit_Or(self, node: nodes.BinExpr, frame: Frame) -> None:
        self._wrapped("(", node.left, frame, " or ")
        with self._knowing(node.left, False):
            self._wrapped("", node.right, frame)

    def visit_CondExpr(self, node: nodes.CondExpr, frame: Frame) -> None:
        with self._knowing(node.test, True):
            self._wrapped("(", node.expr1, frame, " if ")
        self.visit(node.test, frame)
        with self._knowing(node.test, False):
            self._wrapped(" else ", node.expr2 or nodes.Const(None), frame)

    def _declare(self, kind: str, name: str, known: dict[str, Any], names: dict[str, str]) -> None:
        if name not in known:
            raise ExpressionError(f"there is no {kind} '{name}'. {suggest(name, known)}")
        names[name] = f"{kind}_{name}"
        self._namespace[names[name]] = known[name]

    def visit_Filter(self, node: nodes.Filter, frame: Frame) -> None:
        if node.name not in ("default", "d") or node.node is None:
            self._declare("filter", node.name, SANDBOX.filters, self.filters)
            super().visit_Filter(node, frame)
            return
        given = dict(zip(("default_value", "boolean", "extra"), node.args, strict=False))
        given.update((keyword.key, keyword.value) for keyword in node.kwargs)  # type: ignore[misc]
        if node.dyn_args or node.dyn_kwargs or given.keys() - {"default_value", "boolean"}:
            raise ExpressionError("default() takes a value, and optionally `true` to replace empty ones too.")
        self._guarded("default(lambda: ", node.node, frame, ", ")
        self._wrapped("lambda: ", given.get("default_value", nodes.Const("")), frame, ", ")
        self._wrapped("", given.get("boolean", nodes.Const(False)), frame)

    def visit_Test(self, node: nodes.Test, frame: Frame) -> None:
        self._declare("test", node.name, SANDBOX.tests, self.tests)
        if node.name in ("defined", "undefined"):
            self._guarded(f"{self.tests[node.name]}(attempt(lambda: ", node.node, frame, "))")
        else:
            super().visit_Test(node, frame)

    def visit_Call(self, node: nodes.Call, frame: Frame, forward_caller: bool = False) -> None:
        match node.node:
            case nodes.Getattr(node=owner, attr=method):
                self._wrapped("environment.call_method(", owner, frame, f", {method!r}")
            case nodes.Name(name=name) if name in FUNCTIONS:
                self.write(f"{name}(*()")
            case nodes.Name(name=name):
                as_filter = _FUNCTION_FILTERS.get(name, name)
                fix = f"Write `value | {as_filter}`." if as_filter in SANDBOX.filters else "Use a task."
                raise ExpressionError(f"there is no function {name}(). {fix}")
            case _:
                raise ExpressionError("only methods, range() and dict() can be called. Use a task.")
        self.signature(node, frame)
        self.write(")")

    def visit_Keyword(self, node: nodes.Keyword, frame: Frame) -> None:
        self._wrapped(f"{node.key}=settle(", node.value, frame)

    def _each(self, before: str, items: Iterable[nodes.Expr], frame: Frame) -> None:
        for item in items:
            self._wrapped(before, item, frame, "), ")

    def visit_List(self, node: nodes.List, frame: Frame) -> None:
        self.write("[")
        self._each("item(", node.items, frame)
        self.write("]")

    def visit_Tuple(self, node: nodes.Tuple, frame: Frame) -> None:
        self.write("(")
        self._each("item(", node.items, frame)
        self.write(")")

    def visit_Dict(self, node: nodes.Dict, frame: Frame) -> None:
        self.write("{")
        for pair in node.items:
            self._wrapped("", pair.key, frame, ": ")
            self._each("item(", [pair.value], frame)
        self.write("}")

    def visit_Concat(self, node: nodes.Concat, frame: Frame) -> None:
        self.write("''.join((")
        self._each("as_text(", node.nodes, frame)
        self.write("))")
