"""The two programs as real processes.

They are forked, as forks.py says. `fresh=True` starts a new interpreter instead.
"""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.forks import PROGRAMS, STAND_IN, fork, python, stand_ins

OPERATORS_OWN = ("HAP_", "EMAIL_", "APPROVAL_", "OTEL_", "DATABASE_URL")


class Ran(NamedTuple):
    returncode: int
    stdout: str
    stderr: str


def eventually(condition, seconds=30):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s in vain"
        time.sleep(0.02)
    return value


@contextmanager
def listening(port, *command):
    """Any other program, from when it listens on the port."""
    with subprocess.Popen([str(word) for word in command]) as process:

        def has_begun():
            assert process.poll() is None, f"{command} did not start"
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            eventually(has_begun, 60)
            yield process
        finally:
            process.terminate()


def clean_environment(**more):
    kept = {k: v for k, v in os.environ.items() if not k.startswith(OPERATORS_OWN)}
    path = os.pathsep.join([str(Path(sys.executable).parent), kept["PATH"]])
    if "PYTEST_VERSION" in kept:  # A benchmark measures the programs as users start them.
        path, kept[STAND_IN] = f"{stand_ins()}{os.pathsep}{path}", python()
    return kept | {"PATH": path} | {k: str(v) for k, v in more.items()}


class Process:
    def __init__(self, argv, environment, *, input="", cwd=".", fresh=False):
        self._folder = tempfile.TemporaryDirectory()
        folder = self._path = Path(self._folder.name)
        argv = [str(each) for each in argv]
        for name, text in (("stdin", input), ("stdout", ""), ("stderr", "")):
            (folder / name).write_text(text)
        with (
            (folder / "stdin").open() as stdin,
            (folder / "stdout").open("a") as out,
            (folder / "stderr").open("a") as err,
        ):
            if fresh:
                command = [sys.executable, "-m", PROGRAMS[argv[0]], *argv[1:]]
                files = {"stdin": stdin, "stdout": out, "stderr": err}
                process = subprocess.Popen(command, env=environment, cwd=cwd, **files)
                self.poll = process.poll
            else:
                descriptors = [each.fileno() for each in (stdin, out, err)]
                process = fork(argv, environment, str(Path(cwd).absolute()), descriptors)
                self.poll = lambda: process.exitcode
        self.pid = process.pid

    @property
    def stdout(self):
        return (self._path / "stdout").read_text()

    @property
    def stderr(self):
        return (self._path / "stderr").read_text()

    def wait(self, seconds=120):
        try:
            eventually(lambda: self.poll() is not None, seconds)
        except AssertionError:
            os.kill(self.pid, signal.SIGKILL)
            raise
        return Ran(self.poll(), self.stdout, self.stderr)

    def stop(self, number=signal.SIGTERM):
        if self.poll() is None:
            os.kill(self.pid, number)
        return self.wait()

    def kill(self):
        return self.stop(signal.SIGKILL)
