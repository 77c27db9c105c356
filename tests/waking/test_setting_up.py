"""Who sets the address, at a terminal and in the console, and the guide's example receiver."""

import json
import re
import shlex
import subprocess
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from standardwebhooks import Webhook

from gateway.errors import Refusal
from gateway.identity.agents import Caller, ThreadKey, agent_named, confirm
from tests.conftest import ROOT, free_port
from tests.examples.scripted_model import reply_to, scripted_model
from tests.forks import python
from tests.processes import clean_environment, eventually
from tests.shell import shell
from tests.waking.receivers import TERMS, arrive, receiving, state
from tests.web.console.browsers import Person, words

GUIDE = (ROOT / "docs/guides/wake-ups.md").read_text()


@pytest.fixture(scope="module", autouse=True)
def admin(office):
    return office.user("admin")


def test_a_lead_sets_the_address_and_it_is_suspended_when_they_leave(office):
    agent = office.add_agent()
    office.json("team", "add", "support")
    for user, role in (("lea", ["--lead"]), ("lou", ["--lead"]), ("max", [])):
        office.json("team", "join", "support", office.user(user).name, *role)
    office.json("team", "assign", "support", "--agent", agent.name)
    office.give("lou", [agent.name], **TERMS)
    lea, page = Person(office, "lea"), f"/agents/{state(office, agent).agent.id}"
    assert "has no wake-up address" in words(lea.get(page))
    assert "has no wake-up address" in office.run("doctor").stdout
    assert "wake-up" not in words(Person(office, "max").get("/approvals"))

    [id] = arrive(office)
    with receiving() as receiver:
        by_a_member = office.run("agent", "wake", agent.name, "--url", receiver.url, "--as", "max")
        assert by_a_member.returncode == 1 and "lead of the agent's team" in by_a_member.stderr
        mistyped = lea.submit(f"{page}/wake", url="agent.example/wake")
        assert mistyped.status_code == 422 and "no web address" in words(mistyped)

        secret = re.search(r"whsec_\S+", words(lea.submit(f"{page}/wake", url=receiver.url)))[0]
        post = receiver.wait_for(id)
        assert Webhook(secret).verify(post.raw, post.headers)
        assert not re.search("whsec_|token-in-the-path", lea.get(page).text)
        assert office.json("agent", "wake", agent.name, "--as", "lou")["set_by"] == "lea"

        office.json("team", "leave", "support", "lea")
        assert office.json("agent", "show", agent.name)["wake_ups"] == "suspended"
        assert post.holder(office).request("tools/list", {}).status_code == 401
        lou = Person(office, "lou")
        assert "no longer has that right" in words(lou.get("/approvals"))
        assert "wake-ups are off" in words(lou.submit(f"{page}/wake/off"))


def test_a_lead_gets_no_keys_to_another_teams_mailbox(new_stack):
    stack = new_stack()
    agent = stack.user("admin") and stack.add_agent()
    for team, leads in (("support", ["lea", "both"]), ("billing", ["both"])):
        stack.json("team", "add", team)
        for lead in leads:
            stack.json("team", "join", team, stack.user(lead).name, "--lead")
    stack.json("team", "assign", "support", "--agent", agent.name)
    stack.json("team", "assign", "billing", "--connector", "email")
    wake = "agent", "wake", agent.name, "--url", "https://agent.example/wake", "--as"
    stack.json(*wake, "lea")

    stack.give("both", [agent.name], **TERMS)

    assert state(stack, agent).word == "suspended"
    assert "another team" in stack.run(*wake, "lea").stderr
    assert stack.json(*wake, "both")["wake_ups"] == "on"
    (stack.folder / "audit.jsonl").write_text(stack.run("audit", "export").stdout)
    assert stack.json("audit", "verify", "audit.jsonl")


def test_a_backup_holds_the_address(new_stack):
    stack = new_stack()
    agent, file = stack.agent(), stack.folder / "gateway.backup"
    stack.json("agent", "wake", agent.name, "--url", "https://agent.example/wake")
    stack.json("backup", "create", file)
    with stack.database.view() as tx:
        before = agent_named(tx, agent.name)
    caller = Caller(
        before.id, thread_key=ThreadKey("email", None, "1", None, 2**40, before.key_series)
    )
    stack.json("agent", "wake", agent.name, "--off")
    stack.json("backup", "restore", file, "--replace")
    assert state(stack, agent).address.url == "https://agent.example/wake"
    with stack.database.view() as tx, pytest.raises(Refusal, match="a person has ended it"):
        confirm(tx, caller)


def test_the_guides_receiver_starts_afresh_for_each_wake_up_and_mends_a_rejected_reply(office):
    def script(message, chat):
        is_mended = "Say sorry." in chat[0]["content"]
        return reply_to(message, "Sorry." if is_mended else "A refund.")

    port = free_port()
    agent = office.agent("helpdesk", **TERMS | {"rules": TERMS["rules"] | {"ask_if": ["refund"]}})
    lines = re.findall(r"^hap-gateway (.*)$", GUIDE.replace("8500", str(port)), re.M)
    set_up, *others = (shlex.split(line, comments=True) for line in lines)
    [id] = arrive(office, subject="Torn tent")
    with scripted_model(script) as model:
        secret = office.run(*set_up).stdout.split()[-1]
        options = "--model", "m", "--url", agent.url, "--listen", str(port)
        settings = clean_environment(HAP_WAKE_SECRET=secret, OPENAI_BASE_URL=model.url)
        example = [python(), ROOT / "examples/agent.py", *options]
        with subprocess.Popen(example, env=settings, stderr=subprocess.PIPE, text=True) as process:
            try:
                [waiting] = eventually(
                    lambda: [p for p in office.json("approvals", "list") if id in json.dumps(p)]
                )
                reason = "--reason", "Say sorry.", "--as", agent.owner
                office.json("approvals", "reject", waiting["proposal_id"], *reason)
                [sent] = eventually(office.sent)
                delivered = shell(office, re.search(r"printf .*\nemail-mcp .*", GUIDE)[0]).strip()
                eventually(lambda: delivered in json.dumps(office.json("approvals", "list")))
                statuses = [
                    post(port, secret, "repeated"),
                    post(port, secret, "repeated"),
                    post(port, secret, "old", age=600),
                    post(port, "a" * 44, "forged"),
                    post(port, secret, "last"),
                ]
                # Their key is refused, so the receiver reports each one that it has taken.
                taken = (line.split("'")[1] for line in process.stderr if "stays open" in line)
                assert [next(taken), next(taken)] == ["repeated", "last"]
            finally:
                process.terminate()

    assert (sent["subject"], sent["body"]) == ("Re: Torn tent", "Sorry.")
    assert [len(request["messages"]) for request in model.requests] == [2] * len(model.requests)
    assert statuses == [204, 204, 401, 401, 204]
    assert [office.run(*argv).returncode for argv in others] == [0, 0, 0]


def post(port, secret, id, age=0):
    body = json.dumps({"connector": "email", "message_id": id, "thread_id": "one", "key": "none"})
    at = datetime.now(UTC) - timedelta(seconds=age)
    headers = {
        "webhook-id": id,
        "webhook-timestamp": str(int(at.timestamp())),
        "webhook-signature": Webhook(secret).sign(id, at, body),
    }
    url = f"http://127.0.0.1:{port}/wake"
    return httpx.post(url, content=body, headers=headers, trust_env=False).status_code
