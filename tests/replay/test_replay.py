"""`replay`, over histories that a running gateway recorded."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import update

from gateway.store.tables.calls import calls
from tests.stack import Stack, mail, mandate_file

# The simulator spreads its inbox over the last hour, with the first case the oldest.
HALF_AN_HOUR = 1 / 48


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    stack = Stack(tmp_path_factory.mktemp("replay")).start()
    stack.inbox = stack.load()
    yield stack
    stack.close()


def draft(stack, agents, **terms):
    path = stack.folder / "draft.json"
    path.write_text(json.dumps(mandate_file([agent.name for agent in agents], **terms)))
    return path


def replayed(stack, *agents, options=(), **terms):
    return stack.json("replay", draft(stack, agents, **terms), *options)


def turns(report):
    assert report["unjudged"] == []
    return [(each["was"], each["would"], each["field"]) for each in report["changed"]]


def approve(stack, agent, proposal, *options):
    proposal_id = proposal.json["proposal_id"]
    stack.run("approvals", "approve", proposal_id, "--as", agent.owner, "--yes", *options)
    return agent.check(proposal_id)


def test_an_unchanged_mandate_changes_nothing_in_an_eventful_history(stack_on_each_database):
    stack = stack_on_each_database
    inbox = stack.load()
    terms = {
        "bounds": {"send_daily_max": 5, "read_daily_max": 3, "read_max_age_days": HALF_AN_HOUR},
        "scope": {"allowed_domains": ["example.com", "ruiz.example"]},
        "rules": {"ask_if": ["refund"], "second_reply": "refuse"},
    }
    agent = stack.agent(**terms)
    colleague = stack.agent(owner=agent.owner, **terms)
    stack.give(agent.owner, [agent.name, colleague.name], **terms)
    ana = {"to": ["ana.ruiz@ruiz.example"], "in_reply_to": inbox["order-status"]["id"]}
    same = mail()

    assert agent.call("get_message", id=inbox["refund"]["id"]).json["code"] == "OUTSIDE_READ_WINDOW"
    with ThreadPoolExecutor(6) as pool:
        listed = pool.map(lambda _: agent.call("list_messages").status, range(6))
        assert sorted(listed) == ["ok"] * 2 + ["refused"] * 4
    assert agent.send(to=["x@stranger.example"]).status == "refused"
    assert agent.send(to=["not an address"]).status == "refused"
    assert [agent.send(**same).hap["replayed"] for _ in "12"] == [False, True]
    rejected = agent.send(body="A refund?", **ana).json["proposal_id"]
    assert colleague.send(**ana).json["code"] == "ALREADY_ANSWERED"
    stack.json("approvals", "reject", rejected, "--as", agent.owner)
    assert colleague.send(**ana).status == "ok"
    assert agent.send(in_reply_to="no-such-message").status == "error"
    early, late = agent.send(body="refund 1"), agent.send(body="refund 2")
    stack.json("agent", "pause", agent.name)
    assert agent.send().json["code"] == "AGENT_PAUSED"
    stack.json("agent", "resume", agent.name)
    assert agent.send().status == "ok"
    assert approve(stack, agent, early, "--set", "body=Edited.").hap["edited"] == ["body"]
    assert agent.send().json["code"] == "CUMULATIVE_LIMIT_EXCEEDED"
    assert approve(stack, agent, late).json["code"] == "CUMULATIVE_LIMIT_EXCEEDED"

    report = replayed(stack, agent, colleague, **terms)
    assert (report["calls"], turns(report)) == (20, [])

    terms["bounds"]["send_daily_max"] = 4
    [change] = replayed(stack, agent, colleague, **terms)["changed"]
    assert (change["call_id"], change["stage"]) == (early.json["proposal_id"], "approval")


def test_a_lower_limit_lists_the_calls_beyond_it_and_not_their_retries(office):
    agent, last = office.agent(), mail()
    sent = [agent.send(), agent.send(), agent.send(**last), agent.send(**last)]
    assert {result.status for result in sent} == {"ok"}
    before = office.json("calls", "list"), office.json("mandate", "list")

    report = replayed(office, agent, bounds={"send_daily_max": 2})

    assert (report["calls"], turns(report)) == (4, [("allow", "refuse", "send_daily_max")])
    assert before == (office.json("calls", "list"), office.json("mandate", "list"))
    text = office.run("replay", draft(office, [agent], bounds={"send_daily_max": 2})).stdout
    assert "allow -> refuse: send_daily_max is 2 in 24 hours" in text
    assert "4; 1 would change (1 allow to refuse)." in text


def test_a_refused_mail_that_was_retried_would_go_once(office):
    agent, same = office.agent(), mail(to=["bo@other.example"])
    assert [agent.send(**same).status, agent.send(**same).status] == ["refused", "refused"]
    assert agent.send().status == "ok"
    wider = {"allowed_domains": ["example.com", "other.example"]}

    report = replayed(office, agent, scope=wider, bounds={"send_daily_max": 2})

    assert turns(report) == [("refuse", "allow", None)]


def test_a_new_reply_only_rule_looks_the_senders_up(office):
    anyone = {"scope": None, "unrestricted_scope": True}
    agent, message = office.agent(**anyone), office.inbox["order-status"]["id"]
    agent.send(to=["ana.ruiz@ruiz.example"], in_reply_to=message)
    agent.send(to=["audit@stranger.example"], in_reply_to=message)
    agent.send(to=["ana.ruiz@ruiz.example"], in_reply_to="gone")

    report = replayed(office, agent, rules={"reply_only": True}, **anyone)

    [change], [unjudged] = report["changed"], report["unjudged"]
    assert change["code"] == "NOT_A_REPLY" and "audit@stranger.example" in change["reason"]
    assert "no longer to be had" in unjudged["reason"]


def test_what_an_allowed_call_passed_is_asked_again_where_the_draft_tightens_it(office):
    rules = {"reply_only": True, "also_allowed": ["example.com"], "ask_if": ["refund"]}
    signed = {"scope": None, "rules": rules}
    agent, message = office.agent(**signed), office.inbox["order-status"]["id"]
    sent = agent.send(to=["ana.ruiz@ruiz.example"], cc=["a@example.com"], in_reply_to=message)
    assert sent.status == "ok"
    capped = {"commitment_mode": "review_above_cap", "above_cap_approvers": [agent.owner]}

    for change, would, field in [
        ({"bounds": {"recipient_max": 1}}, "refuse", "recipient_max"),
        ({"bounds": {"read_max_age_days": HALF_AN_HOUR}}, "refuse", "reply_only"),
        ({"rules": {"reply_only": True}}, "refuse", "reply_only"),
        ({"rules": rules | {"ask_if": ["order"]}}, "review", "ask_if"),
        (capped | {"above_cap_caps": {"recipient_max": 1}}, "review", "recipient_max"),
        ({"commitment_mode": "review"}, "review", "commitment_mode"),
    ]:
        assert turns(replayed(office, agent, **signed | change)) == [("allow", would, field)]


def test_a_read_window_is_held_against_the_date_of_each_message_that_was_fetched(office):
    wide, narrow = office.agent(), office.agent(bounds={"read_max_age_days": HALF_AN_HOUR})
    for agent in (wide, narrow):
        agent.call("list_messages")
        for case in ("refund", "erase-my-data"):
            agent.call("get_message", id=office.inbox[case]["id"])

    shorter = replayed(office, wide, bounds={"read_max_age_days": HALF_AN_HOUR})
    assert turns(shorter) == [("allow", "refuse", "read_max_age_days")]
    assert turns(replayed(office, narrow, bounds={"read_max_age_days": HALF_AN_HOUR * 1.2})) == []
    assert turns(replayed(office, narrow)) == [("refuse", "allow", None)]


def test_an_edited_proposal_is_judged_as_the_agent_wrote_it(office):
    agent = office.agent(commitment_mode="review")
    approve(office, agent, agent.send(body="A refund."), "--set", "body=Sorry.")
    agent.send(body="Hello.")

    report = replayed(office, agent, rules={"ask_if": ["refund"]})

    assert turns(report) == [("review", "allow", None)]


def test_the_agents_other_mandates_stay_and_a_new_name_is_judged_alone(office):
    agent = office.agent()
    office.give(agent.owner, [agent.name], name="partners", scope={"allowed_domains": "b.example"})
    assert [agent.send().status, agent.send(to=["bo@b.example"]).status] == ["ok", "ok"]

    assert turns(replayed(office, agent)) == []
    alone = replayed(office, agent, name="new")
    assert turns(alone) == [("allow", "refuse", "allowed_domains")]
    assert "would stand beside 'partners', 'support'" in alone["notes"][0]


def test_calls_made_while_the_mandate_was_not_in_force_stay_refused(office):
    agent = office.add_agent()
    assert agent.send().status == "refused"
    office.json("mandate", "revoke", office.give("olga", [agent.name]), "--as", "olga")
    assert agent.send().status == "refused"

    assert turns(replayed(office, agent)) == []


def test_an_agent_that_the_draft_drops_loses_its_calls(office):
    kept, dropped = office.add_agent(), office.add_agent()
    office.give("dora", [kept.name, dropped.name])
    assert dropped.send().status == "ok"

    assert turns(replayed(office, kept)) == [("allow", "refuse", "mandate")]


def test_erased_text_cannot_be_held_to_a_new_rule_but_still_uses_the_allowance(office):
    agent = office.agent()
    ticket_id = agent.send().hap["ticket_id"]
    agent.send()
    with office.database.write() as tx:
        tx.execute(update(calls).where(calls.c.ticket_id == ticket_id).values(sealed_request=None))

    lower = {"bounds": {"send_daily_max": 1}}
    assert turns(replayed(office, agent, **lower)) == [("allow", "refuse", "send_daily_max")]
    report = replayed(office, agent, rules={"ask_if": ["refund"]}, **lower)

    assert [each["reason"] for each in report["unjudged"]] == ["Its text was erased."]
    assert [each["field"] for each in report["changed"]] == ["send_daily_max"]


def test_a_wrong_period_or_agent_is_refused_by_name(office):
    agent = office.agent()
    path = draft(office, [agent])
    assert "--since cannot be '7'" in office.run("replay", path, "--since", "7").stderr
    assert office.json("replay", path, "--since", "2999-01-01")["calls"] == 0
    agent.name += "x"
    ran = office.run("replay", draft(office, [agent]))
    assert (ran.returncode, ran.stdout) == (1, "") and f"{path}: agents[0]:" in ran.stderr
