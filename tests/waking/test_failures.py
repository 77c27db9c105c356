"""Receivers that fail or do nothing, gateways that restart, and mailboxes that are replaced."""

import httpx
from standardwebhooks import Webhook

from gateway.approvals.news import of_wake_ups
from gateway.store.wake_ups import STUCK_AFTER
from tests.approvals.servers import ChatHook
from tests.conftest import free_port
from tests.processes import eventually
from tests.waking.receivers import arrive, catch_up, reply, rewrite, state, woken
from tests.web.console.browsers import Person, words


def diagnoses(stack, agent):
    found = stack.run("doctor").stdout.split(f"wake-ups {agent.name}")
    return " ".join(" ".join(found[1:]).split())


def test_what_keeps_failing_or_gets_no_answer_is_shown_until_it_is_mended(new_stack):
    with ChatHook() as chat:
        stack = new_stack(HAP_NOTIFY_URL=chat.url)
        stack.user("admin")
        admin = Person(stack.start(), "admin")
        id, answered = arrive(stack, 2)
        with woken(stack, status=307) as receiver:
            agent, first, second = receiver.agent, receiver.wait_for(id), receiver.wait_for(id, 2)
            assert first.id == second.id and first.body["key"] != second.body["key"]
            assert Webhook(receiver.secret).verify(second.raw, second.headers)
            assert reply(receiver.wait_for(answered).holder(stack), answered).status == "ok"
            eventually(lambda: state(stack, agent).counts.waiting == 1)
            rewrite(stack, agent, failures=STUCK_AFTER, due_at=0, is_sending=False)

            said = f"The wake-ups of {agent.name} keep failing: its receiver does not accept them."
            eventually(lambda: said in "".join(chat.texts))
            assert said in words(admin.get("/approvals")) and said in diagnoses(stack, agent)
            assert stack.json("agent", "wake", agent.name)["wake_ups"] == "failing"
            metric = f'hap_wake_ups{{agent="{agent.name}",state="failing"}} 1'
            assert metric in httpx.get(f"{stack.url}/metrics", trust_env=False).text
            assert {post.path for post in receiver.posts} == {"/token-in-the-path"}

            receiver.status, tries = 200, len(receiver.about(answered))
            assert stack.json("agent", "wake", agent.name, "--again")["sent_again"] == 1
            eventually(lambda: not state(stack, agent).counts.waiting)
            assert receiver.posts[-1].id == first.id and len(receiver.about(answered)) == tries
            assert said not in words(admin.get("/approvals"))

            posted, agent_id = len(receiver.about(id)), state(stack, agent).agent.id
            rewrite(stack, agent, key_expires_at=1)
            with stack.database.view() as tx:
                unanswered, mended = of_wake_ups(tx, {f"wake-ups {agent_id} failing"})
            assert "1 message is still open" in unanswered.text and mended.ends
            assert "--again" in diagnoses(stack, agent) and len(receiver.about(id)) == posted
            page = f"/agents/{agent_id}"
            assert "Wake it again" in words(admin.get(page))
            assert "posted again: 1." in words(admin.submit(f"{page}/wake/again"))
            assert receiver.wait_for(id, posted + 1).id != first.id


def test_two_replicas_post_each_once_and_a_restart_loses_none(postgres_url, new_stack):
    stack = new_stack(postgres_url).start()
    replica = stack.start_gateway(port=free_port())
    with woken(stack) as receiver:
        ids = arrive(stack, 30)
        catch_up(stack, receiver)
        receiver.status = 503
        [late] = arrive(stack)
        failed = receiver.wait_for(late)
        replica.stop(), stack.gateway.stop()
        receiver.status, [meanwhile] = 204, arrive(stack)

        stack.start_gateway()
        receiver.wait_for(meanwhile)
        eventually(lambda: not state(stack, receiver.agent).counts.waiting)
        assert [len(receiver.about(id)) for id in (*ids, meanwhile)] == [1] * 31
        [delivered] = [post for post in receiver.about(late) if post.status == 204]
        assert delivered.id == failed.id

        stack.simulator.kill()
        stack.env |= {"DATABASE_URL": "", "HAP_DATA_DIR": str(stack.folder / "another mailbox")}
        [in_the_new_one] = arrive(stack)
        stack.start_simulator()
        new = receiver.wait_for(in_the_new_one).holder(stack)
        assert [each["id"] for each in new.call("list_messages").json] == [in_the_new_one]
        assert delivered.holder(stack).call("list_messages").json["code"] == "OUTSIDE_THREAD"
        rewrite(stack, receiver.agent, key_expires_at=1)
        assert state(stack, receiver.agent).counts.unanswered == 1
