"""A connector made with the Python SDK, whose tools use what MCP has beyond a plain call."""

import sys

import uvicorn
from mcp import types
from mcp.server import Server

PAGE = "ui://orders/page.html"
TOOLS = {
    "orders.find": {},
    "in_steps": {},
    "with_a_page": {
        "execution": {"taskSupport": "optional"},
        "_meta": {"ui": {"resourceUri": PAGE}, "openai/outputTemplate": PAGE, "shop/kept": 1},
    },
    "only_for_its_page": {"_meta": {"ui": {"visibility": ["app"]}}},
}


async def list_tools(*_):
    tools = [{"name": name, "inputSchema": {"type": "object"}} | TOOLS[name] for name in TOOLS]
    return types.ListToolsResult.model_validate({"tools": tools})


async def call_tool(_, params):
    steps = len(params.request_state or "")
    if params.name == "in_steps" and steps < 2:
        return types.InputRequiredResult(request_state="x" * (steps + 1))
    return types.CallToolResult(content=[types.TextContent(text=f"{params.name} {steps}")])


if __name__ == "__main__":
    server = Server("shop", on_list_tools=list_tools, on_call_tool=call_tool)
    app = server.streamable_http_app(stateless_http=True, json_response=True)
    uvicorn.run(app, port=int(sys.argv[1]), log_level="error")
