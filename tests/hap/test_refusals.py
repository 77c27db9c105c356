"""Each situation of HAP's required refusals, brought about, and held to the published code."""

import json
from dataclasses import replace
from decimal import Decimal

import pytest

from gateway.catalog.catalog import Catalog
from gateway.catalog.manifests import parse_manifest
from gateway.errors import Code, Invalid, Refusal
from gateway.hap import canonical
from gateway.hap.mandates import MandateRequest, Mode, sign_mandate, verify_mandate
from gateway.hap.profiles import parse_profile
from gateway.hap.signatures import Signer
from gateway.hap.tickets import TicketRequest, authorize
from gateway.hap.windows import UNUSED, Totals, Window
from gateway.mandates.drafts import parse_draft
from tests.catalog.documents import payments_mandate, payments_profile, shipped
from tests.stack import mail

NOW, SIGNER = 1_800_000_000, Signer(bytes(32))
PROFILE = parse_profile(payments_profile())
BOUNDS = {"profile": PROFILE.id, "amount_max": 100, "amount_daily_max": 500}
ABOVE_CAP = {"mode": Mode.REVIEW_ABOVE_CAP, "caps": {"amount_max": 5}, "cap_approvers": ("did:x",)}

NOT_BUILT = {
    "groups": {"coverage-insufficient", "owner-not-approver"},
    "co-signing": {
        *("owner-signature-invalid", "cosigned-without-expires-at"),
        *("expires-at-beyond-profile-max", "nonce-reused"),
    },
    "a typed call cannot say it": {
        *("missing-idempotency-key", "retired-identifier", "expires-at-without-signature")
    },
}


def signed(profile=PROFILE, **changes):
    bounds_hash = canonical.bounds_hash(BOUNDS, PROFILE.bounds_order)
    request = MandateRequest(
        *(profile.id, profile.hash, BOUNDS, bounds_hash, canonical.scope_hash({}, ())),
        *({"intent": canonical.intent_hash("Take payments.")}, "did:owner", Mode.AUTOMATIC, 3600),
    )
    return sign_mandate(replace(request, **changes), profile, SIGNER, "m1", NOW)


def ask(terms=(), *, revoked=False, usage=UNUSED, now=NOW, **changes):
    grant = verify_mandate(signed(**dict(terms)), BOUNDS, PROFILE, [SIGNER.did])
    request = TicketRequest(grant.id, grant.bounds_hash, "pay", "charge", {"amount": 10})
    authorize(grant, revoked, replace(request, **changes), usage, now)


def profile_with(bound, **changes):
    document = payments_profile()
    field = document["boundsSchema"]["fields"][bound] | changes
    document["boundsSchema"]["fields"][bound] = {k: v for k, v in field.items() if v is not None}
    return parse_profile(document)


SPENT = UNUSED | {Window.DAILY: Totals(5, {"amount": Decimal("490.01")})}
CO_SIGNED = payments_profile() | {"ownerSignature": {"required": True, "minBinding": "webauthn"}}
SITUATIONS = {
    "no-action-type": lambda: ask(action_type="", context={"amount": 1000}),
    "unknown-bounds-hash": lambda: ask(bounds_hash="sha256:" + "0" * 64),
    "expired-mandate": lambda: ask(now=NOW + 3600),
    "revoked-mandate": lambda: ask(revoked=True),
    "over-per-transaction-bound": lambda: ask(context={"amount": 100.01}, usage=SPENT),
    "over-cumulative-bound": lambda: ask(usage=SPENT),
    "review-without-proposal": lambda: ask({"mode": Mode.REVIEW}),
    "above-cap": lambda: ask(ABOVE_CAP),
    "unknown-profile": lambda: parse_draft(payments_mandate(), Catalog({}, {}, {}, {})),
    "profile-hash-mismatch": lambda: signed(profile_hash="sha256:" + "0" * 64),
    "applies-to-unregistered": lambda: profile_with("count_weekly_max", appliesTo=["fly"]),
    "count-bound-without-applies-to": lambda: profile_with("count_weekly_max", appliesTo=None),
    "bound-without-bound-type": lambda: profile_with("amount_max", boundType=None),
    "applies-to-on-per-transaction": lambda: profile_with("amount_max", appliesTo=["charge"]),
    "bounds-hash-mismatch": lambda: signed(bounds=BOUNDS | {"amount_max": 101}),
    "missing-scope-hash": lambda: signed(scope_hash=""),
    "disclose-not-a-subset": lambda: signed(disclose_fields=("amount",)),
    "raw-newline-in-value": lambda: signed(bounds=BOUNDS | {"access": "full\n"}),
    "owner-signature-required": lambda: signed(parse_profile(CO_SIGNED)),
    "no-common-version": lambda: signed(supported_versions=("0.6",)),
    "bounds-hash-only": lambda: signed(bounds={}),
}


@pytest.fixture(scope="module")
def required(shared):
    table = json.loads((shared / "data/hap/vectors/required-refusals.json").read_bytes())
    rows = [*table["ticket_request_refusals"], *table["mandate_request_refusals"]]
    return {row["id"]: row["expected_error"] for row in rows}


def test_no_required_refusal_is_overlooked(required):
    accounted = {*SITUATIONS, "reused-idempotency-key"}.union(*NOT_BUILT.values())
    assert accounted == required.keys()


@pytest.mark.parametrize("situation", SITUATIONS)
def test_the_refusal_has_the_required_code(required, situation):
    with pytest.raises(Refusal) as refusal:
        SITUATIONS[situation]()
    assert refusal.value.code == required[situation]


def test_a_request_at_each_limit_passes_and_so_does_an_approved_one():
    ask(context={"amount": 100}, now=NOW + 3599)
    ask(context={"amount": 9.99}, usage=SPENT)
    ask(ABOVE_CAP, context={"amount": 5})
    ask({"mode": Mode.REVIEW}, proposal_id="p1")
    with pytest.raises(Refusal) as refusal:
        ask(ABOVE_CAP, proposal_id="p1", context={"amount": 101})
    assert refusal.value.code is Code.BOUND_EXCEEDED


def test_a_mandate_verifies_only_with_its_own_bounds_profile_and_issuer():
    mandate, trusted = signed(mode=Mode.REVIEW), [SIGNER.did]
    downgraded = mandate | {"payload": mandate["payload"] | {"commitment_mode": "automatic"}}
    edited = profile_with("amount_max", description="Edited.")
    for code, arguments in [
        (Code.INVALID_SIGNATURE, (downgraded, BOUNDS, PROFILE, trusted)),
        (Code.INVALID_SIGNATURE, (mandate, BOUNDS, PROFILE, [])),
        (Code.BOUNDS_HASH_MISMATCH, (mandate, BOUNDS | {"amount_max": 101}, PROFILE, trusted)),
        (Code.PROFILE_HASH_MISMATCH, (mandate, BOUNDS, edited, trusted)),
    ]:
        with pytest.raises(Refusal) as refusal:
            verify_mandate(*arguments)
        assert refusal.value.code is code


def test_a_read_that_nothing_governs_and_a_resource_scope_fail_closed():
    manifest = shipped("email.manifest.json")
    manifest["tools"]["list_messages"] = {"category": "read"}
    with pytest.raises(Invalid, match="nothing governs this read"):
        parse_manifest(manifest)
    document = payments_profile()
    document["scopeSchema"]["fields"]["regions"]["scopeKind"] = "resource"
    with pytest.raises(Invalid, match="restricts reads too"):
        signed(parse_profile(document))


def test_the_gateway_refuses_a_reused_key_an_unset_window_and_an_unlisted_tool(required, stack):
    agent, first = stack.agent(bounds={"read_max_age_days": None}), mail(idempotency_key="k")
    ticket_id = agent.send(**first).hap["ticket_id"]

    assert agent.send(**first).hap == {"ticket_id": ticket_id, "replayed": True}
    assert agent.send(idempotency_key="k").json["code"] == required["reused-idempotency-key"]
    assert agent.call("list_messages").json["code"] == "READ_WINDOW_UNSET"
    assert "error" in agent.request("tools/call", {"name": "delete_message"}).json()
