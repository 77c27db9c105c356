"""HAP's published vectors and profiles, read in place."""

import json

import pytest

from gateway.catalog.catalog import load_catalog
from gateway.catalog.documents import read_document
from gateway.errors import Code, Refusal
from gateway.hap import canonical, signatures
from gateway.hap.content import Binding, content_hash
from gateway.hap.profiles import parse_profile
from gateway.hap.tickets import verify_ticket

HASHES = {"bounds": canonical.bounds_hash, "scope": canonical.scope_hash}


def vectors(shared, name):
    return json.loads((shared / f"data/hap/vectors/{name}.json").read_bytes())


def test_bounds_and_scope_give_the_published_strings_and_hashes(shared):
    cases = vectors(shared, "canonical-bounds-and-scope")["cases"]
    assert len(cases) == 10
    for case in cases:
        values, order = case["values"], case["key_order"]
        floats = {k: float(v) if isinstance(v, int) else v for k, v in values.items()}
        assert canonical.canonical_string(values, order, Code.INVALID_FILE) == case["canonical"]
        assert {HASHES[case["kind"]](each, order) for each in (values, floats)} == {case["hash"]}


def test_a_line_break_in_a_value_is_refused_with_the_published_code(shared):
    cases = vectors(shared, "canonical-bounds-and-scope")["must_refuse"]
    assert len(cases) == 2
    for case in cases:
        with pytest.raises(Refusal) as refusal:
            HASHES[case["kind"]](case["values"], case["key_order"])
        assert refusal.value.code == case["expected_error"]


def test_payloads_give_the_published_bytes_and_signatures(shared):
    published = vectors(shared, "payload-signatures")
    assert len(published["cases"]) == 6
    for case in published["cases"]:
        key, payload = published["keys"][case["key"]], case["payload"]
        signer = signatures.Signer(bytes.fromhex(key["seed_hex"]))
        assert signer.did == key["did"]
        assert canonical.jcs(payload).decode() == case["canonical"]
        assert signer.sign(payload) == case["signature"]
        signatures.verify(payload, case["signature"], key["did"])


def test_the_published_ticket_verifies_only_as_it_is(shared):
    [case] = (c for c in vectors(shared, "payload-signatures")["cases"] if "ticket" in c["id"])
    ticket, signature = case["payload"] | {"signature": case["signature"]}, case["signature"]
    verify_ticket(ticket, [ticket["issuer"]])
    spoiled = [
        *({k: v for k, v in ticket.items() if k != key} for key in ticket),
        ticket | {"signature": signature + "=="},
        ticket | {"signature": signature.replace("-", "+").replace("_", "/")},
        ticket | {"timestamp": 2**60},
    ]
    for each, issuers in [(ticket, []), *((each, [ticket["issuer"]]) for each in spoiled)]:
        with pytest.raises(Refusal) as refusal:
            verify_ticket(each, issuers)
        assert refusal.value.code is Code.INVALID_SIGNATURE


def test_the_profile_hash_is_the_published_one_however_the_file_is_laid_out(shared):
    [case] = vectors(shared, "profile-hash")["cases"]
    document = read_document(shared / "data/hap/profiles/charge/0.5.profile.json")
    for each in (document, json.loads(json.dumps(document, sort_keys=True))):
        profile = parse_profile(each)
        assert (profile.id, profile.hash) == (case["profile_id"], case["profile_hash"])


def test_content_hashes_agree_with_hap_core(shared):
    published = json.loads((shared / "cases/content-hashes.json").read_bytes())
    binding = Binding.parse(published["binding"])

    def outcome(case):
        try:
            return content_hash(binding, case["args"])
        except Refusal as refusal:
            return refusal.code

    expected = {c["name"]: c.get("hash", Code.CONTENT_NOT_BINDABLE) for c in published["cases"]}
    assert expected and {case["name"]: outcome(case) for case in published["cases"]} == expected


def test_our_email_profile_limits_and_binds_what_the_published_one_does(shared):
    theirs = parse_profile(read_document(shared / "data/hap/profiles/email/0.7.profile.json"))
    ours = load_catalog(None).profile("email@0.7")

    def rules(profile):
        bounds = {n: (b.kind, b.of, b.window, b.applies_to) for n, b in profile.bounds.items()}
        scope = {name: (f.kinds, f.required_for) for name, f in profile.scope.items()}
        return set(profile.action_types), bounds, scope, profile.binding

    assert rules(ours) == rules(theirs)
