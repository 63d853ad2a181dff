"""A real SMTP server on loopback that keeps what it is sent, and refuses what it is told to."""

from base64 import b64decode
from contextlib import contextmanager
from email import message_from_bytes
from email.policy import default

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from tests.support.services import free_port


class Mailbox:
    """An aiosmtpd handler. `refusals` maps a recipient, or DATA, to the reply that it gets."""

    def __init__(self):
        self.envelopes, self.refusals = [], {}

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address not in self.refusals:
            envelope.rcpt_tos.append(address)
        return self.refusals.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        if "DATA" not in self.refusals:
            self.envelopes.append(envelope)
        return self.refusals.get("DATA", "250 OK")

    async def auth_XOAUTH2(self, server, args):
        """As Google and Microsoft describe it: a refusal is a challenge, which the client must answer."""
        if b64decode(args[1]) == b"user=me@example.com\1auth=Bearer made-up-token\1\1":
            return AuthResult(success=True)
        await server.challenge_auth('{"status":"401"}')
        return AuthResult(success=False, handled=False)

    def last(self):
        return message_from_bytes(self.envelopes[-1].content, policy=default)

    @property
    def recipients(self):
        return [envelope.rcpt_tos for envelope in self.envelopes]


@contextmanager
def smtp_server(**options):
    """Gives a Mailbox whose `config` is that of an email node which sends to it."""
    mailbox, port = Mailbox(), free_port()
    mailbox.config = {"host": "127.0.0.1", "port": port, "subject": "Report", "body": "Done"}
    mailbox.config |= {"sender": "Flows <flows@example.com>", "to": "a@example.com"}
    server = Controller(mailbox, "127.0.0.1", port, server_hostname="test", ready_timeout=60, **options)
    server.start()
    try:
        yield mailbox
    finally:
        server.stop()
