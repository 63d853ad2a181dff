"""The things besides its code and arguments that a result rests on, and how each is digested."""

import ast
import glob
import io
import os
import re
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b
from pathlib import Path
from typing import Final, NamedTuple

import msgpack

from dagy.fingerprints.user_code import is_user_path
from dagy.values.files import NOT_DATA, file_digest

# The name of each of these is a path.
FILE: Final = "file"
FOLDER: Final = "folder"  # by the names in it
PATTERN: Final = "pattern"  # by the names that match
SCRIPT: Final = "script"  # a file that counts without its comments
PRODUCT: Final = "product"  # a file that the attempt wrote and returned
PRESENT: Final = "present"  # a returned path that only has to be there
TREE: Final = "tree"  # a pattern, by the names and the content of the files that match
EXISTS: Final = "exists"  # whether it is a file, a folder or not there
SIZE: Final = "size"
MODIFIED: Final = "modified"  # its size and time
DATABASE: Final = "database"  # by size and time: closing its file would drop this process's locks on it
DATABASE_LEFT: Final = "database left"  # not a use: one that the attempt wrote, as it left it
STATUS_KINDS: Final = frozenset({EXISTS, SIZE, MODIFIED})
PATH_KINDS: Final = STATUS_KINDS | {FILE, FOLDER, PATTERN, SCRIPT, PRODUCT, PRESENT, TREE, DATABASE}
WITH_HIDDEN: Final = "./"  # starts a pattern in which a star also matches names with a dot first

VARIABLE: Final = "variable"
VARIABLES: Final = "variables"  # all whose names start so
PARAMETER: Final = "parameter"
STATE: Final = "state"  # a key of the flow's state
STATE_WRITE: Final = "state write"  # not a use: named by when it was made and its key, it holds the value
LOGICAL_TIME: Final = "logical time"
ENVIRONMENT: Final = "environment"  # the run's, such as prod
CLASS: Final = "class"  # of a value that the attempt was given, as `module:name`
MODULE: Final = "module"  # a file that was imported by a name made at run time
REMEMBERED: Final = "remembered"  # what a function read before the attempt: see `memories.py`
NAMED: Final = "named"  # a part of some code, kept only to say which has changed
UNKNOWN: Final = "unknown"  # its name says what cannot be vouched for

_CREDENTIAL = re.compile(
    r"SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIAL|(API|ACCESS|PRIVATE)_?KEY|(^|_)(TOKEN|PASS|PWD|PAT|AUTH)(_\d+)?$"
    r"|(?<!SORT)(?<!PRIMARY)(?<!PARTITION)(?<!GROUP)(?<!JOIN)_KEY$|^TOKEN_(?!LIMIT|BUDGET|COUNT)",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(rb"(://[^/:@\s]*:)[^/\s]*@")
_DEVICES = ("/proc/", "/sys/", "/dev/")
_SYSTEM = ("/etc/", "/usr/", "/lib", "/bin/", "/sbin/", "/run/", "/var/run/", "/System/", "/Library/")
_FLAGS = frozenset({"", "0", "1", "true", "false", "yes", "no", "on", "off", "none"})
_LARGE_FILE = 256 << 20


class Use(NamedTuple):
    kind: str
    name: str
    digest: bytes


def pack_uses(uses: Iterable[Use]) -> bytes:
    """Two such can be joined end to end."""
    return b"".join([msgpack.packb(use, unicode_errors="surrogatepass") for use in uses])


def unpack_uses(data: bytes) -> list[Use]:
    return (
        [Use(*use) for use in msgpack.Unpacker(io.BytesIO(data), unicode_errors="surrogatepass")]
        if data
        else []
    )


def short_digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=8).digest()


def parameter_digest(parameters: Mapping[str, bytes], name: str) -> bytes:
    """`*` stands for the list of their names."""
    if name == "*":
        return _names(parameters)
    return short_digest(parameters[name]) if name in parameters else b""


def value_digest(encoded: bytes | None) -> bytes:
    return b"" if encoded is None else short_digest(encoded)


@lru_cache(maxsize=1024)
def _names_credential(variable: str) -> bool:
    return variable != "PWD" and _CREDENTIAL.search(variable) is not None


def is_credential(variable: str, value: str) -> bool:
    """`USE_AUTH=false` is a setting, whatever its name."""
    return _names_credential(variable) and value.lower() not in _FLAGS


def digest_of(kind: str, name: str) -> bytes:
    """How a path or an environment variable stands now. What is not there gives nothing."""
    if kind == VARIABLE:
        return _variable(name)
    if kind == VARIABLES:
        names = sorted(other for other in os.environ if other.upper().startswith(name.upper()))
        return short_digest(b"".join(os.fsencode(other) + _variable(other) for other in names))
    if kind == PATTERN:
        root, _, pattern = name.rpartition("\0")
        return _names(_matches(root, pattern))
    if kind == TREE:
        return _tree(*name.split("\0"))
    if kind == DATABASE:
        logs = [f"{name}{end}" for end in ("-wal", ".wal") if _size(f"{name}{end}")]
        return b"".join(digest_of(MODIFIED, file) for file in (name, *logs))
    try:
        status = os.stat(name)
        if kind in STATUS_KINDS and stat.S_ISDIR(status.st_mode):
            return b"/"
        if kind == SIZE:
            return b"%d" % status.st_size
        if kind in (PRESENT, EXISTS) or (kind != FOLDER and not stat.S_ISREG(status.st_mode)):
            return b"+"
        if kind == FOLDER:
            return _names(set(os.listdir(name)) - NOT_DATA)
    except (OSError, ValueError):
        return b""
    if kind == SCRIPT:
        return short_digest(script_text(name).encode())
    if kind == MODIFIED or status.st_size > _LARGE_FILE:  # the attempt may have read only a little of it
        return short_digest(b"%d %d" % (status.st_size, status.st_mtime_ns))
    return file_digest(name)[:8]


def search_name(root: str | None, pattern: str) -> str:
    """Of a `PATTERN` or a `TREE`: the last folder that has no wildcard, and the rest."""
    head, tail = os.path.split(pattern)
    while re.search(r"[*?[]", head):
        head, part = os.path.split(head)
        tail = os.path.join(part, tail)
    return f"{os.path.abspath(os.path.join(root or '', head))}\0{tail}"


def _matches(root: str, pattern: str) -> list[str]:
    names = glob.glob(pattern, root_dir=root, recursive=True, include_hidden=pattern.startswith(WITH_HIDDEN))
    return [name for name in names if NOT_DATA.isdisjoint(name.split(os.sep))]


def _tree(root: str, pattern: str) -> bytes:
    files = {name: os.path.join(root, name) for name in _matches(root, pattern)}
    kind = FILE if sum(map(_size, files.values())) <= _LARGE_FILE else MODIFIED
    return _names(f"{name} {digest_of(kind, file).hex()}" for name, file in files.items())


def _size(file: str) -> int:
    with suppress(OSError, ValueError):
        return os.stat(file).st_size
    return 0


def script_text(file: str) -> str:
    """Without its comments, where they can be told for sure."""
    text = ""
    with suppress(OSError, SyntaxError, ValueError):
        text = Path(file).read_text(errors="backslashreplace")
        if file.endswith(".py"):
            return ast.dump(ast.parse(text))
    return text if "<<" in text else re.sub(r"(?m)^[ \t]*(#(?!!).*)?\n", "", text + "\n")


def is_data(path: str, asked_by_user: bool = False) -> bool:
    """False for what belongs to the system or to a library, such as certificates and ~/.cache."""
    if path.startswith(_DEVICES) or "/__pycache__" in path or not is_user_path(path):
        return False
    if asked_by_user or "/.dagy/" in path:  # where deployments are kept
        return True
    here = os.path.join(os.getcwd(), "")
    if path.startswith(here) and here not in ("/", os.path.expanduser("~/")):
        return True
    return not path.startswith((*_SYSTEM, os.path.expanduser("~/."), os.path.expanduser("~/Library/")))


def _variable(name: str) -> bytes:
    """A credential counts only by being set, so that rotating it repeats nothing and no trace is stored."""
    value = os.environ.get(name)
    if value is None:
        return b""
    return (
        b"+" if is_credential(name, value) else short_digest(_URL_PASSWORD.sub(rb"\1@", os.fsencode(value)))
    )


def _names(names: Iterable[str]) -> bytes:
    return short_digest(b"\0".join(sorted(map(os.fsencode, names))))
