"""Tools to read arguments for, with no connector behind them."""

from dataclasses import replace

from gateway.catalog.catalog import load_catalog
from gateway.catalog.manifests import ToolRule
from gateway.gate.toolbox import Toolbox
from gateway.upstream.listings import Listing

TEXT = {"type": "string"}
TEXTS = {"type": "array", "items": TEXT}


def send_tool(rule=None, **more_properties):
    """send_message under the shipped manifest, or under another rule."""
    properties = {"to": TEXTS, "cc": TEXTS, "subject": TEXT, "body": TEXT}
    properties |= {"in_reply_to": TEXT, "ticket_id": TEXT} | more_properties
    schema = {"type": "object", "properties": properties, "required": ["to", "body"]}
    listing = Listing("email", True, tools=({"name": "send_message", "inputSchema": schema},))
    tool = Toolbox(load_catalog(None), {"email": listing}).find("send_message")
    if rule is None:
        return tool
    rule = ToolRule.model_validate({"category": "write"} | rule)
    return replace(tool, rule=rule, address_arguments=())
