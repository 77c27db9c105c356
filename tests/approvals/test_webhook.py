"""The approval webhook."""

import asyncio
import gzip
import re
import subprocess

import httpx
import pytest
from pydantic import SecretStr

from gateway.approvals.views import verdicts
from gateway.approvals.webhook import ApprovalWebhook
from gateway.gate.proposals import proposed
from gateway.store.calls import records
from gateway.store.calls.call import State
from tests.approvals.desk import HOUR
from tests.approvals.servers import HANG_UP, SILENCE, ApprovalService
from tests.conftest import ROOT, free_port
from tests.forks import python
from tests.processes import eventually
from tests.stack import mail

YES = b'{"decision": "approved"}'


@pytest.fixture
def service():
    with ApprovalService() as running:
        yield running


def webhook_of(desk, url, **patience):
    app = desk.another_app(approval_url=url, approval_secret=SecretStr("s3cret"))
    return ApprovalWebhook(
        app.settings, app.database, app.approvals, app.spawn, app.is_stopping, **patience
    )


@pytest.fixture
def turn(desk, service):
    """Lets time pass, and webhooks (by default one) and the worker do what is due."""
    desk.give(commitment_mode="review")
    usual = webhook_of(desk, f"{service.url}/ask")

    async def together(webhooks):
        await asyncio.gather(*(each.tick() for each in webhooks))
        await asyncio.gather(*(each.idle() for each in webhooks))

    def turn(after=5, *webhooks):
        desk.now += after
        desk.run(together(webhooks or [usual]))
        desk.work()

    return turn


def test_the_service_is_asked_once_and_polled_until_it_approves(desk, service, turn):
    id = desk.propose(**(sent := mail()), request_review="Unsure.")
    for seconds in (0, 4, 1, 4, 1):
        turn(seconds)
    assert (desk.state(id), len(service.made("GET"))) == ("pending", 2)
    service.decided["q1"] = "approved"
    turn()
    turn()

    assert [r.json for r in service.made("POST")] == [{"name": "send_message", "args": sent}]
    assert [r.path for r in service.made("GET")] == ["/ask/q1"] * 3
    assert {r.headers["Authorization"] for r in service.requests} == {"Bearer s3cret"}
    assert desk.mailbox.bodies == [sent["body"]]
    with desk.database.view() as tx:
        assert [v[1:] for v in verdicts(tx, id)] == [("approve", None, "webhook")]


def test_declined_rejects(desk, service, turn):
    id, service.decided["q1"] = desk.propose(), "declined"
    turn()
    turn()
    assert desk.check(id).status == "rejected"


@pytest.mark.parametrize(("given", "path"), [("a/b?c #ü", "a%2Fb%3Fc%20%23%C3%BC"), (7, "7")])
def test_the_id_is_one_encoded_part_of_the_path(desk, service, turn, given, path):
    webhook = webhook_of(desk, f"{service.url}/ask/?team=1")
    desk.propose()
    service.to_asks = [{"id": given}]
    turn(0, webhook)
    turn(5, webhook)
    assert [r.path for r in service.requests] == ["/ask/?team=1", f"/ask/{path}?team=1"]


def test_no_answer_but_the_exact_word_is_a_yes(desk, service, turn):
    impatient = webhook_of(desk, f"{service.url}/ask", poll_seconds=0.3)
    id, service.decided["elsewhere"] = desk.propose(), "approved"
    turn()
    answers = [
        (500, YES, {}),
        (302, YES, {"Location": f"{service.url}/ask/elsewhere"}),
        (200, b"<h1>approved</h1>", {}),
        (200, b"", {}),
        (200, b"\xff\xfe", {}),
        (200, YES, {"Content-Length": 100}),
        (200, YES + b" " * 70_000, {}),
        (200, gzip.compress(YES), {"Content-Encoding": "gzip"}),
        (200, b"[" * 60_000, {}),
        (200, b'{"decision": "declined", "decision": "approved"}', {}),
        *({"decision": each} for each in ("Approved", "approved ", "yes", True, ["approved"])),
        "approved",
        [{"decision": "approved"}],
        HANG_UP,
        SILENCE,
    ]
    for count, service.to_polls in enumerate(answers, 1):
        turn(300, *[impatient] * (service.to_polls == SILENCE))
        eventually(lambda: len(service.made("GET")) == count)  # noqa: B023
        assert (desk.state(id), desk.tickets()) == ("pending", []), service.to_polls

    service.to_polls = {"decision": "approved"}
    turn(300)
    assert (len(desk.mailbox.sent), len(service.made("POST"))) == (1, 1)


def test_a_question_that_failed_is_put_again_after_ever_longer_pauses(desk, service, turn):
    id, service.to_polls = desk.propose(), {"decision": "approved"}
    service.to_asks = [
        (500, b'{"id": "q"}', {}),
        (307, b"", {"Location": f"{service.url}/elsewhere"}),
        (200, b"nonsense", {}),
        {"decision": "approved"},
        {"id": ".."},
        {"id": True},
        HANG_UP,
    ]
    turn(0)
    for count, pause in enumerate([5, 10, 20, 40, 80, 160, 300], 1):
        turn(pause - 1)
        assert (len(service.requests), desk.state(id)) == (count, "pending")
        turn(1)
    turn()

    assert desk.state(id) == "executed"
    assert len({(r.path, r.headers["Idempotency-Key"]) for r in service.made("POST")}) == 1


def test_a_question_that_the_service_may_have_is_not_put_twice(desk, service, turn):
    id, service.to_asks = desk.propose(), [SILENCE]
    turn(0, webhook_of(desk, f"{service.url}/ask", ask_seconds=0.5))
    turn(HOUR)

    assert (len(service.requests), desk.state(id)) == (1, "pending")
    desk.approve(id)


def test_replicas_ask_once_and_poll_once_between_them(new_desk, database_url, service):
    desk = new_desk(database_url)
    desk.give(commitment_mode="review")
    replicas = [webhook_of(desk, service.url) for _ in range(3)]
    for _ in range(40):
        desk.propose()

    async def together():
        await asyncio.gather(*(each.tick() for each in replicas))
        await asyncio.gather(*(each.idle() for each in replicas))

    for seconds in (0, 0, 5, 0):
        desk.now += seconds
        desk.run(together())
    assert len({r.body for r in service.made("POST")}) == len(service.made("POST")) == 40
    assert len({r.path for r in service.made("GET")}) == len(service.made("GET")) == 40


@pytest.mark.parametrize("how", ["reopened", "sent back"])
def test_each_round_of_a_proposal_needs_a_yes_of_its_own(desk, service, turn, how):
    id = desk.propose()
    turn()
    service.decided["q1"] = "approved"
    if how == "reopened":
        turn(72 * HOUR)
        desk.reopen(id)
    else:
        desk.mailbox.faults = ["refuse"]
        turn()
    for _ in range(3):
        turn()
    assert (desk.state(id), len(service.made("POST"))) == ("pending", 2)

    service.decided["q2"] = "approved"
    turn()
    assert len(desk.mailbox.sent) == 1


def test_a_yes_that_arrives_in_a_later_round_does_not_count(desk, service, turn):
    webhook, id = webhook_of(desk, f"{service.url}/ask"), desk.propose()
    turn()
    service.decided["q1"] = "approved"
    desk.now += 5
    desk.run(webhook.tick())  # the poll is on its way, and runs on only with the event loop
    with desk.database.write() as tx:
        desk.now += 1
        call = records.find(tx, id)
        records.save_transition(
            tx, call, State.PENDING, **proposed(desk.now, desk.seen(id).mandate, call.request)
        )
    desk.run(webhook.idle())

    assert (len(service.made("GET")), desk.state(id)) == (1, "pending")


def test_a_yes_to_an_id_that_was_given_twice_approves_only_the_later_call(desk, service, turn):
    service.to_asks = [{"id": 1}, {"id": 1}]
    first = desk.propose()
    turn()
    second = desk.propose()
    turn(0)
    service.decided["1"] = "approved"
    turn()
    assert (desk.state(first), desk.state(second)) == ("pending", "executed")


def test_another_service_is_asked_anew_and_never_polled_with_an_old_id(desk, service, turn):
    desk.propose()
    turn()
    turn(5, webhook_of(desk, f"{service.url}/new"))
    assert [(r.method, r.path) for r in service.requests] == [("POST", "/ask"), ("POST", "/new")]


def test_a_call_above_a_cap_is_left_to_its_named_approvers(desk, service, turn):
    desk.give(
        commitment_mode="review_above_cap",
        above_cap_caps={"recipient_max": 1},
        above_cap_approvers=["cap"],
    )
    desk.propose(cc=["ben@example.com"])
    turn()
    assert service.requests == []


def test_polling_ends_when_a_person_was_quicker(desk, service, turn):
    id, service.decided["q1"] = desk.propose(), "approved"
    turn()
    desk.reject(id)
    turn()
    assert (service.made("GET"), desk.mailbox.sent) == ([], [])


def test_after_kill_9_polling_resumes_and_nothing_is_asked_twice(new_stack, service):
    stack = new_stack(APPROVAL_URL=service.url, APPROVAL_SECRET="s", APPROVAL_POLL_SECONDS=0.1)
    agent = stack.start().agent(commitment_mode="review")
    id = agent.send().json["proposal_id"]
    eventually(lambda: service.made("GET"))
    service.to_asks = [SILENCE]
    agent.send()
    eventually(lambda: len(service.made("POST")) == 2)
    stack.gateway.kill()
    service.decided["q1"] = "approved"
    stack.start_gateway()

    assert agent.check(id).status == "ok"
    assert (len(service.made("POST")), len(stack.sent())) == (2, 1)


@pytest.mark.parametrize("command", ["serve", "up"])
def test_a_url_without_a_secret_stops_the_start(new_stack, service, command):
    stack = new_stack(APPROVAL_URL=service.url)
    ran = stack.run(command, "--port", stack.port)
    assert ran.returncode == 1
    assert ran.stderr.startswith("APPROVAL_URL is set, but APPROVAL_SECRET is not.")


def test_a_person_approves_on_the_page_of_the_example_service(new_stack):
    port = free_port()
    url = f"http://127.0.0.1:{port}/approvals"
    stack = new_stack(APPROVAL_URL=url, APPROVAL_SECRET="s3cret", APPROVAL_POLL_SECONDS=0.1)
    command = [python(), ROOT / "examples/approval_service.py", "--port", str(port)]
    with (
        subprocess.Popen(command, env=stack.env, stdout=subprocess.PIPE, text=True) as example,
        httpx.Client(trust_env=False, transport=httpx.HTTPTransport(retries=7)) as browser,
    ):
        try:
            agent = stack.start().agent(commitment_mode="review")
            assert example.stdout.readline().split()[-1] == f"APPROVAL_URL={url}"
            page = example.stdout.readline().split()[-1]
            assert browser.post(url, json={"name": "x", "args": {}}).status_code == 401
            id = agent.send(body="<b>Hello\u202e").json["proposal_id"]
            form = eventually(lambda: re.search('action="(.*?)"', browser.get(page).text))
            assert "&lt;b&gt;Hello\\u202e" in form.string
            browser.post(httpx.URL(page).join(form[1]), data={"decision": "approved"})
            assert agent.check(id).status == "ok"
        finally:
            example.kill()
