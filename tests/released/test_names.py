"""A program that was written against a release keeps working.

These tests see names and signatures, and try the wrappers that a release's own tests never reach.
`make test-released` runs those tests.
"""

import inspect
import pkgutil
import subprocess
import sys

import httpx
import pytest

from gateway._released.table import MEMBERS, MOVED, RENAMED
from gateway.errors import Code, Refusal
from gateway.identity.agents import Status, agent_named, new_key
from gateway.mandates.signed import mandates_of
from tests.stack import mail


def released(path):
    return pkgutil.resolve_name(f"gateway.{path}")


def test_no_released_name_is_gone_or_takes_other_arguments(shared):
    surface = [sys.executable, shared / "released/surface"]
    ran = subprocess.run(surface, capture_output=True, text=True)
    assert (ran.returncode, ran.stdout) == (0, "0 breaks\n"), ran.stderr


def test_every_row_of_the_table_leads_somewhere():
    for module, homes in MOVED.items():
        assert all(map(inspect.ismodule, map(released, (module, *homes))))
    for module, names in (*RENAMED.items(), *MEMBERS.items()):
        assert all(released(f"{module}:{name}") is not None for name in names)
    with pytest.raises(ImportError):
        from gateway.gate.records import never_released  # noqa: F401


def test_the_released_ways_to_a_decision_still_give_it(desk):
    desk.give(commitment_mode="review", rules={"second_reply": "refuse"})
    desk.give(name="narrow", scope={"allowed_domains": "other.example"})
    first = mail(in_reply_to="m1")
    proposal_id, tool = desk.propose(**first), desk.app.toolbox.find("send_message")
    arguments = released("gate.arguments:read_arguments")(tool, first, 10)
    judging, guards = released("gate.judging"), released("gate.guards")
    with desk.database.write() as tx:
        agent = agent_named(tx, "bot")
        mandates = mandates_of(tx, agent.id)
        assert (
            judging.judge(tx, mandates, tool, arguments, None).refusal().code == "ALREADY_ANSWERED"
        )
        verdict, mandate, _ = judging.judge(tx, mandates, tool, arguments, None, approved=True)
        assert (verdict, mandate.name) == ("review", "support")
        assert judging.judge(tx, [], tool, arguments, None).refusal().code == "MANDATE_NOT_FOUND"
        mark = guards.fingerprint(tx.vault, agent.id, tool, arguments)
        assert guards.Guards(tx, [mark]).twin(mark=mark) == proposal_id
        with pytest.raises(Refusal, match="very same arguments"):
            guards.reclaim(tx, [mark], "another-call")
        with pytest.raises(Refusal, match="open already"):
            released("gate.proposals:require_room")(tx, agent.id, 1)
        assert judging.standstill(tx, agent, change=True) is None

    explain = released("operate.explaining:explain")
    said = desk.run(explain(gate=desk.app, agent=agent, name="send_message", given=mail()))
    assert [(verdict, mandate.name) for verdict, mandate, _ in said.others] == [
        ("refuse", "narrow")
    ]
    desk.set_agent(Status.PAUSED)
    with desk.database.view() as tx:
        assert judging.standstill(tx, agent_named(tx, "bot"), change=True).code == "AGENT_PAUSED"
        theirs = released("web.console.history:Filter")(list(mandates))
        found = released("web.console.history:find_calls")(tx, theirs, "", 10)
    assert [call.id for call in found] == [proposal_id]


def test_a_star_import_gives_the_released_names():
    names = {}
    exec("from gateway.hap.errors import *; from gateway.approvals.decisions import *", names)
    assert {"Refusal", "Code", "approve", "reject"} <= set(names)


def test_a_program_that_overrides_the_gates_call_still_gets_every_call(desk):
    class Closed(released("gate.gate:Gate")):
        async def call(self, request):
            return {"content": [{"type": "text", "text": "Closed today."}], "isError": True}

    desk.give()
    with desk.database.write() as tx:
        headers = {"Authorization": f"Bearer {new_key(tx, agent_named(tx, 'bot'))}"}
    gate, url = (
        Closed(desk.settings, desk.database, desk.app.catalog, desk.app.connectors),
        "http://localhost",
    )
    served = released("web.app:build_app")(gate, released("web.sdk:SdkRoute")(gate), url)
    client = httpx.AsyncClient(transport=httpx.ASGITransport(served), headers=headers)
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
    call["params"] = {"name": "send_message", "arguments": mail()}

    assert "Closed today." in desk.run(client.post(f"{url}/mcp", json=call)).text
    assert desk.mailbox.sent == []


def test_a_released_arrival_has_all_that_admission_asks_of_a_call():
    from gateway.gate.admission import Arrival, ArrivingCall

    unknown = Refusal(Code.NOT_PERMITTED, "Any refusal will do.", "name")
    old, new = Arrival("call", "caller", unknown), ArrivingCall("call", "caller", unknown)
    assert [getattr(old, name) for name in new._fields] == list(new)
    assert old.snapshot.__self__ == new
