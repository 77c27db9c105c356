"""A connector's process, tied to the gateway's life."""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from gateway.catalog.manifests import StdioEndpoint

GRACE_SECONDS = 1

# A killed gateway runs no clean-up, and a connector is often a grandchild (npx, uvx). So the
# connector joins the process group of this shell, which waits on a pipe that only the gateway
# holds. However the gateway ends, the kernel closes that pipe, and the shell ends the group.
_TETHER = f"trap '' HUP INT TERM; read _; kill -TERM 0; sleep {GRACE_SECONDS}; kill -KILL 0"


class Child:
    def __init__(self, endpoint: StdioEndpoint) -> None:
        # The last entry finds programs installed beside the gateway, such as email-mcp.
        path = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
        self._tether = subprocess.Popen(
            ["/bin/sh", "-c", _TETHER],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": path},
            process_group=0,
        )
        try:
            self.process = subprocess.Popen(
                [endpoint.command, *endpoint.args],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                # Without a PATH, no script that starts with `#!/usr/bin/env` would run.
                env={"PATH": path, **endpoint.env},
                process_group=self._tether.pid,
            )
        except BaseException:
            self._end_group()
            raise

    async def stop(self) -> None:
        """Call once the child's input is closed, which is MCP's way to ask it to leave."""
        try:
            if not await self._ended():
                self._signal(signal.SIGTERM)
                await self._ended()
        finally:
            self.process.kill()
            self._end_group()
        await self._ended()

    async def _ended(self) -> bool:
        with suppress(subprocess.TimeoutExpired):
            await asyncio.to_thread(self.process.wait, GRACE_SECONDS)
        return self.process.returncode is not None

    def _signal(self, number: signal.Signals) -> None:
        # The tether is not reaped before the last signal, so its id cannot be another's by now.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._tether.pid, number)

    def _end_group(self) -> None:
        self._signal(signal.SIGKILL)
        self._tether.communicate()
