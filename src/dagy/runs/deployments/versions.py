"""Immutable versions of a flow, of which one in each environment is active and has its triggers armed."""

import hashlib
import json
import os
import re
import time
from dataclasses import asdict, astuple, dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from dagy.runs.deployments.programs import Program, masked
from dagy.runs.deployments.snapshots import Snapshot, take_snapshot
from dagy.runs.triggers.registering import arm_triggers, disarm_triggers
from dagy.server.errors import Refusal
from dagy.server.models.flows import Deployment
from dagy.spec.document import to_document
from dagy.store.database import repeatable
from dagy.store.run_meta import DEFAULT_ENVIRONMENT
from dagy.store.store import Store

LOCK = "deployments"  # one for all flows, which share their snapshots
_COLUMNS = "id, org, flow, environment, version, digest, active, created_at, created_by"


@dataclass(frozen=True, slots=True)
class Deployed:
    id: str
    org: str
    flow: str
    environment: str
    version: str
    digest: str
    active: int
    created_at: float
    created_by: str


class Deployments:
    def __init__(self, store: Store) -> None:
        self._db = store.database
        self._cipher = store.cipher
        self.program = lru_cache(maxsize=256)(self._read_program)

    def deploy(
        self, org: str, program: Program, environment: str | None, version: str | None, by: str
    ) -> tuple[Deployed, bool]:
        """Gives the active deployment, and whether it is new: the same content again adds no version."""
        snapshot = take_snapshot(folders) if (folders := _code_folders(program)) else None
        environment = environment or program.spec.environment or DEFAULT_ENVIRONMENT
        return self._store(org, program, snapshot, environment, version or program.spec.version or None, by)

    @repeatable
    def _store(
        self,
        org: str,
        program: Program,
        snapshot: Snapshot | None,
        environment: str,
        version: str | None,
        by: str,
    ) -> tuple[Deployed, bool]:
        name, digest = program.spec.name, _digest(program, snapshot)
        with self._db.transaction(sync=True, lock=LOCK):
            everywhere = self.select(org, flow=name)
            version = version or _next_version(everywhere, digest)
            namesakes = [earlier for earlier in everywhere if earlier.version == version]
            if any(earlier.digest != digest for earlier in namesakes):
                raise Refusal(
                    409,
                    f"Version {version} of '{name}' is already deployed with other content, and a deployment "
                    "never changes. Give a new version.",
                    field="version",
                )
            # With the digest: servers keep programs by id, and a pruned version's name can be used again.
            facts = json.dumps([org, name, environment, version, digest])
            identity = hashlib.sha256(facts.encode()).hexdigest()[:16]
            is_new = all(earlier.id != identity for earlier in namesakes)
            if is_new:
                deployed = Deployed(identity, org, name, environment, version, digest, 0, time.time(), by)
                self._insert(deployed, program, snapshot)
            return self.activate(self.get(org, name, identity)), is_new

    def _insert(self, deployed: Deployed, program: Program, snapshot: Snapshot | None) -> None:
        frozen = Program.model_validate(program.model_dump())
        frozen.origin.deployment, frozen.origin.version = deployed.id, deployed.version
        if snapshot is not None:
            frozen.origin.snapshot = snapshot.digest
            frozen.files = [_from(program.spec.folder, file) for file in snapshot.files]
            self._db.execute(
                "INSERT INTO snapshots (digest, archive) VALUES (?, ?) ON CONFLICT DO NOTHING",
                (snapshot.digest, snapshot.archive),
            )
        data = frozen.model_dump_json().encode()
        self._db.execute(
            f"INSERT INTO deployments ({_COLUMNS}, sealed, program) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                *astuple(deployed),
                int(bool(frozen.secrets)),
                self._cipher.seal(data) if frozen.secrets else data,
            ),
        )

    def activate(self, deployed: Deployed) -> Deployed:
        org, flow, environment = deployed.org, deployed.flow, deployed.environment
        with self._db.transaction(sync=True, lock=LOCK):
            self.get(org, flow, deployed.id)  # It may have been pruned since it was read.
            self._db.execute(
                "UPDATE deployments SET active = CASE WHEN id = ? THEN 1 ELSE 0 END "
                "WHERE org = ? AND flow = ? AND environment = ?",
                (deployed.id, org, flow, environment),
            )
            arm_triggers(self._db, org, environment, deployed.id, self._read_program(deployed.id).spec)
        return replace(deployed, active=1)

    def withdraw(self, org: str, flow: str, environment: str) -> None:
        """Leave the environment with no active version. Its history stays."""
        with self._db.transaction(sync=True, lock=LOCK):
            active = self.active(org, flow, environment)
            self._db.execute("UPDATE deployments SET active = 0 WHERE id = ?", (active.id,))
            disarm_triggers(self._db, org, flow, environment)

    def select(self, org: str, **columns: str | int | None) -> list[Deployed]:
        """Newest first."""
        wanted = {"org": org} | {name: value for name, value in columns.items() if value is not None}
        condition = " AND ".join(f"{name} = ?" for name in wanted)
        sql = f"SELECT {_COLUMNS} FROM deployments WHERE {condition} ORDER BY created_at DESC"
        return [Deployed(*row) for row in self._db.query(sql, list(wanted.values()))]

    def get(self, org: str, flow: str, identity: str) -> Deployed:
        for deployed in self.select(org, flow=flow, id=identity):
            return deployed
        raise Refusal(404, f"Flow '{flow}' has no deployment '{identity}'.", field="id")

    def active(self, org: str, flow: str, environment: str) -> Deployed:
        for deployed in self.select(org, flow=flow, environment=environment, active=1):
            return deployed
        message = f"Flow '{flow}' is not deployed in '{environment}'. Deploy it there first."
        raise Refusal(404, message, field="environment")

    def describe(self, deployed: Deployed) -> Deployment:
        program = self.program(deployed.id)
        triggers = masked(to_document(program.spec).get("triggers", []), program.secrets)
        return Deployment.model_validate(asdict(deployed) | {"files": program.files, "triggers": triggers})

    def _read_program(self, identity: str) -> Program:
        [(sealed, data)] = self._db.query("SELECT sealed, program FROM deployments WHERE id = ?", (identity,))
        return Program.model_validate_json(bytes(self._cipher.open(data) if sealed else data))


def _code_folders(program: Program) -> set[Path]:
    """The folders from which the flow imports."""
    spec, registered = program.spec, program.origin.node_types
    folders = {spec.folder} if (program.source.file or "").endswith(".py") else set()
    for _, node, flow in spec.walk():
        imports = node.call or node.config.get("import_path")
        words = set(re.findall(r"\w+", str(node.config.get("code", ""))))
        if "import" in words:
            imports = imports or any(file.stem in words for file in flow.folder.glob("*"))
        if imports or (node.type in registered and registered[node.type].get("import_path")):
            folders.add(flow.folder)
        if (file := (node.call or "").rpartition(":")[0]).endswith(".py"):
            folders.add((flow.folder / file).resolve().parent)
    return folders


def _digest(program: Program, snapshot: Snapshot | None) -> str:
    flow: dict[str, Any] = json.loads(program.record)
    flow.pop("ui", None)  # Moving a node on the canvas makes no new version.
    content = [flow, asdict(program.origin), snapshot and snapshot.digest]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def _next_version(earlier: list[Deployed], digest: str) -> str:
    """The same content keeps its version in every environment."""
    if same := next((deployed for deployed in earlier if deployed.digest == digest), None):
        return same.version
    numbers = [int(deployed.version) for deployed in earlier if deployed.version.isdecimal()]
    return str(max(numbers, default=0) + 1)


def _from(folder: Path, file: Path) -> str:
    return Path(os.path.relpath(file, folder)).as_posix()
