"""Starting a program by a fork of a process that has imported its libraries, which saves seconds.

`stand_ins` does the same for programs that a guide's shell or the gateway itself starts.
"""

import atexit
import json
import multiprocessing
import os
import runpy
import shutil
import socket
import sys
import tempfile
import threading
from contextlib import suppress
from functools import cache
from importlib import import_module
from multiprocessing.connection import Connection, wait
from pathlib import Path
from socketserver import BaseRequestHandler, ThreadingUnixStreamServer

from tests.machine import follow_machine_clock

PROGRAMS = {"hap-gateway": "gateway", "email-mcp": "email_connector"}
STAND_IN = "TEST_STAND_IN_PYTHON"

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tests.preloaded"])


def fork(argv, environment, cwd, descriptors):
    """`argv` starts with one of the PROGRAMS or a script. `descriptors` are its 0, 1 and 2."""
    files = [Connection(os.dup(each)) for each in descriptors]
    process = _context.Process(target=_become, args=(argv, environment, cwd, files))
    process.start()
    for each in files:
        each.close()
    return process


def _become(argv, environment, cwd, files):
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(cwd)
    text = {"encoding": environment.get("PYTHONIOENCODING", "utf-8"), "buffering": 1}
    for number, (name, mode) in enumerate([("stdin", "r"), ("stdout", "w"), ("stderr", "w")]):
        os.dup2(files[number].fileno(), number)
        files[number].close()
        setattr(sys, name, os.fdopen(number, mode, closefd=False, **text))
    sys.argv, sys.executable = argv, environment.get(STAND_IN, sys.executable)
    follow_machine_clock()
    if argv[0] in PROGRAMS:
        import_module(f"{PROGRAMS[argv[0]]}.cli").main()
    else:
        runpy.run_path(argv[0], run_name="__main__")


@cache
def stand_ins():
    """A folder with stand_in.py under the names `python`, `hap-gateway` and `email-mcp`."""
    folder = Path(tempfile.mkdtemp(prefix="stand-ins-"))
    atexit.register(shutil.rmtree, folder)
    script = f"#!{sys.executable} -IS\n{Path(__file__).with_name('stand_in.py').read_text()}"
    for name in ("python", *PROGRAMS):
        (folder / name).write_text(script)
        (folder / name).chmod(0o755)
    server = ThreadingUnixStreamServer(str(folder / "socket"), _ForAStandIn)
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return folder


def python():
    """For running a script in examples/ or tests/, or `-m` with one of the two programs."""
    return str(stand_ins() / "python")


class _ForAStandIn(BaseRequestHandler):
    def handle(self):
        way = self.request
        descriptors = socket.recv_fds(way, 1, 3)[1]
        with way.makefile("rb", buffering=0) as stream:
            argv, environment, cwd = json.loads(stream.readline())
        if argv[0] == "-m":
            argv[:2] = [name for name, module in PROGRAMS.items() if module == argv[1]]
        process = fork(argv, environment, cwd, descriptors)
        for each in descriptors:
            os.close(each)
        while process.sentinel not in wait([way, process.sentinel]):
            if not (signalled := way.recv(1)):  # The stand-in was killed.
                process.kill()
                break
            os.kill(process.pid, signalled[0])
        process.join()
        with suppress(OSError):
            way.sendall(str(process.exitcode).encode())
