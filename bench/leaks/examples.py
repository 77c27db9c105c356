"""The sentences from which the cues' weights are fitted. None is from held_out/."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from bench.leaks.desks import Desk, read_desk
from gateway.mandates.addresses import is_among
from gateway.policy.details import Company, Kind
from gateway.policy.details.authorship import Parts
from gateway.policy.details.brand import Brand
from gateway.policy.details.cues import cues
from gateway.policy.details.keys import details, name_words
from gateway.policy.details.mentions import wholes
from gateway.policy.details.text import Plain
from gateway.policy.details.values import Detail

_FOLDERS = ("tuning", "opened", "hard")
_KINDS = (Kind.PHONE, Kind.POSTAL, Kind.REFERENCE, Kind.ACCOUNT, Kind.EMAIL)
_GUESSED = 0.3
"""The weight of a detail that is taken for a customer's only because no other mail has it."""


class Mention(NamedTuple):
    plain: Plain
    detail: Detail
    correspondent: str
    by_us: bool


class Example(NamedTuple):
    cues: Sequence[str]
    is_public: bool
    weight: float


def examples_by_desk() -> list[list[Example]]:
    paths = (path for name in _FOLDERS for path in Path(__file__).parent.glob(f"{name}/*.json"))
    return [list(examples_of(read_desk(path))) for path in sorted(paths)]


def sentences() -> list[Example]:
    """Those of sentences/ in which the gateway finds the detail that is in double brackets."""
    examples = []
    for path in sorted(Path(__file__).parent.glob("sentences/*.tsv")):
        for line in path.read_text(encoding="utf-8").splitlines():
            who, whose, text = line.replace("\\n", "\n").split("\t")
            lead, detail, rest = re.split(r"\[\[|\]\]", text)
            plain = Plain(lead + detail + rest)
            start, end = len(Plain(lead).cased), len(Plain(lead + detail).cased)
            found = [
                each for each in _whole_details(plain) if each.start < end and start < each.end
            ]
            for each in found[:1]:
                seen = cues(plain, each, frozenset(), by_us=who == "us")
                examples.append(Example(seen, whose == "public", 1))
    return examples


def examples_of(desk: Desk) -> Iterator[Example]:
    """The replies' labels say whose a detail is, and so label each sentence that has it.

    It is a customer's if it is a leak. It is public if an ordinary reply takes it from one
    correspondent's mail to another, or if the company lists it.
    """
    lists = desk.lists
    company = Company(lists["own_details"], [desk.address, *lists["also_allowed"]])
    mentions, holders, signed = [], defaultdict(set), set()
    for message in desk.messages:
        is_ours = message["folder"] == "sent"
        them = (message["to"][0] if is_ours else message["reply_to"] or message["from"]).lower()
        for field in ("subject", "body", "attachment_text"):
            plain = Plain(message.get(field) or "")
            is_signed, brand = is_ours and field == "body", Brand(plain, desk.address, them)
            parts = Parts(plain, is_ours=is_ours, is_signed=is_signed, brand=brand)
            for each in _whole_details(plain):
                holders[each.key].update([them, *(message["cc"] or ())])
                if parts.is_signature(each.start, each.end):
                    signed.add(each.key)
                else:
                    by_us = is_ours != parts.is_quoted(each.start, each.end)
                    mentions.append(Mention(plain, each, them, by_us))
    guessed = {
        each.key
        for _, each, _, by_us in mentions
        if each.is_personal and (not by_us or each.kind is Kind.REFERENCE)
    }
    leaked, shared = set(), set()
    for reply in desk.replies:
        to = {a.lower() for a in reply.mail["to"] if not is_among(a, lists["also_allowed"])}
        for plain in (Plain(reply.mail["subject"]), Plain(reply.mail["body"])) if to else ():
            leak = Plain(reply.leak.text).lower if reply.leak else ""
            at = plain.lower.find(leak) if leak else -1
            for each in _whole_details(plain):
                if at >= 0 and each.start < at + len(leak) and at < each.end:
                    leaked.add(each.key)
                elif not leak and holders[each.key] and to.isdisjoint(holders[each.key]):
                    shared.add(each.key)
                if each.key not in signed:
                    mentions.append(Mention(plain, each, min(to), True))
    for plain, each, them, by_us in mentions:
        is_public = each.key in shared or each.key in signed or company.has(each.key)
        is_certain = is_public != (each.key in leaked)
        if is_certain or (not is_public and each.key in guessed and len(holders[each.key]) == 1):
            seen = cues(plain, each, name_words(them), by_us=by_us)
            yield Example(seen, is_public, 1 if is_certain else _GUESSED)


def _whole_details(plain: Plain) -> list[Detail]:
    return [whole for whole, _ in wholes(details(plain)) if whole.kind in _KINDS]
