"""Spell document values as YAML or JSON text, in a given file's indentation.

A value is left unquoted only if YAML 1.1 readers take it for text as well.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any, Final

from dagy.spec.literals import TAG

_UNPRINTABLE: Final = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")
_NOT_PLAIN: Final = re.compile(
    r"""^[-+?:,\[\]{}#&*!|>'"%@`<=~\s]|^\.(?!\.?/)|^[0-9](?![0-9]* [*0-9])|:\s|\s#|[:\s]$|[\t\n]"""
    r"|^(?:|y|n|yes|no|on|off|true|false|null)$",
    re.IGNORECASE,
)
_NOT_PLAIN_IN_BRACKETS: Final = re.compile(r"[,\[\]{}:?]")
_FLOATS: Final = {"nan": ".nan", "inf": ".inf", "-inf": "-.inf"}
_ONE_LINE_KEYS: Final = ({"x", "y", "width", "height", "zoom"}, {"type", "default"}, {TAG, "value"})
_ONE_LINE_WIDTH: Final = 80
_LONGEST_SIMPLE_KEY: Final = 1000


@dataclass(frozen=True, slots=True)
class Indentation:
    """How a file indents."""

    step: str = "  "
    dash: str = "  "  # between a key's indentation and its list's dashes


def _quoted(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", json.dumps(text, ensure_ascii=False))


def json_text(value: Any, margin: str = "", step: str | None = None) -> str:
    """JSON whose later lines start with `margin`; on one line without `step`."""
    if isinstance(value, str):
        return _quoted(value)
    if not isinstance(value, dict | list) or not value:
        return json.dumps(value)
    step = None if _fits_one_line(value) else step
    inner = margin + (step or "")
    if isinstance(value, dict):
        ends, parts = "{}", [f"{_quoted(key)}: {json_text(item, inner, step)}" for key, item in value.items()]
    else:
        ends, parts = "[]", [json_text(item, inner, step) for item in value]
    if step is None:
        return ends[0] + ", ".join(parts) + ends[1]
    return f"{ends[0]}\n{inner}" + f",\n{inner}".join(parts) + f"\n{margin}{ends[1]}"


def inline(value: Any, in_brackets: bool = False, quote: str = "") -> str:
    """YAML on one line. `quote` is the mark to use for text, if it will do."""
    if isinstance(value, str):
        return _text(value, in_brackets, quote)
    if isinstance(value, list):
        return f"[{', '.join(inline(item, True) for item in value)}]"
    if isinstance(value, dict):
        if _is_float(value):
            return _FLOATS[value["value"]]
        return (
            f"{{{', '.join(f'{key_text(key, True)}: {inline(item, True)}' for key, item in value.items())}}}"
        )
    spelt = json.dumps(value)
    return spelt.replace("e", ".0e") if isinstance(value, float) and "." not in spelt else spelt


def key_text(key: str, in_brackets: bool = False) -> str:
    spelt = key if key in ("y", "n") else _text(key, in_brackets, "")
    return f"? {spelt} " if in_brackets and len(spelt) > _LONGEST_SIMPLE_KEY else spelt


def after_key(value: Any, margin: str, indentation: Indentation) -> str:
    """What follows the colon of a key that starts at `margin`."""
    if isinstance(value, str) and _suits_block(value):
        inner = margin + indentation.step
        lines = [inner + line if line else "" for line in value.removesuffix("\n").split("\n")]
        return "\n".join([" |" if value.endswith("\n") else " |-", *lines])
    if not isinstance(value, dict | list) or _fits_one_line(value):
        return f" {inline(value)}"
    inner = margin + (indentation.step if isinstance(value, dict) else indentation.dash)
    return f"\n{inner}{block(value, inner, indentation)}"


def after_dash(value: Any, margin: str, indentation: Indentation) -> str:
    """What follows a dash that stands at `margin`."""
    if isinstance(value, dict | list) and not _fits_one_line(value):
        return f" {block(value, margin + '  ', indentation)}"
    return after_key(value, margin, indentation)


def block(value: dict[str, Any] | list[Any], margin: str, indentation: Indentation) -> str:
    """A collection, one entry a line. The first line starts where the caller is; the rest at `margin`."""
    if isinstance(value, list):
        return f"\n{margin}".join(f"-{after_dash(item, margin, indentation)}" for item in value)
    return f"\n{margin}".join(
        f"{key_text(key)}:{after_key(item, margin, indentation)}" for key, item in value.items()
    )


def _text(text: str, in_brackets: bool, quote: str) -> str:
    if _UNPRINTABLE.search(text) or "\n" in text or "\t" in text or quote == '"':
        return _quoted(text)
    if not (quote or _NOT_PLAIN.search(text) or (in_brackets and _NOT_PLAIN_IN_BRACKETS.search(text))):
        return text
    if quote or (('"' in text or "\\" in text) and "'" not in text):
        return "'" + text.replace("'", "''") + "'"
    return _quoted(text)


def _suits_block(text: str) -> bool:
    body = text.removesuffix("\n")
    is_ragged = not body or body[0].isspace() or not body.rpartition("\n")[2].strip()
    return "\n" in text and not is_ragged and not _UNPRINTABLE.search(text)


def _is_float(mapping: dict[str, Any]) -> bool:
    return mapping.get(TAG) == "float" and len(mapping) == 2 and str(mapping.get("value")) in _FLOATS


def _fits_one_line(value: dict[str, Any] | list[Any]) -> bool:
    if isinstance(value, dict):
        if any(len(key) > 100 and len(key_text(key)) > _LONGEST_SIMPLE_KEY for key in value):
            return True  # YAML can spell so long a key only with `?`.
        if not any(value.keys() <= keys for keys in _ONE_LINE_KEYS):
            return False
    items = value.values() if isinstance(value, dict) else value
    if any(isinstance(item, dict | list) or "${{" in str(item) or "\n" in str(item) for item in items):
        return False
    is_position = isinstance(value, dict) and "x" in value
    return is_position or sum(len(str(item)) + 2 for item in items) <= _ONE_LINE_WIDTH
