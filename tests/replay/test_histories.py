"""`replay` over seeded histories that span days, held against what the gate itself decides."""

import json
import random
from contextlib import closing

import pytest

from gateway.store.calls.call import State
from gateway.upstream.listings import Listing
from tests.catalog.documents import PAYMENTS_MANIFEST, payments_mandate, payments_profile
from tests.replay.past import Past
from tests.stack import mandate_file

START, HOUR, DAY = 1_800_000_000.25, 3600, 86_400
GAPS = [0.001, 0.001, 0.4, 60, HOUR, 7 * HOUR, DAY]


def terms(dice, rules):
    domains = dice.choice([["a.example"], ["a.example", "b.example"]])
    bounds = {"send_daily_max": dice.randint(2, 8), "read_daily_max": dice.randint(1, 4)}
    scope = {"allowed_domains": domains}
    return mandate_file(["one", "two"], bounds, scope=scope, rules=rules, ttl="300d")


def some_call(dice, agents):
    if dice.random() < 0.3:
        return dice.choice(agents), "list_messages", {}
    mail = {
        "to": [dice.choice(["x@a.example", "x@a.example", "x@b.example"])],
        "subject": "Order",
        "body": dice.choice(["Hello", "Refund", "Thanks"]),
        "in_reply_to": f"m{dice.randrange(12)}",
    }
    return dice.choice(agents), "send_message", mail


@pytest.mark.parametrize("seed", range(4))
def test_an_unchanged_mandate_changes_nothing_wherever_the_period_starts(tmp_path, seed):
    dice, past = random.Random(seed), Past(tmp_path, START)
    rules = {"ask_if": ["refund"], "second_reply": ["ask", "refuse"][seed % 2]}
    document = terms(dice, rules)
    document["bounds"]["send_daily_max"] += 6
    past.give(document)
    past.give(terms(dice, {}) | {"name": "colleague", "agents": ["three"]})
    waiting, seen, times = [], set(), []
    for _ in range(120):
        past.now += dice.choice(GAPS[:-1])
        times.append(past.now)
        if waiting and dice.random() < 0.3:
            call_id = waiting.pop(dice.randrange(len(waiting)))
            seen.add(past.approve(call_id) if dice.random() < 0.7 else past.reject(call_id))
            continue
        batch = [some_call(dice, ["one", "two", "three"]) for _ in range(dice.randint(1, 3))]
        made = past.calls(*batch, fail=dice.random() < 0.15)
        waiting += [call.id for call in made if call.state is State.PENDING]
        waiting = waiting[-3:]
        seen |= {call.state for call in made}
    assert {State.REFUSED, State.REPEATED, State.PENDING, State.EXECUTED} <= seen

    with closing(past.database):
        for since in (0, *dice.sample(times[:100], 4)):
            report = past.replay(document, since=since)
            assert report.calls and (report.changed, report.unjudged) == ([], [])


@pytest.mark.parametrize("seed", range(5))
def test_replay_gives_the_decisions_that_the_gate_gives_under_the_draft(tmp_path, seed):
    dice = random.Random(seed)
    signed, draft = (terms(dice, {"second_reply": dice.choice(["allow", "refuse"])}) for _ in "12")
    script = [(dice.choice(GAPS), some_call(dice, ["one", "two"])) for _ in range(90)]

    def lived(name, document):
        past = Past(tmp_path / name, START)
        past.give(document)
        made = []
        for gap, call in script:
            past.now += gap / 3
            made += past.calls(call)
        return past, made

    past, before = lived("before", signed)
    other, after = lived("after", draft)
    with closing(past.database), closing(other.database):
        report = past.replay(draft, since=0)

    expected = [
        (was.id, would.decision)
        for was, would in zip(before, after, strict=True)
        # A repeat is the same mail again, and is listed only if it would be the one that goes.
        if would.decision not in (was.decision, None)
        and (was.decision or would.decision == "allow")
    ]
    assert expected and report.unjudged == []
    assert [(each.call_id, each.would) for each in report.changed] == expected


def test_a_cap_takes_the_latest_calls_and_counts_the_earlier_ones(tmp_path, database_url):
    past = Past(tmp_path, START, database_url=database_url)
    past.give(mandate_file(["one"]))
    for number in range(30):
        past.now += 0.3
        mails = [
            {"to": ["a@example.com"], "subject": "s", "body": f"{number} {n}"} for n in range(20)
        ]
        past.calls(*(("one", "send_message", mail) for mail in mails))
    draft = mandate_file(["one"], {"send_daily_max": 590})

    with closing(past.database):
        whole, capped = past.replay(draft), past.replay(draft, max_calls=40)

    assert (whole.calls, capped.calls, len(whole.changed)) == (600, 40, 10)
    assert capped.changed == whole.changed and capped.since > whole.since


def test_sums_are_replayed_exactly_and_start_again_with_the_month(tmp_path):
    (tmp_path / "p.profile.json").write_text(json.dumps(payments_profile()))
    (tmp_path / "p.manifest.json").write_text(json.dumps(PAYMENTS_MANIFEST))
    schema = {"type": "object", "properties": {"cents": {}, "currency": {}, "note": {}}}
    listing = Listing("pay", up=True, tools=({"name": "charge", "inputSchema": schema},))
    last_of_january = 1_801_436_400
    past = Past(tmp_path / "data", last_of_january, profiles=tmp_path, listing=listing)
    past.give(payments_mandate())
    made = []
    for number, (gap, cents) in enumerate([(1, 10), (1, 20), (1, 1), (2 * HOUR, 30), (1, 1)]):
        past.now += gap
        made += past.calls(
            ("till", "pay__charge", {"cents": cents, "currency": "EUR", "note": number})
        )
    draft = payments_mandate(amount_monthly_max=0.3)

    with closing(past.database):
        whole, later = past.replay(draft), past.replay(draft, since=last_of_january + 3)

    assert [each.call_id for each in whole.changed] == [made[2].id, made[4].id]
    assert later.changed == whole.changed
