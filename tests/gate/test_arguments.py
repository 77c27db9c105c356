import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.errors import Refusal
from gateway.gate.arguments import read_arguments
from tests.gate.email_tools import TEXT, TEXTS, send_tool

SEND = send_tool()
MAIL = {"to": ["ana@example.com"], "body": "Hello"}


def read(tool=SEND, **changes):
    return read_arguments(tool, MAIL | changes, 5)


def refusal(tool=SEND, **changes):
    with pytest.raises(Refusal) as raised:
        read(tool, **changes)
    return raised.value


@pytest.mark.parametrize(
    "changes",
    [
        {"to": "ana@example.com"},
        {"to": ' ["ana@example.com"]'},
        {"to": [" ana@example.com\t"]},
        {"cc": None, "in_reply_to": None},
        {"cc": []},
        {"in_reply_to": ""},
        {"cc": ""},
        {"ticket_id": "mine", "receipt_id": "mine"},
        {"idempotency_key": "", "request_review": None},
        {"toolCallId": "call_1"},
    ],
)
def test_what_models_really_send_is_the_same_call(changes):
    assert read(**changes) == read()
    assert read().values == MAIL


def test_the_gateways_own_arguments_are_not_forwarded():
    arguments = read(idempotency_key="again", request_review="Unsure")
    assert (arguments.values, arguments.key, arguments.review_reason) == (MAIL, "again", "Unsure")


def test_to_and_cc_are_pooled_and_an_address_counts_once():
    assert read(cc=["Ana <ANA@example.com>", "bo@Zeta.example"]).context == {
        "action_type": "send",
        "recipient_count": 2,
        "allowed_recipients": "ana@example.com,bo@zeta.example",
        "allowed_domains": "example.com,zeta.example",
    }


def test_an_undeclared_argument_is_refused_with_the_nearest_name():
    error = refusal(subjet="Hi")
    assert error.field == "subjet" and "'subject'" in error.message


@pytest.mark.parametrize(
    "name", ["bcc", "BCC", "bcc_to", "blind_cc", "toBcc", "b_cc", "b-cc", "cci", "cc_blind"]
)
@pytest.mark.parametrize("tool", [SEND, send_tool(bcc=TEXTS)], ids=["none", "blocked"])
def test_a_hidden_recipient_is_never_pointed_to_an_open_field(tool, name):
    message = refusal(tool, **{name: ["bo@example.com"]}).message.partition(". ")[2]
    assert "Leave these addresses out" in message and not {"cc", "to"} & set(
        re.findall(r"\w+", message)
    )


def test_a_misspelt_bcc_is_pointed_to_bcc_at_any_depth_and_never_to_cc():
    assert "bcc_list" in refusal(send_tool({}, bcc_list=TEXTS), bcc=[]).message
    closed = {"type": "object", "properties": {"cc": TEXTS}, "additionalProperties": False}
    assert "'cc'" not in refusal(send_tool(mail=closed), mail={"bcc": []}).message


def test_an_argument_that_n8n_adds_is_kept_for_a_tool_that_has_it():
    assert read(send_tool(toolCallId=TEXT), toolCallId="7").values["toolCallId"] == "7"


INTEGER, NUMBER, BOOLEAN = ({"type": kind} for kind in ("integer", "number", "boolean"))
NULL, ELSEWHERE = {"type": "null"}, {"$ref": "#/properties/defined"}
TREE = {"type": "object", "properties": {"n": INTEGER, "next": ELSEWHERE, "text": TEXT}}


@pytest.mark.parametrize(
    ("schema", "sent", "meant"),
    [
        (INTEGER, "10", 10),
        (INTEGER, " -3 ", -3),
        (NUMBER, "1", 1),
        (NUMBER, "0.1", 0.1),
        (BOOLEAN, "true", True),
        (BOOLEAN, "False", False),
        ({"type": ["integer", "null"]}, "10", 10),
        ({"anyOf": [BOOLEAN, NULL]}, "true", True),
        ({"allOf": [INTEGER]}, "10", 10),
        ({"type": "array", "items": INTEGER}, ["1", 2], [1, 2]),
        ({"type": "array", "items": INTEGER}, "[1, 2]", [1, 2]),
        (TREE, '{"n": "1"}', {"n": 1}),
        (TREE, {"next": {"n": "2", "text": "3"}}, {"next": {"n": 2, "text": "3"}}),
        (TEXTS, "urgent", ["urgent"]),
        ({"anyOf": [TEXTS, NULL]}, '["a", "b"]', ["a", "b"]),
        ({"type": "array", "items": {"$ref": "#/properties/body"}}, "10", ["10"]),
        ({"type": "array", "items": {"anyOf": [TEXT, INTEGER]}}, "[1, 2]", [1, 2]),
        ({"type": "array", "items": {"anyOf": [TEXT, TREE]}}, '[{"n": 1}]', [{"n": 1}]),
        ({"anyOf": [BOOLEAN, TEXTS]}, "false", False),
        ({"anyOf": [INTEGER, TEXTS]}, "10", 10),
        ({"anyOf": [INTEGER, TEXTS]}, "ten", ["ten"]),
        (TEXTS, "[1]", ["[1]"]),
        # A string that the schema admits is meant as one.
        (TEXT, "10", "10"),
        ({}, "true", "true"),
        ({"anyOf": [INTEGER, TEXT]}, "10", "10"),
        ({"enum": ["1", 1]}, "1", "1"),
    ],
)
@pytest.mark.parametrize("name", ["defined", "referred"])
def test_a_string_is_read_as_the_schemas_type_where_that_is_exact(name, schema, sent, meant):
    tool = send_tool(defined=schema, referred={"anyOf": [ELSEWHERE, NULL]})
    assert json.dumps(read(tool, **{name: sent}).values[name]) == json.dumps(meant)
    assert read(tool, **{name: sent}) == read(tool, **{name: meant})


@pytest.mark.parametrize(
    ("schema", "sent"),
    [
        *((INTEGER, text) for text in ("1.5", "1.000", "010", "1,000", "1_0", "١٠", "", "true")),
        *((NUMBER, text) for text in ("NaN", "1e999", "0.12345678901234567890", "1,5", "9" * 5000)),
        *((BOOLEAN, text) for text in ("1", "yes", "null")),
        (TREE, '{"n": 1, "n": 2}'),
        (TREE, json.dumps({"text": "x" * 70_000})),
        (INTEGER | {"maximum": 5}, "10"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_string_that_is_not_exactly_of_the_type_is_refused(schema, sent):
    assert refusal(send_tool(defined=schema), defined=sent).field == "defined"


@pytest.mark.parametrize("reference", ["#/properties/x", "#/nowhere", "#/required/x", "http://["])
def test_a_reference_that_leads_nowhere_is_a_refusal(reference):
    assert "$ref" in refusal(send_tool(x={"$ref": reference}), x="1").message


@given(st.integers() | st.floats(allow_nan=False, allow_infinity=False))
def test_a_bound_sees_the_same_amount_in_a_string_as_in_a_number(amount):
    tool = send_tool({"executionMapping": {"a": "amount"}}, a=NUMBER)
    assert read(tool, a=json.dumps(amount)) == read(tool, a=amount)


def test_a_recipient_field_that_the_manifest_forgot_is_hidden_and_refused():
    tool = send_tool(bcc=TEXTS)
    assert "bcc" not in tool.shown["inputSchema"]["properties"]
    assert refusal(tool, bcc=["bo@other.example"]).field == "bcc"


@pytest.mark.parametrize(
    ("changes", "field"),
    [({"body": 5}, "body"), ({"body": None}, "body"), ({"to": [5]}, "to"), ({"to": None}, "to")],
)
def test_a_wrong_type_names_its_field(changes, field):
    assert refusal(**changes).field == field


def test_the_limit_on_recipients_holds_over_all_fields():
    assert read(cc=["bo@example.com"] * 4).context["recipient_count"] == 2
    assert refusal(cc=["bo@example.com"] * 5).field == "cc"


def test_a_connectors_pattern_is_checked_in_linear_time():
    tool = send_tool(code={"type": "string", "pattern": "^(a+)+$"})
    assert read(tool, code="aaa").values["code"] == "aaa"
    assert refusal(tool, code="a" * 100 + "!").field == "code"


def test_a_schema_is_never_fetched_from_elsewhere():
    assert "$ref" in refusal(send_tool(x={"$ref": "https://schemas.invalid/x"}), x=1).message


@pytest.mark.parametrize(
    ("sent", "amount"),
    [({"a": 10, "b": 20}, 0.3), ({"a": 900, "b": -800}, -800), ({"a": "10"}, "10"), ({}, None)],
)
def test_numbers_are_pooled_exactly_and_a_negative_one_is_not_hidden(sent, amount):
    cents = {"field": "amount", "divisor": 100}
    tool = send_tool({"executionMapping": {"a": cents, "b": cents}}, a={}, b={})
    assert read(tool, **sent).context.get("amount") == amount
