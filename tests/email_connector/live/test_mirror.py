"""The copy of a real mailbox, on servers with providers' habits, and beside colleagues."""

import re
from datetime import UTC, datetime, timedelta
from email import message_from_bytes, policy

import pytest

from email_connector.live import downloads
from email_connector.live.account import Account
from email_connector.live.failures import SignInRefused, asks_for_rest, unreachable
from email_connector.live.flagging import CLOSED_FOLDER
from email_connector.mail.reader import UNREADABLE
from tests.email_connector.files import PNG
from tests.email_connector.harness import MAIL, ticket_for
from tests.email_connector.live.quirks import Quirks
from tests.email_connector.live.servers import Dovecot, Office, Smtp, letter
from tests.email_connector.test_shared_mailbox import following, with_files

LARGE = bytes(downloads.SMALL)
FOR_GMAIL = (
    b'(("ALTERNATIVE" ("BOUNDARY" "b") NIL NIL)("TEXT" "PLAIN" ("CHARSET" "us-ascii") NIL NIL'
    b' "7BIT" 5 1 NIL NIL NIL) "MIXED" ("BOUNDARY" "b") NIL NIL)'
)


@pytest.fixture
def quirks(office, closed_later):
    return closed_later(Quirks(office))


def flag(office, change, *flags):
    """As a colleague's mail program does, on the oldest message."""
    office.imap.select_folder("INBOX")
    getattr(office.imap, f"{change}_flags")(office.imap.search()[:1], flags)


def test_a_large_message_reads_as_a_small_one_does_and_its_files_are_not_fetched(
    office, quirks, start
):
    small, large, live = with_files(), with_files(), start(**quirks.settings)
    large.add_attachment(LARGE * 4, "application", "zip", filename="large.zip")
    for mail in (small, large):
        office.put(mail)
    second, first = (live.get(each["id"]).value for each in live.list())
    assert quirks.received < len(LARGE)
    assert second["body"] == first["body"].replace("]", ", large.zip]")
    assert second["attachments"].pop()["bytes"] == pytest.approx(4 * len(LARGE), abs=3)
    for one, other in zip(first["attachments"], second["attachments"], strict=True):
        assert one | {"id": "", "bytes": 0} == other | {"id": "", "bytes": 0}
    for attachment in ("3", "4", "4.2"):
        one, other = (live.attachment(each["id"], attachment) for each in (first, second))
        assert (one.value.get("text"), one.pictures) == (other.value.get("text"), other.pictures)


@pytest.mark.parametrize("hidden", [(), ("CONDSTORE",)], ids=["CONDSTORE", "without"])
def test_a_poll_with_nothing_new_reads_little_and_a_colleagues_change_is_seen(
    office, start, closed_later, hidden
):
    old = [{"msg": f"Message-ID: <{n}@x>\r\n\r\n.", "flags": ["\\Seen"]} for n in range(600)]
    office.imap.multiappend("INBOX", old)
    office.imap.multiappend(Dovecot.SENT, [f"In-Reply-To: <{n}@x>\r\n\r\n." for n in range(600)])
    for subject in ("Flagged", "Archived"):
        office.put(letter(subject=subject))
    quirks = closed_later(Quirks(office, hidden))
    live = start(**quirks.settings)
    assert live.subjects(unanswered=True) == ["Archived", "Flagged"]
    quirks.received = 0
    assert len(live.list(unanswered=True)) == 2 and quirks.received < 10_000

    office.imap.select_folder("INBOX")
    flagged, archived = office.imap.search()[-2:]
    office.imap.add_flags([flagged], ["\\Answered"])
    office.imap.delete_messages([archived])
    office.imap.expunge()
    office.put(letter(subject="New"))
    assert live.subjects(unanswered=True) == ["New"] and live.list(query="archived") == []


def test_only_as_much_is_copied_as_a_read_needs(office, quirks, start):
    now, live = datetime.now(UTC), start(**quirks.settings)
    mails = [{"msg": f"Subject: {n}\r\n\r\n.", "date": now - timedelta(n)} for n in range(400)]
    office.imap.multiappend("INBOX", mails)
    window = {"oldest": (now - timedelta(30.5)).isoformat()}
    assert len(live.call("list_messages", {"unanswered": True}, window).value) == 31
    (fetch,) = [line for line in quirks.commands if b"BODY.PEEK" in line]
    assert fetch.count(b",") < 40
    assert live.subjects(query="399") == ["399"]


def test_no_one_message_fails_a_list(office, quirks, start):
    for subject in ("Odd structure", "Broken structure", "Withheld", "Plain"):
        mail = letter(subject=subject, body="Hello")
        if "structure" in subject:
            mail.add_attachment(LARGE, "application", "zip")
        office.put(mail)
    structures = iter([FOR_GMAIL, b"(()"])

    def odd(line):
        if b"BODYSTRUCTURE (" in line:
            return line.partition(b"BODYSTRUCTURE")[0] + b"BODYSTRUCTURE %s)\r\n" % next(structures)
        return line

    def without_the_third(line):
        is_a_download = b"BODY.PEEK[]" in line
        return re.sub(rb"(?<=[ ,])3(?=[ ,])", b"99", line) if is_a_download else line

    quirks.on_answer, quirks.on_command = odd, without_the_third
    listed = start(**quirks.settings).list(unanswered=True)
    assert [each["subject"] for each in listed] == [
        "Plain",
        "",
        "Broken structure",
        "Odd structure",
    ]
    assert listed[1]["snippet"] == UNREADABLE

    quirks.on_command = quirks.on_answer = lambda line: line
    assert start(**quirks.settings).subjects()[1] == "Withheld"


def test_the_client_names_itself_before_it_opens_a_folder(office, quirks, start):
    assert start(**quirks.settings).list() == []
    words = [line.split()[1] for line in quirks.commands if b" " in line]
    assert words.index(b"ID") < words.index(b"EXAMINE")


def test_a_providers_words_are_understood():
    not_ours = unreachable("EMAIL_IMAP_URL", OSError("User is authenticated but not connected."))
    assert isinstance(not_ours, SignInRefused) and "Full Access" in str(not_ours)
    throttled = OSError("[OVERQUOTA] Account exceeded command or bandwidth limits.")
    assert asks_for_rest(unreachable("EMAIL_IMAP_URL", throttled)) and not asks_for_rest(not_ours)


def test_for_microsofts_shared_mailbox_a_person_signs_in_and_the_connector_files_the_copy(tmp_path):
    account = Account.read(
        {
            "EMAIL_IMAP_URL": "imaps://support@example.com@outlook.office365.com",
            "EMAIL_SMTP_URL": "smtp://agent@example.com@smtp.office365.com",
            "EMAIL_FROM": "support@example.com",
            "EMAIL_OAUTH_CLIENT_ID": "id",
            "HAP_DATA_DIR": str(tmp_path),
        }
    )
    assert account.smtp_credentials.user == account.smtp.user == "agent@example.com"
    assert account.imap.user == "support@example.com" and not account.server_files_sent


@pytest.mark.parametrize("undone", ["\\Seen", "Closed"])
def test_colleagues_see_a_closing_and_can_undo_it(office, live, undone):
    office.put(letter())
    assert live.close_message(live.list()[0]["id"]).value and live.list(unanswered=True) == []
    assert {b"\\Seen", b"Closed"} <= office.flags()[0] and len(office.flags(CLOSED_FOLDER)) == 1
    flag(office, "remove", undone)
    (again,) = live.list(unanswered=True)
    assert "reopened" in again["notice"] and len(live.list(unanswered=True)) == 1
    assert not office.flags()[0] & {b"\\Seen", b"Closed"} and office.flags(CLOSED_FOLDER) == []


def test_a_draft_is_no_answer_and_a_message_that_is_moved_back_stays_handed_over(office, live):
    office.put(letter(subject="Handed over"), at=datetime.now(UTC) - timedelta(minutes=1))
    assert live.hand_over(live.list()[0]["id"]).value
    office.put(drafted := letter(subject="Drafted"))
    office.put(following(drafted, To="ana@ruiz.example"), Dovecot.SENT, flags=["\\Draft"])
    office.imap.create_folder("Archive")
    for source, target in (("INBOX", "Archive"), ("Archive", "INBOX")):
        office.imap.select_folder(source)
        office.imap.move([1], target)
    assert live.subjects(unanswered=True) == ["Drafted"] and len(live.list()) == 2


def test_two_processes_on_one_database_list_the_same(office, live, start):
    other = start(**office.settings)
    office.put(letter(subject="Stays"))
    assert live.list() == other.list()
    office.put(letter(subject="Goes"))
    flag(office, "add", "\\Answered")
    assert live.subjects(unanswered=True) == ["Goes"]
    flag(office, "remove", "\\Answered")
    office.imap.delete_messages([2])
    office.imap.expunge()
    assert other.subjects(unanswered=True) == ["Stays"]


def test_a_hand_over_brings_the_files_and_is_open_work_at_another_of_our_mailboxes(
    office, live, start, closed_later, tmp_path
):
    office.put(with_files())
    assert live.hand_over(live.list()[0]["id"], "returns@outdoor.example", "A cracked lamp.").value
    (envelope,) = office.smtp.accepted
    sent = message_from_bytes(envelope.content, policy=policy.default)
    files = {part.get_filename(): part.get_content() for part in sent.iter_attachments()}
    assert (files["shade.png"], files["sizes.csv"].strip()) == (PNG, "Größe;39")
    assert re.match(
        r"A cracked lamp\..*ana@ruiz.*See the files", sent.get_body().get_content(), re.S
    )
    assert {b"$Forwarded", b"HandedOver"} <= office.flags()[0] - {b"\\Answered"}
    assert len(office.flags(Dovecot.SENT)) == 1 and sent["Auto-Submitted"] == "auto-generated"

    returns = closed_later(Office(office.dovecot))
    returns.put(envelope.content)
    (work,) = start(**returns.settings, HAP_DATA_DIR=str(tmp_path / "other")).list(unanswered=True)
    assert (work["kind"], work["reply_to"]["email"]) == ("person", "ana@ruiz.example")


def test_our_mail_says_that_it_is_automatic_and_carries_the_whole_chain(office, live):
    office.put(second := following(first := letter()))
    ours = live.send(in_reply_to=live.list()[0]["id"]).value
    assert live.send(in_reply_to=ours["id"]).value
    reply, afterthought = office.smtp.messages
    chain = [first["Message-ID"], second["Message-ID"], reply["Message-ID"]]
    assert (afterthought["References"].split(), reply["Auto-Submitted"]) == (chain, "auto-replied")


def test_a_flag_that_a_note_set_is_no_answer_and_our_own_note_sets_none(office, live):
    office.put(mail := letter())
    assert live.send(to=["jon@outdoor.example"], in_reply_to=live.list()[0]["id"]).value
    assert b"\\Answered" not in office.flags()[0]
    office.put(following(mail, To="jon@outdoor.example"), Dovecot.SENT)
    flag(office, "add", "\\Answered")
    assert live.subjects(unanswered=True) == ["Order"]


def test_a_reply_that_a_person_found_unsent_leaves_its_message_open(office, live):
    office.put(letter())
    ticket = ticket_for("send_message", mail := MAIL | {"in_reply_to": live.list()[0]["id"]})
    office.smtp.on["received"] = lambda _: Smtp.HANG_UP
    assert live.change("send_message", mail, ticket).is_unknown
    assert live.list(unanswered=True) == []
    assert live.run(live.connector.take_back(ticket, None))
    assert live.subjects(unanswered=True) == ["Order"]
