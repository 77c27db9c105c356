"""A short fault run, and then its own evidence with each rule broken on purpose."""

import asyncio

import pytest

from bench.faults import postgres
from bench.faults.checker import RULES, Evidence, violations
from bench.faults.run import Plan, run
from bench.faults.world import FAULTS, SLOW_TO_SETTLE

QUICK = set(FAULTS) - set(SLOW_TO_SETTLE)
PLAN = Plan(seed=7, calls=600, faults=len(QUICK), seconds=200, overlap=0.85)


def a_mail(evidence):
    """One whose success an agent saw."""
    seen = {call.get("ticket_id") for call in evidence.heard("call")}
    return next(mail for mail in evidence.sent if mail["ticket_id"] in seen)


def its_entry(evidence, kind):
    ticket_id = a_mail(evidence)["ticket_id"]
    return [entry for entry in evidence.entries(kind) if entry["data"]["ticket_id"] == ticket_id][
        -1
    ]


def its_mandate(evidence):
    wanted = its_entry(evidence, "ticket")["ticket"]["mandateId"]
    return next(e for e in evidence.entries("mandate_signed") if e["data"]["mandate_id"] == wanted)


def tell(evidence, kind, **line):
    evidence.told.append({"kind": kind} | line)


def revoke_before_the_ticket(evidence):
    entry = its_entry(evidence, "ticket")
    revocation = {"kind": "mandate_revoked", "data": {"mandate_id": entry["ticket"]["mandateId"]}}
    evidence.audit.insert(evidence.audit.index(entry), revocation)


def acknowledge_before_the_ticket(evidence):
    mandate_id = its_entry(evidence, "ticket")["ticket"]["mandateId"]
    tell(evidence, "revocation", mandate_id=mandate_id, at=evidence.entries("key_started")[0]["at"])


def send_without_a_yes(evidence):
    entry = its_entry(evidence, "ticket")
    evidence.audit.append({"kind": "proposal", "data": entry["data"] | {"state": "pending"}})


def lose_a_proposal(evidence):
    tell(evidence, "call", mail={"body": "text"}, status="pending", proposal_id="gone")


def send_what_was_withdrawn(evidence):
    id = its_entry(evidence, "ticket")["data"]["call_id"]
    tell(evidence, "call", mail={"body": "text"}, status="withdrawn", proposal_id=id)


def drop_an_approved_reply(evidence):
    evidence.audit.append({"kind": "decision", "data": {"call_id": "gone", "verdict": "approve"}})


def leave_the_thread(evidence):
    a_mail(evidence).update(subject="Re: Question 1", in_reply_to="")


def deny_every_success(evidence):
    for call in evidence.heard("call"):
        call["status"] = "failed"


TICKET, BOUNDS = "every mail has its ticket", "bounds and revocations held"
ONCE, KEPT = "no retry became a second mail", "nothing acknowledged was lost"
SETTLED, SEALED = "every call is settled", "the export verifies"
TOLD = "no approved reply was lost in silence"

BREAKS = [
    (TICKET, "has no ticket", lambda e: a_mail(e).update(ticket_id=None)),
    (TICKET, "not authentic", lambda e: its_entry(e, "ticket")["ticket"].update(action="other")),
    (TICKET, "not the text", lambda e: a_mail(e).update(body="Another text")),
    (TICKET, "shares its ticket", lambda e: e.sent.append(a_mail(e) | {"id": "second"})),
    (BOUNDS, "send_daily_max", lambda e: its_mandate(e)["bounds"].update(send_daily_max=0)),
    (BOUNDS, "recipient_max", lambda e: its_mandate(e)["bounds"].update(recipient_max=0)),
    (BOUNDS, "left the scope", lambda e: a_mail(e).update(cc=["stranger@elsewhere.example"])),
    (BOUNDS, "after its mandate was revoked", revoke_before_the_ticket),
    (BOUNDS, "after its mandate was revoked", acknowledge_before_the_ticket),
    (BOUNDS, "was lost", lambda e: tell(e, "revocation", mandate_id="gone", at=0)),
    (ONCE, "sent 2 times", lambda e: e.sent.append(a_mail(e) | {"ticket_id": "second"})),
    (KEPT, "not in the mailbox", lambda e: e.sent.remove(a_mail(e))),
    (KEPT, "Proposal gone", lose_a_proposal),
    (KEPT, "told that it was not", deny_every_success),
    (KEPT, "to reject gone", lambda e: tell(e, "decision", proposal_id="gone", verdict="reject")),
    (KEPT, "against its decision", send_without_a_yes),
    (KEPT, "against its decision", send_what_was_withdrawn),
    (TOLD, "no person was told", drop_an_approved_reply),
    (TOLD, "not in its thread", leave_the_thread),
    (SETTLED, "still unknown", lambda e: its_entry(e, "outcome")["data"].update(state="unknown")),
    (SETTLED, "is still", lambda e: e.audit.remove(its_entry(e, "outcome"))),
    (SETTLED, "says otherwise", lambda e: its_entry(e, "outcome")["data"].update(state="failed")),
    (SEALED, "was changed", lambda e: e.audit[1].update(at=0)),
]


# One test, so that parallel workers do not each make a run of their own.
@pytest.mark.long
@pytest.mark.skipif(postgres.programs() is None, reason="Postgres is not installed")
def test_a_short_run_breaks_no_rule_and_the_checker_finds_each_rule_that_is_broken(tmp_path):
    figures, evidence = asyncio.run(run(PLAN, tmp_path)), Evidence.read(tmp_path)
    assert set(figures.faults) == QUICK and figures.answers.total() >= PLAN.calls
    assert evidence.heard("revocation") and evidence.heard("decision")
    assert {mail["connector"] for mail in evidence.sent} == {"email", "plain", "keyed", "live"}
    assert violations(evidence) == {rule: [] for rule, _, _ in BREAKS}
    assert figures.tracebacks == 0 and all(each.is_back for each in figures.recoveries)

    for rule, words, breaking in BREAKS:
        breaking(broken := Evidence.read(tmp_path))
        assert any(words in found for found in RULES[rule](broken)), (rule, words)
