"""The key that each call is recorded under. Its parts are kept apart so that a changed one can be named."""

from typing import Final

CODE: Final = slice(0, 8)
CONFIG: Final = slice(8, 16)
INPUTS: Final = slice(16, 32)  # with the files behind them
CONTENT: Final = slice(0, 32)  # what the cache goes by
ARGUMENTS: Final = slice(32, 40)  # the inputs alone
FUNCTION: Final = slice(40, 44)  # its name, which outlasts an edit
ORDER: Final = slice(44, 48)  # the functions that it comes after
# Only in a rerun:
RENEWAL: Final = slice(48, 54)  # the last `--from` that covered it
SEAT: Final = slice(54, None)  # the path at which it was first made, if that is not its own

NAMELESS: Final = b"none"  # the function of a lambda, a closure or a node class
NO_RENEWAL: Final = bytes(6)


def is_released(key: bytes) -> bool:
    """Release 0.1 wrote the content, and then any renewal."""
    return len(key) < ORDER.stop


def widened(key: bytes) -> bytes:
    """In today's layout. Zeros stand for what the release did not record."""
    return key[CONTENT] + key[INPUTS][:8] + bytes(8) + key[CONTENT.stop :] if is_released(key) else key


def renewal_of(key: bytes) -> bytes:
    return b"" if key[RENEWAL] == NO_RENEWAL else key[RENEWAL]


def seat_of(key: bytes, path: str) -> str:
    return key[SEAT].decode(errors="surrogatepass") or path
