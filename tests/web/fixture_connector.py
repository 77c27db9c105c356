"""A stdio connector with the tools that MCP's conformance suite calls, and `answer`.

It writes its JSON by hand, so that `answer` can return what no SDK would.
"""

import json
import sys

TEXT = {"type": "text", "text": "Some text."}
IMAGE = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
AUDIO = {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}
RESOURCE = {
    "type": "resource",
    "resource": {"uri": "test://note", "mimeType": "text/plain", "text": "A note."},
}
CONTENT = {
    "test_image_content": [IMAGE],
    "test_audio_content": [AUDIO],
    "test_embedded_resource": [RESOURCE],
    "test_multiple_content_types": [TEXT, IMAGE, RESOURCE],
}
STRING = {"type": "string"}
ANSWER = {"properties": {"result": STRING, "n": {}}, "required": ["result"]}
OUTPUTS = {
    "gives_object": {"type": "object"},
    "gives_list": {"type": "array"},
    "gives_nonsense": {"type": "object", "required": 1},
}
SCHEMAS = (
    {name: {} for name in CONTENT}
    | {
        "test_simple_text": {},
        "test_error_handling": {},
        "test_tool_with_progress": {},
        "test_tool_with_logging": {},
        "test_logging_tool": {},
        "test_streaming_elicitation": {},
        "test_custom_header": {"properties": {"region": STRING | {"x-mcp-header": "Region"}}},
        "json_schema_2020_12_tool": {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "$defs": {"address": {"$anchor": "addressDef", "type": "object"}},
            "properties": {
                "address": {"$ref": "#/$defs/address"},
                "phone": STRING,
                "email": STRING,
            },
            "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
            "if": {"required": ["address"]},
            "then": {"required": ["phone"]},
            "else": {"required": ["email"]},
            "additionalProperties": False,
        },
        "answer": ANSWER,
        "write_answer": ANSWER,
    }
    | {name: {} for name in OUTPUTS}
)


def install(stack):
    """Put it behind a stack's gateway. Gives an agent that may call every tool."""
    read = {"category": "read", "boundField": "read_access", "requiredValue": "unlimited"}
    write = {"category": "write", "setup": True, "staticExecution": {"action_type": "setup"}}
    manifest = {
        "id": "fixture",
        "profile": "email",
        "prefix": "",
        "mcp": {"command": sys.executable, "args": ["-I", __file__]},
        "tools": {name: write if name == "write_answer" else read for name in SCHEMAS},
    }
    (stack.profiles / "fixture.manifest.json").write_text(json.dumps(manifest))
    return stack.agent(bounds={"setup_daily_max": 1000})


def say(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(name, arguments, token):
    if name.endswith("answer"):
        return json.loads(arguments["result"])
    if name == "test_tool_with_progress" and token is not None:
        for done in (0, 50, 100):
            progress = {"progressToken": token, "progress": done, "total": 100}
            say(method="notifications/progress", params=progress)
    if "logging" in name:
        say(method="notifications/message", params={"level": "info", "data": "Working."})
    if name == "test_streaming_elicitation":
        asked = {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}
        say(id="asked", method="elicitation/create", params=asked)
    return {"content": CONTENT.get(name, [TEXT]), "isError": name == "test_error_handling"}


def serve():
    tools = [
        {"name": name, "description": f"For {name}.", "inputSchema": {"type": "object"} | schema}
        for name, schema in SCHEMAS.items()
    ]
    for tool in tools:
        tool |= {"outputSchema": OUTPUTS[tool["name"]]} if tool["name"] in OUTPUTS else {}
    for line in sys.stdin:
        match json.loads(line):
            case {"id": id, "method": "initialize"}:
                say(id=id, result={"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}})
            case {"id": id, "method": "tools/list"}:
                say(id=id, result={"tools": tools})
            case {"id": id, "method": "tools/call", "params": params}:
                token = params.get("_meta", {}).get("progressToken")
                say(id=id, result=call(params["name"], params.get("arguments"), token))
            case {"id": id, "method": _}:
                say(id=id, error={"code": -32601, "message": "Method not found"})


if __name__ == "__main__":
    serve()
