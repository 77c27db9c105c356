"""FastMCP's proxy, tuned: `python peer.py PORT CONNECTOR_URL`, in an environment of its own."""

import sys

import uvicorn
import uvloop
from fastmcp import Client
from fastmcp.server import create_proxy


async def main() -> None:
    async with Client(sys.argv[2]) as client:  # connected once, and shared by every call
        app = create_proxy(client).http_app(json_response=True, stateless_http=True)
        config = uvicorn.Config(app, port=int(sys.argv[1]), log_level="error", access_log=False)
        await uvicorn.Server(config).serve()


if __name__ == "__main__":
    uvloop.run(main())
