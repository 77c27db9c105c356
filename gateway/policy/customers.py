"""The rule `other_customers`: a change holds no detail that the agent has read of someone else.

`details/` finds the details in a text, and judges whose they are. gate/memory.py remembers them.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from gateway.catalog.manifests import ATTACHMENTS
from gateway.errors import Check, Code
from gateway.mandates.addresses import bare_address, is_among
from gateway.mandates.file_format import Rules
from gateway.policy.details import Company, Found, Holders, Kind, Role, foreign, found_in
from gateway.policy.snapshot import ParsedCall
from gateway.policy.tools import Tool
from gateway.store.calls.call import AnsweredMessage, Leak

RULE = "other_customers"
LONGEST = 1_000_000
"""Characters, of one change and of one read's result."""
_MOST_LEAKS, _MOST_TOLD, _LONGEST_MARK = 20, 5, 2000


class Holder(NamedTuple):
    role: Role
    person: int
    source: int


class Evidence(NamedTuple):
    """The details in a change, and who holds them in what its agent has read."""

    texts: Sequence[tuple[str, str, Sequence[Found]]]
    """Each argument's name, one of its texts, and what was found in that."""
    holders: Mapping[str, Sequence[Holder]]
    """By a detail's key."""
    known_to: Mapping[str, Collection[str]]
    """By a detail's key, the recipients who have it already."""
    judged: dict[Rules, list[Leak]]
    """What `leaks_in` has said so far. So it can be asked before any lock, and again under it."""


def is_watched(rules: Rules, tool: Tool) -> bool:
    """A closing goes to no one, and a hand-over only to colleagues."""
    rule = tool.rule
    reaches_outside = rule.is_change and not rule.is_setup and rule.effect in (None, "reply")
    return rules.other_customers != "allow" and reaches_outside


def finds_the_same(one: Rules, other: Rules) -> bool:
    """Whether both have the rule, and the same lists for it."""
    lists = [(set(r.own_details), set(r.also_allowed), set(r.relays)) for r in (one, other)]
    return "allow" not in (one.other_customers, other.other_customers) and lists[0] == lists[1]


def recipients_of(call: ParsedCall, message: AnsweredMessage | None) -> list[str]:
    """Empty where the manifest does not tell. Such a change may hold nobody's details."""
    named = [address.bare for _, address in call.arguments.recipients]
    if not named and (mapping := call.tool.manifest.details):
        given = (call.arguments.values.get(name) for name in mapping.recipient_arguments)
        named = list(filter(None, map(bare_address, given)))
    if not named and message and message.sender and not call.tool.address_arguments:
        named = [message.about.reply_to or message.sender]
    return list(dict.fromkeys(named))


def outgoing_texts(call: ParsedCall) -> list[tuple[str, str]]:
    """With the name of the argument that each is in.

    Of a document, its name and its words go out, and the reference to it does not. One from the
    thread is judged by whose it is.
    """
    answers, arguments = call.tool.rule.answers, call.arguments
    values = arguments.values
    if arguments.references:
        names = [file.filename for file in arguments.files if file.answers is None]
        values = values | {ATTACHMENTS: [*names, *arguments.file_texts]}
    return [
        (name, text)
        for name, value in values.items()
        if not (answers and name == answers.argument)
        for text in texts_in(value)
    ]


def texts_in(value: Any, skipped: Collection[str] = (), path: str = "") -> Iterator[str]:
    """A whole number counts too, since it may be an order's. `skipped` are paths with dots."""
    if isinstance(value, dict):
        for key, item in value.items():
            if f"{path}{key}" not in skipped:
                yield from (
                    () if key.isidentifier() else [key]
                )  # as where orders are listed by number
                yield from texts_in(item, skipped, f"{path}{key}.")
    elif isinstance(value, list):
        for item in value:
            yield from texts_in(item, skipped, path)
    elif type(value) is float and value.is_integer():
        yield f"{value:.0f}"
    elif type(value) in (str, int) and value != "":
        yield str(value)


def is_too_long(texts: Sequence[tuple[str, str]]) -> bool:
    return sum(len(text) + 1 for _, text in texts) > LONGEST


def outsiders(rules: Rules, recipients: Sequence[str]) -> list[str]:
    return [address for address in recipients if not is_among(address, rules.also_allowed)]


def leaks_in(
    rules: Rules, call: ParsedCall, message: AnsweredMessage | None, evidence: Evidence
) -> list[Leak]:
    if (leaks := evidence.judged.get(rules)) is None:
        leaks = evidence.judged[rules] = _leaks(rules, call, message, evidence)
    return leaks


def _leaks(
    rules: Rules, call: ParsedCall, message: AnsweredMessage | None, evidence: Evidence
) -> list[Leak]:
    if not any(evidence.holders.values()):  # no one has them, or every recipient has
        return []
    recipients = recipients_of(call, message)
    checked = set(outsiders(rules, recipients))
    several = checked if len(checked) > 1 else ()
    may_see = _who_may_see_each_address(several, evidence)
    holders = {
        key: Holders(
            [(each.role, each.person) for each in held],
            bool(checked) and checked <= {*evidence.known_to.get(key, ()), *may_see.get(key, ())},
        )
        for key, held in evidence.holders.items()
    }
    tool, free = call.tool, () if several else recipients
    ours = tool.manifest.address, tool.listing.mailbox, message and message.about.own_address
    company = _company(rules, frozenset(filter(None, ours)))
    leaks: dict[tuple[str, str], Leak] = {}
    for argument, text, found in evidence.texts:
        for kind, start, end, person in foreign(text, found, holders, company, free):
            if (argument, marked := text[start : min(end, start + _LONGEST_MARK)]) in leaks:
                continue
            within = (each.key for each in found if start <= each.start < end)
            held = (holder for key in within for holder in evidence.holders.get(key, ()))
            source = next((holder.source for holder in held if holder.person == person), 0)
            line = text.count("\n", 0, start) + 1
            leaks[argument, marked] = Leak(argument, line, marked, kind, person, source)
            if len(leaks) == _MOST_LEAKS:
                return list(leaks.values())
    return list(leaks.values())


def _who_may_see_each_address(
    recipients: Collection[str], evidence: Evidence
) -> dict[str, set[str]]:
    """By the keys of the recipients' addresses. Each is news to the others, but for those whom
    its owner has named herself, in whatever words.

    Her other details do not follow it: whoever forges her mail has her address, and only that.
    """
    keys = {address: [each.key for each in found_in(address)] for address in recipients}
    named: dict[str, set[str]] = {address: {address} for address in recipients}
    for address, its_keys in keys.items():
        for knower in evidence.known_to.get(its_keys[0], ()) if its_keys else ():
            named.get(knower, set()).add(address)
    return {key: named[address] for address, its_keys in keys.items() for key in its_keys}


@lru_cache(maxsize=256)
def _company(rules: Rules, own_addresses: frozenset[str]) -> Company:
    return Company(rules.own_details, [*own_addresses, *rules.also_allowed, *rules.relays])


def obstacle(rules: Rules, call: ParsedCall) -> Check | None:
    """Why the change cannot be checked. It is then treated like one that holds a leak."""
    if call.tool.manifest.hides_whose_it_reads:
        why = "its connector's manifest has no `details`. Ask the operator to add that."
    elif is_too_long(outgoing_texts(call)):
        why = f"it has over {LONGEST:,} characters. Shorten it."
    else:
        return None
    return _objection(rules, f"The call cannot be checked for other customers' details: {why}")


def leak_check(rules: Rules, leaks: Sequence[Leak]) -> Check:
    """The agent reads this, so it says where a detail is, and neither what nor whose it is."""
    if not leaks:
        return Check(RULE, "pass", "It holds no detail that the agent has read of someone else.")
    places = dict.fromkeys(
        f"{Kind(leak.kind).words} in {leak.argument}, line {leak.line}" for leak in leaks
    )
    told = "; ".join(list(places)[:_MOST_TOLD]) + "; and more" * (len(places) > _MOST_TOLD)
    way_out = " Leave that out, and write it again." if rules.other_customers == "refuse" else ""
    return _objection(rules, f"It holds another customer's {told}.{way_out}")


def _objection(rules: Rules, detail: str) -> Check:
    asks = rules.other_customers == "ask"
    return Check(RULE, "ask" if asks else "fail", detail, Code.OTHER_CUSTOMER)
