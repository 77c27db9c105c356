"""Bounds that govern several action types, under HAP's published profile for charges."""

import json
import random
import shutil

import pytest

from gateway.audit.verifying import Broken
from gateway.authority import tickets
from gateway.authority.grants import stored_grant
from gateway.diagnostics.check import check_files
from gateway.errors import Refusal
from gateway.hap.tickets import TicketRequest
from gateway.mandates.drafts import parse_draft
from gateway.mandates.words import plain_words
from gateway.replay.report import replay
from tests.approvals.desk import DAY, HOUR
from tests.approvals.servers import Server
from tests.catalog.documents import saved
from tests.stack import mandate_file

ACTIONS = {"charge": "charge", "subscribe": "subscribe", "unmapped": "charge"}
LIMITS = {
    "amount_max": 100,
    "amount_daily_max": 100,
    "amount_monthly_max": 10_000,
    "transaction_count_daily_max": 50,
}
TERMS = {"profile": "charge@0.5", "scope": {"currency": "EUR", "action_type": "charge,subscribe"}}


class Till(Server):
    def answer(self, request):
        message = request.json
        schema = {"type": "object", "properties": {"amount": {}, "order": {}}}
        result = {
            "initialize": {"protocolVersion": "2025-06-18"},
            "tools/list": {"tools": [{"name": name, "inputSchema": schema} for name in ACTIONS]},
            "tools/call": {"content": []},
        }
        return {"id": message.get("id"), "result": result.get(message["method"], {})}


@pytest.fixture
def shop(desk, shared):
    folder = desk.folder / "profiles"
    shutil.copy(shared / "data/hap/profiles/charge/0.5.profile.json", folder)
    tools = {
        name: {
            "category": "write",
            "staticExecution": {"action_type": action, "currency": "EUR"},
            "executionMapping": {} if name == "unmapped" else {"amount": "amount"},
        }
        for name, action in ACTIONS.items()
    }
    with Till() as till:
        manifest = {"id": "till", "profile": "charge", "prefix": "", "tools": tools}
        saved(folder / "till.manifest.json", manifest | {"mcp": {"url": till.url}})
        desk.remap()
        orders = iter(range(10_000))
        desk.pay = lambda tool, amount: desk.call(tool, {"amount": amount, "order": next(orders)})
        yield desk


def test_a_sum_counts_all_the_action_types_that_it_governs(shop):
    shop.give(**TERMS, bounds=LIMITS)
    assert shop.pay("charge", 100).status == "ok"
    said = shop.pay("subscribe", 100).json
    assert (said["code"], said["field"]) == ("CUMULATIVE_LIMIT_EXCEEDED", "amount_daily_max")
    [mandate] = shop.call("my_mandates", {}).json["mandates"]
    assert mandate["left"]["amount_daily_max"] == 0

    shop.now += DAY + 1
    assert [shop.pay(tool, 50).status for tool in ("subscribe", "charge")] == ["ok", "ok"]
    # A ticket still reports its own bucket, as the wire format says.
    assert shop.tickets()[-1]["cumulativeState"]["daily"] == {"amount": 50, "count": 1}


def test_any_mix_gets_exactly_what_fits_and_verifies_and_replays(shop):
    limits, chance, taken = LIMITS | {"transaction_count_daily_max": 5}, random.Random(1), []
    shop.give(**TERMS, bounds=limits)
    for _ in range(60):
        shop.now += chance.choice([0, 0, HOUR, 9 * HOUR])
        amount = chance.randint(0, 45)
        today = [each for at, each in taken if at >= shop.now - DAY]
        fits = sum(today) + amount <= 100 and len(today) < 5
        assert (shop.pay(chance.choice(["charge", "subscribe"]), amount).status == "ok") == fits
        taken += [(shop.now, amount)] * fits
    assert 10 < len(taken) < 50
    shop.verified()

    draft = parse_draft(mandate_file(["bot"], limits, **TERMS), shop.app.catalog.current)
    report = shop.run(replay(shop.database, shop.app.tools, draft))
    assert (report.calls, list(report.changed), list(report.unjudged)) == (60, [], [])


def test_a_cap_counts_them_together_too(shop):
    caps = {"above_cap_caps": {"amount_daily_max": 60}, "above_cap_approvers": ["cap"]}
    shop.give(**TERMS, bounds=LIMITS, commitment_mode="review_above_cap", **caps)
    assert [shop.pay(tool, 40).status for tool in ("charge", "subscribe")] == ["ok", "pending"]


def test_a_clock_that_is_set_back_leaves_a_log_that_verifies(shop):
    shop.give(**TERMS, bounds=LIMITS)
    for tool, step in (("subscribe", 0), ("charge", 200), ("subscribe", -100), ("charge", 0)):
        shop.now += step
        assert shop.pay(tool, 25).status == "ok"
    shop.verified()


def test_a_tool_that_maps_no_amount_is_refused_and_check_says_so(shop):
    shop.give(**TERMS, bounds=LIMITS)
    said = shop.pay("unmapped", 5000).json
    assert (said["code"], said["field"]) == ("BOUND_EXCEEDED", "amount_max")
    assert "manifest maps no amount" in said["message"] and shop.tickets() == []
    found = check_files([shop.folder / "profiles"], None).findings
    assert ("tools.unmapped.executionMapping", "missing:amount") in {
        (f.path, f.code) for f in found
    }


def test_a_limit_for_one_call_refuses_its_unmapped_value_and_says_whom_it_misses(shop):
    file = shop.folder / "profiles/0.5.profile.json"
    profile = json.loads(file.read_bytes())
    for name in ("amount_daily_max", "amount_monthly_max"):
        del profile["boundsSchema"]["fields"][name]
        profile["boundsSchema"]["keyOrder"].remove(name)
    saved(file, profile)
    shop.remap()
    terms = TERMS | {"bounds": {"amount_max": 100, "transaction_count_daily_max": 50}}
    shop.give(**terms)

    assert shop.pay("unmapped", 5000).json["field"] == "amount_max"
    assert shop.call("unmapped", {"order": 1}).status == "ok"
    found = check_files([shop.folder / "profiles"], None).findings
    assert [f.path for f in found if f.code == "unlimited:amount"] == [
        "tools.unmapped.executionMapping"
    ]
    catalog = shop.app.catalog.current
    shown = plain_words(parse_draft(mandate_file(["bot"], **terms), catalog), catalog, "olga")
    assert ("Not limited by amount_max", "unmapped: no amount is given", True) in shown


def issued(shop, mandate_id, action_type, **context):
    """Straight from the authority, with no policy before it."""
    with shop.database.write() as tx:
        bounds_hash = stored_grant(tx, mandate_id).grant.bounds_hash
        request = TicketRequest(mandate_id, bounds_hash, action_type, action_type, context)
        return tickets.issue(tx, request, "a-call")


def test_the_authority_makes_both_checks_itself(shop):
    mandate_id = shop.give(**TERMS, bounds=LIMITS)
    issued(shop, mandate_id, "charge", amount=100)
    for context in ({"amount": 1}, {}):
        with pytest.raises(Refusal):
            issued(shop, mandate_id, "subscribe", **context)


@pytest.mark.parametrize("claims_todays_checks", [False, True])
def test_verify_holds_each_ticket_to_the_checks_of_its_time(shop, claims_todays_checks):
    mandate_id = shop.give(**TERMS, bounds=LIMITS)
    issued(shop, mandate_id, "charge", amount=100)
    with shop.database.write() as tx:  # as the first release did it: each action type apart
        stored = stored_grant(tx, mandate_id)
        grant, context = stored.grant, {"amount": 100}
        bucket = tickets.ticket_bucket(tx, stored.user_id, grant.profile.id, "subscribe")
        request = TicketRequest(grant.id, grant.bounds_hash, "subscribe", "subscribe", context)
        consumed = tickets.consumption(grant.profile, context)
        usage, signer = bucket.usage_with(consumed), tickets.keys.signer(tx)
        ticket = tickets.sign_ticket(
            grant, request, usage, signer, ticket_id="old", user_id=stored.user_id, now=bucket.now
        )
        bucket.add(consumed, id="old", call_id="its-call", signed=json.dumps(ticket))
        claim = {"counted_with": ["charge"]} if claims_todays_checks else {}
        tx.record("ticket", ticket_id="old", call_id="its-call", **claim)

    if claims_todays_checks:
        with pytest.raises(Broken, match="amount_daily_max is 100"):
            shop.verified()
    else:
        assert [entry["kind"] for entry in shop.verified()].count("ticket") == 2
