"""Finds each customer's message and the company's first reply to it."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from email_connector.trial.envelopes import Envelope, Skipped

# With only a subject to go by, a mail that comes later than this is about something else.
LONGEST_WAIT_SECONDS = 60 * 24 * 3600
_MOST_ANCESTORS_FOLLOWED = 50


class Pair(NamedTuple):
    request: Envelope
    reply: Envelope


def pair(envelopes: Iterable[Envelope], skipped: Counter[Skipped]) -> list[Pair]:
    """Oldest request first. Every message that is in no pair is counted in `skipped`."""
    by_id: dict[int, Envelope] = {}
    requests: list[Envelope] = []
    replies: list[Envelope] = []
    seen: set[int] = set()
    for message in envelopes:
        if message.skipped:
            skipped[message.skipped] += 1
        elif (identity := _identity(message)) in seen:
            skipped[Skipped.DUPLICATE] += 1
            continue
        else:
            seen.add(identity)
            (replies if message.from_company else requests).append(message)
        if message.id is not None:
            by_id.setdefault(message.id, message)
    del seen

    requests.sort(key=_arrival)
    by_topic: defaultdict[int, list[Envelope]] = defaultdict(list)
    for request in requests:
        for customer in request.customers:
            by_topic[hash((customer, request.topic))].append(request)

    first_replies: dict[int, Envelope] = {}
    for reply in sorted(replies, key=_departure):
        answered = _by_thread(reply, by_id) or _by_topic(reply, by_topic)
        if answered is None:
            skipped[Skipped.NO_REPLY] += 1
        elif first_replies.setdefault(answered.number, reply) is not reply:
            skipped[Skipped.LATER_REPLY] += 1
    skipped[Skipped.UNANSWERED] += len(requests) - len(first_replies)
    return [Pair(r, first_replies[r.number]) for r in requests if r.number in first_replies]


def _identity(message: Envelope) -> int:
    if message.id is not None:
        return hash((message.id, message.sender))
    moment = message.number if message.sent_at is None else message.sent_at
    return hash((moment, message.sender, message.customers, message.topic))


def _arrival(request: Envelope) -> float:
    return -math.inf if request.sent_at is None else request.sent_at


def _departure(reply: Envelope) -> float:
    return math.inf if reply.sent_at is None else reply.sent_at


def _by_thread(reply: Envelope, by_id: dict[int, Envelope]) -> Envelope | None:
    """The nearest request above it, looking past acknowledgements and colleagues' forwards."""
    waiting = list(reply.ancestors)
    for _ in range(_MOST_ANCESTORS_FOLLOWED):
        if not waiting:
            break
        ancestor = by_id.get(waiting.pop(0))
        if ancestor is None:
            continue
        if not ancestor.from_company and not ancestor.skipped and _reaches(reply, ancestor):
            return ancestor
        waiting += ancestor.ancestors
    return None


def _reaches(reply: Envelope, request: Envelope) -> bool:
    """A mail in the thread that goes only to a courier or a supplier is no answer."""
    wanted = {address.rpartition("@")[2] for address in request.customers}
    return not reply.customers or any(a.rpartition("@")[2] in wanted for a in reply.customers)


def _by_topic(reply: Envelope, by_topic: dict[int, list[Envelope]]) -> Envelope | None:
    for customer in reply.customers:
        requests = by_topic.get(hash((customer, reply.topic)), [])
        if earlier := bisect_right(requests, _departure(reply), key=_arrival):
            wait = _departure(reply) - _arrival(requests[earlier - 1])
            if wait <= LONGEST_WAIT_SECONDS or math.isinf(wait):
                return requests[earlier - 1]
    return None
