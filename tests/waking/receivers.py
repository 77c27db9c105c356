"""A receiver of wake-ups on loopback, and mail to be woken for."""

import json
import threading
import time
import uuid
from contextlib import closing, contextmanager
from email.message import EmailMessage
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from sqlalchemy import update

from email_connector.database import Database
from email_connector.mail import reading
from email_connector.settings import Settings
from email_connector.simulator import Simulator
from gateway.admin import wake_ups
from gateway.identity.agents import agent_named
from gateway.store.tables.wake_ups import wake_ups as rows
from gateway.waking.states import state_of
from tests.processes import eventually
from tests.stack import Agent

TERMS = {"profile": "hap-gateway/email@1.1", "rules": {"reply_only": True, "one_thread": True}}


class Post(NamedTuple):
    at: float
    path: str
    headers: dict
    raw: bytes
    status: int

    @property
    def body(self):
        return json.loads(self.raw)

    @property
    def id(self):
        return self.headers["webhook-id"]

    def holder(self, stack):
        """Whoever has its key."""
        return Agent("", self.body["key"], f"{stack.url}/mcp")


class Receiver(ThreadingHTTPServer):
    """It answers with `status`, and only while `answering` is set."""

    request_queue_size = 128

    def __init__(self):
        self.posts, self.status, self.answering = [], 204, threading.Event()
        self.answering.set()
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/token-in-the-path"

    def about(self, message_id):
        return [post for post in self.posts if post.body["message_id"] == message_id]

    def wait_for(self, message_id, count=1):
        """The last of so many posts about the message."""
        return eventually(lambda: self.about(message_id)[count - 1 : count])[0]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver, raw = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        headers, status = {k.lower(): v for k, v in self.headers.items()}, receiver.status
        receiver.posts.append(Post(time.monotonic(), self.path, headers, raw, status))
        receiver.answering.wait()
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def receiving():
    with Receiver() as receiver:
        threading.Thread(target=receiver.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield receiver
        finally:
            receiver.answering.set()
            receiver.shutdown()


def set_address(stack, agent, url):
    with stack.database.write() as tx:
        return wake_ups.set_address(tx, agent_named(tx, agent.name), url)


@contextmanager
def woken(stack, agent=None, status=204, **terms):
    """An agent with a receiver, which has it as `agent`. Its address is removed at the end."""
    with receiving() as receiver:
        receiver.agent, receiver.status = agent or stack.agent(**TERMS | terms), status
        receiver.secret = set_address(stack, receiver.agent, receiver.url)
        try:
            yield receiver
        finally:
            with stack.database.write() as tx:
                wake_ups.remove_address(tx, agent_named(tx, receiver.agent.name))


def state(stack, agent):
    with stack.database.view() as tx:
        return state_of(tx, agent_named(tx, agent.name))


def rewrite(stack, agent, **values):
    """Changes the agent's stored wake-ups, in place of waiting for minutes."""
    with stack.database.write() as tx:
        own = rows.c.agent_id == agent_named(tx, agent.name).id
        tx.execute(update(rows).where(own).values(values))


def arrive(stack, count=1, subject="Where is my tent?"):
    """Each mail is from a new customer. Gives their ids."""
    with closing(Database.open(Settings.read(stack.env), create=True)) as database:
        simulator, ids = Simulator(database), []
        for _ in range(count):
            mail, name = EmailMessage(), uuid.uuid4().hex[:12]
            mail["From"], mail["To"] = f"{name}@example.com", "help@outdoor.example"
            mail["Subject"], mail["Message-ID"] = subject, f"<{name}@example.com>"
            mail.set_content("It has not come yet. Can you tell me when it will?")
            ids.append(simulator.deliver(reading.parse(mail.as_bytes()), "inbox"))
        return ids


def catch_up(stack, receiver):
    """Returns when what was due before has been posted, since the oldest goes first."""
    receiver.wait_for(*arrive(stack))
    eventually(lambda: not state(stack, receiver.agent).counts.waiting)


def reply(holder, message_id, **more):
    sender = holder.call("get_message", id=message_id).json["from"]["email"]
    return holder.send(to=[sender], in_reply_to=message_id, **more)
