"""Who gives a team's mandates, who decides under them, and what they count."""

import random
import re
from contextlib import suppress
from types import SimpleNamespace

import pytest
from sqlalchemy import insert

from gateway.admin import accounts, teams
from gateway.admin.calls import lapsed_for
from gateway.admin.mandates import revoke_mandate
from gateway.admin.permissions import calls_in_sight, may_see
from gateway.errors import Refusal
from gateway.identity.agents import Status, agent_by_id, agent_named
from gateway.identity.oauth.grants import add_grant, grants_where
from gateway.identity.teams import team_named
from gateway.mandates.signed import mandate_by_id
from gateway.store.calls import history
from gateway.store.tables.identity import oauth_clients
from tests.approvals.desk import refusal
from tests.conftest import ROOT

REVIEW = {"commitment_mode": "review"}
CAPPED = {"commitment_mode": "review_above_cap", "above_cap_caps": {"recipient_max": 1}}
TWO = ["ana@example.com", "ben@example.com"]


def status(desk, mandate_id):
    with desk.database.view() as tx:
        return mandate_by_id(tx, mandate_id).status(tx.now)


@pytest.mark.parametrize("owner", ["admin", "ali", "cap"])
@pytest.mark.parametrize(
    ("held", "terms", "field"),
    [
        ({}, {}, "agents"),
        ({"agents": (), "connectors": ["email"]}, {}, "connectors"),
        ({"agents": ()}, {"team": "Support"}, "team"),
    ],
)
def test_only_a_lead_gives_a_mandate_over_what_is_the_teams(desk, owner, held, terms, field):
    desk.team(members=["ali"], **held)

    refused = refusal(desk.give, owner=owner, **terms)

    assert (refused.code, refused.field) == ("NOT_PERMITTED", field)
    assert "lead of the team support" in refused.message
    assert status(desk, desk.give(**terms)) == "active"


@pytest.mark.parametrize(("kind", "name"), [("agent", "bot"), ("connector", "email")])
def test_an_outsiders_mandate_is_suspended_until_they_lead_the_team(desk, kind, name):
    wide = desk.give(owner="ali", name="wide")
    waiting = desk.propose(request_review="Unsure.")
    desk.team(agents=())
    own = desk.give(**REVIEW)

    assert [each.id for each in desk.assign(kind, name).suspended] == [wide]

    assert (status(desk, own), desk.state(waiting)) == ("active", "expired")
    assert desk.send().status == "pending"
    assert refusal(desk.reopen, waiting, "ali").code == "NOT_PERMITTED"
    assert desk.reopen(waiting).mandate.id == own
    assert [each.id for each in desk.join("ali", lead=True).revived] == [wide]
    assert desk.send().status == "ok"
    desk.verified()


def test_what_is_no_teams_stays_its_owners_to_reopen_when_a_team_suspends_the_mandate(new_desk):
    desk = new_desk()
    desk.give(["bot", "other"], "ali", **REVIEW)
    own, teams_now = desk.propose("other"), desk.propose()
    desk.approve(own, "ali")

    desk.team(agents=())
    assert set(desk.assign("agent", "bot").expired) == {own, teams_now}

    with desk.database.view() as tx:
        assert [lapsed_for(tx, desk.users[name], 10) for name in ("ali", "olga")] == [
            [own],
            [teams_now],
        ]
    desk.give(["other"], "ali", name="again", **REVIEW)
    assert desk.reopen(own, "ali").call.state == "pending"


def test_a_mandate_that_names_a_team_lets_no_member_decide_for_another(desk):
    desk.team()
    desk.team("billing", agents=())
    crossing = desk.give(team="support", **REVIEW)
    waiting = desk.propose()

    assert [each.id for each in desk.assign("connector", "email", "billing").suspended] == [
        crossing
    ]

    assert (desk.state(waiting), desk.send().json["code"]) == ("expired", "MANDATE_SUSPENDED")
    assert "another team than billing" in refusal(desk.give, team="support").message
    desk.verified()


def test_a_lead_replaces_another_leads_mandate_of_that_name_only_for_the_same_agent(desk):
    desk.team(leads=["olga", "cap"], agents=["bot", "other"])
    same, apart = desk.give(), desk.give(["other"], "cap")
    assert status(desk, same) == "active"

    desk.give(owner="cap", **REVIEW)

    assert [status(desk, id) for id in (same, apart)] == ["replaced", "replaced"]
    assert desk.send().status == "pending"


@pytest.mark.parametrize("change", ["release", "leave"])
def test_a_client_stops_acting_as_an_agent_once_its_user_could_not_allow_that(desk, change):
    desk.team(leads=["olga", "cap"], connectors=["email"])
    desk.give()
    with desk.database.write() as tx:
        bot, team = agent_named(tx, "bot"), team_named(tx, "support")
        client = {"id": "c", "name": "App", "redirect_uris": [], "created_at": tx.now}
        tx.execute(insert(oauth_clients), client)
        code = {"code": "x", "code_challenge": "y", "redirect_uri": "z"}
        add_grant(tx, desk.users["cap"], bot.id, SimpleNamespace(id="c"), **code)
        teams.join(tx, team, desk.users["ali"], lead=False)
        assert grants_where(tx)
        if change == "release":
            teams.release(tx, team, "agent", bot.id)
        else:
            teams.leave(tx, team, desk.users["cap"])
        assert not grants_where(tx)


def test_a_teams_pause_outlasts_that_of_all(desk):
    desk.team()
    desk.give()
    with desk.database.write() as tx:
        accounts.pause_all(tx)
        accounts.pause_all(tx, team_named(tx, "support"), desk.users["olga"])
        accounts.resume_all(tx)
    assert desk.send().json["code"] == "AGENT_PAUSED"


def test_an_agent_is_told_that_its_only_mandate_is_suspended(desk):
    desk.give(owner="ali")
    desk.team()

    assert desk.send().json["code"] == "MANDATE_SUSPENDED"
    assert desk.call("my_mandates", {}).json["mandates"] == []


def test_a_mandate_that_was_not_shown_is_not_suspended(desk):
    desk.team(agents=())
    desk.give(owner="ali")
    with desk.database.write() as tx:
        what = team_named(tx, "support"), "connector", "email"
        assert "not shown" in refusal(teams.assign, tx, *what, shown=[]).message


def test_whoever_is_a_member_decides_under_a_mandate_that_names_the_team(desk):
    desk.team()
    desk.give(team="support", **REVIEW)
    first, second = desk.propose(), desk.propose()
    assert refusal(desk.approve, first, "ali").code == "NOT_PERMITTED"

    desk.join("ali")
    desk.approve(first, "ali")
    desk.leave("ali")
    desk.work()

    assert desk.state(first) == "executed"
    for act in (desk.approve, desk.reject):
        assert refusal(act, second, "ali").code == "NOT_PERMITTED"
    desk.verified()


def test_a_member_only_sees_the_proposals_of_a_mandate_that_does_not_name_the_team(desk):
    desk.team(members=["ali"])
    desk.give(**REVIEW)
    id = desk.propose()

    with desk.database.view() as tx:
        call = desk.seen(id).call
        assert [may_see(tx, desk.users[name], call) for name in ("ali", "cap")] == [True, False]
    assert refusal(desk.approve, id, "ali").message.startswith("Only olga may decide")


def test_a_named_approver_who_leaves_decides_nothing_more_and_cannot_be_named_again(desk):
    desk.team(members=["ali"])
    desk.give(approvers=["ali", "cap"], **REVIEW)
    id = desk.propose()

    desk.leave("ali")

    assert refusal(desk.approve, id, "ali").code == "NOT_PERMITTED"
    assert "has left" in refusal(desk.give, approvers=["ali"], **REVIEW).message
    assert desk.approve(id, "cap").call.state == "approved"  # a lead named this outsider


def test_another_lead_takes_over_what_a_leaver_had_signed_with_its_proposals_and_counts(desk):
    desk.team(leads=["olga", "cap"], members=["ali"])
    terms = {"team": "support", "bounds": {"send_daily_max": 2}}
    old = desk.give(**terms)
    assert desk.send().status == "ok"
    waiting = desk.propose(request_review="Unsure.")

    assert [each.id for each in desk.leave("olga").suspended] == [old]

    with desk.database.view() as tx:
        assert [each.id for each in teams.left_behind(tx, team_named(tx, "support"))] == [old]
    assert refusal(desk.approve, waiting, "olga").code == "NOT_PERMITTED"
    assert refusal(desk.approve, waiting, "ali").code == "MANDATE_SUSPENDED"
    desk.give(owner="cap", **terms)
    desk.approve(waiting, "ali")
    desk.work()
    assert (status(desk, old), desk.state(waiting)) == ("replaced", "executed")
    assert desk.send().json["code"] == "CUMULATIVE_LIMIT_EXCEEDED"
    desk.verified()


def test_a_teams_mandates_share_their_counts_and_its_tickets_name_it(new_desk, database_url):
    desk = new_desk(database_url)
    desk.team(leads=["olga", "cap"], agents=["bot", "other", "own"])
    three = {"bounds": {"send_daily_max": 3}}
    desk.give(team="support", **three)
    desk.give(["other"], "cap", name="other", team="support", **three)
    desk.give(["own"], name="own", **three)

    sent = [desk.send(agent).status for agent in ("bot", "other", "bot", "other", "own")]

    assert sent == ["ok", "ok", "ok", "refused", "ok"]
    with desk.database.view() as tx:
        team = team_named(tx, "support").id
    assert [ticket["groupId"] for ticket in desk.tickets()] == [team, team, team, None]
    desk.verified()


def test_above_a_cap_neither_the_owner_nor_a_member_is_an_approver(desk):
    desk.team(members=["ali"])
    terms = {"team": "support"} | CAPPED
    alone = refusal(desk.give, above_cap_approvers=["olga"], **terms)
    assert alone.field == "above_cap_approvers" and "no approver" in alone.message
    desk.give(above_cap_approvers=["olga", "cap"], **terms)
    id = desk.propose(to=TWO)

    for user in ("olga", "ali"):
        assert refusal(desk.approve, id, user).code == "NOT_PERMITTED"
    desk.approve(id, "cap")
    desk.work()

    assert desk.state(id) == "executed"
    desk.verified()


def test_a_lead_pauses_and_revokes_what_is_the_teams_and_nothing_else(desk):
    outsiders, elsewhere = desk.give(owner="ali"), desk.give(["other"], "cap")
    desk.team(members=["cap"])
    olga, cap = desk.users["olga"], desk.users["cap"]

    with desk.database.write() as tx:
        bot, other = agent_named(tx, "bot"), agent_named(tx, "other")
        for agent, by in ((other, olga), (bot, cap)):
            assert refusal(accounts.set_agent_status, tx, agent, Status.PAUSED, by).field == "user"
        for id, by in ((elsewhere, olga), (outsiders, cap)):
            assert refusal(revoke_mandate, tx, mandate_by_id(tx, id), by).field == "user"
        accounts.set_agent_status(tx, bot, Status.PAUSED, olga)
        revoke_mandate(tx, mandate_by_id(tx, outsiders), olga)

    assert (desk.send().json["code"], status(desk, outsiders)) == ("AGENT_PAUSED", "revoked")


def test_pausing_all_stops_every_caller_and_resuming_leaves_what_was_paused_before(desk):
    desk.team()
    desk.give(["bot", "other", "broken"])
    approved = desk.propose(request_review="Unsure.")
    desk.approve(approved)
    desk.set_agent("paused", "broken")

    with desk.database.write() as tx:
        accounts.pause_all(tx)
    desk.give(["new"], name="new")
    desk.work()

    for agent in ("bot", "other", "new"):
        assert desk.send(agent).json["code"] == "AGENT_PAUSED"
    assert desk.state(approved) == "approved"
    with desk.database.write() as tx:
        olga = desk.users["olga"]
        assert agent_by_id(tx, olga.id).status == "paused"  # calling by hand
        resuming = tx, agent_named(tx, "bot"), Status.ACTIVE, olga
        assert "only an admin" in refusal(accounts.set_agent_status, *resuming).message
        accounts.resume_all(tx)
    desk.work()
    sent = [desk.send(agent).status for agent in ("bot", "other", "new", "broken")]
    assert (sent, desk.state(approved)) == (["ok", "ok", "ok", "refused"], "executed")


@pytest.mark.parametrize("seed", range(4))
def test_whatever_teams_do_the_log_verifies_and_a_list_shows_just_what_may_be_seen(desk, seed):
    chance, users, agents = random.Random(seed), ["olga", "ali", "cap"], ["a", "b", "c"]
    desk.add_agents(*agents)
    desk.team("red", ["olga"], agents=["a"])
    desk.team("blue", ["ali"], agents=["b"])
    waiting = []

    def act():
        user, team, agent = (chance.choice(each) for each in (users, ["red", "blue"], agents))
        match chance.choices(range(7), [2, 1, 1, 0.4, 6, 8, 4])[0]:
            case 0:
                desk.join(user, team, lead=chance.random() < 0.7)
            case 1:
                desk.leave(user, team)
            case 2:
                desk.assign("agent", agent, team)
            case 3:
                desk.assign("connector", "email", team)
            case 4:
                mode = chance.choice(["review", "automatic"])
                named = {"team": chance.choice([team, None]), "approvers": chance.sample(users, 1)}
                desk.give(
                    sorted({agent, chance.choice(agents)}),
                    user,
                    name=agent,
                    commitment_mode=mode,
                    **named,
                )
            case 5:
                if (result := desk.send(agent)).status == "pending":
                    waiting.append(result.json["proposal_id"])
            case _ if waiting:
                desk.approve(chance.choice(waiting[-3:]), user)
                desk.work()

    for _ in range(90):
        with suppress(Refusal):
            act()

    assert desk.verified() and desk.tickets()
    with desk.database.view() as tx:
        every = history.latest(tx, 1000)
        for user in map(desk.users.get, users):
            listed = history.find_calls(tx, calls_in_sight(tx, user), "", 1000)
            assert {c.id for c in listed} == {c.id for c in every if may_see(tx, user, c)}


def test_the_guides_commands_work(new_stack):
    stack = new_stack()
    earlier, guide, reference = (
        (ROOT / "docs" / page).read_text("utf-8")
        for page in ("guides/mailboxes.md", "guides/teams.md", "reference/teams.md")
    )
    stack.user("admin"), stack.user("dana"), stack.user("omar"), stack.add_agent("collector")
    stack.agent("helpdesk", "admin")
    stack.json("mailbox", "add", "billing", "--from", "billing@example.com")
    invoices, *additions = re.findall(r"```json\n(.*?)```", earlier + guide, re.S)
    (stack.folder / "invoices.json").write_text(invoices)
    stack.json("mandate", "apply", "invoices.json", "--as", "admin", "--yes")
    files = {
        "trusted.json": (ROOT / "profiles/desk.mandate.json").read_text(),
        "invoices.json": invoices,
    }
    for (name, text), lines in zip(files.items(), additions, strict=True):
        (stack.folder / name).write_text(text.replace("{", "{" + lines, 1))

    commands = re.findall(r"^hap-gateway (?!call )(.*)$", guide + reference, re.M)
    runs = {line: stack.run(*line.split(), input="yes\n") for line in commands}

    assert "Only a lead" in runs.pop("mandate apply invoices.json --as omar").stderr
    assert {ran.returncode for ran in runs.values()} == {0}, runs
    assert "replaces admin's mandate" in runs["mandate apply invoices.json --as dana"].stdout
    assert "billing (billing@example.com)" in runs["mandate apply invoices.json --as dana"].stdout
    assert "with a person's yes" in stack.run("agent", "show", "collector").stdout
    assert runs["mandate list"].stdout.count(" active ") == 2
    assert [team["members"] for team in stack.json("team", "list")] == [["admin", "omar"], ["dana"]]
