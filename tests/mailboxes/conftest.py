"""A gateway under `up`, with added mailboxes, and the people and agents who use them."""

import json
from contextlib import closing

import pytest

from gateway.admin.mandates import apply_mandate
from gateway.catalog.catalog import load_catalog
from gateway.catalog.mailboxes import current_mailboxes
from gateway.mandates.drafts import parse_draft
from tests.email_connector.live.servers import Dovecot
from tests.processes import eventually
from tests.stack import Stack, mail, mandate_file


class Company(Stack):
    """With nothing set but the data directory, as a newcomer has it."""

    def __init__(self, folder, database_url="", **env):
        super().__init__(folder, database_url, **env)
        for name in ("EMAIL_MCP_URL", "EMAIL_MCP_TOKEN", "HAP_TRUSTED_ISSUERS", "HAP_PROFILES_DIR"):
            del self.env[name]

    def up(self, *options):
        ports = "--port", self.port, "--connector-port", self.connector_port
        self.gateway = self.healthy(self.spawn("hap-gateway", "up", *ports, *options), self.port)
        return self.gateway

    def give(self, owner, agents, **terms):
        user = self.user(owner)
        with self.database.write() as tx:
            catalog = load_catalog(None).with_mailboxes(current_mailboxes(tx), "127.0.0.1")
            return apply_mandate(tx, parse_draft(mandate_file(agents, **terms), catalog), user).id

    def agent_at(self, mailbox, **terms):
        """A new agent with a mandate over that mailbox, from when the mailbox answers."""
        agent = self.agent(connectors=[mailbox], **terms)
        eventually(lambda: reads(agent, mailbox))
        return agent

    def email_mcp(self, *argv, **options):
        return self.spawn("email-mcp", *argv, **options).wait()

    def record(self, mailbox):
        ran = self.email_mcp("export", "--mailbox", mailbox)
        assert ran.returncode == 0, ran.stderr
        return json.loads(ran.stdout)

    def save_record(self, mailbox, record=None):
        file = self.folder / f"{mailbox}.json"
        file.write_text(json.dumps(record or self.record(mailbox)))
        return file


def reads(agent, mailbox):
    tool = f"{mailbox}__list_messages".removeprefix("email__")
    return tool in agent.tools() and agent.call(tool).status == "ok"


def send(agent, mailbox):
    return agent.call(f"{mailbox}__send_message".removeprefix("email__"), **mail())


def server_options(office, variable):
    """What makes a mailbox live, on that office's servers."""
    settings = office.settings
    return [
        *("--imap", settings["EMAIL_IMAP_URL"], "--smtp", settings["EMAIL_SMTP_URL"]),
        *("--password-env", variable, "--set", f"EMAIL_CA_FILE={settings['EMAIL_CA_FILE']}"),
    ]


@pytest.fixture
def new_company(tmp_path):
    made = []

    def make(database_url="", **env):
        made.append(Company(tmp_path / f"company{len(made)}", database_url, **env))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture(scope="session")
def dovecot():
    with closing(Dovecot()) as server:
        yield server
