"""A look at a whole installation, with the way to mend each thing that is wrong."""

import asyncio
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

import aiohttp
from sqlalchemy.exc import SQLAlchemyError

from gateway.admin.addresses import remembered_url
from gateway.admin.connectors import look_at
from gateway.admin.going_live import live_connectors, real_senders, senders_in_words
from gateway.admin.wake_ups import state_for
from gateway.authority import keys
from gateway.authority.keys import open_storage
from gateway.authority.tickets import buckets_ahead
from gateway.catalog.catalog import Catalog, LiveCatalog
from gateway.diagnostics import readiness
from gateway.diagnostics.leftovers import leftovers
from gateway.errors import Refusal
from gateway.gate.toolbox import Toolbox
from gateway.hap.windows import DAY
from gateway.identity.agents import Status, all_agents
from gateway.identity.oauth.clients import LOOPBACK
from gateway.identity.users import all_users, current_users
from gateway.mandates.signed import all_mandates, revoked_agents
from gateway.mandates.words import duration
from gateway.settings import Settings, require_usable_webhook
from gateway.store.batches import GroupCommit
from gateway.store.calls import records
from gateway.store.calls.call import State
from gateway.store.clock import SMALLEST_STEP
from gateway.store.database import Database, Transaction
from gateway.store.engines import describe_failure
from gateway.store.vault import KEY_FILE
from gateway.upstream.listings import Listing
from gateway.upstream.mailbox_processes import start_problems

_FRESH_SECONDS = 300
"""How far from its own time a ticket may be dated, for `email-mcp`."""
_UNTIL_THE_NEXT_LOOK = 3600
"""The console and the chat watch all the time. The doctor looks once, so it also looks ahead."""


class Diagnosis(NamedTuple):
    subject: str
    status: Literal["ok", "warning", "error"]
    message: str


async def examine(settings: Settings) -> list[Diagnosis]:
    findings = list(_settings(settings))
    try:
        catalog = LiveCatalog(settings.profiles_dir)
        findings.append(Diagnosis("files", "ok", "The profiles and manifests load."))
    except Refusal as error:
        return [*findings, Diagnosis("files", "error", error.message)]
    try:
        with closing(open_storage(settings)) as database:
            findings.append(await _database(settings, database))
            catalog.follow_mailboxes(database, settings.mailboxes_host)
            if catalog.problem:
                findings.append(Diagnosis("files", "error", catalog.problem))
            with database.view() as tx:
                findings += [*_keys(tx, settings), *_clock(tx), *_records(tx)]
                findings += _mandates(tx, catalog)
                findings += _wake_ups(tx, catalog.current)
                url = remembered_url(tx)
            findings += await _running_gateway(url) if url else []
            endpoints = {id: manifest.mcp for id, manifest in catalog.current.manifests.items()}
            listings = await look_at(database, settings, endpoints)
            findings += _connectors(Toolbox(catalog.current, listings), start_problems(settings))
            with database.view() as tx:
                findings += _live(tx, catalog.current, listings)
    except Refusal as error:
        findings.append(Diagnosis("database", "error", error.message))
    except SQLAlchemyError as error:
        message = f"{describe_failure(error)}. Check the database, and the space on its disk."
        findings.append(Diagnosis("database", "error", message))
    return findings


async def _database(settings: Settings, database: Database) -> Diagnosis:
    with closing(GroupCommit(database)) as commits:
        probing = asyncio.create_task(readiness.probe(settings, database, commits))
        try:
            await readiness.in_time(probing)
        except Refusal as error:
            await asyncio.wait([probing])
            return Diagnosis("database", "error", error.message)
    kind = "SQLite" if database.is_sqlite else "Postgres"
    return Diagnosis("database", "ok", f"{kind} can be written, with this key.")


async def _running_gateway(url: str) -> list[Diagnosis]:
    """One on this machine has connections of its own, which may fail while new ones work."""
    if urlsplit(url).hostname not in LOOPBACK:
        return []
    try:
        async with (
            aiohttp.ClientSession(
                timeout=aiohttp.ClientTimeout(2 * readiness.PROBE_SECONDS)
            ) as web,
            web.get(f"{url}/readyz") as answer,
        ):
            if answer.status != 503:
                return []
    except aiohttp.ClientError:
        return []  # none is running
    except TimeoutError:
        pass
    message = f"The gateway at {url} cannot take calls just now. Its log says why."
    return [Diagnosis("gateway", "error", message)]


def _clock(tx: Transaction) -> Iterator[Diagnosis]:
    if abs(apart := tx.now - time.time()) >= SMALLEST_STEP:
        message = (
            f"Postgres's clock is {duration(abs(apart))} {'ahead of' if apart > 0 else 'behind'} "
            "this machine's. Tickets are dated by it, and a connector refuses one that is not "
            "fresh. Set the clocks right."
        )
        yield Diagnosis("clock", "error" if abs(apart) > _FRESH_SECONDS else "warning", message)
    way_out = "Set it right. If it is right, `hap-gateway clock accept` has all go by it now."
    if (lead := tx.step.lead) < 0:
        message = (
            f"The clock has stepped back by {duration(-lead)}. For an hour, mandates expire as if "
            f"it had not. {way_out}"
        )
        stops_mail = any(tx.now < each.grant.expires_at <= tx.latest for each in all_mandates(tx))
        yield Diagnosis("clock", "error" if stops_mail else "warning", message)
    elif lead and tx.now < tx.step.at + DAY:
        message = (
            f"The clock has stepped forward by {duration(lead)}. Limits are counted as if it had "
            "not. If it is wrong, set it right."
        )
        yield Diagnosis("clock", "warning", message)
    elif buckets_ahead(tx):
        message = (
            f"Some calls are dated after now, and so count toward limits for longer. {way_out}"
        )
        yield Diagnosis("clock", "warning", message)


def _settings(settings: Settings) -> Iterator[Diagnosis]:
    url, sound = settings.public_url or "", True
    local = ("http://127.0.0.1", "http://localhost", "http://[::1]")
    if url.startswith("http://") and not url.startswith(local):
        sound = False
        message = (
            "HAP_PUBLIC_URL is not https, so keys travel in the clear. Put a TLS proxy in front."
        )
        yield Diagnosis("settings", "warning", message)
    try:
        require_usable_webhook(settings)
    except Refusal as error:
        sound = False
        yield Diagnosis("settings", "error", error.message)
    if settings.oidc_issuer and not settings.oidc_client_id:
        sound = False
        message = "HAP_OIDC_ISSUER is set, but HAP_OIDC_CLIENT_ID is not. Set it."
        yield Diagnosis("settings", "error", message)
    if sound:
        yield Diagnosis("settings", "ok", "They are valid.")


def _keys(tx: Transaction, settings: Settings) -> Iterator[Diagnosis]:
    secrets: list[Path] = [settings.data_dir / KEY_FILE, settings.connectors_file]
    secrets += [settings.mailboxes_file, settings.mailbox_secrets_file]
    for path in secrets:
        if path.exists() and path.is_relative_to(settings.data_dir) and path.stat().st_mode & 0o077:
            yield Diagnosis("keys", "error", f"Others can read {path}. Run `chmod 600` on it.")
    yield Diagnosis("keys", "ok", f"Tickets are signed by {keys.signer(tx).did}.")


def _records(tx: Transaction) -> Iterator[Diagnosis]:
    if tx.held:
        message = "Changes are held after a restore. See docs/guides/backup.md for how to resume."
        yield Diagnosis("calls", "warning", message)
    if unknown := len(records.summaries(tx, [State.UNKNOWN])):
        message = f"{unknown} have an unknown outcome. See `hap-gateway calls list --unknown`."
        yield Diagnosis("calls", "warning", message)
    if not any(user.admin for user in current_users(tx)):
        yield Diagnosis(
            "users", "warning", "There is no admin. Run `hap-gateway user add NAME --admin`."
        )


def _mandates(tx: Transaction, catalog: LiveCatalog) -> Iterator[Diagnosis]:
    mandates = all_mandates(tx)
    if not mandates:
        message = "There are none. Give one with `hap-gateway mandate apply FILE --as USER`."
        yield Diagnosis("mandates", "warning", message)
    for mandate in mandates:
        subject, grant = f"mandate {mandate.name}", mandate.grant
        left, renew = grant.expires_at - tx.now, "Apply it again, or renew it in the console."
        current = catalog.current.profiles.get(grant.profile.id)
        barred = mandate.parties.barred
        is_gone = [
            all_users(tx)[id].removed or id in barred for id in mandate.parties.cap_approvers
        ]
        if mandate.alteration:
            yield Diagnosis(subject, "error", mandate.alteration.message)
        elif left <= 0:
            yield Diagnosis(subject, "warning", f"It has expired. {renew}")
        elif why := mandate.why_suspended(all_users(tx)[mandate.parties.owner].name):
            message = f"It is suspended, since {why}. Have a lead sign it again, or revoke it."
            yield Diagnosis(subject, "warning", message)
        elif gone := revoked_agents(tx, mandate):
            message = (
                f"It names a revoked agent ({', '.join(gone)}). A new agent of that name does not "
                "hold it. Apply it again, or revoke it."
            )
            yield Diagnosis(subject, "warning", message)
        elif is_gone and all(is_gone):
            message = (
                "Its above_cap_approvers were all removed, or have left. Name others, and apply "
                "it again."
            )
            yield Diagnosis(subject, "warning", message)
        elif mandate.needs_every_cap_approver and any(is_gone):
            message = (
                "It needs the yes of all its above_cap_approvers, and one was removed or has "
                "left. Name others, and apply it again."
            )
            yield Diagnosis(subject, "warning", message)
        elif mandate.about_to_expire(tx.now) or left < _UNTIL_THE_NEXT_LOOK:
            yield Diagnosis(
                subject, "warning", f"It is about to expire, in {duration(left)}. {renew}"
            )
        elif current and current.hash != grant.profile.hash:
            message = "Its profile was edited after signing. Raise the version, and apply it again."
            yield Diagnosis(subject, "warning", message)
        else:
            yield Diagnosis(subject, "ok", f"It lasts another {duration(left)}.")


def _wake_ups(tx: Transaction, catalog: Catalog) -> Iterator[Diagnosis]:
    for agent in (each for each in all_agents(tx) if each.status is not Status.REVOKED):
        state, subject = state_for(tx, agent, None, catalog), f"wake-ups {agent.name}"
        for trouble in state.troubles:
            is_broken = trouble.kind in ("failing", "unlisted", "suspended")
            message = trouble.at_a_terminal(agent)
            yield Diagnosis(subject, "error" if is_broken else "warning", message)
        if state.address and not state.troubles:
            yield Diagnosis(subject, "ok", f"None is stuck. Waiting: {state.counts.waiting}.")


def _live(
    tx: Transaction, catalog: Catalog, listings: Mapping[str, Listing]
) -> Iterator[Diagnosis]:
    for id in live_connectors(catalog, listings):
        for line in senders_in_words(real_senders(tx, catalog, id)):
            yield Diagnosis(f"live {id}", "ok", line)
        for leftover in leftovers(tx, catalog, id):
            yield Diagnosis(f"trial {id}", "warning", leftover)


def _connectors(toolbox: Toolbox, cannot_start: Mapping[str, str]) -> Iterator[Diagnosis]:
    for listing in toolbox.listings.values():
        subject, added = f"connector {listing.id}", toolbox.catalog.mailboxes.get(listing.id)
        if listing.needs_sign_in:
            yield Diagnosis(subject, "error", f"Run `hap-gateway connector login {listing.id}`.")
        elif listing.outages:
            message = f"It answers, but a server behind it fails. {listing.problem}"
            if added:
                edit = f"hap-gateway mailbox edit {listing.id} --set NAME=VALUE"
                message += f" To change one of its settings, run `{edit}`."
            yield Diagnosis(subject, "error", message)
        elif listing.up:
            mode = {"live": " Its mail is real.", "simulation": " It is simulated."}
            yield Diagnosis(subject, "ok", f"It answers.{mode.get(listing.mode or '', '')}")
        elif added and added.instance in cannot_start:
            yield Diagnosis(subject, "error", f"It cannot start. {cannot_start[added.instance]}")
        else:
            way_out = "Start it (`hap-gateway up` starts the simulator), or correct its manifest."
            if added:
                way_out = "`hap-gateway up` runs it, and so does `hap-gateway mailbox run`."
            yield Diagnosis(subject, "error", f"It is down: {listing.problem}. {way_out}")
    for warning in toolbox.warnings():
        yield Diagnosis("tools", "warning", warning)
