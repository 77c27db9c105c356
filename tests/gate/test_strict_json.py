import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.gate.strict_json import TooDeep, count_values, read_json

VALUES = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(VALUES)
def test_ordinary_json_has_no_flaw(value):
    assert read_json(json.dumps(value).encode(), 64) == (value, None)


@given(VALUES, st.text('\\",[]{} '), st.sampled_from([None, 1]))
def test_values_are_counted_whatever_their_strings_hold(value, text, indent):
    def counted(each):
        inner = each.values() if isinstance(each, dict) else each if isinstance(each, list) else ()
        return 1 + sum(map(counted, inner))

    document = {text: [text, value]}
    data, expected = json.dumps(document, indent=indent).encode(), counted(document)
    assert count_values(data, expected) == expected
    assert count_values(data, expected - 1) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b'{"a": {"to": 1, "to": 2}}', "twice"),
        (b'["\\ud83d"]', "surrogate"),
        (b'{"\\uDC00": 1}', "surrogate"),
        (b"0.1000000000000000000001", "rounded"),
        (b"1e400", "rounded"),
        (b"1e99999999999999999999", "rounded"),
    ],
)
def test_json_that_two_programs_might_read_differently_has_a_flaw(text, cause):
    assert cause in read_json(text, 64).flaw


@pytest.mark.parametrize("text", [b"NaN", b"[1,]", b'"\xff"', b"", b'"\xed\xa0\xbd"'])
def test_what_is_not_json_is_an_error(text):
    with pytest.raises(ValueError):
        read_json(text, 64)


def test_nesting_is_limited():
    assert read_json(b"[" * 64 + b"]" * 64, 64).flaw is None
    for depth in (65, 100_000):
        with pytest.raises(TooDeep):
            read_json(b"[" * depth + b"]" * depth, 64)
