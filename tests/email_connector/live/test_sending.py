"""Real sends, and all the ways in which one can be cut short."""

import asyncio
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from email_connector.arguments import draft
from email_connector.errors import Refused
from email_connector.live.account import Account
from email_connector.live.composing import compose
from email_connector.live.sending import SMTP_CONNECTIONS
from email_connector.live.smtp import Submission
from gateway.hap.content import Binding, content_hash
from tests.email_connector.harness import BINDING, MAIL, Served, ticket_for
from tests.email_connector.live.servers import COMPANY, Dovecot, Smtp, letter
from tests.processes import eventually

SENT = Dovecot.SENT


def test_a_reply_threads_under_the_customers_message_and_matches_its_ticket(office, live):
    office.put(letter(Message_ID="<two@mail.example>", References="<one@mail.example>"))
    reply = {
        "to": ["Jürgen Weiß <j@weiss.example>"],
        "cc": ["J@weiss.example", "boss@outdoor.example"],
        "subject": "Re: Größe 39",
        "body": "Grüße,\n.\n..and a long line " + "x" * 2000,
        "in_reply_to": live.list()[0]["id"],
    }
    ticket = ticket_for("send_message", reply)
    assert live.change("send_message", reply | {"bcc": ["x@y.example"]}, ticket).value
    (envelope,), (message,) = office.smtp.accepted, office.smtp.messages
    assert (envelope.mail_from, envelope.rcpt_tos) == (COMPANY, ["j@weiss.example", reply["cc"][1]])
    assert message["In-Reply-To"] == "<two@mail.example>"
    assert message["References"] == "<one@mail.example> <two@mail.example>"
    assert message["Message-ID"] == f"<{ticket['id']}@outdoor.example>"
    assert message["X-HAP-Ticket"] == ticket["id"] and message["Date"].datetime
    received = {name: list(map(str, message[name].addresses)) for name in ("to", "cc")}
    received |= {"subject": str(message["Subject"]), "body": message.get_content()}
    assert content_hash(Binding.parse(BINDING), received) == ticket["contentHash"]
    (original,), (copy,) = office.flags(), office.flags(SENT)
    assert original - {b"\\Recent"} == {b"\\Answered"} and b"\\Seen" in copy


@pytest.mark.parametrize("setting", ["", "server"])
def test_no_second_copy_is_filed_where_the_server_files_its_own(office, start, setting):
    if not setting:
        office.smtp.on["accepted"] = lambda envelope: office.put(envelope.content, SENT)
    assert start(**office.settings, EMAIL_SENT_COPY=setting).send().value
    assert len(office.flags(SENT)) == (0 if setting else 1)


def test_a_send_stands_although_the_copy_and_the_flag_fail(office, start, caplog):
    office.imap.create_folder("Desk")
    office.put(letter(), "Desk")
    url = office.settings["EMAIL_IMAP_URL"] + "/Desk"
    live = start(**office.settings | {"EMAIL_IMAP_URL": url, "EMAIL_SENT_FOLDER": "Missing"})

    def take_the_original_away(_):
        office.imap.rename_folder("Desk", "Gone")

    office.smtp.on["accepted"] = take_the_original_away
    sent = live.send(in_reply_to=live.list()[0]["id"]).value
    assert live.get(sent["id"]).value == sent and len(office.smtp.accepted) == 1
    assert "no copy was put in Sent" in caplog.text and "not flagged" in caplog.text


def test_one_refused_recipient_means_nothing_for_anyone(office, live):
    office.smtp.on["RCPT"] = lambda argument: "550 No such user" if "gone" in argument else None
    error = live.send(cc=["gone@ruiz.example"]).error
    assert "gone@ruiz.example (550 No such user)" in error and "Nothing was sent" in error
    assert "DATA" not in office.smtp.commands


@pytest.mark.parametrize(
    ("step", "reply"),
    [
        *[(step, Smtp.HANG_UP) for step in ("AUTH", "MAIL", "RCPT", "DATA")],
        ("DATA", "554 No"),
        ("received", "451 Not now"),
        ("received", "550 Spam"),
    ],
    ids=lambda value: value if isinstance(value, str) else "hang-up",
)
def test_a_message_that_the_server_cannot_have_taken_has_failed(office, live, step, reply):
    office.smtp.on[step] = lambda _: reply
    ticket = ticket_for("send_message", MAIL)
    error = live.change("send_message", MAIL, ticket).error
    record = live.export()
    assert ([each["message"] for each in record["refusals"]], record["sent"]) == ([error], [])
    office.smtp.on.clear()
    assert live.settle(ticket) == {"outcome": "void"}
    assert "void" in live.change("send_message", MAIL, ticket).error
    assert office.smtp.accepted == []


@pytest.mark.parametrize(
    ("step", "reply", "mails"),
    [("received", Smtp.HANG_UP, 0), ("accepted", Smtp.HANG_UP, 1), ("accepted", "421 Bye", 1)],
    ids=["hang-up before accepting", "hang-up after accepting", "shutdown after accepting"],
)
def test_a_lost_verdict_is_unknown_and_never_tried_again(office, live, step, reply, mails):
    office.put(letter())
    mail = MAIL | {"in_reply_to": live.list()[0]["id"]}
    ticket = ticket_for("send_message", mail)
    office.smtp.on[step] = lambda _: reply
    assert live.change("send_message", mail, ticket).is_unknown
    office.smtp.on.clear()
    assert live.settle(ticket) == {"outcome": "unknown"}
    assert live.change("send_message", mail, ticket).is_unknown
    assert (len(office.smtp.accepted), office.smtp.commands.count("DATA")) == (mails, 1)
    assert live.list(unanswered=True) == live.export()["sent"] == live.export()["changes"] == []
    assert live.export()["spent_tickets"][0]["state"] == "unknown"


def test_an_unknown_send_is_settled_by_the_servers_copy_in_sent(office, live):
    office.put(letter())
    mail = MAIL | {"in_reply_to": live.list()[0]["id"]}
    ticket = ticket_for("send_message", mail)
    office.smtp.on["accepted"] = lambda _: Smtp.HANG_UP
    assert live.change("send_message", mail, ticket).is_unknown
    office.put(office.smtp.accepted[0].content, SENT)
    assert live.settle(ticket)["outcome"] == live.settle(ticket)["outcome"] == "executed"
    record = live.export()
    assert [len(record[part]) for part in ("sent", "changes", "refusals")] == [1, 1, 0]
    assert b"\\Answered" in office.flags()[0] and len(office.flags(SENT)) == 1


def test_a_send_that_was_given_up_while_it_queued_takes_no_turn_at_the_server(office, live, start):
    tickets = [ticket_for("send_message", MAIL) for _ in range(SMTP_CONNECTIONS + 1)]
    other, go_on = start(**office.settings), threading.Event()
    office.smtp.on["AUTH"] = lambda _: go_on.wait(30) and None
    calls = [("send_message", MAIL | {"ticket_id": t["id"]}, {"ticket": t}) for t in tickets]
    with ThreadPoolExecutor(1) as thread:
        sending = thread.submit(live.together, calls)
        for each in tickets:
            eventually(lambda id=each["id"]: asyncio.run(live.connector.may_still_act(id, None)))
        assert [other.settle(each) for each in tickets] == [{"outcome": "void"}] * len(tickets)
        go_on.set()
    assert all("void" in answer.error for answer in sending.result())
    assert office.smtp.commands.count("AUTH") == SMTP_CONNECTIONS


def test_a_ticket_voided_while_its_send_is_under_way_sends_nothing(office, live, start):
    ticket, reached, go_on = ticket_for("send_message", MAIL), threading.Event(), threading.Event()

    def pause(_):
        reached.set()
        go_on.wait(30)

    office.smtp.on["RCPT"] = pause
    with ThreadPoolExecutor(1) as thread:
        sending = thread.submit(live.change, "send_message", MAIL, ticket)
        assert reached.wait(30)
        assert start(**office.settings).settle(ticket) == {"outcome": "void"}
        go_on.set()
    assert "void" in sending.result().error and "DATA" not in office.smtp.commands


@pytest.mark.parametrize(
    ("step", "outcome", "mails"),
    [
        ("AUTH", "void", 0),
        ("RCPT", "void", 0),
        ("DATA", "unknown", 0),
        ("accepted", "unknown", 1),
        ("QUIT", "executed", 1),
    ],
)
def test_killing_the_connector_never_gives_two_mails(office, start, step, outcome, mails):
    doomed, ticket = start(Served, **office.settings), ticket_for("send_message", MAIL)

    def kill(_):
        doomed.process.kill()

    office.smtp.on[step] = kill
    with pytest.raises(httpx.TransportError):
        doomed.change("send_message", MAIL, ticket)
    office.smtp.on.clear()
    restarted = start(**office.settings)
    assert restarted.settle(ticket)["outcome"] == outcome
    assert restarted.change("send_message", MAIL, ticket).result["isError"]
    assert len(office.smtp.accepted) == mails
    assert len(office.flags(SENT)) == (1 if outcome == "executed" else 0)


def test_a_send_may_be_in_flight_until_its_own_process_has_given_up(office, live, start):
    def may_still_act(process):
        return asyncio.run(process.connector.may_still_act(ticket["id"], None))

    ticket = ticket_for("send_message", MAIL)
    office.smtp.on["accepted"] = lambda _: Smtp.HANG_UP
    assert live.change("send_message", MAIL, ticket).is_unknown
    other = start(**office.settings)
    assert (may_still_act(live), may_still_act(other)) == (False, True)

    long_ago = "UPDATE spent_tickets SET at = '2020-01-01T00:00:00Z'"
    with (
        closing(sqlite3.connect(Path(live.environment["HAP_DATA_DIR"], "email.db"))) as database,
        database,
    ):
        database.execute(long_ago)
    assert not may_still_act(other)


def test_a_process_that_wakes_too_late_does_not_complete_its_message(office):
    account = Account.read(office.settings)
    outgoing = compose(draft(MAIL).sent_by(account.sender), "a-ticket", [])
    with closing(Submission(account)) as submission, pytest.raises(Refused, match="too long"):
        submission.open()
        submission.announce(outgoing)
        submission.hand_over(outgoing, deadline=0)
    assert "DATA" in office.smtp.commands and office.smtp.accepted == []
