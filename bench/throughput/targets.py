"""What is measured: each is one process in front of the same connector."""

import json
import os
import subprocess
import sys
import time
import uuid
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import psycopg
from sqlalchemy import func, make_url, select

from gateway.store.tables.authority import tickets
from tests.conftest import ROOT, free_port, program
from tests.detours import Detour
from tests.processes import listening
from tests.stack import Stack

HERE = Path(__file__).parent
PEER = ROOT / ".venv-peer"
DOCUMENTS = "documents"
PLENTY = 10**9
KINDS = ("send", "reply", "read")
README_RULES = {"reply_only": True, "second_reply": "ask", "ask_if": ["refund"]}
NGINX = """daemon off; master_process off; pid {folder}/nginx.pid; events {{}}
http {{ access_log off; upstream connector {{ server 127.0.0.1:{connector}; keepalive 64; }}
  server {{ listen 127.0.0.1:{port}; keepalive_requests 1000000; location / {{
    proxy_pass http://connector; proxy_http_version 1.1; proxy_set_header Connection ""; }} }} }}"""


@dataclass
class Target:
    name: str
    port: int
    pid: int
    keys: Path
    """A folder with a file of bearer keys for each kind of call."""
    stack: Stack | None = None
    message: str = "m1"

    def load(self, kind: str, connections: int, seconds: int) -> dict[str, float]:
        """One run of wrk. It counts only if every answer was a success, each send with a ticket."""
        tickets, cpu, database_cpu = (
            self._tickets(),
            _cpu_seconds(self._processes()),
            _postgres_cpu(),
        )
        script = ["-s", HERE / "load.lua", f"http://127.0.0.1:{self.port}/mcp", "--"]
        options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s"]
        arguments = [kind, self.keys / kind, uuid.uuid4().hex[:8], self.message]
        output = subprocess.check_output([program("wrk"), *options, *script, *arguments])
        cpu, database_cpu = _cpu_seconds(self._processes()) - cpu, _postgres_cpu() - database_cpu
        run = json.loads(output.splitlines()[-1])
        # wrk hangs up on the calls that are in flight when its time ends. They still get tickets.
        spare = self._tickets() - tickets - (run["good"] if self.stack and kind != "read" else 0)
        if run["bad"] or not run["good"] or not 0 <= spare <= connections:
            sys.exit(f"{self.name}: the run does not count: {run}, with {spare} tickets to spare.")
        return run | {
            "rate": run["good"] / run["seconds"],
            "cpu": cpu / run["good"] * 1e6,
            "database_cpu": database_cpu / run["good"] * 1e6,
            "megabytes": self.megabytes(),
        }

    def megabytes(self, figure: str = "VmRSS") -> float:
        """Resident now, or with VmHWM the most that it has been."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition(f"{figure}:")[2].split()[0]) * 1024 / 1e6

    def _processes(self) -> list[int]:
        """The process, and its workers."""
        children = Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text()
        return [self.pid, *map(int, children.split())]

    def _tickets(self) -> int:
        if self.stack is None:
            return 0
        counts = [-1, -2]
        while counts[-1] != counts[-2]:  # until the calls in flight have ended
            time.sleep(0.25)
            with self.stack.database.read() as connection:
                counts.append(connection.scalar(select(func.max(tickets.c.seq))) or 0)
        return counts[-1]


def _cpu_seconds(pids: Iterable[int], *, with_ended_children: bool = False) -> float:
    ticks = 0
    for pid in pids:
        with suppress(OSError):
            times = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
            ticks += sum(map(int, times if with_ended_children else times[:2]))
    return ticks / os.sysconf("SC_CLK_TCK")


def _postgres_cpu() -> float:
    """Of every Postgres on this machine."""
    found = subprocess.run(["pgrep", "-x", "postgres"], capture_output=True).stdout
    return _cpu_seconds(map(int, found.split()), with_ended_children=True)


class Targets(ExitStack):
    """Starts them, and ends them on leaving."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._no_keys = folder / "no-keys"
        self._no_keys.mkdir()
        for kind in KINDS:
            (self._no_keys / kind).write_text("none\n")
        port = free_port()
        self.direct = self._run("connector", port, sys.executable, HERE / "connector.py", port)
        self._connector_url = f"http://127.0.0.1:{port}/mcp"

    def nginx(self) -> Target:
        port, file = free_port(), self._folder / "nginx.conf"
        file.write_text(NGINX.format(folder=self._folder, port=port, connector=self.direct.port))
        return self._run("nginx", port, program("nginx"), "-e", "stderr", "-c", file)

    def fastmcp(self) -> Target:
        if not (PEER / "bin/fastmcp").exists():
            subprocess.run([sys.executable, "-m", "venv", PEER], check=True)
            wanted = ["fastmcp==4.2.*", "uvloop", "httptools"]
            subprocess.run([PEER / "bin/pip", "install", "--quiet", *wanted], check=True)
        os.environ.update(
            FASTMCP_CHECK_FOR_UPDATES="off", FASTMCP_TELEMETRY_MODE="off", FASTMCP_LOG_LEVEL="ERROR"
        )
        port, python = free_port(), PEER / "bin/python"
        return self._run("FastMCP", port, python, HERE / "peer.py", port, self._connector_url)

    def stack(self, postgres: str | None, *, simulator: bool = False) -> Stack:
        """As shipped, but for the rate limit, which is one agent's and would cap the run."""
        name = f"bench_{uuid.uuid4().hex}"
        url = ""
        if postgres:
            admin = self.enter_context(psycopg.connect(postgres, autocommit=True))
            admin.execute(f"CREATE DATABASE {name}")
            self.callback(admin.execute, f"DROP DATABASE {name} WITH (FORCE)")
            url = make_url(postgres).set(database=name).render_as_string(hide_password=False)
        stack = Stack(self._folder / name, url, HAP_AGENT_CALLS_PER_SECOND=PLENTY)
        self.callback(stack.close)
        if simulator:
            (documents := stack.folder / DOCUMENTS).mkdir()
            stack.env["EMAIL_DOCUMENTS_DIR"] = str(documents)
            stack.start_simulator()
        else:
            stack.env["EMAIL_MCP_URL"] = self._connector_url
        return stack

    def gateway(
        self,
        name: str,
        stack: Stack,
        *,
        agents: int = 1,
        owners: int = 1,
        workers: int = 1,
        through: Detour | None = None,
    ) -> Target:
        """Replies are made under the README's rules, and all else under none."""
        bounds = {"send_daily_max": PLENTY, "read_daily_max": PLENTY}
        (keys := stack.folder / "keys").mkdir()
        plain = [stack.add_agent() for _ in range(agents)]
        for n, agent in enumerate(plain):
            stack.give(f"owner-{n % owners}", [agent.name], name=agent.name, bounds=bounds)
        ruled = [stack.add_agent() for _ in range(owners)]
        for n, agent in enumerate(ruled):
            stack.give(f"owner-{n}", [agent.name], bounds=bounds, rules=README_RULES)
        for kind, made in zip(KINDS, (plain, ruled, plain), strict=True):
            (keys / kind).write_text("".join(f"{agent.key}\n" for agent in made))
        (keys / "scattered").symlink_to(keys / "send")
        if through:
            stack.env["DATABASE_URL"] = through.to(stack.env["DATABASE_URL"])
        process = stack.start_gateway("--workers", workers, fresh=True)
        target = Target(name, stack.port, process.pid, keys, stack)
        if stack.simulator:
            target.message = next(iter(stack.load().values()))["id"]
        return target

    def _run(self, name: str, port: int, *command: object) -> Target:
        process = self.enter_context(listening(port, *command))
        return Target(name, port, process.pid, self._no_keys)
