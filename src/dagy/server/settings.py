"""Everything that `dagy serve` can be told."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from dagy.errors import DagyError
from dagy.runs.project_files import OTHER_ORGS_FOLDER
from dagy.store.runs import DEFAULT_ORG


@dataclass(frozen=True, slots=True)
class Settings:
    folder: Path
    host: str = "127.0.0.1"
    port: int = 4000
    store: str | None = None
    allowed_hosts: tuple[str, ...] = ()
    editor_origin: str | None = None
    runners: int = field(default_factory=lambda: min(os.cpu_count() or 1, 4))
    runs_per_runner: int = 32
    max_queued: int = 10_000
    shutdown_seconds: float = 10.0

    def folder_of(self, org: str) -> Path:
        """Where an organisation's flow files are."""
        return self.folder if org == DEFAULT_ORG else self.folder / OTHER_ORGS_FOLDER / org


def host_name(written: str) -> str:
    """The name in `dagy.example.com`, with or without a scheme or a port."""
    return _parts(written, "--allow-host", "dagy.example.com")[1]


def origin_of(written: str) -> str:
    """A URL as a browser gives it in `Origin`."""
    scheme, host, port = _parts(written, "--editor-origin", "http://localhost:3000")
    is_usual = port in (None, 443 if scheme == "https" else 80)
    return f"{scheme}://{f'[{host}]' if ':' in host else host}{'' if is_usual else f':{port}'}"


def _parts(written: str, option: str, example: str) -> tuple[str, str, int | None]:
    with suppress(ValueError):
        url = urlsplit(written if "://" in written else f"http://{written}")
        if url.scheme in ("http", "https") and url.hostname and "*" not in url.hostname:
            return url.scheme, url.hostname, url.port
    raise DagyError(f"{option} cannot be {written!r}. Give one address, such as {example}.")
