"""Immutable versions of a flow, of which one in each environment is active and has its triggers in force."""

import hashlib
import json
import os
import time
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any

from dagy.runs.deployments.programs import Program
from dagy.runs.deployments.snapshots import Snapshot, take_snapshot
from dagy.runs.errors import Conflict, NotFound
from dagy.runs.triggers.registering import register_triggers
from dagy.spec.importing.frozen import Index
from dagy.store.database import repeatable
from dagy.store.run_meta import DEFAULT_ENVIRONMENT
from dagy.store.store import Store
from dagy.store.tables.deployments import DeploymentRow


class Deployments:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._table = store.deployments
        self.program = lru_cache(maxsize=256)(self._read_program)

    def deploy(
        self, org: str, program: Program, code: Index, environment: str | None, version: str | None, by: str
    ) -> tuple[DeploymentRow, bool]:
        """Gives the active deployment, and whether it is new: the same content again adds no version."""
        snapshot = take_snapshot(code) if code.files else None
        environment = environment or program.spec.environment or DEFAULT_ENVIRONMENT
        return self._add(org, program, snapshot, environment, version or program.spec.version or None, by)

    @repeatable
    def _add(
        self,
        org: str,
        program: Program,
        snapshot: Snapshot | None,
        environment: str,
        version: str | None,
        by: str,
    ) -> tuple[DeploymentRow, bool]:
        name, digest = program.spec.name, _digest(program, snapshot)
        with self._table.changing():
            everywhere = self._table.find(org=org, flow=name)
            version = version or _next_version(everywhere, digest)
            namesakes = [earlier for earlier in everywhere if earlier.version == version]
            if any(earlier.digest != digest for earlier in namesakes):
                raise Conflict(
                    f"Version {version} of '{name}' is already deployed with other content, and a deployment "
                    "never changes. Give a new version.",
                    field="version",
                )
            # With the digest: servers keep programs by id, and a pruned version's name can be used again.
            facts = json.dumps([org, name, environment, version, digest])
            identity = hashlib.sha256(facts.encode()).hexdigest()[:16]
            is_new = all(earlier.id != identity for earlier in namesakes)
            if is_new:
                deployed = DeploymentRow(
                    identity, org, name, environment, version, digest, 0, time.time(), by
                )
                self._insert(deployed, program, snapshot)
            return self.activate(self.get(org, name, identity)), is_new

    def _insert(self, deployed: DeploymentRow, program: Program, snapshot: Snapshot | None) -> None:
        frozen = Program.model_validate(program.model_dump())
        frozen.origin.deployment, frozen.origin.version = deployed.id, deployed.version
        if snapshot is not None:
            frozen.origin.snapshot = snapshot.digest
            frozen.files = [_from(program.spec.folder, file) for file in snapshot.index.files]
            frozen.live_files = [_from(program.spec.folder, file) for file in snapshot.index.live]
            self._table.add_snapshot(snapshot.digest, snapshot.archive)
        self._table.add(deployed, frozen.model_dump_json().encode(), seal=bool(frozen.secrets))

    def activate(self, deployed: DeploymentRow) -> DeploymentRow:
        org, flow, environment = deployed.org, deployed.flow, deployed.environment
        with self._table.changing():
            self.get(org, flow, deployed.id)  # It may have been pruned since it was read.
            self._table.set_active(org, flow, environment, deployed.id)
            register_triggers(
                self._store, org, environment, deployed.id, self._read_program(deployed.id).spec
            )
        return deployed._replace(active=1)

    def withdraw(self, org: str, flow: str, environment: str) -> None:
        """Leave the environment with no active version. Its history stays."""
        with self._table.changing():
            self.active(org, flow, environment)
            self._table.set_active(org, flow, environment, None)
            self._store.triggers.replace(org, flow, environment, [])

    def get(self, org: str, flow: str, identity: str) -> DeploymentRow:
        for deployed in self._table.find(org=org, flow=flow, id=identity):
            return deployed
        raise NotFound(f"Flow '{flow}' has no deployment '{identity}'.", field="id")

    def active(self, org: str, flow: str, environment: str) -> DeploymentRow:
        for deployed in self._table.find(org=org, flow=flow, environment=environment, active=1):
            return deployed
        message = f"Flow '{flow}' is not deployed in '{environment}'. Deploy it there first."
        raise NotFound(message, field="environment")

    def _read_program(self, identity: str) -> Program:
        return Program.model_validate_json(self._table.program(identity))


def _digest(program: Program, snapshot: Snapshot | None) -> str:
    flow: dict[str, Any] = json.loads(program.record)
    flow.pop("ui", None)  # Moving a node on the canvas makes no new version.
    content = [flow, asdict(program.origin), snapshot and snapshot.digest]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def _next_version(earlier: list[DeploymentRow], digest: str) -> str:
    """The same content keeps its version in every environment."""
    if same := next((deployed for deployed in earlier if deployed.digest == digest), None):
        return same.version
    numbers = [int(deployed.version) for deployed in earlier if deployed.version.isdecimal()]
    return str(max(numbers, default=0) + 1)


def _from(folder: Path, file: str) -> str:
    return Path(os.path.relpath(file, folder)).as_posix()
