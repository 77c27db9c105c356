"""From a mail's arrival to its wake-up: python -m bench.wake

Needs dovecot; for Postgres, TEST_POSTGRES_URL. Prints a Markdown table.
"""

import argparse
import os
import random
import statistics
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import psycopg
from sqlalchemy import make_url

from tests.email_connector.live.servers import Dovecot, Office, letter
from tests.processes import eventually
from tests.stack import Stack
from tests.waking.receivers import arrive, state, woken


@contextmanager
def new_database(server: str) -> Iterator[str]:
    name = f"bench_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        try:
            yield make_url(server).set(database=name).render_as_string(hide_password=False)
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


def measure(dovecot: Dovecot | None, server: str, mails: int, backlog: int) -> None:
    with ExitStack() as exits:
        folder = Path(exits.enter_context(tempfile.TemporaryDirectory()))
        url = exits.enter_context(new_database(server)) if server else ""
        office = exits.enter_context(closing(Office(dovecot))) if dovecot else None
        stack = exits.enter_context(
            closing(Stack(folder, url, **office.settings if office else {}))
        )
        receiver = exits.enter_context(woken(stack.start()))

        def deliver(count: int) -> float:
            """Gives the moment just before the first of them was handed to the mailbox."""
            began = time.monotonic()
            if office is None:
                arrive(stack, count)
            for _ in range(count if office else 0):
                office.put(letter(email=f"{uuid.uuid4().hex}@example.com"))
            return began

        def wait_until_posted(count: int) -> float:
            eventually(lambda: len(receiver.posts) >= count, 300)
            return receiver.posts[count - 1].at

        for already_open in (1, backlog):
            began = deliver(already_open - len(receiver.posts))
            caught_up = wait_until_posted(already_open) - began
            eventually(lambda: not state(stack, receiver.agent).counts.waiting)
            # Mail comes at any point between two looks, also while an earlier one is on its way.
            arrivals = []
            for _ in range(mails):
                time.sleep(random.uniform(0.1, 0.5))
                arrivals.append(deliver(1))
            wait_until_posted(already_open + mails)
            posts = receiver.posts[already_open:]
            taken = [post.at - at for post, at in zip(posts, arrivals, strict=True)]
            cells = (
                "Dovecot" if office else "Simulator",
                "Postgres" if server else "SQLite",
                f"{already_open:,}",
                f"{statistics.median(taken):.2f} s",
                f"{max(taken):.2f} s",
                f"{caught_up:.1f} s" if already_open > 1 else "",
            )
            print(f"| {' | '.join(cells)} |", flush=True)
        assert len({post.id for post in receiver.posts}) == len(receiver.posts) == backlog + mails


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mails", type=int, default=8, help="how many are timed for each row")
    parser.add_argument("--open", type=int, default=1000, help="how many are open before them")
    options = parser.parse_args()
    if not 0 < options.mails < options.open - 1:
        parser.error("--mails must be at least 1, and --open at least 2 more than that")
    print("| Mailbox | Database | Open | Median | Slowest | Filling it, and announcing all |")
    print("| --- " * 6 + "|")
    with closing(Dovecot()) as dovecot:
        for mail_server in (None, dovecot):
            for server in dict.fromkeys(("", os.environ.get("TEST_POSTGRES_URL", ""))):
                measure(mail_server, server, options.mails, options.open)


if __name__ == "__main__":
    main()
