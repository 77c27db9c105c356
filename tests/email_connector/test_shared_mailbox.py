"""One suite for a mailbox that is shared with colleagues and robots: simulated, and on Dovecot."""

import base64
import secrets
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta
from email import policy

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from email_connector.database import Database
from email_connector.index import Arrival, Index
from email_connector.mail import attachments, reading
from email_connector.mail.reader import read_message
from email_connector.reads import THREAD_BYTES
from email_connector.settings import Settings
from email_connector.simulator import Simulator
from tests.email_connector.files import PNG, bounce, pdf
from tests.email_connector.harness import MAIL, package, ticket_for
from tests.email_connector.live.servers import COMPANY, Dovecot, letter

ANA, JON = "ana@ruiz.example", "jon@outdoor.example"


@pytest.fixture(params=["simulator", "live", "live-postgres"])
def desk(request, start, closed_later):
    """`receive` lets a mail arrive and gives it as listed. `file` is a colleague's mail program."""
    is_postgres = "postgres" in request.param
    own = {"DATABASE_URL": request.getfixturevalue("postgres_schema") if is_postgres else ""}
    own["EMAIL_AUTHSERV_ID"] = "mx.outdoor.example"
    if "live" in request.param:
        office = request.getfixturevalue("office")
        desk = start(**office.settings, **own)

        def put(data, folder):
            office.put(data, Dovecot.SENT if folder == "sent" else "INBOX")
    else:
        desk = start(**own)
        robot = "Robot", "robot@x.example", "Out of office", "Away."
        assert desk.load(package(robot, email=COMPANY)).value
        database = closed_later(Database.open(Settings.read(desk.environment), create=False))

        def put(data, folder):
            Simulator(database).deliver(reading.parse(data), folder, own["EMAIL_AUTHSERV_ID"])

    def arrive(mail, folder="inbox"):
        known = {each["id"] for each in desk.list(folder=folder)}
        put(mail if isinstance(mail, bytes) else mail.as_bytes(policy=policy.SMTP), folder)
        return next(each for each in desk.list(folder=folder) if each["id"] not in known)

    desk.receive, desk.file = arrive, lambda mail: arrive(mail, "sent")
    desk.open = lambda **hap: [m["subject"] for m in desk.call("list_messages", OPEN, hap).value]
    return desk


OPEN = {"unanswered": True}


def following(earlier, *arguments, **more):
    chain = f"{earlier['References'] or ''} {earlier['Message-ID']}".strip()
    return letter(*arguments, In_Reply_To=earlier["Message-ID"], References=chain, **more)


def ours(earlier, to=ANA, **more):
    return following(earlier, "Desk", COMPANY, To=to, **more)


def reply(desk, id, **more):
    """Gives the ticket, and the mail's Message-ID."""
    ticket = ticket_for("send_message", mail := MAIL | {"in_reply_to": id} | more)
    assert desk.change("send_message", mail, ticket).value
    return ticket, f"<{ticket['id']}@outdoor.example>"


def test_a_message_says_what_it_is_and_robots_are_no_work(desk):
    verified = "mx.outdoor.example; dmarc=pass header.from=ruiz.example"
    assert desk.receive(letter(Authentication_Results=verified))["sender_check"] == "pass"
    form = desk.receive(letter("Form", "web@outdoor.example", "Form", Reply_To=f"Ana <{ANA}>"))
    assert (form["kind"], form["reply_to"]) == ("person", {"name": "Ana", "email": ANA})
    others = [
        letter(subject="News", List_Unsubscribe="<mailto:off@ruiz.example>"),
        letter(Auto_Submitted="auto-replied"),
        letter(X_Spam_Flag="YES"),
        bounce("<unknown@x>", ANA),
    ]
    assert [desk.receive(each)["kind"] for each in others] == [
        "bulk",
        "auto_reply",
        "spam",
        "bounce",
    ]
    assert desk.open() == ["News", "Form", "Order"]


def test_mail_that_is_easily_misread_is_read(desk, shared):
    def read(folder):
        raw = (shared / "cases/mail" / folder / "inbox.eml").read_bytes()
        return desk.get(desk.receive(raw)["id"]).value

    assert "The lamp arrived with a cracked shade." in read("forwarded-inline")["body"]
    assert "Could you send a new shade" in read("plain-placeholder")["body"]
    assert read("wrong-charset")["body"] == "Die Größe paßt nicht."
    assert [each["filename"] for each in read("picture-only")["attachments"]] == ["damage.png"]
    assert read("group-or-form")["reply_to"]["email"] == "mira@home.example.com"
    kinds = [read(each)["kind"] for each in ("bounce", "auto-reply", "group-or-form")]
    assert kinds == ["bounce", "auto_reply", "person"]


def test_a_thread_has_both_folders_without_history_and_no_stranger(desk):
    first = letter(body="Which size fits?")
    answer = ours(first, body="39.\n> 40: too wide\n\nOn Monday, Ana wrote:\n> Which size fits?")
    second = following(answer, body="That one, please.\n\n> 39.")
    id, _, _ = desk.receive(first)["id"], desk.file(answer), desk.receive(second)
    stranger = desk.receive(following(second, "Eve", "eve@post.example"))
    other_reply_to = desk.receive(following(second, Reply_To="eve@post.example"))
    desk.receive(letter("Eve", "eve@post.example", Message_ID=first["Message-ID"]))
    reply(desk, stranger["id"], to=["eve@post.example"])

    thread = desk.thread(id)
    assert [(each["folder"], each["body"]) for each in thread] == [
        ("inbox", "Which size fits?"),
        ("sent", "39.\n> 40: too wide"),
        ("inbox", "That one, please."),
    ]
    assert desk.thread(thread[1]["id"]) == thread
    assert {each["thread_id"] for each in thread} == {thread[0]["thread_id"]}
    assert [len(desk.thread(each["id"])) for each in (stranger, other_reply_to)] == [3, 1]


def test_a_reply_settles_what_it_answers_and_what_came_before(desk):
    mails = [letter(subject="1")]
    mails += [following(mails[0], subject="2"), following(mails[0], subject="3")]
    _, second, third = (desk.receive(mail)["id"] for mail in mails)
    assert desk.open(leave_out=[second]) == ["3"]
    reply(desk, second)
    assert desk.open() == ["3"]
    facts = desk.call("get_message", {"id": third}, {"look_up": True}).value["thread"]
    assert (facts["answered"], facts["answered_by_colleagues"]) == (True, [])
    colleagues = desk.file(ours(mails[2]))["id"]
    facts = desk.call("get_message", {"id": third}, {"look_up": True}).value["thread"]
    assert (desk.open(), facts["answered_by_colleagues"]) == ([], [colleagues])


def test_an_acknowledgement_or_a_note_leaves_a_message_open(desk):
    id = desk.receive(mail := letter())["id"]
    desk.file(ours(mail, Auto_Submitted="auto-replied"))
    desk.file(ours(mail, JON, subject="Fwd: Order"))
    reply(desk, id, to=[JON])
    assert desk.open() == ["Order"] and len(desk.thread(id)) == 4


def test_a_reply_settles_each_copy_of_a_message_and_nothing_that_it_does_not_name(desk):
    twice, archived = letter(subject="Twice"), letter()
    for mail in (twice, twice, following(archived, subject="Follow-up")):
        follow_up = desk.receive(mail)["id"]
    desk.file(ours(twice))
    desk.file(ours(archived))
    desk.file(ours(following(mail, "Bo", "bo@post.example"), "bo@post.example"))
    assert desk.open() == ["Follow-up"] and len(desk.thread(follow_up)) == 2


def test_our_own_form_is_answered_by_a_mail_to_the_outside(desk):
    reply(desk, desk.receive(letter("Form", "web@outdoor.example", body=f"From {ANA}"))["id"])
    assert desk.open() == []


def test_a_thread_keeps_what_a_customer_forwards_or_says_where_it_is(desk):
    below = "\n\n---------- Forwarded message ---------\nFrom: a@courier.example\n\nIt is "
    desk.receive(first := letter())
    desk.receive(following(first, subject="Fwd: Parcel", body=f"See below.{below}lost."))
    last = desk.receive(following(first, body=f"Now they say this.{below}found."))
    _, forward, quoting = desk.thread(last["id"])
    assert forward["body"].endswith("lost.") and "get_message" in quoting["cut"]


def test_no_odd_message_fails_a_list_or_loses_a_file(desk):
    returned = bounce(f"<{secrets.token_hex(2000)}@x>", ANA)
    desk.receive(returned.replace(b"text/rfc822-headers", b"message/rfc822"))
    desk.receive(
        b"From: a@x.example\n" + b"To: \xe9\n" * 20_000 + b'Content-Type: a/b; c="' + b";" * 60_000
    )
    packed = base64.encodebytes(letter(body="It is cracked.").as_bytes())
    listed = desk.receive(
        b"From: a@x.example\nContent-Type: message/rfc822\nContent-Disposition: attachment\n"
        b"Content-Transfer-Encoding: base64\n\n" + packed
    )
    assert "It is cracked." in desk.attachment(listed["id"], "1").value["text"]


def test_pages_are_full_although_the_gateway_leaves_messages_out(desk):
    ids = [desk.receive(letter(subject=str(number)))["id"] for number in range(6)]
    pages = [
        desk.call("list_messages", OPEN | {"limit": 2, "offset": at}, {"leave_out": ids[3:5]}).value
        for at in (0, 2, 4)
    ]
    assert [[each["subject"] for each in page] for page in pages] == [["5", "2"], ["1", "0"], []]


def test_a_bounce_opens_the_message_again_and_is_reported(desk):
    ids = [desk.receive(letter(subject=subject))["id"] for subject in ("Gone", "Copy", "Slow")]
    (gone, a), (copy, b), (_, c) = (reply(desk, id, cc=["bo@post.example"]) for id in ids)
    for report in (bounce(a, ANA), bounce(b, "bo@post.example"), bounce(c, ANA, "delayed")):
        desk.receive(report)
    (again,) = desk.list(**OPEN)
    assert again["subject"] == "Gone" and "came back" in again["notice"]
    assert set(desk.run(desk.connector.undelivered())) == {gone["id"], copy["id"]}


def test_search_finds_words_senders_and_dates(desk):
    desk.receive(letter(subject="Schlussrechnung", body="Zu RE-30418, bitte. GRÖSSE 100%"))
    desk.receive(letter("Form", "web@outdoor.example", "Form", Reply_To="Bo <bo@post.example>"))
    for query in ("rechnung", '"re-30418" bitte', "größe", "100%", ANA):
        assert desk.subjects(query=query) == ["Schlussrechnung"]
    assert desk.subjects(query="rechnung lampe") == desk.subjects(query="1_0") == []
    assert desk.subjects(**{"from": "Bo <BO@post.example>"}) == ["Form"]
    soon, lately = (datetime.now(UTC) + timedelta(minutes=n) for n in (1, -1))
    assert desk.subjects(since=soon.isoformat()) == []
    assert desk.subjects(since=lately.isoformat()) == ["Form", "Schlussrechnung"]
    assert "2026-06-01" in desk.call("list_messages", {"since": "yesterday"}).error


def test_nothing_before_the_read_window_is_shown(desk):
    mail = letter()
    mail.add_attachment(b"PK", "application", "zip", filename="secret.zip")
    id, window = desk.receive(mail)["id"], {"oldest": "2999-01-01T00:00:00+00:00"}
    for tool in ("list_messages", "get_thread"):
        assert desk.call(tool, {"id": id, "query": "order"}, window).value == []
    for tool in ("get_message", "get_attachment"):
        stub = desk.call(tool, {"id": id, "attachment": "2"}, window).value
        assert set(stub) == {"id", "received_at"}


def test_a_wait_ends_when_mail_comes(desk, request):
    assert desk.list(**OPEN, wait_seconds=0.05) == []
    if "office" in request.fixturenames:
        deliver = request.getfixturevalue("office").put
    else:
        database = Database.open(Settings.read(desk.environment), create=False)
        request.addfinalizer(database.close)

        def deliver(mail):
            Simulator(database).deliver(reading.parse(mail.as_bytes()), "inbox")

    threading.Timer(0.2, deliver, [letter()]).start()
    assert desk.subjects(**OPEN, wait_seconds=45) == ["Order"]


def test_a_long_thread_fits_a_model_and_leads_to_the_rest(desk):
    mails = [letter(body="0 " + "注文 " * 30_000)]
    mails += [following(mails[0], body=f"{number} " + "word " * 700) for number in range(1, 24)]
    id = [desk.receive(mail)["id"] for mail in mails][0]  # noqa: RUF015
    answer = desk.call("get_thread", {"id": id})
    newest, older = answer.value, desk.thread(id, before=answer.value[0]["id"])
    assert len(answer.text.encode()) < THREAD_BYTES + 500 and "before" in newest[0]["earlier"]
    assert [int(each["body"].split()[0]) for each in older + newest] == list(range(24))
    assert "get_message" in older[0]["cut"]

    parts, offset = [], 0
    while offset is not None:
        part = desk.call("get_message", {"id": id, "offset": offset, "max_characters": 40_000})
        parts, offset = [*parts, part.value["body"]], part.value["next_offset"]
    assert len(parts) == 3 and "".join(parts) == desk.get(id).value["body"]


def with_files():
    mail, forwarded = letter(body="See the files."), letter(subject="Lamp", body="It is cracked.")
    forwarded.add_attachment(PNG, "image", "png", filename="shade.png")
    mail.add_attachment(pdf(), "application", "octet-stream", filename="Rechnung März.pdf")
    mail.add_attachment("Größe;39", "csv", "iso-8859-1", filename="sizes.csv")
    mail.add_attachment(forwarded)
    return mail


def test_attachments_open_as_words_or_as_pictures(desk):
    listed = desk.receive(with_files())
    ids = [f"{listed['id']}/{part}" for part in ("2", "3", "4", "4.2")]
    names = "Rechnung März.pdf", "sizes.csv", "", "shade.png"
    assert {each["id"]: each["filename"] for each in listed["attachments"]} == dict(
        zip(ids, names, strict=True)
    )
    invoice, sizes, forwarded, photo = (
        desk.attachment(listed["id"], each["id"]) for each in listed["attachments"]
    )
    assert (invoice.value["text"], sizes.value["text"]) == ("Invoice RE-30418", "Größe;39")
    assert "Subject: Lamp\n\nIt is cracked." in forwarded.value["text"]
    (picture,) = photo.pictures
    assert (picture["mimeType"], base64.b64decode(picture["data"])) == ("image/png", PNG)
    assert photo.value["bytes"] == listed["attachments"][3]["bytes"] == len(PNG)
    assert ", ".join(ids) in desk.attachment(listed["id"], "9").error


@pytest.mark.parametrize("desk", ["live"], indirect=True)
def test_an_attachment_past_a_limit_is_refused_with_the_limit(desk):
    mail, too_many = letter(), attachments.MOST_PAGES + 1
    files = {
        "big.png": (bytes(5_100_000), "the limit for its kind is 5 MB"),
        "long.pdf": (pdf(pages=too_many), f"{too_many} pages, and the limit is"),
        "locked.pdf": (pdf(password="secret"), "needs a password"),
        "broken.pdf": (b"%PDF-1.7", "damaged"),
        "all.zip": (b"PK", "Only a PDF"),
    }
    for name, (content, _) in files.items():
        mail.add_attachment(content, "application", "octet-stream", filename=name)
    id = desk.receive(mail)["id"]
    for name, (_, said) in files.items():
        assert said in desk.attachment(id, name).error


def test_a_closed_or_handed_over_message_is_no_work_until_a_person_reopens_it(desk):
    thanks, hard = (desk.receive(letter(subject=each))["id"] for each in ("Thanks", "Hard"))
    calls = {
        "close_message": {"id": thanks, "reason": "A thank-you."},
        "hand_over": {"id": hard, "to": [JON], "note": "Yours."},
    }
    tickets = {tool: ticket_for(tool, arguments) for tool, arguments in calls.items()}
    answers = {tool: desk.change(tool, calls[tool], ticket) for tool, ticket in tickets.items()}
    assert answers["hand_over"].value["body"].endswith("Subject: Hard\n\nWhere is it?")
    assert desk.open() == [] and desk.get(thanks).value
    assert [each["arguments"] for each in desk.export()["filings"]] == list(calls.values())
    for tool, ticket in tickets.items():
        assert desk.settle(ticket) == {"outcome": "executed", "result": answers[tool].result}
        assert desk.change(tool, calls[tool], ticket).is_unknown
        assert desk.run(desk.connector.take_back(ticket, None))
    assert desk.open() == ["Hard", "Thanks"]
    assert "A person has reopened" in desk.close_message(thanks).error


def test_the_forward_of_a_doubtful_mail_warns_and_is_not_answered_at_its_sender(desk):
    for headers, warning in (({}, None), ({"X_Spam_Flag": "YES"}, "Warning: This was marked")):
        forward = desk.hand_over(desk.receive(letter(**headers))["id"]).value
        assert bool(forward["reply_to"]) == (warning is None)
        assert warning in forward["body"] if warning else "Warning" not in forward["body"]


def test_a_closing_or_a_hand_over_needs_a_ticket_for_all_of_its_arguments(desk):
    id, other = (desk.receive(letter())["id"] for _ in range(2))
    asked = {"id": id, "to": [JON], "note": "Yours."}
    for changed in ({"id": other}, {"note": "Mine."}):
        ticket = ticket_for("hand_over", asked)
        assert "other content" in desk.change("hand_over", asked | changed, ticket).error
    for_a_send = ticket_for("send_message", asked, action="hand_over")
    assert "does not bind id" in desk.change("hand_over", asked, for_a_send).error
    assert "signed ticket" in desk.call("close_message", {"id": id, "reason": "No."}).error
    sent = desk.send().value["id"]
    assert "that we sent" in desk.close_message(sent).error + desk.hand_over(sent).error
    assert len(desk.open()) == 2


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_threads_and_open_work_are_the_same_in_whatever_order_mail_is_read(environment, data):
    mails, messages = [], []
    for number in range(data.draw(st.integers(2, 7))):
        parent = data.draw(st.sampled_from([None, *mails]))
        links = {"In_Reply_To": parent["Message-ID"]} if parent else {}
        customer = data.draw(st.sampled_from([ANA, "eve@post.example"]))
        is_ours = data.draw(st.booleans())
        mails.append(
            letter("X", COMPANY, To=customer, **links)
            if is_ours
            else letter("X", customer, **links)
        )
        about = str(number), "sent" if is_ours else "inbox", f"2026-01-01T00:00:0{number}.000Z"
        messages.append(read_message(reading.parse(mails[-1].as_bytes()), *about))

    def indexed(transaction, order):
        index = Index("test", COMPANY)
        for message in order:
            index.add(transaction, [Arrival(message, 0)])
        rows = transaction.rows("SELECT id, thread_id, party, is_open FROM mail_index ORDER BY id")
        transaction.run("DELETE FROM mail_index")
        return rows

    shuffled = data.draw(st.permutations(messages))
    with closing(Database.open(Settings.read(environment), create=True)) as database:
        in_order, otherwise = (
            database.write_now(lambda tx, each=each: indexed(tx, each))
            for each in (messages, shuffled)
        )
    assert otherwise == in_order
    for row, message in zip(in_order, messages, strict=True):
        assert message.folder == "sent" or row["party"] == f"{message.sender.email}\n"
