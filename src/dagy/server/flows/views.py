"""What the API says of a flow: its file, its deployments and its last run together."""

import time
from typing import Any

from dagy.runs.deployments.programs import masked
from dagy.server.access.tokens import Caller
from dagy.server.file_stamps import stamp
from dagy.server.flows.advice import with_advice
from dagy.server.flows.discretion import as_seen_by
from dagy.server.flows.files import FlowFile
from dagy.server.inspector.answers import source_by_suffix
from dagy.server.models.flows import FlowDetails, FlowSummary
from dagy.server.parts import ServerParts
from dagy.server.run_views.documents import summary
from dagy.server.webhooks import path_of
from dagy.spec.document import to_document
from dagy.store.run_meta import TRIAL


def summaries(server: ServerParts, caller: Caller) -> list[FlowSummary]:
    listed = {
        name: _of_file(server, caller, as_seen_by(caller, flow))
        for name, flow in server.flows.all(caller.org).items()
    }
    for deployed in server.store.deployments.find(org=caller.org, active=1):
        if deployed.flow not in listed:  # Its file is gone, and its triggers still fire.
            program = server.deployments.program(deployed.id)
            outline = masked(to_document(program.spec), program.secrets)
            listed[deployed.flow] = _common(server, caller.org, deployed.flow, outline, {}) | {
                "file": None,
                "source": source_by_suffix(program.source.file or ""),
                "read_only": True,
                "node_count": sum(1 for _ in program.spec.walk()),
                "valid": True,
                "problems": [],
                "modified_at": deployed.created_at,
            }
    return [FlowSummary.model_validate(listed[name]) for name in sorted(listed)]


def details(server: ServerParts, caller: Caller, flow: FlowFile) -> FlowDetails:
    flow = as_seen_by(caller, flow)
    content: dict[str, Any] = {
        "document": flow.report.document,
        "text": flow.text,
        "ports": flow.report.ports,
    }
    latest = next((run.id for run in server.store.runs.latest(org=caller.org, flow=flow.name, limit=1)), None)
    return FlowDetails(**_of_file(server, caller, flow), **content, etag=flow.etag, latest_run_id=latest)


def _of_file(server: ServerParts, caller: Caller, flow: FlowFile) -> dict[str, Any]:
    report, stamped = flow.report, stamp(flow.path)
    return _common(server, caller.org, flow.name, report.outline, report.choices) | {
        "file": flow.path.relative_to(server.settings.folder_of(caller.org)).as_posix(),
        "source": flow.source,
        "read_only": flow.read_only,
        "node_count": report.node_count,
        "valid": report.program is not None,
        "problems": with_advice(server, caller.org, report),
        "modified_at": stamped[1] / 1e9 if stamped else time.time(),
    }


def _common(
    server: ServerParts, org: str, name: str, outline: dict[str, Any], choices: dict[str, list[Any]]
) -> dict[str, Any]:
    hooks = server.store.triggers.find(kind="webhook", org=org, flow=name)
    return {
        "name": name,
        "description": outline.get("description", ""),
        "version": outline.get("version", ""),
        "params": {
            key: {
                "default": None,
                "description": "",
                "required": "default" not in param,
                "choices": choices.get(key, []),
            }
            | param
            for key, param in outline.get("params", {}).items()
        },
        "triggers": [trigger for trigger in outline.get("triggers", []) if isinstance(trigger, dict)],
        "environments": sorted(
            each.environment for each in server.store.deployments.find(org=org, flow=name, active=1)
        ),
        "webhooks": sorted(set(map(path_of, hooks))),
        "last_run": next(
            map(summary, server.store.runs.latest(org=org, flow=name, except_trigger=TRIAL, limit=1)), None
        ),
    }
