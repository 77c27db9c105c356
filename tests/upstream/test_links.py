"""Against the Python SDK's own server, in every way that it can answer."""

import json
import socket
import subprocess
import time

import pytest

from gateway.catalog.manifests import HttpEndpoint, StdioEndpoint
from gateway.upstream.replies import Answered, NotRun
from tests.conftest import free_port
from tests.forks import python
from tests.upstream import sdk_server
from tests.upstream.conftest import until

pytestmark = pytest.mark.anyio

WAYS = [*sdk_server.WAYS, *(f"legacy-{way}" for way in sdk_server.WAYS), "stdio"]


@pytest.fixture(scope="module")
def port():
    port = free_port()
    with subprocess.Popen([python(), sdk_server.__file__, str(port)]) as process:
        while process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.05)
        yield port
        process.kill()


@pytest.mark.parametrize("way", WAYS)
async def test_tools_arguments_results_and_progress_arrive_intact(connect, port, way):
    connectors = await connect(
        sdk=StdioEndpoint(command=python(), args=(sdk_server.__file__, "stdio"))
        if way == "stdio"
        else HttpEndpoint(url=f"http://127.0.0.1:{port}/{way}/mcp")
    )
    await until(lambda: connectors.listings["sdk"].up)
    assert list(connectors.listings["sdk"].tools) == sdk_server.TOOLS

    arguments = {"region": "Köln ", "number": 2**63 + 1, "text": "a\u2028b\n😀"}
    reply = await connectors.call("sdk", "echo", arguments, {"hap": {"target": "t"}})
    assert json.loads(reply.result["content"][0]["text"]) == {
        "arguments": arguments,
        "hap": {"target": "t"},
        "revision": "2026-07-28" if way in sdk_server.WAYS else "2025-11-25",
    }
    assert await connectors.call("sdk", "mixed", {}) == Answered(sdk_server.MIXED)

    heard = []

    async def on_progress(*progress):
        heard.append(progress)

    assert isinstance(await connectors.call("sdk", "count", {}, None, on_progress), Answered)
    assert heard == ([] if "json" in way else [(1, 2, "step 1"), (2, 2, "step 2")])

    unknown = await connectors.request("sdk", "hap/settle", {"ticket": {}})
    assert isinstance(unknown, NotRun)
    assert unknown.error_code == -32601
