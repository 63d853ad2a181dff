"""What those who may not edit a flow see of its file: all but the credentials written into it."""

import re
from dataclasses import replace
from typing import Any, Final

from dagy.runs.deployments.programs import masked
from dagy.server.access.tokens import Caller
from dagy.server.flows.files import FlowFile

_COMMENTED_OUT: Final = re.compile(
    r"""#.*?\b(?:\w*api_key|\w*password|\w*token|\w*secret\w*|authorization)"""
    r"""["']? *[:=] *["']?([^\s"'$].{7,}?)["']?\s*$""",
    re.IGNORECASE | re.MULTILINE,
)


def as_seen_by(caller: Caller, flow: FlowFile) -> FlowFile:
    """An editor sees everything, or a save would overwrite what was hidden."""
    if caller.may("editor"):
        return flow
    report = flow.report
    if not report.is_understood:
        hidden: dict[str, Any] = {
            "document": None,
            "outline": {},
            "ports": {},
            "problems": flow.discreet_problems(),
        }
        return replace(flow, text="", report=report.model_copy(update=hidden))
    secrets = [*report.secrets, *_COMMENTED_OUT.findall(flow.text)]
    shown = masked({"document": report.document, "outline": report.outline}, secrets)
    # A credential that is folded or escaped in the file cannot be found in its text.
    text = masked(flow.text, secrets) if all(secret in flow.text for secret in secrets) else ""
    return replace(
        flow, text=text, report=report.model_copy(update=shown | {"problems": flow.discreet_problems()})
    )
