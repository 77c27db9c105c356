"""One suite of the working tools' behaviour, for the simulated and the live mailbox alike."""

import re

import pytest

from tests.email_connector.harness import MAIL, package, ticket_for
from tests.email_connector.live.servers import COMPANY, letter

TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z")
PLAIN = {"kind": "person", "reply_to": None, "sender_check": "none", "attachments": []}
REQUESTS = [
    ("Ana Ruiz", "ana@ruiz.example", "First", "Where is\n\n  my order?"),
    ("Jürgen Weiß", "j@weiss.example", "Zweite Größe", "Grüße 🙂"),
    ("Mei Tanaka", "mei@post.example", "Third", "x" * 139 + "🙂🙂"),
]


@pytest.fixture(params=["sqlite", "postgres", "live", "live-postgres"])
def desk(request, start):
    is_postgres = "postgres" in request.param
    database = {"DATABASE_URL": request.getfixturevalue("postgres_schema") if is_postgres else ""}
    if "live" not in request.param:
        desk = start(**database)
        assert desk.load(package(*REQUESTS, email=COMPANY)).value["cases_loaded"] == 3
        return desk
    office = request.getfixturevalue("office")
    for each in REQUESTS:
        office.put(letter(*each))
    return start(**office.settings, **database)


def test_the_inbox_is_listed_newest_first_and_in_pages(desk):
    third, second, first = desk.list()
    assert TIME.fullmatch(first.pop("received_at"))
    assert first == PLAIN | {
        "thread_id": first["thread_id"],
        "id": first["id"],
        "folder": "inbox",
        "from": {"name": "Ana Ruiz", "email": "ana@ruiz.example"},
        "to": [COMPANY],
        "subject": "First",
        "snippet": "Where is my order?",
    }
    assert (second["snippet"], third["snippet"]) == ("Grüße 🙂", "x" * 139 + "🙂…")
    assert desk.subjects(limit=2.7) == ["Third", "Zweite Größe"]
    assert desk.subjects(limit=1, offset=1) == ["Zweite Größe"]
    assert desk.list(offset=3) == desk.list(offset=1e300) == desk.list(folder="sent") == []
    for limit in (None, 0, -1, "2", True, 1e300):
        assert len(desk.list(limit=limit, folder=None)) == 3


def test_a_message_is_read_in_full(desk):
    listed = desk.list()[1]
    answer = desk.get(listed["id"])
    assert answer.value == PLAIN | {
        "thread_id": listed["thread_id"],
        "id": listed["id"],
        "folder": "inbox",
        "from": {"name": "Jürgen Weiß", "email": "j@weiss.example"},
        "to": [COMPANY],
        "cc": [],
        "subject": "Zweite Größe",
        "body": "Grüße 🙂",
        "received_at": listed["received_at"],
        "in_reply_to": None,
    }
    assert '\n  "body": "Grüße 🙂"' in answer.text


def test_a_reply_lands_in_sent_as_typed_and_its_original_counts_as_answered(desk):
    original = desk.list()[1]["id"]
    typed = {"to": ["Jürgen Weiß <J@weiss.example>"], "cc": ["a@b.example", "a@b.example"]}
    sent = desk.send(**typed, body=" Hallo \n", in_reply_to=original).value
    assert sent == typed | PLAIN | {
        "thread_id": desk.get(original).value["thread_id"],
        "id": sent["id"],
        "folder": "sent",
        "from": {"name": "Example Outdoor", "email": COMPANY},
        "subject": MAIL["subject"],
        "body": " Hallo \n",
        "received_at": sent["received_at"],
        "in_reply_to": original,
    }
    assert desk.get(sent["id"]).value == sent
    assert [(each["id"], each["snippet"]) for each in desk.list(folder="sent")] == [
        (sent["id"], "Hallo")
    ]
    assert desk.subjects(unanswered=True) == ["Third", "First"]
    assert desk.subjects(unanswered=True, offset=1) == ["First"]
    assert len(desk.list(unanswered=False)) == 3
    assert desk.send(in_reply_to=sent["id"], cc=None).value["in_reply_to"] == sent["id"]


def test_bad_reads_are_refused_and_leave_no_record(desk):
    for tool, arguments, message in [
        ("list_messages", {"folder": "spam"}, "Invalid folder: spam"),
        ("list_messages", {"folder": ["inbox"]}, "Invalid folder"),
        ("list_messages", {"offset": -1}, "offset must be"),
        ("list_messages", {"unanswered": "yes"}, "unanswered must be"),
        ("list_messages", {"unanswered": True, "folder": "sent"}, "unanswered is for the inbox"),
        ("get_message", {}, "id is required"),
        ("get_message", {"id": "nope"}, "Unknown message id: nope"),
        ("get_message", {"id": "a\0"}, "Unknown message id"),
        ("delete_message", {}, "Unknown tool: delete_message"),
    ]:
        assert desk.call(tool, arguments).error.startswith(message)
    assert desk.export()["refusals"] == []


def test_each_bad_send_is_refused_and_recorded(desk):
    cases = [
        ({"to": []}, "to must be a non-empty array"),
        ({"to": "a@b.example"}, "to must be a non-empty array"),
        ({"to": ["ana"]}, 'to contains an invalid email address: "ana"'),
        ({"to": ["a,b@c.example"]}, "to contains an invalid"),
        ({"to": ["a@b.example\r\nBcc: c@d.example"]}, "to contains an invalid"),
        ({"to": ["c@d.example <a@b.example>"]}, "to contains an invalid"),
        ({"cc": [7]}, "cc contains an invalid email address: 7"),
        ({"cc": "a@b.example"}, "cc must be an array"),
        ({"subject": " "}, "subject is required"),
        ({"body": None}, "body is required"),
        ({"body": "a\0b"}, "body contains a NUL"),
        ({"in_reply_to": "nope"}, "Unknown in_reply_to message id: nope"),
        ({"in_reply_to": 5}, "Unknown in_reply_to message id: 5"),
    ]
    errors = [desk.send(**arguments).error for arguments, _ in cases]
    for error, (_, message) in zip(errors, cases, strict=True):
        assert error.startswith(message)
    record = desk.export()
    assert [refusal["message"] for refusal in record["refusals"]] == errors
    assert record["sent"] == desk.list(folder="sent") == []


def test_one_ticket_sends_once_however_many_calls_race(desk):
    ticket = ticket_for("send_message", MAIL)
    answers = desk.together([("send_message", MAIL, {"ticket": ticket})] * 8)
    (sent,) = [answer.value for answer in answers if not answer.is_unknown]
    assert sum("already spent" in answer.text for answer in answers) == 7
    assert len(desk.list(folder="sent")) == 1
    record = desk.export()
    (change,) = [each for each in record["changes"] if each["tool"] == "send_message"]
    assert change["document_id"] == sent["id"]
    assert change["ticket_id"] == change["receipt_id"] == record["sent"][0]["ticket_id"]
    assert record["spent_tickets"][-1]["ticket"] == ticket


def test_settling_repeats_a_result_and_voids_an_unspent_ticket(desk):
    spent, unspent, refused = (ticket_for("send_message", MAIL) for _ in range(3))
    sent = desk.change("send_message", MAIL, spent)
    assert desk.settle(spent) == {"outcome": "executed", "result": sent.result}
    assert desk.settle(unspent, "another mailbox") == {"outcome": "unknown"}
    assert desk.settle(unspent) == desk.settle(unspent) == {"outcome": "void"}
    assert "void" in desk.change("send_message", MAIL, unspent).error
    assert "Unknown" in desk.change("send_message", MAIL | {"in_reply_to": "x"}, refused).error
    assert "void" in desk.change("send_message", MAIL, refused).error
    assert len(desk.list(folder="sent")) == 1
