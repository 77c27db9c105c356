"""What one agent, or one connector, can do to another agent's ordinary mail."""

import http.client
import json
import multiprocessing
import os
import socket
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import NamedTuple

from sqlalchemy import func, select

from bench.throughput.crowd import crowd_of_connectors
from bench.throughput.targets import DOCUMENTS, PLENTY, Target
from gateway.admin.mandates import apply_mandate
from gateway.catalog.catalog import SHIPPED, load_catalog
from gateway.mandates.drafts import parse_draft
from gateway.store.tables.calls import calls, large_texts
from tests.stack import Agent, Stack, mail, mandate_file

MEGABYTE = 1_000_000
_WORDS = "Thank you for your order. Wir grüßen aus Köln, and the parcel leaves tomorrow.\n"
_STRANGER = ["eve@stranger.example"]
_FORKED = multiprocessing.get_context("fork")


def text_of(size: int) -> str:
    """So many bytes of JSON."""
    return _WORDS * (size // (len(json.dumps(_WORDS)) - 2))


def request(tool: str, **arguments: object) -> bytes:
    params = {"name": tool, "arguments": arguments}
    return json.dumps(
        {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    ).encode()


class Line:
    """One connection of an agent. It costs far less than the gateway that it calls."""

    def __init__(self, stack: Stack, agent: Agent) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", stack.port, timeout=120)
        self._headers = {"Authorization": f"Bearer {agent.key}", "Content-Type": "application/json"}

    def post(self, body: bytes) -> tuple[int, bytes]:
        try:
            self._connection.request("POST", "/mcp", body, self._headers)
            answer = self._connection.getresponse()
            return answer.status, answer.read()
        except (OSError, http.client.HTTPException):  # a refusal may come before the body's end
            self._connection.close()
            return 0, b""


@dataclass
class Scene:
    """A gateway with the real simulator, and the neighbour's doings."""

    stack: Stack
    ending: ExitStack
    enough: int = 3
    """The measuring goes on until so many of the neighbour's calls have gone all the way."""

    def __post_init__(self) -> None:
        self.answered = _FORKED.Value("q", 0)

    def loops(self, count: int, agent: Agent, body: bytes, expected: bytes) -> None:
        """Each makes its call again as soon as it has the answer. `#` in the body is numbered."""

        def loop(name: int) -> None:
            line = Line(self.stack, agent)
            for number in range(10**9):
                status, answer = line.post(body.replace(b"#", b"%d.%d" % (name, number), 1))
                if status in (0, 429):
                    time.sleep(0.05)
                    continue
                assert expected in answer, answer[:300]
                with self.answered.get_lock():
                    self.answered.value += 1

        self.aside(lambda: _in_threads(count, loop))

    def aside(self, work: Callable[[], None]) -> None:
        """In a process of its own, until the scene ends."""
        (process := _FORKED.Process(target=work)).start()
        self.ending.callback(process.join)
        self.ending.callback(process.kill)

    def proposal(self, body: str) -> tuple[Agent, str]:
        agent = self.stack.agent(commitment_mode="review")
        return agent, agent.send(body=body).json["proposal_id"]


def _in_threads(count: int, loop: Callable[[int], None]) -> None:
    pool = ThreadPoolExecutor(count)
    for each in as_completed([pool.submit(loop, name) for name in range(count)]):
        each.result()


Doing = Callable[[Scene], Iterator[None]]
"""It prepares, yields while the other agent is measured alone, and then begins."""


def waits_for_a_large_proposal(scene: Scene) -> Iterator[None]:
    yield
    agent, id = scene.proposal(text_of(15 * MEGABYTE))
    scene.loops(500, agent, request("check_approval", proposal_id=id, wait_seconds=3), b"pending")


def polls(scene: Scene) -> Iterator[None]:
    agent, id = scene.proposal("Hello")
    yield
    scene.loops(8, agent, request("check_approval", proposal_id=id, wait_seconds=0), b"pending")


def scans(scene: Scene) -> Iterator[None]:
    phrases = [f"order number {number} is late" for number in range(1000)]
    agent = scene.stack.agent(rules={"ask_if": phrases}, bounds={"send_daily_max": PLENTY})
    body = request("send_message", **mail(subject="#", body=text_of(15 * MEGABYTE)))
    yield
    scene.loops(2, agent, body, b"ticket_id")


def changes_a_tool(scene: Scene) -> Iterator[None]:
    change = scene.ending.enter_context(crowd_of_connectors(scene.stack, 50, 200))
    yield

    def again_and_again() -> None:
        while True:
            change()
            scene.answered.value += 1
            time.sleep(2)

    scene.aside(again_and_again)


def sends_while_paused(scene: Scene) -> Iterator[None]:
    agent = scene.stack.agent()
    scene.stack.json("agent", "pause", agent.name)
    yield
    body = request("send_message", **mail(subject="#", body=text_of(MEGABYTE)))
    scene.loops(8, agent, body, b"AGENT_PAUSED")


def loads_a_simulation(scene: Scene) -> Iterator[None]:
    package = json.loads((SHIPPED / "example.package.json").read_bytes())
    package["cases"] *= 10 * MEGABYTE // len(json.dumps(package["cases"]))
    agent = scene.stack.agent()
    yield
    scene.loops(2, agent, request("load_simulation", package=package), b"refused")


def stalls(scene: Scene) -> Iterator[None]:
    agent = scene.stack.agent()
    body = request("send_message", **mail(body=text_of(15 * MEGABYTE)))
    head = f"Host: localhost\r\nAuthorization: Bearer {agent.key}\r\nContent-Length: {len(body)}"
    all_but_a_byte = f"POST /mcp HTTP/1.1\r\n{head}\r\n\r\n".encode() + body[:-1]
    yield

    def stall(number: int) -> None:
        time.sleep(number / 4)
        with socket.create_connection(("127.0.0.1", scene.stack.port)) as client, suppress(OSError):
            client.sendall(all_but_a_byte)
            scene.answered.value += 1
            client.recv(1)

    scene.aside(lambda: _in_threads(20, stall))


def sends_to_a_stranger(scene: Scene) -> Iterator[None]:
    agent = scene.stack.agent()
    body = request("send_message", **mail(to=_STRANGER, subject="#", body=text_of(15 * MEGABYTE)))
    yield
    scene.loops(4, agent, body, b"BOUND_EXCEEDED")


def has_many_mandates(scene: Scene) -> Iterator[None]:
    stack = scene.stack
    agent, catalog = stack.agent(), load_catalog(stack.profiles)
    for start in range(0, 999, 20):  # twenty from each owner
        owner = stack.user(f"owner-{start}")
        with stack.database.write() as tx:
            for number in range(start, min(start + 20, 999)):
                terms = mandate_file([agent.name], name=f"desk-{number}")
                apply_mandate(tx, parse_draft(terms, catalog), owner)
    yield
    scene.loops(8, agent, request("send_message", **mail(to=_STRANGER)), b"BOUND_EXCEEDED")


def attaches(scene: Scene) -> Iterator[None]:
    (scene.stack.folder / DOCUMENTS / "manual.pdf").write_bytes(os.urandom(15 * MEGABYTE))
    scope = {"allowed_domains": "example.com", "allowed_attachment_sources": "email:document"}
    agents = [scene.stack.agent(profile="hap-gateway/email@1.1", scope=scope) for _ in range(10)]
    manual = {"connector": "email", "kind": "document", "id": "manual.pdf"}
    body = request("send_message", **mail(subject="#", attachments=[manual]))
    scene.enough = 20
    yield
    for agent in agents:
        scene.loops(1, agent, body, b'"bytes\\": 15000000')


DOINGS: dict[str, Doing] = {
    "500 waits for a proposal of 15 MB": waits_for_a_large_proposal,
    "8 loops poll a small proposal": polls,
    "2 loops send 15 MB mails under 1,000 phrases": scans,
    "A tool changes every 2 s, among 50 connectors of 200": changes_a_tool,
    "8 loops of 1 MB mails from a paused agent": sends_while_paused,
    "2 loops load a package of 10 MB, with no right to": loads_a_simulation,
    "20 requests of 15 MB stop one byte short": stalls,
    "4 loops of refused 15 MB mails": sends_to_a_stranger,
    "8 loops of refusals under 1,000 mandates": has_many_mandates,
    "10 agents each attach 15 MB, again and again": attaches,
}


class Harm(NamedTuple):
    answered: int
    """How many of its calls the neighbour got through."""
    alone: float
    """The other agent's p50, in ms."""
    beside: float
    worst: float
    megabytes: float
    """The most that the gateway has held."""
    stored: float
    """MB of text in the database."""

    @property
    def is_within_the_targets(self) -> bool:
        return self.beside <= 5 * self.alone and self.worst < 1000 and self.megabytes < 500


def harm_of(doing: Doing, stack: Stack, seconds: float) -> Harm:
    del stack.env["HAP_AGENT_CALLS_PER_SECOND"]
    with closing(stack), ExitStack() as ending:
        target = Target("", stack.port, stack.start_gateway(fresh=True).pid, Path())
        line = Line(stack, stack.agent(bounds={"send_daily_max": PLENTY}))
        steps = doing(scene := Scene(stack, ending))
        next(steps)
        _sends(line, 1)
        alone = median(_sends(line, seconds / 3))
        next(steps, None)
        beside = _sends(line, seconds)
        for _ in range(10):
            beside += _sends(line, seconds / 2) if scene.answered.value < scene.enough else []
        assert scene.answered.value >= scene.enough, "the neighbour did too little"
        figures = median(beside), max(beside), target.megabytes("VmHWM"), _stored(stack)
        return Harm(scene.answered.value, alone, *figures)


def _sends(line: Line, seconds: float) -> list[float]:
    """One after another, with a pause between. Each one's milliseconds."""
    taken, until = [], time.monotonic() + seconds
    while (began := time.monotonic()) < until:
        _, answer = line.post(request("send_message", **mail()))
        taken.append(1000 * (time.monotonic() - began))
        assert b'"ticket_id"' in answer and b'"isError":true' not in answer, answer
        time.sleep(0.02)
    return taken


def _stored(stack: Stack) -> float:
    with stack.database.read() as connection:
        columns = calls.c.sealed_request, large_texts.c.sealed
        sizes = (connection.scalar(select(func.sum(func.length(each)))) for each in columns)
        return sum(size or 0 for size in sizes) / MEGABYTE
