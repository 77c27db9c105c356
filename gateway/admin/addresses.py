"""Where the gateway is reached: its port, its URL, and what to paste into a client."""

import errno
import json
import socket

from sqlalchemy import select, update

from gateway.errors import Code, Refusal
from gateway.settings import Settings
from gateway.store.database import Transaction
from gateway.store.tables.base import state

DEFAULT_PORT = 8400


def served_url(settings: Settings, host: str, port: int) -> str:
    local = {"0.0.0.0": "127.0.0.1", "::": "::1", "": "127.0.0.1"}.get(host, host)
    return settings.public_url or f"http://{f'[{local}]' if ':' in local else local}:{port}"


def remember_url(tx: Transaction, url: str) -> None:
    tx.execute(update(state).values(url=url))


def remembered_url(tx: Transaction) -> str | None:
    return tx.execute(select(state.c.url)).scalar()


def known_url(tx: Transaction, settings: Settings) -> str:
    """For a command, which does not know the server's port."""
    return settings.public_url or remembered_url(tx) or served_url(settings, "", DEFAULT_PORT)


def listen(host: str, port: int, option: str = "--port") -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        if error.errno not in (errno.EADDRINUSE, errno.EACCES):
            option = "--host"
        cause = (error.strerror or "it failed").partition(" (")[0]
        message = f"Cannot listen on {host} port {port}: {cause}. Choose another with {option}."
        raise Refusal(Code.INVALID_INPUT, message, option) from None


def client_configurations(mcp_url: str, key: str) -> dict[str, str]:
    """What to paste, by the client's name and the file that it goes in."""
    server = {"url": mcp_url, "headers": {"Authorization": f"Bearer {key}"}}
    typed = {"hap-gateway": {"type": "http"} | server}
    return {
        "Claude Code (.mcp.json)": json.dumps({"mcpServers": typed}, indent=2),
        "Cursor (.cursor/mcp.json)": json.dumps({"mcpServers": {"hap-gateway": server}}, indent=2),
        "VS Code (.vscode/mcp.json)": json.dumps({"servers": typed}, indent=2),
        "Codex (~/.codex/config.toml, with the key in HAP_AGENT_KEY)": (
            f'[mcp_servers.hap-gateway]\nurl = "{mcp_url}"\nbearer_token_env_var = "HAP_AGENT_KEY"'
        ),
    }
