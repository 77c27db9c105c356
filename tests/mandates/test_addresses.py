import json
from email.utils import getaddresses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.mandates.addresses import read_address, read_domain


def test_the_shared_cases_hold_through_the_gateway(shared, stack):
    cases = json.loads((shared / "cases/recipients.json").read_bytes())
    agent = stack.agent(scope={"allowed_domains": cases["allowed_domains"]})
    codes = {"BOUND_EXCEEDED": "outside", "INVALID_ADDRESS": "unreadable"}

    def outcome(value):
        result = agent.send(to=[value])
        return "allowed" if result.status == "ok" else codes.get(result.json.get("code"), result)

    expected = {case["value"]: case["outcome"] for case in cases["cases"]}
    assert {value: outcome(value) for value in expected} == expected
    forwarded = [json.loads(message["to_json"])[0] for message in stack.sent()]
    assert sorted(forwarded) == sorted(v.strip() for v, o in expected.items() if o == "allowed")


@pytest.mark.parametrize(
    ("text", "bare"),
    [
        ("Ana (Sales) <Ana@Example.com>", "ana@example.com"),
        ("山田 太郎 <taro@例え.example>", "taro@xn--r8jz45g.example"),
        ("ana@printer.local", "ana@printer.local"),
        ('"Ana \\"A\\" Ruiz" <ana@example.com>', "ana@example.com"),
    ],
)
def test_what_people_type_is_read(text, bare):
    assert read_address(text).bare == bare


@pytest.mark.parametrize(
    "text",
    [
        "bo%other.example@example.com",
        "other.example!bo@example.com",
        "=?utf-8?q?bo=40other.example?= <ana@example.com>",
        "Ruiz, Ana <ana@example.com>",
        "ana@straße.example",
        "ana@example.com.",
        "ana@192.0.2.1",
        "ana@example.com (Ana)",
        '"ana"@example.com',
        "Ana\u202e <ana@example.com>",
        "a" * 65 + "@example.com",
    ],
)
def test_what_two_programs_might_read_differently_is_refused(text):
    with pytest.raises(ValueError, match=r"\w"):
        read_address(text)


PIECES = ["ana", "@", "example.com", "<", ">", '"', " ", ",", "(", ")", "\\", ".", "ü", ":", ";"]


@given(st.lists(st.sampled_from(PIECES), max_size=5), st.lists(st.sampled_from(PIECES), max_size=2))
def test_an_accepted_address_is_the_one_that_the_standard_library_reads(before, after):
    text = f"{''.join(before)}<bo@example.org>{''.join(after)}"
    try:
        address = read_address(text)
    except ValueError:
        return
    [(_, other)] = getaddresses([text])
    assert (address.bare, address.domain) == (other, read_domain("example.org"))
