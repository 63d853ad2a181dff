"""The node that delivers a signed JSON message to a URL."""

from __future__ import annotations

import json
import uuid
from typing import Annotated, Any, Literal

from dagy.nodes import (
    ConfigError,
    ConfigFieldType,
    ConnectorDef,
    DataType,
    ExecutionContext,
    ExecutionResult,
    NodeCategory,
    NodeMetadata,
    inbound,
    outbound,
)
from dagy.nodes.builtin import official
from dagy.nodes.builtin._http import AnyCase, send
from dagy.nodes.builtin._text_setting import Text
from dagy.nodes.signing import InvalidSigningSecret, sign
from dagy.nodes.typed import NodeConfig, TypedNode, setting
from dagy.values.jsonform import to_json
from dagy.values.text import decode_text


class WebhookConfig(NodeConfig):
    url: str = setting(label="URL", pattern="^https?://", description="Where to deliver the message.")
    secret: str | None = setting(
        None,
        label="Signing secret",
        kind=ConfigFieldType.SECRET,
        description="Signs the message by the Standard Webhooks scheme. Without it, the message is unsigned.",
    )
    body: Any = setting(None, description="The message, as JSON. By default, what arrives on data_in.")
    method: Annotated[Literal["POST", "PUT", "PATCH"], AnyCase] = setting(
        "POST", description="The request's method."
    )
    headers: dict[str, Text] = setting({}, description="Further headers, such as Authorization.")
    request_timeout_seconds: float = setting(30, gt=0, description="How long to wait for the receiver.")


class Webhook(TypedNode[WebhookConfig]):
    @classmethod
    def metadata(cls) -> NodeMetadata:
        about = "Sends JSON to a URL, signed, with a key that lets the receiver ignore a repeat."
        return official("webhook", "Webhook", about, NodeCategory.NOTIFICATION, "webhook", "http", "post")

    @classmethod
    def connectors(cls) -> list[ConnectorDef]:
        return [
            inbound("data_in", "The message, unless `body` is set. A table is sent as a list of rows."),
            outbound(
                "data_out", "The receiver's `status` and `body`, and the message's `id`.", DataType.JSON
            ),
        ]

    async def execute(self, context: ExecutionContext) -> ExecutionResult:
        import httpx

        given = self.settings
        message = context.get_upstream_data("data_in") if given.body is None else given.body
        body = json.dumps(to_json(message), ensure_ascii=False, separators=(",", ":")).encode()
        message_id = context.idempotency_key or uuid.uuid4().hex
        headers = {
            "content-type": "application/json",
            **{name.lower(): value for name, value in given.headers.items()},
            "idempotency-key": message_id,
            "webhook-id": message_id,
        }
        if given.secret is not None:
            try:
                headers |= sign(given.secret, message_id, body)
            except InvalidSigningSecret as error:
                raise ConfigError(str(error)) from None
        async with httpx.AsyncClient(timeout=given.request_timeout_seconds) as client:
            reply = await send(client, "The webhook", given.method, given.url, content=body, headers=headers)
        try:
            answer = reply.json()
        except ValueError:
            answer = decode_text(reply.content, reply.encoding or "utf-8", "replace")
        delivery = {"id": message_id, "status": reply.status_code, "body": answer}
        return ExecutionResult.from_success({"data_out": delivery})
