"""A desk whose mailbox finishes its mail, with documents and a source of return labels."""

import json
import shutil
import uuid
from contextlib import closing

import pytest
from sqlalchemy import func, select

from gateway.store.tables.calls import file_parts
from tests.conftest import ROOT
from tests.customers.conftest import PROFILE, RULES, Desk
from tests.email_connector.files import pdf
from tests.email_connector.live.servers import letter

LABELS = ROOT / "examples/labels"
SIGNATURE = "Example Outdoor GmbH, Kiel\nAn AI wrote this mail."
SOURCES = ["email:document", "email:attachment", "labels:label"]
MEI, FORM_NAME, FORM_BYTES = "mei.tanaka@post.example", "Rücksendung 1.pdf", pdf("Return form")


def document(id=FORM_NAME, connector="email"):
    return {"connector": connector, "kind": "document", "id": id}


def attachment(id):
    return {"connector": "email", "kind": "attachment", "id": id}


def label(order):
    """48077 is Mei's, and 47950 is Tom's."""
    return {"connector": "labels", "kind": "label", "id": order}


def finishing(folder):
    """A mailbox's settings, with a folder of documents that has the form."""
    (documents := folder / "documents").mkdir(parents=True)
    (documents / FORM_NAME).write_bytes(FORM_BYTES)
    return {"EMAIL_SIGNATURE": SIGNATURE, "EMAIL_QUOTE": "true", "EMAIL_DOCUMENTS_DIR": documents}


def stored_parts(desk):
    with desk.database.read() as connection:
        return connection.scalar(select(func.count()).select_from(file_parts))


class Returns(Desk):
    def __init__(self, folder, database_url=""):
        settings = finishing(folder) | {"LABELS_CONNECTOR": LABELS / "connector.py"}
        super().__init__(folder, database_url, **settings)
        self.documents = settings["EMAIL_DOCUMENTS_DIR"]
        shutil.copy(LABELS / "labels.manifest.json", self.profiles)

    def sender(self, sources=SOURCES, rules=(), **terms):
        scope = {"allowed_attachment_sources": sources} if sources else None
        usual = {"profile": PROFILE, "scope": scope, "unrestricted_scope": True}
        return self.agent(rules=RULES | dict(rules), **usual | terms)

    def file(self, content, suffix=".txt"):
        """A document that no other test knows."""
        path = self.documents / f"{uuid.uuid4().hex[:8]}{suffix}".replace("0", "o")
        path.write_bytes(content)
        return path

    def receives_a_file(self, content, sender, name="scan.txt", **headers):
        mail = letter("Customer", sender, **headers)
        mail.add_attachment(content, "text", "plain", filename=name)
        mail.address = sender
        self.deliver(mail)
        mail.file = self.clerk.call("get_message", id=mail.id).json["attachments"][0]["id"]
        return mail

    def went(self, result):
        """The text of the sent mail, and its files' names and words."""
        assert result.status == "ok", result
        sent = self.clerk.call("get_message", id=result.json["id"]).json
        opened = (
            self.clerk.call("get_attachment", id=sent["id"], attachment=each["id"]).json
            for each in sent["attachments"]
        )
        return sent["body"], {each["filename"]: each["text"].strip() for each in opened}

    def reconciles(self):
        (self.folder / "record.json").write_text(json.dumps(self.export()))
        ran = self.run("audit", "reconcile", "record.json")
        return ran.returncode == 0, ran.stdout + ran.stderr


@pytest.fixture(scope="package")
def returns(tmp_path_factory):
    with closing(Returns(tmp_path_factory.mktemp("returns")).open()) as desk:
        yield desk
