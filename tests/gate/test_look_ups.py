"""The answered message is looked up before the lock is taken, and only where that is of use."""

from sqlalchemy import event

from gateway.identity.agents import Status
from tests.approvals.desk import refusal
from tests.stack import mail

REPLY_ONLY = {"rules": {"reply_only": True}}


def test_a_reply_takes_the_write_lock_once_for_its_ticket_and_once_for_its_outcome(desk):
    desk.give(**REPLY_ONLY)
    desk.mailbox.receive("m1", "ana@example.com", desk.now)
    commits = []
    event.listen(
        desk.database.engine, "commit", lambda _: commits.append(len(desk.mailbox.look_ups))
    )

    assert desk.send(in_reply_to="m1").status == "ok"
    assert commits == [1, 1]


def test_nothing_is_looked_up_for_a_call_that_does_not_need_it(desk):
    desk.mailbox.receive("m1", "ana@example.com", desk.now)
    desk.give()
    assert desk.send(in_reply_to="m1").status == "ok"
    assert desk.mailbox.look_ups == []

    desk.give(**REPLY_ONLY)
    same = mail(in_reply_to="m1")
    assert [desk.send(**same).hap["replayed"] for _ in range(2)] == [False, True]
    desk.set_agent(Status.PAUSED)
    assert desk.send(in_reply_to="m1").json["code"] == "AGENT_PAUSED"
    desk.set_agent(Status.REVOKED)
    assert refusal(desk.send, in_reply_to="m1").code == "UNAUTHENTICATED"
    assert len(desk.mailbox.look_ups) == 1
