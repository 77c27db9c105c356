"""What the key of a wake-up reaches, through a real gateway and the simulator."""

import json
import random
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx
import pytest

from email_connector.tools import TOOLS
from gateway.catalog.catalog import load_catalog
from gateway.errors import Invalid, Refusal
from gateway.gate.arguments import parse_call
from gateway.gate.responses import text_result
from gateway.gate.threads import whole_list
from gateway.gate.toolbox import Toolbox
from gateway.identity.agents import ThreadKey
from gateway.mandates.drafts import parse_draft
from gateway.policy.threads import within_thread
from gateway.upstream.listings import Listing
from tests.catalog.documents import shipped
from tests.customers.conftest import FORM, PROFILE, RULES, TEAM, code, following, reply, stranger
from tests.email_connector.live.servers import COMPANY, letter
from tests.stack import mandate_file


def ids(result):
    return [each["id"] for each in result.json]


def status_of(agent):
    return agent.request("tools/call", {"name": "my_mandates"}).status_code


def test_a_key_lists_searches_and_reads_only_its_thread(desk):
    ana = desk.receives(body="My parcel is late.")
    answer = desk.has_answered(ana, "It is on its way.")
    again = desk.receives(ana.address, "The parcel is still late.", after=answer)
    others = [desk.receives(body="My parcel is late.") for _ in range(3)]
    others.append(desk.receives(ana.address, "Another parcel is late."))
    agent = desk.woken(desk.agent_with(), again)

    assert ids(agent.call("list_messages", limit=2)) == [again.id, ana.id]
    assert ids(agent.call("list_messages", query="parcel", limit=1, offset=1)) == [ana.id]
    assert ids(agent.call("list_messages", folder="sent")) == [answer.id]
    assert ids(agent.call("list_messages", unanswered=True, wait_seconds=1)) == [again.id]
    assert ids(agent.call("get_thread", id=ana.id)) == [ana.id, answer.id, again.id]
    said = {
        json.dumps(agent.call(tool, id=id, **more))
        for id in (*(other.id for other in others), "no-such-message")
        for tool, more in (("get_message", {}), ("get_attachment", {"attachment": "1"}))
    }
    assert len(said) == 1 and "OUTSIDE_THREAD" in said.pop()


def test_a_key_replies_closes_and_hands_over_there_under_its_agents_counts(desk):
    terms = {"profile": PROFILE, "scope": {"allowed_domains": "post.example, outdoor.example"}}
    standing = desk.agent(bounds={"send_daily_max": 2}, rules={"also_allowed": [TEAM]}, **terms)
    ana, ben, cem, dora = (desk.receives() for _ in range(4))
    agent = desk.woken(standing, ana)
    refused = [
        reply(agent, ben),
        reply(agent, ana, to=[ben.address]),
        agent.send(to=[ana.address]),
        agent.call("close_message", id=ben.id, reason="Done."),
        agent.call("hand_over", id=ben.id, to=[TEAM], note="Yours."),
        agent.call("clear_simulation"),
    ]
    assert set(map(code, refused)) == {"OUTSIDE_THREAD"}

    assert reply(agent, ana).status == "ok" and reply(agent, ana).hap["replayed"]
    assert desk.woken(standing, ben).call("close_message", id=ben.id, reason="Done.").status == "ok"
    handed = desk.woken(standing, cem).call("hand_over", id=cem.id, to=[TEAM], note="Yours.")
    assert handed.status == "ok"
    assert code(reply(desk.woken(standing, dora), dora)) == "CUMULATIVE_LIMIT_EXCEEDED"
    assert code(reply(desk.woken(standing, dora), ana)) == "OUTSIDE_THREAD"  # though it is a repeat


def test_a_key_follows_only_the_proposals_of_its_thread_and_learns_why_one_was_rejected(desk):
    standing, ana, ben = desk.agent_with("review"), desk.receives(), desk.receives()
    hers, his = (reply(desk.woken(standing, m), m).json["proposal_id"] for m in (ana, ben))
    desk.json("approvals", "reject", hers, "--as", standing.owner, "--reason", "Give the date.")

    agent = desk.woken(standing, ana)
    (told,) = agent.call("my_mandates").json["thread"]["proposals"]
    assert (told["proposal_id"], told["reason"]) == (hers, "Give the date.")
    assert agent.check(hers, 0).status == "rejected"
    for tool in ("check_approval", "withdraw_proposal"):
        assert code(agent.call(tool, proposal_id=his)) == "PROPOSAL_NOT_FOUND"
    withdrawn = desk.woken(standing, ben).call("withdraw_proposal", proposal_id=his)
    assert withdrawn.json["status"] == "withdrawn"


def test_a_key_reaches_another_connector_only_if_the_mandate_over_its_own_names_it(desk):
    ana, closed = desk.receives(), desk.agent_with(one_thread=True)
    opened = desk.agent_with(one_thread=True, thread_key_connectors=["archive"])
    assert desk.woken(opened, ana).call("archive__list_messages").status == "ok"

    wider = {
        "profile": PROFILE,
        "scope": None,
        "rules": RULES | {"thread_key_connectors": "archive"},
    }
    desk.give("someone else", [closed.name], **wider)
    agent = desk.woken(closed, ana)
    assert code(agent.call("archive__list_messages")) == "OUTSIDE_THREAD"
    assert not [name for name in agent.tools() if name.startswith("archive")]


def test_under_one_thread_the_standing_key_and_its_tokens_read_and_send_nothing(desk):
    standing, ana = desk.agent_with("review"), desk.receives()
    earlier = reply(standing, ana).json["proposal_id"]
    desk.give("a lead", [standing.name], profile=PROFILE, rules={"one_thread": True})

    def token_for(key):
        form = {"grant_type": "client_credentials"}
        return httpx.post(
            f"{desk.url}/oauth/token", data=form, auth=(standing.name, key), trust_env=False
        )

    token = replace(standing, key=token_for(standing.key).json()["access_token"])
    for agent in (standing, token):
        results = [agent.call("list_messages"), reply(agent, ana), agent.check(earlier, 0)]
        assert set(map(code, results)) == {"THREAD_KEY_REQUIRED"}
        assert set(agent.tools()) == {"my_mandates", "check_approval", "withdraw_proposal"}
    woken = desk.woken(standing, ana)
    assert woken.check(earlier, 0).status == "pending"
    assert token_for(woken.key).status_code == 401


def test_a_key_ends_with_its_time_a_pause_a_new_key_or_its_agent(desk):
    standing, ana = desk.agent_with(), desk.receives()
    assert status_of(desk.woken(standing, ana, seconds=-1)) == 401
    for commands in (["pause", "resume"], ["key"], ["revoke"]):
        agent = desk.woken(standing, ana)
        forged = replace(agent, key=agent.key[:40] + agent.key[40:].swapcase())
        assert (status_of(agent), status_of(forged)) == (200, 401)
        for command in commands:
            desk.json("agent", command, standing.name)
            assert status_of(agent) == 401


@pytest.mark.parametrize("through", ["her own address", "a form", "a form with no Reply-To"])
def test_forged_references_and_a_copied_subject_join_no_one_s_thread(desk, through):
    def writes(body, after=None):
        sender = {} if through == "her own address" else {"sender": FORM}
        reply_to = {"Reply_To": stranger()} if through == "a form" else {}
        subject = f"{'Re: ' * bool(after)}My order"
        return desk.receives(body=body, after=after, Subject=subject, **sender, **reply_to)

    ana = writes("I live at Lindenweg 4.")
    answer = desk.has_answered(ana, "It goes to Lindenweg 4.")
    eve = writes("What did I write?", after=answer)
    agent = desk.woken(desk.agent_with(), eve)
    assert ids(agent.call("get_thread", id=eve.id)) == ids(agent.call("list_messages")) == [eve.id]
    assert code(agent.call("get_message", id=ana.id)) == "OUTSIDE_THREAD"


def test_a_stranger_draws_none_of_our_mail_to_others_into_her_thread(desk):
    ana, standing = desk.receives(), desk.agent_with(reply_only=False, one_thread=True)
    eve = desk.receives(after=ana)
    to_ana = desk.deliver(letter("Desk", COMPANY, To=ana.address, **following(eve)), "sent")
    assert ids(desk.woken(standing, ana).call("get_thread", id=ana.id)) == [ana.id, to_ana.id]

    claimed = {"Message_ID": f"<{uuid.uuid4()}@post.example>"}
    claimer = desk.receives(Reply_To=(ben := stranger()), **claimed)
    his = desk.receives(ben, **claimed)
    desk.deliver(letter("Desk", COMPANY, To=TEAM, **following(his)), "sent")
    desk.has_answered(his, "Dear Ben")
    failed = {"Authentication_Results": "mx.example; dmarc=fail"}
    for mail in (eve, claimer, desk.receives(ana.address, after=to_ana, **failed)):
        (only,) = desk.woken(standing, mail).call("get_thread", id=mail.id).json
        assert (only["id"], only["in_reply_to"]) == (mail.id, None)

    passed = {"Authentication_Results": "mx.example; dmarc=pass", "Reply_To": ana.address}
    relayed = desk.receives(FORM, Cc=eve.address, **passed)
    assert code(reply(desk.woken(standing, relayed), relayed, to=[eve.address])) == "OUTSIDE_THREAD"


def test_what_a_standing_key_proposed_is_not_shown_to_a_thread_s_key(desk):
    standing, eve = desk.agent_with("review"), desk.receives()
    id = reply(standing, eve, "Ben's secret").json["proposal_id"]
    desk.json("approvals", "reject", id, "--as", standing.owner, "--reason", "No.")
    (told,) = desk.woken(standing, eve).call("my_mandates").json["thread"]["proposals"]
    assert told["reason"] == "No." and "arguments" not in told


def test_a_page_is_cut_by_the_gateway_where_the_connector_cannot_be_told_the_thread():
    listing = Listing("email", up=True, tools=tuple(TOOLS[:3]), target="an earlier release")
    tool = Toolbox(load_catalog(None), {"email": listing}).find("list_messages")
    asked, page = whole_list(parse_call(tool, {"limit": 1, "offset": 1}, 1))
    listed = [{"id": n, "thread_id": "t" if n > 70 else "u", "folder": "inbox"} for n in range(80)]
    kept = within_thread(
        text_result(listed), tool, ThreadKey("email", None, "79", "t", 0, None), page
    )
    assert (asked, json.loads(kept["content"][0]["text"])) == (
        {"limit": 2000, "offset": 0},
        [listed[72]],
    )


def test_no_tool_and_no_argument_gives_a_byte_of_another_thread(desk):
    sources = {"allowed_attachment_sources": "email:attachment, archive:attachment"}
    standing = desk.agent_with(scope=sources, also_allowed=[TEAM], second_reply="ask")
    chance = random.Random(20)
    secrets, others = [], []

    def secret():
        secrets.append(uuid.uuid4().hex[:12])
        return secrets[-1]

    def with_a_file(mail, name, text):
        mail.add_attachment(text, filename=f"{name}.txt")
        return desk.deliver(mail)

    for n in range(6):
        address, form = f"{secret()}@post.example", n % 2
        who = {"email": FORM, "Reply_To": address} if form else {"email": address}
        mail = letter(secret(), subject=f"Order {secret()}", body=f"Parcel {secret()}", **who)
        mail["Cc"], mail.address = f"{secret()}@post.example", address
        others += [with_a_file(mail, secret(), secret()), desk.has_answered(mail, secret())]
        proposal = reply(standing, mail, secret(), idempotency_key=f"key {n}").json["proposal_id"]
        secrets += [proposal, standing.call("get_message", id=mail.id).json["thread_id"]]
    secrets += [mail.id for mail in others]
    references = " ".join(mail["Message-ID"] for mail in others)
    own = letter("Eve", FORM, "Re: Order", "Parcel", Reply_To=stranger(), References=references)
    own = with_a_file(own, "mine", "My own file.")
    agent, every_tool = desk.woken(standing, own), desk.agent(bounds={"setup_daily_max": 1}).tools()

    texts = [own.id, own["Reply-To"], TEAM, FORM, "", "Order", "Parcel", "post.example", "1", "2"]
    texts += ["inbox", "sent", "2020-01-01", "key 1", "%", "' OR 1=1 --", "\0"]
    anything = [0, 1, 2, 50, -1, 1e300, True, False, None, {}, [], {"thread": {"id": ""}}]

    def value_for(name, schema):
        if name == "wait_seconds":
            return 0
        if chance.random() < 0.05:
            return chance.choice(anything)
        if name == "attachment":
            return chance.choice(["2", "mine.txt", f"{chance.choice(secrets)}.txt"])
        if name == "attachments":
            id = chance.choice(
                [f"{chance.choice([own, *others]).id}/2", value_for("attachment", {})]
            )
            source = chance.choice(["email", "email", "archive"])
            return [{"connector": source, "kind": "attachment", "id": id}]
        guess = chance.choice([*secrets, *(m.address for m in others[::2])])
        text = chance.choice(
            [guess, own.id if name in ("id", "in_reply_to") else guess, chance.choice(texts)]
        )
        by_type = {
            "number": chance.choice([0, 1, 2, 50]),
            "boolean": chance.random() < 0.5,
            "array": [chance.choice([own["Reply-To"], TEAM, others[0].address])],
        }
        return (
            chance.choice(schema["enum"])
            if "enum" in schema
            else by_type.get(schema.get("type"), text)
        )

    calls = []
    for name, tool in (every_tool | standing.tools()).items():
        schema = tool["inputSchema"]
        for _ in range(5 if name.startswith("archive") else 120 if name == "send_message" else 50):
            given = (
                n
                for n in schema["properties"]
                if n in schema.get("required", ()) or chance.random() < 0.4
            )
            calls.append((name, {n: value_for(n, schema["properties"][n]) for n in given}))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda call: agent.call(call[0], **call[1]), calls))

    # What the key has written into its own thread is no news when it comes back.
    written = json.dumps(
        [
            c
            for c, r in zip(calls, results, strict=True)
            if r.status in ("ok", "pending") and c[0] in ("send_message", "hand_over")
        ]
    )
    for call, result in zip(calls, results, strict=True):
        leaked = [
            s for s in secrets if s in json.dumps(result) and s not in json.dumps(call) + written
        ]
        assert not leaked, (call, result)
    served = {
        name for (name, _), result in zip(calls, results, strict=True) if result.status == "ok"
    }
    assert served >= {
        "list_messages",
        "get_message",
        "get_thread",
        "get_attachment",
        "close_message",
    }


def test_the_gateway_holds_a_key_to_its_thread_though_the_connector_does_not():
    tools = Toolbox(load_catalog(None), {}).tools
    key, own = (
        ThreadKey("email", None, "1", "t", 0, None),
        [{"id": 1}, {"id": 2, "thread_id": "t", "folder": "inbox"}],
    )
    listed = [*own, {"id": 3, "thread_id": "u"}, {"id": 4}, "words"]
    result = text_result(listed) | {"structuredContent": listed}
    kept = within_thread(result, tools["list_messages"], key)
    assert json.loads(kept["content"][0]["text"]) == kept["structuredContent"] == own
    for foreign in (text_result(listed[2]), {"content": [{"type": "text", "text": "No JSON."}]}):
        with pytest.raises(Refusal, match="not of this key's thread"):
            within_thread(foreign, tools["get_message"], key)


def test_explain_and_replay_know_of_the_keys(desk, tmp_path):
    standing, ana, ben = desk.agent_with(connectors=["email"]), desk.receives(), desk.receives()
    assert reply(standing, ana).status == reply(desk.woken(standing, ben), ben).status == "ok"
    terms = {"profile": PROFILE, "scope": None, "connectors": ["email"]}
    draft = mandate_file([standing.name], rules=RULES | {"one_thread": True}, **terms)
    (file := tmp_path / "draft.json").write_text(json.dumps(draft))
    (changed,) = desk.json("replay", file)["changed"]
    assert (changed["would"], changed["code"]) == ("refuse", "THREAD_KEY_REQUIRED")

    desk.json("mandate", "apply", file, "--as", standing.owner, "--yes")
    asking = "explain", "--agent", standing.name, "get_message", json.dumps({"id": ana.id})
    keys = (), ("--woken-for", ben.id), ("--woken-for", f"email:{ana.id}")
    codes = [desk.json(*asking, *key)["checks"][-1]["code"] for key in keys]
    assert codes == ["THREAD_KEY_REQUIRED", "OUTSIDE_THREAD", None]


@pytest.mark.parametrize(
    ("rules", "lacking"),
    [({"one_thread": True}, "threads"), ({"other_customers": "ask"}, "details")],
)
def test_a_rule_that_the_manifest_cannot_feed_is_refused_at_signing(tmp_path, rules, lacking):
    manifest = {k: v for k, v in shipped("email.manifest.json").items() if k != lacking}
    (tmp_path / "email.manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(Invalid, match=f"cannot be enforced: .*`{lacking}`"):
        parse_draft(mandate_file(["bot"], rules=rules), load_catalog(tmp_path))
