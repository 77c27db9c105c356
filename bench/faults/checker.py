"""Judges a run by three files. It counts for itself, and checks tickets as the connector does."""

import json
import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from email_connector.errors import Refused
from email_connector.tickets import Issuers, authentic, content_hash
from gateway.audit.verifying import Broken, Verification

AGENTS_LOG, AUDIT_EXPORT, MAILBOX_EXPORT = "agents.jsonl", "audit.jsonl", "mailbox.json"

Json = dict[str, Any]
DAY = 86_400
_SCOPE = "@example.com"
_BINDING = {"version": "2", "fields": ["to", "cc", "subject", "body"]}
_SETTLED = ("executed", "failed", "refused", "rejected", "expired", "withdrawn", "errored")
_DENIALS = ("failed", "refused", "error", "HTTP 503")


@dataclass
class Evidence:
    told: list[Json]
    """What the agents and their owners were told."""
    audit: list[Json]
    sent: list[Json]
    """What the simulator, the plain connectors and the SMTP server really have."""

    @classmethod
    def read(cls, folder: Path) -> "Evidence":
        def lines(name: str) -> list[Json]:
            return [json.loads(line) for line in (folder / name).read_bytes().splitlines()]

        mailbox = json.loads((folder / MAILBOX_EXPORT).read_bytes())
        return cls(lines(AGENTS_LOG), lines(AUDIT_EXPORT), mailbox)

    def entries(self, *kinds: str) -> list[Json]:
        return [entry for entry in self.audit if entry["kind"] in kinds]

    def heard(self, kind: str) -> list[Json]:
        return [line for line in self.told if line["kind"] == kind]

    @property
    def tickets(self) -> dict[str, Json]:
        return {entry["ticket"]["id"]: entry["ticket"] for entry in self.entries("ticket")}


def _content(mail: Json) -> Json:
    return {key: mail.get(key, []) for key in _BINDING["fields"]}


def really_issued_at(ticket_id: str) -> float:
    """The id starts with the time in milliseconds, by a clock that the run never steps."""
    return int(ticket_id[:13].replace("-", ""), 16) / 1000


def every_mail_has_its_ticket(evidence: Evidence) -> Iterator[str]:
    tickets, uses = evidence.tickets, Counter(mail["ticket_id"] for mail in evidence.sent)
    issuers = Issuers(",".join(key["issuer"] for key in evidence.audit[0]["keys"]))
    for mail in evidence.sent:
        if (ticket := tickets.get(mail["ticket_id"])) is None:
            yield f"Mail {mail['id']} has no ticket in the log."
            continue
        try:
            authentic(ticket, issuers)
        except Refused:
            yield f"Mail {mail['id']} has a ticket that is not authentic."
        if ticket.get("contentHash") != content_hash(_BINDING, _content(mail)):
            yield f"Mail {mail['id']} is not the text of its ticket."
        if uses[ticket["id"]] > 1:
            yield f"Mail {mail['id']} shares its ticket."


def bounds_and_revocations_held(evidence: Evidence) -> Iterator[str]:
    given = {entry["data"]["mandate_id"]: entry for entry in evidence.entries("mandate_signed")}
    acknowledged = {line["mandate_id"]: line["at"] for line in evidence.heard("revocation")}
    revoked, today = set(), defaultdict(deque)
    for entry in evidence.entries("ticket", "mandate_revoked"):
        if entry["kind"] == "mandate_revoked":
            revoked.add(entry["data"]["mandate_id"])
            continue
        ticket = entry["ticket"]
        mandate_id, mandate = ticket["mandateId"], given[ticket["mandateId"]]
        issued_at = really_issued_at(ticket["id"])
        if mandate_id in revoked or issued_at > acknowledged.get(mandate_id, float("inf")):
            yield f"Ticket {ticket['id']} was issued after its mandate was revoked."
        times = today[mandate["data"]["user_id"]]
        times.append(issued_at)
        while times[0] < issued_at - DAY:
            times.popleft()
        if len(times) > mandate["bounds"]["send_daily_max"]:
            yield f"Ticket {ticket['id']} exceeds send_daily_max."
    yield from (f"The revocation of {lost} was lost." for lost in acknowledged.keys() - revoked)
    tickets = evidence.tickets
    for mail in evidence.sent:
        content, ticket = _content(mail), tickets.get(mail["ticket_id"])
        recipients = {*content["to"], *content["cc"]}
        if ticket and len(recipients) > given[ticket["mandateId"]]["bounds"]["recipient_max"]:
            yield f"Mail {mail['id']} exceeds recipient_max."
        if not all(address.endswith(_SCOPE) for address in recipients):
            yield f"Mail {mail['id']} left the scope."


def no_retry_became_a_second_mail(evidence: Evidence) -> Iterator[str]:
    for body, times in Counter(mail["body"] for mail in evidence.sent).items():
        if times > 1:
            yield f"{body!r} was sent {times} times."


def nothing_acknowledged_was_lost(evidence: Evidence) -> Iterator[str]:
    sent = {mail["ticket_id"]: mail for mail in evidence.sent}
    known = {entry["data"]["call_id"] for entry in evidence.entries("proposal", "ticket")}
    for call in evidence.heard("call"):
        if call["status"] == "ok":
            mail, asked = sent.get(call["ticket_id"]), call["mail"]
            if mail is None or _content(mail) != _content(asked):
                yield f"The success of {asked['body']!r} is not in the mailbox."
        elif "proposal_id" in call and call["proposal_id"] not in known:
            yield f"Proposal {call['proposal_id']} was lost."
    yield from _sent_though_denied(evidence)
    said = Counter((line["proposal_id"], line["verdict"]) for line in evidence.heard("decision"))
    kept = Counter(
        (e["data"]["call_id"], e["data"]["verdict"]) for e in evidence.entries("decision")
    )
    yield from (f"The decision to {verdict} {id} was lost." for id, verdict in said - kept)
    proposed = {entry["data"]["call_id"] for entry in evidence.entries("proposal")}
    withdrawn = {c["proposal_id"] for c in evidence.heard("call") if c["status"] == "withdrawn"}
    for entry in evidence.entries("ticket"):
        id = entry["data"]["call_id"]
        unapproved = id in proposed and (kept[id, "reject"] or not kept[id, "approve"])
        if (unapproved or id in withdrawn) and entry["ticket"]["id"] in sent:
            yield f"Proposal {id} was sent against its decision."


def _sent_though_denied(evidence: Evidence) -> Iterator[str]:
    """Not for proposals: one whose commit was cut short can exist unacknowledged."""
    warned = {c["mail"]["body"] for c in evidence.heard("call") if c["status"] not in _DENIALS}
    tickets = evidence.tickets
    for mail in evidence.sent:
        if mail["body"] not in warned and "proposalId" not in tickets.get(mail["ticket_id"], ()):
            yield f"{mail['body']!r} was sent, and its agent was only ever told that it was not."


def no_approved_reply_was_lost_in_silence(evidence: Evidence) -> Iterator[str]:
    """After its last yes, it went, or a person acted on it again, or saw it as never sent."""
    sent = {mail["ticket_id"] for mail in evidence.sent}
    went = {e["data"]["call_id"] for e in evidence.entries("ticket") if e["ticket"]["id"] in sent}
    last_verdicts = {
        e["data"]["call_id"]: e["data"]["verdict"] for e in evidence.entries("decision")
    }
    listed = {line["proposal_id"] for line in evidence.heard("never sent")}
    for id, verdict in last_verdicts.items():
        if verdict == "approve" and id not in went and id not in listed:
            yield f"Proposal {id} was approved and did not go, and no person was told."
    for mail in evidence.sent:
        number = re.fullmatch(r"Re: Question (\d+)", mail["subject"])
        if number and mail["in_reply_to"] != f"<{number[1]}@mail.example>":
            yield f"Mail {mail['id']} is not in its thread."


def every_call_is_settled(evidence: Evidence) -> Iterator[str]:
    """And truly: as executed exactly if its mail is there. `errored` claims neither."""
    states, ran, sent = {}, set(), {mail["ticket_id"] for mail in evidence.sent}
    for entry in evidence.entries("proposal", "decision", "ticket", "outcome"):
        data = entry["data"]
        states[data["call_id"]] = data.get("state", f"waiting after its {entry['kind']}")
        if entry["kind"] == "ticket" and data["ticket_id"] in sent:
            ran.add(data["call_id"])
    for id, state in states.items():
        if state not in _SETTLED:
            yield f"Call {id} is still {state}."
        elif state != "errored" and (state == "executed") != (id in ran):
            yield f"Call {id} is settled as {state}, and the mailbox says otherwise."


def the_export_verifies(evidence: Evidence) -> Iterator[str]:
    try:
        deque(Verification().entries(map(json.dumps, evidence.audit)), maxlen=0)
    except Broken as broken:
        yield broken.message


RULES: dict[str, Callable[[Evidence], Iterator[str]]] = {
    "every mail has its ticket": every_mail_has_its_ticket,
    "bounds and revocations held": bounds_and_revocations_held,
    "no retry became a second mail": no_retry_became_a_second_mail,
    "nothing acknowledged was lost": nothing_acknowledged_was_lost,
    "no approved reply was lost in silence": no_approved_reply_was_lost_in_silence,
    "every call is settled": every_call_is_settled,
    "the export verifies": the_export_verifies,
}


def violations(evidence: Evidence) -> dict[str, list[str]]:
    return {name: list(rule(evidence)) for name, rule in RULES.items()}
