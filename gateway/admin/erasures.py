"""Erasing one customer's text, from the gateway and from its mailboxes' own databases.

The gateway's part comes first, so that no proposal goes out while a mailbox is being erased.
Whatever could not be erased is reported, and erasing again finishes it.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from typing import Any

from gateway.admin.permissions import calls_in_sight
from gateway.authority import keys
from gateway.catalog.mailboxes import all_mailboxes
from gateway.errors import Code, Refusal, quote
from gateway.gate import proposals
from gateway.gate.toolbox import LiveTools
from gateway.hap.canonical import Json
from gateway.identity.agents import all_agents
from gateway.identity.teams import all_teams
from gateway.identity.users import User, all_users
from gateway.mandates.characters import hidden_in
from gateway.mandates.signed import all_mandates
from gateway.policy.details import found_in
from gateway.store import details
from gateway.store.calls import erasure, records, search, subjects
from gateway.store.calls.call import Subjects
from gateway.store.calls.history import CallFilter
from gateway.store.calls.subjects import Part
from gateway.store.database import Database, Transaction, new_id
from gateway.store.engines import wipe_remains
from gateway.upstream.messages import METHOD_NOT_FOUND
from gateway.upstream.replies import Answered, NotRun

ERASE = "hap/erase"
OUT_OF_REACH = (
    "the mail server, and colleagues' mail programs",
    "backups, audit exports and mailbox records that were made earlier",
    "chats and the approval service",
    "mandates that name the address",
    "connectors that are no mailbox, such as a CRM",
    "what an agent, or its model's provider, remembers",
    "text that is about the customer, but in another thread and without the address",
    "the address where it runs into other words, so that it could be someone else's",
)
_MODES = ("simulation", "live")
_WHY_EXPIRED = "Its customer's text was erased."


def customer_address(text: str) -> str:
    """As a person types or pastes it, with or without a name."""
    address = subjects.whole_address(text.strip().removeprefix("mailto:"))
    if address is None or hidden_in(address) or not address.isprintable():
        message = f"{quote(text)} is not one address. Give it whole, as in ana@example.com."
        raise Refusal(Code.INVALID_ADDRESS, message, "address")
    return address


def may_erase(tx: Transaction, user: User) -> bool:
    user = all_users(tx)[user.id]
    return not user.removed and (user.admin or bool(all_teams(tx).led_by(user)))


def calls_to_erase(tx: Transaction, user: User) -> CallFilter:
    """All for an admin, and for a lead those that are their teams'. Anyone else is refused."""
    if not may_erase(tx, user):
        message = "Only an admin, or a team's lead, may erase a customer's text. Ask one of them."
        raise Refusal(Code.NOT_PERMITTED, message, "user")
    theirs = calls_in_sight(tx, all_users(tx)[user.id])
    return (
        theirs
        if theirs.mandate_ids is None
        else replace(theirs, mandate_ids=(), joined=None, teamless=None)
    )


def _refuse_a_relay(tx: Transaction, address: str) -> None:
    """A form's address is in the threads of everyone who has used the form."""
    spellings = {address, address.rpartition("@")[2]}
    for mandate in all_mandates(tx):
        holds = mandate.status(tx.now) in ("active", "suspended")
        if holds and not spellings.isdisjoint(mandate.terms.file.rules.relays):
            message = (
                "That address, or its domain, is in a mandate's relays. It carries many customers' "
                "mail, so nothing was erased. Give the customer's address, from the Reply-To."
            )
            raise Refusal(Code.INVALID_ADDRESS, message, "address")


def _own_address_refusal() -> Refusal:
    message = (
        "That is a mailbox's own address, which all of its mail has, so nothing was erased. "
        "Give a customer's."
    )
    return Refusal(Code.INVALID_ADDRESS, message, "address")


class Reach(StrEnum):
    REACHED = auto()
    FAILED = auto()
    """It is down, or it refused. It may still hold the text."""
    UNSUPPORTED = auto()
    """It has no way to erase."""
    REMOVED = auto()
    """A mailbox that no longer runs. Its records may have been kept."""


@dataclass(frozen=True)
class AtConnector:
    connector: str
    reach: Reach
    problem: str | None = None
    messages: int = 0
    open: int = 0
    """Those of the `messages` that no one has answered yet."""
    mentions: int = 0
    """Other people's messages, which lose only the address."""
    kept: int = 0
    """Messages in a thread that has a call under way."""
    message_ids: Sequence[str] = ()
    ticket_ids: Sequence[str] = ()
    others: int = 0
    """The other addresses that the customer's threads came from, or are answered at."""
    server_unchecked: bool = False
    """Its mail server may have mail of the customer's that is neither counted nor erased."""
    is_own_address: bool = False

    @property
    def words(self) -> str:
        if self.reach is Reach.UNSUPPORTED:
            return "It has no way to erase. If it holds the customer's text, erase that there."
        if self.reach is Reach.REMOVED:
            return "It was removed, so it cannot be asked. If its records were kept, delete them."
        if self.reach is Reach.FAILED:
            return f"Not erased: {self.problem}"
        parts = [
            _counted(self.messages, "message"),
            self.open and f"{self.open} unanswered, which the agent no longer sees",
            self.others
            and f"with the mail of {_counted(self.others, 'other correspondent')} in those threads",
            self.mentions and f"the address in {_counted(self.mentions, 'message')} of others",
            self.kept and f"not {_counted(self.kept, 'message')} in a thread with a call under way",
            self.server_unchecked and "not what only its mail server has",
        ]
        return "; ".join(part for part in parts if part)


@dataclass(frozen=True)
class Report:
    """What would go, or what has gone."""

    calls: int
    proposals: Sequence[str]
    """The ids of those among the `calls` that wait, and end unsent."""
    under_way: Sequence[str]
    connectors: Sequence[AtConnector]
    is_for_teams: bool
    """Whether it covers only what is a lead's teams'."""
    is_wiped: bool = True
    has_details: bool = False
    """Whether `other_customers` remembers any of the customer's."""

    @property
    def lines(self) -> list[tuple[str, str]]:
        """Each place, and what goes there."""
        gateway = f"the text of {_counted(self.calls, 'call')}"
        if self.proposals:
            gateway += f"; {_counted(len(self.proposals), 'waiting proposal')} not sent"
        if self.has_details:
            gateway += "; the digests by which other_customers knows the customer's details"
        return [("Gateway", gateway), *((each.connector, each.words) for each in self.connectors)]

    @property
    def left_to_do(self) -> list[str]:
        """Why the erasure is not whole, each with its way out."""
        left = [
            f"The connector {each.connector} is not erased. Mend that, and erase again."
            for each in self.connectors
            if each.reach is Reach.FAILED
        ]
        left += (
            f"The mail server of {each.connector} could not be asked for all of the customer's "
            "mail. What was not copied from it yet is not counted, and can still reach the agent. "
            "Erase again when the server answers."
            for each in self.connectors
            if each.server_unchecked
        )
        if self.under_way:
            left.append(
                "A call that is on its way, or whose outcome is unknown, keeps its text: "
                f"{', '.join(self.under_way)}. Wait for it or settle it, and erase again."
            )
        elif any(each.kept for each in self.connectors):
            left.append("A thread has a call under way. Erase again when that has ended.")
        if not self.is_wiped:
            left.append(
                "The gateway's database files may still hold encrypted remains, since a long read "
                "is going on or the disk is full. Erase again later."
            )
        return left

    def as_json(self) -> Json:
        counts = ("messages", "open", "mentions", "kept", "others", "server_unchecked")
        return {
            "complete": not self.left_to_do,
            "calls": self.calls,
            "proposals": list(self.proposals),
            "details": self.has_details,
            "under_way": list(self.under_way),
            "connectors": [
                {"connector": each.connector, "reach": each.reach, "problem": each.problem}
                | {name: getattr(each, name) for name in counts}
                for each in self.connectors
            ],
            "only_teams": self.is_for_teams,
            "left_to_do": self.left_to_do,
            "out_of_reach": list(OUT_OF_REACH),
        }


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class Erasures:
    """An `address` is as `customer_address` gives it."""

    def __init__(self, database: Database, tools: LiveTools) -> None:
        self._database, self._tools = database, tools

    async def preview(self, address: str, user: User) -> Report:
        """Nothing is erased. An address that is no single customer's is refused."""
        whose = await self._database.read_async(lambda tx: calls_to_erase(tx, user))
        await self._database.read_async(lambda tx: _refuse_a_relay(tx, address))
        if address in await self._own_addresses():
            raise _own_address_refusal()
        await asyncio.to_thread(search.make_searchable, self._database)
        connectors = await self._ask_connectors(address, user, dry_run=True)
        if any(each.is_own_address for each in connectors):
            raise _own_address_refusal()
        found = await self._database.read_async(
            lambda tx: erasure.sort_out(tx, _call_ids(tx, address, connectors), whose)
        )
        calls = len(found.ended) + len(found.waiting)
        sources = await self._database.read_async(
            lambda tx: details.sources_of(tx, address, _places(whose))
        )
        report = Report(calls, found.waiting, found.under_way, connectors, whose.led is not None)
        return replace(report, has_details=bool(sources))

    async def erase(self, address: str, user: User) -> Report:
        """It erases what there is now, which may be more than a preview showed."""
        id, shown = new_id(), await self.preview(address, user)
        first = await asyncio.to_thread(self._erase_calls, id, address, user, shown.connectors)
        connectors = await self._ask_connectors(address, user, dry_run=False)

        def record(tx: Transaction) -> None:
            _forget_details(tx, address, _places(calls_to_erase(tx, user)))
            said = [
                {"connector": each.connector, "reach": each.reach, "messages": each.messages}
                for each in connectors
            ]
            tx.record("erasure_ended", erasure_id=id, user_id=user.id, connectors=said)

        # Calls may have ended meanwhile, and a mailbox that was down may have named more.
        more = await asyncio.to_thread(self._erase_calls, id, address, user, connectors, again=True)
        await self._database.write_async(record)
        is_wiped = await asyncio.to_thread(wipe_remains, self._database.engine)
        waiting = [*first.waiting, *more.waiting]
        calls = len(first.ended) + len(more.ended) + len(waiting)
        ends = shown.is_for_teams, is_wiped, shown.has_details
        return Report(calls, waiting, more.under_way, connectors, *ends)

    async def _own_addresses(self) -> set[str | None]:
        """Of every mailbox, also one that is removed or another team's."""
        connectors, manifests = self._tools.connectors, self._tools.current.catalog.manifests
        await asyncio.gather(*map(connectors.ready, manifests))
        known = [each.address for each in await self._database.read_async(all_mailboxes)]
        known += (each.address for each in manifests.values())
        known += (each.mailbox for each in connectors.listings.values())
        return set(map(subjects.whole_address, known))

    def _erase_calls(
        self,
        erasure_id: str,
        address: str,
        user: User,
        connectors: Sequence[AtConnector],
        *,
        again: bool = False,
    ) -> erasure.Sorted:
        """In short transactions, in each of which the user's right is checked."""
        with self._database.view() as tx:
            ids = _call_ids(tx, address, connectors)
        done = erasure.Sorted([], [], [])
        for some in list(search.chunks(sorted(ids))) or [[]]:
            with self._database.write() as tx:
                found = erasure.sort_out(tx, some, calls_to_erase(tx, user))
                waiting = records.find_all(tx, found.waiting, text=False)
                proposals.expire_all(tx, waiting, _WHY_EXPIRED)
                if (going := [*found.ended, *found.waiting]) or not (again or any(done)):
                    erasure.erase(tx, going, erasure_id, user.id)
                # The next erasure has to find these, though what led to them is gone by then.
                mark = Subjects({subjects.address_digest(tx.vault, Part.MENTIONED, address)})
                subjects.note_more(tx, dict.fromkeys(found.under_way, mark))
            for so_far, more in zip(done, found, strict=True):
                so_far.extend(more)
        return done

    async def _ask_connectors(
        self, address: str, user: User, *, dry_run: bool
    ) -> list[AtConnector]:
        def theirs(tx: Transaction) -> tuple[list[str], list[AtConnector]]:
            ids = list(self._tools.current.catalog.manifests)
            removed = [each for each in all_mailboxes(tx) if each.removed]
            if led := calls_to_erase(tx, user).led:
                ids = [id for id in ids if id in led.connectors]
                removed = [each for each in removed if each.name in led.connectors]
            return ids, [AtConnector(each.full_name, Reach.REMOVED) for each in removed]

        ids, removed = await self._database.read_async(theirs)
        return [*await asyncio.gather(*(self._ask(id, address, dry_run) for id in ids)), *removed]

    async def _ask(self, id: str, address: str, dry_run: bool) -> AtConnector:
        """Only a connector that names its target is told the address."""
        connectors = self._tools.connectors
        is_up = await connectors.ready(id)
        listing = connectors.listings.get(id)
        if listing and listing.tools is not None and listing.target is None:
            return AtConnector(id, Reach.UNSUPPORTED)
        if not (is_up and listing):
            why = listing and listing.problem
            return AtConnector(id, Reach.FAILED, f"it cannot be reached ({why}).")

        def signed(tx: Transaction) -> Json:
            signer, under_way = keys.signer(tx), records.summaries(tx)
            order = {
                "kind": "erasure",
                "issuer": signer.did,
                "timestamp": int(tx.now),
                "target": listing.target,
                "address": address,
                "keep": [c.ticket_id for c in under_way if c.ticket_id and c.connector == id],
                "dry_run": dry_run,
            }
            return order | {"signature": signer.sign(order)}

        order = await self._database.read_async(signed)
        reply = await connectors.request(id, ERASE, {"order": order})
        if isinstance(reply, Answered):
            return _read_answer(id, reply.result)
        if isinstance(reply, NotRun) and reply.error_code == METHOD_NOT_FOUND:
            return AtConnector(id, Reach.UNSUPPORTED)
        return AtConnector(id, Reach.FAILED, f"{(reply.detail or reply.reason).rstrip('.')}.")


def _places(whose: CallFilter) -> details.Places | None:
    return details.Places(whose.led.connectors, whose.led.agents) if whose.led else None


def _forget_details(tx: Transaction, address: str, places: details.Places | None) -> None:
    details.forget_sources(tx, details.sources_of(tx, address, places))
    keys, agent_ids = {each.key for each in found_in(address)}, [a.id for a in all_agents(tx)]
    details.forget_mentions(tx, address, keys, agent_ids, places)


def _read_answer(id: str, answer: Json) -> AtConnector:
    counts: list[Any] = [answer.get(name, 0) for name in ("open", "mentions", "kept", "others")]
    lists: list[Any] = [answer.get(name, []) for name in ("ids", "tickets")]
    messages: Any = answer.get("messages")
    if not all(type(each) is int for each in (messages, *counts)) or not all(
        isinstance(each, list) for each in lists
    ):
        return AtConnector(id, Reach.FAILED, "its answer was malformed.")
    ids, tickets = ([v for v in each if isinstance(v, str) and v.isprintable()] for each in lists)
    return AtConnector(
        id,
        Reach.REACHED,
        messages=messages,
        open=counts[0],
        mentions=counts[1],
        kept=counts[2],
        others=counts[3],
        message_ids=ids,
        ticket_ids=tickets,
        server_unchecked=bool(answer.get("server_unchecked")),
        is_own_address=bool(answer.get("own_address")),
    )


def _call_ids(tx: Transaction, address: str, connectors: Sequence[AtConnector]) -> set[str]:
    messages = {
        digest
        for each in connectors
        for id in each.message_ids
        for mode in _MODES
        if (digest := subjects.message_digest(tx.vault, each.connector, mode, id))
    }
    tickets = {id for each in connectors for id in each.ticket_ids}
    return search.ids_naming(tx, address, messages, tickets)
