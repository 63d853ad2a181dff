"""Start deployed flows on events: a signed webhook, or the end of another flow's run."""

import logging
from collections.abc import Mapping
from typing import Any, Final

from dagy.nodes.signing import InvalidSignature, InvalidSigningSecret, verify
from dagy.runs.deployments.versions import Deployments
from dagy.runs.submitting import Draft, Intake
from dagy.runs.triggers.registering import Armed, select_armed
from dagy.server.access.bodies import parse_json
from dagy.server.errors import Refusal
from dagy.server.limits import MAX_TRIGGER_CHAIN
from dagy.store.run_meta import DEFAULT_ENVIRONMENT
from dagy.store.runs import RunRow
from dagy.store.store import Store

EVENT_PARAM: Final = "event"
# A run's end is stamped by its owner's clock before it is committed, so ends do not appear in order.
_DISORDER_SECONDS: Final = 120
_log = logging.getLogger("dagy.server")


class Events:
    def __init__(self, store: Store, deployments: Deployments, intake: Intake) -> None:
        self._store = store
        self._deployments = deployments
        self._intake = intake
        self._handled: dict[str, set[str]] = {}  # by trigger; saves asking the store again

    def webhook(
        self, org: str, environment: str, flow: str, headers: Mapping[str, str], body: bytes
    ) -> Draft:
        """The run for a request. One that is sent again gives the same run."""
        condition = "kind = 'webhook' AND org = ? AND flow = ? AND environment = ?"
        armed, message_id = self._signer(
            select_armed(self._store.database, condition, (org, flow, environment)), headers, body
        )
        program = self._deployments.program(armed.deployment)
        payload = parse_json(body) if body else None
        offered: dict[str, Any] = (payload if isinstance(payload, dict) else {}) | {EVENT_PARAM: payload}
        params = {
            name: offered[name] for name in program.spec.params.keys() & offered.keys() - armed.params.keys()
        }
        self._intake.confine_paths(org, program, params)
        params |= armed.params
        run_id = armed.run_id(message_id)
        return self._intake.draft(
            org, program, params, run_id=run_id, environment=environment, trigger="webhook"
        )

    def _signer(self, triggers: list[Armed], headers: Mapping[str, str], body: bytes) -> tuple[Armed, str]:
        for armed in triggers:
            assert armed.event.webhook is not None
            name = armed.event.webhook.secret
            try:
                return armed, verify(self._store.secrets.get(armed.org, name) or "", headers, body)
            except InvalidSigningSecret:
                _log.warning(
                    "Flow '%s' takes no webhook: its secret %s is unset or unusable.", armed.flow, name
                )
            except InvalidSignature as error:
                _log.info("A webhook for flow '%s' was refused: %s", armed.flow, error)
        # One answer for every cause, so that it tells a stranger nothing of what is deployed.
        raise Refusal(
            401,
            "No webhook here takes this signature. Check the address, the secret, the sender's clock and the "
            "headers webhook-id, webhook-timestamp and webhook-signature. The server's log says more.",
        )

    def followers(self) -> list[Armed]:
        followers = select_armed(self._store.database, "kind = 'follower'")
        self._handled = {armed.id: self._handled.get(armed.id, set()) for armed in followers}
        return followers

    def follow(self, armed: Armed, now: float) -> None:
        """Start a run for each new ending of the flow that the trigger follows."""
        endings = self._store.database.query(
            "SELECT id, state FROM runs WHERE ended_at > ? AND org || '' = ? AND flow = ? ORDER BY ended_at",
            (armed.handled_until, armed.org, armed.event.flow),
        )
        handled = self._handled[armed.id]
        occasions = {f"{run_id} {state}": run_id for run_id, state in endings if state in armed.event.states}
        handled &= occasions.keys()
        for occasion, run_id in occasions.items():
            if occasion not in handled:
                ended = self._store.runs.find(run_id)
                if ended and ended.state.ended and self._follows(armed, ended):
                    self._intake.accept(self._successor(armed, ended, occasion))
                handled.add(occasion)
        if now - armed.handled_until > 2 * _DISORDER_SECONDS:
            self._store.database.execute(
                "UPDATE triggers SET handled_until = ? WHERE id = ? AND handled_until = ?",
                (now - _DISORDER_SECONDS, armed.id, armed.handled_until),
            )

    def _follows(self, armed: Armed, ended: RunRow) -> bool:
        if ended.meta.chain >= MAX_TRIGGER_CHAIN:
            _log.warning(
                "Run %s starts no '%s': flows are triggering each other in a circle.", ended.id, armed.flow
            )
            return False
        return bool((ended.meta.environment or DEFAULT_ENVIRONMENT) == armed.environment)

    def _successor(self, armed: Armed, ended: RunRow, occasion: str) -> Draft:
        codec = self._store.codec()
        facts = {"flow": ended.flow, "run_id": ended.id, "state": ended.state.value, "error": ended.error}
        event = {name: codec.encode(value) for name, value in facts.items()}
        event["outputs"] = codec.join_dict(ended.outputs)
        return self._intake.draft_or_failure(
            armed.org,
            self._deployments.program(armed.deployment),
            armed.params,
            stored=ended.outputs | {EVENT_PARAM: codec.join_dict(event)},
            run_id=armed.run_id(occasion),
            environment=armed.environment,
            trigger="flow",
            chain=ended.meta.chain + 1,
        )
