"""All that a hand-written gate does, by the example manifest and mandate alone."""

import hashlib
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import rfc8785

from gateway.upstream.grants import held_grant, store_grant
from tests.conftest import free_port
from tests.connectors.conftest import example_agent, sign_in, with_hosted
from tests.connectors.hosted import Hosted
from tests.processes import eventually
from tests.stack import Stack
from tests.web.console.browsers import Person

MANDATE = "hosted-email/outreach.mandate.json"


def mail(**more):
    usual = {"from": "support@example.com", "to": "kim@example.org", "text": uuid.uuid4().hex}
    return {key: value for key, value in (usual | more).items() if value is not None}


def running(folder, ask):
    with Hosted() as hosted:
        stack = with_hosted(Stack(folder), hosted, ask=ask)
        try:
            stack.user("admin")
            sign_in(stack, hosted)
            stack.start_gateway()
            yield stack, hosted
        finally:
            stack.close()


class Scene:
    @pytest.fixture(autouse=True)
    def _new_agent(self, both):
        self.stack, self.hosted = both
        self.hosted.attempts.clear()
        self.hosted.ran.clear()
        self.agent = example_agent(self.stack, MANDATE)

    def decide(self, verb, result):
        assert result.status == "pending", result
        proposal_id, more = result.json["proposal_id"], ["--yes"] * (verb == "approve")
        self.stack.json("approvals", verb, proposal_id, "--as", self.agent.owner, *more)
        return self.agent.check(proposal_id)

    def ticket(self, result):
        return next(
            t for t in self.stack.json("tickets", "list") if t["id"] == result.hap["ticket_id"]
        )


class TestTheExample(Scene):
    @pytest.fixture(scope="class")
    @staticmethod
    def both(tmp_path_factory):
        yield from running(tmp_path_factory.mktemp("asking"), ask=True)

    def test_received_mail_is_neither_offered_nor_given(self):
        tools = self.agent.tools()
        changes = {"send_email", "send_broadcast", "delete_contact", "delete_webhook"}
        assert tools.keys() - {"my_mandates", "check_approval", "withdraw_proposal"} == changes
        assert "from" in tools["send_email"]["inputSchema"]["required"]
        assert self.agent.call("list_received_emails").json["code"] == "TOOL_DENIED"
        assert self.agent.call("get_received_email", id="1").json["code"] == "TOOL_DENIED"
        assert self.hosted.attempts == []

    @pytest.mark.parametrize(
        ("change", "field"),
        [
            ({"from": None, "template": {"id": "welcome"}}, "from"),
            ({"from": ""}, "from"),
            ({"from": "ceo@example.com"}, "allowed_senders"),
            ({"from": '"support@example.com" <ceo@example.com>'}, None),
            ({"from": "support@example.com, ceo@example.com"}, "from"),
            ({"to": []}, None),
            ({"to": "kim@example.org, eve@stranger.example"}, "to"),
            ({"to": "kim@mail.example.org"}, "allowed_domains"),
            ({"cc": "eve@stranger.example"}, "allowed_domains"),
            ({"bcc": ["ole@example.com", "Eve <eve@stranger.example>"]}, "allowed_domains"),
            ({"reply_to": "eve@stranger.example"}, "allowed_domains"),
            ({"bcc": [f"{name}@example.org" for name in "abcde"]}, "recipient_max"),
            ({"headers": {"Bcc": "eve@stranger.example"}}, "headers"),
        ],
    )
    def test_nobody_is_asked_about_a_mail_that_the_lists_refuse(self, change, field):
        said = self.agent.call("send_email", **mail(**change)).json
        assert (said["status"], said["field"]) == ("refused", field or said["field"])
        assert self.hosted.attempts == []

    def test_an_approved_mail_goes_as_typed_with_every_field_bound(self):
        arguments = mail(
            **{"from": "Support <Support@Example.com>"},
            cc=[f"{name}@example.com" for name in "abc"],
            bcc="Ole <ole@example.com>",
            reply_to=["help@example.com"],
            subject="Hello",
            html="<p>Hello</p>",
            template={"id": "welcome", "variables": {"name": "Kim"}},
        )
        pending = self.agent.call("send_email", **arguments)
        assert self.hosted.attempts == []
        ticket = self.ticket(self.decide("approve", pending))
        [sent] = self.hosted.ran
        assert sent["arguments"] == arguments | {"idempotency_key": ticket["id"]}
        assert (
            ticket["contentHash"]
            == f"sha256:{hashlib.sha256(rfc8785.dumps(arguments)).hexdigest()}"
        )
        assert "example.com" not in str(ticket).lower()

    @pytest.mark.parametrize("tool", ["send_broadcast", "delete_contact", "delete_webhook"])
    def test_the_other_changes_need_a_yes_too(self, tool):
        no = self.decide("reject", self.agent.call(tool, id="1"))
        assert (no["isError"], no.status, self.hosted.attempts) == (True, "rejected", [])
        assert self.decide("approve", self.agent.call(tool, id="2")).status == "ok"
        assert [(call["name"], call["arguments"]) for call in self.hosted.ran] == [
            (tool, {"id": "2"})
        ]

    def test_a_broadcast_whose_answer_is_lost_is_not_repeated(self):
        self.hosted.faults = ["hang up"]
        assert self.decide("approve", self.agent.call("send_broadcast", id="1")).status == "unknown"
        assert self.agent.call("send_broadcast", id="1").status == "unknown"
        assert len(self.hosted.attempts) == 1


class TestWithoutAsking(Scene):
    @pytest.fixture(scope="class")
    @staticmethod
    def both(tmp_path_factory):
        yield from running(tmp_path_factory.mktemp("automatic"), ask=False)

    def keys(self):
        return [attempt["arguments"]["idempotency_key"] for attempt in self.hosted.attempts]

    def test_a_budget_refusal_is_waited_out_under_the_same_ticket(self):
        self.hosted.budget_waits, self.hosted.streams = [1], True
        result = self.agent.call("send_email", **mail())
        result = self.agent.check(result.json["proposal_id"]) if result.status != "ok" else result
        first, second = self.hosted.attempts
        assert second["at"] - first["at"] >= 1
        assert (self.keys(), len(self.hosted.ran)) == ([result.hap["ticket_id"]] * 2, 1)

    def test_a_long_wait_goes_on_in_the_background(self):
        self.hosted.budget_waits, same = [3.5], mail()
        pending = self.agent.call("send_email", **same)
        assert pending.status == "pending"
        eventually(lambda: self.hosted.ran)
        ticket_id = self.agent.check(pending.json["proposal_id"]).hap["ticket_id"]
        assert self.agent.call("send_email", **same).hap == {
            "ticket_id": ticket_id,
            "replayed": True,
        }
        assert self.keys() == [ticket_id] * 2

    def test_a_second_budget_refusal_is_a_failure(self):
        self.hosted.budget_waits = [0, 30]
        result = self.agent.call("send_email", **mail())
        if result.status == "pending":
            result = self.agent.check(result.json["proposal_id"])
        said = result.json
        assert (said["status"], said["code"], said["retry_after"]) == (
            "failed",
            "CONNECTOR_BUSY",
            30,
        )
        assert (len(self.hosted.attempts), self.hosted.ran) == (2, [])

    @pytest.mark.parametrize("fault", ["hang up", "error"])
    def test_a_mail_in_doubt_is_repeated_only_with_its_key(self, fault):
        self.hosted.faults, same = [fault], mail(idempotency_key="the agent's own")
        eventually(lambda: self.agent.call("send_email", **same).status == "ok")
        assert (len(self.keys()), len(set(self.keys())), len(self.hosted.ran)) == (2, 1, 1)

    def test_a_refused_refresh_says_to_sign_in_again_and_a_sign_in_mends_it(self):
        self.hosted.revoked, same = True, mail()
        said = self.agent.call("send_email", **same).json
        assert (said["status"], "sign the gateway in" in said["message"]) == ("failed", True)
        eventually(lambda: "connector login hosted" in self.stack.gateway.stderr)
        assert "connector login hosted" in Person(self.stack, "admin").get("/connectors").text
        sign_in(self.stack, self.hosted)
        assert self.agent.call("send_email", **same).status == "ok"
        log = self.stack.gateway.stderr + self.stack.gateway.stdout
        assert not any(token in log for token in [self.hosted.refresh_token, *self.hosted.access])


def test_50_calls_across_two_gateways_as_the_token_expires_cause_one_refresh(
    new_stack, database_url, hosted
):
    stack, port = with_hosted(new_stack(database_url), hosted, ask=False), free_port()
    sign_in(stack, hosted)
    stack.start_gateway()
    stack.start_gateway(port=port)
    one = example_agent(stack, MANDATE)
    agents = [one, replace(one, url=f"http://127.0.0.1:{port}/mcp")] * 25

    hosted.refresh_seconds = 0.5
    with stack.database.write() as tx:
        expired = replace(held_grant(tx, "hosted").grant, refresh_at=tx.now, expires_at=tx.now)
        store_grant(tx, "hosted", expired)
    hosted.access = dict.fromkeys(hosted.access, time.time())
    with ThreadPoolExecutor(50) as pool:
        results = pool.map(lambda agent: agent.call("send_email", **mail()).status, agents)
        assert list(results) == ["ok"] * 50
    assert (hosted.refreshes, hosted.revoked, len(hosted.ran)) == (1, False, 50)
