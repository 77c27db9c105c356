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


def refused(post, desk):
    return post.holder(desk).request("tools/list", {}).status_code == 401


def test_each_open_message_is_posted_once_signed_and_with_a_key_to_its_thread(desk):
    earlier, calls_before = arrive(desk, FIRST_PAGE + 5), desk.json("calls", "list")
    with woken(desk, bounds={"read_daily_max": 5}) as receiver, woken(desk) as other:
        [new] = arrive(desk)
        post = receiver.wait_for(new)
        eventually(lambda: all(each.about(id) for id in earlier for each in (receiver, other)))

        body = Webhook(receiver.secret).verify(post.raw, post.headers)
        assert list(body) == ["connector", "message_id", "thread_id", "key", "expires_at"]
        assert datetime.fromisoformat(body["expires_at"]) > datetime.now(UTC)
        assert desk.json("calls", "list") == calls_before
        [listed] = post.holder(desk).call("list_messages").json
        assert (listed["id"], listed["thread_id"]) == (new, body["thread_id"])
        assert [len(receiver.about(id)) for id in earlier] == [1] * len(earlier)
        assert len({each.id for each in receiver.posts}) == len(receiver.posts)
        assert reply(post.holder(desk), new).status == "ok"

    stored = b"".join(file.read_bytes() for file in desk.settings.data_dir.glob("gateway.db*"))
    told = desk.gateway.stderr + desk.run("audit", "export").stdout
    for secret in (receiver.secret, "token-in-the-path", body["key"], earlier[0]):
        assert secret.encode() not in stored and secret not in told
    assert told.count("agent_wake_set") >= 2 <= told.count("agent_wake_removed")


def test_the_oldest_go_first_and_a_slow_receiver_holds_up_no_other(desk):
    arrive(desk, MOST_AT_ONCE + 1)
    inbox = desk.agent().call("list_messages", unanswered=True, limit=1000).json
    with receiving() as slow, woken(desk) as quick:
        slow.answering.clear()
        set_address(desk, agent := desk.agent(), slow.url)
        eventually(lambda: slow.posts[MOST_AT_ONCE - 1 :])
        catch_up(desk, quick)

        oldest = {each["id"] for each in inbox[-MOST_AT_ONCE:]}
        assert {post.body["message_id"] for post in slow.posts} == oldest
        slow.answering.set()
        eventually(lambda: len(slow.posts) == len(inbox) + 1)
        desk.json("agent", "revoke", agent.name)
        assert refused(slow.posts[0], desk)
    assert {"name": agent.name, "wake_ups": "off"}.items() <= next(
        each for each in desk.json("agent", "list") if each["name"] == agent.name
    ).items()


def test_only_what_a_mandate_lets_the_agent_list_is_announced(desk):
    arrive(desk)
    with (
        woken(desk, desk.add_agent()) as with_none,
        woken(desk, bounds={"read_access": "none"}) as with_no_access,
        woken(desk, bounds={"read_max_age_days": 0}) as with_no_window,
        woken(desk) as allowed,
    ):
        catch_up(desk, allowed)
        assert with_none.posts == with_no_access.posts == with_no_window.posts == []
        assert "no active mandate" in desk.run("agent", "wake", with_none.agent.name).stdout


def test_only_a_rejection_with_a_reason_and_a_reopening_wake_the_agent_again(desk):
    ids = with_reason, with_none, left, closed, waiting = arrive(desk, 5)
    with woken(desk) as receiver:
        first, by = {id: receiver.wait_for(id) for id in ids}, ("--as", receiver.agent.owner)
        proposals = {
            id: reply(first[id].holder(desk), id, request_review="Unsure.").json["proposal_id"]
            for id in (with_reason, with_none, left, waiting)
        }
        closing = first[closed].holder(desk).call("close_message", id=closed, reason="Thanks.")
        desk.json("approvals", "reject", proposals[with_none], *by)
        desk.json("approvals", "reject", proposals[left], "--reason", "Mine.", "--leave", *by)
        desk.json("approvals", "reject", proposals[with_reason], "--reason", "Be kinder.", *by)

        again = receiver.wait_for(with_reason, 2)
        assert again.id != first[with_reason].id
        assert "Be kinder." in json.dumps(again.holder(desk).call("my_mandates").json["thread"])
        with woken(desk) as newcomer:
            catch_up(desk, newcomer)
            assert [len(newcomer.about(id)) for id in ids] == [1, 1, 0, 0, 0]
        assert [len(receiver.about(id)) for id in ids] == [2, 1, 1, 1, 1]

        ticketed = {call["ticket_id"]: call["call_id"] for call in desk.json("calls", "list")}
        desk.json("calls", "reopen", proposals[left], *by)
        desk.json("calls", "reopen", ticketed[closing.hap["ticket_id"]], *by)
        assert reply(receiver.wait_for(left, 2).holder(desk), left).status == "ok"
        assert reply(receiver.wait_for(closed, 2).holder(desk), closed).status == "ok"


def test_nothing_is_posted_during_a_pause_or_a_hold_and_all_of_it_goes_afterwards(desk):
    def hold(held):
        with desk.database.write() as tx:
            tx.execute(update(gateway_state).values(held=held))

    at_work, answered = arrive(desk, 2)
    with woken(desk) as receiver:
        agent, before = receiver.agent, receiver.wait_for(at_work)
        reply(receiver.wait_for(answered).holder(desk), answered)
        desk.json("agent", "pause", agent.name)
        hold(True)
        desk.json("agent", "resume", agent.name)
        [meanwhile] = arrive(desk)
        waiting = len(desk.agent().call("list_messages", unanswered=True, limit=1000).json)
        with woken(desk) as other:
            eventually(lambda: state(desk, other.agent).counts.waiting == waiting)
            assert not other.posts and not receiver.about(meanwhile)
        desk.json("agent", "pause", agent.name)
        hold(False)
        with woken(desk) as other:
            other.wait_for(meanwhile)
            assert not receiver.about(meanwhile)

        desk.json("agent", "resume", agent.name)
        after = receiver.wait_for(at_work, 2)
        receiver.wait_for(meanwhile)
        assert refused(before, desk) and not refused(after, desk) and after.id != before.id
        assert len(receiver.about(answered)) == 1


def test_a_new_address_ends_the_keys_and_gets_all_that_is_open(desk):
    [id] = arrive(desk)
    with woken(desk) as old, receiving() as new:
        before = old.wait_for(id)
        shouted = f" HTTP://LOCALHOST:{new.server_port}/Wake "
        secret = desk.json("agent", "wake", old.agent.name, "--url", shouted)["secret"]

        after = new.wait_for(id)
        assert secret != old.secret and Webhook(secret).verify(after.raw, after.headers)
        assert refused(before, desk) and not refused(after, desk) and after.path == "/Wake"
        assert desk.json("agent", "wake", old.agent.name, "--off")["wake_ups"] == "off"
        assert refused(after, desk)
