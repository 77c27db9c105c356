"""Made the files in this folder. It speaks the API of commit 95c22e3, and is run against that:

    git worktree add ../release 95c22e3
    PYTHONPATH=../release python tests/released/95c22e3/make.py EMPTY_POSTGRES_DATABASE_URL

The files are the record of a release, so they are never made again. Every key in them is made up.
"""

import asyncio
import gzip
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from authlib.oauth2.rfc7636 import create_s256_code_challenge
from gateway.approvals.deciders import Decider
from gateway.catalog.reloading import LiveCatalog
from gateway.gate.endings import Ending, record_endings
from gateway.gate.gate import ToolCall
from gateway.gate.records import Outcome
from gateway.gate.states import State
from gateway.hap.errors import Code
from gateway.identity.credentials import authenticate, new_key
from gateway.operate.administration import apply_mandate
from gateway.operate.storage import open_storage
from gateway.operate.wiring import open_gate
from mcp.shared.auth import OAuthClientInformationFull

from gateway.approvals import decisions
from gateway.approvals.views import recent_calls
from gateway.authority import keys
from gateway.catalog.catalog import SHIPPED
from gateway.gate import records
from gateway.gate.resumption import take_up
from gateway.gate.worker import Worker
from gateway.identity.agents import add_agent
from gateway.identity.oauth import consent, registration
from gateway.identity.oauth.server import Request, Server
from gateway.identity.users import add_user
from gateway.mandates.drafts import parse_draft
from gateway.settings import Settings
from gateway.upstream.grants import Grant, store_grant

HERE = Path(__file__).parent
URL, VERIFIER = "https://gateway.example.com", "v" * 43
DATA_KEY = "the-data-key-of-the-fixtures-of-95c22e3"
MANDATE = {
    "name": "support",
    "agents": ["helpdesk"],
    "profile": "email@0.7",
    "intent": "Answer questions about orders.",
    "commitment_mode": "automatic",
    "ttl": "30d",
    "approval_timeout": "1h",
    "bounds": {
        **{"read_access": "unlimited", "read_max_age_days": 30, "read_daily_max": 50},
        **{"recipient_max": 3, "send_daily_max": 20, "setup_daily_max": 1},
    },
    "rules": {"reply_only": True, "ask_if": ["refund"]},
}
TOKENS = {
    "url": "https://hosted.example.com/mcp",
    "resource": "https://hosted.example.com/mcp",
    "token_endpoint": "https://hosted.example.com/oauth/token",
    "client_id": "gateway",
    "client_secret": "made-up-secret",
    "auth_method": "client_secret_post",
    "access_token": "made-up-access-token",
    "refresh_token": "made-up-refresh-token",
    "refresh_at": 4_000_000_000.0,
    "expires_at": 4_000_000_060.0,
}


class History:
    def __init__(self, settings):
        self.settings, self.database = settings, open_storage(settings)
        self.facts = {"calls": {}, "connector_tokens": TOKENS}

    async def live(self):
        catalog = LiveCatalog(HERE / "profiles")
        with self.database.write() as tx:
            self.user, agent = add_user(tx, "olga"), add_agent(tx, "helpdesk")
            self.facts["agent_key"] = new_key(tx, agent)
            self.caller = authenticate(tx, self.facts["agent_key"])
            apply_mandate(tx, parse_draft(MANDATE, catalog.current), self.user)
        async with open_gate(self.settings, self.database, catalog, serving=False) as self.gate:
            self.gate.waiting.release()
            await self.make_calls()
        with self.database.write() as tx:
            store_grant(tx, "hosted", Grant(**TOKENS))
            self.facts["oauth"] = self.sign_a_client_in(tx, agent)
        with self.database.view() as tx:
            self.facts["as_listed"] = [seen.as_json() for seen in recent_calls(tx, 100)]
            self.facts["issuers"], self.facts["now"] = keys.issuers(tx), tx.now
        return self.facts

    async def make_calls(self):
        worker, by = Worker(self.gate), Decider(self.user, "terminal")
        package = json.loads((SHIPPED / "example.package.json").read_bytes())
        await self.call("load_simulation", package=package | {"cases": package["cases"][:2]})
        self.message = json.loads((await self.call("list_messages"))["content"][0]["text"])[0]
        await self.reply("expired", "A refund, under the mandate that is replaced next.")
        with self.database.write() as tx:
            apply_mandate(tx, parse_draft(MANDATE, self.gate.catalog.current), self.user)
        await self.reply("executed", "It ships today.")
        await self.reply("repeated", "It ships today.")
        with self.database.write() as tx:
            keys.rotate(tx, self.settings.issuers_file)
        await self.reply("keyed", "Grüße aus Köln.", idempotency_key="first")
        await self.reply("refused", "Here is the list.", to=["audit@stranger.example"])
        rejected = await self.reply("rejected", "A refund of everything.")
        with self.database.write() as tx:
            decisions.reject(tx, rejected.id, by, "Too much.")
        edited = await self.reply("edited", "A refund of half.")
        milder = edited.request.arguments | {"body": "A voucher."}
        await decisions.approve(self.gate, edited.id, by, arguments=milder)
        await worker.tick()
        await worker.idle()
        # These get their tickets and end as a crash, a busy connector and a refusal leave them.
        busy = Outcome("The connector's budget is used up for now.", None, 30)
        refusal = Outcome(result={"content": [{"type": "text", "text": "No."}], "isError": True})
        for name, *ending in (
            ("executing",),
            ("unknown", State.UNKNOWN, Code.OUTCOME_UNKNOWN, Outcome("The connection was lost.")),
            ("delayed", State.DELAYED, Code.CONNECTOR_BUSY, busy),
            ("failed", State.FAILED, Code.CONNECTOR_REFUSED, refusal),
        ):
            call = await self.reply(name, f"A refund that ends as {name}.")
            await decisions.approve(self.gate, call.id, by)
            with self.database.write() as tx:
                call = take_up(tx, call.id, State.APPROVED, self.gate.toolbox, self.settings).call
                record_endings(tx, [Ending(call, *ending)] if ending else [])
        await self.reply("pending", "Perhaps a refund.", request_review="I am not sure.")
        approved = await self.reply("approved", "A refund of the postage.")
        await decisions.approve(self.gate, approved.id, by)

    async def call(self, tool, **arguments):
        return await self.gate.call(ToolCall(self.caller, tool, arguments))

    async def reply(self, name, body, **more):
        to = {"to": [self.message["from"]["email"]], "in_reply_to": self.message["id"]}
        await self.call("send_message", **to | {"subject": "Your order", "body": body} | more)
        with self.database.view() as tx:
            new = {seen.call.id for seen in recent_calls(tx, 100) if seen.call.tool[0] == "s"}
            [self.facts["calls"][name]] = new - set(self.facts["calls"].values())
            return records.find(tx, self.facts["calls"][name])

    def sign_a_client_in(self, tx, agent):
        client = OAuthClientInformationFull(client_id="app", redirect_uris=[f"{URL}/back"])
        registration.add_client(tx, client, 60)
        asked = {"client_id": "app", "response_type": "code", "code_challenge_method": "S256"}
        asked["code_challenge"] = create_s256_code_challenge(VERIFIER)
        back = consent.answer(Server(tx, URL, 3600), asked.items(), self.user, agent.id)
        form = {"client_id": "app", "grant_type": "authorization_code", "code_verifier": VERIFIER}
        form["code"] = dict(parse_qsl(urlsplit(back).query))["code"]
        return Server(tx, URL, 3600).token(Request(URL, form.items())).body


def output(*argv):
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE).stdout


def keep(path, data):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.compress(data, mtime=0) if path.suffix == ".gz" else data)


def make(kind, database_url, folder):
    os.environ.update(HAP_DATA_DIR=str(folder), HAP_DATA_KEY=DATA_KEY, DATABASE_URL=database_url)
    os.environ["HAP_TRUSTED_ISSUERS"] = f"@{folder}/issuers.txt"
    history = History(Settings())
    with closing(history.database):
        facts = asyncio.run(history.live()) | {"data_key": DATA_KEY}
    facts["mailbox"] = json.loads(output("email-mcp", "export"))
    keep(HERE / kind / "facts.json.gz", json.dumps(facts).encode())
    export = output("hap-gateway", "audit", "export", "--with-content")
    if database_url:
        dump = output("pg_dump", "--no-owner", "--no-privileges", "--inserts", database_url)
        keep(HERE / kind / "dump.sql.gz", dump)
        return
    keep(HERE / kind / "audit.jsonl.gz", export)
    output("hap-gateway", "backup", "create", folder / "backup")
    shutil.copy(folder / "backup", HERE / kind / "gateway.backup")
    for name in ("gateway.db", "email.db"):
        with closing(sqlite3.connect(folder / name)) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        keep(HERE / kind / f"{name}.gz", (folder / name).read_bytes())


if __name__ == "__main__":
    for kind, database_url in (("sqlite", ""), ("postgres", sys.argv[1])):
        with tempfile.TemporaryDirectory() as folder:
            make(kind, database_url, Path(folder))
