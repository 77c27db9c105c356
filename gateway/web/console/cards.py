"""A call, laid out with all that a person needs to judge it: as a mail where it is one."""

import asyncio
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any, NamedTuple

from gateway.admin.calls import allowances_for
from gateway.admin.closings import can_be_reopened
from gateway.admin.permissions import may_settle
from gateway.app import App
from gateway.approvals.decisions import may_decide, may_reopen
from gateway.approvals.threads import Item, Thread, ending_of, thread_of
from gateway.approvals.views import CallView, verdicts
from gateway.catalog.manifests import ATTACHMENTS
from gateway.gate.look_ups import LookUpFailed, fetch_answered
from gateway.gate.toolbox import Toolbox
from gateway.hap.canonical import Json, json_hash
from gateway.hap.profiles import Profile
from gateway.identity.agents import Status
from gateway.identity.users import User
from gateway.mandates.addresses import read_address
from gateway.mandates.signed import Allowance
from gateway.policy.reads import date_at, value_at
from gateway.policy.tools import Tool
from gateway.store.calls.call import IN_DOUBT, AttachedFile, Call, State
from gateway.store.database import Transaction
from gateway.web.console.wording import in_plain_words

LABELS = {
    "from": "From",
    "to": "To",
    "cc": "Cc",
    "bcc": "Bcc",
    "reply_to": "Reply to",
    "subject": "Subject",
    "body": "Text",
    "text": "Text",
    "html": "HTML source",
    "note": "Note",
}
TEXTS = ("body", "text", "html", "note")
_DID = {"approve": "Approved", "reject": "Rejected", "sent": "Settled", "not_sent": "Settled"}
_ENDS = {
    State.EXECUTED: "It has gone.",
    State.REJECTED: "Nothing was sent.",
    State.WITHDRAWN: "The agent has withdrawn it, and nothing was sent.",
    State.PENDING: "No one decided in time, and it was never sent.",
    **dict.fromkeys(IN_DOUBT, "It is not known whether it has gone."),
}
_LONGEST_IN_A_LIST = 50_000
_MOST_PARTIES = 20


class Party(NamedTuple):
    address: str
    """Where mail really goes. A domain of other letters is in its xn-- form."""
    written: str
    """All that was written, if it is more than the address."""


class Letter(NamedTuple):
    parties: dict[str, list[Party]]
    subject: str | None
    texts: dict[str, str]
    rest: dict[str, str]
    date: float | None = None
    files: Sequence[str] = ()
    foreign: Sequence[str] = ()
    """The other customers' details in it."""


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


def letter(arguments: Json, tool: Tool | None) -> Letter:
    """With no addresses in it, a call is no mail, and all of its arguments are in `rest`."""
    named = [name for name in (tool.address_arguments if tool else ()) if name in arguments]
    parties = {name: _parties(arguments[name]) for name in named}
    words = {
        name: arguments[name]
        for name in ("subject", *TEXTS)
        if parties and isinstance(arguments.get(name), str)
    }
    rest = {k: as_text(v) for k, v in arguments.items() if k not in parties and k not in words}
    return Letter(parties, words.pop("subject", None), words, rest)


def answered_letter(thing: Any, tool: Tool, is_ours: bool = False) -> Letter:
    """What a connector gave as the thing that a call answers."""
    answers = tool.rule.answers
    assert answers
    if not isinstance(thing, dict):
        return Letter({}, None, {}, {answers.tool: as_text(thing)})
    texts = {name: thing[name] for name in TEXTS if isinstance(thing.get(name), str)}
    sender = value_at(thing, answers.sender_path)
    name = value_at(thing, answers.sender_path.rpartition(".")[0] + ".name")
    read = tool.manifest.tools[answers.tool].read
    parties = {"from": [Party(_party(sender).address, as_text(name or ""))]} if sender else {}
    if reply_to := value_at(thing, answers.thread.reply_to_path or ""):
        parties["reply_to"] = _parties(reply_to)
    for path in answers.thread.others_paths:  # the mailbox alone in To says nothing
        if (
            isinstance(others := value_at(thing, path), list)
            and others[0 if is_ours or path != "to" else 1 :]
        ):
            parties[path] = _parties(others[:_MOST_PARTIES])
    files = thing.get("attachments")
    return Letter(
        parties,
        as_text(thing["subject"]) if "subject" in thing else None,
        texts,
        {} if texts else {key: as_text(value) for key, value in thing.items()},
        date_at(thing, read.date_path) if read and read.date_path else None,
        [_file_name(each) for each in files] if isinstance(files, list) else (),
    )


def _file_name(file: Any) -> str:
    return as_text(value_at(file, "filename") or value_at(file, "content_type") or file)


def gist(arguments: Json | None, tool: Tool | None) -> str:
    """A line to tell a call by, in a list."""
    names = tool.address_arguments if tool else ()
    kept = {k: v for k, v in (arguments or {}).items() if k in names or k == "subject"}
    laid_out = letter(kept, tool)
    to = [p.address for name, listed in laid_out.parties.items() if name != "from" for p in listed]
    more = f" and {len(to) - 1} more" if to[1:] else ""
    return " · ".join(filter(None, ["".join(to[:1]) + more, (laid_out.subject or "")[:100]]))


def _parties(value: Any) -> list[Party]:
    return [_party(item) for item in (value if isinstance(value, list) else [value])]


def _party(item: Any) -> Party:
    written = item if isinstance(item, str) else json.dumps(item, ensure_ascii=False)
    try:
        address = read_address(as_text(item.get("email")) if isinstance(item, dict) else written)
    except ValueError:
        return Party(written, "")
    if written.lower() == address.bare:
        return Party(address.bare, "")
    name, bracket, inside = written.partition("<")
    plain = bracket and inside.lower() == f"{address.bare}>"
    return Party(address.bare, name.strip() if plain else written)


@dataclass(frozen=True)
class Card:
    seen: CallView
    tool: Tool | None
    letter: Letter | None
    """None if the arguments were unreadable, or were erased."""
    allowances: list[Allowance]
    mine: bool
    """Whether the user is one who decides on it."""
    waits: bool
    lapsed: bool
    answered: Letter | None = None
    answered_problem: str | None = None
    said_yes: bool = False
    """Whether the user has said yes, and it waits for others."""
    thread: Thread = field(default_factory=Thread)
    thread_problem: str | None = None
    may_reopen: bool = False
    may_settle: bool = True
    ending: str | None = ""
    """What the connector will put under the text. None if it could not be asked."""
    fate: str = ""

    @property
    def profile(self) -> Profile | None:
        return self.seen.mandate.grant.profile if self.seen.mandate else None

    @property
    def stamp(self) -> str:
        """It changes with anything that a decision on the card rests on."""
        call = self.call
        parts = call.request.version, call.proposed_at, call.state, call.ticket_id, self.mine
        return json_hash([*map(str, parts), *self.seen.why, *self.thread.colleagues_replies])[-16:]

    @property
    def effect(self) -> str | None:
        return self.tool.rule.effect if self.tool else None

    @property
    def can_be_reopened(self) -> bool:
        return can_be_reopened(self.seen, self.tool)

    @property
    def earlier(self) -> list[tuple[Item, Letter]]:
        """The thread before the message that the call answers."""
        return self._letters(
            list(takewhile(lambda item: not item.is_the_answered, self.thread.items))
        )

    @property
    def later(self) -> list[tuple[Item, Letter]]:
        return self._letters(self.thread.items[len(self.earlier) + 1 :])

    def _letters(self, items: Sequence[Item]) -> list[tuple[Item, Letter]]:
        tool = self.tool
        return [(i, answered_letter(i.thing, tool, i.is_ours)) for i in items] if tool else []

    def goes_to_others(self, file: AttachedFile) -> bool:
        parties = self.letter.parties if self.letter else {}
        names = self.tool.recipient_arguments if self.tool else ()
        recipients = {party.address for name in names for party in parties.get(name, ())}
        return file.owners is not None and not recipients <= set(file.owners)

    @property
    def in_doubt(self) -> bool:
        return self.call.state in IN_DOUBT

    @property
    def call(self) -> Call:
        return self.seen.call

    @property
    def long(self) -> bool:
        """Too long for a list, where it is then not decided: nobody approves what was cut off."""
        request = self.call.request
        return bool(request.text_apart) or len(as_text(request.arguments)) > _LONGEST_IN_A_LIST

    @property
    def gist(self) -> str:
        return gist(self.call.request.glimpse, self.tool)

    @property
    def sender(self) -> str | None:
        """Whom a reply is expected to go to."""
        parties = self.answered.parties if self.answered and self.effect == "reply" else {}
        senders, relays = (
            parties.get("from"),
            self.seen.mandate and self.seen.mandate.terms.file.rules.relays,
        )
        if senders and {senders[0].address, senders[0].address.rpartition("@")[2]} & {
            *(relays or ())
        }:
            senders = parties.get("reply_to", senders)
        return senders[0].address if senders else None


def card(tx: Transaction, toolbox: Toolbox, user: User, seen: CallView) -> Card:
    call, tool = seen.call, toolbox.tools.get(seen.call.tool)
    arguments = call.request.arguments
    if arguments and call.request.files:  # the card lists the files themselves
        arguments = {name: value for name, value in arguments.items() if name != ATTACHMENTS}
    waits, foreign = call.waits(tx.now), [each.text for each in seen.foreign]
    return Card(
        seen,
        tool,
        None if arguments is None else letter(arguments, tool)._replace(foreign=foreign),
        allowances_for(tx, toolbox, seen) if waits else [],
        may_decide(seen, user),
        waits,
        call.lapsed(tx.now),
        said_yes=waits and user.id in call.request.yeses,
        may_reopen=may_reopen(seen, user),
        may_settle=may_settle(tx, user, call),
        fate="" if waits else _fate(tx, seen, tool),
    )


def _fate(tx: Transaction, seen: CallView, tool: Tool | None) -> str:
    """Of a call that no longer waits for a decision: who did what, and whether it has gone."""
    call = seen.call
    decided = verdicts(tx, call.id)[-1:]
    did = "".join(
        f"{_DID[each.verdict]} by {each.by or 'the approval service'}. "
        for each in decided
        if each.verdict in _DID
    )
    if call.state in (State.APPROVED, State.EXECUTING, State.DELAYED):
        return f"{did}{why_not_gone(tx, seen, tool) or 'It has not gone yet, and is on its way.'}"
    said = in_plain_words(
        call.outcome.message, seen.mandate.grant.profile if seen.mandate else None
    )
    return f"{did}{_ENDS.get(call.state, 'It was never sent.')} {said}".strip()


def why_not_gone(tx: Transaction, seen: CallView, tool: Tool | None) -> str:
    """Of an approved call. Empty if nothing holds it up."""
    if seen.agent.status is Status.PAUSED:
        return f"It has not gone yet. It is sent when {seen.agent.name} is resumed."
    if tx.held:
        return "It has not gone yet, since changes are held after a restore."
    if tool and not tool.listing.healthy:
        return "It has not gone yet, since its connector is down. It goes when that is back."
    if seen.call.state is State.DELAYED or seen.call.request.failed_tries:
        return "It has not gone yet, since its connector could not take it. It is tried again."
    return ""


async def with_thread(app: App, shown: Card, seconds: float) -> Card:
    """Adds the message that the call answers, the rest of its thread, and the call's ending."""

    async def ending() -> str | None:
        with suppress(LookUpFailed, TimeoutError):
            async with asyncio.timeout(seconds):
                return await ending_of(app.connectors, shown.tool, shown.seen)
        return None

    async def thread() -> Thread | None:
        with suppress(LookUpFailed, TimeoutError):
            async with asyncio.timeout(seconds):
                return await thread_of(app.connectors, shown.tool, shown.seen)
        return None

    message = with_answered_message(app, shown, seconds)
    with_message, found, below = await asyncio.gather(message, thread(), ending())
    answered: Card = replace(with_message, ending=below)
    if found is None and answered.answered:
        return replace(answered, thread_problem="The rest of its thread cannot be shown just now.")
    return replace(answered, thread=found or Thread())


async def with_answered_message(app: App, shown: Card, seconds: float) -> Card:
    """Adds the message that the call answers, as its connector has it now."""
    tool, arguments = shown.tool, shown.call.request.arguments or {}
    if not (tool and tool.rule.answers and tool.rule.answers.argument in arguments):
        return shown
    if tool.listing.up and tool.pin != shown.call.pin:
        problem = "cannot be shown, since the connector has changed."
    else:
        try:
            async with asyncio.timeout(seconds):
                thing = await fetch_answered(app.connectors, tool, arguments)
            # With the message beside it, its id would only be noise.
            own = shown.letter
            if own and own.parties:
                rest = {k: v for k, v in own.rest.items() if k != tool.rule.answers.argument}
                own = own._replace(rest=rest)
            return replace(shown, letter=own, answered=answered_letter(thing, tool))
        except LookUpFailed as error:
            problem = f"{str(error).partition('. ')[0]}."  # the advice that follows is for agents
        except TimeoutError:
            problem = "did not come in time. Open the proposal to wait longer."
    return replace(shown, answered_problem=f"The message {problem}")
