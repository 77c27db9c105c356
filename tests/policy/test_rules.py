import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from gateway.mandates.addresses import read_address
from gateway.mandates.characters import folded
from gateway.mandates.file_format import Rules
from gateway.policy.rules import phrase_check, recipients_check


def asks(phrase, text):
    check = phrase_check(Rules(ask_if=[phrase]), {"body": text})
    return check.result == "ask"


@pytest.mark.parametrize(
    ("phrase", "text"),
    [
        ("refund", "We have REFUNDED it."),
        ("refund", "re\u200bfu\u00adn\ufe0fd"),
        ("refund", "ｒｅｆｕｎｄ"),
        ("refund", "r e f u n d"),
        ("refund", "two re\u200afunds"),
        ("credit note", "a credit\r\n   note"),
        ("credit note", "a credit\u00a0note"),
        ("credit note", "CreditNote"),
        ("Gutschrift", "Ihre Kontogutschrift"),
        ("Rückerstattung", unicodedata.normalize("NFD", "RÜCKERSTATTUNG")),
        ("Bußgeld", "BUSSGELD"),
        ("iade", "İade"),
        ("alındı", "ALINDI"),
        ("€500", "up to € 500"),
        ("退款", "我们会退 款给您"),
        ("50% (off)", "50% (off)"),
    ],
)
def test_a_phrase_is_found_whatever_its_case_spacing_or_form(phrase, text):
    assert asks(phrase, text)


@pytest.mark.parametrize(
    ("phrase", "text"),
    [("refund", "software fundamentals"), ("a.c", "abc"), ("credit note", "note the credit")],
)
def test_other_text_passes(phrase, text):
    assert not asks(phrase, text)


@given(st.text(), st.text(), st.lists(st.sampled_from("\u200b\u202e\u00ad\x00 \n\t"), max_size=6))
def test_nothing_around_or_between_its_letters_hides_a_phrase(before, after, fillers):
    word = "".join(a + b for a, b in zip("ReFuNd", [*fillers, *[""] * 6], strict=False))
    assert asks("refund", f"{before} {word}{after}")


def test_a_long_run_of_accents_hides_nothing():
    assert asks("refund", "re" + "\u0301\u0316" * 500_000 + "fund")


@given(st.text("aÉß \n\u200b\u0301\u00a0|", max_size=8), st.integers(-8, 0), st.sampled_from("x "))
def test_a_long_text_is_folded_as_a_short_one_is(middle, offset, filler):
    """Its pieces meet somewhere in the middle."""
    long = folded("y" + filler * (16_384 + offset - 1) + middle + "z" * 10)
    assert long.replace("x", "") == folded(f"y{filler}{middle}{'z' * 10}").replace("x", "")


def test_each_of_very_many_phrases_is_found():
    phrases = [f"phrase number {number} of very many" for number in range(1000)]
    rules = Rules(ask_if=phrases)
    for phrase in phrases[::111]:
        assert phrase in phrase_check(rules, {"body": f"It has {phrase.upper()}."}).detail


def test_the_longest_phrases_of_the_widest_characters_are_found():
    phrases = ["\ufdf2\u3300\U0001f600" * 20 + f"{number:02}" for number in range(30)]
    rules = Rules(ask_if=phrases)
    assert phrase_check(rules, {"body": "Hello"}).result == "pass"
    assert phrase_check(rules, {"body": f"Hello {phrases[-1]}"}).result == "ask"


def test_every_text_is_searched_by_itself():
    rules = Rules(ask_if=["credit note"])
    nested = phrase_check(rules, {"n": 1, "parts": [{"text": "A credit note"}]})
    apart = phrase_check(rules, {"parts": ["credit", "note"]})
    assert (nested.detail, apart.result) == ("'credit note' appears in parts.", "pass")


@pytest.mark.parametrize(
    ("recipient", "passes"),
    [
        ("Ana <ANA@example.com>", True),
        ("ben@example.com", False),
        ("anyone@ours.example", True),
        ("anyone@sub.ours.example", False),
        ("courier@partner.example", True),
        ("boss@partner.example", False),
    ],
)
def test_a_reply_goes_to_the_sender_or_to_those_also_allowed(recipient, passes):
    rules = Rules(reply_only=True, also_allowed=[" Ours.Example", "Courier@partner.example"])
    check = recipients_check(rules, [("to", read_address(recipient))], "ana@example.com", "id")
    assert (check.result == "pass") == passes


@pytest.mark.parametrize(
    "rules",
    [
        {"ask_if": ["\u200b"]},
        {"ask_if": ["x" * 201]},
        {"also_allowed": ["*"]},
        {"second_reply": "never"},
        {"reply_only": "no"},
        {"replyonly": True},
    ],
)
def test_a_rule_that_cannot_be_kept_is_refused(rules):
    with pytest.raises(ValidationError):
        Rules.model_validate(rules)


def test_folding_swells_no_text_by_much():
    assert max(len(folded(chr(point))) for point in range(0xF900, 0x10000)) <= 6
