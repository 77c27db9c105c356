"""Erasing one customer from the mailbox's own database, simulated and live."""

from datetime import UTC, datetime, timedelta

import pytest

from email_connector.customers import Customer, possible_addresses
from email_connector.errors import Refused
from gateway.audit.reconciling import Reconciliation, Record
from tests.email_connector.harness import EXAMPLE, STRANGER, package, ticket_for
from tests.email_connector.live.servers import COMPANY, Dovecot, Wire, letter
from tests.remains import files_holding, holding

ANA, BO = "ana@ruiz.example", "bo@berg.example"
TOOLS = {tool: tool for tool in ("send_message", "hand_over", "close_message", "load_simulation")}


def ago(**time):
    return datetime.now(UTC) - timedelta(**time)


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
    assert live.erase(ANA)["messages"] == 9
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


def test_unanswered_mail_that_was_never_copied_is_counted(office, live):
    office.put(letter(subject="zebra"), at=ago(days=4))
    office.put(letter("Form", "form@forms.example", "zebra", Reply_To=ANA), at=ago(days=40))
    office.put(letter("Dana", f"d{ANA}", "Dana"), at=ago(days=4))
    shown = live.erase(ANA, dry_run=True)
    assert (shown["messages"], shown["open"], shown["others"]) == (2, 2, 1)
    assert live.erase(ANA) == shown and not shown["server_unchecked"]
    assert live.subjects() == ["Dana"] and not holding(live.environment, "zebra")


def test_a_mail_server_that_is_away_is_said_and_its_mail_is_counted_later(
    office, start, closed_later
):
    imap, smtp = closed_later(Wire(office.dovecot.port)), closed_later(Wire(office.smtp.port))
    live = start(**office.settings_through(imap, smtp))
    for minutes in (90, 30):
        office.put(letter(subject=f"zebra {minutes}"), at=ago(minutes=minutes))
    imap.unplug()
    assert live.erase(ANA)["server_unchecked"]
    imap.plug_in()
    again = live.erase(ANA)
    assert (again["open"], again["server_unchecked"], live.subjects()) == (2, False, [])


def test_an_erased_hand_over_of_other_mail_holds_when_the_server_renumbers(office, start):
    def settings(folder):
        return office.settings | {"EMAIL_IMAP_URL": f"{office.settings['EMAIL_IMAP_URL']}/{folder}"}

    mail, at = letter("Max", "max@m.example", "Gift", f"It is for {ANA}."), ago(minutes=5)
    office.imap.create_folder("Desk")
    office.put(mail, "Desk", at)
    live = start(**settings("Desk"))
    assert live.hand_over(live.list()[0]["id"]).value
    assert live.erase(ANA)["messages"] == 1
    live.close()
    office.imap.delete_folder("Desk")
    office.imap.create_folder("Desk")
    office.put(mail, "Desk", at)
    live = start(**settings("Desk"))
    assert (live.subjects(), live.subjects(unanswered=True)) == (["Gift"], [])
    live.erase("max@m.example")
    assert not holding(live.environment, "max@m.example")


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("invoice jo@j.example.pdf", "invoice [erased].pdf"),
        ("jo@j.example_2024.PDF", "[erased]_2024.PDF"),
        ("ask _jo@j.example_.", "ask [erased]."),
        ("jo@j.example-thanks", "[erased]-thanks"),
        ("/?to=JO%40j.example&x", "/?to=[erased]&x"),
        ("mailto%3Ajo%40j.example", "mailto%3A[erased]"),
        *((other, other) for other in ("_jo@j.example", "mary_jo@j.example_", "a.jo@j.example")),
        *(
            (other, other)
            for other in ("jo@j.example-shop.com", "jo@j.example.au", "jo@j.examples")
        ),
        *((other, other) for other in ("jo@j.example.pdf.com", "a%2Bjo%40j.example")),
    ],
)
def test_the_address_is_found_in_other_forms_but_not_in_someone_else_s(text, left):
    assert Customer("jo@j.example").taken_out_of(text) == left
    assert text == left or "jo@j.example" in map(str.lower, possible_addresses(text))


def test_other_people_s_mail_loses_the_address_whether_it_is_copied_before_or_after(office, live):
    for at in (ago(minutes=5), ago(days=30)):
        mail = letter("Bo", BO, "Bill", f"Ask _{ANA}_, or see /?to=ana%40ruiz.example")
        mail.add_attachment(b"x", "application", "pdf", filename=f"invoice {ANA}.pdf")
        office.put(mail, at=at)
    assert live.erase(ANA)["mentions"] == 1
    assert [m["attachments"][0]["filename"] for m in live.list()] == ["invoice [erased].pdf"] * 2
    assert not holding(live.environment, "ruiz.example")


def test_a_late_bounce_of_erased_mail_is_not_stored_and_still_tells_another_s_thread(office, live):
    office.put(letter("Bo", BO, "Tent"), at=ago(minutes=5))
    assert live.send(to=[BO], body=f"zebra of {ANA}", in_reply_to=live.list()[0]["id"]).value
    assert live.send(to=[ANA], body="Your zebra").value
    live.erase(ANA)
    office.imap.select_folder(Dovecot.SENT)
    for copy in office.imap.fetch(office.imap.search(), ["RFC822"]).values():
        quoted = f"It could not be delivered.\n\n{copy[b'RFC822'].decode()}"
        bounce = letter("Mail", "MAILER-DAEMON@mail.example", "Undelivered Mail", quoted)
        office.put(bounce, at=ago(minutes=-1))
    assert live.subjects() == ["Tent"] and not holding(live.environment, "zebra", ANA)
    assert len(live.run(live.connector.undelivered())) == 1
