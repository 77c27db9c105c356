"""Stands in for `python`, `hap-gateway` and `email-mcp` on the PATH of the tests' processes.

It has the test run fork the program (see forks.py), with this process's input and outputs. It
passes signals on, and ends as the program does. Any other use of Python gets a new interpreter.
"""

import json
import os
import signal
import socket
import sys

MODULES = {"hap-gateway": "gateway", "email-mcp": "email_connector"}

folder, name = os.path.split(sys.argv[0])
typed = sys.argv[1:] if name == "python" else ["-m", MODULES[name], *sys.argv[1:]]
argv = typed[typed[:1] == ["-P"] :]
is_ours = argv[:1] == ["-m"] and argv[1] in MODULES.values()
if not (is_ours or (argv and not {"examples", "tests"}.isdisjoint(argv[0].split("/")[-3:-1]))):
    os.execv(sys.executable, [sys.executable, *typed])

with socket.socket(socket.AF_UNIX) as way:
    way.connect(f"{folder}/socket")
    socket.send_fds(way, [b"\n"], [0, 1, 2])
    way.sendall(json.dumps([argv, dict(os.environ), os.path.realpath(".")]).encode() + b"\n")
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: way.send(bytes([number])))
    for descriptor in (0, 1, 2):  # so that a pipe ends when the program closes it
        os.close(descriptor)
    status = int(way.recv(8) or -signal.SIGKILL)
if status < 0:
    if -status != signal.SIGKILL:
        signal.signal(-status, signal.SIG_DFL)
    os.kill(os.getpid(), -status)
os._exit(status)
