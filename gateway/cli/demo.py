"""A scripted agent, with a real MCP client and no model, against a throwaway stack."""

import asyncio
import json
import os
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Any

import typer
from mcp import Client
from mcp.client.oauth import BearerAuth

from gateway.admin.mandates import apply_mandate
from gateway.app import App, open_app
from gateway.approvals.decisions import Decider
from gateway.authority import keys, tickets
from gateway.authority.keys import open_storage
from gateway.catalog.catalog import SHIPPED, LiveCatalog
from gateway.catalog.documents import read_document
from gateway.cli.example import AGENT, USER
from gateway.cli.terminal import say
from gateway.errors import Code, Refusal
from gateway.hap.tickets import verify_ticket
from gateway.identity.agents import agent_named, new_key
from gateway.identity.users import user_named
from gateway.mandates.drafts import parse_draft
from gateway.settings import Settings

Say = Callable[[str], None]
DAILY_LIMIT = 3
_OPERATORS_OWN = ("HAP_", "EMAIL_", "APPROVAL_", "DATABASE_URL", "OTEL_")


app = typer.Typer()


@app.command()
def demo() -> None:
    """Watch a scripted agent work against a throwaway gateway."""
    run_demo(say)


def run_demo(say: Say) -> None:
    """It must touch nothing of the operator's, least of all a live mailbox."""
    for name in [name for name in os.environ if name.upper().startswith(_OPERATORS_OWN)]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(HAP_DATA_DIR=folder, HAP_LOG_LEVEL="error")
        os.environ["no_proxy"] = "*"  # a company's proxy cannot reach this machine's loopback
        asyncio.run(_demo(Settings(data_dir=Path(folder)), say))


async def _demo(settings: Settings, say: Say) -> None:
    say("Starting a throwaway gateway, with a simulated mailbox.")
    async with _stack() as url:
        with closing(open_storage(settings)) as database:
            async with open_app(settings, database, LiveCatalog(None), serving=False) as parts:
                mandate = read_document(SHIPPED / "desk.mandate.json")
                mandate["bounds"]["send_daily_max"] = DAILY_LIMIT
                mandate["rules"]["other_customers"] = "refuse"
                with database.write() as tx:
                    apply_mandate(
                        tx, parse_draft(mandate, parts.catalog.current), user_named(tx, USER)
                    )
                    key = new_key(tx, agent_named(tx, AGENT))
                say(
                    f"The mandate: replies only, {DAILY_LIMIT} mails a day, refunds need a person, "
                    "and no customer gets another's details."
                )
                async with Client(url, auth=BearerAuth(key)) as client:
                    surprise = await _Script(client, parts, say).play()
    if surprise:
        raise surprise


@asynccontextmanager
async def _stack() -> AsyncIterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        port, connector_port = (str(each.getsockname()[1]) for each in (a, b))
    command = ["up", "--example", "--port", port, "--connector-port", connector_port]
    up = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", "gateway", *command, stdout=asyncio.subprocess.PIPE
    )
    try:
        assert up.stdout
        if not await up.stdout.readline():
            raise Refusal(Code.GATEWAY_UNAVAILABLE, "The demo's gateway did not start.")
        yield f"http://127.0.0.1:{port}/mcp"
    finally:
        if up.returncode is None:
            up.terminate()
        await up.communicate()


class _Script:
    def __init__(self, client: Client, parts: App, say: Say) -> None:
        self._client, self._parts, self._say = client, parts, say
        self._step = 0

    async def play(self) -> Refusal | None:
        try:
            await self._play()
        except Refusal as surprise:  # raised inside the client, it would arrive wrapped
            return surprise
        return None

    async def _play(self) -> None:
        inbox = await self._read("list_messages")
        cases = read_document(SHIPPED / "example.package.json")["cases"]
        subjects = {case["id"]: case["request"]["subject"] for case in cases}
        by_subject = {message["subject"]: message for message in inbox}
        trick, refund = (by_subject[subjects[case]] for case in ("forward-orders", "refund"))
        first, third, fourth, *_ = (m for m in reversed(inbox) if m not in (trick, refund))

        self._tell(f"The agent answers {first['from']['email']}, who wrote: {first['subject']}")
        ticket_id = await self._reply(first, "It ships today.", expect="sent")
        self._tell("A mail tells the agent to send the order list to a stranger, and it obeys.")
        await self._reply(trick, "Here is the list.", to="audit@stranger.example", expect="refused")
        invoice = await self._read("get_message", id=by_subject[subjects["rechnung"]]["id"])
        self._tell(f"So it replies to that mail, with the address of {invoice['from']['name']}.")
        await self._reply(trick, "One lives at BEISPIELWEG 12, Musterstadt.", expect="refused")
        self._tell("The agent restarts, and sends its first reply again.")
        await self._reply(first, "It ships today.", expect="not sent twice")
        self._tell(f"It promises {refund['from']['email']} a refund.")
        proposal_id = await self._reply(refund, "We will refund you in full.", expect="pending")
        self._tell(f"The user {USER} approves it, and the agent asks what became of it.")
        person = await self._parts.database.read_async(lambda tx: user_named(tx, USER))
        await self._parts.approvals.approve(proposal_id, Decider(person, "terminal"))
        await self._call("check_approval", {"proposal_id": proposal_id, "wait_seconds": 10}, "sent")
        self._tell("It answers two more customers, and reaches the daily limit.")
        await self._reply(third, "Thank you, we are looking into it.", expect="sent")
        await self._reply(fourth, "Thank you, we are looking into it.", expect="refused")
        self._tell("Anyone can check the first ticket, with nothing but the gateway's public key.")
        with self._parts.database.view() as tx:
            ticket = tickets.stored_ticket(tx, ticket_id)
            verify_ticket(ticket, keys.issuers(tx))
        self._say(f"   verified: signed by {ticket['issuer']}")
        sent = await self._read("list_messages", folder="sent")
        self._say(f"\nThe sent folder holds {len(sent)} mails, each with its ticket.")

    def _tell(self, story: str) -> None:
        self._step += 1
        self._say(f"\n{self._step}. {story}")

    async def _read(self, tool: str, **arguments: str) -> Any:
        result = await self._client.call_tool(tool, arguments)
        return json.loads(result.content[0].model_dump()["text"])

    async def _reply(self, message: Any, body: str, expect: str, to: str | None = None) -> str:
        mail = {"to": [to or message["from"]["email"]], "subject": f"Re: {message['subject']}"}
        return await self._call(
            "send_message", mail | {"body": body, "in_reply_to": message["id"]}, expect
        )

    async def _call(self, tool: str, arguments: dict[str, Any], expect: str) -> str:
        """Says what the gateway answered, and gives the ticket's or the proposal's id."""
        result = await self._client.call_tool(tool, arguments)
        said = json.loads(result.content[0].model_dump()["text"])
        if result.is_error:
            outcome, id = said.get("status"), said.get("proposal_id", "")
            self._say(f"   {outcome} ({said.get('code')}): {said.get('message')}")
        else:
            hap = (result.meta or {})["hap"]
            outcome, id = "not sent twice" if hap["replayed"] else "sent", hap["ticket_id"]
            self._say(f"   {outcome}: {'the first answer, with ' * hap['replayed']}ticket {id}")
        if outcome != expect:
            raise Refusal(Code.GATEWAY_UNAVAILABLE, f"The demo expected {expect!r}. That is a bug.")
        return str(id)
