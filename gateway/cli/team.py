"""`team`."""

import sys
from collections.abc import Collection, Sequence
from typing import Annotated, Any

import typer

from gateway.admin import teams
from gateway.admin.summaries import title_of, why_suspended
from gateway.admin.teams import Effects
from gateway.approvals.views import timestamp
from gateway.cli import access
from gateway.cli.terminal import AsJson, Yes, emit, labelled, require_yes, say, table
from gateway.errors import Code, Refusal, nearest, quote
from gateway.identity.agents import Status, agent_by_id, agent_named
from gateway.identity.teams import Holding, Team, all_teams, team_named
from gateway.identity.users import all_users, user_named
from gateway.mandates.signed import Mandate
from gateway.store.database import Transaction

app = typer.Typer(name="team", help="Users who share agents and connectors.", no_args_is_help=True)

AgentName = Annotated[str | None, typer.Option("--agent", metavar="NAME", help="The agent.")]
ConnectorId = Annotated[
    str | None,
    typer.Option("--connector", metavar="ID", help="Or the connector, such as a mailbox."),
]


def _json(tx: Transaction, team: Team) -> dict[str, Any]:
    users, agents = all_users(tx), (agent_by_id(tx, id) for id in team.agents)
    return {
        "name": team.name,
        "team_id": team.id,
        "leads": sorted(users[id].name for id in team.leads),
        "members": sorted(users[id].name for id in team.members),
        "agents": sorted(agent.name for agent in agents if agent.status is not Status.REVOKED),
        "connectors": sorted(team.connectors),
        "has_chat": team.has_chat,
    }


def _mandates_json(tx: Transaction, mandates: Sequence[Mandate]) -> list[dict[str, Any]]:
    return [
        {
            "mandate_id": mandate.id,
            "name": mandate.name,
            "owner": all_users(tx)[mandate.parties.owner].name,
            "status": mandate.status(tx.now),
            "expires_at": timestamp(mandate.grant.expires_at),
        }
        for mandate in mandates
    ]


def _listed(tx: Transaction, heading: str, mandates: Sequence[Mandate]) -> str:
    lines = (f"  {title_of(tx, m)} for {', '.join(m.terms.file.agents)} ({m.id})" for m in mandates)
    return "\n".join(("", heading, *lines)) if mandates else ""


def _report(
    tx: Transaction, team: Team, done: str, effects: Effects, told: Collection[str] = ()
) -> tuple[dict[str, Any], str]:
    facts = _json(tx, all_teams(tx).by_id[team.id])
    facts["suspended"] = _mandates_json(tx, effects.suspended)
    facts["revived"], facts["expired"] = _mandates_json(tx, effects.revived), effects.expired
    news = [mandate for mandate in effects.suspended if mandate.id not in told]
    text = done + _listed(tx, "These are suspended, and allow nothing:", news)
    text += _listed(tx, "These are in force again:", effects.revived)
    if effects.expired:
        text += f"\nProposals that expired: {len(effects.expired)}. They can be reopened."
    if not facts["leads"]:
        text += (
            f"\nThe team has no lead. `hap-gateway team join {team.name!r} USER --lead` adds one."
        )
    return facts, text


def _holding(tx: Transaction, agent: str | None, connector: str | None) -> tuple[Holding, str]:
    if (agent is None) == (connector is None):
        raise Refusal(Code.INVALID_INPUT, "Give either --agent or --connector.", "--agent")
    if agent is not None:
        return "agent", agent_named(tx, agent).id
    known, wanted = (
        [*access.catalog().manifests, *all_teams(tx).of_connector],
        str(connector).strip(),
    )
    for id in sorted(known, key=lambda id: id != wanted):
        if id.lower() == wanted.lower():
            return "connector", id
    message = f"There is no connector {quote(wanted)}. {nearest(wanted, known)}"
    raise Refusal(Code.NOT_FOUND, message, "--connector")


@app.command()
def add(name: str, as_json: AsJson = False) -> None:
    """Add a team."""
    with access.writing() as tx:
        team = teams.create_team(tx, name)
        facts = _json(tx, team)
    emit(as_json, facts, f"Added the team {team.name}. `hap-gateway team join` gives it a lead.")


@app.command()
def join(
    name: str,
    user: str,
    lead: Annotated[bool, typer.Option("--lead", help="Leads give the team's mandates.")] = False,
    member: Annotated[bool, typer.Option("--member", help="Make a lead a plain member.")] = False,
    as_json: AsJson = False,
) -> None:
    """Make a user a member, or a lead."""
    if lead and member:
        raise Refusal(Code.INVALID_INPUT, "Give either --lead or --member.", "--member")
    with access.writing() as tx:
        team, person = team_named(tx, name), user_named(tx, user)
        lead = lead or (person.id in team.leads and not member)
        done = f"{person.name} is a {'lead' if lead else 'member'} of {team.name}."
        report = _report(tx, team, done, teams.join(tx, team, person, lead=lead))
    emit(as_json, *report)


@app.command()
def leave(name: str, user: str, as_json: AsJson = False) -> None:
    """Take a user out of a team. They decide nothing more, and what they signed is suspended."""
    with access.writing() as tx:
        team, person = team_named(tx, name), user_named(tx, user)
        done = f"{person.name} has left {team.name}."
        facts, text = _report(tx, team, done, effects := teams.leave(tx, team, person))
    if effects.suspended:
        text += "\nA lead can sign each again in their own name, or revoke it."
    emit(as_json, facts, text)


@app.command()
def assign(
    name: str,
    agent: AgentName = None,
    connector: ConnectorId = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Give an agent or a connector to a team. Outsiders' mandates over it are suspended."""
    with access.reading() as tx:
        team, (kind, id) = team_named(tx, name), _holding(tx, agent, connector)
        losing = teams.would_suspend(tx, team, kind, id)
        heading = f"This suspends these mandates, which no lead gave for {team.name}:"
        warning, holder = _listed(tx, heading, losing), teams.holder_of(tx, kind, id)
    if losing:
        say(warning.lstrip(), aside=as_json)
        if not yes and sys.stdin.isatty():  # it only takes rights away, and can be undone
            require_yes("Go on?", "Nothing was changed.")
    with access.writing() as tx:
        effects = teams.assign(tx, team, kind, id, shown := [mandate.id for mandate in losing])
        before = f", and no longer to {holder.name}" if holder and holder.id != team.id else ""
        report = _report(
            tx, team, f"The {kind} {agent or id} belongs to {team.name}{before}.", effects, shown
        )
    emit(as_json, *report)


@app.command()
def release(
    name: str,
    agent: AgentName = None,
    connector: ConnectorId = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Take an agent or a connector from a team. Any user may then give mandates over it."""
    with access.reading() as tx:
        team, (kind, id) = team_named(tx, name), _holding(tx, agent, connector)
        gaining = teams.would_revive(tx, team, kind, id)
        warning = _listed(tx, "This puts these suspended mandates in force again:", gaining)
    if gaining and not yes:
        say(warning.lstrip(), aside=as_json)
        require_yes("Go on?", "Nothing was changed.")
    with access.writing() as tx:
        effects = teams.release(tx, team, kind, id)
        report = _report(tx, team, f"The {kind} {agent or id} is no team's now.", effects)
    emit(as_json, *report)


@app.command()
def chat(
    name: str,
    url: Annotated[str | None, typer.Argument(help="The chat's webhook, or - for stdin.")] = None,
    off: Annotated[bool, typer.Option("--off", help="Use HAP_NOTIFY_URL again.")] = False,
    as_json: AsJson = False,
) -> None:
    """Set the chat that is told when the team is needed."""
    if off == (url is not None):
        raise Refusal(Code.INVALID_INPUT, "Give either the chat's address or --off.", "url")
    url = sys.stdin.readline() if url == "-" else url
    with access.writing() as tx:
        teams.set_chat(tx, team_named(tx, name), url)
        facts = _json(tx, team_named(tx, name))
    emit(as_json, facts, f"{facts['name']} has {'no' if off else 'a'} chat of its own.")


@app.command()
def remove(name: str, yes: Yes = False, as_json: AsJson = False) -> None:
    """Remove a team that has no agents or connectors. Mandates that name it are revoked."""
    with access.reading() as tx:
        team = team_named(tx, name)
        ending = [] if teams.has_holdings(tx, team) else teams.mandates_of_team(tx, team)
        warning = _listed(tx, "This revokes:", ending)
    if ending and not yes:
        say(warning.lstrip(), aside=as_json)
        require_yes("Go on?", "Nothing was changed.")
    with access.writing() as tx:
        revoked = teams.remove_team(tx, team)
        text = f"Removed the team {team.name}." + _listed(tx, "These are revoked:", revoked)
    emit(as_json, {"name": team.name, "revoked": [mandate.id for mandate in revoked]}, text)


@app.command("list")
def list_teams(as_json: AsJson = False) -> None:
    """List the teams."""
    with access.reading() as tx:
        listed = [_json(tx, team) for team in all_teams(tx)]
    columns = "leads", "members", "agents", "connectors"
    rows = [(team["name"], *(", ".join(team[key]) for key in columns)) for team in listed]
    empty = "There are no teams. `hap-gateway team add NAME` adds one."
    emit(as_json, listed, table(("name", *columns), rows, empty))


@app.command()
def show(name: str, as_json: AsJson = False) -> None:
    """Show a team, its mandates, and what those who left had signed."""
    with access.reading() as tx:
        team = team_named(tx, name)
        facts, left_behind = _json(tx, team), teams.left_behind(tx, team)
        mandates = teams.mandates_of_team(tx, team)
        keys = "leads", "members", "agents", "connectors"
        lines = [(key.capitalize(), ", ".join(facts[key]) or "none") for key in keys]
        lines.append(("Chat", "its own" if team.has_chat else "HAP_NOTIFY_URL, if that is set"))
        for mandate in (*mandates, *(each for each in left_behind if each.revoked_at)):
            why = why_suspended(tx, mandate) or (
                "its owner was removed" if mandate.revoked_at else ""
            )
            standing = ", since ".join(filter(None, (mandate.status(tx.now), why)))
            lines.append(("Mandate", f"{title_of(tx, mandate)} ({mandate.id}): {standing}"))
        facts["mandates"] = _mandates_json(tx, mandates)
        facts["signed_by_those_who_left"] = _mandates_json(tx, left_behind)
    emit(as_json, facts, labelled([("Team", team.name), *lines]))
