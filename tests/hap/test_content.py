import hashlib
import re
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from email_connector import tickets
from gateway.errors import Refusal
from gateway.hap.canonical import intent_hash
from gateway.hap.content import Binding, content_hash, normal_text


def sha256(text):
    return "sha256:" + hashlib.sha256(text.encode()).hexdigest()


def test_a_text_binding_hashes_one_argument_under_the_text_rule():
    arguments = {"text": " Cafe\u0301 \t\r\nB\u00a0\rC\u2028 \n\n", "other": 1}
    assert content_hash(Binding("1", "text"), arguments, "text") == sha256(
        " Caf\u00e9\nB\u00a0\nC\u2028"
    )


def test_a_jcs_binding_hashes_all_arguments_as_they_are():
    assert content_hash(Binding("1", "jcs"), {"b": "x ", "a": 20.0}) == sha256('{"a":20,"b":"x "}')


@pytest.mark.parametrize(
    ("binding", "arguments"),
    [
        (Binding("1", "text"), {"text": 1}),
        (Binding("1", "jcs"), {"id": 2**53 + 1}),
        (Binding("2", "jcs", ("a",)), {"a": [" "], "b": 1}),
    ],
)
def test_what_cannot_be_pinned_exactly_is_refused(binding, arguments):
    with pytest.raises(Refusal) as refusal:
        content_hash(binding, arguments, "text")
    assert refusal.value.code == "CONTENT_NOT_BINDABLE"


def test_an_intent_hashes_alike_from_any_editor():
    assert intent_hash("\n Cafe\u0301  \r\n open \r\n") == sha256("Caf\u00e9\n open")


@pytest.mark.parametrize("accents", ["\u0301\u0316", "\u0f73\u0f73"])
@pytest.mark.parametrize("binding", [Binding("1", "text"), Binding("2", "jcs", ("text",))])
def test_a_pile_of_accents_is_refused_before_it_is_sorted(binding, accents):
    for letters in ("a", "a" * 50, "a" * 100):
        assert content_hash(binding, {"text": (letters + accents * 50) * 3}, "text")
        for pile in (accents * 50 + accents[0], accents * 500_000):
            with pytest.raises(Refusal, match="more than 100 accents") as raised:
                content_hash(binding, {"text": letters + pile}, "text")
            assert raised.value.field == "text"


@given(
    st.text("ae\u0301 \t\r\n\x0b\u2028", max_size=10), st.integers(-10, 0), st.sampled_from("xé")
)
def test_a_long_text_is_made_normal_as_a_whole_by_the_gateway_and_the_connector(end, offset, fill):
    """The gateway cuts it somewhere near its end."""
    text = fill * (16_384 + offset) + end
    lines = re.split(r"\r\n|\r|\n", unicodedata.normalize("NFC", text))
    expected = "\n".join(line.rstrip(" \t") for line in lines).rstrip("\n")
    assert normal_text(text, "body") == expected
    digest = f"sha256:{hashlib.sha256(expected.encode()).hexdigest()}"
    assert tickets.content_hash({"version": "1", "kind": "text"}, {"body": text}) == digest
