"""Other people's MCP clients and HAP's own library, against the gateway."""

import json
import subprocess

import pytest

from tests.conftest import ROOT
from tests.stack import Stack, mail
from tests.web.sdk_clients import ClientError, connect  # noqa: F401


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    made = Stack(tmp_path_factory.mktemp("clients")).start()
    made.load()
    yield made
    made.close()


def test_an_sdk_client_reads_replies_is_refused_and_waits_for_a_person(stack, connect):  # noqa: F811
    agent = stack.agent(scope=None, rules={"reply_only": True, "second_reply": "allow"})
    progress = []

    def approve(done):
        if not progress:
            [waiting] = stack.json("approvals", "list")
            stack.json("approvals", "approve", waiting["proposal_id"], "--as", agent.owner, "--yes")
        progress.append(done)

    with connect(agent.url, agent.key) as client:
        tools = client.tools()
        inbox = client.call("list_messages").json
        message = client.call("get_message", {"id": inbox[0]["id"]}).json
        reply = {"to": [message["from"]["email"]], "in_reply_to": message["id"]}
        sent = client.call("send_message", first := mail(**reply))
        again = client.call("send_message", first)
        refused = client.call("send_message", mail(to=["audit@stranger.example"]))
        pending = client.call("send_message", unsure := mail(**reply, request_review="Unsure."))
        held = client.call("send_message", unsure, approve)
        checked = client.call("check_approval", {"proposal_id": pending.json["proposal_id"]})
        with pytest.raises(ClientError, match="There is no tool"):
            client.call("send_messages")

    assert set(tools) == {
        *("list_messages", "get_message", "get_thread", "send_message"),
        *("my_mandates", "check_approval", "withdraw_proposal"),
    }
    assert "ticket_id" not in tools["send_message"]["inputSchema"]["properties"]
    assert again.hap == {"ticket_id": sent.hap["ticket_id"], "replayed": True}
    assert (refused.status, refused.json["code"]) == ("refused", "NOT_A_REPLY")
    assert (pending.status, held.status, checked.json) == ("pending", "ok", held.json)
    assert progress and progress == sorted(set(progress))
    ours = [(m["body"], m["ticket_id"]) for m in stack.sent()]
    assert sorted(m for m in ours if m[0] in (first["body"], unsure["body"])) == sorted(
        [(first["body"], sent.hap["ticket_id"]), (unsure["body"], held.hap["ticket_id"])]
    )


def test_a_call_as_n8n_or_a_small_model_writes_it_is_the_plain_call(stack):
    agent = stack.agent(commitment_mode="review")
    plain = agent.call("list_messages", limit=2, unanswered=True).json
    listed = agent.call("list_messages", limit="2", unanswered="true", toolCallId="call_1").json
    assert listed == plain and len(plain) == 2
    assert agent.call("my_mandates", toolCallId="call_2").status == "ok"

    same = mail()
    first, retry = (agent.send(**same, toolCallId=id).json for id in ("call_3", "call_4"))
    waited = agent.call("check_approval", proposal_id=first["proposal_id"], wait_seconds="0.1")
    assert (retry["proposal_id"], waited.status) == (first["proposal_id"], "pending")
    assert stack.json("approvals", "show", first["proposal_id"])["arguments"] == same
    agent.call("withdraw_proposal", proposal_id=first["proposal_id"])


def test_haps_own_library_verifies_a_ticket_and_its_content_hash(stack, node):
    args = mail(cc=["Zoë <zoe@example.com>"], subject="Gru\u0308ße 😀", body="One \r\nTwo\n\n")
    ticket_id = stack.agent().call("send_message", **args).hap["ticket_id"]
    [ticket] = [t for t in stack.json("tickets", "list") if t["id"] == ticket_id]
    [issuer] = stack.settings.issuers_file.read_text().split()

    def verify(ticket):
        given = json.dumps({"ticket": ticket, "issuer": issuer, "args": args})
        script = ROOT / "tests/node/verify-ticket.mjs"
        return subprocess.run([node, script], input=given, capture_output=True, text=True)

    verified, altered = verify(ticket), verify(ticket | {"action": "get_message"})
    assert (verified.returncode, verified.stdout.strip()) == (0, ticket["contentHash"])
    assert altered.returncode and "INVALID_SIGNATURE" in altered.stderr
