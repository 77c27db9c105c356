from email import message_from_bytes, policy

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from email_connector.addresses import Address
from email_connector.arguments import Draft
from email_connector.errors import Refused
from email_connector.live.composing import compose
from gateway.hap.content import normal_text

HEADERS = {"Date", "From", "To", "Subject", "Message-ID", "X-HAP-Ticket", "MIME-Version"}
HEADERS |= {"Content-Type", "Content-Transfer-Encoding", "Auto-Submitted"}


def composed(to="a@b.example", subject="S", body="B", thread=(), ticket="t-1"):
    sender = Address("Büro", "help@müller.example")
    outgoing = compose(Draft([to], [], subject, body, None).sent_by(sender), ticket, thread)
    return outgoing, message_from_bytes(outgoing.data, policy=policy.default)


def pieces(*extra):
    awkward = [" ", "\t", "ü", "🙂", "=?utf-8?q?x=0D=0ABcc:_c?=", "Bcc: c", ".", "=", "x" * 500]
    return st.lists(st.sampled_from([*awkward, ",", "(", *extra]), max_size=6).map("".join)


@settings(max_examples=200)
@given(name=pieces(), subject=pieces('"'), body=pieces("\r", "\n", "\x0b", "\x85", "\u2028"))
@example(name="Ruiz, Ana", subject=" lead", body="\n.\r\n.\r.")
def test_any_text_arrives_unchanged_and_none_becomes_a_header(name, subject, body):
    outgoing, message = composed(f'"{name[:900]}" <a@b.example>', subject + "!", body + "!")
    assert set(message) == HEADERS and len(message) == len(HEADERS)
    assert [each.addr_spec for each in message["To"].addresses] == outgoing.recipients
    assert message["Subject"] == subject + "!"
    assert normal_text(message.get_content()) == normal_text(body + "!")
    lines = outgoing.data.split(b"\r\n")
    assert outgoing.data.isascii() and lines[-1] == b""
    assert all(len(line) <= 998 and b"\r" not in line and b"\n" not in line for line in lines)


def test_international_domains_are_written_in_ascii():
    outgoing, message = composed("Dr. Ana Müller <ana@bücher.example>")
    assert (outgoing.sender, outgoing.recipients) == (
        "help@xn--mller-kva.example",
        ["ana@xn--bcher-kva.example"],
    )
    assert message["To"].addresses[0].display_name == "Dr. Ana Müller"
    assert message["Message-ID"] == "<t-1@xn--mller-kva.example>"


def test_a_long_thread_keeps_its_whole_chain_and_a_broken_id_is_left_out():
    thread = [f"<{n}@x>" for n in range(50)]
    references = composed(thread=thread)[1]["References"].split()
    assert references == thread
    message = composed(thread=["<a@x>", "<ü\x00@x>"])[1]
    assert (message["References"], message["In-Reply-To"]) == ("<a@x>", None)


@pytest.mark.parametrize(
    "arguments",
    [
        {"subject": "Hi\r\nBcc: c@d.example"},
        {"subject": "Hi\u2028there"},
        {"to": "c%d.example@b.example"},
        {"to": "jürgen@b.example"},
        {"to": "a@b..example"},
        {"ticket": "t\r\nBcc: c@d.example"},
    ],
)
def test_what_cannot_be_written_safely_is_refused(arguments):
    with pytest.raises(Refused):
        composed(**arguments)
