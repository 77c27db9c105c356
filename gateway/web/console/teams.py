"""Teams: their people, agents, connectors, mandates and chat."""

from typing import Any

from starlette.responses import Response

from gateway.admin import accounts, teams
from gateway.admin.permissions import may_renew
from gateway.admin.summaries import why_suspended
from gateway.admin.teams import Effects
from gateway.errors import Code, Refusal
from gateway.identity.agents import Status, all_agents
from gateway.identity.teams import Holding, Team, all_teams
from gateway.identity.users import User, all_users, current_users
from gateway.mandates.signed import Mandate
from gateway.mandates.words import connector_name
from gateway.store.database import Transaction
from gateway.web.console.pages import Pages, Visit

pages = Pages()


@pages.get("/teams")
async def list_teams(visit: Visit, error: Refusal | None = None) -> Response:
    def load(tx: Transaction) -> dict[str, Any]:
        return {"teams": teams.teams_in_sight(tx, visit.user), "users": all_users(tx)}

    return await visit.render("teams.html", error=error, **await visit.read(load))


@pages.post("/teams", "admins")
async def add(visit: Visit) -> Response:
    try:
        team = await visit.write(lambda tx: teams.create_team(tx, visit.field("name"), visit.user))
    except Refusal as refusal:
        return await list_teams(visit, refusal)
    return visit.redirect(f"/teams/{team.id}", "Added. Give it a lead, and then its agents.")


@pages.get("/teams/{id}")
async def one(visit: Visit, error: Refusal | None = None) -> Response:
    user, toolbox = visit.user, visit.app.toolbox

    def load(tx: Transaction) -> dict[str, Any]:
        team, every = _team(tx, visit), all_teams(tx)
        manages, people = teams.may_manage(user, team), current_users(tx)
        agents = [agent for agent in all_agents(tx) if agent.status is not Status.REVOKED]
        left_behind = teams.left_behind(tx, team) if manages else []
        mandates = teams.mandates_of_team(tx, team) if manages else []
        return {
            "team": team,
            "manages": manages,
            "members": [each for each in people if each.id in team.members],
            "outsiders": [each for each in people if each.id not in team.members],
            "agents": [agent for agent in agents if agent.id in team.agents],
            "other_agents": [
                (a, every.of_agent.get(a.id)) for a in agents if a.id not in team.agents
            ],
            "other_connectors": [
                (id, every.of_connector.get(id)) for id in names if id not in team.connectors
            ],
            "mandates": _rows(tx, user, [m for m in mandates if m not in left_behind]),
            "left_behind": _rows(tx, user, left_behind),
        }

    names = {id: connector_name(m, toolbox.listings) for id, m in toolbox.catalog.manifests.items()}
    shown = await visit.read(load)
    return await visit.render(
        "team.html", error=error, names=names, listings=toolbox.listings, **shown
    )


@pages.post("/teams/{id}/join")
async def join(visit: Visit) -> Response:
    def work(tx: Transaction) -> str:
        user, lead = _user(tx, visit), visit.field("role") == "lead"
        effects = teams.join(tx, _team(tx, visit), user, lead=lead, by=visit.user)
        return _said(f"{user.name} is a {'lead' if lead else 'member'}.", effects)

    return _back(visit, await visit.write(work))


@pages.post("/teams/{id}/leave")
async def leave(visit: Visit) -> Response:
    def work(tx: Transaction) -> str:
        user = _user(tx, visit)
        effects = teams.leave(tx, _team(tx, visit), user, visit.user)
        return _said(f"{user.name} has left, and decides nothing more.", effects)

    said = await visit.write(work)
    is_out = visit.field("user") == visit.user.id and not visit.user.admin
    return visit.redirect("/teams", said) if is_out else _back(visit, said)


@pages.post("/teams/{id}/assign", "admins")
async def assign(visit: Visit) -> Response:
    """Where mandates would be suspended, they are shown first."""
    shown = visit.field("shown").split()

    def work(tx: Transaction) -> str | dict[str, Any]:
        team, (kind, id, name) = _team(tx, visit), _holding(tx, visit)
        if any(each.id not in shown for each in teams.would_suspend(tx, team, kind, id)):
            losing = _rows(tx, visit.user, teams.would_suspend(tx, team, kind, id))
            return {"team": team, "act": "assign", "name": name, "mandates": losing}
        return _said(f"{name} is the team's.", teams.assign(tx, team, kind, id, shown, visit.user))

    return await _done_or_ask(visit, await visit.write(work))


@pages.post("/teams/{id}/release", "admins")
async def release(visit: Visit) -> Response:
    shown = visit.field("shown").split()

    def work(tx: Transaction) -> str | dict[str, Any]:
        team, (kind, id, name) = _team(tx, visit), _holding(tx, visit)
        gaining = teams.would_revive(tx, team, kind, id)
        if any(each.id not in shown for each in gaining):
            rows = _rows(tx, visit.user, gaining)
            return {"team": team, "act": "release", "name": name, "mandates": rows}
        return _said(f"{name} is no team's now.", teams.release(tx, team, kind, id, visit.user))

    return await _done_or_ask(visit, await visit.write(work))


@pages.post("/teams/{id}/chat")
async def chat(visit: Visit) -> Response:
    url = None if visit.field("off") else visit.field("url")
    try:
        await visit.write(lambda tx: teams.set_chat(tx, _team(tx, visit), url, visit.user))
    except Refusal as refusal:
        return await one(visit, refusal)
    return _back(visit, "The team has no chat of its own." if url is None else "The chat is set.")


@pages.post("/teams/{id}/pause")
async def pause(visit: Visit) -> Response:
    await visit.write(lambda tx: accounts.pause_all(tx, _team(tx, visit), visit.user))
    return _back(visit, "The team's agents are paused. Their calls are refused.")


@pages.post("/teams/{id}/resume")
async def resume(visit: Visit) -> Response:
    await visit.write(lambda tx: accounts.resume_all(tx, _team(tx, visit), visit.user))
    return _back(visit, "The agents that were paused together are active again.")


@pages.post("/teams/{id}/remove", "admins")
async def remove(visit: Visit) -> Response:
    try:
        await visit.write(lambda tx: teams.remove_team(tx, _team(tx, visit), visit.user))
    except Refusal as refusal:
        return await one(visit, refusal)
    return visit.redirect("/teams", "Removed. The mandates that named it are revoked.")


async def _done_or_ask(visit: Visit, outcome: str | dict[str, Any]) -> Response:
    if isinstance(outcome, str):
        return _back(visit, outcome)
    return await visit.render("team_change.html", **outcome)


def _back(visit: Visit, notice: str) -> Response:
    return visit.redirect(f"/teams/{visit.id}", notice)


def _said(done: str, effects: Effects) -> str:
    turns = ("Suspended", effects.suspended), ("In force again", effects.revived)
    listed = (f"{turn}: {', '.join(m.name for m in some)}." for turn, some in turns if some)
    expired = [f"Proposals that expired: {len(effects.expired)}."] * bool(effects.expired)
    return " ".join((done, *expired, *listed))


def _rows(tx: Transaction, user: User, mandates: list[Mandate]) -> list[dict[str, Any]]:
    return [
        {
            "mandate": mandate,
            "owner": all_users(tx)[mandate.parties.owner],
            "status": mandate.status(tx.now),
            "why": why_suspended(tx, mandate),
            "may_renew": may_renew(user, mandate),
        }
        for mandate in mandates
    ]


def _team(tx: Transaction, visit: Visit) -> Team:
    return teams.team_in_sight(tx, visit.user, visit.id)


def _user(tx: Transaction, visit: Visit) -> User:
    _team(tx, visit)
    if (user := all_users(tx).get(visit.field("user"))) and not user.removed:
        return user
    raise Refusal(Code.NOT_FOUND, "There is no such user. Choose one from the list.", "user")


def _holding(tx: Transaction, visit: Visit) -> tuple[Holding, str, str]:
    """Its kind, id and name. A team may still have a connector that is gone."""
    for agent in all_agents(tx):
        if agent.id == visit.field("agent"):
            return "agent", agent.id, agent.name
    id = visit.field("connector")
    if id in visit.app.catalog.current.manifests or id in all_teams(tx).of_connector:
        return "connector", id, id
    raise Refusal(Code.NOT_FOUND, "Choose an agent or a connector from the list.", "agent")
