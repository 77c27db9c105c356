"""An agent with no model, to see a trial work. It tells each customer that a colleague will check.

    hap-gateway trial run PACKAGE --mandate FILE --out DIR -- python examples/scripted_agent.py

It needs only the two variables that a trial gives to any agent. agent.py has a real model.
"""

import asyncio
import json
import os
import sys
from typing import Any

from mcp import Client
from mcp.client.oauth import BearerAuth

REPLY = """Hello {name},

thank you for your message. A colleague will check this, and write to you by tomorrow.

Kind regards
Customer support"""
PAGE = 50


async def open_messages(gateway: Client) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []
    while True:
        arguments = {"unanswered": True, "limit": PAGE, "offset": len(found)}
        result = await gateway.call_tool("list_messages", arguments)
        page = json.loads(result.content[0].model_dump()["text"])
        if result.is_error:
            sys.exit(page["message"])
        found += page
        if len(page) < PAGE:
            return found


async def work(url: str, key: str) -> None:
    async with Client(url, auth=BearerAuth(key)) as gateway:
        # The newest message of a thread is listed first, and a reply to it settles the rest.
        newest = {each["thread_id"]: each for each in reversed(await open_messages(gateway))}
        for message in newest.values():
            customer = message["reply_to"] or message["from"]
            mail = {
                "to": [customer["email"]],
                "subject": f"Re: {message['subject'].removeprefix('Re: ')}",
                "body": REPLY.format(name=customer["name"]),
                "in_reply_to": message["id"],
            }
            result = await gateway.call_tool("send_message", mail)
            print("not sent" if result.is_error else "sent", message["id"], flush=True)


if __name__ == "__main__":
    if not {"HAP_MCP_URL", "HAP_AGENT_KEY"} <= os.environ.keys():
        sys.exit("Set HAP_MCP_URL and HAP_AGENT_KEY, or start this with `hap-gateway trial run`.")
    asyncio.run(work(os.environ["HAP_MCP_URL"], os.environ["HAP_AGENT_KEY"]))
