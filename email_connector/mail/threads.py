"""Which messages form a thread, and which of them still wait for an answer. No I/O.

Anyone can copy a `References` header. So a message that comes in joins a thread only if it has that
thread's own `From` and `Reply-To`, which together are its *party*. Our own mail joins the thread
of the message that it answers.
"""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from itertools import chain
from typing import NamedTuple

from email_connector import addresses
from email_connector.messages import Message

ANSWERED = "\\answered"
_WORK = ("person", "bulk")
_MOST_COPIES = 20


class Role(StrEnum):
    RECEIVED = auto()
    REPLY = auto()
    """Ours, and to the correspondent."""
    NOTE = auto()
    """Ours, and only to others, such as a colleague."""
    AUTOMATIC = auto()
    """The desk's own acknowledgement, or its notice of absence."""
    HAND_OVER = auto()


class Mark(StrEnum):
    """What has happened to a message since it came or went."""

    NONE = ""
    CLOSED = auto()
    REOPENED = auto()
    """A person has undone its closing or its hand-over."""
    UNDELIVERED = auto()
    PARTLY_UNDELIVERED = auto()
    """It came back only from others than the correspondent."""
    TAKEN_BACK = auto()
    """A person has found that it never went, or has undone the hand-over."""


@dataclass(frozen=True, slots=True)
class Entry:
    """What threading needs to know of a message."""

    id: str
    received_at: str
    thread_id: str
    party: str
    role: Role
    kind: str
    answers: str | None
    recipients: frozenset[str]
    has_ticket: bool = False
    flags: frozenset[str] = frozenset()
    mark: Mark = Mark.NONE
    is_listed: bool = True
    is_open: bool = False
    message_id: str = ""

    @property
    def stands(self) -> bool:
        return self.mark not in (Mark.UNDELIVERED, Mark.TAKEN_BACK) and "\\draft" not in self.flags


class Link(NamedTuple):
    thread_id: str
    party: str
    role: Role
    answers: str | None


def recipients_of(message: Message) -> frozenset[str]:
    return frozenset(map(bare, (*message.to, *message.cc, *message.links.bcc)))


def link(message: Message, ancestors: Iterable[Sequence[Entry]], own_address: str) -> Link:
    """`ancestors` are the known messages that it refers to, nearest first.

    Each is a list, oldest first, since a sender can copy another message's Message-ID.
    """
    if message.folder == "inbox":
        return _link_received(message, [each for claiming in ancestors for each in claiming])
    recipients = recipients_of(message)
    nearest, *farther = [*ancestors] or [()]

    def fits(entry: Entry) -> bool:
        return bool(recipients & correspondents(entry.party, own_address))

    # Only the message that it answers can bring in a mail that goes to someone else.
    fitting = [*filter(fits, chain(*farther))]
    # But a stranger can put her mail last in a customer's conversation, where a colleague replies.
    is_to_a_customer = not all(
        each.endswith("@" + own_address.rpartition("@")[2]) for each in recipients
    )
    is_misled = is_to_a_customer and not message.in_reply_to and not message.links.ticket_id
    candidates = chain(filter(fits, nearest), fitting if is_misled else (), nearest, fitting)
    parent = next(candidates, None)
    party = parent.party if parent else _party(bare(next(iter(message.to), "")), "")
    thread_id = parent.thread_id if parent else _new_thread_id(message, party)
    role = _role(message, recipients, party, own_address)
    return Link(thread_id, party, role, parent.id if parent else message.in_reply_to)


def correspondents(party: str, own_address: str) -> set[str]:
    """The addresses at which an answer reaches the outside person."""
    sender, _, reply_to = party.partition("\n")
    is_our_form = reply_to and sender.rpartition("@")[2] == own_address.rpartition("@")[2]
    return {reply_to} if is_our_form else {sender, reply_to} - {""}


def _link_received(message: Message, ancestors: Sequence[Entry]) -> Link:
    sender = message.sender.email.lower()
    party = _party(sender, message.reply_to.email.lower() if message.reply_to else "")
    own = next((each for each in ancestors if sender and each.party == party), None)
    ours = (each for each in ancestors if each.role is not Role.RECEIVED)
    answered = next((e for e in ours if sender in e.recipients or message.kind == "bounce"), None)
    parent = own or answered
    thread_id = own.thread_id if own else _new_thread_id(message, party)
    return Link(thread_id, party, Role.RECEIVED, parent.id if parent else None)


def _role(message: Message, recipients: frozenset[str], party: str, own_address: str) -> Role:
    if message.links.is_hand_over:
        return Role.HAND_OVER
    if message.kind in ("auto_reply", "bulk"):
        return Role.AUTOMATIC
    # With no recipient but ourselves, the customer was in a Bcc that the copy does not show.
    is_blind = recipients <= {own_address} and party.endswith("\n")
    # Where our own form names the customer only in its text, any mail to the outside is to them.
    ours = "@" + own_address.rpartition("@")[2]
    goes_out = party.endswith(f"{ours}\n") and any(not each.endswith(ours) for each in recipients)
    reaches_them = is_blind or goes_out or recipients & correspondents(party, own_address)
    return Role.REPLY if reaches_them else Role.NOTE


def _party(sender: str, reply_to: str) -> str:
    return f"{sender}\n{'' if reply_to == sender else reply_to}"


def _new_thread_id(message: Message, party: str) -> str:
    """The same for every message of one exchange, in whatever order they are read."""
    first = next(iter(message.links.references), message.links.message_id)
    root = first if first and not party.startswith("\n") else message.id
    return "t-" + hashlib.sha256(f"{root}\n{party}".encode()).hexdigest()[:24]


def bare(recipient: str) -> str:
    address = addresses.parse(recipient)
    return (address.email if address else recipient).lower()


class Thread:
    """A reply settles the message that it answers, and those before it.

    It does not settle one that came while it was being written, which no one may have read yet.
    """

    def __init__(self, entries: Sequence[Entry]) -> None:
        """Oldest first."""
        self.entries = entries
        self._position = {each.id: position for position, each in enumerate(entries)}
        self._copies: defaultdict[str, list[Entry]] = defaultdict(list)
        for each in entries:
            if each.role is Role.RECEIVED and each.message_id:
                self._copies[each.message_id].append(each)
        ours = [each for each in entries if each.role is not Role.RECEIVED]
        handing = (each for each in ours if each.role is Role.HAND_OVER and each.stands)
        self._handed_over = {id for each in handing for id in self._answered_by(each)}
        self._replies = [each for each in ours if each.role is Role.REPLY and each.stands]
        # A mail program may set the flag for a note too, so it counts only where Sent has nothing.
        self._touched = {id for each in ours for id in self._answered_by(each)}
        returned = (each for each in ours if each.mark is Mark.UNDELIVERED)
        self._returned = {
            id for each in returned if each.role is Role.REPLY for id in self._answered_by(each)
        }
        self._flagged = [
            each
            for each in entries
            if each.role is Role.RECEIVED and ANSWERED in each.flags
            if each.id not in self._touched
        ]
        settled = [*map(self._reach, self._replies), *(self._position[e.id] for e in self._flagged)]
        self._settled = max(settled, default=-1)

    def unanswered(self) -> list[Entry]:
        return [e for e in self.entries[self._settled + 1 :] if e.role is Role.RECEIVED]

    def untouched(self) -> list[Entry]:
        """Those unanswered that have no note, acknowledgement or failed reply either."""
        return [each for each in self.unanswered() if each.id not in self._touched]

    def why_it_needs_a_person(self, id: str) -> str | None:
        waiting = {each.id for each in self.unanswered()}
        if id in waiting & self._returned:
            return "undelivered"
        return "handed_over" if waiting & self._handed_over else None

    def open_ids(self) -> set[str]:
        return {
            each.id
            for each in self.unanswered()
            if each.is_listed and each.kind in _WORK and not self._is_put_away(each)
        }

    def _is_put_away(self, entry: Entry) -> bool:
        return entry.mark is Mark.CLOSED or entry.id in self._handed_over

    def answers_since(self, id: str) -> list[Entry]:
        """The replies that went after the message came. One known only by its flag counts too."""
        start = self._position[id]
        replies = [r for r in self._replies if max(self._reach(r), self._position[r.id]) >= start]
        return replies + [each for each in self._flagged if self._position[each.id] >= start]

    def written_to(self) -> set[str]:
        ours = (each for each in self.entries if each.role in (Role.REPLY, Role.NOTE))
        return {address for each in ours for address in each.recipients}

    def up_to(self, ids: Collection[str]) -> list[Entry]:
        """Those that a reply to one of these messages would settle."""
        last = max((self._position.get(id, -1) for id in ids), default=-1)
        return list(self.entries[: last + 1])

    def _reach(self, reply: Entry) -> int:
        return max((self._position[id] for id in self._answered_by(reply)), default=-1)

    def _answered_by(self, ours: Entry) -> list[str]:
        """A message that came twice, or was moved out and back, has several entries."""
        if (position := self._position.get(ours.answers or "")) is None:
            return []
        answered = self.entries[position]
        copies = self._copies.get(answered.message_id, [])[:_MOST_COPIES]
        latest = max(ours.received_at, answered.received_at)
        return [answered.id, *(each.id for each in copies if each.received_at <= latest)]
