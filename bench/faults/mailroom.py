"""The live mailbox's servers, Dovecot and aiosmtpd, with a colleague who works in its inbox."""

import asyncio
import random
from collections import Counter
from contextlib import ExitStack, closing, suppress
from email import message_from_bytes, policy
from itertools import count

from bench.faults.agents import NO_SUCH_USER, Json
from tests.email_connector.live.servers import Dovecot, Office, Smtp, Wire, letter

_LETTERS_IN_THE_INBOX = 6
_LONGEST_STALL_SECONDS = 15
_TROUBLES = {
    "SMTP defers": {"received": "451 Try again later"},
    "SMTP hangs up": {"received": Smtp.HANG_UP, "accepted": Smtp.HANG_UP},
}


class Mailroom:
    def __init__(self, chance: random.Random, late: float) -> None:
        """`late` is how long a gateway waits for an answer."""
        self._chance, self._late = chance, late
        with ExitStack() as opened:
            dovecot = opened.enter_context(closing(Dovecot()))
            self._office = office = opened.enter_context(closing(Office(dovecot)))
            ports = {"IMAP is away": dovecot.port, "SMTP is away": office.smtp.port}
            self._wires = {f: opened.enter_context(closing(Wire(p))) for f, p in ports.items()}
            self.close = opened.pop_all().close
        self.settings = office.settings_through(*self._wires.values())
        self.hits: Counter[str] = Counter()
        self._trouble = ""
        self._sent: list[Json] = []
        self._stalled_bodies: set[str] = set()
        self._someone_looked = asyncio.Event()
        self._receive, office.smtp.handle_DATA = office.smtp.handle_DATA, self._receive_slowly
        office.smtp.on["RCPT"] = lambda to: "550 No such user" if NO_SUCH_USER in to else None
        office.smtp.on["received"] = lambda _: self._intervene("received")
        office.smtp.on["accepted"] = lambda _: self._intervene("accepted")
        office.imap.create_folder("Archive")

    @property
    def sent(self) -> list[Json]:
        """What the SMTP server has accepted, whatever the connector believes."""
        self._sent += map(_mail, self._office.smtp.accepted[len(self._sent) :])
        return self._sent

    def look_for(self, body: str) -> bool:
        """Whether a person finds that mail now."""
        if body in self._stalled_bodies:
            self._someone_looked.set()
        return any(mail["body"] == body for mail in self.sent)

    async def receive_and_archive(self, stop: asyncio.Event) -> None:
        """Each letter is archived a few seconds after it came, answered or not."""
        office = self._office

        def step(number: int) -> None:
            office.put(letter(subject=f"Question {number}", Message_ID=f"<{number}@mail.example>"))
            office.imap.select_folder("INBOX")
            if old := office.imap.search()[:-_LETTERS_IN_THE_INBOX]:
                office.imap.move(old, "Archive")

        for number in count():
            if stop.is_set():
                return
            await asyncio.to_thread(step, number)
            await asyncio.sleep(0.5)

    async def inflict(self, fault: str, seconds: float) -> None:
        if wire := self._wires.get(fault):
            await asyncio.to_thread(wire.unplug)
            await asyncio.sleep(1 + 2 * seconds)
            await asyncio.to_thread(wire.plug_in)
            return
        self._trouble, before = fault, self.hits[fault]
        try:
            for _ in range(50):  # until a mail has met it
                if self.hits[fault] == before:
                    await asyncio.sleep(0.1)
            if self._stalled_bodies:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._someone_looked.wait(), _LONGEST_STALL_SECONDS)
                # That person now says that it did not go, and the gateway asks the connector first.
                await asyncio.sleep(self._late + 1)
            await asyncio.sleep(seconds)
        finally:
            self._trouble = ""
            self._stalled_bodies.clear()
            self._someone_looked.clear()
        await asyncio.sleep(0.5)

    async def _receive_slowly(self, server, session, envelope) -> str:
        """A stalled server has the whole message, and has neither accepted nor refused it."""
        if self._trouble == "SMTP stalls":
            self._stalled_bodies.add(_mail(envelope)["body"])
            self.hits["SMTP stalls"] += 1
        while self._trouble == "SMTP stalls":
            await asyncio.sleep(0.02)
        return await self._receive(server, session, envelope)

    def _intervene(self, step: str) -> object:
        trouble = self._trouble
        if (reply := _TROUBLES.get(trouble, {}).get(step)) and self._chance.random() < 0.6:
            self.hits[trouble] += 1
            return reply
        return None


def _mail(envelope) -> Json:
    message = message_from_bytes(envelope.content, policy=policy.default)
    to, cc = (
        [each.addr_spec for each in message[name].addresses] if name in message else []
        for name in ("To", "Cc")
    )
    return {
        "id": str(message["Message-ID"]),
        "connector": "live",
        "ticket_id": str(message["X-HAP-Ticket"]).strip(),
        "to": to,
        "cc": cc,
        "subject": str(message["Subject"]),
        "body": message.get_content().rstrip("\r\n"),
        "in_reply_to": str(message["In-Reply-To"] or "").strip(),
    }
