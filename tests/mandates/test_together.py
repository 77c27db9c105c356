"""What an agent may do under all of its mandates, and what a signer is told of that."""

import json
from itertools import permutations

import pytest

from gateway.admin.mandates import preview_mandate, unchanged_mandate
from gateway.admin.summaries import agent_summary
from gateway.catalog.catalog import load_catalog
from gateway.identity.agents import agent_named
from gateway.mandates.drafts import parse_draft
from gateway.mandates.together import Held, powers
from tests.conftest import ROOT
from tests.stack import mandate_file

REVIEW = {"commitment_mode": "review"}
ANYONE = {"scope": None, "unrestricted_scope": True}


def most(count):
    return {"bounds": {"send_daily_max": count}}


def preview(desk, **terms):
    catalog = desk.app.catalog.current
    with desk.database.view() as tx:
        draft = parse_draft(mandate_file(["bot"], **terms), catalog)
        return {
            line.label: line for line in preview_mandate(tx, draft, desk.users["olga"], catalog)
        }


def test_counts_that_are_shared_allow_the_most_and_those_of_others_add_up(desk):
    desk.give(**most(50))
    desk.give(name="more", **most(70))
    desk.give(owner="ali", rules={"reply_only": True}, scope=None, **most(5))
    desk.give(owner="cap", **ANYONE, **REVIEW, **most(9999))

    with desk.database.view() as tx:
        [may, *defeats] = agent_summary(
            tx, agent_named(tx, "bot").id, None, desk.app.catalog.current
        )

    assert may.text.splitlines()[1:] == [
        "Read: what is up to 30 days old.",
        "Send, without a person: up to 75 in 24 hours, to whoever wrote in, or to example.com.",
        "Send, with a person's yes: up to 9,999 in 24 hours, to anyone.",
    ]
    assert defeats and all(line.warning for line in defeats)


def test_an_allowed_sender_is_not_shown_as_a_recipient():
    folder = ROOT / "examples/hosted-email"
    catalog = load_catalog(folder)
    draft = parse_draft(json.loads((folder / "outreach.mandate.json").read_text()), catalog)
    [(_, may, _)] = powers([Held(draft, "olga", "")], [catalog.manifests["hosted"]], {})
    assert "to example.com, example.org" in may and "support@" not in may


def test_a_tool_with_no_read_window_does_not_hide_the_window_of_the_mail(desk):
    desk.give(profile="hap-gateway/email@1.1")

    with desk.database.view() as tx:
        [may] = agent_summary(tx, agent_named(tx, "bot").id, None, desk.app.catalog.current)

    said = "Read: what is up to 30 days old, and whatever list_documents gives."
    assert said in may.text.splitlines()


@pytest.mark.parametrize(
    ("other", "own", "said"),
    [
        ({}, REVIEW, "changes go without a person"),
        (most(9999), most(5), "send_daily_max is 9999"),
        (ANYONE, {}, "allowed_domains is not limited"),
        ({}, {"rules": {"ask_if": "refund"}}, "asks a person less often"),
        ({}, {"rules": {"reply_only": True}}, "rules on replies"),
        (most(0), {"bounds": {"read_max_age_days": 7}}, "read_max_age_days is 30"),
    ],
)
def test_a_signer_is_told_when_another_mandate_defeats_a_tightening(desk, other, own, said):
    desk.give(owner="ali", name="wide", **other)
    as_a_stranger = preview(desk, **own)
    assert as_a_stranger["Also holds"].warning and "wide" not in str(as_a_stranger)
    desk.give()

    line = preview(desk, **own)["Defeated"]

    assert line.warning and "ali's mandate 'wide'" in line.text and said in line.text


@pytest.mark.parametrize("other", [most(5), REVIEW, most(0) | ANYONE, {"name": "support"}])
def test_a_narrower_mandate_or_the_one_that_is_replaced_defeats_nothing(desk, other):
    replaced = other.get("name")
    desk.give(**{"name": "other"} | other | (most(9999) if replaced else {}))

    lines = preview(desk)

    assert "Defeated" not in lines and "up to 1,000 in 24 hours" in lines["All together"].text


def test_a_teams_file_is_unchanged_whichever_lead_applies_it(desk):
    desk.team(leads=["olga", "ali"])
    capped = {"commitment_mode": "review_above_cap", "above_cap_caps": {"recipient_max": 1}}

    def unchanged(approvers):
        file = mandate_file(["bot"], team="support", above_cap_approvers=approvers, **capped)
        with desk.database.view() as tx:
            return unchanged_mandate(
                tx, parse_draft(file, desk.app.catalog.current), desk.users["ali"]
            )

    for signed, other in permutations([["cap"], ["olga", "ali", "cap"]]):
        desk.give(team="support", above_cap_approvers=signed, **capped)
        assert unchanged(signed) and not unchanged(other)


def test_a_mandate_in_git_is_signed_only_when_its_file_has_changed(new_stack):
    stack = new_stack()
    stack.user("olga"), stack.add_agent("a"), stack.add_agent("b")

    def apply(*options, agents=("a", "b"), **terms):
        (stack.folder / "m.json").write_text(json.dumps(mandate_file(list(agents), **terms)))
        return stack.json("mandate", "apply", "m.json", "--as", "olga", *options)

    assert apply("--dry-run", "--yes") == {"mandate_id": None, "changed": True, "changes": []}
    first = apply("--if-changed", "--yes")["mandate_id"]
    stack.json("mailbox", "add", "billing")
    same = {"mandate_id": first, "changed": False, "changes": []}
    assert apply("--if-changed", agents=["B", "a"], ttl="720h") == same
    changes = apply("--dry-run", "--if-changed", **most(5))["changes"]
    assert [(each["label"][:10], each["now"][:14]) for each in changes] == [
        ("Connectors", "email, billing"),
        ("Mails sent", "at most 5 in 2"),
    ]
    assert [each["mandate_id"] for each in stack.json("mandate", "list", "--all")] == [first]
    stack.json("team", "add", "billing")
    stack.json("team", "assign", "billing", "--connector", "billing")
    assert apply("--if-changed") == same
    stack.json("team", "release", "billing", "--connector", "billing")
    stack.json("agent", "revoke", "b"), stack.add_agent("b")
    assert apply("--if-changed", "--yes")["mandate_id"] != first
