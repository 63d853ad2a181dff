import html
import re
import ssl
from contextlib import ExitStack
from email import message_from_bytes
from urllib.parse import parse_qsl

import pyarrow as pa
import pytest
import trustme
from aiosmtpd.smtp import AuthResult
from hypothesis import given, settings
from hypothesis import strategies as st
from standardwebhooks import Webhook

from dagy.nodes import ExecutionContext
from tests.support.http_mock import Reply
from tests.support.mailbox import smtp_server
from tests.support.nodes import attempt, failure_of, outputs_of
from tests.support.services import free_port, require_module


class TestWebhook:
    def test_a_retry_carries_the_same_key_and_a_signature_that_a_stock_library_accepts(self, http_mock):
        url = http_mock.on("/hook", Reply(429, headers={"Retry-After": "5"}), Reply(202, json={"ok": 1}))
        config = {"url": url, "secret": "whsec_bWFkZS11cA==", "headers": {"X-Team": "data"}}
        rows = pa.table({"id": [2**53 + 1], "name": ["Åse"]})
        context = ExecutionContext(upstream_results={"data_in": rows}, idempotency_key="key-1")

        assert attempt("webhook", config, context).exception.retry_after == 5
        result = attempt("webhook", config, context)

        assert result.outputs["data_out"] == {"id": "key-1", "status": 202, "body": {"ok": 1}}
        assert len(http_mock.requests) == 2
        for request in http_mock.requests:
            sent = Webhook(config["secret"]).verify(request.body, dict(request.headers))
            assert sent == [{"id": 2**53 + 1, "name": "Åse"}]
            assert request.headers["Idempotency-Key"] == request.headers["webhook-id"] == "key-1"
            assert request.headers["X-Team"] == "data"

    @pytest.mark.parametrize("body", [[], 0, {"ratio": 0.5}])
    def test_the_body_setting_wins_even_when_empty(self, http_mock, body):
        outputs_of("webhook", {"url": http_mock.on("/hook", Reply(204)), "body": body}, data_in="other")
        assert http_mock.requests[0].json() == body
        assert "webhook-signature" not in http_mock.requests[0].headers

    @pytest.mark.parametrize(("status", "retryable"), [(401, False), (302, False), (503, True)])
    def test_a_failure_does_not_show_the_urls_path(self, http_mock, status, retryable):
        url = http_mock.on("/made-up-token", Reply(status, headers={"Location": "/other"}))
        error = failure_of("webhook", {"url": url})
        assert (error.retryable, len(http_mock.requests)) == (retryable, 1)
        assert str(status) in str(error)
        assert "made-up-token" not in str(error)

    @pytest.mark.parametrize("config", [{"headers": {"X-Name": "a\r\nX-Other: b"}}, {"secret": ""}])
    def test_a_broken_header_or_an_empty_secret_sends_nothing(self, http_mock, config):
        assert not failure_of("webhook", {"url": http_mock.on("/hook", Reply())} | config).retryable
        assert not http_mock.requests


class TestSlack:
    @pytest.fixture
    def hook(self, http_mock):
        return {"webhook_url": http_mock.on("/services/made-up", Reply(body="ok"))}

    @pytest.fixture
    def bot(self, http_mock):
        return {"token": "made-up-token", "channel": "#ops", "api_url": http_mock.url, "text": "Hi"}

    def test_only_the_mentions_setting_notifies_anyone(self, hook, http_mock):
        config = hook | {"text": "From <!channel> & co", "mentions": ["here", "U123", "S9"]}

        outputs_of("slack_alert", config, data_in=[{"who": "<@U1>"}, "second"])

        message = http_mock.requests[0].json()
        assert message["text"] == (
            '<!here> <@U123> <!subteam^S9> From &lt;!channel&gt; &amp; co\n\n{"who": "&lt;@U1&gt;"}\nsecond'
        )
        assert message["mrkdwn"] is False

    @settings(max_examples=15)
    @given(text=st.text("<>&!@;ampé", min_size=1))
    def test_any_text_stays_text(self, hook, http_mock, text):
        outputs_of("slack_alert", hook | {"text": text})
        sent = http_mock.requests[-1].json()["text"]
        assert html.unescape(sent) == text
        assert not set(sent) & set("<>")

    def test_a_long_message_is_cut_with_a_note(self, hook, http_mock):
        outputs_of("slack_alert", hook | {"text": "a" + "&" * 50_000})
        sent = http_mock.requests[0].json()["text"]
        assert len(sent) < 40_000
        assert "&amp;… (" in sent

    def test_an_empty_message_is_refused(self, hook):
        assert "no message" in str(failure_of("slack_alert", hook, data_in=[]))

    def test_throttling_is_retried_when_slack_says_and_a_revoked_hook_is_not(self, hook, http_mock):
        http_mock.on(
            "/services/made-up", Reply(429, headers={"Retry-After": "3"}), Reply(403, body="invalid_token")
        )
        throttled, revoked = (failure_of("slack_alert", hook | {"text": 5}) for _ in range(2))
        assert (throttled.retry_after, revoked.retryable) == (3, False)
        assert "invalid_token" in str(revoked)
        assert "made-up" not in str(revoked)

    def test_a_bot_gets_the_messages_place_back(self, bot, http_mock):
        http_mock.on("/chat.postMessage", Reply(json={"ok": True, "channel": "C1", "ts": "1.5"}))
        assert outputs_of("slack_alert", bot)["data_out"] == {"channel": "C1", "ts": "1.5"}
        assert http_mock.requests[0].headers["Authorization"] == "Bearer made-up-token"
        assert http_mock.requests[0].json()["channel"] == "#ops"

    @pytest.mark.parametrize(("cause", "retryable"), [("invalid_auth", False), ("service_unavailable", True)])
    def test_a_failure_inside_a_200_is_a_failure(self, bot, http_mock, cause, retryable):
        http_mock.on("/chat.postMessage", Reply(json={"ok": False, "error": cause}))
        error = failure_of("slack_alert", bot)
        assert (cause in str(error), error.retryable) == (True, retryable)


class TestEmail:
    @pytest.fixture
    def serve(self):
        require_module("aiosmtplib")
        with ExitStack() as stack:
            yield lambda **options: stack.enter_context(smtp_server(**options))

    @pytest.fixture
    def mailbox(self, serve):
        return serve()

    @pytest.fixture
    def tls(self, tmp_path, monkeypatch):
        authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        authority.cert_pem.write_to_path(tmp_path / "authority.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
        return context

    def test_a_message_arrives_whole(self, mailbox, tmp_path):
        (tmp_path / "résumé.csv").write_bytes(b"a,b\n\xff")
        config = {"to": '"Ås, Ada" <a@example.com>; b@example.com', "bcc": ["c@example.com", "a@example.com"]}
        config |= {"subject": "Größe", "body": "é" * 2000, "attachments": "résumé.csv"}

        sent = outputs_of("email", mailbox.config | config, tmp_path, data_in=[{"n": 1}])["data_out"]

        message = mailbox.last()
        assert mailbox.recipients == [sent["recipients"]] == [[f"{name}@example.com" for name in "abc"]]
        assert (message["Subject"], message["To"].addresses[0].display_name) == ("Größe", "Ås, Ada")
        assert message.get_body().get_content().split() == ["é" * 2000, '{"n":', "1}"]
        [attachment] = message.iter_attachments()
        assert (attachment.get_filename(), attachment.get_payload(decode=True)) == (
            "résumé.csv",
            b"a,b\n\xff",
        )
        assert not re.search(rb"\bc@example", mailbox.envelopes[0].content)  # a Message-ID may end in c

    @pytest.mark.parametrize("subject", ["Hi\r\nBcc: x@example.com", "=?utf-8?q?Hi=0ABcc:_x@example.com?="])
    def test_a_subject_cannot_add_a_header(self, mailbox, subject):
        outputs_of("email", mailbox.config | {"subject": subject})
        assert mailbox.recipients == [["a@example.com"]]
        assert "Bcc" not in mailbox.last()
        assert "x@example.com" in mailbox.last()["Subject"]

    @pytest.mark.parametrize(
        ("config", "cause"),
        [
            ({"to": "a@example.com\nBcc: x@example.com"}, "is not an address"),
            ({"to": "=?utf-8?q?A=0ABcc:_x?= <a@example.com>"}, "is not an address"),
            ({"to": "nobody"}, "is not an address"),
            ({"to": "a@example.com b@example.com"}, "is not an address"),
            ({"to": []}, "no recipient"),
            ({"attachments": ["gone.csv"]}, "gone.csv cannot be read"),
            ({"username": "me", "password": "made-up"}, "STARTTLS"),
        ],
    )
    def test_what_cannot_be_sent_safely_is_not_sent(self, mailbox, config, cause):
        error = failure_of("email", mailbox.config | config)
        assert cause in str(error)
        assert (error.retryable, mailbox.envelopes) == (False, [])

    def test_many_recipients_go_a_hundred_at_a_time(self, mailbox):
        outputs_of("email", mailbox.config | {"bcc": [f"r{n}@example.com" for n in range(220)]})
        assert list(map(len, mailbox.recipients)) == [100, 100, 21]

    def test_a_partial_refusal_fails_and_later_attempts_reach_only_the_rest(self, mailbox):
        config = mailbox.config | {"to": "a@example.com, b@example.com, c@example.com"}
        context = ExecutionContext(idempotency_key="key-1")
        mailbox.refusals = {"b@example.com": "450 try later", "c@example.com": "550 unknown"}

        first = attempt("email", config, context).exception
        del mailbox.refusals["b@example.com"]
        second = attempt("email", config, context).exception
        third = attempt("email", config, context).exception
        mailbox.refusals.clear()

        assert attempt("email", config, context).success
        assert "refused 2 of 3 recipients: b@example.com (450 try later)" in str(first)
        assert [error.retryable for error in (first, second, third)] == [True, False, False]
        assert mailbox.recipients == [["a@example.com"], ["b@example.com"], ["c@example.com"]]
        assert len({message_from_bytes(sent.content)["Message-ID"] for sent in mailbox.envelopes}) == 1

    @pytest.mark.parametrize(("reply", "retryable"), [("451 slow down", True), ("552 too large", False)])
    def test_only_a_temporary_refusal_is_retried(self, mailbox, reply, retryable):
        mailbox.refusals["DATA"] = reply
        error = failure_of("email", mailbox.config)
        assert (reply[4:] in str(error), error.retryable) == (True, retryable)

    def test_a_server_that_is_down_is_worth_a_retry(self, mailbox):
        assert failure_of("email", mailbox.config | {"port": free_port()}).retryable

    @pytest.mark.filterwarnings("ignore:Session.login_data")
    def test_logging_in_over_starttls(self, serve, tls):
        def check(server, session, envelope, mechanism, login):
            return AuthResult(success=login.password == b"made-up", handled=False)

        mailbox = serve(tls_context=tls, require_starttls=True, auth_required=True, authenticator=check)
        config = mailbox.config | {"username": "me"}

        outputs_of("email", config | {"password": "made-up"})
        error = failure_of("email", config | {"password": "not-that-one"})

        assert len(mailbox.envelopes) == 1
        assert ("535" in str(error), "not-that-one" in str(error), error.retryable) == (True, False, False)

    @pytest.mark.filterwarnings("ignore:Session.login_data")
    def test_logging_in_with_oauth(self, serve, tls, http_mock):
        mailbox = serve(tls_context=tls, require_starttls=True, auth_required=True)
        granted = Reply(json={"access_token": "made-up-token", "token_type": "Bearer", "expires_in": 3599})
        refused = Reply(401, json={"error": "invalid_client", "error_description": "AADSTS7000215"})
        url = http_mock.on("/token", granted, granted, refused, Reply(503), Reply(body="<html>"))
        user = mailbox.config | {"username": "me@example.com"}
        application = user | {"token_url": url, "client_id": "app", "client_secret": "a&b"}

        outputs_of("email", application)
        outputs_of("email", application | {"refresh_token": "consent"})
        outputs_of("email", user | {"access_token": "made-up-token"})

        known = {"client_id": "app", "client_secret": "a&b"}
        assert [dict(parse_qsl(request.body.decode())) for request in http_mock.requests] == [
            known | {"grant_type": "client_credentials", "scope": "https://outlook.office365.com/.default"},
            known | {"grant_type": "refresh_token", "refresh_token": "consent"},
        ]
        for config, cause, retryable in [
            (application, "AADSTS7000215", False),
            (application, "503", True),
            (application, "gave no access token", False),
            (user | {"access_token": "expired"}, "the token may send mail as that user", False),
            (user | {"access_token": "made-up-token", "port": serve().config["port"]}, "STARTTLS", False),
            (application | {"password": "too"}, "only one of 'password' and 'token_url'", False),
            (application | {"client_id": None}, "OAuth 2 needs", False),
        ]:
            error = failure_of("email", config)
            assert (cause in str(error), error.retryable) == (True, retryable), error
        assert len(mailbox.envelopes) == 3

    def test_tls_from_the_start_checks_the_certificate(self, serve, tls, monkeypatch):
        mailbox = serve(ssl_context=tls)
        outputs_of("email", mailbox.config | {"security": "tls"})
        monkeypatch.delenv("SSL_CERT_FILE")

        error = failure_of("email", mailbox.config | {"security": "tls"})

        assert ("CERTIFICATE_VERIFY_FAILED" in str(error), error.retryable) == (True, False)
        assert len(mailbox.envelopes) == 1
