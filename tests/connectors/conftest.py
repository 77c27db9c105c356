import json
import os
import re
import shutil
from pathlib import Path

import httpx
import pytest

from tests.conftest import ROOT
from tests.connectors.hosted import Hosted
from tests.processes import eventually

EXAMPLES = ROOT / "examples"


def link_in(text):
    """The sign-in link, once `text()` shows it."""
    return eventually(lambda: re.search(r"^(http\S+)\n", text(), re.MULTILINE))[1]


def in_a_browser(stack, *argv, **options):
    """Run a command that prints a sign-in link, and follow that link."""
    process = stack.spawn("hap-gateway", "connector", *argv, **options)
    httpx.get(link_in(lambda: process.stderr), follow_redirects=True, trust_env=False)
    return process.wait()


def example_agent(stack, path, **changes):
    terms = json.loads((EXAMPLES / path).read_text())
    del terms["agents"], terms["name"]
    return stack.agent(**terms | changes | {"bounds": terms["bounds"] | changes.get("bounds", {})})


def with_hosted(stack, hosted, *, ask=True):
    """Give a stack that is not started the example manifest, and the stand-in's address."""
    stack.env["HOSTED_EMAIL_URL"] = hosted.url
    path = shutil.copy(EXAMPLES / "hosted-email/hosted.manifest.json", stack.profiles)
    if not ask:
        manifest = json.loads((stack.profiles / path).read_text())
        del manifest["tools"]["send_email"]["permission"]
        (stack.profiles / path).write_text(json.dumps(manifest))
    return stack


def sign_in(stack, hosted):
    options = ["--client-id", "client", "--refresh-token-file", "-"]
    ran = stack.run("connector", "login", "hosted", *options, input=hosted.issue()["refresh_token"])
    assert ran.returncode == 0, ran.stderr
    hosted.refreshes = 0


@pytest.fixture
def hosted():
    with Hosted() as hosted:
        yield hosted


@pytest.fixture
def node_stack(new_stack, node):
    """Not started. Node, and the programs of tests/node, are on its PATH."""
    stack = new_stack()
    folders = [Path(node).parent, ROOT / "tests/node/node_modules/.bin", stack.env["PATH"]]
    stack.env["PATH"] = os.pathsep.join(map(str, folders))
    return stack


@pytest.fixture
def customers_profile(shared):
    return shared / "data/hap/profiles/customers/0.8.profile.json"
