"""What is posted, to whom, and when it is posted again."""

import json
from datetime import UTC, datetime

from sqlalchemy import update
from standardwebhooks import Webhook

from gateway.store.tables.base import state as gateway_state
from gateway.waking.announcer import MOST_AT_ONCE
from gateway.waking.open_messages import FIRST_PAGE
from tests.processes import eventually
from tests.waking.receivers import arrive, catch_up, receiving, reply, set_address, state, woken


def refused(post, office):
    return post.holder(office).request("tools/list", {}).status_code == 401


def test_each_open_message_is_posted_once_signed_and_with_a_key_to_its_thread(office):
    earlier, calls_before = arrive(office, FIRST_PAGE + 5), office.json("calls", "list")
    with woken(office, bounds={"read_daily_max": 5}) as receiver, woken(office) as other:
        [new] = arrive(office)
        post = receiver.wait_for(new)
        eventually(lambda: all(each.about(id) for id in earlier for each in (receiver, other)))

        body = Webhook(receiver.secret).verify(post.raw, post.headers)
        assert list(body) == ["connector", "message_id", "thread_id", "key", "expires_at"]
        assert datetime.fromisoformat(body["expires_at"]) > datetime.now(UTC)
        assert office.json("calls", "list") == calls_before
        [listed] = post.holder(office).call("list_messages").json
        assert (listed["id"], listed["thread_id"]) == (new, body["thread_id"])
        assert [len(receiver.about(id)) for id in earlier] == [1] * len(earlier)
        assert len({each.id for each in receiver.posts}) == len(receiver.posts)
        assert reply(post.holder(office), new).status == "ok"

    stored = b"".join(file.read_bytes() for file in office.settings.data_dir.glob("gateway.db*"))
    told = office.gateway.stderr + office.run("audit", "export").stdout
    for secret in (receiver.secret, "token-in-the-path", body["key"], earlier[0]):
        assert secret.encode() not in stored and secret not in told
    assert told.count("agent_wake_set") >= 2 <= told.count("agent_wake_removed")


def test_the_oldest_go_first_and_a_slow_receiver_holds_up_no_other(office):
    arrive(office, MOST_AT_ONCE + 1)
    inbox = office.agent().call("list_messages", unanswered=True, limit=1000).json
    with receiving() as slow, woken(office) as quick:
        slow.answering.clear()
        set_address(office, agent := office.agent(), slow.url)
        eventually(lambda: slow.posts[MOST_AT_ONCE - 1 :])
        catch_up(office, quick)

        oldest = {each["id"] for each in inbox[-MOST_AT_ONCE:]}
        assert {post.body["message_id"] for post in slow.posts} == oldest
        slow.answering.set()
        eventually(lambda: len(slow.posts) == len(inbox) + 1)
        office.json("agent", "revoke", agent.name)
        assert refused(slow.posts[0], office)
    assert {"name": agent.name, "wake_ups": "off"}.items() <= next(
        each for each in office.json("agent", "list") if each["name"] == agent.name
    ).items()


def test_only_what_a_mandate_lets_the_agent_list_is_announced(office):
    arrive(office)
    with (
        woken(office, office.add_agent()) as with_none,
        woken(office, bounds={"read_access": "none"}) as with_no_access,
        woken(office, bounds={"read_max_age_days": 0}) as with_no_window,
        woken(office) as allowed,
    ):
        catch_up(office, allowed)
        assert with_none.posts == with_no_access.posts == with_no_window.posts == []
        assert "no active mandate" in office.run("agent", "wake", with_none.agent.name).stdout


def test_only_a_rejection_with_a_reason_and_a_reopening_wake_the_agent_again(office):
    ids = with_reason, with_none, left, closed, waiting = arrive(office, 5)
    with woken(office) as receiver:
        first, by = {id: receiver.wait_for(id) for id in ids}, ("--as", receiver.agent.owner)
        proposals = {
            id: reply(first[id].holder(office), id, request_review="Unsure.").json["proposal_id"]
            for id in (with_reason, with_none, left, waiting)
        }
        closing = first[closed].holder(office).call("close_message", id=closed, reason="Thanks.")
        office.json("approvals", "reject", proposals[with_none], *by)
        office.json("approvals", "reject", proposals[left], "--reason", "Mine.", "--leave", *by)
        office.json("approvals", "reject", proposals[with_reason], "--reason", "Be kinder.", *by)

        again = receiver.wait_for(with_reason, 2)
        assert again.id != first[with_reason].id
        assert "Be kinder." in json.dumps(again.holder(office).call("my_mandates").json["thread"])
        with woken(office) as newcomer:
            catch_up(office, newcomer)
            assert [len(newcomer.about(id)) for id in ids] == [1, 1, 0, 0, 0]
        assert [len(receiver.about(id)) for id in ids] == [2, 1, 1, 1, 1]

        ticketed = {call["ticket_id"]: call["call_id"] for call in office.json("calls", "list")}
        office.json("calls", "reopen", proposals[left], *by)
        office.json("calls", "reopen", ticketed[closing.hap["ticket_id"]], *by)
        assert reply(receiver.wait_for(left, 2).holder(office), left).status == "ok"
        assert reply(receiver.wait_for(closed, 2).holder(office), closed).status == "ok"


def test_nothing_is_posted_during_a_pause_or_a_hold_and_all_of_it_goes_afterwards(office):
    def hold(held):
        with office.database.write() as tx:
            tx.execute(update(gateway_state).values(held=held))

    at_work, answered = arrive(office, 2)
    with woken(office) as receiver:
        agent, before = receiver.agent, receiver.wait_for(at_work)
        reply(receiver.wait_for(answered).holder(office), answered)
        office.json("agent", "pause", agent.name)
        hold(True)
        office.json("agent", "resume", agent.name)
        [meanwhile] = arrive(office)
        waiting = len(office.agent().call("list_messages", unanswered=True, limit=1000).json)
        with woken(office) as other:
            eventually(lambda: state(office, other.agent).counts.waiting == waiting)
            assert not other.posts and not receiver.about(meanwhile)
        office.json("agent", "pause", agent.name)
        hold(False)
        with woken(office) as other:
            other.wait_for(meanwhile)
            assert not receiver.about(meanwhile)

        office.json("agent", "resume", agent.name)
        after = receiver.wait_for(at_work, 2)
        receiver.wait_for(meanwhile)
        assert refused(before, office) and not refused(after, office) and after.id != before.id
        assert len(receiver.about(answered)) == 1


def test_a_new_address_ends_the_keys_and_gets_all_that_is_open(office):
    [id] = arrive(office)
    with woken(office) as old, receiving() as new:
        before = old.wait_for(id)
        shouted = f" HTTP://LOCALHOST:{new.server_port}/Wake "
        secret = office.json("agent", "wake", old.agent.name, "--url", shouted)["secret"]

        after = new.wait_for(id)
        assert secret != old.secret and Webhook(secret).verify(after.raw, after.headers)
        assert refused(before, office) and not refused(after, office) and after.path == "/Wake"
        assert office.json("agent", "wake", old.agent.name, "--off")["wake_ups"] == "off"
        assert refused(after, office)
