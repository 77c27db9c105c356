import pytest

from gateway.errors import Refusal
from gateway.gate.arguments import read_arguments
from tests.gate.email_tools import TEXTS, send_tool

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
    ("given", "amount"),
    [({"a": 10, "b": 20}, 0.3), ({"a": 900, "b": -800}, -800), ({"a": "10"}, "10"), ({}, None)],
)
def test_numbers_are_pooled_exactly_and_a_negative_one_is_not_hidden(given, amount):
    cents = {"field": "amount", "divisor": 100}
    tool = send_tool({"executionMapping": {"a": cents, "b": cents}}, a={}, b={})
    assert read(tool, **given).context.get("amount") == amount
