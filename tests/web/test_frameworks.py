"""The manual's lines for each agent framework, with a scripted model behind them."""

import json
import re
import subprocess
import sys

import pytest

from tests.conftest import ROOT
from tests.examples.scripted_model import scripted_model
from tests.processes import clean_environment
from tests.stack import Stack, mail

RECIPES = dict(
    re.findall(
        r"^## ([^\n]+)\n(?:(?!^## ).)*?^```python\n(.*?)^```",
        (ROOT / "docs/guides/frameworks.md").read_text(),
        re.M | re.S,
    )
)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    made = Stack(tmp_path_factory.mktemp("frameworks")).start()
    yield made
    made.close()


@pytest.mark.long
@pytest.mark.parametrize("framework", ["OpenAI Agents SDK", "LangChain", "Pydantic AI"])
def test_an_agent_sends_is_refused_and_waits_for_a_person(stack, framework):
    agent = stack.agent()
    sent, refused = mail(), mail(to=["audit@stranger.example"])
    held = mail(request_review="Unsure.")
    heard = []

    def script(_, chat):
        heard[:] = [json.dumps(turn["content"]) for turn in chat if turn["role"] == "tool"]
        if len(heard) < 3:
            return (sent, refused, held)[len(heard)]
        proposal = re.search(r"[0-9a-f]{8}-[0-9a-f-]{27}", heard[2])[0]
        if len(heard) == 6:
            stack.json("approvals", "approve", proposal, "--as", agent.owner, "--yes")
        # The second wait is longer than the OpenAI Agents SDK allows a call by default.
        seconds = {3: 0, 4: 5.5 if "OpenAI" in framework else 0, 5: 0, 6: 30}.get(len(heard))
        check = {"proposal_id": proposal, "wait_seconds": seconds}
        return None if seconds is None else ("check_approval", check)

    with scripted_model(script, read=str) as model:
        environment = clean_environment(
            HAP_MCP_URL=agent.url,
            HAP_AGENT_KEY=agent.key,
            OPENAI_BASE_URL=model.url,
            OPENAI_API_KEY="none",
            OPENAI_MODEL="scripted",
        )
        argv = [sys.executable, "-c", RECIPES[framework]]
        ran = subprocess.run(argv, env=environment, capture_output=True, text=True)

    assert (ran.returncode, ran.stdout.strip()) == (0, "I leave this to a person."), ran.stderr
    assert "BOUND_EXCEEDED" in heard[1]
    assert ["a person will decide" in each for each in heard] == [0, 0, 1, 1, 1, 1, 0]
    bodies = [each["body"] for each in stack.sent()]
    assert [bodies.count(each["body"]) for each in (sent, refused, held)] == [1, 0, 1]
