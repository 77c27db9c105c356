"""The ASGI app: the MCP endpoint, health, metrics, OAuth and the console."""
