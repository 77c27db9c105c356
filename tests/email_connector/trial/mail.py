"""Example mail between the company shop.example and its customers."""

import mailbox
from datetime import UTC, datetime, timedelta
from email.message import EmailMessage

ANA = "Ana Müller <ana.mueller@kunde.example>"
BEN = "Ben Okafor <ben@buyer.example>"
SHOP = "Shop Support <support@shop.example>"
START = datetime(2026, 3, 2, 9, tzinfo=UTC)


def mail(sender, to, subject, body, *, hour=0, id=None, answers=None, **headers):
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = sender, to, subject
    message["Date"] = START + timedelta(hours=hour)
    if id:
        message["Message-ID"] = f"<{id}@ids.example>"
    if answers:
        message["In-Reply-To"] = f"<{answers}@ids.example>"
    for name, value in headers.items():
        message[name.replace("_", "-")] = value
    message.set_content(body)
    return message


def exchange(request="Where is it?", reply="On its way.", *, customer=ANA, id="q", hour=0):
    return [
        mail(customer, SHOP, f"Order {id}", request, id=id, hour=hour),
        mail(SHOP, customer, f"Re: Order {id}", reply, id=f"re-{id}", answers=id, hour=hour + 3),
    ]


def write_mbox(path, messages):
    box = mailbox.mbox(path)
    for message in messages:
        box.add(bytes(message))
    box.close()
    return path
