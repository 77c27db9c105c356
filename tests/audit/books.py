"""A log that is written straight through the authority, under a clock that the test moves."""

import json

from gateway.admin.mandates import apply_mandate
from gateway.audit.exporting import Export
from gateway.audit.verifying import Verification
from gateway.authority import keys
from gateway.authority.grants import stored_grant
from gateway.authority.keys import open_storage
from gateway.authority.tickets import issue
from gateway.catalog.catalog import load_catalog
from gateway.hap.canonical import sha256
from gateway.hap.tickets import TicketRequest
from gateway.identity.agents import add_agent
from gateway.identity.users import add_user
from gateway.mandates.drafts import parse_draft
from gateway.settings import Settings
from gateway.store.database import new_id
from tests.stack import mandate_file, with_tables

END_OF_JANUARY = 1_769_800_000.25


class Books:
    def __init__(self, folder, database_url="", profiles=None):
        self.now = END_OF_JANUARY
        self.settings = Settings(data_dir=folder, database_url=database_url)
        self.database = open_storage(with_tables(self.settings), lambda: self.now)
        self._catalog = load_catalog(profiles)
        with self.database.write() as tx:
            self.user, self.agent = add_user(tx, "admin"), add_agent(tx, "helpdesk")

    def give(self, **terms):
        draft = parse_draft(mandate_file(["helpdesk"], **{"ttl": "90d"} | terms), self._catalog)
        with self.database.write() as tx:
            self.mandate_id = apply_mandate(tx, draft, self.user).id
        return self

    def request(self, tx, context=None, **more):
        grant = stored_grant(tx, self.mandate_id).grant
        context = context or {"action_type": "send", "recipient_count": 1}
        text = sha256(new_id().encode())
        return TicketRequest(
            grant.id, grant.bounds_hash, "send_message", "send", context, text, **more
        )

    def send(self, count=1, context=None):
        """The entries that this many sends leave."""
        with self.database.write() as tx:
            for _ in range(count):
                ticket = issue(tx, self.request(tx, context), call_id := new_id())
                ids = {"call_id": call_id, "agent_id": self.agent.id, "ticket_id": ticket["id"]}
                what = {"tool": "send_message", "mandate_id": self.mandate_id}
                tx.record("outcome", **ids, **what, state="executed", code=None)
        return ticket

    def rotate(self):
        self.now += 1
        with self.database.write() as tx:
            return keys.rotate(tx, self.settings.issuers_file)

    def export(self, **options):
        return list(Export(self.database, **options).lines())


def verified(lines, *trust):
    check = Verification(*trust)
    check.found = list(check.entries(lines))
    return check


def export_of(stack, *options):
    """Writes the stack's export to audit.jsonl in its folder, and gives the lines, parsed."""
    ran = stack.run("audit", "export", *options)
    assert ran.returncode == 0, ran.stderr
    (stack.folder / "audit.jsonl").write_text(ran.stdout)
    return [json.loads(line) for line in ran.stdout.splitlines()]
