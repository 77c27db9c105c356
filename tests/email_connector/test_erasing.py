"""Erasing one customer from the mailbox's own database, simulated and live."""

from datetime import UTC, datetime, timedelta

import pytest

from email_connector.errors import Refused
from gateway.audit.reconciling import Reconciliation, Record
from tests.email_connector.harness import EXAMPLE, STRANGER, package, ticket_for
from tests.email_connector.live.servers import COMPANY, Dovecot, letter
from tests.remains import files_holding, holding

ANA, BO = "ana@ruiz.example", "bo@berg.example"
TOOLS = {tool: tool for tool in ("send_message", "hand_over", "close_message", "load_simulation")}


def findings(mailbox, record=None):
    """Against a log that has every ticket that the mailbox has spent."""
    spent = mailbox.export()["spent_tickets"]
    log = [{"kind": "ticket", "ticket": each["ticket"]} for each in spent]
    result = Reconciliation(Record.model_validate(record or mailbox.export()), TOOLS, log)
    return [each.kind for each in result.findings]


def ids_by_subject(mailbox):
    return {message["subject"]: message["id"] for message in mailbox.list()}


def worked_through(mailbox):
    """Ana's three requests are answered, closed and handed over. Bo's first is answered."""
    ids = ids_by_subject(mailbox)
    mailbox.send(to=["Ana Ruiz <ANA@ruiz.example>"], body="Re zebra", in_reply_to=ids["zebra 1"])
    assert mailbox.close_message(ids["zebra 2"], "She found her zebra.").value
    assert mailbox.hand_over(ids["zebra 3"], note="A zebra for you.").value
    assert mailbox.send(to=[BO], cc=[ANA], body="For both zebras", in_reply_to=ids["Tent"]).value
    assert mailbox.send(to=[f"d{ANA}"], subject="Dana", body="Another customer.").value
    return ids


REQUESTS = [
    *(("Ana Ruiz", ANA, f"zebra {n}", "My zebra is late. " * 500 * n) for n in (1, 2, 3, 4)),
    ("Bo Berg", BO, "Tent", "Where is it?"),
    ("Bo Berg", BO, "Gift", f"Send the stove to {ANA.upper()}."),
]
HERS = ("zebra", "Ana Ruiz", f'"{ANA}', f" {ANA}", f"<{ANA}")


def check_that_only_ana_is_gone(mailbox, ids):
    assert mailbox.subjects() == ["Gift", "Tent"]
    assert mailbox.subjects(unanswered=True) == ["Gift"]
    assert mailbox.subjects(folder="sent") == ["Dana"]
    assert mailbox.get(ids["Gift"]).value["body"].strip() == "Send the stove to [erased]."
    assert "Unknown" in mailbox.get(ids["zebra 1"]).error
    assert not holding(mailbox.environment, *HERS)
    assert findings(mailbox) == []


def test_a_simulated_customer_leaves_no_trace_and_the_record_still_reconciles(stored, start):
    cases = package(*REQUESTS)
    cases["cases"][0]["reply"]["body"] = "The people's zebra."
    stored.load(cases)
    ids = worked_through(stored)
    start(**stored.environment).close()  # a start makes the daily backup
    shown = stored.erase(ANA, dry_run=True)
    assert (shown["messages"], shown["open"], shown["mentions"]) == (7, 1, 1)
    assert set(shown["ids"]) == {id for subject, id in ids.items() if "zebra" in subject}
    before = holding(stored.environment, *HERS)
    assert "email.backup.db" in before or "reference_replies" in before

    assert stored.erase(ANA) == shown
    check_that_only_ana_is_gone(stored, ids)
    check_that_only_ana_is_gone(start(**stored.environment), ids)
    assert stored.erase(ANA)["messages"] == 0


def test_erased_mail_hides_neither_a_missing_ticket_nor_another_text(simulator):
    simulator.load(package(*REQUESTS))
    worked_through(simulator)
    alter = "UPDATE messages SET body = 'Not what was signed' WHERE body = 'Re zebra'"
    unticket = "UPDATE messages SET receipt_id = NULL WHERE body = 'For both zebras'"
    for sql in (alter, unticket):
        simulator.connector._database.write_now(lambda tx, sql=sql: tx.run(sql))
    before = findings(simulator)
    simulator.erase(ANA)
    assert findings(simulator) == before and {"wrong_content", "no_ticket"} <= set(before)

    record = simulator.export()
    record["sent"][-1] |= {"erased": record["sent"][0]["erased"], "body": "", "subject": ""}
    assert findings(simulator, record).count("wrong_content") == 2


def test_only_a_fresh_order_that_the_gateway_signed_for_this_mailbox_erases(simulator):
    simulator.load()
    address = EXAMPLE["cases"][0]["request"]["from"]["email"]
    orders = {
        "not signed": simulator.order(address, STRANGER),
        "signed by a key": simulator.order(address, dry_run=True) | {"dry_run": False},
        "not fresh": simulator.order(address, timestamp=1),
        "another mailbox": simulator.order(address, target="other"),
        "one `address`": simulator.order("%"),
        "needs `order`": ticket_for("clear_simulation", {}),
        "own address": simulator.order(simulator.list()[0]["to"][0]),
    }
    for words, order in orders.items():
        with pytest.raises(Refused, match=words):
            simulator.run(simulator.connector.erase(order))
    assert len(simulator.list()) == len(EXAMPLE["cases"])


def test_a_thread_with_a_call_under_way_is_kept_and_a_spent_ticket_stays_spent(simulator):
    simulator.load(package(*REQUESTS[:2]))
    mail = {"to": [ANA], "subject": "Re", "body": "x", "in_reply_to": simulator.list()[0]["id"]}
    ticket = ticket_for("send_message", mail)
    simulator.change("send_message", mail, ticket)
    erased = simulator.erase(ANA, keep=[ticket["id"]])
    assert (erased["messages"], erased["kept"], simulator.subjects()) == (1, 2, ["zebra 2"])
    assert simulator.erase(ANA)["messages"] == 2
    assert simulator.settle(ticket)["outcome"] == "executed"
    assert simulator.change("send_message", mail, ticket).is_unknown


def test_live_mail_is_not_copied_again_though_the_server_still_has_it(office, start):
    def ago(**time):
        return datetime.now(UTC) - timedelta(**time)

    for number, (name, address, subject, body) in enumerate(REQUESTS):
        office.put(letter(name, address, subject, body), at=ago(minutes=10 - number))
    live = start(**office.settings)
    ids = worked_through(live)
    # The mailbox has not copied these by the time of the erasure.
    office.put(letter(subject="Old zebra", Message_ID="<old@ruiz.example>"), at=ago(days=90))
    answer = letter("Jon", COMPANY, "Re: Old zebra", To=ANA, In_Reply_To="<old@ruiz.example>")
    office.put(answer, Dovecot.SENT, ago(days=89))
    live.close()

    live = start(**office.settings)
    assert live.erase(ANA)["messages"] == 7
    check_that_only_ana_is_gone(live, ids)
    office.imap.select_folder("INBOX")
    office.imap.add_flags(office.imap.search(), ["\\Seen"])
    check_that_only_ana_is_gone(live, ids)
    live.close()

    # Other settings have every message read again, and a move gives each a new number.
    live = start(**office.settings, EMAIL_AUTHSERV_ID="mx.example")
    assert live.subjects(unanswered=True) == ["Gift"]
    hers = office.imap.search(["FROM", ANA])
    office.imap.copy(hers, "INBOX")
    office.imap.delete_messages(hers)
    office.imap.expunge()
    assert (live.subjects(), live.subjects(unanswered=True)) == (["Gift", "Tent"], ["Gift"])
    assert not files_holding(live.environment["HAP_DATA_DIR"], "zebra", "Ana Ruiz")

    office.put(letter(subject="A new question"))
    assert live.subjects(unanswered=True) == ["A new question", "Gift"]
