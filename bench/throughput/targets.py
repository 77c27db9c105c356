"""What is measured: each is one process in front of the same connector."""

import json
import os
import socket
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import psycopg
from sqlalchemy import func, make_url, select

from gateway.store.tables.authority import tickets
from tests.conftest import ROOT, free_port, program
from tests.processes import eventually
from tests.stack import Stack

HERE = Path(__file__).parent
PEER = ROOT / ".venv-peer"
PLENTY = 10**9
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
    stack: Stack | None = None
    message: str = "m1"

    def load(self, kind: str, connections: int, seconds: int) -> dict[str, float]:
        """One run of wrk. It counts only if every answer was a success, each send with a ticket."""
        before = self._tickets()
        script = ["-s", HERE / "load.lua", f"http://127.0.0.1:{self.port}/mcp", "--"]
        options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s"]
        arguments = [kind, self.keys, uuid.uuid4().hex[:8], self.message]
        output = subprocess.check_output([program("wrk"), *options, *script, *arguments])
        run = json.loads(output.splitlines()[-1])
        # wrk hangs up on the calls that are in flight when its time ends. They still get tickets.
        spare = self._tickets() - before - (run["good"] if self.stack and kind == "send" else 0)
        if run["bad"] or not run["good"] or not 0 <= spare <= connections:
            sys.exit(f"{self.name}: the run does not count: {run}, with {spare} tickets to spare.")
        return run | {"rate": run["good"] / run["seconds"], "megabytes": self.megabytes()}

    def megabytes(self) -> float:
        resident = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
        return resident * os.sysconf("SC_PAGE_SIZE") / 1e6

    def _tickets(self) -> int:
        if self.stack is None:
            return 0
        counts = [-1, -2]
        while counts[-1] != counts[-2]:  # until the calls in flight have ended
            time.sleep(0.25)
            with self.stack.database.read() as connection:
                counts.append(connection.scalar(select(func.max(tickets.c.seq))) or 0)
        return counts[-1]


class Targets(ExitStack):
    """Starts them, and ends them on leaving."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._no_keys = folder / "no-keys"
        self._no_keys.write_text("none\n")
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
            stack.start_simulator()
        else:
            stack.env["EMAIL_MCP_URL"] = self._connector_url
        return stack

    def gateway(self, name: str, stack: Stack, agents: int = 1) -> Target:
        bounds = {"send_daily_max": PLENTY, "read_daily_max": PLENTY}
        keys = stack.folder / "keys"
        made = [stack.add_agent() for _ in range(agents)]
        for agent in made:
            stack.give("owner", [agent.name], name=agent.name, bounds=bounds)
        keys.write_text("".join(f"{agent.key}\n" for agent in made))
        target = Target(name, stack.port, stack.start_gateway(fresh=True).pid, keys, stack)
        if stack.simulator:
            target.message = next(iter(stack.load().values()))["id"]
        return target

    def _run(self, name: str, port: int, *command: object) -> Target:
        process = subprocess.Popen([str(word) for word in command])
        self.callback(process.wait)
        self.callback(process.terminate)

        def listening() -> bool:
            assert process.poll() is None, f"{name} did not start"
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        eventually(listening, 60)
        return Target(name, port, process.pid, self._no_keys)
