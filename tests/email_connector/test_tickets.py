import json
import re
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from email_connector.errors import Refused, SetupError
from email_connector.tickets import Issuers, content_hash
from gateway.authority import keys
from gateway.hap import content
from tests.audit.books import Books
from tests.email_connector.harness import BINDING, EXAMPLE, ISSUER, MAIL, STRANGER, ticket_for


def mail_ticket(**changed):
    return ticket_for("send_message", MAIL, **changed)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: None, "needs a signed ticket"),
        (lambda: "a ticket", "needs a signed ticket"),
        (lambda: mail_ticket(signer=STRANGER), "issuer is not in HAP_TRUSTED_ISSUERS"),
        (lambda: mail_ticket(signer=STRANGER, issuer=ISSUER.did), "signature is invalid"),
        (lambda: mail_ticket() | {"id": "another"}, "signature is invalid"),
        (lambda: mail_ticket() | {"signature": 5}, "signature is invalid"),
        (lambda: mail_ticket() | {"timestamp": 2**70}, "signature is invalid"),
        (lambda: mail_ticket(id=None), "not the id of the signed ticket"),
        (lambda: mail_ticket(actionType="setup"), "action type is setup"),
        (lambda: mail_ticket(timestamp=int(time.time()) - 400), "not fresh"),
        (lambda: mail_ticket(timestamp=int(time.time()) + 400), "not fresh"),
        (lambda: mail_ticket(contentHash=None), "no content hash"),
        (lambda: ticket_for("send_message", MAIL | {"body": "Another text."}), "other content"),
        (lambda: ticket_for("send_message", MAIL | {"cc": ["a@b.example"]}), "other content"),
    ],
)
def test_a_send_without_a_fitting_ticket_is_refused_and_recorded(simulator, make, message):
    assert message in simulator.call("send_message", MAIL, {"ticket": make()}).error
    record = simulator.export()
    assert (len(record["refusals"]), record["sent"], record["spent_tickets"]) == (1, [], [])


def test_a_ticket_cannot_be_recorded_under_another_id(simulator):
    answer = simulator.call("send_message", MAIL | {"ticket_id": "x"}, {"ticket": mail_ticket()})
    assert "not the id of the signed ticket" in answer.error


def test_a_ticket_to_load_does_not_clear(simulator):
    ticket = ticket_for("load_simulation", {}, action="mail__load_simulation")
    assert "not for clear_simulation" in simulator.change("clear_simulation", {}, ticket).error
    assert simulator.change("load_simulation", {"package": EXAMPLE}, ticket).value


def test_a_change_for_another_mailbox_is_refused(simulator, start, tmp_path):
    other = start(HAP_DATA_DIR=str(tmp_path / "other")).connector.target
    assert "another mailbox" in simulator.change("send_message", MAIL, target=other).error
    assert simulator.change("send_message", MAIL, target=start().connector.target).value


def test_a_stranger_cannot_void_a_ticket(simulator):
    ticket = mail_ticket()
    with pytest.raises(Refused, match="issuer"):
        simulator.settle(mail_ticket(signer=STRANGER, id=ticket["id"]))
    assert simulator.change("send_message", MAIL, ticket).value


def test_a_spent_ticket_survives_a_clear_and_the_text_does_not(stored):
    ticket = mail_ticket()
    assert stored.change("send_message", MAIL, ticket).value
    assert stored.clear().value
    assert stored.change("send_message", MAIL, ticket).is_unknown
    settled = stored.settle(ticket)
    assert settled["outcome"] == "executed"
    assert MAIL["body"] not in json.dumps([settled, stored.export()])


def test_the_issuers_file_is_followed_as_it_changes(start, tmp_path):
    file = tmp_path / "issuers.txt"
    simulator = start(HAP_TRUSTED_ISSUERS=f"@{file}")
    assert "cannot be read" in simulator.send().error
    file.write_bytes(f"\ufeff# ours\r\n  {ISSUER.did} \r\n".encode())
    assert simulator.send().value
    file.write_text(STRANGER.did)
    assert "issuer" in simulator.send().error
    assert simulator.change("send_message", MAIL, mail_ticket(signer=STRANGER)).value


@pytest.mark.parametrize("setting", ["did:web:example.com", "did:key:z0", ",", "issuers.txt"])
def test_a_wrong_list_of_issuers_stops_the_start(start, setting):
    with pytest.raises(SetupError, match="HAP_TRUSTED_ISSUERS"):
        start(HAP_TRUSTED_ISSUERS=setting)


def test_without_issuers_no_ticket_is_needed_but_an_id_is_still_used_once(start):
    simulator = start(HAP_TRUSTED_ISSUERS="")
    for ticket_id in (None, None, 7, "t1"):
        assert simulator.call("send_message", MAIL | {"ticket_id": ticket_id}).value
    assert simulator.call("send_message", MAIL | {"ticket_id": "t1"}).is_unknown
    assert [row["ticket_id"] for row in simulator.export()["sent"]] == [None, None, None, "t1"]


def test_content_hashes_are_those_of_hap_core(shared):
    document = json.loads((shared / "cases/content-hashes.json").read_text("utf-8"))
    cases = [case for case in document["cases"] if "hash" in case]
    assert cases
    for case in cases:
        assert content_hash(document["binding"], case["args"]) == case["hash"], case["name"]


texts = st.text(" \t\r\n\x0b\x85\u2028ae\u0301\u00e9🙂")


@settings(max_examples=150)
@given(subject=texts, body=texts, cc=st.none() | st.lists(texts, max_size=3))
def test_the_connector_and_the_gateway_hash_any_text_alike(subject, body, cc):
    arguments = {"to": ["a@b.example"], "cc": cc, "subject": subject, "body": "x" + body}
    for binding in (BINDING, {"version": "1", "kind": "text"}, {"version": "1", "kind": "jcs"}):
        theirs = content.content_hash(content.Binding.parse(binding), arguments, "body")
        assert content_hash(binding, arguments | {"ticket_id": "t"}) == theirs


def test_after_a_rotation_the_retired_key_signs_nothing_new(tmp_path, start):
    books = Books(tmp_path / "gateway")
    file = books.settings.issuers_file
    with books.database.view() as tx:
        leaked = keys.signer(tx)
    simulator = start(HAP_TRUSTED_ISSUERS=f"@{file}")
    assert simulator.change("send_message", MAIL, mail_ticket(signer=leaked)).value
    books.now = time.time() - 10
    new = books.rotate()

    assert "retired" in simulator.change("send_message", MAIL, mail_ticket(signer=leaked)).error
    in_flight = mail_ticket(signer=leaked, timestamp=int(books.now))
    assert simulator.change("send_message", MAIL, in_flight).value
    assert simulator.settle(in_flight)["outcome"] == "executed"
    # A released connector drops comments, and takes the words that are left.
    assert re.sub(r"#.*", "", file.read_text()).split() == [leaked.did, new]

    published = file.read_text()
    file.write_text(f"{leaked.did}\n{new}\n")  # as a release left it
    keys.open_storage(books.settings).close()
    assert file.read_text() == published
    books.database.close()


@pytest.mark.parametrize(
    ("comment", "trusted"),
    [
        ("# retired 2020-01-01T00:00:00Z\r\n", False),
        ("\t#Retired  2020-01-01t00:00:00z", False),
        ("# retired 2020-01-01", False),
        ("# retired 31.12.2020", False),
        ("# retired: 2020-01-01T00:00:00Z", False),
        ("# leaked, retired on 2020-01-01", False),
        ("# retired", False),
        ("# retired at 2999-01-01T00:00:00Z", True),
        ("# replaces the one that was retired in 2020", True),
        ("# retired 2999-01-01T00:00:00+01:00", True),
        ("# to be retired soon", True),
        ("\n# retired 2020-01-01", True),
    ],
)
def test_a_retirement_is_read_as_people_type_it(tmp_path, comment, trusted):
    (tmp_path / "issuers.txt").write_text(f"\ufeff{ISSUER.did} {comment}")
    for setting in (f"@{tmp_path / 'issuers.txt'}", f"{ISSUER.did} {comment}"):
        issuers = Issuers(setting)
        assert issuers.key(ISSUER.did) and issuers.was_in_use(ISSUER.did, time.time()) == trusted
