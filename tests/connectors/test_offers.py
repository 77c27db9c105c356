"""Agents are offered only tools that their models can name, and that work through the gateway."""

import json
import sys
from dataclasses import replace

import pytest

from tests.conftest import ROOT, free_port
from tests.gate.email_tools import send_tool
from tests.processes import listening
from tests.stack import Stack, eventually, mail

CHANGE = {"category": "write", "staticExecution": {"action_type": "delete"}}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    made, port = Stack(tmp_path_factory.mktemp("offers")), free_port()
    tools = dict.fromkeys(("in_steps", "with_a_page", "only_for_its_page"), CHANGE)
    tools["orders.find"] = CHANGE | {"exposedAs": "find_orders"}
    manifest = {"id": "shop", "profile": "email", "mcp": {"url": f"http://127.0.0.1:{port}/mcp"}}
    (made.profiles / "shop.manifest.json").write_text(json.dumps(manifest | {"tools": tools}))
    with listening(port, sys.executable, ROOT / "tests/connectors/modern.py", port):
        made.start_gateway()
        yield made
        made.close()


def test_a_renamed_tool_is_offered_and_called_by_its_new_name(stack):
    agent = stack.agent()
    assert "shop__orders.find" not in agent.tools() and "shop__find_orders" in agent.tools()
    assert agent.call("shop__find_orders")["content"][0]["text"] == "orders.find 0"


def test_renaming_a_mailboxs_tools_keeps_them_working_and_their_records_whole(new_stack):
    stack = new_stack()
    stack.start()
    first, second, *_ = (message["id"] for message in stack.load().values())
    agent = stack.agent(profile="hap-gateway/email@1.1")
    assert agent.call("close_message", id=first, reason="Done.").status == "ok"
    assert agent.send().status == "ok"

    manifest = json.loads((ROOT / "profiles/email.manifest.json").read_text())
    manifest["tools"]["close_message"]["exposedAs"] = "archive"
    manifest["tools"]["send_message"]["exposedAs"] = "send_mail"
    (stack.profiles / "email.manifest.json").write_text(json.dumps(manifest))
    eventually(lambda: "archive" in agent.tools())

    assert agent.call("archive", id=second, reason="Done.").status == "ok"
    assert agent.call("send_mail", **mail()).status == "ok"
    assert len(stack.json("calls", "list", "--closed")) == 2
    (stack.folder / "record.json").write_text(json.dumps(stack.export()))
    assert stack.run("audit", "reconcile", "record.json").returncode == 0


def test_a_change_that_its_connector_does_in_steps_has_one_ticket(stack):
    agent = stack.agent()
    done, again = agent.call("shop__in_steps"), agent.call("shop__in_steps")
    assert done["content"][0]["text"] == "in_steps 2" and again.hap["replayed"]
    tickets = [t["id"] for t in stack.json("tickets", "list") if t["action"] == "shop__in_steps"]
    assert tickets == [done.hap["ticket_id"]]


def test_no_page_of_an_app_is_promised(stack):
    agent = stack.agent()
    assert agent.tools()["shop__with_a_page"]["_meta"] == {"shop/kept": 1}
    assert agent.call("shop__with_a_page").status == "ok"
    assert "shop__only_for_its_page" not in agent.tools()
    assert "serves no apps" in agent.call("shop__only_for_its_page").json["message"]
    assert "serves no apps" in stack.run("check", "--connect", stack.profiles).stderr


def test_no_task_is_promised():
    def with_tasks(support):
        plain = send_tool()
        return replace(plain, definition=plain.definition | {"execution": {"taskSupport": support}})

    assert "execution" not in with_tasks("optional").shown and not with_tasks("optional").withheld
    assert "serves no tasks" in with_tasks("required").withheld.message
