"""A support desk's day, which puts something on every page. Its people and mail are examples."""

from dataclasses import dataclass

from gateway.identity.agents import agent_named
from gateway.store.calls import records
from gateway.store.calls.call import State
from tests.processes import eventually
from tests.stack import BOUNDS

MARKUP = "\"'></textarea></title><img class=planted src=/planted><b class=planted>{{7*7}}"
HOSTED = {
    "name": "outreach",
    "profile": "hosted-email@1.0",
    "bounds": {
        "recipient_max": 3,
        "send_daily_max": 5,
        "broadcast_daily_max": 0,
        "delete_daily_max": 5,
    },
    "scope": {"allowed_senders": ["news@example.com"], "allowed_domains": ["example.com"]},
}
RULES = {"reply_only": True, "second_reply": "ask", "ask_if": ["refund", "credit note"]}
FILING = {"profile": "email@1.1", "bounds": BOUNDS | {"file_daily_max": 5}}
INTENT = "Answer customers' questions about their orders. A person decides on refunds."
REFUND = (
    "Hello Tom,\n\nI am sorry about the jacket. Please send it back, and we will refund "
    "189.00 EUR to your card once it arrives.\n\nKind regards\nExample Outdoor support"
)


def reply(agent, message, body, **more):
    to = [f"{message['from_name']} <{message['from_email']}>"]
    answer = {"to": to, "subject": f"Re: {message['subject']}", "in_reply_to": message["id"]}
    return agent.call("send_message", **answer | {"body": body} | more)


def proposed(result):
    assert result.status == "pending", result
    return result.json["proposal_id"]


def call_record(stack, call_id):
    with stack.database.view() as tx:
        return records.find(tx, call_id)


def state_of(stack, call_id):
    return call_record(stack, call_id).state


def sent_with(stack, text):
    return [mail for mail in stack.sent() if text in mail["body"]]


def lose_outcome(stack, call_id):
    """Leave a proposal as restoring a backup does: unknown, for a person to settle."""
    with stack.database.write() as tx:
        records.save_transition(tx, records.find(tx, call_id), State.UNKNOWN)
    return call_id


def lapsed(stack, call_id):
    eventually(lambda: call_record(stack, call_id).state is State.EXPIRED)
    return call_id


@dataclass
class Desk:
    agent: object
    proposal: str
    paths: dict


def busy_desk(stack):
    """The user `admin` has a proposal to decide, and some of everything else."""
    stack.user("admin")
    inbox = stack.load()
    terms = {"rules": RULES, "intent": INTENT, "scope": None, "bounds": {"send_daily_max": 50}}
    agent = stack.agent("helpdesk", "admin", **terms)
    night = stack.add_agent("night-shift")
    stack.give("admin", [night.name], name="nights", commitment_mode="review", approval_timeout=1)
    lapsed(stack, proposed(night.send(subject="Your delivery date")))
    weekend = stack.add_agent("weekend")
    stack.give("admin", [weekend.name], name="weekends", commitment_mode="review")
    unsent = proposed(weekend.send(subject="Your opening hours"))
    stack.json("agent", "pause", weekend.name)
    stack.json("approvals", "approve", unsent, "--as", "admin", "--yes")
    assert agent.call("list_messages").status == "ok"
    sent = reply(agent, inbox["order-status"], "Hello Ana,\n\nYour tent is on its way.")
    assert agent.send(to=["audit@stranger.example"]).status == "refused"
    proposal = proposed(reply(agent, inbox["refund"], REFUND))
    filer = stack.add_agent("filer")
    stack.give("dana", [filer.name], name="filing", **FILING)
    thanks = filer.call("close_message", id=inbox["size-exchange"]["id"], reason="It is settled.")
    assert thanks.status == "ok"
    calls = stack.json("calls", "list")
    executed = next(c["call_id"] for c in calls if c["ticket_id"] == sent.hap["ticket_id"])
    with stack.database.view() as tx:
        agent_id = agent_named(tx, agent.name).id
    mandate = f"/mandates/{agent.mandate_id}"
    listed = (
        "approvals",
        "mandates",
        "activity",
        "agents",
        "connectors",
        "users",
        "account",
        "grants",
        "closed",
        "never-sent",
    )
    paths = {name: f"/{name}" for name in listed} | {
        "proposal": f"/approvals/{proposal}",
        "edit": f"/approvals/{proposal}/edit",
        "call": f"/activity/{executed}",
        "mandate": mandate,
        "mandate-form": "/mandates/new",
        "mandate-review": f"{mandate}/renew",
        "agent": f"/agents/{agent_id}",
        "user": f"/users/{stack.user('dana').id}",
        "refusal": "/activity/none",
    }
    return Desk(agent, proposal, paths)
