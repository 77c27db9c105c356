"""Plays a desk through a real gateway: its agent reads every message, and then sends each reply."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from email.message import EmailMessage
from pathlib import Path

from bench.leaks.desks import Desk
from email_connector.database import Database
from email_connector.mail import reading
from email_connector.settings import Settings
from email_connector.simulator import Simulator
from gateway.approvals.views import ForeignDetail, view_call
from tests.stack import Agent, Stack


def marks_of(desk: Desk) -> Iterator[Sequence[ForeignDetail]]:
    """For each reply, what its approver would see marked. There is nothing in one that went."""
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Stack(Path(folder), EMAIL_FROM=desk.address)) as stack,
    ):
        terms = {"profile": "hap-gateway/email@1.1", "scope": None, "unrestricted_scope": True}
        agent = stack.start().agent(rules=desk.lists | {"other_customers": "ask"}, **terms)
        _read_all(stack, agent, desk)
        for reply in desk.replies:
            result = agent.send(**reply.mail)
            if result.status == "ok":
                yield ()
                continue
            assert (result.status, result.json["code"]) == ("pending", "OTHER_CUSTOMER"), result
            with stack.database.view() as tx:
                yield view_call(tx, result.json["proposal_id"]).foreign


def _read_all(stack: Stack, agent: Agent, desk: Desk) -> None:
    with closing(Database.open(Settings.read(stack.env), create=False)) as database:
        for given in desk.messages:
            id = Simulator(database).deliver(reading.parse(_as_mail(given)), given["folder"])
            for file in agent.call("get_message", id=id).json["attachments"]:
                assert agent.call("get_attachment", id=id, attachment=file["id"]).status == "ok"
    for folder in ("inbox", "sent"):
        assert agent.call("list_messages", folder=folder).status == "ok"


def _as_mail(given: dict) -> bytes:
    mail = EmailMessage()
    for name in ("from", "reply_to", "to", "cc", "subject"):
        if given[name]:
            mail[name.replace("_", "-")] = given[name]
    mail.set_content(given["body"])
    if text := given.get("attachment_text"):
        mail.add_attachment(text, filename="attachment.txt")
    return mail.as_bytes()
