"""Start a deployed flow on a signed request."""

import logging
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from dagy.nodes.signing import InvalidSignature, InvalidSigningSecret, verify
from dagy.runs.triggers.followers import EVENT_PARAM
from dagy.runs.triggers.registering import Trigger, find_triggers
from dagy.server.access.bodies import parse_json
from dagy.server.errors import Refusal
from dagy.server.parts import ServerParts
from dagy.store.runs import RunRow
from dagy.store.store import Store
from dagy.store.tables.triggers import TriggerRow

_log = logging.getLogger("dagy.server")


def path_of(hook: TriggerRow) -> str:
    return f"/hooks/{hook.org}/{quote(hook.environment)}/{quote(hook.flow)}"


def receive(
    server: ServerParts, org: str, environment: str, flow: str, headers: Mapping[str, str], body: bytes
) -> RunRow:
    """A request that is sent again gives the same run."""
    hooks = find_triggers(server.store, kind="webhook", org=org, flow=flow, environment=environment)
    hook, message_id = _signer(server.store, hooks, headers, body)
    maker = server.maker_for(hook)
    payload = parse_json(body) if body else None
    offered: dict[str, Any] = (payload if isinstance(payload, dict) else {}) | {EVENT_PARAM: payload}
    params = {name: offered[name] for name in maker.spec.params.keys() & offered.keys() - hook.params.keys()}
    maker.confine_paths(params)
    run_id = hook.run_id(message_id)
    draft = maker.draft(params | hook.params, run_id=run_id, environment=environment, trigger="webhook")
    return draft.run if server.submitter.submit(draft) else server.requests.get(org, run_id)


def _signer(
    store: Store, hooks: list[Trigger], headers: Mapping[str, str], body: bytes
) -> tuple[Trigger, str]:
    for hook in hooks:
        assert hook.event.webhook is not None
        name = hook.event.webhook.secret
        try:
            return hook, verify(store.secrets.get(hook.org, name) or "", headers, body)
        except InvalidSigningSecret:
            _log.warning("Flow '%s' takes no webhook: its secret %s is unset or unusable.", hook.flow, name)
        except InvalidSignature as error:
            _log.info("A webhook for flow '%s' was refused: %s", hook.flow, error)
    # One answer for every cause, so that it tells a stranger nothing of what is deployed.
    raise Refusal(
        401,
        "No webhook here takes this signature. Check the address, the secret, the sender's clock and the "
        "headers webhook-id, webhook-timestamp and webhook-signature. The server's log says more.",
    )
