"""Time and memory of a trial's two ends, on generated mail: python -m bench.trial"""

import argparse
import base64
import json
import os
import pty
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from itertools import count, islice, product
from pathlib import Path

EMAIL_MCP = [sys.executable, "-m", "email_connector"]
SYLLABLES = ["ka", "lo", "mi", "ren", "tus", "va", "dor", "bel", "sun", "ti", "go", "fer"]
NAMES = ["".join(parts).title() for parts in product(SYLLABLES, repeat=4)]
PROSE = "We looked at the parts again this morning and would like to know how to go on. "
RELAYS = "Received: from relay.example by mx.shop.example with ESMTPS id 0123456789abcdef\n" * 12


def exchanges() -> Iterator[bytes]:
    """A request and its reply, about 15 kB: a third in HTML, one in ten with an attachment."""
    chance = random.Random(1)
    attachment = base64.encodebytes(chance.randbytes(75_000)).decode()
    for number in count():
        person = chance.randrange(len(NAMES))
        first, last = NAMES[person % 500], NAMES[person]
        customer = f"{first} {last} <{first}.{last}@firm{person // 4}.example>"
        request = (
            f"Hello,\n\norder {10_000 + number} over {chance.randrange(9000)},50 EUR is late.\n"
            + f"{PROSE}\n" * chance.randrange(3, 12)
            + f"\n{first} {last}\nTel. +49 30 {1_000_000 + person}\n"
        )
        reply = (
            f"Dear {first},\n\nparcel EX-{number:07} arrives on {chance.randrange(1, 29)} March.\n"
            + f"{PROSE}\n" * chance.randrange(2, 8)
            + f"\nOn 2 Mar 2026, {customer} wrote:\n"
            + "".join(f"> {line}\n" for line in request.splitlines())
        )
        part = f"Content-Type: text/plain; charset=utf-8\n\n{request}"
        if number % 3 == 0:
            html = "".join(f'<p style="margin:0">{line}</p>\n' for line in request.splitlines())
            part = f"Content-Type: text/html; charset=utf-8\n\n{html}"
        if number % 10 == 0:
            part = (
                f"Content-Type: multipart/mixed; boundary=b\n\n--b\n{part}\n--b\n"
                "Content-Type: application/pdf; name=order.pdf\n"
                f"Content-Transfer-Encoding: base64\n\n{attachment}--b--\n"
            )
        asked = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(minutes=number)
        start = f"From - Thu Jan  1 00:00:00 2026\n{RELAYS}"
        yield (
            f"{start}From: {customer}\nTo: support@shop.example\nSubject: Order {10_000 + number}\n"
            f"Date: {format_datetime(asked)}\nMessage-ID: <q{number}@ids.example>\n{part}\n"
            f"{start}From: support@shop.example\nTo: {customer}\nSubject: Re: Order\n"
            f"Date: {format_datetime(asked + timedelta(hours=2))}\n"
            f"Message-ID: <r{number}@ids.example>\nIn-Reply-To: <q{number}@ids.example>\n"
            f"\n{reply}\n"
        ).encode()


def write_mbox(path: Path, megabytes: int) -> None:
    with path.open("wb") as file:
        for exchange in exchanges():
            file.write(exchange)
            if file.tell() >= megabytes * 1e6:
                return


def measure_import(mbox: Path, package: Path, *options: str) -> dict[str, object]:
    """Its stderr is a terminal, so the progress bar is drawn as it is for a person."""
    screen, terminal = pty.openpty()
    command = [*EMAIL_MCP, "import", str(mbox), "--company", "shop.example", "--name", "Shop"]
    started = time.perf_counter()
    with package.open("wb") as output:
        child = subprocess.Popen(
            [*command, *options], stdout=output, stderr=terminal, env=os.environ | {"TERM": "xterm"}
        )
    os.close(terminal)
    shown, has_bar = b"", False
    try:
        while chunk := os.read(screen, 65536):
            shown = (shown + chunk)[-4000:]
            has_bar = has_bar or "━".encode() in shown
    except OSError:  # how Linux says that the other end has closed
        pass
    os.close(screen)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(shown.decode(errors="replace"))
    return {
        "mbox_mb": round(mbox.stat().st_size / 1e6),
        "cases": int(shown.partition(b"Cases: ")[2].partition(b".")[0]),
        "seconds": round(time.perf_counter() - started, 1),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_mb": round(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6),
        "progress_bar": has_bar,
    }


def measure_load_and_report(folder: Path, package: Path, cases: int) -> dict[str, object]:
    """Each command starts a new interpreter. An agent answers every case, untimed."""
    # Imported late: a child's peak memory includes what this process held when it forked.
    from tests.stack import Stack

    def timed(*argv: str) -> tuple[float, str]:
        started = time.perf_counter()
        ran = stack.spawn(*argv, fresh=True).wait()
        if ran.returncode:
            sys.exit(ran.stderr)
        return round(time.perf_counter() - started, 1), ran.stdout

    def answer(request: dict[str, str]) -> str:
        body = f"We will refund 12.50 EUR by 9 March.\n\n{request['body']}"
        return agent.send(to=[request["from_email"]], body=body, in_reply_to=request["id"]).status

    with closing(Stack(folder)) as stack:
        stack.start()
        bounds = {"setup_daily_max": 1, "send_daily_max": cases}
        agent = stack.agent(bounds=bounds, scope=None, unrestricted_scope=True)
        call = ["call", "--as", agent.owner, "load_simulation", "--arg", f"package=@{package}"]
        load_seconds, _ = timed("hap-gateway", *call)
        with ThreadPoolExecutor(4) as threads:
            answered = list(threads.map(answer, stack.export()["inbox"])).count("ok")
        mailbox_seconds, _ = timed("email-mcp", "report")
        report = "hap-gateway", "trial", "report", "--out", str(folder / "out")
        report_seconds = sorted(timed(*report)[0] for _ in range(5))
    page = (folder / "out/report.html").read_text()
    return {
        "package_mb": round(package.stat().st_size / 1e6, 1),
        "answered": answered,
        "cases_in_report": page.count('class="card case"'),
        "load_seconds": load_seconds,
        "report_seconds": report_seconds,
        "mailbox_alone_seconds": mailbox_seconds,
        "page_mb": round(len(page) / 1e6, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, nargs="*", default=[125, 250, 500])
    parser.add_argument("--cases", type=int, default=2000, help="to load and report on")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        mbox, package = Path(scratch, "mail.mbox"), Path(scratch, "package.json")
        for megabytes in options.megabytes:
            write_mbox(mbox, megabytes)
            print(json.dumps(measure_import(mbox, package)), flush=True)
        with mbox.open("wb") as file:
            file.writelines(islice(exchanges(), options.cases))
        measure_import(mbox, package)
        print(json.dumps(measure_load_and_report(Path(scratch), package, options.cases)))


if __name__ == "__main__":
    main()
