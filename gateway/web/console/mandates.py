"""Mandates: the form, the mandate in plain words, the signature, the list, and revoking one."""

import re
import secrets
from typing import Any
from urllib.parse import urlencode

from starlette.datastructures import FormData
from starlette.responses import Response

from gateway.admin.mandates import (
    parties_of,
    preview_mandate,
    require_not_ended,
    revoke_mandate,
    sign_and_tell,
    terms_to_renew,
    versions_so_far,
)
from gateway.admin.permissions import (
    call_in_sight,
    mandate_in_sight,
    mandates_in_sight,
    may_give_over,
    may_know_agents,
    may_renew,
)
from gateway.admin.summaries import (
    counted_with,
    defeats_of,
    mandate_summary,
    still_allowed,
    why_suspended,
)
from gateway.admin.track_record import FATES, track_record
from gateway.catalog.catalog import Catalog
from gateway.catalog.manifests import Manifest
from gateway.errors import Code, Invalid, Refusal
from gateway.hap.canonical import json_hash
from gateway.hap.profiles import Profile
from gateway.hap.scope import takes_a_pattern
from gateway.hap.windows import DAY
from gateway.identity.agents import Status, agent_by_id, all_agents
from gateway.identity.teams import all_teams
from gateway.identity.users import User, all_users, current_users
from gateway.mandates.drafts import Draft, parse_draft
from gateway.mandates.signed import Mandate, allowances, undecidable_above_a_cap
from gateway.mandates.words import connector_name
from gateway.replay.replayer import ChangedCall
from gateway.replay.report import replay
from gateway.store.calls.history import start_of_latest
from gateway.store.database import Transaction
from gateway.web.console import mandate_form
from gateway.web.console.pages import Keeping, Pages, Visit

pages = Pages()

# A replay walks every agent's calls, since they share counts and messages.
_WALKED_AT_ONCE = 500
_AT_ONCE, _ON_REQUEST = (100, 10), (20_000, 500)
"""How many calls are judged, and how many messages looked up for them."""
_FINDINGS_SHOWN, _ENDED_SHOWN = 25, 20
_NOT_TERMS = ("csrf", "step", "switch", "profile_hash", "covers", "versions")


def _typed(visit: Visit) -> Keeping:
    """Each form has a key in its address, so that the browser's Back finds what was typed there."""
    key = (visit.field("form") or visit.query("form"))[:64]
    return Keeping(f"/mandates/new?{urlencode({'form': key})}", key and f"mandate {key}")


async def _as_it_was_left(visit: Visit) -> Response | None:
    """None for a form that has its key, and nothing typed yet."""
    if not visit.query("form"):
        keyed = visit.request.url.include_query_params(form=secrets.token_urlsafe(9))
        return visit.redirect(f"{keyed.path}?{keyed.query}")
    fields = await visit.typed(_typed(visit))
    return await _form(visit, _profile_of(visit, fields), fields) if fields else None


def _profile_of(visit: Visit, fields: FormData) -> Profile:
    return visit.app.catalog.current.profile(str(fields.get("profile", "")))


@pages.get("/mandates/new")  # before /mandates/{id}, which would take it
async def new(visit: Visit) -> Response:
    if response := await _as_it_was_left(visit):
        return response
    catalog = visit.app.catalog.current
    profile = catalog.profile(visit.query("profile") or _profiles(catalog)[0].id)
    agents = visit.request.query_params.getlist("agent")

    def blank(tx: Transaction) -> FormData:
        """It starts from the team that was asked for, or from the agent's."""
        teams, names = all_teams(tx), {each.name: each.id for each in all_agents(tx)}
        of_agents = (teams.of_agent.get(names.get(name, "")) for name in agents)
        led = teams.led_by(visit.user)
        wanted = (teams.by_id.get(visit.query("team")), *of_agents, *(() if led[1:] else led))
        team = next((each for each in wanted if each in led), None)
        offered = [each.id for each in _connectors(tx, visit.user, catalog, profile)]
        theirs = [id for id in offered if team and id in team.connectors] or offered
        return mandate_form.blank_fields(
            profile,
            agents,
            answers=_answers(catalog, profile),
            connectors=() if theirs[1:] else theirs,
            team=team.name if team else "",
        )

    return await _form(visit, profile, await visit.read(blank))


@pages.get("/mandates/review")
async def review(visit: Visit) -> Response:
    if (fields := await visit.typed(_typed(visit))) is None:
        message = "That form was signed already, or is over a day old. Start from Mandates."
        raise Refusal(Code.NOT_FOUND, message, "form")
    step = "replay" if visit.query("thorough") else "review"
    return await _step(visit, _profile_of(visit, fields), fields, step)


@pages.get("/mandates/{id}/replace")
async def replace(visit: Visit) -> Response:
    return await _as_it_was_left(visit) or await _form(visit, *await _again(visit))


@pages.get("/mandates/{id}/renew")
async def renew(visit: Visit) -> Response:
    return await _step(visit, *await _again(visit), "review")


@pages.post("/mandates/new", keeps=_typed)
async def submit(visit: Visit) -> Response:
    """Each step but the signature leads to a page with an address, to which Back can return."""
    fields, step, typed = visit.form, visit.field("step"), _typed(visit)
    if other := visit.field("switch"):
        fields, step = (
            mandate_form.under(visit.app.catalog.current.profile(other), fields),
            "change",
        )
    if step == "sign" or not typed.name:
        return await _step(visit, _profile_of(visit, fields), fields, step)
    await visit.keep_typed(typed, fields)
    path = typed.path if step == "change" else typed.path.replace("/new", "/review", 1)
    return visit.redirect(path + "&thorough=1#replay" * (step == "replay"))


async def _step(visit: Visit, profile: Profile, fields: FormData, step: str) -> Response:
    """The page of plain words carries the form's fields, so that what is signed is what it said."""
    if step == "change":
        return await _form(visit, profile, fields)
    catalog = visit.app.catalog.current
    try:
        await visit.read(lambda tx: _require_the_latest(tx, visit.user, fields))
        draft = _draft(fields, profile, catalog)
        if step != "sign":
            return await _review(visit, draft, fields, thorough=step == "replay")
        if visit.field("profile_hash") != draft.profile.hash:
            message = "The profile changed while you were reading. Review the mandate again."
            raise Refusal(Code.PROFILE_HASH_MISMATCH, message, "profile")
        if visit.field("covers") not in ("", _covered(draft)):
            message = "The connectors changed while you were reading. Review the mandate again."
            raise Refusal(Code.PROPOSAL_MISMATCH, message, "connectors")
        mandate, fate = await visit.write(lambda tx: _sign(tx, visit, draft, catalog))
    except Refusal as refusal:
        return await _form(visit, profile, fields, refusal)
    await visit.forget_typed(_typed(visit))
    notice = f"Signed. It is in force from the next call. {fate}".strip()
    return visit.redirect(f"/mandates/{mandate.id}", notice)


def _sign(tx: Transaction, visit: Visit, draft: Draft, catalog: Catalog) -> tuple[Mandate, str]:
    _require_the_latest(tx, visit.user, visit.form)
    if visit.field("versions") not in ("", versions_so_far(tx, draft, visit.user)):
        message = (
            f"Nothing was signed: {draft.file.name} was signed, replaced or revoked "
            "since you read this one. Look at Mandates, and review this again if you still want it."
        )
        raise Refusal(Code.PROPOSAL_MISMATCH, message, "name")
    return sign_and_tell(tx, draft, visit.user, catalog, visit.app.settings)


def _require_the_latest(tx: Transaction, user: User, fields: FormData) -> None:
    """Where the form was filled in from a mandate."""
    for mandate in mandates_in_sight(tx, user) if "replacing" in fields else ():
        if mandate.id == fields["replacing"]:
            require_not_ended(mandate)


def _draft(fields: FormData, profile: Profile, catalog: Catalog) -> Draft:
    own = list(mandate_form.own_problems(fields, profile))
    try:
        draft = parse_draft(_document(fields, profile, catalog), catalog)
    except Invalid as error:
        said = {problem.path for problem in own}
        raise Invalid([*own, *(p for p in error.problems if p.path not in said)]) from None
    if own:
        raise Invalid(own)
    return draft


def _document(fields: FormData, profile: Profile, catalog: Catalog) -> dict[str, Any]:
    """Ticking every connector is the same as a file that names none."""
    document = mandate_form.document_of(fields, profile)
    if set(document.get("connectors", ())) == {each.id for each in catalog.manifests_of(profile)}:
        document.pop("connectors", None)
    return document


def _covered(draft: Draft) -> str:
    return json_hash(dict(draft.connectors or {}))


def _connectors(tx: Transaction, user: User, catalog: Catalog, profile: Profile) -> list[Manifest]:
    """Those over which the user may give a mandate."""
    team_of = all_teams(tx).of_connector
    return [m for m in catalog.coverable_by(profile) if may_give_over(user, team_of.get(m.id))]


async def _form(
    visit: Visit, profile: Profile, fields: FormData, error: Refusal | None = None
) -> Response:
    catalog, user, listings = visit.app.catalog.current, visit.user, visit.app.connectors.listings

    def choices(tx: Transaction) -> dict[str, Any]:
        teams = all_teams(tx)
        present = [agent for agent in all_agents(tx) if agent.status is not Status.REVOKED]
        offered = _connectors(tx, user, catalog, profile)
        return {
            "agents": [a.name for a in present if may_give_over(user, teams.of_agent.get(a.id))],
            "users": [each.name for each in current_users(tx)],
            "teams": [team.name for team in teams.led_by(user)],
            "connectors": {each.id: connector_name(each, listings) for each in offered},
            "sources": [f"{each.id}:{kind}" for each in offered for kind in each.document_kinds],
            "has_connectors": bool(catalog.manifests_of(profile)),
        }

    return await visit.render(
        "mandate_form.html",
        error=error,
        problems=mandate_form.problems_by_field(error, profile),
        form_key=_key(visit, fields),
        label_of=mandate_form.label_of,
        fields=fields,
        profile=profile,
        profiles=_profiles(catalog),
        answers=_answers(catalog, profile),
        cappable=mandate_form.cappable(profile),
        takes_a_pattern=takes_a_pattern,
        units=mandate_form.UNITS,
        **await visit.read(choices),
    )


async def _review(visit: Visit, draft: Draft, fields: FormData, *, thorough: bool) -> Response:
    app, user = visit.app, visit.user
    catalog = app.catalog.current

    def load(tx: Transaction) -> dict[str, Any]:
        return {
            "words": preview_mandate(tx, draft, user, catalog),
            "versions": versions_so_far(tx, draft, user),
            "may_replay": may_know_agents(tx, user, parties_of(tx, draft, user).agents),
        }

    shown = await visit.read(load)
    terms = (
        pair for pair in fields.multi_items() if pair[0] not in (*_NOT_TERMS, "profile", "form")
    )
    others = (
        p
        for p in _profiles(catalog)
        if p.name == draft.profile.name and _is_later(p, draft.profile)
    )
    return await visit.render(
        "mandate_review.html",
        draft=draft,
        covers=_covered(draft),
        fields=[*terms, ("form", _key(visit, fields))],
        later_profiles=list(others),
        **shown,
        **(await _replayed(visit, draft, thorough=thorough) if shown["may_replay"] else {}),
    )


def _key(visit: Visit, fields: FormData) -> str:
    return str(fields.get("form") or visit.query("form") or secrets.token_urlsafe(9))


def _is_later(profile: Profile, than: Profile) -> bool:
    numbers = (
        [int(n) for n in re.findall(r"\d+", p.id.rpartition("@")[2])] for p in (profile, than)
    )
    return next(numbers) > next(numbers)


async def _replayed(visit: Visit, draft: Draft, *, thorough: bool) -> dict[str, Any]:
    app, user = visit.app, visit.user
    calls, look_ups = _ON_REQUEST if thorough else _AT_ONCE
    since = await app.database.read_async(lambda tx: None if thorough else _recently(tx))
    report = await replay(
        app.database,
        app.tools,
        draft,
        user,
        since=since,
        max_calls=calls,
        max_look_ups=look_ups,
        details_seconds=app.settings.details_seconds,
    )

    def in_sight(tx: Transaction, finding: ChangedCall) -> bool:
        """An agent's past calls may have run under other people's mandates."""
        try:
            return bool(call_in_sight(tx, user, finding.call_id))
        except Refusal:
            return False

    latest = [*report.unjudged, *report.changed][::-1][:_FINDINGS_SHOWN]
    return {
        "report": report,
        "findings": await visit.read(lambda tx: [f for f in latest if in_sight(tx, f)]),
        "more": not thorough and (since or report.unjudged or report.calls >= calls),
    }


def _recently(tx: Transaction) -> float | None:
    """None where the usual 30 days hold few enough calls."""
    start = start_of_latest(tx, _WALKED_AT_ONCE)
    return start if start and start > tx.now - 30 * DAY else None


async def _again(visit: Visit) -> tuple[Profile, FormData]:
    """A mandate's terms as a form."""
    catalog = visit.app.catalog.current
    terms = await visit.read(lambda tx: terms_to_renew(tx, visit.id, visit.user, catalog))
    # Where the profile's version was raised, the new one is meant.
    same = [p for p in catalog.profiles.values() if p.name == terms.profile.name]
    profile = catalog.profiles.get(terms.profile.id) or (
        same[-1] if same else catalog.profile(terms.profile.id)
    )
    fields = mandate_form.fields_of(terms.file, profile, terms.bounds, terms.scope)
    fields = FormData([*fields.multi_items(), ("replacing", visit.id)])
    return profile, fields


def _profiles(catalog: Catalog) -> list[Profile]:
    """Those that some connector works under, if any does."""
    profiles = list(catalog.profiles.values())
    return [profile for profile in profiles if catalog.manifests_of(profile)] or profiles


def _answers(catalog: Catalog, profile: Profile) -> bool:
    rules = (rule for m in catalog.manifests_of(profile) for rule in m.tools.values())
    return any(rule.answers and rule.permission != "deny" for rule in rules)


@pages.get("/mandates")
async def mandates(visit: Visit) -> Response:
    def load(tx: Transaction) -> dict[str, Any]:
        found = mandates_in_sight(tx, visit.user)
        ended = [mandate for mandate in found if mandate.revoked_at]
        ended.sort(key=lambda mandate: mandate.revoked_at or 0, reverse=True)
        return {
            "standing": [_summary(tx, visit, m) for m in reversed(found) if not m.revoked_at],
            "ended": [_summary(tx, visit, mandate) for mandate in ended[:_ENDED_SHOWN]],
        }

    return await visit.render("mandates.html", **await visit.read(load))


@pages.get("/mandates/{id}")
async def one(visit: Visit) -> Response:
    def load(tx: Transaction) -> dict[str, Any]:
        mandate = mandate_in_sight(tx, visit.user, visit.id)
        words = mandate_summary(tx, mandate, visit.app.catalog.current)
        fared = track_record(tx, mandate)
        return {
            "held": _summary(tx, visit, mandate),
            "words": words,
            "fared": fared,
            "FATES": FATES,
        }

    return await visit.render("mandate.html", **await visit.read(load))


@pages.post("/mandates/{id}/revoke")
async def revoke(visit: Visit) -> Response:
    def work(tx: Transaction) -> str:
        revoke_mandate(tx, mandate := mandate_in_sight(tx, visit.user, visit.id), visit.user)
        return still_allowed(tx, mandate, visit.app.catalog.current)

    still = await visit.write(work)
    notice = f"Revoked. Its open proposals have expired. {still}".strip()
    return visit.redirect("/mandates", notice, "warn" if still else "good")


def _summary(tx: Transaction, visit: Visit, mandate: Mandate) -> dict[str, Any]:
    status, agents = mandate.status(tx.now), [agent_by_id(tx, id) for id in mandate.parties.agents]
    states = {agent.status for agent in agents}
    is_usable = status == "active" and states != {Status.REVOKED}
    return {
        "no_agent_works": Status.ACTIVE not in states and ("paused" if is_usable else "revoked"),
        "undecidable": status == "active" and undecidable_above_a_cap(tx, mandate),
        "counted_with": counted_with(tx, mandate) if is_usable else [],
        "mandate": mandate,
        "status": status,
        "may_renew": may_renew(visit.user, mandate),
        "why_suspended": why_suspended(tx, mandate),
        "defeats": defeats_of(tx, mandate, visit.app.catalog.current),
        "ending": mandate.about_to_expire(tx.now),
        "owner": all_users(tx)[mandate.parties.owner],
        "agents": agents,
        "allowances": list(allowances(tx, mandate)) if is_usable else [],
    }
