"""`mandate apply`, `show`, `list` and `revoke`."""

import pytest

from tests.catalog.documents import saved
from tests.stack import Stack, mandate_file


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    stack = Stack(tmp_path_factory.mktemp("mandates")).start()
    for name in ("admin", "olga", "uwe"):
        stack.user(name)
    yield stack
    stack.close()


def file_for(office, agent, **terms):
    return saved(office.folder / "m.json", mandate_file([agent.name], name=agent.name, **terms))


def test_nothing_is_signed_until_a_person_has_seen_it_and_said_yes(office):
    agent = office.add_agent()
    apply = ["mandate", "apply", file_for(office, agent, intent="Help.\x1b[2J"), "--as", "olga"]

    declined = office.run(*apply, input="")
    assert declined.returncode == 1 and "Nothing was signed" in declined.stderr
    assert "only example.com" in declined.stdout and "\x1b" not in declined.stdout
    assert agent.send().json["code"] == "MANDATE_NOT_FOUND"

    assert office.run(*apply, input="Yes\n").returncode == 0
    assert agent.send().status == "ok"


def test_the_same_name_replaces_a_mandate_and_keeps_its_counts(office):
    agent = office.add_agent()
    first = office.give("uwe", [agent.name], name=agent.name.upper())
    assert agent.send().status == "ok"
    path = file_for(office, agent, bounds={"send_daily_max": 1})

    second = office.json("mandate", "apply", path, "--as", "uwe", "--yes")["mandate_id"]

    assert agent.send().json["code"] == "CUMULATIVE_LIMIT_EXCEEDED"
    statuses = {m["mandate_id"]: m["status"] for m in office.json("mandate", "list", "--all")}
    assert (statuses[first], statuses[second]) == ("replaced", "active")
    shown = office.json("mandate", "show", agent.name)
    assert shown["signed"]["payload"]["mandate_id"] == second
    assert "example.com" not in str(shown["signed"])
    usage = {each["bound"]: (each["used"], each["left"]) for each in shown["usage"]}
    assert usage["send_daily_max"] == (1, 0)


def test_only_its_owner_or_an_admin_revokes_a_mandate(office):
    agent = office.agent(owner="olga", commitment_mode="review")
    proposal_id = agent.send().json["proposal_id"]

    assert "Only olga" in office.run("mandate", "revoke", agent.mandate_id, "--as", "uwe").stderr
    office.json("mandate", "revoke", agent.mandate_id, "--as", "admin")

    assert agent.send().json["code"] == "MANDATE_REVOKED"
    assert agent.check(proposal_id).status == "expired"
    assert agent.mandate_id not in office.run("mandate", "list").stdout


def test_an_unknown_agent_or_approver_is_named_with_the_file(office):
    path = saved(office.folder / "m.json", mandate_file(["nobody"], approvers=["olgaa"]))
    ran = office.run("mandate", "apply", path, "--as", "olga", "--yes", "--json")
    assert (ran.returncode, ran.stdout) == (1, "")
    assert f"{path}: agents[0]: There is no agent" in ran.stderr
    assert f"{path}: approvers[0]:" in ran.stderr and "Did you mean 'olga'?" in ran.stderr


def test_revoking_a_replaced_mandate_names_the_one_that_is_still_in_force(office):
    agent = office.agent()
    *_, latest = (office.give(agent.owner, [agent.name]) for _ in range(2))
    ran = office.run("mandate", "revoke", agent.mandate_id, "--as", agent.owner)
    assert ran.returncode == 1 and latest in ran.stderr
    for mandate_id in (latest, latest, agent.mandate_id):
        office.json("mandate", "revoke", mandate_id, "--as", agent.owner)
    assert agent.send().json["code"] == "MANDATE_REVOKED"


def test_a_mandate_shows_that_its_agent_was_revoked_though_the_name_is_in_use_again(office):
    agent = office.agent()
    office.json("agent", "revoke", agent.name)
    office.add_agent(agent.name)
    assert f"(revoked: {agent.name})" in office.run("mandate", "list").stdout
    assert office.json("mandate", "show", agent.mandate_id)["revoked_agents"] == [agent.name]
