"""What aiohttp's session would have seen to: proxies, passwords in URLs, and headers."""

import asyncio
import json
import ssl

import pytest
import trustme
from aiohttp import web
from yarl import URL

from gateway.upstream.requests import Requests
from tests.upstream.scripted import Scripted

pytestmark = pytest.mark.anyio


async def answer_of(url, headers=()):
    requests = Requests(URL(url))
    try:
        with await requests.send("GET", dict(headers)) as response:
            return response.status, await response.content.read()
    finally:
        await requests.close()


async def test_the_urls_password_and_query_are_sent_and_no_cookie_is_kept(server):
    server.on["GET"] = lambda *_: web.Response(text="Hello", headers={"Set-Cookie": "a=b"})
    requests = Requests(URL(server.url.replace("//", "//ana:a%40b@") + "?team=a%20b"))
    for _ in range(2):
        with await requests.send("GET", {}) as response:
            assert await response.content.read() == b"Hello"
    await requests.close()
    last = server.requests[-1]
    assert (last.query["team"], last.host) == ("a b", f"127.0.0.1:{server.port}")
    assert last.headers["Authorization"] == "Basic YW5hOmFAYg==" and not last.cookies


@pytest.mark.parametrize("header", [{"A": "b\r\nC: d"}, {"A": "b\nC: d"}, {"A\r\nC": "d"}])
async def test_a_header_cannot_begin_another(server, header):
    with pytest.raises(ValueError, match="control character"):
        await answer_of(server.url, header)
    assert server.requests == []


async def test_a_header_that_came_in_no_encoding_is_sent_back_as_it_came(server):
    await answer_of(server.url, {"Mcp-Session-Id": b"caf\xe9".decode(errors="surrogateescape")})
    assert (b"Mcp-Session-Id", b"caf\xe9") in server.requests[-1].raw_headers


async def test_an_answer_that_is_only_announced_is_waited_for(server):
    def announce(_, request):
        request.transport.write(b"HTTP/1.1 103 Early Hints\r\n\r\n")
        return web.Response(text="Hello")

    server.on["GET"] = announce
    assert await answer_of(server.url) == (200, b"Hello")


async def test_https_goes_through_the_proxy_that_the_environment_names(new_stack):
    stack, server, authority, tunnels = new_stack(), Scripted(), trustme.CA(), []
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(stack.folder / "ca.pem")
    await server.start(tls)

    async def pipe(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        tunnels.append((await reader.readuntil(b"\r\n\r\n")).decode())
        from_server, to_server = await asyncio.open_connection("127.0.0.1", server.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        pipes = pipe(reader, to_server), pipe(from_server, writer)
        await asyncio.gather(*pipes, return_exceptions=True)

    async with await asyncio.start_server(tunnel, "127.0.0.1", 0) as proxy:
        stack.env = {k: v for k, v in stack.env.items() if not k.lower().endswith("_proxy")} | {
            "HTTPS_PROXY": f"http://ana:a%40b@127.0.0.1:{proxy.sockets[0].getsockname()[1]}",
            "SSL_CERT_FILE": str(stack.folder / "ca.pem"),
        }
        url = server.url.replace("http", "https")
        add = ["connector", "add", "a", "--profile=email", "--url", url]
        ran = await asyncio.to_thread(stack.run, *add, fresh=True)
    await server.stop()

    assert list(json.loads((stack.profiles / "a.manifest.json").read_text())["tools"]) == ["send"]
    assert ran.returncode == 0 and tunnels[0].startswith(f"CONNECT 127.0.0.1:{server.port} ")
    assert "Proxy-Authorization: Basic YW5hOmFAYg==" in tunnels[0]
    assert not any("Proxy-Authorization" in request.headers for request in server.requests)
