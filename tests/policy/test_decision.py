"""The policy's specification: what `decide` says of a call, in the order of its checks.

Each case starts from one ordinary situation, and names only what differs from it. The agent holds
one automatic mandate for example.com, has sent nothing, and answers a fresh message from Ana.
"""

import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from email_connector.tools import TOOLS
from gateway.catalog.catalog import load_catalog
from gateway.gate.arguments import parse_call
from gateway.gate.toolbox import Toolbox
from gateway.hap.content import content_hash
from gateway.hap.mandates import Grant
from gateway.hap.windows import DAY, Totals, Window
from gateway.identity.agents import Status, ThreadKey
from gateway.mandates.drafts import parse_draft
from gateway.mandates.signed import Mandate, Parties
from gateway.policy.decision import decide
from gateway.policy.snapshot import Snapshot, Stage
from gateway.store.calls.call import AnsweredMessage, Leak
from gateway.upstream.listings import Listing
from tests.conftest import ROOT
from tests.stack import mandate_file

NOW, CATALOG = 1_800_000_000, load_catalog(None)
TOOLBOX = Toolbox(CATALOG, {"email": Listing("email", up=True, tools=tuple(TOOLS))})
ANA, BEN, EVE = "ana@example.com", "ben@example.com", "eve@stranger.example"
REPLY = {"to": [ANA], "subject": "Your order", "body": "It ships today.", "in_reply_to": "m1"}
ITS_HASH = content_hash(CATALOG.profile("email@0.7").binding, REPLY)


def mandate(revoked_at=None, expires_at=NOW + DAY, profile_id=None, **terms):
    draft = parse_draft(mandate_file(["bot"], **terms), CATALOG)
    file, profile = draft.file, replace(draft.profile, id=profile_id or draft.profile.id)
    mode, caps = file.commitment_mode, file.above_cap_caps
    grant = Grant(file.name, profile, draft.bounds, "", mode, caps, 0, expires_at)
    return Mandate(
        grant, draft, Parties("olga", ("bot",), ("ali",), ("cap", "deputy")), {}, revoked_at
    )


def decision(tool="send_message", mail=(), rule=(), used=0, under=None, **differs):
    """`mail` changes the reply's arguments, `rule` the manifest, `under` the mandate's terms, and
    `used` is what the owner's bucket holds. The other keys change the tool or the snapshot."""
    found = TOOLBOX.find(tool)
    listed = {"definition": differs.pop("definition", found.definition)}
    found = replace(found, rule=found.rule.model_copy(update=dict(rule)), **listed)
    given = {k: v for k, v in (REPLY | dict(mail)).items() if v} if tool == "send_message" else {}
    call = parse_call(found, given, 1000)._replace(reachable=differs.pop("reachable", True))
    ordinary = Snapshot(
        Stage.ARRIVAL,
        NOW,
        [mandate(**under or {})],
        lambda _: dict.fromkeys(Window, Totals(used)),
        AnsweredMessage(ANA, NOW - DAY),
        max_open_proposals=100,
    )
    return decide(call, ordinary._replace(**differs))


def outcome(said):
    """The verdict, and for anything but a plain yes, the code and the field of its cause."""
    if said.verdict == "refuse":
        return f"refuse {said.refusal().code} {said.refusal().field or ''}".strip()
    asked = [f"{check.code} {check.name}" for check in said.checks if check.result == "ask"]
    return f"review {', '.join(asked)}" if said.verdict == "review" else said.verdict


def rules(**set):
    return {"under": {"rules": set}}


def bounds(**set):
    return {"under": {"bounds": set}}


READ = {"tool": "list_messages"}
DENIED = {"rule": {"permission": "deny"}}
UNREADABLE = {"mail": {"bcc": [BEN]}}
DUPLICATE = {"duplicate_of": "an-earlier-call"}
PAUSED, HELD = {"agent_status": Status.PAUSED}, {"held": True}
REPLY_ONLY = rules(reply_only=True)
NOT_LOOKED_UP = REPLY_ONLY | {"message": None}
REVOKED = {"under": {"revoked_at": NOW}}
ANSWERED = {"is_answered": lambda: True}
AT_THE_LIMIT = {"used": 1000}
REVIEW = {"under": {"commitment_mode": "review"}}
CAPS = {"above_cap_caps": {"send_daily_max": 5}, "above_cap_approvers": ["cap"]}
CAPPED = {"under": {"commitment_mode": "review_above_cap", **CAPS}}
ABOVE_THE_CAP = CAPPED | {"used": 5}
NEEDS_BOTH = ABOVE_THE_CAP | {"under": CAPPED["under"] | {"above_cap_approvals": "all"}}
RESTORED = {"sent_before_restore": {ITS_HASH: NOW - DAY + 1}}
NO_ROOM = {"open_proposals": lambda: 100}
EDIT, REOPENING, APPROVAL, RETRY, WHAT_IF = ({"stage": stage} for stage in list(Stage)[1:])
ELSEWHERE = mandate(name="elsewhere", scope={"allowed_domains": "other.example"})

KEY = ThreadKey("email", None, "m1", "t1", NOW + 900, None)
WOKEN = {"agent_id": "bot", "thread_key": KEY, "is_in_thread": True}
ONE_THREAD = rules(one_thread=True) | {"agent_id": "bot"}
LEAK = {"leaks": lambda _: [Leak("body", 1, "DE89 3704 0044 0532 0130 00", "account", 1, 1)]}
WATCHED, FORBIDDEN = rules(other_customers="ask") | LEAK, rules(other_customers="refuse") | LEAK

CASES = {
    "an ordinary reply goes": ({}, "allow"),
    "an ordinary read goes": (READ, "allow"),
    # 1. The tool.
    "a tool that the manifest denies": (DENIED, "refuse TOOL_DENIED name"),
    "a tool that drifted from its pin": ({"rule": {"pin": "sha256:0"}}, "refuse TOOL_CHANGED name"),
    "a tool whose schema is none": (
        {"definition": {"inputSchema": {"type": 1}}},
        "refuse TOOL_CHANGED name",
    ),
    "a tool that was never listed": ({"definition": None}, "refuse CONNECTOR_UNAVAILABLE"),
    # The key that the call came with.
    "a reply with the key of its thread": (ONE_THREAD | WOKEN, "allow"),
    "a standing key under one_thread": (ONE_THREAD, "refuse THREAD_KEY_REQUIRED Authorization"),
    "that key's repeat of an earlier call": (
        ONE_THREAD | DUPLICATE,
        "refuse THREAD_KEY_REQUIRED Authorization",
    ),
    "a standing key, whatever another mandate says": (
        {"agent_id": "bot", "mandates": [mandate(), mandate(rules={"one_thread": True})]},
        "refuse THREAD_KEY_REQUIRED Authorization",
    ),
    "the owner by hand under one_thread": (ONE_THREAD | {"agent_id": "olga"}, "allow"),
    "a proposal that is approved under one_thread": (ONE_THREAD | APPROVAL, "allow"),
    "a key whose mailbox was replaced": (
        WOKEN | {"thread_key": KEY._replace(target="another")},
        "refuse OUTSIDE_THREAD name",
    ),
    # 2. The arguments.
    "an argument that the tool lacks": (UNREADABLE, "refuse INVALID_ARGUMENTS bcc"),
    "a blocked argument": (
        {"rule": {"blocked_args": ("cc",)}, "mail": {"cc": [BEN]}},
        "refuse INVALID_ARGUMENTS cc",
    ),
    "a required argument left out": ({"mail": {"body": None}}, "refuse INVALID_ARGUMENTS body"),
    "two addresses in one item": ({"mail": {"to": [f"{ANA}, {BEN}"]}}, "refuse INVALID_ADDRESS to"),
    "the tool comes before its arguments": (DENIED | UNREADABLE, "refuse TOOL_DENIED name"),
    "a reply in another thread": (
        WOKEN | DUPLICATE | {"is_in_thread": False},
        "refuse OUTSIDE_THREAD in_reply_to",
    ),
    "a reply whose thread cannot be told": (
        WOKEN | {"is_in_thread": None},
        "refuse CONNECTOR_UNAVAILABLE",
    ),
    "a reply in the thread, to someone outside it": (
        WOKEN | {"mail": {"cc": [BEN]}},
        "refuse OUTSIDE_THREAD thread_key",
    ),
    # 3. Duplicates.
    "a duplicate gets the first answer": (DUPLICATE, "repeat"),
    "even from a paused agent, at its limit": (DUPLICATE | PAUSED | AT_THE_LIMIT, "repeat"),
    "even under a revoked mandate": (DUPLICATE | REVOKED, "repeat"),
    "but not of a denied tool": (DUPLICATE | DENIED, "refuse TOOL_DENIED name"),
    "an old key with other arguments": (
        DUPLICATE | {"key_reused": True},
        "refuse IDEMPOTENCY_MISMATCH idempotency_key",
    ),
    "an edit into a duplicate": (DUPLICATE | EDIT, "refuse IDEMPOTENCY_MISMATCH arguments"),
    "reopening a duplicate": (DUPLICATE | REOPENING, "refuse IDEMPOTENCY_MISMATCH arguments"),
    # 4. Pause and hold.
    "a paused agent": (PAUSED, "refuse AGENT_PAUSED"),
    "a paused agent cannot read either": (PAUSED | READ, "refuse AGENT_PAUSED"),
    "a change after a restore": (HELD, "refuse GATEWAY_HELD"),
    "a read after a restore": (HELD | READ, "allow"),
    "a pause comes before the mandate": (PAUSED | REVOKED, "refuse AGENT_PAUSED"),
    "people can still edit during a pause": (PAUSED | HELD | EDIT, "allow"),
    "people can still approve during a pause": (PAUSED | HELD | APPROVAL, "allow"),
    "no ticket is used again during a pause": (PAUSED | RETRY, "refuse AGENT_PAUSED"),
    "no ticket is used again after a restore": (HELD | RETRY, "refuse GATEWAY_HELD"),
    # 5. The look-up.
    "a message that is not looked up": (NOT_LOOKED_UP, "refuse CONNECTOR_UNAVAILABLE"),
    "a mailbox that is down": (
        NOT_LOOKED_UP | {"reachable": False},
        "refuse CONNECTOR_UNAVAILABLE",
    ),
    "nor is an edit judged without it": (NOT_LOOKED_UP | EDIT, "refuse CONNECTOR_UNAVAILABLE"),
    "nor a reopening": (NOT_LOOKED_UP | REOPENING, "refuse CONNECTOR_UNAVAILABLE"),
    "no rule needs the message": ({"message": None}, "allow"),
    # 6. The mandate: whether there is one, and whether it stands.
    "no mandate": ({"mandates": []}, "refuse MANDATE_NOT_FOUND mandate"),
    "a mandate for other work": (
        {"under": {"profile_id": "other/sales@1"}},
        "refuse MANDATE_NOT_FOUND mandate",
    ),
    "a revoked mandate": (REVOKED, "refuse MANDATE_REVOKED mandate"),
    "a mandate in its last second": ({"under": {"expires_at": NOW + 1}}, "allow"),
    "an expired mandate": ({"under": {"expires_at": NOW}}, "refuse MANDATE_EXPIRED mandate"),
    # Reads.
    "no access": (READ | bounds(read_access="none"), "refuse ACCESS_DENIED read_access"),
    "no read window": (
        READ | bounds(read_max_age_days=None),
        "refuse READ_WINDOW_UNSET read_max_age_days",
    ),
    "too many reads": (
        READ | bounds(read_daily_max=3) | {"used": 3},
        "refuse CUMULATIVE_LIMIT_EXCEEDED read_daily_max",
    ),
    # Bounds, scope and content.
    "an action type that the profile lacks": (
        {"rule": {"static_execution": {"action_type": "print"}}},
        "refuse INVALID_ACTION_TYPE action_type",
    ),
    "too many recipients": (
        bounds(recipient_max=1) | {"mail": {"cc": [BEN]}},
        "refuse BOUND_EXCEEDED recipient_max",
    ),
    "an address counts once": (bounds(recipient_max=1) | {"mail": {"cc": [ANA.upper()]}}, "allow"),
    "a domain outside the scope": (
        {"mail": {"cc": [EVE]}},
        "refuse BOUND_EXCEEDED allowed_domains",
    ),
    "an address outside the scope": (
        {"under": {"scope": {"allowed_recipients": [BEN]}}},
        "refuse BOUND_EXCEEDED allowed_recipients",
    ),
    "a blank text": ({"mail": {"body": " "}}, "refuse CONTENT_NOT_BINDABLE body"),
    # The rules.
    "a reply to the sender": (REPLY_ONLY, "allow"),
    "a copy to someone else": (
        REPLY_ONLY | {"mail": {"cc": [BEN]}},
        "refuse NOT_A_REPLY reply_only",
    ),
    "a copy to someone who is also allowed": (
        rules(reply_only=True, also_allowed=[BEN]) | {"mail": {"cc": [BEN]}},
        "allow",
    ),
    "a mail that answers nothing": (
        REPLY_ONLY | {"mail": {"in_reply_to": None}},
        "refuse NOT_A_REPLY reply_only",
    ),
    "a message that cannot be answered": (
        REPLY_ONLY | {"message": AnsweredMessage(problem="was not found.")},
        "refuse NOT_A_REPLY reply_only",
    ),
    "a message from before the read window": (
        REPLY_ONLY | {"message": AnsweredMessage(ANA, NOW - 31 * DAY)},
        "refuse NOT_A_REPLY reply_only",
    ),
    "an approval with no message": (
        NOT_LOOKED_UP | APPROVAL,
        "refuse NOT_A_REPLY reply_only",
    ),
    "a second reply, with no rule": (ANSWERED, "allow"),
    "a second reply that is refused": (
        ANSWERED | rules(second_reply="refuse"),
        "refuse ALREADY_ANSWERED second_reply",
    ),
    "another customer's detail, to be asked about": (
        WATCHED,
        "review OTHER_CUSTOMER other_customers",
    ),
    "that detail, with a yes": (WATCHED | APPROVAL, "allow"),
    "another customer's detail, to be refused": (
        FORBIDDEN,
        "refuse OTHER_CUSTOMER other_customers",
    ),
    "that detail, to a colleague": (
        rules(other_customers="refuse", also_allowed=[ANA]) | LEAK,
        "allow",
    ),
    "a mail too long to look into": (
        rules(other_customers="refuse") | {"mail": {"body": "a " * 500_001}},
        "refuse OTHER_CUSTOMER other_customers",
    ),
    "a second reply that needs a person": (
        ANSWERED | rules(second_reply="ask"),
        "review PROPOSAL_REQUIRED second_reply",
    ),
    "a phrase that needs a person": (rules(ask_if=["SHIPS"]), "review PROPOSAL_REQUIRED ask_if"),
    # Counts, and who asks for a person.
    "the last mail of the day": ({"used": 999}, "allow"),
    "one mail too many": (AT_THE_LIMIT, "refuse CUMULATIVE_LIMIT_EXCEEDED send_daily_max"),
    "a limit prevails over a question": (
        AT_THE_LIMIT | rules(ask_if=["ships"]),
        "refuse CUMULATIVE_LIMIT_EXCEEDED send_daily_max",
    ),
    "a mandate that has all reviewed": (REVIEW, "review PROPOSAL_REQUIRED commitment_mode"),
    "reads are never reviewed": (REVIEW | READ, "allow"),
    "up to a cap": (CAPPED | {"used": 4}, "allow"),
    "above a cap": (ABOVE_THE_CAP, "review APPROVAL_REQUIRED send_daily_max"),
    "a tool that always asks": (
        {"rule": {"permission": "ask"}},
        "review PROPOSAL_REQUIRED permission",
    ),
    "an agent that is unsure": (
        {"mail": {"request_review": "Is this right?"}},
        "review PROPOSAL_REQUIRED request_review",
    ),
    # Several mandates.
    "any one mandate suffices": ({"mandates": [ELSEWHERE, mandate()]}, "allow"),
    "one that needs no person wins": (
        {"mandates": [mandate(commitment_mode="review"), mandate()]},
        "allow",
    ),
    "of refusals, the one that got furthest is told": (
        AT_THE_LIMIT | {"mandates": [ELSEWHERE, mandate()]},
        "refuse CUMULATIVE_LIMIT_EXCEEDED send_daily_max",
    ),
    # 7. What went out before a restore.
    "content that went before a restore": (RESTORED, "refuse ALREADY_SENT arguments"),
    "a yes does not send it again": (RESTORED | APPROVAL, "refuse ALREADY_SENT arguments"),
    "other content": (RESTORED | {"mail": {"body": "Thank you."}}, "allow"),
    "the same content a day later": ({"sent_before_restore": {ITS_HASH: NOW - DAY}}, "allow"),
    # 8. A person's yes.
    "a yes answers the question": (REVIEW | APPROVAL | {"approver": "ali"}, "allow"),
    "a yes lifts no limit": (
        REVIEW | APPROVAL | AT_THE_LIMIT | {"approver": "olga"},
        "refuse CUMULATIVE_LIMIT_EXCEEDED send_daily_max",
    ),
    "a yes does not bring a denied tool back": (DENIED | APPROVAL, "refuse TOOL_DENIED name"),
    "above a cap, a cap approver's yes": (ABOVE_THE_CAP | APPROVAL | {"approver": "cap"}, "allow"),
    "above a cap, the owner's yes": (
        ABOVE_THE_CAP | APPROVAL | {"approver": "olga"},
        "review APPROVAL_REQUIRED send_daily_max",
    ),
    "above a cap, the webhook's yes": (
        ABOVE_THE_CAP | APPROVAL | {"approver": None},
        "review APPROVAL_REQUIRED send_daily_max",
    ),
    "a mandate that asks for all, with one yes": (
        NEEDS_BOTH | APPROVAL | {"approver": "cap", "yeses": ["cap", "olga"]},
        "review APPROVAL_REQUIRED send_daily_max",
    ),
    "a mandate that asks for all, with each yes": (
        NEEDS_BOTH | APPROVAL | {"approver": "cap", "yeses": ["deputy", "cap"]},
        "allow",
    ),
    # 9. Room for a proposal.
    "too many proposals": (NO_ROOM | REVIEW, "refuse TOO_MANY_PROPOSALS"),
    "a call that needs no person needs no room": (NO_ROOM, "allow"),
    "a reopened call always does": (NO_ROOM | REOPENING, "refuse TOO_MANY_PROPOSALS"),
    "an edited one has its place": (
        NO_ROOM | REVIEW | EDIT,
        "review PROPOSAL_REQUIRED commitment_mode",
    ),
    # A ticket that is used again has been counted, and needs only its tool and its mandate.
    "a retry at the limit": (RETRY | AT_THE_LIMIT | REVIEW, "allow"),
    "a retry under a revoked mandate": (RETRY | REVOKED, "refuse MANDATE_REVOKED mandate"),
    "a retry after the manifest took another profile": (
        RETRY | {"under": {"profile_id": "old/mail@1"}},
        "allow",
    ),
    "a retry of a denied tool": (RETRY | DENIED, "refuse TOOL_DENIED name"),
    # Replay asks only the mandates.
    "a what-if, during a pause": (WHAT_IF | PAUSED | DUPLICATE | NO_ROOM, "allow"),
    "a what-if, at the limit": (
        WHAT_IF | AT_THE_LIMIT,
        "refuse CUMULATIVE_LIMIT_EXCEEDED send_daily_max",
    ),
    # An agent that may not use the tool learns nothing of its arguments.
    "a pause comes before the arguments": (PAUSED | UNREADABLE, "refuse AGENT_PAUSED"),
    "so does a revocation": (REVOKED | UNREADABLE, "refuse MANDATE_REVOKED mandate"),
    "so does a bound of none": (
        bounds(send_daily_max=0) | UNREADABLE,
        "refuse CUMULATIVE_LIMIT_EXCEEDED send_daily_max",
    ),
    "but not a limit that is used up": (AT_THE_LIMIT | UNREADABLE, "refuse INVALID_ARGUMENTS bcc"),
}


@pytest.mark.parametrize(("differs", "expected"), CASES.values(), ids=CASES)
def test_the_decision_on(differs, expected):
    assert outcome(decision(**differs)) == expected


def test_an_allowed_read_gets_the_widest_window_of_the_agents_mandates():
    mandates = [mandate(bounds={"read_max_age_days": days}) for days in (7, 90, 30)]
    assert decision(**READ, mandates=mandates).oldest == NOW - 90 * DAY
    assert decision().oldest is None


FAULTS = [UNREADABLE, PAUSED, HELD, REVOKED, AT_THE_LIMIT, RESTORED, DENIED]
QUESTIONS = [{}, REVIEW, ABOVE_THE_CAP, rules(ask_if=["ships"])]


@given(st.sampled_from(QUESTIONS), st.lists(st.sampled_from(FAULTS), min_size=1, max_size=3))
def test_one_fault_refuses_a_call_whatever_else_holds(question, faults):
    differs = question | {key: value for fault in faults for key, value in fault.items()}
    assert decision(**differs).verdict == "refuse"


def test_the_page_of_the_docs_names_the_codes_of_these_cases_in_their_order():
    def first_mentions(text):
        return list(dict.fromkeys(re.findall(r"\b[A-Z]+(?:_[A-Z]+)+\b", text)))

    page = (ROOT / "docs/design/allowed.md").read_text().partition("## The checks")[2]
    codes = first_mentions(" ".join(expected for _, expected in CASES.values()))
    assert [code for code in first_mentions(page) if code in codes] == codes
