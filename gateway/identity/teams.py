"""Teams: users who share agents and connectors. HAP calls one a group.

Only a team's own rows are changed here. admin/teams.py says who may, and what follows from it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from sqlalchemy import delete, insert, select, update

from gateway.errors import Code, Refusal, nearest, quote
from gateway.identity.users import User, handle, valid_name
from gateway.store.database import Transaction, new_id
from gateway.store.tables.identity import team_holdings, team_members, teams

Holding = Literal["agent", "connector"]


class Role(StrEnum):
    LEAD = "lead"
    MEMBER = "member"
    LEFT = "left"
    """Kept, since a mandate may still name the user as an approver."""


@dataclass(frozen=True)
class Team:
    """Its users, agents and connectors are given by their ids."""

    id: str
    name: str
    leads: frozenset[str] = frozenset()
    members: frozenset[str] = frozenset()
    """With the leads."""
    left: frozenset[str] = frozenset()
    agents: frozenset[str] = frozenset()
    connectors: frozenset[str] = frozenset()
    removed: bool = False
    has_chat: bool = False


class Teams:
    """All teams at one moment. An agent or a connector belongs to at most one."""

    def __init__(self, every: Iterable[Team]) -> None:
        self.by_id = {team.id: team for team in every}
        """Oldest first, with the removed ones: mandates still name them."""
        self.of_agent = {id: team for team in self for id in team.agents}
        self.of_connector = {id: team for team in self for id in team.connectors}

    def __iter__(self) -> Iterator[Team]:
        return (team for team in self.by_id.values() if not team.removed)

    def led_by(self, user: User) -> list[Team]:
        return [team for team in self if user.id in team.leads]

    def joined_by(self, user: User) -> list[Team]:
        return [team for team in self if user.id in team.members]

    def touched(
        self, team_id: str | None, agents: Collection[str], connectors: Collection[str]
    ) -> tuple[Team, ...]:
        """Those that a mandate's owner has to lead."""
        found = [self.by_id[team_id]] if team_id else []
        found += [self.of_agent[id] for id in agents if id in self.of_agent]
        found += [self.of_connector[id] for id in connectors if id in self.of_connector]
        return tuple({team.id: team for team in found}.values())


def all_teams(tx: Transaction) -> Teams:
    def load() -> Teams:
        ids: dict[tuple[str, str], set[str]] = defaultdict(set)
        for row in tx.execute(select(team_members)):
            ids[row.team_id, row.role].add(row.user_id)
        for row in tx.execute(select(team_holdings)):
            ids[row.team_id, row.kind].add(row.id)
        return Teams(
            Team(
                row.id,
                row.name,
                leads=frozenset(ids[row.id, Role.LEAD]),
                members=frozenset(ids[row.id, Role.LEAD] | ids[row.id, Role.MEMBER]),
                left=frozenset(ids[row.id, Role.LEFT]),
                agents=frozenset(ids[row.id, "agent"]),
                connectors=frozenset(ids[row.id, "connector"]),
                removed=row.handle is None,
                has_chat=row.sealed_chat is not None,
            )
            for row in tx.execute(select(teams).order_by(teams.c.created_at, teams.c.id)).all()
        )

    return tx.cached("teams", load)


def team_named(tx: Transaction, name: str) -> Team:
    for team in all_teams(tx):
        if handle(team.name) == handle(name):
            return team
    message = (
        f"There is no team {quote(name)}. {nearest(name, (team.name for team in all_teams(tx)))} "
        "`hap-gateway team add NAME` adds one."
    )
    raise Refusal(Code.NOT_FOUND, message, "team")


def add_team(tx: Transaction, name: str, by: User | None = None) -> Team:
    name = valid_name(name)
    if any(handle(team.name) == handle(name) for team in all_teams(tx)):
        message = f"There is a team {name!r} already. Choose another name."
        raise Refusal(Code.INVALID_INPUT, message, "name")
    team = Team(new_id(), name)
    row = {"id": team.id, "name": name, "handle": handle(name), "created_at": tx.now}
    tx.execute(insert(teams), row)
    _changed(tx, "team_added", team, by, name=name)
    return team


def mark_removed(tx: Transaction, team: Team, by: User | None) -> None:
    tx.execute(update(teams).where(teams.c.id == team.id).values(handle=None, sealed_chat=None))
    _changed(tx, "team_removed", team, by)


def set_role(tx: Transaction, team: Team, user: User, role: Role, by: User | None) -> None:
    key = {"team_id": team.id, "user_id": user.id}
    tx.execute(delete(team_members).filter_by(**key))
    tx.execute(insert(team_members), key | {"role": role})
    if role is Role.LEFT:
        _changed(tx, "team_left", team, by, user_id=user.id)
    else:
        _changed(tx, "team_joined", team, by, user_id=user.id, lead=role is Role.LEAD)


def assign(tx: Transaction, team: Team, kind: Holding, id: str, by: User | None) -> None:
    """It must be no other team's."""
    tx.execute(insert(team_holdings), {"kind": kind, "id": id, "team_id": team.id})
    _changed(tx, "team_assigned", team, by, **{_EVENT_KEYS[kind]: id})


def release(tx: Transaction, team: Team, kind: Holding, id: str, by: User | None) -> None:
    tx.execute(delete(team_holdings).filter_by(kind=kind, id=id))
    _changed(tx, "team_released", team, by, **{_EVENT_KEYS[kind]: id})


def set_chat(tx: Transaction, team: Team, url: str | None, by: User | None) -> None:
    """A chat's address is a secret, so it is encrypted, and the log does not hold it."""
    sealed = url and tx.vault.encrypt(url, f"chat {team.id}")
    tx.execute(update(teams).where(teams.c.id == team.id).values(sealed_chat=sealed))
    _changed(tx, "team_chat_set" if url else "team_chat_removed", team, by)


def chats(tx: Transaction) -> dict[str, str]:
    """The addresses, by the ids of the teams that have one."""

    def load() -> dict[str, str]:
        rows = tx.execute(select(teams).where(teams.c.sealed_chat.is_not(None)))
        return {row.id: tx.vault.decrypt(row.sealed_chat, f"chat {row.id}") for row in rows}

    return tx.cached("chats", load)


_EVENT_KEYS = {"agent": "agent_id", "connector": "connector"}


def _changed(tx: Transaction, event: str, team: Team, by: User | None, **more: object) -> None:
    tx.record(event, team_id=team.id, **more, by=by and by.id)
    tx.rights_changed()
