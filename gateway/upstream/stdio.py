"""MCP's stdio transport: one JSON message a line, to and from a child process."""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from gateway.catalog.manifests import StdioEndpoint
from gateway.upstream import messages, replies
from gateway.upstream.messages import Listener, Message, member
from gateway.upstream.replies import MaybeRun, NoAnswer, NotRun
from gateway.upstream.streams import oversize

GRACE_SECONDS = 1

# A killed gateway runs no clean-up, and a connector is often a grandchild (npx, uvx). So the
# connector joins the process group of this shell, which waits on a pipe that only the gateway
# holds. However the gateway ends, the kernel closes that pipe, and the shell ends the group.
_TETHER = f"trap '' HUP INT TERM; read _; kill -TERM 0; sleep {GRACE_SECONDS}; kill -KILL 0"
_LAST_WORDS_BYTES = 400
_MOST_UNREAD_PROGRESS = 100


class Child:
    """A connector's process, or an agent's in a trial, tied to the gateway's life."""

    def __init__(self, endpoint: StdioEndpoint, log: BinaryIO | None = None) -> None:
        """With a `log`, it has no input, and both of its outputs go there."""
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
                stdin=subprocess.DEVNULL if log else subprocess.PIPE,
                stdout=log or subprocess.PIPE,
                stderr=log or subprocess.PIPE,
                # Without a PATH, no script that starts with `#!/usr/bin/env` would run.
                env={"PATH": path, **endpoint.env},
                process_group=self._tether.pid,
            )
        except BaseException:
            self._end_group()
            raise

    async def stop(self, *, was_asked: bool = True) -> None:
        """Closing a child's input is MCP's way to ask it to leave. It then gets time for that."""
        try:
            if not (was_asked and await self._ended()):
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


class StdioTransport:
    def __init__(self, endpoint: StdioEndpoint, limit: int, listener: Listener) -> None:
        try:
            self._child = Child(endpoint)
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            detail = f"cannot start {endpoint.command}: {cause}"
            raise NoAnswer(NotRun(replies.UNREACHABLE, detail=detail)) from error
        self._limit = limit
        self._listener = listener
        self._inboxes: dict[int, asyncio.Queue[Message | NoAnswer]] = {}
        self._pipes: list[asyncio.BaseTransport] = []
        self._readers: list[asyncio.Task[None]] = []
        self._ended: str | None = None
        self._has_answered = False
        self._last_words = b""

    async def open(self) -> None:
        process = self._child.process
        loop = asyncio.get_running_loop()
        self._input, _ = await loop.connect_write_pipe(asyncio.Protocol, process.stdin)
        self._pipes.append(self._input)
        errors = asyncio.create_task(self._read_errors(await self._reader(process.stderr)))
        self._readers.append(errors)
        output = await self._reader(process.stdout)
        self._readers.append(asyncio.create_task(self._read_output(output, errors)))

    async def exchange(
        self, request: Message, headers: dict[str, str], listener: Listener, seconds: float
    ) -> Message:
        """Send a request and return its answer, or a notification and return nothing of note."""
        line = messages.encode(request) + b"\n"
        if self._ended or self._input.is_closing() or self._child.process.poll() is not None:
            await asyncio.wait(self._readers, timeout=GRACE_SECONDS)
            detail = self._ended or "its process has ended"
            raise NoAnswer(NotRun(replies.SESSION_ENDED, detail=detail))
        self._input.write(line)
        if "id" not in request:
            return {}
        inbox = self._inboxes[request["id"]] = asyncio.Queue()
        try:
            async with asyncio.timeout(seconds):
                while True:
                    message = await inbox.get()
                    if isinstance(message, NoAnswer):
                        raise NoAnswer(message.reply)
                    if "method" not in message:
                        return message
                    await listener(message)
        except TimeoutError as error:
            detail = f"it did not answer within {seconds:g} s"
            raise NoAnswer(MaybeRun(replies.TIMED_OUT, detail)) from error
        finally:
            del self._inboxes[request["id"]]

    async def close(self) -> None:
        if self._pipes and not self._input.is_closing():
            self._input.abort()
        try:
            await self._child.stop()
        finally:
            for reader in self._readers:
                reader.cancel()
            for pipe in self._pipes:
                pipe.close()
            self._end(NoAnswer(MaybeRun(replies.LOST, "its process was stopped")))

    async def _reader(self, file: Any) -> asyncio.StreamReader:
        reader = asyncio.StreamReader(self._limit)
        pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reader), file
        )
        self._pipes.append(pipe)
        return reader

    async def _read_errors(self, errors: asyncio.StreamReader) -> None:
        # What a working connector prints may hold mail, so only a failure to start is quoted.
        while chunk := await errors.read(65_536):
            words = b"" if self._has_answered else self._last_words + chunk
            self._last_words = words[-_LAST_WORDS_BYTES:]

    async def _read_output(self, output: asyncio.StreamReader, errors: asyncio.Task[None]) -> None:
        try:
            while line := await output.readline():
                if message := messages.decode(line):
                    await self._route(message)
        except ValueError:
            # Whose answer this was cannot be known, so the child is started afresh.
            self._end(oversize(self._limit))
        else:
            detail = "its process ended"
            if not self._has_answered:
                await asyncio.wait([errors], timeout=GRACE_SECONDS)
                words = self._last_words.decode(errors="replace")
                detail += f" on starting: {words}" if words else " on starting"
            self._end(NoAnswer(MaybeRun(replies.LOST, detail)))

    async def _route(self, message: Message) -> None:
        if "method" not in message:
            self._has_answered = True
            if inbox := self._inbox(message.get("id")):
                inbox.put_nowait(message)
        elif "id" in message:
            with suppress(NoAnswer):
                if not self._input.is_closing():
                    self._input.write(messages.encode(messages.response_to(message)) + b"\n")
        elif inbox := self._inbox(member(message, "params", "progressToken")):
            if inbox.qsize() < _MOST_UNREAD_PROGRESS:
                inbox.put_nowait(message)
        else:
            await self._listener(message)

    def _inbox(self, id: Any) -> asyncio.Queue[Message | NoAnswer] | None:
        return self._inboxes.get(id) if messages.is_number(id) else None

    def _end(self, failure: NoAnswer) -> None:
        self._ended = self._ended or failure.reply.detail
        for inbox in self._inboxes.values():
            inbox.put_nowait(failure)
