"""Calls, decisions, edits, revocations, rules, faults and the clock, in any order."""

import json
import shutil
import tempfile
from collections import Counter
from contextlib import suppress
from itertools import combinations
from pathlib import Path

import pytest
from hypothesis import seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from sqlalchemy import select

from email_connector.tickets import Issuers, authentic, check_covers
from gateway.authority.keys import issuers
from gateway.errors import Refusal
from gateway.identity.agents import Status
from gateway.store.calls.call import TRANSITIONS
from gateway.store.calls.records import from_row
from gateway.store.tables.calls import calls
from tests.approvals.desk import DAY, HOUR, Desk
from tests.conftest import ROOT

ANA, BEN, STRANGER = "ana@example.com", "ben@example.com", "eve@stranger.example"
SENDERS = {"a": ANA, "b": BEN}
AGENTS = ("bot", "other")
MATTERS = calls.c.proposed_at.is_not(None) | calls.c.ticket_id.is_not(None)

agents = st.sampled_from(AGENTS)
picks = st.integers(0, 3)
bodies = st.sampled_from(["Hello", "Thanks", "A RE\u200bFUND"])
addressing = st.sampled_from(
    [
        {"to": [ANA], "in_reply_to": "a"},
        {"to": [BEN], "in_reply_to": "b"},
        {"to": [ANA], "in_reply_to": "a"},
        {"to": [BEN]},
        {"to": [ANA], "cc": [BEN], "in_reply_to": "a"},
        {"to": [STRANGER], "in_reply_to": "b"},
    ]
)
TROUBLES = ["lose the request", "lose the answer", "refuse", "be busy", "say later", "-32602"]
faults = st.sampled_from([None, None, None, *TROUBLES])
edits = st.fixed_dictionaries({"body": bodies}) | st.just({}) | addressing
yeses = st.tuples(edits, st.sampled_from([True, True, False]), faults)
terms = st.fixed_dictionaries(
    {
        "commitment_mode": st.sampled_from(["automatic", "review_above_cap", "review"]),
        "bounds": st.fixed_dictionaries(
            {"send_daily_max": st.sampled_from([9, 3]), "recipient_max": st.sampled_from([2, 1])}
        ),
        "rules": st.fixed_dictionaries(
            {
                "reply_only": st.booleans(),
                "second_reply": st.sampled_from(["ask", "refuse", "allow"]),
                "ask_if": st.sampled_from([["refund"], []]),
            }
        ),
    }
)
NO_CLAIM = {"manifest": {"errorsMeanNotRun": False}}
KEYED = {"mailbox": {"settles": False, "honours_keys": True}, "send_rule": {"idempotency": {}}}
CONNECTORS = [{}, NO_CLAIM | {"mailbox": {"settles": False}}, NO_CLAIM | KEYED]


def content(arguments):
    own = {k: v for k, v in arguments.items() if k in ("to", "cc", "body", "in_reply_to")}
    return json.dumps(own, sort_keys=True)


class Support(RuleBasedStateMachine):
    """What is checked comes from the mailbox and from what the test did, not from the gate."""

    def __init__(self, reached):
        super().__init__()
        self.reached, self.calls = reached, []
        self.folder, self.desk = Path(tempfile.mkdtemp()), None
        self.terms, self.ended = {}, set()
        self.made = []  # (agent, arguments)
        self.yes = {}  # from a proposal to who approved what, until it waits again
        self.tickets = {}  # from an id to the ticket, and the yes that it rests on
        self.sends = []  # (time, agent, versions)
        self.paused = False

    @initialize(connector=st.sampled_from(CONNECTORS), terms=terms)
    def open(self, connector, terms):
        self.desk = Desk(self.folder, **connector)
        for id, sender in SENDERS.items():
            self.desk.mailbox.receive(id, sender, self.desk.now)
        self.sign(terms)

    def teardown(self):
        if self.desk:
            self.desk.close()
        shutil.rmtree(self.folder)

    def has(self, *states):
        found = (call for call in self.calls if call.state in states)
        return [call for call in found if call.proposed_at or "unknown" in states]

    def pick(self, number, *states):
        found = self.has(*states)
        return found[number % len(found)]

    def sign(self, terms):
        caps = {"above_cap_caps": {"send_daily_max": 1}, "above_cap_approvers": ["cap"]}
        more = caps if terms["commitment_mode"] == "review_above_cap" else {}
        self.ended |= set(self.terms)
        self.mandate_id = self.desk.give(AGENTS, approval_timeout="2h", **terms, **more)
        self.terms[self.mandate_id] = terms

    @precondition(lambda self: self.mandate_id in self.ended or self.made)
    @rule(terms=terms, revoke=st.booleans())
    def replace_or_revoke_the_mandate(self, terms, revoke):
        if revoke and self.mandate_id not in self.ended:
            self.desk.revoke(self.mandate_id)
            self.ended.add(self.mandate_id)
        else:
            self.sign(terms)

    @precondition(lambda self: self.paused or self.has("approved", "delayed", "unknown"))
    @rule()
    def pause_or_resume(self):
        self.paused = not self.paused
        for agent in AGENTS:
            self.desk.set_agent(Status.PAUSED if self.paused else Status.ACTIVE, agent)

    @rule(agent=agents, to=addressing, body=bodies, unsure=st.booleans(), fault=faults)
    def send(self, agent, to, body, unsure, fault):
        self.made.append((agent, to | {"body": body}))
        self.desk.mailbox.faults = [fault]
        before = len(self.desk.mailbox.sent)
        self.desk.send(agent, **to, body=body, request_review="Unsure." if unsure else None)
        assert not unsure or len(self.desk.mailbox.sent) == before

    @rule(agent=agents, to=addressing, fault=faults)
    def send_something_new_and_retry(self, agent, to, fault):
        self.send(agent, to, f"Mail {len(self.made)}", False, fault)
        self.the_guarantees_hold()
        self.repeat(0)

    @precondition(lambda self: self.made)
    @rule(number=picks)
    def repeat(self, number):
        agent, arguments = self.made[-1 - number % len(self.made)]
        self.desk.mailbox.faults = []
        self.desk.send(agent, **arguments)

    @rule(agent=agents, to=addressing, yes=yeses | st.none())
    def propose_something_new(self, agent, to, yes):
        self.send(agent, to, f"Mail {len(self.made)}", True, None)
        self.the_guarantees_hold()
        if yes and self.has("pending"):
            self.approve(0, yes)

    @precondition(lambda self: self.has("pending"))
    @rule(number=picks, yes=yeses)
    def approve(self, number, yes):
        (edit, at_once, fault), call = yes, self.pick(number, "pending")
        user = "cap" if call.above_cap else "olga"
        arguments = call.request.arguments | edit
        with suppress(Refusal):
            self.desk.approve(call.id, user, arguments=arguments)
            self.yes[call.id] = user, content(arguments)
            self.made.append((self.desk.seen(call.id).agent.name, arguments))
        if at_once:
            self.work(0, fault)
            self.the_guarantees_hold()
            self.repeat(0)
            self.the_guarantees_hold()
            if self.has("pending") and edit:  # the repeat may have become a proposal of its own
                self.approve(0, ({}, True, None))

    @precondition(lambda self: self.has("pending", "approved"))
    @rule(number=picks, user=st.sampled_from(["olga", "cap"]))
    def reject(self, number, user):
        with suppress(Refusal):
            self.yes.pop(
                self.desk.reject(self.pick(number, "pending", "approved").id, user).call.id, None
            )

    @precondition(lambda self: self.has("pending", "approved"))
    @rule(number=picks)
    def withdraw(self, number):
        call = self.pick(number, "pending", "approved")
        self.desk.call(
            "withdraw_proposal", {"proposal_id": call.id}, self.desk.seen(call.id).agent.name
        )

    @precondition(lambda self: self.has("expired", "refused", "failed"))
    @rule(number=picks)
    def reopen(self, number):
        call = self.pick(number, "expired", "refused", "failed")
        with suppress(Refusal):
            self.desk.reopen(call.id, "cap" if call.above_cap else "olga")
            self.yes.pop(call.id, None)

    @precondition(lambda self: self.has("unknown", "errored"))
    @rule(number=picks)
    def settle_after_looking_at_the_mailbox(self, number):
        call = self.pick(number, "unknown", "errored")
        with suppress(Refusal):
            self.desk.settle(call.id, sent=call.ticket_id in self.spent())

    @precondition(lambda self: self.made)
    @rule(seconds=st.sampled_from([1, 60, 2 * HOUR, DAY + 1]), fault=faults)
    def work(self, seconds, fault):
        self.desk.mailbox.faults = [fault]
        self.desk.work(after=seconds)
        self.desk.run(self.desk.worker.drop_stale_guards())

    def spent(self):
        return [call["arguments"]["ticket_id"] for call in self.desk.mailbox.sent]

    @invariant()
    def the_guarantees_hold(self):
        for ticket in self.desk.tickets()[len(self.tickets) :]:
            self.check_ticket(ticket)
        with self.desk.database.view() as tx:
            rows = tx.execute(select(calls).where(MATTERS).order_by(calls.c.seq.desc())).all()
            self.calls = [from_row(tx.vault, row) for row in rows]
        by_ticket = {call.ticket_id: call for call in self.calls}
        spent = self.spent()
        assert len(set(spent)) == len(spent)
        assert set(spent) <= set(by_ticket)
        for index in range(len(self.sends), len(spent)):
            self.check_send(index, by_ticket[spent[index]])
        for call in self.calls:
            self.reached[call.state] += 1
            if call.state == "pending":  # also one that came back: its yes is used up
                self.yes.pop(call.id, None)
            if call.state not in ("unknown", "errored"):
                assert (call.state == "executed") == (call.ticket_id in spent)
        for (then, one, versions), (now, two, others) in combinations(self.sends, 2):
            assert one != two or not versions & others or now - then >= DAY

    def check_ticket(self, ticket):
        assert ticket["mandateId"] not in self.ended and not self.paused
        yes = self.yes[ticket["proposalId"]] if "proposalId" in ticket else None
        self.tickets[ticket["id"]] = ticket, yes
        today = sum(t["timestamp"] >= self.desk.now - DAY for t, _ in self.tickets.values())
        terms = self.terms[ticket["mandateId"]]
        assert today <= terms["bounds"]["send_daily_max"]
        assert yes or terms["commitment_mode"] != "review"
        if terms["commitment_mode"] == "review_above_cap" and today > 1:
            assert yes and yes[0] == "cap"

    def check_send(self, index, call):
        sent = self.desk.mailbox.sent[index]
        arguments = sent["arguments"]
        ticket, yes = self.tickets[arguments["ticket_id"]]
        with self.desk.database.view() as tx:
            assert (
                authentic(sent["_meta"]["hap"]["ticket"], Issuers(",".join(issuers(tx)))) == ticket
            )
        check_covers(ticket, "send_message", arguments, ticket["timestamp"])
        assert ticket["mandateId"] not in self.ended and not self.paused
        assert yes is None or yes[1] == content(arguments)

        terms, answers = self.terms[ticket["mandateId"]], arguments.get("in_reply_to")
        rules, recipients = terms["rules"], {*arguments["to"], *arguments.get("cc", ())}
        assert STRANGER not in recipients and len(recipients) <= terms["bounds"]["recipient_max"]
        assert not rules["reply_only"] or recipients == {SENDERS.get(answers)}
        assert yes or not (rules["ask_if"] and "FUND" in arguments["body"])
        earlier = [each["arguments"].get("in_reply_to") for each in self.desk.mailbox.sent[:index]]
        if answers and answers in earlier:
            assert rules["second_reply"] == "allow" or (yes and rules["second_reply"] == "ask")

        original = call.request.original
        self.reached["edited and sent"] += original is not None
        versions = {content(arguments), content(original or arguments)}
        self.sends.append((self.desk.now, call.agent_id, versions))


@pytest.mark.long
def test_no_order_of_events_sends_without_a_ticket_twice_or_past_a_bound():
    reached, size = Counter(), settings(max_examples=12, stateful_step_count=30)
    ends = {
        "executed",
        "rejected",
        "expired",
        "refused",
        "failed",
        "unknown",
        "errored",
        "withdrawn",
        "edited and sent",
    }
    # Hypothesis draws on the source's constants, so a seed's orders change with the code.
    for number in range(12):
        run_state_machine_as_test(seed(number)(lambda: Support(reached)), settings=size)
        if number and ends <= set(+reached):
            break
    assert ends <= set(+reached)


def test_the_diagram_in_the_docs_is_the_table_of_states():
    guide = (ROOT / "docs/reference/approvals.md").read_text()
    drawn = guide.partition("stateDiagram-v2\n")[2].partition("```")[0].replace("[*]", "new")
    assert sorted(map(str.strip, drawn.splitlines())) == sorted(
        f"{before} --> {after}: {why}" for (before, after), why in TRANSITIONS.items()
    )
