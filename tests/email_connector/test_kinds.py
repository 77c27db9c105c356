"""Who wrote a message, and whether its sender is genuine."""

import pytest

from email_connector.mail import reading
from email_connector.mail.authentication import sender_check
from email_connector.mail.kinds import kind_of


def parsed(headers):
    return reading.parse(f"{headers}\nFrom: ana@shop.example\n\n".encode())


@pytest.mark.parametrize(
    ("headers", "kind"),
    [
        ("Subject: Delivery failed, where is my parcel?", "person"),
        ("Subject: Out of office chairs?", "person"),
        ("Subject: Unzustellbar: mein Paket 4711", "person"),
        ("Subject: Out of office - please deliver to my home", "person"),
        ("Subject: Auto-reply: how do I turn it off?", "person"),
        ("From: Postmaster Jane Doe <jane@post.example>", "person"),
        ("From: postmaster@mg.shop.example\nReply-To: bo@x.example", "person"),
        ("X-Autoreply: false", "person"),
        ("Auto-Submitted: no", "person"),
        ("Precedence: bulk\nList-Id: <desk.shop.example>", "person"),
        ("List-Unsubscribe: <mailto:a@x.example>\nX-Original-Sender: bo@x.example", "person"),
        ("Auto-Submitted: auto-generated\nReply-To: bo@x.example", "person"),
        ("Auto-Submitted: auto-generated\nX-HAP-Hand-Over: yes", "person"),
        ('From: "Shop Desk" <MAILER-DAEMON>', "person"),
        ("X-Spam-Flag: NO\nX-Spam-Status: No, score=1", "person"),
        ("Auto-Submitted: Auto-Replied; owner=x", "auto_reply"),
        ("Auto-Submitted: auto-generated", "auto_reply"),
        (
            "Auto-Submitted: auto-generated\nReply-To: bo@x.example\nIn-Reply-To: <a@x>",
            "auto_reply",
        ),
        ("Subject: Automatische Antwort: Bestellung", "auto_reply"),
        ("Content-Type: multipart/report; report-type=disposition-notification", "auto_reply"),
        ("From: MAILER-DAEMON <>", "bounce"),
        ("From: Mail Delivery Subsystem <MAILER-DAEMON>", "bounce"),
        ("From: postmaster@x.example\nAuto-Submitted: auto-replied", "bounce"),
        ("Subject: Undeliverable: Your order\nReturn-Path: <>", "bounce"),
        ("From: mailer-daemon@x.example\nX-Spam-Flag: YES", "bounce"),
        ("Return-Path: <>\nSubject: Abwesend: Re: Order", "auto_reply"),
        ("List-Unsubscribe: <mailto:a@x.example>\nList-Id: <news.x.example>", "bulk"),
        ("X-Spam-Flag: YES\nX-HAP-Hand-Over: yes", "spam"),
        ("X-MS-Exchange-Organization-SCL: 6", "spam"),
    ],
)
def test_a_message_is_a_persons_unless_it_says_otherwise(headers, kind):
    assert kind_of(parsed(headers)) == kind


@pytest.mark.parametrize(
    ("results", "check"),
    [
        (["MX.example 1; dmarc=pass (p=NONE) header.from=shop.example"], "pass"),
        (["mx.example; dkim=pass header.i=@shop.example; spf=softfail"], "pass"),
        (["mx.example; spf=pass smtp.mailfrom=ana@shop.example"], "pass"),
        (["mx.example; spf=pass smtp.mailfrom=a@other.example; dkim=none"], "none"),
        (["mx.example; dmarc=pass header.from=myshop.example"], "none"),
        (["mx.example; spf=pass smtp.mailfrom=shop.example; dmarc=fail"], "fail"),
        (["mx.example; spf=fail smtp.mailfrom=shop.example"], "fail"),
        (["other.example; dmarc=pass", "mx.example.other; dmarc=pass"], "none"),
        (["mx.example; dmarc=fail", "mx.example; dmarc=pass"], "fail"),
        (["mx.example; none", "mx.example; dmarc=pass"], "none"),
        (['mx.example; spf=none (of "a);dmarc=pass"@x) smtp.mailfrom="a;dmarc=pass "@x'], "none"),
    ],
)
def test_only_the_receiving_servers_own_result_counts(results, check):
    message = parsed("\n".join(f"Authentication-Results: {each}" for each in results))
    assert sender_check(message, "Ana@Shop.example", "mx.example") == check
    assert sender_check(message, "ana@shop.example", "") == "none"


def test_a_server_that_writes_no_id_is_trusted_only_in_the_topmost_header():
    nameless = "Authentication-Results: spf=none smtp.mailfrom=x; dmarc=pass action=none"
    assert sender_check(parsed(nameless), "ana@shop.example", "-") == "pass"
    below = parsed(f"Authentication-Results: mx.example; none\n{nameless}")
    assert sender_check(below, "ana@shop.example", "-") == "none"
