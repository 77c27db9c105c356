"""Checking an export with nothing but the file: no server, database or secret.

No entry is believed before the checkpoint that follows it has vouched for its bytes.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise, zip_longest
from typing import Any, NamedTuple

from gateway.audit import chain
from gateway.audit.chain import BLOCK, Head
from gateway.audit.rights import Rights, wrong
from gateway.authority.tickets import bucket_name
from gateway.errors import Code, Refusal, quote
from gateway.hap import canonical, signatures, tickets
from gateway.hap.bounds import cap_checks, consumption
from gateway.hap.canonical import Json
from gateway.hap.content import Binding, content_hash
from gateway.hap.mandates import Grant, verify_mandate
from gateway.hap.profiles import Profile, parse_profile
from gateway.hap.tickets import Ticket, TicketRequest
from gateway.hap.windows import OtherUsage, RunningTotals, Window
from gateway.identity.users import user_did
from gateway.mandates.file_format import ALL_APPROVERS

SKEW_SECONDS = 300
_FRAME = ("header", "checkpoint", "content", "end")


@dataclass(slots=True)
class _Mandate:
    grant: Grant
    user_id: str
    needed_above_cap: Collection[str] = ()
    """The DIDs of the cap approvers, if each of them must say yes."""
    revoked: bool = False
    team_id: str | None = None


class Recount:
    """Issues every ticket again, on paper: would the authority have allowed it, just so?"""

    def __init__(self, issuers: Sequence[str]) -> None:
        self._issuers, self._keys_started = issuers, 0
        self._profiles: dict[str, Profile] = {}
        self._buckets: dict[str, RunningTotals] = defaultdict(RunningTotals)
        self._approved: dict[str, set[str | None]] = {}
        """By proposal: the users whose yes no ticket has used yet."""
        self._under_way: dict[tuple[str, str | None], set[str | None]] = {}
        """The same, by proposal and the ticket that used them, until its outcome is known."""
        self.mandates: dict[str, _Mandate] = {}
        self.tickets = 0
        self._rights = Rights()

    def add(self, entry: Json) -> None:
        """Raises Refusal for what must not have happened."""
        data = entry["data"]
        match entry["kind"]:
            case "key_started":
                if data["issuer"] != self._issuers[self._keys_started]:
                    raise wrong("The key is not the next one in the header.")
                self._keys_started += 1
            case "mandate_signed":
                self._add_mandate(entry)
            case "mandate_revoked":
                self.mandates[data["mandate_id"]].revoked = True
            case "decision" if data["verdict"] == "approve":
                self._approved.setdefault(data["call_id"], set()).add(data.get("user_id"))
            case "proposal" | "outcome":
                self._note_state(data)
            case "ticket":
                self._add_ticket(entry["ticket"], data, entry["at"])
            case "count_redated":
                self._buckets[data["bucket"]].redate(data["to"])
        self._rights.add(entry)

    @property
    def _key_in_use(self) -> Sequence[str]:
        """HAP: a retired key validates only what came before its retirement."""
        return self._issuers[: self._keys_started][-1:]

    def _note_state(self, data: Json) -> None:
        """A yes is good for a further ticket only once the last one is on record as unused."""
        self._approved.pop(data["call_id"], None)
        if data.get("state") not in ("delayed", "unknown"):
            yeses = self._under_way.pop((data["call_id"], data.get("ticket_id")), None)
            if yeses and data["state"] == "approved":
                self._approved[data["call_id"]] = yeses

    def _add_mandate(self, entry: Json) -> None:
        document = entry["profile"]
        known = self._profiles.get(document["id"])
        profile = self._profiles[document["id"]] = known or parse_profile(document)
        if document != profile.document:
            raise wrong("An earlier mandate has another profile of this id.")
        grant = verify_mandate(entry["mandate"], entry["bounds"], profile, self._key_in_use)
        if grant.id != entry["data"]["mandate_id"] or grant.id in self.mandates:
            raise wrong("The mandate is not the one that the entry names, or is signed twice.")
        payload = entry["mandate"]["payload"]
        needed = (
            payload["above_cap_approvers"]
            if ALL_APPROVERS in payload["gate_content_hashes"]
            else ()
        )
        self.mandates[grant.id] = _Mandate(
            grant, entry["data"]["user_id"], needed, team_id=entry["data"].get("team")
        )

    def _add_ticket(self, ticket: Ticket, data: Json, logged_at: float) -> None:
        tickets.verify_ticket(ticket, self._key_in_use)
        if (mandate := self.mandates.get(ticket["mandateId"])) is None:
            raise wrong("The ticket's mandate is not in the log.")
        grant, profile, now = mandate.grant, mandate.grant.profile, ticket["timestamp"]
        expected = {
            "id": data["ticket_id"],
            "userId": mandate.user_id,
            "profileId": profile.id,
            "limits": grant.bounds,
        }
        for field, value in expected.items():
            if ticket[field] != value:
                raise wrong(f"The ticket's {field} is not what the log says.")
        self._rights.check_ticket(ticket, data)
        # If the log's own times have gone back as far, a clock has stepped.
        if now < min(grant.issued_at, logged_at) - SKEW_SECONDS:
            raise wrong("The ticket is older than its mandate.")
        yeses: set[str | None] = set()
        if (proposal_id := ticket.get("proposalId")) is not None:
            if proposal_id != data["call_id"] or proposal_id not in self._approved:
                raise wrong("The ticket names a proposal that no one approved.")
            yeses = self._under_way[proposal_id, ticket["id"]] = self._approved.pop(proposal_id)
        request = TicketRequest(
            mandate_id=grant.id,
            bounds_hash=ticket["boundsHash"],
            action=ticket["action"],
            action_type=ticket["actionType"],
            context=ticket["executionContext"],
            proposal_id=proposal_id,
        )
        action_type, bucket = request.action_type, self._bucket(mandate, request.action_type)
        counted_at, starts = _counted(data, now)
        if counted_at < bucket.last:
            raise wrong("The ticket is dated before the one that came before it.")
        usage = bucket.usage(starts)
        others = self._other_usage(mandate, action_type, starts) if "counted_with" in data else None
        try:
            tickets.authorize(grant, mandate.revoked, request, usage, now, others)
        except Refusal as refusal:
            cause = refusal.message.partition(". ")[0].rstrip(".")
            raise wrong(f"The ticket should not have been issued: {cause}.") from None
        lacking = set(mandate.needed_above_cap) - {user_did(user) for user in yeses if user}
        if lacking or (
            mandate.team_id and yeses.isdisjoint(self._rights.parties(grant.id).cap_approvers)
        ):
            caps = cap_checks(
                profile, grant.caps, action_type, request.context, usage, others or {}
            )
            if any(check.result == "ask" for check in caps):
                raise wrong(
                    "The ticket is above a cap, and not every approver had said yes."
                    if lacking
                    else "The ticket is above a cap, and no cap approver had said yes."
                )
        bucket.add(counted_at, consumption(profile, request.context))
        if ticket["cumulativeState"] != tickets.cumulative_state(profile, bucket.usage(starts)):
            raise wrong("The ticket's cumulativeState is not the sum of the tickets before it.")
        self.tickets += 1

    def _bucket(self, mandate: _Mandate, action_type: str) -> RunningTotals:
        return self._buckets[
            bucket_name(mandate.team_id or mandate.user_id, mandate.grant.profile.id, action_type)
        ]

    def _other_usage(
        self, mandate: _Mandate, action_type: str, starts: Mapping[Window, int]
    ) -> OtherUsage:
        others = mandate.grant.profile.counted_with.get(action_type, ())
        return {other: self._bucket(mandate, other).usage(starts) for other in others}


def _counted(data: Json, now: int) -> tuple[int, dict[Window, int]]:
    """A ticket's time in its bucket, and its windows' starts. A clock's step only widens them."""
    at, given = data.get("counted_at", now), data.get("counted_from", {})
    starts = {window: given.get(window, window.start(now)) for window in Window}
    if at < now or any(start > window.start(now) for window, start in starts.items()):
        raise wrong("The ticket was counted in a shorter window than its mandate's.")
    return at, starts


def check_content(entry: Json, content: Json) -> None:
    """Hold text to the hash that a mandate or a ticket has of it."""
    if entry["kind"] == "mandate_signed":
        payload, order = entry["mandate"]["payload"], tuple(parse_profile(entry["profile"]).scope)
        hashes = (
            canonical.intent_hash(content["intent"]),
            canonical.scope_hash(content["scope"], order),
        )
        if hashes != (payload["gate_content_hashes"]["intent"], payload["scope_hash"]):
            raise wrong(f"It is not the intent and scope that entry {entry['n']} signs.")
        # Exports of the first release hold no rules.
        if "rules" in content:
            rules_hash = canonical.json_hash(content["rules"]) if content["rules"] else None
            if rules_hash != payload["gate_content_hashes"].get("rules"):
                raise wrong(f"These are not the rules that entry {entry['n']} signs.")
    elif entry["kind"] == "ticket" and not binds(entry["ticket"], content["arguments"]):
        raise wrong(f"It is not the text that the ticket in entry {entry['n']} is for.")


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


class Broken(Refusal):
    """The first place at which an export is not what was sealed."""

    def __init__(self, line: int, cause: str, entry: int | None = None) -> None:
        place = f"Entry {entry} (line {line})" if entry else f"Line {line}"
        super().__init__(Code.EVIDENCE_BROKEN, f"{place} {cause}")
        self.line, self.entry = line, entry


class _Line(NamedTuple):
    number: int
    text: str
    value: Json
    """Empty where the text is no JSON object."""


class Verification:
    """`extends` is the head of an earlier export, which this one must contain."""

    def __init__(self, trusted: Collection[str] = (), extends: str | None = None) -> None:
        self._trusted, self._extends = trusted, extends
        self.header: Json = {}
        self.issuers: list[str] = []
        self.head = Head()
        self.recount = Recount(self.issuers)

    def entries(self, texts: Iterable[str]) -> Iterator[Json]:
        """Each entry once it is checked. Only a run to the end shows that the file is whole."""
        lines, digest = _read(texts), chain.Digest()
        line = next(lines, _Line(1, "", {}))
        self._check_header(line)
        digest.add([line.text])
        block: list[_Line] = []
        sealed: dict[int, Json] = {}
        for line in lines:
            kind = line.value.get("kind")
            if kind == "checkpoint":
                self._check_block(block, line)
                yield from map(self._check_entry, block)
                block, sealed = [], {each.value["n"]: each.value for each in block}
            elif kind not in _FRAME and len(block) <= BLOCK:
                block.append(line)
            elif block:
                raise self._unsealed(block, line.number)
            elif kind == "content":
                self._check_content(line, sealed)
            else:
                self._check_end(line, str(digest), next(lines, None))
                return
            digest.add([line.text])
        last = self.head.n + sum("n" in each.value for each in block)
        cause = f"is the last: the file is cut off after entry {last} of {self.header['entries']}."
        raise Broken(line.number, f"{cause} Get the whole file.")

    def _check_header(self, line: _Line) -> None:
        header = line.value
        if header.get("kind") != "header":
            raise Broken(line.number, "is not the header that `hap-gateway audit export` writes.")
        if header.get("format") != chain.FORMAT:
            cause = f"names the format {quote(header.get('format'))}; this reads {chain.FORMAT}."
            raise Broken(line.number, cause)
        with _blaming(line, "is a header that was changed."):
            self.issuers += [key["issuer"] for key in header["keys"]]
            self._check_signature(line, self.issuers[-1:])
            # So the last key, which signs the whole file, descends from any key that is trusted.
            for old, new in pairwise(header["keys"]):
                handover = signatures.handover(old["issuer"], new["issuer"])
                signatures.verify(handover, new["handover"], old["issuer"])
        if self._trusted and not set(self._trusted) & set(self.issuers):
            cause = f"is signed by {header['issuer']}, for which no key given as --issuer vouches."
            raise Broken(line.number, cause)
        self.header = header

    def _check_block(self, block: list[_Line], line: _Line) -> None:
        with _blaming(line, "is a checkpoint that was changed."):
            self._check_signature(line, self.issuers)
            first, marks = line.value["first"], chain.marks_of(line.value)
            head = Head.of(line.value)
        if first != self.head.n + 1:
            raise self._unsealed(block, line.number)
        hashes = [chain.line_hash(each.text) for each in block]
        for n, (hash, mark, each) in enumerate(zip_longest(hashes, marks, block), first):
            if each is None:
                raise Broken(line.number, "was removed or moved: its checkpoint is here.", n)
            if mark is None:
                raise Broken(each.number, "was inserted: no checkpoint seals it.")
            if chain.mark(hash) != mark:
                raise Broken(each.number, _what_happened(each, hash, n, mark, hashes, marks), n)
        links = [self.head.hash, *hashes]
        if links != [*(each.value.get("prev") for each in block), head.hash]:
            raise Broken(line.number, f"seals other entries than these, {first} to {head.n}.")
        if self._extends in hashes:
            self._extends = None
        self.head = head

    def _unsealed(self, block: list[_Line], following: int) -> Broken:
        """For entries whose own checkpoint does not come next."""
        first = block[0] if block else _Line(following, "", {})
        if (first.value.get("n"), first.value.get("prev")) == (self.head.n + 1, self.head.hash):
            cause = "is not followed by its checkpoint, which was changed, removed or moved."
        else:
            cause = "was changed, removed or moved: another line has its place."
        return Broken(first.number, cause, self.head.n + 1)

    def _check_entry(self, line: _Line) -> Json:
        with _blaming(line, "is sealed, but wrong.", line.value["n"]):
            self.recount.add(line.value)
        return line.value

    def _check_content(self, line: _Line, sealed: dict[int, Json]) -> None:
        with _blaming(line, "is content that was changed or moved."):
            check_content(sealed[line.value["of"]], line.value)

    def _check_end(self, line: _Line, digest: str, following: _Line | None) -> None:
        with _blaming(line, "is not the signed end of the export."):
            self._check_signature(line, self.issuers[-1:])
            head, signed_digest = Head.of(line.value), line.value["digest"]
        if head != self.head:
            raise Broken(line.number, "was removed or moved: the end is here.", self.head.n + 1)
        if signed_digest != digest:
            cause = "signs other lines than those above: content or a signed line was altered."
            raise Broken(line.number, cause)
        if following:
            raise Broken(following.number, "was added after the signed end.")
        if self._extends:
            cause = f"ends a log without {self._extends}: history was rewritten or restored."
            raise Broken(line.number, cause)

    def _check_signature(self, line: _Line, issuers: Collection[str]) -> None:
        statement = {key: value for key, value in line.value.items() if key != "signature"}
        # A signature is as good for 1.0 as for 1, and for any spacing.
        counts = all(type(statement.get(key, 0)) is int for key in ("entries", "first", "last"))
        if statement["issuer"] not in issuers or not counts or json.dumps(line.value) != line.text:
            message = "If a program saved the file again, verify it as it was exported."
            raise Refusal(Code.INVALID_SIGNATURE, message)
        signatures.verify(statement, line.value["signature"], statement["issuer"])


def _what_happened(
    line: _Line, hash: str, n: int, mark: bytes, hashes: list[str], marks: list[bytes]
) -> str:
    if mark in map(chain.mark, hashes):
        return "is out of order: another line has its place."
    # An export from a database that lost a row numbers the later entries afresh.
    if chain.mark(hash) in marks or line.value.get("n", n) != n:
        return "was removed or moved: another entry has its place."
    return "was changed." if len(hashes) == len(marks) else "was changed, removed or inserted."


def _read(texts: Iterable[str]) -> Iterator[_Line]:
    for number, text in enumerate(map(str.strip, texts), 1):
        if text:
            try:
                value = json.loads(text)
            except (ValueError, RecursionError):
                value = None
            yield _Line(number, text, value if isinstance(value, dict) else {})


@contextmanager
def _blaming(line: _Line, cause: str, entry: int | None = None) -> Iterator[None]:
    """The file is a stranger's, so a value can have any shape."""
    try:
        yield
    except Refusal as refusal:
        raise Broken(line.number, f"{cause} {refusal.message}", entry) from None
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError):
        raise Broken(line.number, cause, entry) from None
