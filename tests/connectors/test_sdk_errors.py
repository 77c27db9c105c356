"""Servers of the real SDKs give errors after their tool has run. No such call runs twice."""

import json
import os
import socket
import subprocess
import sys

import pytest

from tests.conftest import ROOT, free_port
from tests.processes import eventually

ITS_OWN_WORDS = {
    "parsing": "Invalid request parameters",
    "eliciting": "elicitation",
    "eliciting-legacy": "Method not found",
    "proxy": "timed out",
    "typescript": "Output validation error",
}


@pytest.fixture
def erring(new_stack, node, tmp_path):
    stack, port, done = new_stack(), free_port(), tmp_path / "done.txt"
    quiet = {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_TELEMETRY_MODE": "off"}
    command = [sys.executable, "-m", "tests.connectors.erring", str(port), done]
    script = [str(ROOT / "tests/node/erring-server.mjs"), str(done)]
    for id in ITS_OWN_WORDS:
        mcp = {"url": f"http://127.0.0.1:{port}/{id}/mcp"}
        mcp = {"command": node, "args": script} if id == "typescript" else mcp
        tools = {"act": {"category": "write", "staticExecution": {"action_type": "delete"}}}
        manifest = {"id": id, "profile": "email", "mcp": mcp, "tools": tools}
        (stack.profiles / f"{id}.manifest.json").write_text(json.dumps(manifest))

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command, cwd=ROOT, env=os.environ | quiet) as servers:
        try:
            eventually(listens, 60)
            stack.start_gateway()
            yield stack, lambda: done.read_text().splitlines()
        finally:
            servers.kill()


def test_an_error_after_the_tool_ran_never_leads_to_a_second_run(erring):
    stack, done = erring
    agent, careful = stack.agent(), stack.agent(commitment_mode="review")
    for id, words in ITS_OWN_WORDS.items():
        tool = f"{id}__act"
        for text in (f"{id} first", f"{id} first", f"{id} corrected"):
            said = agent.call(tool, text=text)
            texts = " ".join(block["text"] for block in said["content"])
            assert said["isError"] and words in texts and "may have run" in texts, texts
            assert "Nothing was sent" not in texts
        proposal_id = careful.call(tool, text=f"{id} approved").json["proposal_id"]
        stack.json("approvals", "approve", proposal_id, "--as", careful.owner, "--yes")

    def to_settle():
        calls = stack.json("calls", "list", "--unknown")
        return calls if len(calls) >= len(ITS_OWN_WORDS) else None

    # Only what a person approved is put before a person again, and not for a second yes.
    assert {call["agent"] for call in eventually(to_settle)} == {careful.name}
    assert stack.json("approvals", "list") == []
    kinds = ("first", "corrected", "approved")
    assert sorted(done()) == sorted(f"{id} {kind}" for id in ITS_OWN_WORDS for kind in kinds)
    assert len(stack.json("tickets", "list")) == len(done())
