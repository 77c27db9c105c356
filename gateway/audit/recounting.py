"""Issuing every ticket again, on paper: would the authority's rules have allowed it, just so?"""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gateway.errors import Code, Refusal
from gateway.hap import canonical, tickets
from gateway.hap.bounds import consumption
from gateway.hap.canonical import Json
from gateway.hap.content import Binding, content_hash
from gateway.hap.mandates import Grant, verify_mandate
from gateway.hap.profiles import Profile, parse_profile
from gateway.hap.tickets import Ticket, TicketRequest
from gateway.hap.windows import Totals, Usage, Window

SKEW_SECONDS = 300


@dataclass(slots=True)
class _Mandate:
    grant: Grant
    user_id: str
    revoked: bool = False


class _Bucket:
    """Keeps a running total for each second of a rolling window, and nothing older."""

    def __init__(self, windows: Sequence[Window]) -> None:
        self._total, self._now = Totals(), 0
        self._before = dict.fromkeys(windows, Totals())
        self._seconds: dict[Window, deque[tuple[int, Totals]]] = {
            window: deque() for window in windows if window is not Window.MONTHLY
        }

    def usage(self, now: int) -> Usage:
        if now < self._now:
            raise _wrong("The ticket is dated before the one that came before it.")
        if now > self._now:
            if Window.MONTHLY.start(now) > self._now:
                self._before[Window.MONTHLY] = self._total
            for window, seconds in self._seconds.items():
                seconds.append((self._now, self._total))
                while seconds and seconds[0][0] < window.start(now):
                    self._before[window] = seconds.popleft()[1]
            self._now = now
        return {window: self._total - before for window, before in self._before.items()}

    def add(self, consumed: Totals) -> None:
        self._total += consumed


class Recount:
    def __init__(self, issuers: Sequence[str]) -> None:
        self._issuers, self._keys_started = issuers, 0
        self._profiles: dict[str, Profile] = {}
        self._buckets: dict[tuple[str, str, str], _Bucket] = {}
        self._approved: set[str] = set()
        self.mandates: dict[str, _Mandate] = {}
        self.tickets = 0

    def add(self, entry: Json) -> None:
        """Raises Refusal for what must not have happened."""
        data = entry["data"]
        match entry["kind"]:
            case "key_started":
                if data["issuer"] != self._issuers[self._keys_started]:
                    raise _wrong("The key is not the next one in the header.")
                self._keys_started += 1
            case "mandate_signed":
                self._add_mandate(entry)
            case "mandate_revoked":
                self.mandates[data["mandate_id"]].revoked = True
            case "decision" if data["verdict"] == "approve":
                self._approved.add(data["call_id"])
            case "proposal" | "outcome":
                self._approved.discard(data["call_id"])
            case "ticket":
                self._add_ticket(entry["ticket"], data)

    @property
    def _key_in_use(self) -> Sequence[str]:
        """HAP: a retired key validates only what came before its retirement."""
        return self._issuers[: self._keys_started][-1:]

    def _add_mandate(self, entry: Json) -> None:
        document = entry["profile"]
        known = self._profiles.get(document["id"])
        profile = self._profiles[document["id"]] = known or parse_profile(document)
        if document != profile.document:
            raise _wrong("An earlier mandate has another profile of this id.")
        grant = verify_mandate(entry["mandate"], entry["bounds"], profile, self._key_in_use)
        if grant.id != entry["data"]["mandate_id"] or grant.id in self.mandates:
            raise _wrong("The mandate is not the one that the entry names, or is signed twice.")
        self.mandates[grant.id] = _Mandate(grant, entry["data"]["user_id"])

    def _add_ticket(self, ticket: Ticket, data: Json) -> None:
        tickets.verify_ticket(ticket, self._key_in_use)
        if (mandate := self.mandates.get(ticket["mandateId"])) is None:
            raise _wrong("The ticket's mandate is not in the log.")
        grant, profile, now = mandate.grant, mandate.grant.profile, ticket["timestamp"]
        expected = {
            "id": data["ticket_id"],
            "userId": mandate.user_id,
            "profileId": profile.id,
            "limits": grant.bounds,
        }
        for field, value in expected.items():
            if ticket[field] != value:
                raise _wrong(f"The ticket's {field} is not what the log says.")
        if now < grant.issued_at - SKEW_SECONDS:
            raise _wrong("The ticket is older than its mandate.")
        if (proposal_id := ticket.get("proposalId")) is not None:
            if proposal_id != data["call_id"] or proposal_id not in self._approved:
                raise _wrong("The ticket names a proposal that no one approved.")
            self._approved.remove(proposal_id)
        request = TicketRequest(
            mandate_id=grant.id,
            bounds_hash=ticket["boundsHash"],
            action=ticket["action"],
            action_type=ticket["actionType"],
            context=ticket["executionContext"],
            proposal_id=proposal_id,
        )
        name = mandate.user_id, profile.id, request.action_type
        bucket = self._buckets.get(name) or self._buckets.setdefault(name, _Bucket(profile.windows))
        try:
            tickets.authorize(grant, mandate.revoked, request, bucket.usage(now), now)
        except Refusal as refusal:
            cause = refusal.message.partition(". ")[0].rstrip(".")
            raise _wrong(f"The ticket should not have been issued: {cause}.") from None
        bucket.add(consumption(profile, request.context))
        if ticket["cumulativeState"] != tickets.cumulative_state(profile, bucket.usage(now)):
            raise _wrong("The ticket's cumulativeState is not the sum of the tickets before it.")
        self.tickets += 1


def check_content(entry: Json, content: Json) -> None:
    """Hold text to the hash that a mandate or a ticket has of it."""
    if entry["kind"] == "mandate_signed":
        payload, order = entry["mandate"]["payload"], tuple(parse_profile(entry["profile"]).scope)
        hashes = (
            canonical.intent_hash(content["intent"]),
            canonical.scope_hash(content["scope"], order),
        )
        if hashes != (payload["gate_content_hashes"]["intent"], payload["scope_hash"]):
            raise _wrong(f"It is not the intent and scope that entry {entry['n']} signs.")
    elif entry["kind"] == "ticket" and not binds(entry["ticket"], content["arguments"]):
        raise _wrong(f"It is not the text that the ticket in entry {entry['n']} is for.")


def binds(ticket: Ticket, arguments: Mapping[str, Any]) -> bool:
    """Whether the ticket is for these arguments. One with no content hash is for any."""
    if "contentHash" not in ticket:
        return True
    binding = Binding.parse(ticket["contentBinding"])
    # Which argument a text binding hashes is in the manifest, and not in the ticket.
    texts = [name for name, value in arguments.items() if isinstance(value, str)]
    fields = texts if (binding.version, binding.kind) == ("1", "text") else [""]
    try:
        return any(content_hash(binding, arguments, f) == ticket["contentHash"] for f in fields)
    except Refusal:
        return False


def _wrong(message: str) -> Refusal:
    return Refusal(Code.EVIDENCE_BROKEN, message)
