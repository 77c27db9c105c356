"""The signature, the quote, and the connector's own check of a mail's files."""

import base64
import hashlib

import pytest

from email_connector.errors import SetupError
from email_connector.finishing import Finisher
from email_connector.mail import reading
from email_connector.simulator import Simulator
from gateway.hap.content import Binding, content_hash
from tests.email_connector.harness import FULL_BINDING, MAIL, ticket_for
from tests.email_connector.live.servers import letter

ANA, BEN, FORM = "ana@ruiz.example", "ben@post.example", "forms@outdoor.example"
FOOTER = "Müller GmbH\nKiel"


def delivered(mailbox, mail):
    simulator = Simulator(mailbox.connector._database)
    return simulator.deliver(reading.parse(mail.as_bytes()), "inbox", "mx.example")


@pytest.mark.parametrize(
    ("headers", "recipients", "is_quoted"),
    [
        ({}, {"to": ["Ana <ANA@ruiz.example>"]}, True),
        ({}, {"to": [BEN]}, False),
        ({}, {"cc": [BEN]}, False),
        ({"Cc": BEN}, {"cc": [BEN]}, True),
        ({"email": FORM, "Reply_To": ANA}, {}, True),
        ({"email": FORM, "Reply_To": ANA, "subject": "Fwd: Order"}, {}, False),
        ({"email": FORM, "Reply_To": ANA, "subject": "[EXTERNAL] Re: WG: Order"}, {}, False),
        ({"email": FORM, "Reply_To": ANA, "subject": "I: Ordine"}, {}, False),
        ({"Authentication_Results": "mx.example; dmarc=fail"}, {}, False),
        ({"X_Spam_Flag": "YES"}, {}, False),
    ],
)
def test_a_message_is_quoted_only_to_those_who_were_on_it(start, headers, recipients, is_quoted):
    mailbox = start(EMAIL_SIGNATURE=FOOTER, EMAIL_QUOTE="Yes")
    id = delivered(mailbox, letter(body="My PIN is 4711.\n\n> Earlier", **headers))
    text = mailbox.get(mailbox.send(in_reply_to=id, **recipients).value["id"]).value["body"]
    signed = f"It left today.\n\n-- \n{FOOTER}"
    assert text.startswith(signed)
    assert text.endswith(":\n> My PIN is 4711.\n>\n> > Earlier") if is_quoted else text == signed
    (sent,) = mailbox.export()["sent"]
    assert f"{sent['body']}\n\n{sent['ending']}" == text and sent["body"] == MAIL["body"]


def test_a_quote_shows_the_agent_nothing_from_before_its_read_window(start):
    mailbox = start(EMAIL_QUOTE="true")
    sent = mailbox.send(in_reply_to=delivered(mailbox, letter())).value
    for oldest, is_shown in (("2020-01-01", True), (sent["received_at"], False)):
        read = mailbox.call("get_message", {"id": sent["id"]}, {"oldest": oldest}).value
        assert ("Where is it?" in read["body"]) == is_shown


def test_a_hand_over_is_signed_and_a_quote_loses_an_erased_address(start):
    mailbox = start(EMAIL_SIGNATURE=FOOTER, EMAIL_QUOTE="true")
    id = delivered(mailbox, letter(body=f"It is a gift for {BEN}."))
    assert mailbox.send(in_reply_to=id).value
    assert mailbox.erase(BEN)
    assert mailbox.hand_over(id).value
    reply, forward = mailbox.export()["sent"]
    assert "a gift for" in reply["ending"] and BEN not in reply["ending"]
    assert forward["ending"] == f"-- \n{FOOTER}"


@pytest.mark.parametrize(
    "saved",
    [
        FOOTER,
        f"\ufeff{FOOTER}\n\n".replace("\n", " \r\n"),
        f"-- \n{FOOTER}",
        FOOTER.replace("\n", "\r"),
    ],
)
def test_a_signature_is_the_same_however_its_file_was_saved(tmp_path, saved):
    (tmp_path / "footer.txt").write_bytes(saved.encode())
    assert Finisher.read({"EMAIL_SIGNATURE": f" @ {tmp_path}/footer.txt "}) == Finisher(FOOTER)


@pytest.mark.parametrize(
    ("setting", "value", "saved", "said"),
    [
        ("EMAIL_SIGNATURE", "@{}", FOOTER.encode("utf-16"), "not UTF-8"),
        ("EMAIL_SIGNATURE", "@{}", FOOTER.encode("cp1252"), "not UTF-8"),
        ("EMAIL_SIGNATURE", "@{}", b"\n", "empty"),
        ("EMAIL_SIGNATURE", "@{}", b"x" * 10_001, "over 10,000"),
        ("EMAIL_SIGNATURE", "@~no-one/footer.txt", b"", "cannot be read"),
        ("EMAIL_QUOTE", "always", b"", "true or false"),
        ("EMAIL_DOCUMENTS_DIR", "{}", b"", "no folder"),
    ],
    ids=range(7),
)
def test_a_mailbox_does_not_start_with_a_setting_that_it_cannot_obey(
    start, tmp_path, setting, value, saved, said
):
    (tmp_path / "file").write_bytes(saved)
    with pytest.raises(SetupError, match=f"{setting}.*{said}"):
        start(**{setting: value.format(tmp_path / "file")})


def file(content=b"Label", name="label.pdf", content_type="application/pdf"):
    packed = base64.b64encode(content).decode()
    return {"filename": name, "contentType": content_type, "contentBase64": packed}


def ticket_with(content=b"Label", name="label.pdf"):
    bound = MAIL | {
        "attachments": [{"filename": name, "sha256": hashlib.sha256(content).hexdigest()}]
    }
    hashed = content_hash(Binding.parse(FULL_BINDING), bound)
    return ticket_for("send_message", MAIL, contentHash=hashed, contentBinding=FULL_BINDING)


def test_only_the_very_files_that_the_ticket_binds_are_sent(simulator):
    def sent(attachments, ticket):
        return simulator.change("send_message", MAIL | {"attachments": attachments}, ticket)

    for others in ([file(b"Other")], [file(name="other.pdf")], [file(), file()], []):
        assert "other content" in sent(others, ticket_with()).error
    assert "does not bind attachments" in sent([file()], ticket_for("send_message", MAIL)).error
    assert "line break" in sent([file(name="a\nb")], ticket_with(name="a\nb")).error
    assert "must be a list of" in sent([{"connector": "email"}], ticket_with()).error
    assert simulator.export()["sent"] == []
    assert sent([file()], ticket_with()).value["attachments"][0]["bytes"] == 5


def test_a_file_that_claims_to_be_a_message_arrives_as_its_bytes(live, office):
    content = b"From: a@b.example\n\nBare line feeds\n"
    attached = MAIL | {"attachments": [file(content, "a.eml", "message/rfc822")]}
    assert live.change("send_message", attached, ticket_with(content, "a.eml")).value
    typed = MAIL | {"attachments": [file(content, "a.txt", "text/plain; charset=windows-1252")]}
    assert live.change("send_message", typed, ticket_with(content, "a.txt")).value
    assert next(office.smtp.messages[1].iter_attachments()).get_content_charset() == "windows-1252"
    (part,) = office.smtp.messages[0].iter_attachments()
    assert (part.get_filename(), part.get_content()) == ("a.eml", content)
