"""A store as a whole, and opening one from its address."""

from __future__ import annotations

import os
import time
import weakref
from pathlib import Path

from dagy.forks import ForkSafeLock
from dagy.store import lease_keeper, owners
from dagy.store.blobs import BlobStore, FolderBlobs
from dagy.store.database import Database, StoreError, migrate, repeatable
from dagy.store.folders import home, make_private
from dagy.store.run_blobs import RunBlobs
from dagy.store.runs import lease_seconds
from dagy.store.sqlite import SqliteDatabase
from dagy.store.tables.cache import Cache
from dagy.store.tables.custom_nodes import CustomNodeTable
from dagy.store.tables.deadlines import DeadlineTable
from dagy.store.tables.deployments import DeploymentTable
from dagy.store.tables.journal_rows import split_long_rows
from dagy.store.tables.limits import LimitTable
from dagy.store.tables.queue import RunQueue
from dagy.store.tables.run_table import RunTable
from dagy.store.tables.secrets import KeySource, Secrets
from dagy.store.tables.state import StateTable
from dagy.store.tables.stragglers import StragglerTable
from dagy.store.tables.tokens import TokenTable
from dagy.store.tables.triggers import TriggerTable
from dagy.values.codec import CODEC_VERSION, Codec
from dagy.values.secrecy import Cipher, Masker

MEMORY = ":memory:"
_DEFAULT_FILE = "dagy.db"
_KEPT_OPEN = 8
_OUTAGE_SECONDS = 30  # longer than a run takes to stop its work after one


class Store:
    def __init__(self, address: str, *, sync: bool = False) -> None:
        self.address = address
        """What another process passes to `open_store`. It may hold a password."""
        self.database, self.folder, place = _connect(address, sync)
        migrate(self.database, place, {5: split_long_rows})
        self._check_value_format(place)
        # The id names this store's part of a blob folder, so that pruning it cannot harm another store's.
        self.blobs = _open_blobs(self.folder, self._setting("id", os.urandom(6).hex()), sync)
        self.cipher = Cipher(KeySource(self.folder / "key"))
        self.transaction, self.sync = self.database.transaction, self.database.sync
        self.runs = RunTable(self.database)
        self.queue = RunQueue(self.database, self.runs)
        self.stragglers = StragglerTable(self.database)
        self.limits = LimitTable(self.database)
        self.state = StateTable(self.database)
        self.triggers = TriggerTable(self.database)
        self.deadlines = DeadlineTable(self.database)
        self.deployments = DeploymentTable(self.database, self.cipher)
        self.tokens = TokenTable(self.database)
        self.custom_nodes = CustomNodeTable(self.database)
        self.cache = Cache(self.database)
        self.secrets = Secrets(self.database, self.cipher)
        self.name = address
        """For `store_named`."""
        if address == MEMORY:
            self.name += str(self.folder)
            _named[self.name] = self
            weakref.finalize(self, _remove, self.folder, os.getpid())

    def keep_leases(self) -> None:
        """Call it with a claim held, before running any of the user's code."""
        if self.address != MEMORY:
            lease_keeper.watch(self.address, owners.this_process(), lease_seconds(), owners.held)

    def was_away(self, error: BaseException) -> bool:
        """Whether an error may come of an outage, which is no fault of the run that met it."""
        return isinstance(error, StoreError) and time.monotonic() - self.database.failed_at < _OUTAGE_SECONDS

    def codec(self) -> Codec:
        """A codec for one run: its masker learns that run's secrets."""
        return Codec(RunBlobs(self.blobs), self.cipher, Masker())

    @repeatable
    def _check_value_format(self, place: str) -> None:
        """The store names the newest format that may have been written to it or to its blobs."""
        while (recorded := int(self._setting("value_format", str(CODEC_VERSION)))) < CODEC_VERSION:
            update = "UPDATE settings SET value = ? WHERE name = 'value_format' AND value = ?"
            self.database.execute(update, (str(CODEC_VERSION), str(recorded)))
        if recorded > CODEC_VERSION:
            raise StoreError(
                f"The store at {place} holds values of format {recorded}, and this dagy reads up to "
                f"{CODEC_VERSION}. Upgrade dagy."
            )

    @repeatable
    def _setting(self, name: str, initial: str) -> str:
        select = "SELECT value FROM settings WHERE name = ?"
        while not (found := self.database.query(select, (name,))):
            insert = "INSERT INTO settings (name, value) VALUES (?, ?) ON CONFLICT DO NOTHING"
            self.database.execute(insert, (name, initial))
        return str(found[0][0])


def _connect(address: str, sync: bool) -> tuple[Database, Path, str]:
    """The database, the folder for its key and blobs, and its name in messages."""
    if address == MEMORY:
        import tempfile

        return SqliteDatabase(MEMORY), Path(tempfile.mkdtemp(prefix="dagy-")), MEMORY
    if address.startswith(("postgresql://", "postgres://")):
        try:
            from dagy.store.postgres import PostgresDatabase
        except ImportError:
            raise StoreError(
                "A PostgreSQL store needs psycopg and its pool. Install it: pip install 'dagy[postgres]'"
            ) from None

        make_private(home())
        database = PostgresDatabase(address, sync=sync)
        return database, home(), database.place
    if "://" in address:
        raise StoreError(
            f"A store cannot be at a {address.partition('://')[0]}:// address. "
            f"Give the path of a SQLite file, a postgresql:// URL or {MEMORY}."
        )
    file = Path(address)
    folder = file.parent if file.name == _DEFAULT_FILE else file.with_name(f"{file.name}.files")
    make_private(folder)
    return SqliteDatabase(address, sync=sync), folder, address


def _open_blobs(folder: Path, identity: str, sync: bool) -> BlobStore:
    location = os.environ.get("DAGY_BLOBS")
    if location and location.startswith("s3://"):
        from dagy.store.s3_blobs import S3Blobs

        return S3Blobs(f"{location.rstrip('/')}/{identity}")
    if location and "://" in location:
        raise StoreError(f"DAGY_BLOBS is '{location}'. Give a folder or an s3:// URL.")
    root = Path(location).expanduser().absolute() if location else folder / "blobs"
    return FolderBlobs(root / identity, sync)


def _remove(folder: Path, creator: int) -> None:
    import shutil

    if os.getpid() == creator:
        shutil.rmtree(folder, ignore_errors=True)


StoreAddress = Store | str | os.PathLike[str] | None

_lock = ForkSafeLock()
_open: dict[tuple[object, ...], tuple[Store, int | None]] = {}
_named: weakref.WeakValueDictionary[str, Store] = weakref.WeakValueDictionary()


def store_named(name: str) -> Store:
    """One in memory is beyond the reach of other processes, which get one of their own."""
    if name.startswith(MEMORY):
        return _named.get(name) or open_store(MEMORY)
    return open_store(name)


def open_store(address: StoreAddress = None, *, sync: bool = False) -> Store:
    """The store at `address`, DAGY_STORE or the default place. With `sync`, every write is synced."""
    if isinstance(address, Store):
        return address
    text = os.fspath(address or os.environ.get("DAGY_STORE") or home() / _DEFAULT_FILE)
    is_file = text != MEMORY and "://" not in text
    if is_file:
        text = os.path.abspath(os.path.expanduser(text))
    sync = sync or _wants_full_sync()
    key = (text, sync, os.environ.get("DAGY_BLOBS"), os.getpid(), "://" in text and home())
    with _lock:
        store, inode = _open.pop(key, (None, None))
        if store is None or (is_file and inode != _inode(text)):  # deleted or replaced since
            store = Store(text, sync=sync)
            inode = _inode(text) if is_file else None
        _open[key] = store, inode
        if len(_open) > _KEPT_OPEN:
            del _open[next(old for old in _open if old[0] != MEMORY)]
        return store


def _wants_full_sync() -> bool:
    level = os.environ.get("DAGY_SYNC", "").lower()
    if level not in ("", "normal", "full"):
        raise StoreError(f"DAGY_SYNC is '{level}'. Use `normal` or `full`.")
    return level == "full"


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None
