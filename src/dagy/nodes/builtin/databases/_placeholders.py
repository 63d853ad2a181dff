"""Find :name in a query, outside its texts, quoted names and comments, and spell it as a client wants."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from dagy.nodes import PermanentError

_COMMON = r"""--[^\n]*|/\*.*?\*/|`[^`]*`|::"""
_STANDARD = r"""(?<!\w)[eE]'(?:[^'\\]|\\.|'')*'|'[^']*'|"[^"]*"|(?<!\w)\$(?P<tag>\w*)\$.*?\$(?P=tag)\$"""
_MYSQL = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|#[^\n]*"""
_PLACEHOLDER = r"(?P<among>\b(?P<negated>NOT\s+)?IN\s*)?(?<![\w\]]):(?P<name>[^\W\d]\w*)"


def _pieces(query: str, params: Mapping[str, Any], quoted: str) -> Iterator[tuple[str, re.Match[str] | None]]:
    """Each placeholder with the text before it, and then the text that is left."""
    start = 0
    for found in re.finditer(f"{_COMMON}|{quoted}|{_PLACEHOLDER}", query, re.DOTALL | re.IGNORECASE):
        if found["name"]:
            if found["name"] not in params:
                raise PermanentError(f"The query has :{found['name']}, which 'params' lacks. Add it there.")
            yield query[start : found.start()], found
            start = found.end()
    if params and not start and re.search(r"%\(|%s|\?", query):
        raise PermanentError(f"The query uses none of 'params'. Write each as :name, as in :{min(params)}.")
    yield query[start:], None


def without_semicolon(query: str) -> str:
    """So that it can stand in brackets."""
    return re.sub(
        rf"({_COMMON}|{_STANDARD})|;[\s;]*(--[^\n]*\n\s*)*(--[^\n]*)?\Z", r"\1", query, flags=re.DOTALL
    )


def for_psycopg(query: str, params: Mapping[str, Any]) -> str:
    written = ""
    for text, found in _pieces(query, params, _STANDARD):
        written += text.replace("%", "%%") if params else text
        if found:
            value = f"%({found['name']})s"
            written += f"{'<> ALL' if found['negated'] else '= ANY'}({value})" if found["among"] else value
    return written


def for_sqlalchemy(query: str, params: Mapping[str, Any], is_mysql: bool) -> tuple[str, dict[str, bool]]:
    """Also gives the names that are used, each with whether it stands for a list."""
    written, used = "", {}
    for text, found in _pieces(query, params, _MYSQL if is_mysql else _STANDARD):
        written += text.replace(":", "\\:")
        if found:
            written += f"{found['among'] or ''} :{found['name']} "
            used[found["name"]] = bool(found["among"])
    return written, used
