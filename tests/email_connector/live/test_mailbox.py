"""Reading a real mailbox."""

from datetime import UTC, datetime, timedelta

import pytest

from email_connector.live.downloads import LONGEST_TEXT
from tests.email_connector.harness import MAIL, ticket_for
from tests.email_connector.live.servers import Dovecot, letter
from tests.processes import eventually

SENT = Dovecot.SENT


def test_reading_changes_no_flag(office, live):
    office.put(letter())
    (listed,) = live.list(unanswered=True)
    assert live.get(listed["id"]).value["body"] == "Where is it?"
    assert office.flags() == [{b"\\Recent"}]


def test_the_time_is_the_servers_and_sets_the_order(office, live):
    at = datetime(2026, 3, 1, 12, 0, tzinfo=UTC)
    office.put(letter(subject="New", Date="Mon, 1 Jan 2001 00:00:00 +0000"), at=at)
    office.put(letter(subject="Moved back in"), at=at - timedelta(days=9))
    office.put(letter(subject="Deleted"), flags=[b"\\Deleted"])
    (newest,) = live.list(limit=1)
    assert (newest["subject"], newest["received_at"]) == ("New", "2026-03-01T12:00:00.000Z")
    assert live.subjects(offset=1) == ["Moved back in"]


def test_an_id_survives_a_restart_and_never_names_another_message(office, live, start):
    office.put(letter(subject="Old"))
    id = live.list()[0]["id"]
    assert start(**office.settings).get(id).value["subject"] == "Old"
    for other in (id[:-1] + "01", id[:-1] + "2", id[:-1] + "9999999999", id + ":*"):
        assert "Unknown message id" in live.get(other).error
    office.dovecot.admin("mailbox", "update", "-u", office.user, "--uid-validity", "7", "INBOX")
    assert "Unknown message id" in live.get(id).error
    assert "Unknown in_reply_to" in live.send(in_reply_to=id).error
    assert live.list()[0]["id"] != id


def test_mail_is_read_as_programs_write_it_and_attachments_are_named(office, live):
    html = letter(subject="html")
    html.set_content("<style>p{}</style><p>Größe <b>39</b></p>", "html", "iso-8859-1", "base64")
    blank = letter(subject="blank", body=" ")
    blank.add_alternative("<p>Only here</p>", "html")
    both = letter(subject="both", body="Plain")
    both.add_alternative("<p>Rich</p>", "html")
    both.get_payload()[1].add_related(b"GIF", "image", "gif", cid="<logo>", disposition="inline")
    both.add_attachment(bytes(99), "application", "pdf", filename="Rechnung März.pdf")
    both.add_attachment("Not the text", filename="notes.txt")
    both.add_attachment(letter(body="Forwarded"))
    for message in (html, blank, both, b"\r\n\xff no headers", b"From: a@x.example, b@y.example"):
        office.put(message)
    read = [live.get(each["id"]).value for each in reversed(live.list())]
    assert [each["body"] for each in read] == [
        "Größe 39",
        "Only here",
        "Plain\n\n[Attachments, not shown: Rechnung März.pdf, notes.txt, message/rfc822]",
        "ÿ no headers",
        "",
    ]
    assert read[3]["from"] == read[4]["from"] == {"name": "", "email": ""}


def test_text_under_a_broken_content_type_is_still_read(office, live):
    for content_type in (b"text", b"multipart/mixed; boundary=never-used"):
        office.put(b"Content-Type: " + content_type + b"\r\n\r\nStill here")
    assert [each["snippet"] for each in live.list()] == ["Still here"] * 2


def test_a_very_long_text_is_cut_and_says_so(office, live):
    office.put(letter(body="Größe ok\n" * (LONGEST_TEXT // 8)))
    (listed,) = live.list()
    body = live.get(listed["id"]).value["body"]
    assert listed["snippet"] == ("Größe ok " * 16)[:140] + "…"
    assert body.endswith("is not shown.]") and "\ufffd" not in body and len(body) < LONGEST_TEXT


def test_colleagues_answers_count_whether_flagged_or_only_filed(office, live):
    long_ago = datetime.now(UTC) - timedelta(days=5)
    office.put(letter(subject="Filed", Message_ID="<filed@mail.example>"), at=long_ago)
    office.put(letter(subject="Flagged"), flags=[b"\\Answered"])
    office.put(letter(subject="Open", Message_ID="<open@mail.example>"))
    office.put(letter(In_Reply_To="<filed@mail.example>"), SENT, at=long_ago)
    assert live.subjects(unanswered=True) == ["Open"]
    office.put(letter(In_Reply_To="<open@mail.example>"), SENT)
    assert live.subjects(unanswered=True) == []
    reply = live.get(live.list(folder="sent")[0]["id"]).value
    assert reply["in_reply_to"] == live.list()[0]["id"]


def test_pages_reach_back_through_a_larger_mailbox(office, live):
    def mail(number, header):
        date = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=number)
        return {"msg": f"Subject: {number}\r\n{header}: <{number}@x>\r\n\r\n.", "date": date}

    office.imap.multiappend("INBOX", [mail(n, "Message-ID") for n in range(500)])
    office.imap.multiappend(SENT, [mail(n, "In-Reply-To") for n in range(400) if n not in (3, 250)])
    assert live.subjects(offset=497) == ["2", "1", "0"]
    assert live.subjects(unanswered=True, limit=2) == ["499", "498"]
    assert live.subjects(unanswered=True, offset=99) == ["400", "250", "3"]


def test_a_customers_follow_up_names_the_reply_that_it_answers(office, live):
    ticket = ticket_for("send_message", MAIL)
    sent = live.change("send_message", MAIL, ticket).value
    answers = office.smtp.messages[0]["Message-ID"]
    office.put(letter(subject="Thanks", In_Reply_To=answers, X_HAP_Ticket=ticket["id"]))
    (listed,) = live.list()
    assert (listed["subject"], live.get(listed["id"]).value["in_reply_to"]) == (
        "Thanks",
        sent["id"],
    )


def test_a_message_id_stays_text_in_a_search(office, live):
    for odd in (b"a)b", b'a"b\\', b"{5}%*", "ü".encode()):
        office.put(b"In-Reply-To: <" + odd + b"@x>\r\n\r\nText")
    assert [live.get(each["id"]).value["in_reply_to"] for each in live.list()] == [None] * 4


def test_a_dropped_connection_is_reopened(office, live):
    office.put(letter())
    assert len(live.list()) == 1
    office.dovecot.admin("kick", office.user)

    def is_dropped():
        try:
            office.imap.noop()
        except (OSError, office.imap.Error):
            return True

    eventually(is_dropped)
    assert len(live.list()) == 1


def test_the_folders_can_be_set(office, start):
    for folder in ("Kunden Süd", "Out"):
        office.imap.create_folder(folder)
    office.put(letter(subject="Here"), "Kunden Süd")
    url = office.settings["EMAIL_IMAP_URL"] + "/Kunden%20Süd"
    live = start(**office.settings | {"EMAIL_IMAP_URL": url, "EMAIL_SENT_FOLDER": "Out"})
    assert live.subjects() == ["Here"] and live.send().value
    assert (len(office.flags("Out")), office.flags(SENT)) == (1, [])


def test_setup_tools_are_refused_and_live_records_stay_apart(office, simulator, start):
    assert simulator.load().value
    live = start(**office.settings)
    assert "live mode" in live.load().error and "live mode" in live.clear().error
    trial = simulator.connector.target
    assert "another mailbox" in live.change("send_message", MAIL, target=trial).error
    assert live.list() == office.smtp.commands == []
    assert live.send().value and simulator.clear().value
    record = live.export()
    assert record["mode"] == live.connector.list_tools()["_meta"]["hap"]["mode"] == "live"
    assert [len(record[part]) for part in ("sent", "changes", "refusals", "inbox")] == [1, 1, 3, 0]
    assert simulator.export()["sent"] == simulator.export()["refusals"] == []


@pytest.mark.parametrize("tool", ["list_messages", "send_message", "clear_simulation"])
def test_with_no_mailbox_every_call_is_refused_and_nothing_recorded(start, tool):
    live = start(EMAIL_MODE="LIVE", HAP_TRUSTED_ISSUERS="")
    error = live.call(tool, MAIL).error
    assert "live mode" in error and "simulat" not in error
    assert live.export()["refusals"] == []
