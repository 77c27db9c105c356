"""What one agent's calls cost the others: where the work is done, and how much of it there is."""

import asyncio
import json
import sys
import threading
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import pytest
from cryptography.exceptions import InvalidTag
from sqlalchemy import func, select, update

from gateway.approvals.views import view_call
from gateway.catalog.catalog import SHIPPED, load_catalog
from gateway.gate.arguments import read_arguments
from gateway.gate.planning import MANY_MANDATES
from gateway.gate.quotas import Quotas
from gateway.gate.toolbox import Toolbox
from gateway.gate.turns import AT_ONCE_IN_COMPANY, Turns
from gateway.hap.content import content_hash
from gateway.hap.windows import DAY
from gateway.identity.agents import agent_named
from gateway.policy.mandates import mandate_checks
from gateway.policy.phrases import phrase_in
from gateway.policy.tools import Tool
from gateway.store.calls import history, texts
from gateway.store.calls.call import Call, State, with_state
from gateway.store.database import new_id
from gateway.store.tables.calls import calls, large_texts
from gateway.upstream.listings import Listing
from tests.approvals.servers import TOOLS
from tests.stack import mail
from tests.web.console.browsers import Person, words

LONG = "Grüße aus Köln. " * 10_000
UNDER_A_LOCK = {"Admission.__call__", "take_up", "Approvals.approve.<locals>.work"}


class Run(NamedTuple):
    function: str
    on_the_loop: bool
    under_a_lock: bool


@pytest.fixture
def watch():
    """`watch(*functions)` gives a list that gets each of their runs. Call it before `new_desk`."""

    def start(*functions):
        codes, runs = {function.__code__ for function in functions}, []

        def note(frame, event, _):
            if event == "call" and frame.f_code in codes:
                name, callers = frame.f_code.co_name, set()
                while frame := frame.f_back:
                    callers.add(frame.f_code.co_qualname)
                on_the_loop = threading.current_thread() is threading.main_thread()
                runs.append(Run(name, on_the_loop, bool(callers & UNDER_A_LOCK)))

        threading.setprofile(note)
        sys.setprofile(note)
        return runs

    yield start
    sys.setprofile(None)
    threading.setprofile(None)


def stored(desk):
    with desk.database.view() as tx:
        return [view_call(tx, call.id).call for call in reversed(history.latest(tx, 1000))]


def test_waiting_and_listing_never_load_a_large_mail(stack):
    agent = stack.agent(commitment_mode="review")
    proposal = agent.send(**(large := mail(body=LONG))).json["proposal_id"]
    assert stack.json("approvals", "list")[0]["arguments"]["body"] == LONG
    with stack.database.write() as tx:  # from now on, whoever loads it fails
        tx.execute(update(large_texts).values(sealed=bytes(100)))
    with stack.database.view() as tx, pytest.raises(InvalidTag):
        view_call(tx, proposal)

    assert agent.check(proposal, 0.1).status == agent.send(**large).status == "pending"
    for command in ("calls", "approvals"):
        assert proposal in stack.run(command, "list").stdout
    with closing(Person(stack, agent.owner)) as owner:
        for page in ("/approvals", "/activity"):
            assert "Your order" in words(owner.get(page).raise_for_status())
    assert agent.call("withdraw_proposal", proposal_id=proposal).json["status"] == "withdrawn"


def test_a_large_mail_is_stored_encrypted_and_comes_back_as_a_small_one_does(
    database_url, new_desk
):
    desk = new_desk(database_url)
    desk.give(commitment_mode="review")
    ids = [desk.propose(body=body, idempotency_key=body[:20]) for body in ("Hello", LONG)]

    small, large = (desk.seen(id).call.request for id in ids)
    assert large.arguments == small.arguments | {"body": LONG}
    assert large.version == replace(large, large=None).version
    with desk.database.read() as connection:
        assert connection.scalar(select(func.max(func.length(calls.c.sealed_request)))) < 5000
        assert b"aus K" not in connection.scalar(select(large_texts.c.sealed))
    desk.edit(ids[1], body=f"{LONG}Bis bald.")
    desk.work()
    assert desk.mailbox.bodies == [f"{LONG}Bis bald."]
    assert desk.check(ids[1]).hap["edited"] == ["body"]
    assert desk.seen(ids[1]).call.request.original["body"] == LONG
    desk.verified()


@pytest.mark.parametrize("ending", ["", "refund"], ids=["at once", "after a yes"])
def test_a_large_mail_is_scanned_hashed_and_encrypted_off_the_loop_and_before_any_lock(
    watch, new_desk, ending
):
    runs = watch(phrase_in, content_hash, texts._encrypted, read_arguments)
    desk = new_desk()
    desk.give(rules={"ask_if": ["refund"]})
    result = desk.send(body=LONG + ending)
    if ending:
        desk.approve(result.json["proposal_id"])
        desk.work()

    assert desk.mailbox.bodies == [LONG + ending]
    assert len({run.function for run in runs}) == 4
    assert [run for run in runs if run.on_the_loop or run.under_a_lock] == []


def test_an_agent_with_many_mandates_is_refused_off_the_loop_and_before_any_lock(watch, new_desk):
    runs = watch(mandate_checks)
    desk = new_desk()
    for number in range(MANY_MANDATES + 1):
        desk.give(name=f"desk-{number}")
    assert desk.send(to=["eve@stranger.example"]).json["code"] == "BOUND_EXCEEDED"
    assert set(runs) == {Run("mandate_checks", on_the_loop=False, under_a_lock=False)}
    assert desk.send().status == "ok"


def test_a_send_does_not_wait_behind_another_agents_polls(desk):
    desk.give(commitment_mode="review")
    desk.give(["other"], "ali")
    asked, ended = {"proposal_id": desk.propose(), "wait_seconds": 0}, []
    desk.send("other")

    async def poll():
        ended.append((await desk.calling("check_approval", asked)).status)

    async def send():
        await desk.sending("other", to=["eve@stranger.example"])  # which needs no connector
        ended.append("other")

    async def race():
        await asyncio.gather(*(poll() for _ in range(400)), send())

    desk.run(race())
    assert ended.count("pending") == 400 and ended.index("other") < 200


@pytest.mark.anyio
async def test_an_agents_work_waits_only_behind_its_own():
    turns, go, begun = Turns(), threading.Event(), []

    async def visit():
        begun.append("light")
        await asyncio.to_thread(go.wait)

    await turns.heavy("other", int)
    flood = [asyncio.create_task(turns.light("bot", visit)) for _ in range(20)]
    flood += [asyncio.create_task(turns.heavy("bot", go.wait)) for _ in range(20)]
    await asyncio.sleep(0)
    try:
        assert await turns.light("other", lambda: turns.heavy("other", lambda: "done")) == "done"
        assert len(begun) == AT_ONCE_IN_COMPANY
    finally:
        go.set()
    await asyncio.gather(*flood)
    assert len(begun) == 20


def test_only_a_tool_that_has_changed_is_checked_again(watch, tmp_path):
    catalog, runs = load_catalog(tmp_path), watch(Tool.withheld.func)
    changed = [TOOLS[0] | {"description": "New words."}, TOOLS[1]]
    toolbox = None
    for tools, checks in ((TOOLS, 2), (json.loads(json.dumps(TOOLS)), 2), (changed, 3)):
        toolbox = Toolbox(catalog, {"email": Listing("email", up=True, tools=tools)}, toolbox)
        assert not any(tool.withheld for tool in toolbox.tools.values())
        assert len(runs) == checks


@pytest.mark.parametrize(
    ("standing", "code"),
    [("paused", "AGENT_PAUSED"), ("revoked", "MANDATE_REVOKED")],
)
def test_a_large_call_of_an_agent_that_may_not_send_is_neither_checked_nor_kept(
    watch, new_desk, standing, code
):
    runs = watch(read_arguments, content_hash, texts._encrypted)
    desk = new_desk()
    mandate_id = desk.give()
    sent = desk.send(**(first := mail(body=LONG)))
    desk.set_agent("paused") if standing == "paused" else desk.revoke(mandate_id)
    runs.clear()

    for arguments in ({"body": f"{LONG}!"}, {"body": f"{LONG}!", "subject": 7}):
        assert desk.send(**arguments).json["code"] == code
    assert desk.send(**first).hap == sent.hap | {"replayed": True}
    assert runs == []
    assert [call.request.arguments for call in stored(desk)[1:]] == [None] * 3


def test_an_agent_learns_nothing_of_a_simulation_from_its_tools(stack):
    agent, package = stack.agent(), json.loads((SHIPPED / "example.package.json").read_bytes())
    answers = [agent.call("load_simulation", **given).json for given in ({"package": package}, {})]
    assert answers[0] == answers[1] and answers[0]["status"] == "refused"
    assert "package" not in str(answers[0])


def test_what_refused_calls_store_is_limited_for_each_agent_and_none_is_hidden(new_desk):
    desk = new_desk(refused_calls_per_day=10, refused_bytes_per_day=3500)
    desk.give(["bot", "other"])
    stranger = {"to": ["eve@stranger.example"], "body": "x" * 1000}
    for agent in ["bot"] * 30 + ["other"]:
        assert desk.send(agent, **stranger).json["code"] == "BOUND_EXCEEDED"
    assert desk.send().status == "ok"

    kept = [bool(call.request.arguments) for call in stored(desk)]
    assert kept == [True] * 3 + [False] * 7 + [True, True]


def test_the_next_refusal_that_is_stored_counts_those_that_were_not(new_desk):
    desk = new_desk(refused_calls_per_day=1)
    desk.give()
    quotas = Quotas(desk.settings, lambda: desk.now)
    for pause in (0, 1, 1, 1, DAY):
        desk.now += pause
        with desk.database.write() as tx:
            call = Call(new_id(), tx.now, agent_named(tx, "bot").id, "send_message")
            quotas.record(tx, with_state(call, State.REFUSED, tx.now))
    first, second = stored(desk)
    assert second.outcome.message.endswith("3 such calls before this one were not stored.")
    assert "not stored" not in first.outcome.message


def test_failed_reads_and_withdrawn_proposals_are_held_to_the_quota_too(new_desk):
    desk = new_desk(refused_calls_per_day=5, refused_bytes_per_day=400_000)
    desk.give(commitment_mode="review")
    for number in range(8):
        assert desk.call("get_message", {"id": "unknown"}).status != "ok"
        asked = {"proposal_id": desk.propose(body=f"{LONG}{number}")}
        assert desk.call("withdraw_proposal", asked).json["status"] == "withdrawn"

    assert [call.tool for call in stored(desk)].count("get_message") == 5
    withdrawn = [call for call in stored(desk) if call.state is State.WITHDRAWN]
    assert [bool(call.request.arguments) for call in withdrawn] == [True] + [False] * 7
    with desk.database.read() as connection:
        assert connection.scalar(select(func.count()).select_from(large_texts)) == 1
    desk.verified()
