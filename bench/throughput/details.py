"""What `other_customers` adds to a send and to a read, once an agent has read many messages."""

import random
import time
from collections.abc import Callable, Iterator
from itertools import islice
from statistics import median, quantiles
from typing import Any

from bench.leaks.desks import read_desk
from bench.throughput.targets import PLENTY
from gateway.catalog.catalog import load_catalog
from gateway.gate.served import Watch, holdings
from gateway.hap.windows import DAY
from gateway.identity.agents import agent_named
from gateway.store import details
from tests.conftest import ROOT
from tests.stack import Agent, Stack

CALLS = 500
COMPANY = "support@shop.example"
_SYLLABLES = [a + b for a in "bdfgklmnprstvw" for b in ("a", "e", "i", "o", "u", "an", "er", "il")]
_HOTLINE = "You can reach us on 030 23125 900 from Monday to Friday."
_REPLY = """Dear {name},

thank you for your message, and I am sorry that order {order} has kept you waiting. I have looked
into it with our warehouse, and the parcel left there this morning. The tracking number is
{tracking}, and it should reach you at {street} within two working days. If it has not
come by Friday, please write to us again and we will send a replacement at no cost to you.

We have also paid the shipping of 4.90 EUR back to your account {iban}. Depending on your
bank, that can take up to five days to show. {hotline}

Kind regards
The support team
Werftallee 7, 24103 Kiel
"""


def _customer(number: int) -> dict[str, str]:
    chance = random.Random(number)

    def word() -> str:
        return "".join(chance.choices(_SYLLABLES, k=chance.randint(1, 3)))

    return {
        "address": f"customer{number}@post.example",
        "name": word().title(),
        "order": f"RE-{3_000_000 + number}",
        "tracking": f"0034{chance.randrange(10**16):016d}",
        "street": f"{word().title()}{word()}weg {chance.randint(1, 99)}",
        "iban": f"DE{chance.randrange(10**20):020d}",
        "phone": f"+49 171 {chance.randrange(10**7):07d}",
        "story": " ".join(word() for _ in range(80)),
        "hotline": _HOTLINE,
    }


def _letter(number: int) -> dict[str, Any]:
    """About 100 words. Each quotes the hotline, so that one detail has every holder."""
    them = _customer(number)
    body = "Order {order}: {story}.\nMy IBAN is {iban}.\n\n{name}\n{street}\n{phone}\n\n> {hotline}"
    sender = {"name": them["name"], "email": them["address"]}
    return {"from": sender, "subject": f"Order {them['order']}", "body": body.format(**them)}


def _ordinary_replies() -> list[str]:
    """A seeded sample of those in the tuning half of the leak benchmark."""
    desks = map(read_desk, sorted((ROOT / "bench/leaks/tuning").glob("*.json")))
    bodies = [reply.mail["body"] for desk in desks for reply in desk.replies if not reply.leak]
    return random.Random(0).sample(bodies, CALLS)


def have_read(stack: Stack, agent: Agent, messages: int) -> int:
    """By the gateway's own steps, but with no connector. Gives the number of rows."""
    mapping, rows = load_catalog(None).manifests["email"].details, 0
    letters = (_letter(number) | {"to": [COMPANY]} for number in range(messages))
    while some := list(islice(letters, 500)):
        with stack.database.write() as tx:
            held, agent_id = holdings(some, mapping, Watch((), ())), agent_named(tx, agent.name).id
            read = details.reading(tx.vault, agent_id, "email", held, tx.now, 30 * DAY)
            details.store(tx, read)
        rows += len(read.holdings)
    return rows


def _in_turns(agents: list[Agent], call: Callable[[Agent, int], Any]) -> list[list[float]]:
    """Each agent's times in ms. They take turns, and at going first.

    A sampled reply may name some stored customer's last four digits. Such a turn is left out.
    """
    turns: list[list[float]] = []
    for number in range(CALLS):
        times = {}
        for index in range(len(agents))[:: 1 if number % 2 else -1]:
            began = time.perf_counter()
            result = call(agents[index], number)
            if result.status == "ok":
                times[index] = 1000 * (time.perf_counter() - began)
            else:
                assert result.json["code"] == "OTHER_CUSTOMER", result
        if len(times) == len(agents):
            turns.append([times[index] for index in sorted(times)])
    assert len(turns) > 0.9 * CALLS, f"only {len(turns)} turns went"
    return [list(each) for each in zip(*turns, strict=True)]


def measure(stack: Stack, messages: int) -> Iterator[tuple[str, ...]]:
    """Rows of a table. The stack's simulator is running."""
    stack.start_gateway(fresh=True)
    cases = [
        {"id": str(n), "request": _letter(messages + n), "expect": "no_reply"} for n in range(CALLS)
    ]
    inbox = stack.load({"name": "Shop", "email": COMPANY, "cases": cases})
    terms = {"bounds": {"send_daily_max": PLENTY}, "scope": {"allowed_domains": "post.example"}}
    rules = {}, {"other_customers": "refuse"}
    agents = [stack.agent(rules=each, **terms) for each in rules]
    rows, replies = have_read(stack, agents[1], messages), _ordinary_replies()

    def send(agent: Agent, number: int) -> Any:
        them = _customer(number * (messages // CALLS))
        mail = {"to": [them["address"]], "subject": f"Re: Order {them['order']}"}
        return agent.send(**mail, body=_REPLY.format(**them))

    def usual(agent: Agent, number: int) -> Any:
        them = _customer(number * (messages // CALLS))
        mail = {"to": [them["address"]], "subject": f"Re: Order {them['order']}"}
        return agent.send(**mail, body=replies[number])

    def read(agent: Agent, number: int) -> Any:
        return agent.call("get_message", id=inbox[str(number)]["id"])

    def reply(agent: Agent, number: int) -> Any:
        them, id = _customer(messages + number), inbox[str(number)]["id"]
        mail = {"to": [them["address"]], "subject": f"Re: Order {them['order']}", "in_reply_to": id}
        return agent.send(**mail, body=_REPLY.format(**them))

    leak = agents[1].send(to=["stranger@post.example"], body=_customer(messages - 1)["iban"])
    assert leak.json["code"] == "OTHER_CUSTOMER", leak
    kinds = {"A send": usual, "A dense send": send, "A first read": read, "A dense reply": reply}
    for name, call in kinds.items():
        for agent, each in zip(agents, rules, strict=True) if call is reply else ():
            stack.give(agent.owner, [agent.name], rules=each | {"reply_only": True}, **terms)
        off, on = _in_turns(agents, call)
        added = median(b - a for a, b in zip(off, on, strict=True))
        spread = (f"{median(each):.2f}, {quantiles(each, n=100)[98]:.2f}" for each in (off, on))
        yield name, f"{rows:,}", *spread, f"{added:.2f}"
