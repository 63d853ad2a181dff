"""Read YAML 1.2 or JSON text into a tree that knows where each value is written."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Final, Literal

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from dagy.spec import limits
from dagy.spec.problems import InvalidFlow, Problem
from dagy.values.text import json_fix

_WORDS: Final[dict[str, Any]] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys((".nan", ".NaN", ".NAN"), float("nan")),
    **{f"{sign}.{word}": float(f"{sign}inf") for sign in ("", "+", "-") for word in ("inf", "Inf", "INF")},
}
_NUMBER: Final = re.compile(
    r"(?P<whole>[-+]?[0-9]+)|(?P<based>0o[0-7]+|0x[0-9a-fA-F]+)"
    r"|[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?"
)
_CORE_TAGS: Final = {f"tag:yaml.org,2002:{name}" for name in "str int float bool null map seq".split()}  # noqa: SIM905
_JSON_TOKEN: Final = re.compile(r'"(?:[^"\\]++|\\.)*+"|[^\s,:\[\]{}"]+|[\[\]{}\n]')
_INDICATOR: Final = re.compile(r"\s*:")
_NO_BREAK_SPACE: Final = "\xa0"
_STRAY_NO_BREAK_SPACE: Final = re.compile(rf"^ *(?:-|[\w-]+:)?{_NO_BREAK_SPACE}", re.MULTILINE)
_LINE_END: Final = re.compile(r"[^\r\n]*")
_UNQUOTED_EXPRESSION: Final = re.compile(r"""(?:[^'"]|'[^']*'|"[^"]*")*?\$\{\{""")


@dataclass(slots=True, eq=False)
class Written:
    """One value, and its span in the text."""

    kind: Literal["scalar", "map", "list", "alias"]
    start: int
    end: int
    line: int
    style: str = ""  # a scalar's quote, `|` or `>`; a collection's opening bracket
    text: str = ""  # a scalar's spelling, without quotes
    value: Any = None  # a scalar's value; an alias's target
    entries: list[Entry] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Entry:
    """A mapping's key and value, or a list's item."""

    key: Written | None
    value: Written
    start: int  # of the key, the dash, or an item in brackets
    opened: int  # just after the colon or the dash

    @property
    def is_merge(self) -> bool:
        return self.key is not None and self.key.text == "<<" and not self.key.style


def resolve(spelling: str) -> Any:
    """What an unquoted scalar means in YAML 1.2. Dates, `NO` and `10:30` are text."""
    if spelling in _WORDS:
        return _WORDS[spelling]
    number = _NUMBER.fullmatch(spelling)
    if number is None:
        return spelling
    if number.lastgroup is None:
        return float(spelling)
    if len(spelling.lstrip("+-")) > limits.MAX_INTEGER_DIGITS:
        raise ValueError(f"a number passes the limit of {limits.MAX_INTEGER_DIGITS:,} digits")
    return int(spelling, 0 if number["based"] else 10)


def line_end(text: str, position: int) -> int:
    match = _LINE_END.match(text, position)
    return match.end() if match else position


def read_tree(text: str, json_only: bool = False) -> tuple[Written, bool]:
    """The text's one document, and whether the text is JSON. Raises InvalidFlow."""
    if text.lstrip().startswith("```"):
        raise _refusal("syntax", "the text is wrapped in a Markdown code fence", "Remove the ``` lines.", 1)
    if json_only or text.lstrip().startswith("{"):
        try:
            json.loads(text, parse_int=str)
        except RecursionError:
            raise _too_deep(None) from None
        except json.JSONDecodeError as error:
            if json_only:
                cause = f"this is not valid JSON: {error.msg} at column {error.colno}"
                raise _refusal("syntax", cause, json_fix(text, error.pos), error.lineno) from None
        else:
            return _assemble(text, _json_values(text)), True
    try:
        return _assemble(text, _yaml_values(text)), False
    except MarkedYAMLError as error:
        raise _yaml_refusal(text, error) from None
    except ReaderError as error:
        cause = f"the text holds the control character U+{error.character:04X}"
        fix = "Remove it, and save the file as UTF-8."
        raise _refusal("syntax", cause, fix, text.count("\n", 0, error.position) + 1) from None


def _assemble(text: str, values: Iterator[Written | int]) -> Written:
    """Build the tree. Each value comes in document order; a position closes the open collection."""
    stack = [Written("list", 0, 0, 1, "[")]
    keys: list[Written | None] = [None]
    for value in values:
        if isinstance(value, int):
            closed = stack.pop()
            keys.pop()
            closed.end = value if closed.style else closed.entries[-1].value.end
            continue
        parent, key = stack[-1], keys[-1]
        if parent.kind == "map" and key is None:
            if value.kind != "scalar":
                fix = "If this is an expression, write ${{ ... }} with its dollar sign."
                raise _refusal("syntax", "a key must be text", fix, value.line)
            if value.text.startswith(_NO_BREAK_SPACE) and not value.style:
                raise _no_break_space(value.line)
            keys[-1] = value
            continue
        parent.entries.append(_entry(text, parent, key, value))
        keys[-1] = None
        if value.kind in ("map", "list"):
            if len(stack) > limits.MAX_NESTING:
                raise _too_deep(value.line)
            stack.append(value)
            keys.append(None)
    if not stack[0].entries:
        return Written("scalar", 0, 0, 1)
    return stack[0].entries[0].value


def _entry(text: str, parent: Written, key: Written | None, value: Written) -> Entry:
    if key is not None:
        colon = _INDICATOR.match(text, key.end)
        start, opened = key.start, colon.end() if colon else key.end
    elif parent.style:
        start = opened = value.start
    else:
        start = text.rfind("-", 0, value.start)
        opened = start + 1
    if value.kind == "scalar" and value.start == value.end:
        value.start = value.end = opened
        value.line = key.line if key else value.line
    return Entry(key, value, start, opened)


def _json_values(text: str) -> Iterator[Written | int]:
    line = 1
    for match in _JSON_TOKEN.finditer(text):
        token, (start, end) = match[0], match.span()
        if token == "\n":
            line += 1
        elif token in ("{", "["):
            yield Written("map" if token == "{" else "list", start, end, line, token)
        elif token in ("}", "]"):
            yield end
        elif token[0] == '"':
            string = json.loads(token) if "\\" in token else token[1:-1]
            yield Written("scalar", start, end, line, '"', string, string)
        else:
            value = float(token) if token[-1] in "Ny" else _resolve_at(token, line)
            yield Written("scalar", start, end, line, "", token, value)


def _yaml_values(text: str) -> Iterator[Written | int]:
    anchors: dict[str, Written] = {}
    documents = 0
    for event in YAML(typ="safe", pure=True).parse(text):
        start, end, line = event.start_mark.index, event.end_mark.index, event.start_mark.line + 1
        if isinstance(event, events.DocumentStartEvent) and (documents := documents + 1) > 1:
            fix = "Remove this `---`, or give each flow its own file."
            raise _refusal("syntax", "a second document starts here", fix, line)
        if isinstance(event, events.CollectionEndEvent):
            yield end
        elif isinstance(event, events.AliasEvent):
            if event.anchor not in anchors:
                fix = "Define it above with &, or quote this value if the * is part of the text."
                raise _refusal("syntax", f"there is no anchor named '{event.anchor}'", fix, line)
            yield Written("alias", start, end, line, value=anchors[event.anchor])
        elif isinstance(event, events.ScalarEvent | events.CollectionStartEvent):
            written = _yaml_value(text, event, Written("scalar", start, end, line))
            if event.anchor:
                anchors[event.anchor] = written
            yield written


def _yaml_value(text: str, event: Any, written: Written) -> Written:
    if event.tag is not None and event.tag not in _CORE_TAGS:
        fix = "Remove it, or quote this value if the ! is part of the text."
        raise _refusal("syntax", f"the tag {event.tag} has no meaning in a flow", fix, written.line)
    if isinstance(event, events.CollectionStartEvent):
        written.kind = "map" if isinstance(event, events.MappingStartEvent) else "list"
        written.style = ("{" if written.kind == "map" else "[") if event.flow_style else ""
        return written
    written.style, written.text = event.style or "", event.value
    if written.style == '"':  # JSON spells a character beyond U+FFFF as two escapes.
        written.text = event.value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    is_text = event.tag.endswith("str") if event.tag else written.style
    written.value = written.text if is_text else _resolve_at(written.text, written.line)
    if written.style in ("|", ">"):
        span = text[written.start : written.end]
        keeps_blank_lines = written.text.endswith("\n\n")
        content = (
            span.rstrip(" ").removesuffix("\n").removesuffix("\r") if keeps_blank_lines else span.rstrip()
        )
        written.end = line_end(text, written.start + len(content))
    return written


def _resolve_at(spelling: str, line: int) -> Any:
    try:
        return resolve(spelling)
    except ValueError as error:
        raise _refusal("limit", str(error), "Quote it to keep it as text.", line) from None


def _yaml_refusal(text: str, error: MarkedYAMLError) -> InvalidFlow:
    mark = error.problem_mark or error.context_mark
    context, problem = error.context or "", error.problem or ""
    if error.context_mark and ("quoted scalar" in context or "simple key" in context):
        mark = error.context_mark
    if stray := _STRAY_NO_BREAK_SPACE.search(text, 0, line_end(text, mark.index)):
        return _no_break_space(text.count("\n", 0, stray.end()) + 1)
    source = text[text.rfind("\n", 0, mark.index) + 1 : line_end(text, mark.index)]
    if _UNQUOTED_EXPRESSION.match(source[:2000]) and ("flow" in context or "not allowed" in problem):
        cause = "YAML reads the brackets or the colon in this expression as its own: quote this value"
        return _refusal("unquoted-expression", cause, 'Write "${{ ... }}", quotes included.', mark.line + 1)
    if "'\\t'" in problem or source.lstrip(" ").startswith("\t"):
        fix = "Replace the tab with spaces."
    elif "flow" in context and error.context_mark:
        fix = f"Close the bracket opened on line {error.context_mark.line + 1}, or quote this value."
    elif "quoted scalar" in context:
        fix = "Close the quote. Inside double quotes, write a backslash twice."
    else:
        fix = "Check the indentation and the colons, and quote a value that holds `: ` or starts with a sign."
    cause = f"this is not valid YAML: {problem or context}"
    return _refusal("syntax", cause, fix, mark.line + 1)


def _no_break_space(line: int) -> InvalidFlow:
    cause = "this line has a no-break space (U+00A0), as text copied from a web page often does"
    return _refusal("syntax", cause, "Replace each with an ordinary space.", line)


def _too_deep(line: int | None) -> InvalidFlow:
    cause = f"values are nested deeper than the limit of {limits.MAX_NESTING}"
    return _refusal("limit", cause, "Move such data to a file that a node reads.", line)


def _refusal(code: str, cause: str, fix: str, line: int | None) -> InvalidFlow:
    return InvalidFlow([Problem(code, cause, fix, line=line)])
