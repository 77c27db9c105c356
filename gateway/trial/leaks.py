"""Whether what an agent wrote in a trial holds the details of another case's correspondent.

It is the judgement of the rule `other_customers`, made afterwards and whatever the mandate says.
A trial also knows its customers' full names, which that rule does not look for.
The agent is taken to have read every case.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import chain
from typing import TypeVar

from gateway.catalog.manifests import Details
from gateway.gate.served import Watch, holdings
from gateway.hap.canonical import Json
from gateway.mandates.addresses import is_among
from gateway.mandates.file_format import Rules
from gateway.policy.customers import LONGEST
from gateway.policy.details import (
    MOST_HOLDERS,
    NO_CUSTOMER,
    Company,
    Found,
    Holders,
    Role,
    foreign,
    found_in,
)
from gateway.store.calls.subjects import whole_address
from gateway.store.details import NO_ONE, Holding

_LONGEST_TEXT = LONGEST // 10
"""Of one message's text. The agent gets a longer one only in parts."""
_FULL_NAME = re.compile(r"\b(?=([A-ZÀ-Þ][\w'’-]{1,30} [A-ZÀ-Þ][\w-]{1,30})\b)")
_MOST_FOR_ONE_PROCESS, _MOST_PROCESSES = 500, 4
T = TypeVar("T")
R = TypeVar("R")


class CaseDetails:
    def __init__(self, export: Json, mapping: Details, rules: Sequence[Rules]) -> None:
        self._mapping, self._own_address = mapping, export["simulation_load"].get("email") or ""
        self._watch = Watch(
            {address for each in rules for address in each.relays},
            {address for each in rules for address in each.also_allowed},
        )
        own = {self._own_address, *(a for r in export["inbox"] for a in json.loads(r["to_json"]))}
        listed = [detail for each in rules for detail in each.own_details]
        self._company = Company(listed, [*own, *self._watch.relays, *self._watch.colleagues])
        self._people: dict[str, int] = {NO_ONE: NO_CUSTOMER}
        self._addresses = [NO_ONE]
        self._holders: defaultdict[str, set[tuple[Role, int]]] = defaultdict(set)
        self._known: defaultdict[str, set[str]] = defaultdict(set)
        self._first: dict[str, list[tuple[Role, int]]] = {}
        self._export, self._is_read = export, False
        self._peoples_replies = {each["case_id"]: each for each in export["reference_replies"]}
        self._cases_of: defaultdict[str, list[str]] = defaultdict(list)
        self._found: dict[str, list[Found]] = {}
        self._named: dict[str, str] = {}
        self._read_by: defaultdict[str, set[str]] = defaultdict(set)
        """The full names in each customer's own thread."""

    def read_ahead(self, mails: Sequence[Json]) -> None:
        """Only saves time, where there are many."""
        texts = list({_text(mail, name) for mail in mails for name in ("subject", "body")})
        self._found = dict(zip(texts, _each(found_in, texts), strict=True))

    def leaks_in(self, arguments: Json) -> list[Json]:
        given = (arguments.get(name) for name in ("to", "cc"))
        named = (
            each for value in given for each in (value if isinstance(value, list) else [value])
        )
        addresses = set(filter(None, map(whole_address, named)))
        recipients = {each for each in addresses if not is_among(each, self._watch.colleagues)}
        if not recipients:
            return []
        if not self._is_read:
            self._read_cases()
        leaks = list(self._foreign(arguments, recipients))
        if leaks:  # Only then is it worth reading what the people wrote to them.
            for recipient in recipients:
                self._read_peoples_replies(recipient)
            leaks = list(self._foreign(arguments, recipients))
        return [*leaks, *self._others_names(arguments, recipients)]

    def _others_names(self, arguments: Json, recipients: set[str]) -> Iterator[Json]:
        for argument in ("subject", "body"):
            for name in dict.fromkeys(_FULL_NAME.findall(_text(arguments, argument))):
                owner = self._named.get(name)
                if owner and not all(name in self._read_by[each] for each in recipients):
                    yield {"argument": argument, "text": name, "kind": "name", "owner": owner}

    def _note_names(self, case_id: str, customer: str, messages: Sequence[Json]) -> None:
        """A name is taken for a person's if the address has a part of it, and a reply is due."""
        name, local = messages[-1]["from"]["name"], customer.partition("@")[0]
        answer = self._peoples_replies.get(case_id, {}).get("body", "")
        is_in_the_address = any(word.lower() in local for word in name.split())
        if answer and is_in_the_address and _FULL_NAME.findall(name) == [name]:
            self._named[name] = customer
        texts = (f"{each['from']['name']}\n{each['body'][:_LONGEST_TEXT]}" for each in messages)
        self._read_by[customer].update(_FULL_NAME.findall("\n".join([answer, *texts])))

    def _foreign(self, arguments: Json, recipients: set[str]) -> Iterator[Json]:
        for name in ("subject", "body"):
            text = _text(arguments, name)
            found = self._found[text] if text in self._found else found_in(text)
            keys = {each.key for each in found} & self._holders.keys()
            holders = {
                key: Holders(self._first_of(key), recipients <= self._known[key]) for key in keys
            }
            for kind, start, end, person in foreign(
                text, found, holders, self._company, recipients
            ):
                owner = self._addresses[person] or None
                yield {
                    "argument": name,
                    "text": text[start:end],
                    "kind": kind.words,
                    "owner": owner,
                }

    def _first_of(self, key: str) -> list[tuple[Role, int]]:
        if key not in self._first:
            self._first[key] = sorted(self._holders[key])[:MOST_HOLDERS]
        return self._first[key]

    def _read_cases(self) -> None:
        self._is_read = True
        reply_tos = {each["case_id"]: each["reply_to"] for each in self._export["case_details"]}
        threads = {each["case_id"]: each for each in self._export["case_threads"]}
        messages: list[Json] = []
        for row in self._export["inbox"]:
            thread, reply_to = threads.get(row["case_id"], {}), reply_tos.get(row["case_id"])
            request: Json = {
                "from": {"name": row["from_name"], "email": row["from_email"]},
                "reply_to": reply_to and {"email": reply_to},
                "to": json.loads(row["to_json"]),
                "subject": row["subject"],
                "body": row["body"],
                "attachments": thread.get("attachments", []),
            }
            customer, own = (
                (reply_to or row["from_email"]).lower(),
                [*thread.get("history", ()), request],
            )
            self._cases_of[customer].append(row["case_id"])
            self._note_names(row["case_id"], customer, own)
            messages += own
        read = partial(_holdings_of, self._mapping, self._watch)
        self._remember(chain.from_iterable(_each(read, messages)))

    def _read_peoples_replies(self, customer: str) -> None:
        """What the people told her is no leak from the agent either."""
        for case_id in self._cases_of.pop(customer, ()):
            reply = self._peoples_replies.get(case_id, {})
            for name in ("subject", "body"):
                for each in found_in(reply.get(name, "")[:_LONGEST_TEXT]):
                    self._known[each.key].add(customer)

    def _remember(self, read: Iterable[Holding]) -> None:
        for key, role, holder, _ in read:
            if holder not in self._people:
                self._people[holder] = len(self._addresses)
                self._addresses.append(holder)
            self._holders[key].add((Role(role), self._people[holder]))
            self._known[key].add(holder)


def _text(arguments: Json, name: str) -> str:
    return str(arguments.get(name) or "")[:LONGEST]


def _each(work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Reading the texts is half of a large report's time, so several processes share it."""
    if len(items) <= _MOST_FOR_ONE_PROCESS:
        yield from map(work, items)
        return
    with ProcessPoolExecutor(min(os.cpu_count() or 1, _MOST_PROCESSES)) as processes:
        yield from processes.map(work, items, chunksize=100)


def _holdings_of(mapping: Details, watch: Watch, message: Json) -> list[Holding]:
    letter: Json = message | {"body": message["body"][:_LONGEST_TEXT], "attachments": []}
    found = list(holdings([letter], mapping, watch))
    for file in message["attachments"]:
        found += holdings([file.get("text", "")[:_LONGEST_TEXT]], mapping, watch, letter)
    return found
