"""Configuration to paste into MCP clients."""

import json


def client_configurations(mcp_url: str, key: str) -> dict[str, str]:
    """By client, and the file that it goes in."""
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
