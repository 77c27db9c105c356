import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.mandates.characters import visible
from gateway.web.console.edit_form import boxes, edited

TEXT = st.text(st.sampled_from(" \t\r\n\0a<⟨\u202e\u00a0😀\u2028"), max_size=8)
VALUES = st.recursive(TEXT | st.integers() | st.booleans() | st.none(), st.lists, max_leaves=4)


def as_posted(arguments):
    return {field: box.text for field, box in boxes(arguments, None).items()}


@given(st.dictionaries(st.sampled_from(["a", "b", "body"]), VALUES))
def test_an_untouched_form_changes_nothing(arguments):
    posted = as_posted(arguments)
    assert not {"\r", "\0", "\u202e"} & set("".join(posted.values()))
    assert json.dumps(edited(arguments, None, posted, 64)) == json.dumps(arguments)


def test_a_hidden_character_is_kept_unless_the_person_deletes_its_name():
    arguments = {"body": "10\u200bEUR\u202e", "note": "gone"}
    assert as_posted(arguments)["argument.body"] == "10⟨U+200B⟩EUR⟨U+202E⟩"
    typed = {"argument.body": "20⟨U+200B⟩EUR", "argument.note": " "}
    assert edited(arguments, None, typed, 64) == {"body": "20\u200bEUR"}


@pytest.mark.parametrize(
    "text",
    [
        "25\u00a0€",
        "1\u202f000",
        "❤\ufe0f",
        "1\ufe0f\u20e3",
        "👩\u200d💻",
        "🏳\ufe0f\u200d🌈",
        "می\u200cخواهم",
    ],
)
def test_what_cannot_deceive_is_shown_as_it_is(text):
    assert visible(text) == text


@pytest.mark.parametrize(
    "text",
    ["a\ufe0f", "❤\ufe0f\ufe0f", "pay\u200dpal", "❤\u200d", "1\u200a0", "❤\U000e0041", "a\u00adb"],
)
def test_the_same_characters_are_spelled_out_where_they_could_hide_something(text):
    assert "⟨U+" in visible(text)
