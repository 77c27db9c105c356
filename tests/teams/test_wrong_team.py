"""Three mailboxes on Dovecot and two teams. Support tries everything on what is billing's."""

import json
import re
from contextlib import ExitStack, closing
from urllib.parse import urlencode

import pytest
import typer
from sqlalchemy import select

from gateway.cli import build
from gateway.identity.agents import agent_named
from gateway.identity.oauth.grants import grants_where
from gateway.identity.teams import team_named
from gateway.store.calls import remarks
from gateway.store.tables.base import events
from gateway.web.console.routes import PAGES
from tests.audit.books import export_of
from tests.email_connector.live.servers import PASSWORD, Dovecot, Office, letter
from tests.mailboxes.conftest import Company, reads, server_options
from tests.processes import eventually
from tests.stack import mandate_file
from tests.web.console.browsers import Person, fields_in
from tests.web.console.scenes import lapsed, lose_outcome, proposed
from tests.web.test_oauth import CALLBACK, register

pytestmark = [pytest.mark.long]

CUSTOMER, SECRET = "debtor@ruiz.example", "IBAN-of-the-debtor"
TERMS = {
    "profile": "hap-gateway/email@1.1",
    "scope": None,
    "rules": {"reply_only": True, "also_allowed": ["boss@outdoor.example"]},
}
TEAMS = {
    "support": ("sue", "sam", "helpdesk", ["email", "returns"]),
    "billing": ("bea", "bob", "collector", ["billing"]),
}
"""The lead, a member, the agent and the mailboxes."""


@pytest.fixture(scope="module")
def company(tmp_path_factory):
    with ExitStack() as exits:
        dovecot = exits.enter_context(closing(Dovecot()))
        offices = {
            id: exits.enter_context(closing(Office(dovecot)))
            for id in ("email", "returns", "billing")
        }
        folder, settings = tmp_path_factory.mktemp("company"), offices["email"].settings
        company = exits.enter_context(closing(Company(folder, MAIL_PASSWORD=PASSWORD, **settings)))
        company.offices, company.agents, company.mandates = offices, {}, {}
        company.user("admin")
        for id in ("returns", "billing"):
            servers = server_options(offices[id], "MAIL_PASSWORD")
            company.json("mailbox", "add", id, "--from", f"{id}@outdoor.example", *servers)
        for number in range(5):
            offices["billing"].put(letter(email=CUSTOMER, subject=f"Invoice {number}", body=SECRET))
        company.up()
        for team, (lead, member, agent, mailboxes) in TEAMS.items():
            company.user(lead), company.user(member)
            company.agents[team] = company.add_agent(agent)
            company.json("team", "add", team)
            company.json("team", "join", team, lead, "--lead")
            company.json("team", "join", team, member)
            company.json("team", "assign", team, "--agent", agent)
            for mailbox in mailboxes:
                company.json("team", "assign", team, "--connector", mailbox)
            file = write(company, [agent], name=team, team=team, connectors=mailboxes)
            company.mandates[team] = company.json("mandate", "apply", file, "--as", lead, "--yes")[
                "mandate_id"
            ]
            for mailbox in mailboxes:
                eventually(lambda: reads(company.agents[team], mailbox))  # noqa: B023
        do_billings_work(company)
        yield company


def write(company, agents, **terms):
    (file := company.folder / "mandate.json").write_text(
        json.dumps(mandate_file(agents, **TERMS | terms))
    )
    return file


def do_billings_work(company):
    """One call in each state that a person can act on, and an OAuth grant."""
    agent = company.agents["billing"]
    company.letters = ids = [each["id"] for each in agent.call("billing__list_messages").json]

    def reply(id, **more):
        sent = {
            "to": [CUSTOMER],
            "subject": "Re: Invoice",
            "body": f"{SECRET} {id}",
            "in_reply_to": id,
        }
        return agent.call("billing__send_message", **sent, **more)

    def call_of(result):
        calls = company.json("calls", "list")
        return next(c["call_id"] for c in calls if c["ticket_id"] == result.hap["ticket_id"])

    brief = {"team": "billing", "connectors": ["billing"], "commitment_mode": "review"}
    company.give("bea", [agent.name], name="billing", approval_timeout=1, **TERMS | brief)
    expired = lapsed(company, proposed(reply(ids[0])))
    company.mandates["billing"] = company.give(
        "bea", [agent.name], name="billing", **TERMS | brief | {"commitment_mode": "automatic"}
    )
    company.calls = {
        "expired": expired,
        "waiting": proposed(reply(ids[1], request_review="Unsure.")),
        "unknown": lose_outcome(company, proposed(reply(ids[2], request_review="Unsure."))),
        "bounced": call_of(reply(ids[3])),
        "closed": call_of(agent.call("billing__close_message", id=ids[4], reason=SECRET)),
    }
    with company.database.write() as tx:
        remarks.add(tx, company.calls["bounced"], remarks.Remark.UNDELIVERED, None)
        company.agent_id, company.team_id = (
            agent_named(tx, agent.name).id,
            team_named(tx, "billing").id,
        )
    client = {"client_id": register(company).json()["client_id"], "redirect_uri": CALLBACK}
    asked = client | {
        "response_type": "code",
        "code_challenge": "c" * 43,
        "code_challenge_method": "S256",
    }
    company.consent = f"/oauth/authorize?{urlencode(asked)}"
    bea = Person(company, "bea")
    bea.follow_redirects = False
    assert bea.submit(company.consent, decision="allow", agent=company.agent_id).status_code == 303
    with company.database.view() as tx:
        [grant] = grants_where(tx)
    company.grant_id = grant.id


@pytest.fixture
def untouched(company):
    """Whatever happens in a test, billing's things stay as they are, and no mail goes."""

    def state():
        with company.database.view() as tx:
            logged = tx.execute(select(events.c.kind, events.c.body)).all()
        kept = [
            row for row in logged if not re.search("session|link|signed_in|sign_in|eras", row.kind)
        ]
        return kept, [len(office.smtp.accepted) for office in company.offices.values()]

    before = state()
    yield
    assert state() == before


def test_the_other_teams_agent_gets_none_of_its_tools(company, untouched):
    own, other = company.agents["billing"], company.agents["support"]
    tools, id = [name for name in own.tools() if name.startswith("billing__")], company.letters[1]
    arguments = {
        "list_messages": {},
        "get_message": {"id": id},
        "get_thread": {"id": id},
        "get_attachment": {"id": id, "attachment": "1"},
        "list_documents": {},
        "send_message": {"to": [CUSTOMER], "subject": "Re", "body": "Hello", "in_reply_to": id},
        "hand_over": {"id": id, "to": ["boss@outdoor.example"], "note": "Yours."},
        "close_message": {"id": id, "reason": "Done."},
        "load_simulation": {"package": {}},
        "clear_simulation": {},
    }
    assert {name.removeprefix("billing__") for name in tools} <= arguments.keys() and tools[5:]
    assert "billing" not in json.dumps([other.tools(), other.call("my_mandates").json])

    for tool, given in arguments.items():
        assert other.call(f"billing__{tool}", **given).json["code"] == "MANDATE_NOT_FOUND", tool
        for prefix in ("", "returns__") if given.get("id") or "body" in given else ():
            result = other.call(prefix + tool, **given)
            assert result.status != "ok" and SECRET not in str(result), tool
    for tool in ("check_approval", "withdraw_proposal"):
        assert (
            other.call(tool, proposal_id=company.calls["waiting"]).json["code"]
            == "PROPOSAL_NOT_FOUND"
        )


def commands_of_users(command, path=()):
    for name, each in getattr(command, "commands", {}).items():
        yield from commands_of_users(each, (*path, name))
    if any("--as" in parameter.opts for parameter in command.params):
        yield path


@pytest.mark.parametrize("user", ["sue", "sam"])
def test_no_command_acts_for_the_other_team_or_shows_its_mail(company, untouched, user):
    calls, tried = company.calls, set()
    drafts = (
        {"agents": ["collector"], "connectors": ["email"]},
        {"agents": ["helpdesk"], "connectors": ["billing"]},
        {"agents": ["helpdesk"]},
        {"agents": ["helpdesk"], "connectors": ["email"], "team": "billing", "name": "billing"},
    )

    def run(command, *argv, **options):
        tried.add(tuple(command.split()))
        ran = company.run(*command.split(), *argv, "--as", user, **options)
        assert SECRET not in ran.stdout + ran.stderr and "Traceback" not in ran.stderr, command
        return ran

    def refused(command, *argv):
        assert run(command, *argv).returncode == 1, (command, argv)

    for draft in drafts:
        refused("mandate apply", write(company, **draft), "--yes")
        refused("replay", write(company, **draft))
    refused("mandate revoke", company.mandates["billing"])
    refused("grant revoke", company.grant_id)
    refused("approvals approve", calls["waiting"], "--yes")
    refused("approvals reject", calls["waiting"], "--leave")
    refused("approvals reopen", calls["expired"])
    refused("calls settle", calls["unknown"], "--sent", "--yes")
    refused("calls reopen", calls["closed"])
    refused("calls note", calls["bounced"])
    refused("call", "billing__list_messages")
    for options in ([], ["--url", "http://127.0.0.1:9/wake"], ["--off"], ["--again"]):
        refused("agent wake", "collector", *options)
    run("erase", CUSTOMER, "--yes")  # a lead erases only at their own mailboxes
    watching = company.spawn("hap-gateway", "approvals", "watch", "--as", user)
    eventually(lambda: "Waiting for proposals" in watching.stdout)
    assert SECRET not in watching.stdout
    watching.stop()

    assert tried | {("approvals", "watch")} == set(
        commands_of_users(typer.main.get_command(build()))
    )
    assert all(SECRET in company.run("calls", "show", id).stdout for id in calls.values())
    assert SECRET in company.email_mcp("export", "--mailbox", "billing").stdout


@pytest.mark.parametrize("user", ["sue", "sam"])
def test_no_page_acts_for_the_other_team_or_shows_its_things(company, untouched, user):
    person, own = Person(company, user), Person(company, "bea")
    ids = {
        "approvals": company.calls.values(),
        "closed": [company.calls["closed"]],
        "activity": company.calls.values(),
        "mandates": [company.mandates["billing"]],
        "agents": [company.agent_id],
        "grants": [company.grant_id],
        "teams": [company.team_id],
        "users": [company.user("bea").id],
        "connectors": ["billing"],
    }
    form = (
        fields_in(own.get(f"/approvals/{company.calls['waiting']}"), "approve")
        | fields_in(own.get(f"/mandates/{company.mandates['billing']}/renew"), "/mandates/new")
        | {"csrf": person.csrf, "step": "sign", "outcome": "sent", "role": "lead"}
        | {"user": company.user(user).id, "agent": company.agent_id, "connector": "billing"}
        | {"url": "https://chat.example/hook", "decision": "allow"}
    )

    for page in PAGES:
        section = page.path.split("/")[1]
        if section in ("sign-in", "sign-out", "openid", "account"):
            continue
        for id in ids[section] if "{id}" in page.path else [None]:
            path = company.consent if section == "oauth" else page.path.format(id=id)
            searches = section in ("activity", "erase")
            data = {"csrf": person.csrf, "address": CUSTOMER} if searches else form
            shown = person.request(page.method, path, data=data if page.method == "POST" else None)
            assert shown.status_code < 500 and SECRET not in shown.text, path
            if id:
                assert shown.status_code in (403, 404), path
            elif page.method == "GET" or searches:
                # A lead does see their own agent's refused calls, with the tools' names.
                assert not re.search('billing(?!__)|value="billing|collector', shown.text), path
                assert not any(id in shown.text for id in company.calls.values()), path
    assert SECRET not in person.get(f"/activity?agent={company.agent_id}").text
    assert SECRET in own.get("/approvals").text


def test_each_team_works_at_its_own_mailboxes_and_the_evidence_holds(company):
    helpdesk, returns = company.agents["support"], company.offices["returns"]
    returns.put(letter())
    [asked] = eventually(lambda: helpdesk.call("returns__list_messages").json)
    reply = {"to": ["ana@ruiz.example"], "subject": "Re: Order", "body": "Soon."}
    id = proposed(
        helpdesk.call(
            "returns__send_message", **reply, in_reply_to=asked["id"], request_review="Unsure."
        )
    )

    assert company.run("approvals", "approve", id, "--as", "bob", "--yes").returncode == 1
    company.json("approvals", "approve", id, "--as", "sam", "--yes")

    assert helpdesk.check(id).status == "ok"
    assert [mail["From"] for mail in returns.smtp.messages] == ["returns@outdoor.example"]
    export_of(company)
    assert company.json("audit", "verify", "audit.jsonl")["tickets"] == 3
    records = [company.save_record(mailbox) for mailbox in ("returns", "billing")]
    assert company.json("audit", "reconcile", *records, "--all")["matched"] == 3
