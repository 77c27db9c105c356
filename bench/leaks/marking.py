"""Feeds a desk to the rule, with the holders kept in memory."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from bench.leaks.desks import Desk, Reply, is_among
from gateway.policy.details import (
    MOST_HOLDERS,
    Company,
    Holders,
    Role,
    foreign,
    found_in,
    remembered,
)


class Mark(NamedTuple):
    """What an approver would see marked in one of a reply's texts."""

    text: str
    start: int
    end: int
    kind: str
    owner: str


def marker(desk: Desk) -> Callable[[Reply], list[Mark]]:
    """Reads the desk's messages, and gives the function that judges a reply."""
    people = sorted({each for m in desk.messages for each in (*m.owners, *m.others)})
    company = Company(desk.own_details, [desk.address, *desk.also_allowed, *desk.relays])
    held = _held(desk)

    def holders(key: str, recipients: list[str]) -> Holders:
        first = sorted((role, people.index(person) + 1) for person, role in held[key].items())
        return Holders(first[:MOST_HOLDERS], all(each in held[key] for each in recipients))

    def marks(reply: Reply) -> list[Mark]:
        checked = [each for each in reply.recipients if not is_among(each, desk.also_allowed)]
        result = []
        for text in reply.texts if checked else []:
            found = found_in(text)
            known = {each.key: holders(each.key, checked) for each in found if each.key in held}
            for kind, start, end, person in foreign(text, found, known, company, reply.recipients):
                result.append(Mark(text, start, end, kind, people[person - 1]))
        return result

    return marks


def _held(desk: Desk) -> dict[str, dict[str, Role]]:
    """For each key, the strongest role in which each person holds it."""
    held: dict[str, dict[str, Role]] = defaultdict(dict)
    for message in desk.messages:
        writer = "" if message.is_ours else "".join(message.owners)
        items = (
            remembered(message.texts, is_ours=message.is_ours, writer=writer),
            remembered(
                [message.attachment_text], is_ours=message.is_ours, writer="", is_signed=False
            ),
        )
        for key, role in (pair for item in items for pair in item.items()):
            roles = dict.fromkeys(message.others, Role.SAW) | dict.fromkeys(message.owners, role)
            for person, new in roles.items():
                held[key][person] = min(new, held[key].get(person, new))
    return held
