"""Speed of the connector alone, simulated and on Dovecot: python -m bench.mailbox"""

import argparse
import asyncio
import json
import random
import statistics
import string
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime, timedelta
from typing import Any

import aiohttp

from tests.email_connector.harness import ISSUER, MAIL, TOKEN, InProcess, Served, ticket_for
from tests.email_connector.live.quirks import Quirks
from tests.email_connector.live.servers import COMPANY, Dovecot, Office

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
    """A message every ten minutes, in threads of five. All but one thread in a hundred are answered
    in Sent, and none is flagged. Each has 150 words, out of 5,000."""
    now, chance = datetime.now(UTC), random.Random(1)
    vocabulary = ["".join(chance.choices(string.ascii_lowercase, k=7)) for _ in range(5000)]

    def mail(number: int, is_reply: bool = False) -> dict[str, Any]:
        first, customer = number - number % 5, f"c{number // 5}@post.example"
        headers = {
            "From": COMPANY if is_reply else customer,
            "To": customer if is_reply else COMPANY,
            "Subject": f"Order {first}",
            "Message-ID": f"<{'re' * is_reply}{number}@post.example>",
            "References": " ".join(f"<{n}@post.example>" for n in range(first, number + is_reply)),
        }
        lines = [f"{name}: {value}" for name, value in headers.items() if value]
        lines += ["", *(" ".join(chance.choices(vocabulary, k=10)) for _ in range(15))]
        at = now - timedelta(minutes=10 * (count - number) - is_reply)
        return {"msg": "\r\n".join(lines), "date": at}

    for start in range(0, count, 500):
        numbers = range(start, min(start + 500, count))
        office.imap.multiappend("INBOX", [mail(n) for n in numbers])
        answered = (n for n in numbers if n % 5 == 4 and n // 5 % 100)
        office.imap.multiappend(Dovecot.SENT, [mail(n, is_reply=True) for n in answered])


def live(environment: dict[str, str], dovecot: Dovecot, count: int) -> None:
    with closing(Office(dovecot)) as office:
        fill(office, count)
        with closing(InProcess(environment | office.settings)) as connector:
            first = milliseconds(connector.list)
            newest = connector.list()[0]["id"]

            def copy_everything() -> None:
                while connector.call("list_messages", {"query": "none-such"}).result.get("isError"):
                    pass

            figures = {"first list": first, "copying all": milliseconds(copy_everything)}
            assert len(connector.list(unanswered=True, limit=count)) == count // 100
            assert len(connector.thread(newest)) == 6
            for name, action in {
                "list": connector.list,
                "unanswered": lambda: connector.list(unanswered=True),
                "thread": lambda: connector.thread(newest),
                "search that finds nothing": lambda: connector.list(query="none-such"),
                "search by sender": lambda: connector.list(**{"from": "c7@post.example"}),
                "get": lambda: connector.get(newest).value,
                "reply": lambda: connector.send(in_reply_to=newest).value,
            }.items():
                figures[name] = milliseconds(action, 11)
        print(f"live, {count} messages:", ", ".join(f"{k} {v:.0f} ms" for k, v in figures.items()))
        for hidden in ((), ("CONDSTORE",)):
            with (
                closing(Quirks(office, hidden)) as relay,
                closing(InProcess(environment | relay.settings)) as connector,
            ):
                again = milliseconds(lambda: connector.list(unanswered=True))
                relay.received = 0
                assert connector.list(unanswered=True)
                how = "without CONDSTORE" if hidden else "with CONDSTORE"
                print(
                    f"  {how}: after a restart {again:.0f} ms; a poll reads {relay.received} bytes"
                )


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
