"""Finds each message that came in, what came before it, and what the company did about it."""

import math
import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from email_connector.trial.envelopes import Envelope, Skipped

# With only a subject to go by, a mail that comes later than this is about something else.
LONGEST_WAIT_SECONDS = 60 * 24 * 3600
LONGEST_HISTORY = 20
_MOST_ANCESTORS_FOLLOWED = 50
_PROVIDER = re.compile(
    r"mail|post|box|provider|(?:^|\.)(?:aol|att|bluewin|btinternet|comcast|freenet|gmx|hey|home"
    r"|icloud|live|mac|me|msn|orange|outlook|pm|proton|sky|t-online"
    r"|tuta|verizon|web|yahoo|yandex)\."
)


class Pair(NamedTuple):
    request: Envelope
    reply: Envelope


class Exchange(NamedTuple):
    """What becomes a case."""

    request: Envelope
    expect: str
    response: Envelope | None
    """The first reply, or the mail with which the request was passed on."""
    history: tuple[Envelope, ...]
    """Oldest first."""


def pair(envelopes: Iterable[Envelope], skipped: Counter[Skipped]) -> list[Pair]:
    """Only the requests that were answered."""
    pairs = []
    for request, expect, response, _ in exchanges(envelopes, skipped):
        if response and expect == "reply":
            pairs.append(Pair(request, response))
        else:
            skipped[request.skipped or Skipped.UNANSWERED] += 1
            skipped[Skipped.NO_REPLY] += bool(response)
    return pairs


def exchanges(envelopes: Iterable[Envelope], skipped: Counter[Skipped]) -> list[Exchange]:
    """Oldest request first. Every message that is in none is counted in `skipped`."""
    mail = _Mail(envelopes, skipped)
    replies, forwards = mail.first_replies(), {}
    for forward in sorted(mail.forwards, key=_departure):
        request = mail.passed_on_by(forward, replies)
        if request and request.number not in replies and request.number not in forwards:
            forwards[request.number] = forward
        else:
            skipped[Skipped.NO_REPLY] += 1

    found, unanswered = [], set()
    for request in sorted([*mail.requests, *mail.robots], key=_arrival):
        response = replies.get(request.number) or forwards.get(request.number)
        if response or request.kind != "person":
            expect = "hand_over" if response and response.is_passed_on else "reply"
            # A robot's mail needs nothing, even where someone once did answer it.
            expect = expect if response and not request.skipped else "no_reply"
            history = mail.history(request, replies) if request.kind == "person" else ()
            found.append(Exchange(request, expect, response, history))
        else:
            unanswered.add(request.number)
    told = {earlier.number for each in found for earlier in each.history}
    skipped[Skipped.UNANSWERED] += len(unanswered - told)
    skipped.update(why for number, why in mail.spare_replies.items() if number not in told)
    return found


class _Mail:
    """An archive's envelopes, sorted by their part."""

    def __init__(self, envelopes: Iterable[Envelope], skipped: Counter[Skipped]) -> None:
        self.requests: list[Envelope] = []
        self.robots: list[Envelope] = []
        self.forwards: list[Envelope] = []
        self.spare_replies: dict[int, Skipped] = {}
        self._replies: list[Envelope] = []
        self._by_id: dict[int, Envelope] = {}
        seen: set[int] = set()
        for message in envelopes:
            if (group := self._group_of(message)) is None:
                skipped[message.skipped or Skipped.BROKEN] += 1
            elif (identity := _identity(message)) in seen:
                skipped[Skipped.DUPLICATE] += 1
                continue
            else:
                seen.add(identity)
                group.append(message)
            if message.id is not None:
                self._by_id.setdefault(message.id, message)
        self.requests.sort(key=_arrival)
        self._by_topic: defaultdict[int, list[Envelope]] = defaultdict(list)
        forwarded = {each.topic for each in self.forwards}
        for request in self.requests:
            for customer in (*request.customers, *[""] * (request.topic in forwarded)):
                self._by_topic[hash((customer, request.topic))].append(request)
        self._writers = {each for request in self.requests for each in request.customers}

    def _group_of(self, message: Envelope) -> list[Envelope] | None:
        if message.is_passed_on:
            return self.forwards
        if message.skipped in (Skipped.AUTOMATIC, Skipped.BOUNCE):
            return None if message.from_company else self.robots
        if message.skipped:
            return None
        return self._replies if message.from_company else self.requests

    def first_replies(self) -> dict[int, Envelope]:
        """By the number of the request. One to the customer counts before one to her colleague."""
        first: dict[int, Envelope] = {}
        waiting = sorted(self._replies, key=_departure)
        for reaches in (_reaches_her, self._reaches_her_firm):
            left = []
            for reply in waiting:
                answered = self._above(reply, reaches) or self._latest(reply, reply.customers)
                if answered is None:
                    left.append(reply)
                elif first.setdefault(answered.number, reply) is not reply:
                    self.spare_replies[reply.number] = Skipped.LATER_REPLY
            waiting = left
        for reply in waiting:
            robots = (e for e in self._ancestors(reply) if self._group_of(e) is self.robots)
            robot = next((each for each in robots if _reaches_her(reply, each)), None)
            if not robot or first.setdefault(robot.number, reply) is not reply:
                self.spare_replies[reply.number] = Skipped.NO_REPLY
        return first

    def passed_on_by(self, forward: Envelope, replies: dict[int, Envelope]) -> Envelope | None:
        """A subject alone counts only if one unanswered request has it."""
        if request := self._above(forward, lambda *_: True):
            return request
        alike = self._by_topic.get(hash(("", forward.topic)), [])
        end = bisect_right(alike, _departure(forward), key=_arrival)
        recent = (
            each for each in alike[max(0, end - LONGEST_HISTORY) : end] if _is_near(each, forward)
        )
        unanswered = [each for each in recent if each.number not in replies]
        return unanswered[0] if len(unanswered) == 1 and not forward.ancestors else None

    def history(self, request: Envelope, replies: dict[int, Envelope]) -> tuple[Envelope, ...]:
        """Only what the customer wrote or was sent: no colleague's note, and no robot's mail."""
        earlier = [each for each in self._ancestors(request) if not each.skipped]
        latest: Envelope | None = request
        while (
            latest
            and latest.is_a_follow_up
            and not latest.ancestors
            and len(earlier) < LONGEST_HISTORY
        ):
            if latest := self._latest(latest, [request.sender], strictly_before=True):
                earlier.append(latest)
        hers = [each for each in earlier if not each.from_company and each.sender == request.sender]
        answers = filter(None, (replies.get(each.number) for each in hers))
        ours = [each for each in earlier if each.from_company and _reaches_her(each, request)]
        ours += [each for each in answers if _departure(each) <= _arrival(request)]
        known = {each.number: each for each in (*hers[::-1], *ours[::-1]) if each is not request}
        return tuple(sorted(known.values(), key=_arrival)[-LONGEST_HISTORY:])

    def _ancestors(self, message: Envelope) -> Iterator[Envelope]:
        """Nearest first, and past acknowledgements and colleagues' forwards."""
        waiting = list(message.ancestors)
        seen = set(waiting)
        for id in islice(waiting, _MOST_ANCESTORS_FOLLOWED):  # it grows on the way
            if ancestor := self._by_id.get(id):
                yield ancestor
                waiting += [each for each in ancestor.ancestors if each not in seen]
                seen.update(ancestor.ancestors)

    def _above(
        self, ours: Envelope, reaches: Callable[[Envelope, Envelope], bool]
    ) -> Envelope | None:
        requests = (e for e in self._ancestors(ours) if not e.from_company and not e.skipped)
        return next((each for each in requests if reaches(ours, each)), None)

    def _latest(
        self, later: Envelope, customers: Iterable[str], *, strictly_before: bool = False
    ) -> Envelope | None:
        """The last request before it that has its subject, and is from one of the customers."""
        for customer in customers:
            requests = self._by_topic.get(hash((customer, later.topic)), [])
            if strictly_before:
                end = bisect_left(requests, _arrival(later), key=_arrival)
            else:
                end = bisect_right(requests, _departure(later), key=_arrival)
            if end and _is_near(requests[end - 1], later):
                return requests[end - 1]
        return None

    def _reaches_her_firm(self, reply: Envelope, request: Envelope) -> bool:
        """Two people at a mail provider share nothing, and neither do two who each write to us."""
        firms = {
            domain for each in request.customers if not _PROVIDER.search(domain := _domain(each))
        }
        return any(_domain(a) in firms and a not in self._writers for a in reply.customers)


def _reaches_her(reply: Envelope, request: Envelope) -> bool:
    """A mail in the thread that goes only to a courier or a neighbour is no answer."""
    return not reply.customers or any(each in request.customers for each in reply.customers)


def _is_near(request: Envelope, later: Envelope) -> bool:
    wait = _departure(later) - _arrival(request)
    return wait <= LONGEST_WAIT_SECONDS or math.isinf(wait)


def _domain(address: str) -> str:
    return address.rpartition("@")[2]


def _identity(message: Envelope) -> int:
    if message.id is not None:
        return hash((message.id, message.sender))
    moment = message.number if message.sent_at is None else message.sent_at
    return hash((moment, message.sender, message.customers, message.topic))


def _arrival(request: Envelope) -> float:
    return -math.inf if request.sent_at is None else request.sent_at


def _departure(reply: Envelope) -> float:
    return math.inf if reply.sent_at is None else reply.sent_at
