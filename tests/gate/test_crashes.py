"""kill -9 at each step between a yes and the recorded outcome, with the real simulator."""

import signal
from contextlib import suppress
from os import kill
from pathlib import Path

import pytest

from gateway.approvals.views import view_call
from gateway.authority.tickets import all_tickets
from tests.approvals.servers import Relay
from tests.conftest import free_port
from tests.processes import eventually
from tests.stack import mail


class Scene:
    def __init__(self, stack, relay):
        self.stack, self.relay = stack, relay
        self.agent = stack.agent(commitment_mode="review")

    def propose(self):
        self.mail = mail()
        self.id = self.agent.send(**self.mail).json["proposal_id"]

    def approve(self):
        self.stack.json("approvals", "approve", self.id, "--as", self.agent.owner, "--yes")

    def state(self):
        with self.stack.database.view() as tx:
            return view_call(tx, self.id).call.state

    def approve_until(self, part):
        hold = self.relay.hold("tools/call", part)
        self.approve()
        assert hold.reached.wait(30)
        return hold

    def restart(self):
        self.stack.gateway.kill()
        self.stack.start_gateway()

    def ends(self, tickets):
        """With no second yes, the mail has gone exactly once, under the last of its tickets."""
        eventually(lambda: self.state() == "executed")
        with self.stack.database.view() as tx:
            assert sum(each.get("proposalId") == self.id for each in all_tickets(tx)) == tickets
        ticket_id = self.agent.check(self.id).hap["ticket_id"]
        assert self.agent.send(**self.mail).hap == {"ticket_id": ticket_id, "replayed": True}
        assert self.copies() == [ticket_id]

    def copies(self):
        return [m["ticket_id"] for m in self.stack.sent() if m["body"] == self.mail["body"]]


def before_the_yes(scene):
    scene.restart()
    scene.approve()
    return 1


def before_the_ticket(scene):
    scene.stack.gateway.kill()
    scene.approve()
    assert scene.state() == "approved"
    scene.stack.start_gateway()
    return 1


def before_the_request_arrives(scene):
    """It arrives after all, once its ticket has been voided."""
    hold = scene.approve_until("request")
    scene.restart()
    eventually(lambda: scene.state() in ("approved", "executed"))
    hold.release(goes_on=True)
    return 2


def before_the_answer_arrives(scene):
    hold = scene.approve_until("answer")
    scene.restart()
    hold.release(goes_on=False)
    return 1


def before_the_outcome_is_recorded(scene):
    hold = scene.approve_until("answer")
    with scene.stack.database.write():  # the gateway gets its answer, but not the lock
        hold.release(goes_on=True)
        scene.stack.gateway.kill()
    assert scene.state() == "executing"
    scene.stack.start_gateway()
    return 1


def and_again_while_settling(scene, part, tickets):
    call, settling = scene.approve_until(part), scene.relay.hold("hap/settle", "answer")
    scene.restart()
    assert settling.reached.wait(30)
    assert scene.state() == "unknown"
    scene.restart()
    for hold in (call, settling):
        hold.release(goes_on=False)
    return tickets


def all_threads_stopped(pid):
    with suppress(FileNotFoundError, ProcessLookupError):  # one has just ended
        return all("(stopped)" in s.read_text() for s in Path(f"/proc/{pid}/task").glob("*/status"))


@pytest.fixture
def scene(new_stack, database_url):
    stack = new_stack(database_url, HAP_LEASE_SECONDS=0.5)
    stack.start_simulator()
    with Relay(stack.env["EMAIL_MCP_URL"]) as relay:
        stack.env["EMAIL_MCP_URL"] = relay.url
        stack.start_gateway()
        yield Scene(stack, relay)


def test_killed_at_any_step_the_mail_goes_once_and_the_record_ends_up_true(scene, database_url):
    steps = [
        [before_the_request_arrives],
        [before_the_outcome_is_recorded],
        [before_the_yes],
        [before_the_ticket],
        [before_the_answer_arrives],
        [and_again_while_settling, "request", 2],
        [and_again_while_settling, "answer", 1],
    ]
    steps = steps[:2] if database_url else steps  # on Postgres, one of each ending
    for step, *arguments in steps:
        scene.propose()
        scene.ends(step(scene, *arguments))

    spent = {each["ticket_id"]: each["state"] for each in scene.stack.export()["spent_tickets"]}
    assert {ticket["id"] for ticket in scene.stack.json("tickets", "list")} == set(spent)
    assert list(spent.values()).count("executed") == len(steps)


@pytest.mark.parametrize("database_url", [""], ids=["sqlite"])
def test_a_replica_that_wakes_after_its_lease_cannot_spoil_the_record(scene):
    stack, frozen = scene.stack, scene.stack.gateway
    scene.propose()
    hold = scene.approve_until("request")
    stack.start_gateway(port=free_port())
    with stack.database.write():
        kill(frozen.pid, signal.SIGSTOP)
        # A thread that still ran could take the write lock, and freeze with it.
        eventually(lambda: all_threads_stopped(frozen.pid))
    try:
        eventually(lambda: scene.state() == "executed")
    finally:
        kill(frozen.pid, signal.SIGCONT)
    hold.release(goes_on=True)
    scene.ends(2)
