"""Following teams through the log, and holding mandates, decisions and tickets to them."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from gateway.errors import Code, Refusal
from gateway.hap import canonical
from gateway.hap.canonical import Json
from gateway.hap.tickets import Ticket
from gateway.identity.teams import Team, Teams
from gateway.identity.users import user_did
from gateway.mandates.signed import Parties

_REACH = ("connectors", "agents", "team")


def wrong(message: str) -> Refusal:
    return Refusal(Code.EVIDENCE_BROKEN, message)


@dataclass(slots=True)
class _Reach:
    parties: Parties
    connectors: Collection[str] | None
    """None until a mandate of an earlier release is tied."""
    names_approvers: bool
    """Entries of earlier releases do not."""


class Rights:
    """Who may sign, decide and call, as of the entry that was added last."""

    def __init__(self) -> None:
        self._teams = Teams(())
        self._mandates: dict[str, _Reach] = {}
        self._proposals: dict[str, str] = {}
        """The mandate of each that is open."""

    def add(self, entry: Json) -> None:
        """Raises Refusal for what must not have happened."""
        data = entry["data"]
        match kind := entry["kind"]:
            case "mandate_signed":
                self._add_mandate(data, entry["mandate"]["payload"])
            case "mandate_tied":
                if (reach := self._mandates[data["mandate_id"]]).connectors:
                    raise wrong("The mandate had its connectors already.")
                reach.connectors = list(data["connectors"])
            case "proposal" | "proposal_kept" if data.get("mandate_id"):
                self._proposals[data["call_id"]] = data["mandate_id"]
            case "outcome":
                self._proposals.pop(data["call_id"], None)
            case "decision" if data["verdict"] in ("approve", "reject") and data.get("user_id"):
                self._check_decision(data["call_id"], data["user_id"])
            case "team_added":
                self._teams = Teams(
                    [*self._teams.by_id.values(), Team(data["team_id"], data["name"])]
                )
            case "team_joined" | "team_left" | "team_assigned" | "team_released":
                team = _changed(self._teams.by_id[data["team_id"]], kind, data)
                self._teams = Teams((self._teams.by_id | {team.id: team}).values())

    def parties(self, mandate_id: str) -> Parties:
        return self._mandates[mandate_id].parties

    def check_ticket(self, ticket: Ticket, data: Json) -> None:
        """An earlier release did not log a ticket's connector and agent."""
        reach = self._mandates[ticket["mandateId"]]
        parties, covered = reach.parties, reach.connectors
        if ticket["groupId"] != parties.team:
            raise wrong("The ticket's groupId is not the team that its mandate names.")
        if "connector" in data and covered is not None and data["connector"] not in covered:
            raise wrong("The ticket is for a connector that its mandate does not cover.")
        if data.get("agent_id", parties.owner) not in (parties.owner, *parties.agents):
            raise wrong("The ticket is for an agent that does not hold its mandate.")
        self._require_lead(reach, "The ticket's mandate was suspended")

    def _add_mandate(self, data: Json, payload: Json) -> None:
        hashes = payload["gate_content_hashes"]
        for key in _REACH if "connectors" in hashes else ("connectors", "team"):
            if hashes.get(key) != (canonical.json_hash(data[key]) if key in data else None):
                raise wrong(f"The entry's {key} is not what the mandate signs.")
        dids = payload.get("above_cap_approvers", ())
        parties = Parties(
            data["user_id"],
            tuple(data.get("agents", ())),
            tuple(data.get("approvers", ())),
            tuple(did.removeprefix(user_did("")) for did in dids),
            data.get("team"),
        )
        reach = _Reach(parties, data.get("connectors"), "approvers" in data)
        if parties.team and parties.owner in parties.cap_approvers:
            raise wrong("The owner of a team's mandate is among its cap approvers.")
        if reach.names_approvers:  # or a replica that knows no teams has signed it
            self._require_lead(reach, "The mandate should not have been signed")
        self._mandates[data["mandate_id"]] = reach

    def _check_decision(self, call_id: str, user_id: str) -> None:
        reach = self._mandates.get(self._proposals.get(call_id, ""))
        if reach and (teams := self._touched(reach)):
            parties = reach.parties
            if not reach.names_approvers:
                parties = replace(parties, approvers=(user_id,))
            if user_id not in parties.among(teams).users:
                raise wrong("The user who decided had left the team, or was never in it.")

    def _require_lead(self, reach: _Reach, otherwise: str) -> None:
        for team in self._touched(reach):
            if not reach.parties.is_welcome_in(team):
                cause = f"its owner was no lead of the team {team.name}, or it names another team"
                raise wrong(f"{otherwise}: {cause}.")

    def _touched(self, reach: _Reach) -> tuple[Team, ...]:
        return self._teams.touched(reach.parties.team, reach.parties.agents, reach.connectors or ())


def _changed(team: Team, kind: str, data: Json) -> Team:
    if kind in ("team_assigned", "team_released"):
        change = frozenset.union if kind == "team_assigned" else frozenset.difference
        if "connector" in data:
            return replace(team, connectors=change(team.connectors, [data["connector"]]))
        return replace(team, agents=change(team.agents, [data["agent_id"]]))
    user = {data["user_id"]}
    if kind == "team_left":
        return replace(
            team, leads=team.leads - user, members=team.members - user, left=team.left | user
        )
    leads = team.leads | user if data["lead"] else team.leads - user
    return replace(team, leads=leads, members=team.members | user, left=team.left - user)
