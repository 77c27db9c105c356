import json

from hypothesis import given
from hypothesis import strategies as st

from gateway.web.console.approvals import boxes, edited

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
    arguments = {"body": "10\u00a0EUR\u202e", "note": "gone"}
    assert as_posted(arguments)["argument.body"] == "10⟨U+00A0⟩EUR⟨U+202E⟩"
    typed = {"argument.body": "20⟨U+00A0⟩EUR", "argument.note": " "}
    assert edited(arguments, None, typed, 64) == {"body": "20\u00a0EUR"}
