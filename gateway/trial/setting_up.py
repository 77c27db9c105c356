"""A throwaway gateway for a trial: its environment, its catalog, and who is in it."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from gateway.admin import teams
from gateway.admin.mailbox_settings import KNOWN, Changes
from gateway.admin.mailboxes import add_mailbox
from gateway.admin.mandates import apply_mandate
from gateway.catalog.catalog import SHIPPED, Catalog
from gateway.catalog.documents import parse_what_is_sound, read_document
from gateway.catalog.mailboxes import FIRST, current_mailboxes
from gateway.errors import Code, Invalid, Refusal, nearest, quote
from gateway.hap.canonical import Json
from gateway.identity.agents import Agent, add_agent, all_agents
from gateway.identity.users import add_user, current_users, handle, user_named
from gateway.mandates.drafts import STAND_INS, Draft, parse_draft
from gateway.mandates.file_format import MandateFile
from gateway.settings import MEGABYTE, SETTING_NAMES
from gateway.store.database import Transaction
from gateway.trial.record import LOAD

LARGEST_PACKAGE = 48 * MEGABYTE
"""The mailbox takes a request of 64 MB, and JSON may be spelled longer on the way."""
_OWNER, _LOADER = "trial-owner", "trial-loader"
_SHAPE_A_MAIL = ("EMAIL_SIGNATURE", "EMAIL_QUOTE", "EMAIL_DOCUMENTS_DIR")
_OTHER_SETTINGS = ("EMAIL_MODE", "EMAIL_MCP_URL", "EMAIL_MCP_TOKEN", "HAP_WAKE_SECRET")
_NEVER_REACHED = str(10**9)


class Cast(NamedTuple):
    """Who takes part in a trial."""

    agent: Agent
    loader: Agent
    mailbox: str
    draft: Draft
    warnings: list[str]


def gateways_environment(users: Mapping[str, str], folder: Path) -> dict[str, str]:
    """It has none of the user's settings that lead to data, a mailbox or a chat."""
    theirs = ("HAP_", "EMAIL_", "APPROVAL_", "DATABASE_URL", "OTEL_")
    kept = {
        k: v for k, v in users.items() if not k.upper().startswith(theirs) or k in _SHAPE_A_MAIL
    }
    return kept | {
        "HAP_DATA_DIR": str(folder / "data"),
        "HAP_PROFILES_DIR": str(folder / "profiles"),
        "HAP_MAX_REQUEST_BYTES": str(LARGEST_PACKAGE),
        # No person clears the proposals, and the report needs every refused call.
        "HAP_MAX_OPEN_PROPOSALS": _NEVER_REACHED,
        "HAP_REFUSED_CALLS_PER_DAY": _NEVER_REACHED,
        "HAP_REFUSED_BYTES_PER_DAY": _NEVER_REACHED,
        "no_proxy": "*",  # a company's proxy cannot reach this machine's loopback
    }


def others_environment(users: Mapping[str, str]) -> dict[str, str]:
    """For the agent. It keeps the user's variables, but for those that lead to the real gateway."""
    ours = {*SETTING_NAMES, *KNOWN, *_OTHER_SETTINGS}
    kept = {name: value for name, value in users.items() if name.upper() not in ours}
    direct = kept.get("no_proxy") or kept.get("NO_PROXY")
    direct = direct if direct == "*" else ",".join(filter(None, [direct, "127.0.0.1"]))
    return kept | {"no_proxy": direct, "NO_PROXY": direct}


def copy_catalog(users: Catalog, folder: Path) -> None:
    """The user's profiles, and the mailbox's manifest. No other connector is reached in a trial."""
    folder.mkdir()
    for number, path in enumerate(users.profile_files.values()):
        shutil.copyfile(path, folder / f"{number}.profile.json")
    shipped = read_document(SHIPPED / "email.manifest.json")
    manifest = read_document(users.manifest_files[FIRST]) | {"mcp": shipped["mcp"]}
    manifest["tools"][LOAD] = shipped["tools"][LOAD]
    (folder / "email.manifest.json").write_text(json.dumps(manifest), encoding="utf-8")


def set_up(
    tx: Transaction, document: Any, users: Catalog, catalog: Catalog, agent_name: str | None
) -> Cast:
    """Makes all that the mandate file names, and signs it."""
    file, problems = parse_what_is_sound(MandateFile, document, STAND_INS)
    if problems:
        raise Invalid(problems)
    # A connector with no manifest of its own can only be an added mailbox.
    others = {id.lower() for id in users.manifests} - {FIRST}
    named = [FIRST if id.lower() == FIRST else id for id in file.connectors or [FIRST]]
    mailboxes = list(dict.fromkeys(id for id in named if id.lower() not in others))
    if not mailboxes:
        message = "The mandate's `connectors` name no mailbox. A trial needs one, such as email."
        raise Refusal(Code.INVALID_INPUT, message, "connectors")
    for name in mailboxes:
        if name != FIRST:
            add_mailbox(tx, catalog, name, Changes())
    catalog = catalog.with_mailboxes(current_mailboxes(tx), "127.0.0.1")
    reachable = [id for id in file.rules.thread_key_connectors if id in mailboxes]
    rules = file.rules.model_dump(mode="json") | {"thread_key_connectors": reachable}
    terms = file.model_dump(mode="json", by_alias=True, exclude_unset=True)
    draft = parse_draft(terms | {"connectors": mailboxes, "rules": rules}, catalog)

    _add_people(tx, file)
    apply_mandate(tx, draft, user_named(tx, _OWNER))
    agents = {handle(each.name): each for each in all_agents(tx)}
    if (agent := agents.get(handle(agent_name or file.agents[0]))) is None:
        advice = nearest(agent_name or "", file.agents)
        message = f"The mandate has no agent {quote(agent_name)}. {advice}"
        raise Refusal(Code.INVALID_INPUT, message, "--agent")
    loader = add_agent(tx, f"{_LOADER}-{agent.id[-6:]}")
    loading: Json = read_document(SHIPPED / "setup.mandate.json")
    loading |= {"name": loader.name, "agents": [loader.name], "connectors": mailboxes[:1]}
    apply_mandate(tx, parse_draft(loading, catalog), user_named(tx, _OWNER))
    left_out = ", ".join(id for id in named if id.lower() in others)
    warning = f"The agent did not have {left_out}: a trial reaches only simulated mailboxes."
    return Cast(agent, loader, mailboxes[0], draft, [warning] if left_out else [])


def _add_people(tx: Transaction, file: MandateFile) -> None:
    names = _OWNER, *file.approvers, *file.above_cap_approvers
    for name in {handle(each): each for each in names}.values():
        add_user(tx, name)
    for name in {handle(each): each for each in file.agents}.values():
        add_agent(tx, name)
    if file.team:
        team = teams.create_team(tx, file.team)
        for user in current_users(tx):
            teams.join(tx, team, user, lead=user.name == _OWNER)
