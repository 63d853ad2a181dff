"""Keep secrets out of sight: mask them in text, and encrypt stored values that hold one."""

import json
import re
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self
from urllib.parse import quote, quote_plus

from dagy.errors import DagyError

MASK = "***"
_SEARCH_WINDOW = 1 << 20
_SHORTEST_LINE = 8  # a shorter one, such as a JSON key file's `}`, would mask ordinary text
_NONE: frozenset[str] = frozenset()


class WrongKey(DagyError):
    """A sealed value does not open with the key at hand."""


class _Spellings(NamedTuple):
    whole: tuple[str, ...]
    lines: tuple[str, ...]

    @classmethod
    def of(cls, secret: str) -> Self:
        whole = _spellings(secret) | _spellings(secret.strip())
        lines = [line.strip() for line in secret.split("\n")] if "\n" in secret else []
        long = {text for line in lines if len(line) >= _SHORTEST_LINE for text in _spellings(line)}
        return cls(tuple(whole), tuple(long - whole))


_groups: dict[str, dict[str, _Spellings]] = {}


class Masker:
    """The secrets that a run has read, in every spelling that code commonly gives them.

    Code can keep a secret from one run to the next, as a cached client does. So what `share` is given is
    known to all of this process's maskers of the same `group`. No method takes a lock.
    """

    listeners: ClassVar[list[Callable[[str], None]]] = []  # hear of a secret before any code can print it

    def __init__(self, group: str | None = None) -> None:
        self._own: dict[str, _Spellings] = {}
        self.join(group)

    def join(self, group: str | None) -> None:
        self.group = group
        self._shared = {} if group is None else _groups.setdefault(group, {})

    def __reduce__(self) -> tuple[Any, ...]:
        return Masker, (self.group,), sorted(self.secrets)

    def __setstate__(self, secrets: list[str]) -> None:
        for secret in secrets:
            self.add(secret)

    @property
    def secrets(self) -> frozenset[str]:
        return frozenset(self._own | self._shared) if self._own or self._shared else _NONE

    def add(self, secret: str) -> None:
        if secret not in self._own and secret.strip():
            for listener in self.listeners:
                listener(secret)
            self._own[secret] = self._shared.get(secret) or _Spellings.of(secret)

    def share(self, secret: str) -> None:
        """Add a secret that is being handed to the user's code."""
        self.add(secret)
        if secret in self._own:
            self._shared[secret] = self._own[secret]

    def mask(self, text: str, *, in_lines: bool = False) -> str:
        """Output that is passed on `in_lines` may hold only a line of a longer secret."""
        if not self._own and not self._shared:
            return text
        spans = []
        for known in (self._own | self._shared).values():
            for spelling in known.whole + known.lines if in_lines else known.whole:
                start = text.find(spelling)
                while start >= 0:
                    spans.append((start, start + len(spelling)))
                    start = text.find(spelling, start + 1)
        if not spans:
            return text
        # Replacing one secret after another would leave the ends of those that overlap.
        pieces, shown_from = [], 0
        for start, end in sorted(spans):
            if start >= shown_from:
                pieces += [text[shown_from:start], MASK]
            shown_from = max(shown_from, end)
        return "".join(pieces) + text[shown_from:]

    def found_in(self, data: bytes | memoryview, encoding: str = "utf-8") -> list[str]:
        """The secrets that `data` holds in any spelling, sorted."""
        needles = [
            (text.encode(encoding, "surrogatepass"), secret)
            for secret, known in (self._own | self._shared).items()
            for text in known.whole
        ]
        if not needles:
            return []
        overlap = max(len(needle) for needle, _ in needles)
        found = set()
        for start in range(0, len(data), _SEARCH_WINDOW):
            window = bytes(data[start : start + _SEARCH_WINDOW + overlap])
            found.update([secret for needle, secret in needles if needle in window])
        return sorted(found)


def _spellings(secret: str) -> set[str]:
    raw = secret.encode(errors="surrogatepass")
    # Libraries differ in what they leave unescaped: nothing, a path's slashes, or all that a URL allows.
    kept = ("", "/", "!'()*", "!$&'()*+,;=", "!$&'()*+,;=:@/?", "!#$%&'()*+,/:;=?@[]")
    in_urls = {quote_plus(raw), *(quote(raw, safe=safe) for safe in kept)}
    as_json = json.dumps(secret)[1:-1]
    return {
        secret,
        *in_urls,
        *(re.sub("%[0-9A-F]{2}", lambda escape: escape[0].lower(), text) for text in in_urls),
        repr(secret)[1:-1],
        repr('"' + secret)[2:-1],
        repr(raw)[2:-1],
        as_json,
        as_json.replace("/", "\\/"),
        json.dumps(secret, ensure_ascii=False)[1:-1],
    }


class Cipher:
    """AES-SIV: authenticated, and deterministic so that equal values still have equal bytes.

    `key` gives 32, 48 or 64 bytes, and is not called until something is sealed or opened.
    """

    def __init__(self, key: Callable[[], bytes]) -> None:
        self._key = key
        self._siv: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Cipher, (self._key,)

    def seal(self, data: bytes | memoryview) -> bytes:
        sealed: bytes = self._algorithm().encrypt(data, None)
        return sealed

    def open(self, sealed: bytes | memoryview) -> bytes:
        from cryptography.exceptions import InvalidTag

        try:
            data: bytes = self._algorithm().decrypt(sealed, None)
        except InvalidTag:
            raise WrongKey(
                "A stored value is encrypted with another key, or is damaged. "
                "Set DAGY_KEY to the key that this store was written with, or restore its key file."
            ) from None
        return data

    def _algorithm(self) -> Any:
        if self._siv is None:
            from cryptography.hazmat.primitives.ciphers.aead import AESSIV

            self._siv = AESSIV(self._key())
        return self._siv
