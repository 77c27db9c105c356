"""A mandate holds for the connectors that it signed, and a ticket at one mailbox."""

import json
from contextlib import closing
from dataclasses import replace

import httpx
import pytest

from gateway.admin.mandates import apply_mandate
from gateway.authority.tickets import stored_ticket
from gateway.catalog.catalog import SHIPPED, load_catalog
from gateway.errors import Invalid
from gateway.hap.canonical import json_hash
from gateway.identity.agents import agent_named
from gateway.mandates.drafts import parse_draft
from tests.conftest import free_port
from tests.processes import eventually
from tests.stack import Stack, mail, mandate_file

MANIFEST = json.loads((SHIPPED / "email.manifest.json").read_bytes())


def add_manifest(stack, id, **more):
    """It reaches the second simulator."""
    manifest = MANIFEST | {"id": id, "prefix": None} | more
    manifest["mcp"] = manifest["mcp"] | {"url": stack.second_url}
    (stack.profiles / f"{id}.manifest.json").write_text(json.dumps(manifest))


def reached(agent):
    return {name.rpartition("__")[0] or "email" for name in agent.tools() if "send_" in name}


def is_known(agent, connector):
    answer = agent.request("tools/call", {"name": f"{connector}__list_messages", "arguments": {}})
    return "result" in answer.json()


def give_as_an_earlier_release(stack, agent):
    draft = replace(parse_draft(mandate_file([agent.name]), load_catalog(None)), connectors=None)
    owner = stack.user("olga")
    with stack.database.write() as tx:
        return apply_mandate(tx, draft, owner).id


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """`older` was signed by an earlier release, which had the connectors email and returns."""
    with closing(Stack(tmp_path_factory.mktemp("two"))) as stack:
        port, own = free_port(), {"HAP_DATA_DIR": str(stack.folder / "second")}
        second = stack.spawn("email-mcp", "serve", "--port", port, env=own)
        stack.second_url = f"http://127.0.0.1:{port}/mcp"
        add_manifest(stack, "returns", address="returns@outdoor.example")
        add_manifest(stack, "newer", instance="one")
        stack.older = stack.add_agent()
        stack.older.mandate_id = give_as_an_earlier_release(stack, stack.older)
        stack.json("backup", "create", "before.backup")
        stack.healthy(second, port)
        yield stack.start()


def test_a_mandate_signs_its_connectors_and_agents_and_names_each_mailbox(stack):
    agent = stack.agent(connectors=["Returns"])

    shown = stack.json("mandate", "show", agent.mandate_id)

    with stack.database.view() as tx:
        agents = [agent_named(tx, agent.name).id]
    hashes = shown["signed"]["payload"]["gate_content_hashes"]
    assert (hashes["connectors"], hashes["agents"]) == (
        json_hash({"returns": ""}),
        json_hash(agents),
    )
    assert (
        "returns (returns@outdoor.example, "
        in stack.run("mandate", "show", agent.mandate_id).stdout
    )
    assert (shown["connectors"], reached(agent)) == (["returns"], {"returns"})
    for tool, arguments in (("send_message", mail()), ("list_messages", {})):
        assert agent.call(tool, **arguments).json["code"] == "MANDATE_NOT_FOUND"


@pytest.mark.parametrize(("named", "said"), [(["retruns"], "Did you mean 'returns'"), ([], "")])
def test_a_connector_that_is_misspelled_or_an_empty_list_is_refused(stack, named, said):
    with pytest.raises(Invalid, match=f"connectors.*{said}"):
        stack.agent(connectors=named)


def test_no_mandate_gains_a_connector_that_is_added_or_replaced_later(stack):
    agent = stack.agent()
    assert reached(agent) >= {"email", "returns", "newer"}

    add_manifest(stack, "newer", instance="two")
    add_manifest(stack, "billing")
    eventually(lambda: is_known(agent, "billing"))

    assert reached(agent) == reached(stack.older) == {"email", "returns"}
    assert "newer (removed)" in stack.run("mandate", "show", agent.mandate_id).stdout
    assert f"({stack.older.mandate_id}) is tied to email, returns." in stack.gateway.stderr


def test_a_restore_keeps_a_tie_and_resume_shows_one_that_had_to_be_made_afresh(stack, new_stack):
    add_manifest(stack, "billing")
    elsewhere = new_stack(HAP_PROFILES_DIR=stack.profiles)
    key = (stack.settings.data_dir / "data.key").read_text().strip()
    elsewhere.env |= {"HAP_DATA_DIR": str(elsewhere.folder / "new"), "HAP_DATA_KEY": key}

    def tied_after(*backups):
        for backup in backups:
            elsewhere.json("backup", "restore", stack.folder / backup, "--replace")
        return [each["connectors"] for each in elsewhere.json("backup", "resume")["tied_mandates"]]

    assert tied_after("before.backup") == [["email", "billing", "returns"]]
    stack.json("backup", "create", "after.backup")
    assert tied_after("after.backup", "before.backup") == [["email", "returns"]]


def test_a_team_that_gets_a_new_mailbox_before_the_first_start_suspends_no_older_mandate(new_stack):
    stack = new_stack()
    give_as_an_earlier_release(stack, stack.add_agent())
    stack.json("mailbox", "add", "billing"), stack.json("team", "add", "billing")

    def suspended_by(connector):
        return stack.json("team", "assign", "billing", "--connector", connector)["suspended"]

    assert not suspended_by("billing") and suspended_by("email")


def test_a_mandate_signed_before_any_connector_is_tied_to_the_first(stack):
    profile = json.loads((SHIPPED / "email.profile.json").read_bytes()) | {"id": "local/post@1.0"}
    (stack.profiles / "post.profile.json").write_text(json.dumps(profile))
    agent = stack.agent(profile="local/post@1.0", bounds=mandate_file([])["bounds"])
    assert "tied to the first" in stack.run("mandate", "show", agent.mandate_id).stdout

    for id in ("zeta", "alpha"):
        tools = {
            name: MANIFEST["tools"][name]
            for name in ("send_message", "get_message", "get_thread", "list_messages")
        }
        add_manifest(stack, id, profile="post", tools=tools)
        eventually(lambda: is_known(agent, id) and reached(agent))  # noqa: B023

    assert reached(agent) == {"zeta"}
    assert "tied to these after signing" in stack.run("mandate", "show", agent.mandate_id).stdout


def test_a_ticket_is_good_at_one_mailbox_only(stack):
    sent = mail()
    result = stack.agent().call("send_message", **sent)
    with stack.database.view() as tx:
        ticket = stored_ticket(tx, result.hap["ticket_id"])

    def present(method, **params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        headers = {
            "Authorization": f"Bearer {stack.env['EMAIL_MCP_TOKEN']}",
            "Accept": "application/json, text/event-stream",
        }
        return httpx.post(stack.second_url, json=request, headers=headers, trust_env=False).text

    again = present(
        "tools/call", name="send_message", arguments=sent, _meta={"hap": {"ticket": ticket}}
    )

    assert "meant for another mailbox" in again
    assert "unknown" in present("hap/settle", ticket=ticket)  # and never void, which would free it
