"""The node that sends an email through an SMTP server."""

from __future__ import annotations

import asyncio
import hashlib
import itertools
import mimetypes
import socket
import ssl
import uuid
from collections.abc import Iterable, Mapping
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate
from pathlib import Path
from typing import Annotated, Any, Final, Literal, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from dagy.nodes import (
    ConfigError,
    ConfigFieldType,
    ConnectorDef,
    DataType,
    ExecutionContext,
    ExecutionResult,
    NodeCategory,
    NodeError,
    NodeMetadata,
    PermanentError,
    RetryableError,
    inbound,
    outbound,
)
from dagy.nodes.builtin import official
from dagy.nodes.builtin._http import send
from dagy.nodes.builtin._text_setting import Text
from dagy.nodes.builtin.notifications.text import with_data
from dagy.nodes.typed import NodeConfig, TypedNode, setting

_MOST_RECIPIENTS: Final = 100  # all that a server must accept for one message
_MOST_ATTACHED_BYTES: Final = 50 << 20
_MICROSOFT_SCOPE: Final = "https://outlook.office365.com/.default"
# Seven-bit text in short lines passes through every server.
_POLICY: Final = SMTP.clone(cte_type="7bit")


def _mailboxes(text: str) -> tuple[Any, ...]:
    """The addresses in a line such as `Ada <ada@example.com>, bo@example.com`."""
    wrong = ValueError(f"{text!r} is not an address such as ada@example.com or Ada <ada@example.com>")
    try:
        header = _POLICY.header_store_parse("To", text)[1]
    except Exception:  # the parser meets odd input with errors of many kinds
        raise wrong from None
    boxes: tuple[Any, ...] = header.addresses
    if not boxes or any(type(defect).__name__ != "ObsoleteHeaderDefect" for defect in header.defects):
        raise wrong
    if not all(box.username and box.domain and box.addr_spec.isascii() for box in boxes):
        raise wrong
    return boxes


def _as_list(value: Any) -> Any:
    items = value if isinstance(value, list | tuple) else [value]
    return [str(item) if isinstance(item, Path) else item for item in items if item not in (None, "")]


def _checked_line(text: str) -> str:
    # Mail programs separate addresses with semicolons too.
    return ", ".join(map(str, _mailboxes(text.replace(";", ",").strip(" ,"))))


AddressLine = Annotated[str, AfterValidator(_checked_line)]
Addresses = Annotated[list[AddressLine], BeforeValidator(_as_list)]


class EmailConfig(NodeConfig):
    host: str = setting(min_length=1, label="SMTP host", description="The mail server.")
    port: int = setting(587, ge=1, le=65535, description="Usually 587, or 465 for TLS from the start.")
    security: Literal["auto", "starttls", "tls", "none"] = setting(
        "auto", description="Auto is TLS on port 465, else STARTTLS: if offered, and always to log in."
    )
    username: str | None = setting(None, description="The account to log in as.")
    password: str | None = setting(None, kind=ConfigFieldType.SECRET, description="The account's password.")
    token_url: str | None = setting(
        None,
        label="Token URL",
        pattern=r"^(https://|http://(127\.0\.0\.1|localhost)[:/]|$)",
        description="For OAuth 2, in place of a password: the https address that gives access tokens.",
    )
    client_id: str | None = setting(None, label="Client ID", description="OAuth 2: the application's ID.")
    client_secret: str | None = setting(
        None, kind=ConfigFieldType.SECRET, description="OAuth 2: the application's secret."
    )
    refresh_token: str | None = setting(
        None,
        kind=ConfigFieldType.SECRET,
        description="OAuth 2: a user's consent, if the application needs it.",
    )
    scope: str | None = setting(
        None,
        description="OAuth 2: what to ask for. Without a refresh token, Microsoft 365's mail by default.",
    )
    access_token: str | None = setting(
        None, kind=ConfigFieldType.SECRET, description="OAuth 2: a token that you have already."
    )
    sender: AddressLine = setting(
        label="From", description="The sender, such as Reports <reports@example.com>."
    )
    to: Addresses = setting([], kind=ConfigFieldType.STRING, description="Addresses: a list, or with commas.")
    cc: Addresses = setting([], kind=ConfigFieldType.STRING, description="Addresses that get a copy.")
    bcc: Addresses = setting([], kind=ConfigFieldType.STRING, description="Addresses that get a hidden copy.")
    reply_to: Addresses = setting([], kind=ConfigFieldType.STRING, description="Where replies should go.")
    subject: Text = setting(description="The subject. Line breaks in it become spaces.")
    body: Text = setting("", kind=ConfigFieldType.TEXTAREA, description="The message, as plain text.")
    attachments: Annotated[list[str], BeforeValidator(_as_list)] = setting([], description="Files to attach.")
    request_timeout_seconds: float = setting(60, gt=0, description="How long to wait for the server.")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not (self.to or self.cc or self.bcc):
            raise ValueError("there is no recipient: set 'to'")
        proofs = [name for name in ("password", "token_url", "access_token") if getattr(self, name)]
        if len(proofs) > 1:
            raise ValueError(f"set only one of {' and '.join(map(repr, proofs))}")
        if bool(self.username) != bool(proofs):
            raise ValueError(f"set both 'username' and '{next(iter(proofs), 'password')}', or neither")
        application = [self.token_url, self.client_id, self.client_secret or self.refresh_token]
        if any(application) and not all(application):
            raise ValueError("OAuth 2 needs 'token_url', 'client_id', and 'client_secret' or 'refresh_token'")
        return self


class Email(TypedNode[EmailConfig]):
    @classmethod
    def metadata(cls) -> NodeMetadata:
        about = "Sends a plain-text email with attachments. A retry reaches only those who did not get it."
        return official("email", "Email", about, NodeCategory.NOTIFICATION, "mail", "smtp", "message")

    @classmethod
    def connectors(cls) -> list[ConnectorDef]:
        return [
            inbound("data_in", "Added after the body: text as it is, anything else as JSON."),
            outbound("data_out", "The `message_id` and the `recipients`.", DataType.JSON),
        ]

    @classmethod
    def requires(cls, config: Mapping[str, Any]) -> Mapping[str, str]:
        return {"aiosmtplib": "email"}

    @classmethod
    def source_files(cls, config: Mapping[str, Any], folder: Path) -> Iterable[Path]:
        return [folder / Path(str(name)).expanduser() for name in _as_list(config.get("attachments"))]

    async def execute(self, context: ExecutionContext) -> ExecutionResult:
        given = self.settings
        message = await asyncio.to_thread(self._message, context)
        lines = (*given.to, *given.cc, *given.bcc)
        recipients = list(dict.fromkeys(box.addr_spec for line in lines for box in _mailboxes(line)))
        refused: dict[str, Any] = {}

        async def deliver(batch: list[str]) -> list[str]:
            refused.update(await self._send(message, batch))
            return [address for address in batch if address not in refused]

        # Each step records who got the message, so a later attempt replays those and goes on with the rest.
        waiting = recipients
        for number in itertools.count():
            if not waiting:
                break
            reached = set(await context.astep(f"email1:{number}", deliver, waiting[:_MOST_RECIPIENTS]))
            waiting = [address for address in waiting if address not in reached and address not in refused]
        if refused:
            reasons = "; ".join(f"{address} ({no.code} {no.message})" for address, no in refused.items())
            kind = RetryableError if any(no.code < 500 for no in refused.values()) else PermanentError
            raise kind(
                f"{self._server} refused {len(refused)} of {len(recipients)} recipients: {reasons}. "
                "Any others have the message, and will not get it again."
            )
        sent = {"message_id": str(message["Message-ID"]), "recipients": recipients}
        return ExecutionResult.from_success({"data_out": sent})

    @property
    def _server(self) -> str:
        return f"The SMTP server {self.settings.host}:{self.settings.port}"

    def _message(self, context: ExecutionContext) -> EmailMessage:
        given = self.settings
        message = EmailMessage(_POLICY)
        message["From"] = given.sender
        for name, lines in (("To", given.to), ("Cc", given.cc), ("Reply-To", given.reply_to)):
            if lines:
                message[name] = ", ".join(lines)
        # `=?` would start an encoded word, which could decode to a line break. An invisible joiner stops it.
        message["Subject"] = " ".join(given.subject.split()).replace("=?", "=\N{WORD JOINER}?")
        message["Date"] = formatdate(localtime=True)
        # The same on every attempt, so that a mailbox can drop a repeat after a crash.
        unique = hashlib.sha256((context.idempotency_key or uuid.uuid4().hex).encode()).hexdigest()[:32]
        message["Message-ID"] = f"<{unique}@{_mailboxes(given.sender)[0].domain}>"
        message["Auto-Submitted"] = "auto-generated"
        message.set_content(with_data(given.body, context))
        files = [context.resolve_path(name) for name in given.attachments]
        try:
            if sum(file.stat().st_size for file in files) > _MOST_ATTACHED_BYTES:
                raise ConfigError("The attachments are over 50 MiB, which few servers take. Send a link.")
            for file in files:
                kind, compression = mimetypes.guess_type(file.name)
                main, sub = (kind if kind and not compression else "application/octet-stream").split("/")
                message.add_attachment(file.read_bytes(), maintype=main, subtype=sub, filename=file.name)
        except OSError as error:
            raise ConfigError(f"The attachment {error.filename} cannot be read: {error.strerror}.") from None
        return message

    async def _send(self, message: EmailMessage, recipients: list[str]) -> dict[str, Any]:
        """Send once, and give the server's answer for each recipient that it refused."""
        import aiosmtplib

        given, security = self.settings, self.settings.security
        if security == "auto" and (given.port == 465 or given.username):
            security = "tls" if given.port == 465 else "starttls"
        try:
            refused, _ = await aiosmtplib.send(
                message.as_bytes(),
                sender=_mailboxes(given.sender)[0].addr_spec,
                recipients=recipients,
                hostname=given.host,
                port=given.port,
                username=given.username or None,
                password=given.password or None,
                oauth_token_generator=self._access_token if given.token_url or given.access_token else None,
                use_tls=security == "tls",
                start_tls=None if security == "auto" else security == "starttls",
                local_hostname=socket.gethostname(),  # the default asks DNS, which can take seconds
                timeout=given.request_timeout_seconds,
            )
        except aiosmtplib.SMTPRecipientsRefused as error:
            return {refusal.recipient: refusal for refusal in error.recipients}
        except (aiosmtplib.SMTPException, OSError) as error:
            raise self._explained(error) from None
        return dict(refused)

    async def _access_token(self) -> str:
        import httpx

        given = self.settings
        if given.access_token:
            return given.access_token
        form = {
            "grant_type": "refresh_token" if given.refresh_token else "client_credentials",
            "client_id": given.client_id,
            "client_secret": given.client_secret,
            "refresh_token": given.refresh_token,
            "scope": given.scope or (None if given.refresh_token else _MICROSOFT_SCOPE),
        }
        async with httpx.AsyncClient(timeout=given.request_timeout_seconds) as client:
            filled = {name: value for name, value in form.items() if value}
            reply = await send(client, "The token service", "POST", given.token_url or "", data=filled)
        try:
            return str(reply.json()["access_token"])
        except (ValueError, KeyError, TypeError):
            raise PermanentError("The token service gave no access token. Check 'token_url'.") from None

    def _explained(self, error: Exception) -> NodeError:
        import aiosmtplib

        if isinstance(error, aiosmtplib.SMTPResponseException):
            message = f"{self._server} answered {error.code}: {error.message}"
            if error.code < 500:
                return RetryableError(message)
            if isinstance(error, aiosmtplib.SMTPAuthenticationError):
                proof = (
                    "'password'" if self.settings.password else "that the token may send mail as that user"
                )
                message = f"{message}. Check 'username' and {proof}."
            return PermanentError(message)
        if isinstance(error, ssl.SSLError) or isinstance(error.__cause__, ssl.SSLError):
            return PermanentError(f"{self._server} failed TLS: {error}. Check 'host', 'port' and 'security'.")
        if isinstance(error, OSError):
            return RetryableError(f"{self._server} could not be reached: {error}")
        return PermanentError(f"{self._server} cannot be used as set: {error} Check 'port' and 'security'.")
