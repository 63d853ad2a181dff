"""Get a parcel from the run's owner to a Dask worker, and fit it to that worker's machine."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from dagy.executors.dask.sources import Sources, are_here, write_mirror
from dagy.executors.process.parcel import Imports, Parcel
from dagy.executors.protocol import Call, ExecutorError, RunFacts
from dagy.fingerprints.user_code import is_user_path
from dagy.store.database import StoreError
from dagy.values.codec import Blobs

_PROBE = b"Dask workers read this to show that they share the blob store.\n"


@dataclass(frozen=True)
class Probe:
    """A blob that only an owner writes. A worker that cannot read it would write where nobody looks."""

    blobs: Blobs
    digest: str

    def check(self, worker: str) -> None:
        try:
            self.blobs.get(self.digest)
        except StoreError as error:
            raise ExecutorError(
                f"The Dask worker {worker} does not share this run's blob store. Set DAGY_BLOBS to an s3:// "
                f"URL, or to a folder that every worker has at the same path. The worker said: {error}"
            ) from None


@lru_cache(maxsize=32)
def probe_for(run: RunFacts) -> Probe:
    return Probe(run.codec.blobs, run.codec.blobs.put(_PROBE))


@dataclass(frozen=True)
class Delivery:
    """A parcel for a cluster that may be on other machines."""

    parcel: Parcel
    probe: Probe
    digest: str  # of the sources
    sources: Mapping[str, bytes] | None  # None if the worker has them


def pack(call: Call, parcel: Parcel, known: Collection[str]) -> Delivery:
    """`known` holds the digests of the sources that the worker has."""
    sources = _sources(call.run, parcel.imports)
    sources.mention([parcel.code, *map(str.encode, code_settings(call))])
    files = None if sources.digest in known else dict(sources.files)
    # The owner's environment may hold credentials that are not the cluster's business.
    return Delivery(replace(parcel, environment={}), probe_for(call.run), sources.digest, files)


def code_settings(call: Call) -> tuple[str, ...]:
    """Inline code and import paths name modules too."""
    settings = [call.config.get(name) for name in ("code", "import_path")]
    return tuple(str(call.run.codec.decode(setting)) for setting in settings if isinstance(setting, bytes))


@lru_cache(maxsize=8)
def _sources(run: RunFacts, imports: Imports) -> Sources:
    """Read anew for each run."""
    return Sources(imports)


def fit(delivery: Delivery, sources: Mapping[str, bytes], scratch: Path) -> Parcel:
    """The parcel with this worker's environment and libraries, and the owner's own modules in front."""
    parcel, mirror = delivery.parcel, ""
    if not are_here(sources):
        mirror = str(scratch / "dagy-sources" / delivery.digest)
        write_mirror(sources, Path(mirror))
    theirs = [mirror + entry for entry in parcel.imports.path if is_user_path(entry)]
    snapshot = parcel.imports.snapshot and Path(f"{mirror}{parcel.imports.snapshot}")
    imports = Imports((*theirs, *map(os.path.abspath, sys.path)), parcel.imports.folders, mirror, snapshot)
    cwd = parcel.cwd if os.path.isdir(parcel.cwd) else os.getcwd()
    return replace(parcel, imports=imports, cwd=cwd, environment=dict(os.environ))
