"""A guide's lines in a real shell, where the two programs are forked as in processes.py.

The shell finds a small script under each name. That asks this process to run the command, and then
repeats its output and its exit status.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from socketserver import StreamRequestHandler, UnixStreamServer

from tests.processes import PROGRAMS, Process

_ASKING = f"""#!{sys.executable} -IS
import json, os, socket, sys
folder, name = os.path.split(sys.argv[0])
with socket.socket(socket.AF_UNIX) as way:
    way.connect(folder + "/socket")
    asked = [name, *sys.argv[1:]], dict(os.environ), sys.stdin.read(), os.getcwd()
    way.sendall(json.dumps(asked).encode() + b"\\n")
    status, out, err = json.load(way.makefile())
sys.stdout.write(out)
sys.stderr.write(err)
sys.exit(status)
"""


class _Running(StreamRequestHandler):
    def handle(self):
        argv, environment, input, cwd = json.loads(self.rfile.readline())
        ran = Process(argv, environment, input=input, cwd=cwd).wait()
        self.wfile.write(json.dumps(ran).encode())


def shell(stack, script, **more):
    """What the script printed. Each of its commands must succeed."""
    with (
        tempfile.TemporaryDirectory() as folder,
        UnixStreamServer(f"{folder}/socket", _Running) as server,
    ):
        for name in PROGRAMS:
            Path(folder, name).write_text(_ASKING)
            Path(folder, name).chmod(0o755)
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            ran = subprocess.run(
                ["bash", "-euo", "pipefail", "-c", script],
                cwd=stack.folder,
                env=stack.env | {"PATH": folder + os.pathsep + stack.env["PATH"]} | more,
                input="",
                capture_output=True,
                text=True,
            )
        finally:
            server.shutdown()
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout
