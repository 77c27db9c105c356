"""Speed of the connector alone, simulated and on Dovecot: python -m bench.mailbox"""

import argparse
import asyncio
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime, timedelta
from typing import Any

import aiohttp

from tests.email_connector.harness import ISSUER, MAIL, TOKEN, InProcess, Served, ticket_for
from tests.email_connector.live.servers import Dovecot, Office

CONNECTIONS = 32
META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}


def milliseconds(action: Callable[[], object], times: int = 1) -> float:
    taken = []
    for _ in range(times):
        began = time.perf_counter()
        action()
        taken.append(time.perf_counter() - began)
    return statistics.median(taken) * 1000


async def sends_a_second(url: str, count: int) -> float:
    def request() -> bytes:
        meta = META | {"hap": {"ticket": ticket_for("send_message", MAIL)}}
        params = {"name": "send_message", "arguments": MAIL, "_meta": meta}
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        return json.dumps(call).encode()

    bodies = [request() for _ in range(count)]
    headers = {
        "Authorization": f"Bearer {TOKEN}",
        "Content-Type": "application/json",
        "MCP-Protocol-Version": "2026-07-28",
        "Mcp-Method": "tools/call",
        "Mcp-Name": "send_message",
    }

    async def work(session: aiohttp.ClientSession) -> None:
        while bodies:
            async with session.post(url, data=bodies.pop()) as response:
                result = (await response.json())["result"]
                assert not result.get("isError"), result

    async with aiohttp.ClientSession(headers=headers) as session:
        began = time.perf_counter()
        await asyncio.gather(*(work(session) for _ in range(CONNECTIONS)))
        return count / (time.perf_counter() - began)


def simulated(environment: dict[str, str], sends: int) -> None:
    began = time.perf_counter()
    with closing(Served(environment, fresh=True)) as connector:
        print(f"simulator: answers {time.perf_counter() - began:.1f} s after its start")
        rate = asyncio.run(sends_a_second(connector.url, sends))
        assert len(connector.export()["sent"]) == sends
        print(f"simulator: {rate:.0f} ticketed sends a second on {CONNECTIONS} connections")
        listing = milliseconds(lambda: connector.list(folder="sent"), 21)
        print(f"simulator: lists 50 of {sends} messages in {listing:.1f} ms")


def fill(office: Office, count: int) -> None:
    """A message every ten minutes. Four in five have a reply in Sent, and none is flagged."""
    now = datetime.now(UTC)

    def mail(number: int, header: str) -> dict[str, Any]:
        text = (
            f"From: Customer <c{number}@post.example>\r\nSubject: Order {number}\r\n"
            f"{header}: <{number}@post.example>\r\n\r\n" + "Where is my order?\r\n" * 50
        )
        return {"msg": text, "date": now - timedelta(minutes=10 * (count - number))}

    for start in range(0, count, 500):
        numbers = range(start, min(start + 500, count))
        office.imap.multiappend("INBOX", [mail(n, "Message-ID") for n in numbers])
        office.imap.multiappend(Dovecot.SENT, [mail(n, "In-Reply-To") for n in numbers if n % 5])


def live(environment: dict[str, str], dovecot: Dovecot, count: int) -> None:
    with closing(Office(dovecot)) as office:
        fill(office, count)
        with closing(InProcess(environment | office.settings)) as connector:
            first = milliseconds(connector.list)
            newest = connector.list()[0]["id"]
            assert len(connector.list(unanswered=True)) == 50
            figures = {
                "first list": first,
                "list": milliseconds(connector.list, 11),
                "unanswered": milliseconds(lambda: connector.list(unanswered=True), 11),
                "get": milliseconds(lambda: connector.get(newest).value, 11),
                "reply": milliseconds(lambda: connector.send(in_reply_to=newest).value, 11),
            }
    print(f"live, {count} messages:", ", ".join(f"{k} {v:.0f} ms" for k, v in figures.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sends", type=int, default=10_000)
    parser.add_argument("--database-url", default="", help="an empty Postgres database")
    parser.add_argument("--messages", type=int, nargs="*", default=[500, 50_000])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        environment = {
            "HAP_DATA_DIR": folder,
            "HAP_TRUSTED_ISSUERS": ISSUER.did,
            "DATABASE_URL": options.database_url,
        }
        simulated(environment, options.sends)
        if options.messages:
            with closing(Dovecot(storage="mdbox")) as dovecot:
                for count in options.messages:
                    live(environment, dovecot, count)


if __name__ == "__main__":
    main()
