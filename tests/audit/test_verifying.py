import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.audit import chain
from gateway.audit.sealing import seal
from gateway.audit.verifying import Broken
from gateway.authority import keys
from gateway.authority.grants import stored_grant
from gateway.authority.tickets import ticket_bucket
from gateway.catalog.catalog import SHIPPED
from gateway.hap.bounds import consumption
from gateway.hap.signatures import Signer
from gateway.hap.tickets import sign_ticket
from gateway.hap.windows import DAY, UNUSED
from gateway.store.database import new_id
from tests.audit.books import Books, verified
from tests.processes import Process, clean_environment

FIRST_FORMAT = Path(__file__).with_name("first_format.jsonl")


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    """Three keys, two mandates, and several checkpoints."""
    books = Books(tmp_path_factory.mktemp("books")).give()
    for step in (books.send, books.rotate, lambda: books.give().send(3), books.rotate, books.send):
        seal(books.database)
        step()
    return books.export(with_content=True)


@pytest.fixture
def books(tmp_path):
    return Books(tmp_path).give(bounds={"send_daily_max": 2})


def failure(lines, *trust):
    with pytest.raises(Broken) as caught:
        verified(lines, *trust)
    return caught.value


def leaves(value, path=()):
    if isinstance(value, dict | list) and value:
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from leaves(value[key], (*path, key))
    else:
        yield path


def test_an_untouched_export_verifies(lines):
    check = verified(lines)
    assert (check.recount.tickets, len(check.recount.mandates), len(check.issuers)) == (5, 2, 3)
    assert [entry["n"] for entry in check.found] == list(range(1, check.head.n + 1))


def test_an_export_of_the_first_format_still_verifies():
    assert verified(FIRST_FORMAT.read_text().splitlines()).recount.tickets == 2


@settings(max_examples=300)
@given(st.data())
def test_a_change_to_any_value_of_any_line_fails_and_names_the_entry(lines, data):
    index = data.draw(st.integers(0, len(lines) - 1))
    value = holder = json.loads(lines[index])
    n = value.get("n")
    *path, key = data.draw(st.sampled_from(list(leaves(value))))
    for step in path:
        holder = holder[step]
    other = st.sampled_from([None, 0, -1, 2**70, 0.5, True, "", "x", "end", "checkpoint", [], {}])
    holder[key] = data.draw(other.filter(lambda new: json.dumps(new) != json.dumps(holder[key])))

    broken = failure([*lines[:index], json.dumps(value), *lines[index + 1 :]])

    if n and value.get("kind") not in ("end", "checkpoint"):
        assert (broken.entry, broken.line) == (n, index + 1)


@settings(max_examples=200)
@given(st.data())
def test_a_change_to_any_character_fails(lines, data):
    text = "\n".join(lines)
    at = data.draw(st.integers(0, len(text) - 1))
    other = data.draw(st.sampled_from('0aZ"{ \n\0é').filter(lambda c: c != text[at]))
    failure(f"{text[:at]}{other}{text[at + 1 :]}".split("\n"))


def test_dropping_any_line_fails_and_names_the_entry(lines):
    for index, line in enumerate(lines):
        broken = failure(lines[:index] + lines[index + 1 :])
        if n := json.loads(line).get("n"):
            assert broken.entry == n and "removed" in broken.message


def test_swapping_any_two_lines_fails_and_names_the_earlier_entry(lines):
    numbers = [json.loads(line).get("n") for line in lines]
    for second in range(len(lines)):
        for first in range(second):
            swapped = list(lines)
            swapped[first], swapped[second] = lines[second], lines[first]
            broken = failure(swapped)
            if numbers[first] and numbers[second]:
                assert broken.entry == numbers[first]


@pytest.mark.parametrize("count", ["entries", "first", "last"])
def test_a_signed_count_that_is_written_with_a_point_fails(lines, count):
    respelled = [re.sub(rf'("{count}": \d+)', r"\1.0", line) for line in lines]
    assert "saved the file again" in failure(respelled).message


def test_repeating_any_line_fails(lines):
    for index in range(len(lines)):
        failure(lines[: index + 1] + lines[index:])


def test_an_end_that_is_cut_off_anywhere_is_noticed(lines):
    for length in range(1, len(lines)):
        assert "cut off" in failure(lines[:length]).message
        assert "cut off" in failure([*lines[:length], lines[length][:40]]).message


def test_a_forger_who_mends_the_links_is_still_named(lines):
    forged, last = [], chain.Head().hash
    for entry in map(json.loads, lines):
        if "n" in entry:
            entry["prev"] = last
            entry["at"] += entry["n"] == 2
            last = chain.line_hash(json.dumps(entry))
        forged.append(json.dumps(entry))
    assert failure(forged).entry == 2


def test_trust_in_any_key_of_the_line_suffices_and_in_a_stranger_s_does_not(lines):
    for issuer in verified(lines).issuers:
        verified(lines, [issuer])
    assert "--issuer" in failure(lines, [Signer(bytes(32)).did]).message


def test_a_forger_cannot_pass_for_the_successor_of_a_trusted_key(lines):
    forger, header = Signer(bytes(32)), json.loads(lines[0])
    trusted = header["keys"][-1]
    header["keys"].append(trusted | {"issuer": forger.did})
    del header["signature"]
    assert failure([json.dumps(chain.signed(header, forger, 0))], [trusted["issuer"]]).message == (
        "Line 1 is a header that was changed. "
        "The signature is not the issuer's, or what it signs was changed."
    )


def test_an_earlier_head_must_be_in_the_chain(books, lines):
    head = verified(books.export()).head.hash
    books.send()
    verified(books.export(), (), head)
    assert "rewritten" in failure(lines, (), head).message


def test_windows_are_recounted_across_days_and_the_end_of_a_month(books):
    counts = []
    for pause in (0, 5, DAY - 4, 5, DAY + 1, 0, 40 * DAY):
        books.now += pause
        counts.append(tuple(w["count"] for w in books.send()["cumulativeState"].values()))
    assert counts == [(1, 1), (2, 2), (2, 3), (2, 4), (1, 1), (2, 2), (1, 1)]
    assert verified(books.export()).recount.tickets == 7


def test_sums_are_recounted_exactly_over_a_week(tmp_path):
    profile = json.loads((SHIPPED / "email.profile.json").read_bytes()) | {"id": "x/email@0.7"}
    rule = {"kind": "cumulative_sum", "of": "recipient_count", "window": "weekly"}
    profile["boundsSchema"]["fields"]["weekly_max"] = {"type": "number", "boundType": rule}
    profile["boundsSchema"]["keyOrder"].append("weekly_max")
    (tmp_path / "weekly.profile.json").write_text(json.dumps(profile))
    books = Books(tmp_path / "data", profiles=tmp_path)
    books.give(profile="x/email@0.7", bounds={"weekly_max": 0.3})
    for pause, amount in ((0, 0.1), (7 * DAY, 0.2), (1, 0.1)):
        books.now += pause
        ticket = books.send(context={"recipient_count": amount})
    assert ticket["cumulativeState"]["weekly"] == {"amount": 0.3, "count": 2}
    assert verified(books.export()).recount.tickets == 3


def issue_unchecked(books, usage=None, signer=None, bounds=None, **request):
    """What a gateway with a bug, or with a thief at its keys, could seal."""
    with books.database.write() as tx:
        grant, asked = stored_grant(tx, books.mandate_id).grant, books.request(tx, **request)
        bucket = ticket_bucket(tx, books.user.id, grant.profile.id, "send")
        consumed = consumption(grant.profile, asked.context)
        ticket = sign_ticket(
            replace(grant, bounds=bounds or grant.bounds),
            asked,
            usage or bucket.usage_with(consumed),
            signer or keys.signer(tx),
            ticket_id=new_id(),
            user_id=books.user.id,
            now=bucket.now,
        )
        bucket.add(consumed, id=ticket["id"], call_id="call", signed=json.dumps(ticket))
        tx.record("ticket", ticket_id=ticket["id"], call_id="call")


def over_the_daily_limit(books):
    books.send(2)


def under_a_revoked_mandate(books):
    revoked = books.mandate_id
    books.give().mandate_id = revoked


def after_the_mandate_s_end(books):
    books.now += 91 * DAY


def under_review(books):
    books.give(commitment_mode="review")


def with_a_retired_key(books):
    with books.database.view() as tx:
        retired = keys.signer(tx)
    books.rotate()
    return {"signer": retired}


@pytest.mark.parametrize(
    ("prepare", "cause"),
    [
        (over_the_daily_limit, "send_daily_max is 2"),
        (under_a_revoked_mandate, "revoked"),
        (after_the_mandate_s_end, "expired"),
        (under_review, "a person approves"),
        (with_a_retired_key, "No trusted issuer"),
        (lambda _: {"proposal_id": "call"}, "no one approved"),
        (lambda _: {"context": {"recipient_count": 4}}, "recipient_max is 3"),
        (lambda _: {"usage": UNUSED}, "cumulativeState"),
        (lambda _: {"bounds": {"send_daily_max": 99}}, "limits"),
    ],
)
def test_a_sealed_ticket_that_broke_a_rule_is_named(books, prepare, cause):
    issue_unchecked(books, **prepare(books) or {})
    lines = books.export()
    broken = failure(lines)
    assert cause in broken.message and broken.entry == json.loads(lines[0])["entries"]


def command(folder, content, *options):
    (folder / "audit.jsonl").write_bytes(content)
    environment = clean_environment(HAP_DATA_DIR=folder / "none", DATABASE_URL="not even a URL")
    argv = ["hap-gateway", "audit", "verify", "audit.jsonl", *options]
    return Process(argv, environment, cwd=folder).wait()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_command_needs_only_the_file_however_windows_saved_it(tmp_path, lines, encoding):
    ran = command(tmp_path, "\r\n".join([*lines, "", ""]).encode(encoding))
    assert ran.returncode == 0 and all(did in ran.stdout for did in verified(lines).issuers)
    assert [path.name for path in tmp_path.iterdir()] == ["audit.jsonl"]


@pytest.mark.parametrize("content", [b"", b"\xff\xfe\xfd", b"[" * 100_000, b'{"kind": "header"}'])
def test_a_file_that_is_no_export_gets_one_clear_line(tmp_path, content):
    ran = command(tmp_path, content, "--json")
    assert ran.returncode == 1 and json.loads(ran.stdout)["valid"] is False
    assert ran.stderr.startswith("Line 1 ") and ran.stderr.count("\n") == 1


@pytest.mark.parametrize("option", [("--issuer", ""), ("--issuer", "x"), ("--extends", "abc")])
def test_a_pin_that_cannot_be_read_is_refused_and_not_ignored(tmp_path, lines, option):
    ran = command(tmp_path, "\n".join(lines).encode(), *option)
    assert ran.returncode == 1 and ran.stderr.startswith(option[0])
