"""A gateway and the live mailbox, while the mail servers stall or are away."""

import json
import threading
from contextlib import closing

import httpx
import pytest

from gateway.approvals.views import view_call
from tests.approvals.servers import ChatHook
from tests.email_connector.live.servers import Smtp, Wire, letter
from tests.processes import eventually
from tests.web.console.browsers import Person, words

ANA = "ana@example.com"


@pytest.fixture
def scene(office, new_stack):
    with (
        ChatHook() as chat,
        closing(Wire(office.smtp.port)) as smtp,
        closing(Wire(office.dovecot.port)) as imap,
    ):
        settings = office.settings_through(imap, smtp)
        stack = new_stack(**settings, HAP_NOTIFY_URL=chat.url, HAP_CONNECTOR_TIMEOUT=3).start()
        stack.user("admin")
        stack.chat, stack.smtp, stack.imap = chat, smtp, imap
        office.put(letter(email=ANA, Message_ID="<ask@mail.example>"))
        yield stack


def state(stack, call_id):
    with stack.database.view() as tx:
        return view_call(tx, call_id).call.state


def approved(stack, agent, **arguments):
    proposal_id = agent.send(**arguments).json["proposal_id"]
    stack.json("approvals", "approve", proposal_id, "--as", agent.owner, "--yes")
    return proposal_id


def shown_as_down(stack):
    ready = httpx.get(f"{stack.url}/readyz", trust_env=False).json()
    metrics = httpx.get(f"{stack.url}/metrics", trust_env=False).text
    return ready["connectors_down"] == 1 and 'hap_connector_up{connector="email"} 0.0' in metrics


def told(stack, text):
    return eventually(lambda: any(text in each for each in stack.chat.texts))


def test_an_approved_reply_outlasts_an_outage_and_everyone_can_see_the_outage(scene, office):
    agent = scene.agent(commitment_mode="review", rules={"reply_only": True})
    original = agent.call("list_messages").json[0]["id"]
    scene.smtp.unplug()
    id = approved(scene, agent, in_reply_to=original)

    eventually(lambda: shown_as_down(scene))
    doctor = scene.run("doctor")
    assert doctor.returncode == 1 and "EMAIL_SMTP_URL" in doctor.stdout
    assert "server behind the connector email is down" in words(Person(scene, agent.owner).get("/"))
    told(scene, "The server behind the connector email is down. Nothing can be sent")
    assert (state(scene, id), scene.json("tickets", "list")) == ("approved", [])
    assert agent.call("get_message", id=original).status == "ok"

    office.imap.create_folder("Archive")
    office.imap.select_folder("INBOX")
    office.imap.move(office.imap.search(), "Archive")
    passing = ["451 Not now"]
    office.smtp.on["received"] = lambda _: passing.pop() if passing else None
    scene.smtp.plug_in()
    assert agent.check(id, 45).status == "ok"
    (reply,), (_, second) = office.smtp.messages, scene.json("tickets", "list")
    assert (reply["In-Reply-To"], reply["X-HAP-Ticket"]) == ("<ask@mail.example>", second["id"])
    told(scene, "The connector email works again.")

    (scene.folder / "audit.jsonl").write_text(scene.run("audit", "export").stdout)
    (scene.folder / "live.json").write_text(json.dumps(scene.export()))
    assert scene.json("audit", "verify", "audit.jsonl")["tickets"] == 2
    found = json.loads(scene.run("audit", "reconcile", "live.json", "--json").stdout)
    assert [each["kind"] for each in found["discrepancies"]] == ["never_happened"]
    assert found["matched"] == 1


def test_a_lasting_refusal_goes_back_and_an_imap_outage_is_no_refusal(scene, office):
    agent = scene.agent(commitment_mode="review", rules={"reply_only": True})
    original = agent.call("list_messages").json[0]["id"]
    office.smtp.on["RCPT"] = lambda _: "550 No such user"
    id = approved(scene, agent, in_reply_to=original)
    told(scene, "it was approved, but did not go")
    assert "550 No such user" in scene.json("approvals", "show", id)["why"][0]
    assert ANA not in str(scene.chat.texts) and len(scene.json("tickets", "list")) == 1

    scene.imap.unplug()
    said = agent.send(in_reply_to=original, body="Hello").json
    assert (said["status"], said["code"]) == ("failed", "CONNECTOR_UNAVAILABLE")
    assert said["retry_after"] > 0
    eventually(lambda: shown_as_down(scene))
    scene.imap.plug_in()
    eventually(lambda: agent.send(in_reply_to=original, body="Hello").status == "pending")


def test_an_empty_mailbox_proves_nothing_while_the_mail_server_stalls(scene, office):
    agent, wake = scene.agent(), threading.Event()
    office.smtp.on["received"] = lambda _: None if wake.wait(60) else "451 Too late"
    try:
        id = agent.send(body="Hello").json["proposal_id"]
        assert office.smtp.accepted == []
        settling = scene.run("calls", "settle", id, "--as", "admin", "--not-sent")
        assert settling.returncode == 1 and "may go through yet" in settling.stderr
    finally:
        wake.set()
    eventually(lambda: agent.send(body="Hello").status == "ok")
    assert (len(office.smtp.accepted), state(scene, id)) == (1, "executed")

    # Once the connector has finished and does not know, the person decides, after a warning.
    office.smtp.on["received"] = lambda _: Smtp.HANG_UP
    id = agent.send(body="Lost").json["proposal_id"]
    assert "gets it twice" in words(Person(scene, "admin").get(f"/approvals/{id}"))
    settling = scene.run("calls", "settle", id, "--as", "admin", "--not-sent")
    assert settling.returncode == 0 and "gets it twice" in settling.stderr
    office.smtp.on.clear()
    assert agent.send(body="Lost").status == "ok" and len(office.smtp.accepted) == 2
