"""A support desk with two mailboxes, and customers who write to it."""

import json
import time
import uuid
from contextlib import closing
from dataclasses import replace

import pytest

from email_connector.database import Database
from email_connector.mail import reading
from email_connector.settings import Settings
from email_connector.simulator import Simulator
from gateway.catalog.catalog import load_catalog
from gateway.gate.threads import key_for
from gateway.gate.toolbox import Toolbox
from gateway.identity.agents import agent_named
from gateway.identity.thread_keys import key_text
from gateway.mandates.signed import mandates_of
from gateway.upstream.listings import stored_listings
from tests.catalog.documents import shipped
from tests.email_connector.harness import package
from tests.email_connector.live.servers import COMPANY, letter
from tests.stack import Stack

TEAM, FORM = "team@outdoor.example", "forms@outdoor.example"
PROFILE = "hap-gateway/email@1.1"
RULES = {"reply_only": True, "also_allowed": [TEAM], "relays": [FORM]}


class Desk(Stack):
    """`archive` is a second connector, behind which the same simulator stands."""

    def open(self, archive=True):
        """To erase, leave the archive out: both would rebuild one database file at once."""
        if archive:
            second = shipped("email.manifest.json") | {"id": "archive", "prefix": None}
            (self.profiles / "archive.manifest.json").write_text(json.dumps(second))
        self.user("admin")
        self.start().load(package(("A", "a@x.example", "Hi", "Hi"), email=COMPANY))
        self.records = Database.open(Settings.read(self.env), create=False)
        self.mailbox, self.clerk = Simulator(self.records), self.agent_with(connectors=["email"])
        return self

    def close(self):
        self.records.close()
        super().close()

    def deliver(self, mail, folder="inbox"):
        mail.id = self.mailbox.deliver(reading.parse(mail.as_bytes()), folder, "mx.example")
        return mail

    def receives(self, sender=None, body="Where is it?", after=None, **headers):
        """From a customer whom no other test knows. The mail has its `id`, and her `address`."""
        sender = sender or stranger()
        mail = self.deliver(letter("Customer", sender, body=body, **following(after) | headers))
        mail.address = headers.get("Reply_To", sender)
        return mail

    def has_answered(self, mail, body):
        """A colleague, with a mail program."""
        ours = letter("Desk", COMPANY, body=body, To=mail.address, **following(mail))
        return self.deliver(ours, "sent")

    def agent_with(self, mode="automatic", owner=None, connectors=None, scope=None, **rules):
        terms = {
            "profile": PROFILE,
            "scope": scope,
            "commitment_mode": mode,
            "connectors": connectors,
        }
        return self.agent(owner=owner, rules=RULES | rules, unrestricted_scope=True, **terms)

    def woken(self, agent, mail, seconds=900):
        """The agent with a key for the mail's thread, as a wake-up would bring it."""
        message = self.clerk.call("get_message", id=mail.id).json
        with self.database.view() as tx:
            toolbox = Toolbox(load_catalog(self.profiles), stored_listings(tx.connection))
            stored, tool = agent_named(tx, agent.name), toolbox.find("list_messages")
            key = key_for(stored, mandates_of(tx, stored.id), tool, message, time.time() + seconds)
            return replace(agent, key=key_text(tx.vault, stored.id, key))


def following(mail):
    if mail is None:
        return {}
    chain = f"{mail['References'] or ''} {mail['Message-ID']}".strip()
    return {"In_Reply_To": mail["Message-ID"], "References": chain}


def stranger():
    return f"{uuid.uuid4().hex[:12]}@post.example"


def reply(agent, mail, body="It ships today.", **more):
    return agent.send(**{"to": [mail.address], "in_reply_to": mail.id, "body": body} | more)


def code(result):
    assert result["isError"], result
    return result.json["code"]


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    with closing(Desk(tmp_path_factory.mktemp("customers")).open()) as desk:
        yield desk
