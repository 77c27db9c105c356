"""Each shortcut through a native library gives just what the plain way gives."""

import json

import pytest
import rfc8785
from hypothesis import example, given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from email_connector.tools import TOOLS
from gateway.hap.canonical import jcs
from gateway.hap.content import normal_text
from gateway.hap.schemas import quick_test
from gateway.upstream.messages import compact
from tests.stack import mail

EDGES = [n + d for n in (2**31, 2**53, -(2**53), 2**63, 2**64) for d in (-1, 0, 1)]
AWKWARD = 'ab\x00\x1f\x7f"\\/é\ue000😀\ud800'
texts = st.text(max_size=8) | st.lists(st.sampled_from(AWKWARD), max_size=4).map("".join)
numbers = st.integers(-3, 3) | st.sampled_from(EDGES) | st.floats() | st.sampled_from([1.0, 2.5])


def documents(keys=texts, leaves=texts | numbers):
    return st.recursive(
        st.none() | st.booleans() | leaves,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
        max_leaves=8,
    )


def outcome(write, value):
    try:
        return write(value)
    except (ValueError, TypeError) as error:
        return type(error)


@settings(max_examples=400)
@given(documents() | documents(st.text("abAB_1", max_size=2), texts | st.integers(-9, 9)))
@example({"\ue000": 1, "😀": 2})
@example({"a": [{"b": 1e21}]})
@example({1: "a"})
@example((1, 2.0))
def test_what_is_signed_has_the_bytes_that_rfc8785_gives(value):
    assert outcome(jcs, value) == outcome(rfc8785.dumps, value)


def test_every_character_is_signed_as_rfc8785_spells_it():
    every = {"text": "".join(chr(n) for n in range(0x110000) if not 0xD800 <= n < 0xE000)}
    keys = dict.fromkeys(map(chr, range(127, -1, -1)))
    assert [jcs(every), jcs(keys)] == [rfc8785.dumps(every), rfc8785.dumps(keys)]


@settings(max_examples=300)
@given(documents())
@example([None, float("nan")])
@example({"n": float("inf")})
def test_what_is_sent_reads_as_what_json_would_send(value):
    def read_back(write):
        return outcome(lambda v: repr(json.loads(write(v).decode("ascii"))), value)

    assert read_back(compact) == read_back(lambda v: json.dumps(v, allow_nan=False).encode())


@settings(max_examples=300)
@given(st.text(" \t\r\n\x0b\x0c\x1ca", max_size=8))
def test_ascii_text_is_hashed_under_the_whole_text_rule(text):
    assert normal_text(text) == normal_text(f"é{text}").removeprefix("é")


names = st.sampled_from("ab")
sizes, ends = st.integers(0, 2), st.integers(-2, 2) | st.sampled_from([*EDGES, 0.5])
choices = st.lists(st.sampled_from(["a", "1", 1, True]), min_size=1, max_size=2)


def of_type(name, **keywords):
    return st.fixed_dictionaries({"type": st.just(name)}, optional=keywords)


schemas = st.recursive(
    st.booleans()
    | of_type("string", minLength=sizes, maxLength=sizes, enum=choices)
    | st.one_of(of_type(name, minimum=ends, maximum=ends) for name in ("integer", "number"))
    | st.one_of(map(of_type, ["boolean", "null"])),
    lambda inner: (
        of_type("array", items=inner, minItems=sizes, maxItems=sizes)
        | st.fixed_dictionaries({"anyOf": st.lists(inner, min_size=1, max_size=2)})
        | of_type(
            "object",
            properties=st.dictionaries(names, inner),
            required=st.lists(names, unique=True),
            additionalProperties=inner,
        )
    ),
    max_leaves=3,
)
SCALARS = [None, True, False, -3, 0, 1, 3, 1.0, 0.5, *EDGES, 10**400]
SCALARS += ["", "a", "1", "true", "😀", "e\u0301", "abc", "\ud800"]
ARGUMENTS = [
    *([], {}, {"\ud800": 1}, *SCALARS),
    *(shape for v in SCALARS for shape in ([v], [v] * 3, [[v]], {"a": v}, {"a": "a", "b": v})),
]


@settings(max_examples=400)
@given(schemas)
def test_the_quick_test_passes_nothing_that_jsonschema_refuses(schema):
    passed, validator = filter(quick_test(schema), ARGUMENTS), Draft202012Validator(schema)
    assert [value for value in passed if not validator.is_valid(value)] == []


@pytest.mark.parametrize(
    "keyword",
    [
        {"pattern": "a"},
        {"format": "email"},
        {"$ref": "#"},
        {"$schema": "http://json-schema.org/draft-04/schema#"},
    ],
)
def test_the_quick_test_leaves_every_other_keyword_to_jsonschema(keyword):
    text = {"type": "string"}
    passes = quick_test({"type": "object", "properties": {"to": text, "cc": text | keyword}})
    assert passes({"to": "a"}) and not passes({"cc": "a"})


def test_the_quick_test_passes_an_ordinary_reply_under_the_mailboxs_schema():
    [send] = (tool for tool in TOOLS if tool["name"] == "send_message")
    assert quick_test(send["inputSchema"])(mail(in_reply_to="m1"))
