"""The Python and the TypeScript SDK's clients, behind one blocking interface.

With a `key` they send it as a bearer; with an agent's `name` too, as client credentials; with
neither they sign in, and hand the address of the page to `on_open`.
"""

import json
import subprocess
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue

import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client
from mcp.client.oauth import BearerAuth, BrowserAuth, ClientCredentialsAuth, ServerSettings

from tests.conftest import ROOT, free_port
from tests.stack import Result


class ClientError(Exception):
    pass


class SdkClient:
    """`ask` starts a request, and `hear` gives the next thing that comes of it."""

    def __init__(self, ask, hear, on_open):
        self._ask, self._hear, self._on_open = ask, hear, on_open

    def tools(self):
        return {tool["name"]: tool for tool in self.call(None)["tools"]}

    def call(self, tool, args=None, on_progress=None):
        self._ask({"tool": tool, "args": args or {}, "follow": bool(on_progress)})
        while "result" not in (heard := self._hear()):
            if "error" in heard:
                raise ClientError(heard["error"])
            self._on_open(heard["open"]) if "open" in heard else on_progress(heard["progress"])
        return Result(heard["result"])


@contextmanager
def typescript_client(node, url, key=None, name=None, on_open=None):
    argv = [node, ROOT / "tests/node/client.mjs", url, *filter(None, (key, name))]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        try:
            yield SdkClient(
                lambda request: print(json.dumps(request), file=child.stdin, flush=True),
                lambda: json.loads(child.stdout.readline() or '{"error": "Node has ended."}'),
                on_open,
            )
        finally:
            child.kill()


@contextmanager
def python_client(mode, url, key=None, name=None, on_open=None, document=None):
    heard = SimpleQueue()

    async def open_url(page):
        heard.put({"open": page})

    async def progress(done, total, message):
        heard.put({"progress": done})

    if name:
        issuer = url.removesuffix("/mcp")
        auth = ClientCredentialsAuth(
            url, issuer=issuer, client_id=name, client_secret=key, scopes=[]
        )
    elif document:
        back = f"http://127.0.0.1:{free_port()}/callback"
        fixed = {url: ServerSettings(redirect_uri=back, allow_fixed_redirect_uri=True)}
        auth = BrowserAuth(
            "Desk App", open_url=open_url, client_metadata_url=document, server_settings=fixed
        )
    else:
        auth = BearerAuth(key) if key else BrowserAuth("Python SDK", open_url=open_url)

    async def work(tool, args, follow):
        try:
            async with Client(url, auth=auth, mode=mode) as client:
                assert (client.protocol_version == "2026-07-28") == (mode != "legacy")
                result = await (
                    client.call_tool(tool, args, progress_callback=progress if follow else None)
                    if tool
                    else client.list_tools()
                )
            heard.put({"result": result.model_dump(mode="json", by_alias=True, exclude_none=True)})
        except Exception as error:
            heard.put({"error": repr(error)})

    with start_blocking_portal() as portal:
        try:
            yield SdkClient(
                lambda request: portal.start_task_soon(work, *request.values()), heard.get, on_open
            )
        finally:
            portal.call(portal.stop, True)


@pytest.fixture(params=["python", "python-legacy", "typescript"])
def connect(request):
    """`with connect(url, …) as client`, for each SDK in turn."""
    if request.param == "typescript":
        return partial(typescript_client, request.getfixturevalue("node"))
    return partial(python_client, "legacy" if "legacy" in request.param else "auto")
