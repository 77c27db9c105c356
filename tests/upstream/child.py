"""A stdio connector that misbehaves on request."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path


def say(message):
    print(json.dumps(message), flush=True)


def call(name, arguments):
    if name == "die":
        os._exit(1)
    if name == "dig_in":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        return subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"]).pid
    if name == "chatter":
        print("x" * 500_000, file=sys.stderr)
        print("Not JSON\n[1]")
    environment = Path("/proc/self/environ").read_text().split("\0")[:-1]
    return {"pid": os.getpid(), "environment": environment, "text": "x" * arguments.get("size", 0)}


dug_in = False
for line in sys.stdin:
    message = json.loads(line)
    params = message.get("params")
    if message["method"] == "initialize":
        say({"id": message["id"], "result": {"protocolVersion": "2024-11-05"}})
    elif message["method"] == "tools/list":
        say({"id": message["id"], "result": {"tools": [{"name": "about"}]}})
    elif message["method"] == "tools/call" and params["name"] != "ignore":
        dug_in |= params["name"] == "dig_in"
        value = call(params["name"], params["arguments"])
        say({"id": message["id"], "result": {"content": [], "structuredContent": value}})
time.sleep(120 if dug_in else 0)
