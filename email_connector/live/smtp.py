"""One SMTP conversation, in steps, so that the caller knows how far a message got."""

import base64
import math
import re
import smtplib
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from email_connector.errors import Refused, Uncertain
from email_connector.live.account import Account
from email_connector.live.composing import Outgoing, wire_address
from email_connector.live.failures import ServerFailure, quoted, unreachable, without_tls

STEP_SECONDS = 20
ACCEPT_SECONDS = 120  # servers scan a message before they accept it

_SHUTTING_DOWN = 421


class Submission:
    def __init__(self, account: Account) -> None:
        self.signed_in = False
        self._account = account
        self._server = account.smtp
        self._smtp = smtplib.SMTP(local_hostname="localhost")

    def open(self, *, sign_in: bool = True) -> None:
        server, tls = self._server, self._account.tls
        domain = str(wire_address(self._account.sender.email)).partition("@")[2]
        with self._nothing_sent():
            if server.starts_with_tls:
                self._smtp = smtplib.SMTP_SSL(
                    server.host, server.port, domain, timeout=STEP_SECONDS, context=tls
                )
            else:
                self._smtp = smtplib.SMTP(server.host, server.port, domain, STEP_SECONDS)
                self._smtp.ehlo_or_helo_if_needed()
                if self._smtp.has_extn("starttls"):
                    self._smtp.starttls(context=tls)
                elif server.needs_tls:
                    raise without_tls(server.setting)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._smtp.ehlo_or_helo_if_needed()
            if sign_in and server.user and self._smtp.has_extn("auth"):
                self._account.smtp_credentials.sign_in(server.setting, self._offer)
                self.signed_in = True

    def announce(self, message: Outgoing) -> None:
        """Name the sender and every recipient. One refusal ends it for all."""
        size = [f"SIZE={len(message.data)}"] if self._smtp.has_extn("size") else []
        with self._nothing_sent():
            _expect(self._smtp.mail(message.sender, size), f"a message from {message.sender}")
            for recipient in message.recipients:
                _expect(self._smtp.rcpt(recipient), f"the recipient {recipient}")

    def hand_over(self, message: Outgoing, deadline: float = math.inf) -> None:
        """Raises Refused if the server certainly does not have the message, else Uncertain.

        After the `deadline`, a time of day, the message is no longer completed.
        """
        with self._nothing_sent():
            _expect(self._smtp.docmd("DATA"), "the message", 3)
            self._smtp.send(re.sub(rb"(?m)^\.", b"..", message.data))
        if time.time() > deadline:
            raise ServerFailure("Handing the message over took too long. Nothing was sent.")
        # Without this last line a server discards what it got. With it, the message may be out.
        try:
            self._socket.settimeout(ACCEPT_SECONDS)
            self._smtp.send(b".\r\n")
            code, words = self._smtp.getreply()
        except OSError:
            code, words = -1, b""
        # A server says 421 whenever it goes down, so that need not be its verdict on the message.
        if code // 100 not in (2, 4, 5) or code == _SHUTTING_DOWN:
            raise Uncertain(
                "The mail server was given the message, and did not say whether it took it. "
                "It may have been sent. Do not send it again."
            )
        _expect((code, words), "the message")

    def close(self) -> None:
        with suppress(OSError):
            if self._smtp.sock:
                self._smtp.sock.settimeout(1)
                self._smtp.quit()
        self._smtp.close()

    @property
    def _socket(self) -> socket.socket:
        if self._smtp.sock is None:
            raise smtplib.SMTPServerDisconnected("the connection is closed")
        return self._smtp.sock

    @contextmanager
    def _nothing_sent(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:  # smtplib's own errors are among them
            raise unreachable(self._server.setting, error) from None

    def _offer(self, secret: str) -> str | None:
        user = self._server.user
        # smtplib's login takes ASCII only, and does not know XOAUTH2.
        if self._account.smtp_credentials.is_token:
            mechanism, answers = "XOAUTH2", [f"user={user}\1auth=Bearer {secret}\1\1", ""]
        elif "PLAIN" in self._smtp.esmtp_features["auth"].upper().split():
            mechanism, answers = "PLAIN", [f"\0{user}\0{secret}"]
        else:
            mechanism, answers = "LOGIN", [user, secret]
        code, words = self._smtp.docmd("AUTH", mechanism)
        for answer in answers:
            if code == 334:
                code, words = self._smtp.docmd(base64.b64encode(answer.encode()).decode())
        return None if code == 235 else f"{code} {quoted(words)}"


def _expect(reply: tuple[int, bytes], what: str, wanted_class: int = 2) -> None:
    code, words = reply
    if code // 100 != wanted_class:
        said = (
            f"The mail server refused {what} ({code} {quoted(words)}). Nothing was sent to anyone."
        )
        # RFC 5321: 5xx is for good. A reply that is no SMTP at all is a failing server's.
        raise (
            Refused(said)
            if code // 100 == 5
            else ServerFailure(f"{said} This may pass: try later.")
        )
