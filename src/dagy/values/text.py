"""Users' text: decode its bytes, say what is wrong with its JSON, and cut it to fit a message."""

import codecs
import re

_JSON_FAULTS = (
    (r"```|~~~", "Remove the ``` lines: they are a Markdown code fence."),
    (r"//|/\*|#", "Remove the comment: JSON has none."),
    ("['\u2018\u2019\u201c\u201d]", 'Put text in straight double quotes: "like this".'),
    (r"(True|False|None)\b", "Write true, false and null, in lower case."),
)


def decode_text(data: bytes, encoding: str = "utf-8", errors: str = "strict") -> str:
    """As a browser does it: a byte-order mark decides, and a label such as ISO-8859-1 means what it does on
    the web. Encodings that only Python has, such as cp850, work too. Raises LookupError or UnicodeError."""
    import webencodings

    known = webencodings.lookup(encoding) or webencodings.lookup(codecs.lookup(encoding).name)
    if known is None or known.name == "replacement":
        return data.decode(encoding, errors).removeprefix("\ufeff")
    return str(webencodings.decode(data, known, errors)[0])


def editable_text(data: bytes) -> str:
    """Any file as text to show and save again. It is saved as UTF-8, whose mark it keeps."""
    return "\ufeff" * data.startswith(codecs.BOM_UTF8) + decode_text(data, errors="replace")


def json_fix(text: str, position: int) -> str:
    """What to do about the fault at which a JSON parser stopped."""
    for pattern, fix in _JSON_FAULTS:
        if re.compile(pattern).match(text, position):
            return fix
    # Python points at the bracket, and from 3.13 on at the comma.
    comma = text.rfind(",", 0, position + 1)
    if (found := re.compile(r",\s*[\]}]").match(text, max(comma, 0))) and found.end() > position:
        return "Remove the comma before the closing bracket: JSON has no trailing comma."
    if "```" in text:
        return "Keep only the JSON inside the Markdown code fence."
    return "Look there for a missing or extra comma, quote or bracket."


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def first_few(names: list[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
