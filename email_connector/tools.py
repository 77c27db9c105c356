"""The tools, as they are advertised. The three working ones never betray a simulation."""

from typing import Any

Schema = dict[str, Any]


def _string(description: str) -> Schema:
    return {"type": "string", "description": description}


def _object(required: list[str], **properties: Schema) -> Schema:
    return {"type": "object", "properties": properties} | (
        {"required": required} if required else {}
    )


def _addresses(description: str) -> Schema:
    return {"type": "array", "items": {"type": "string"}, "description": description}


_FILLED_IN = _string("Filled in by the gateway. Leave it out.")

_CASE = _object(
    ["id", "request", "reply"],
    id=_string("Unique within the package."),
    request=_object(
        ["from", "subject", "body"],
        **{"from": _object(["name", "email"], name={"type": "string"}, email={"type": "string"})},
        subject={"type": "string"},
        body={"type": "string"},
    ),
    reply=_object(["subject", "body"], subject={"type": "string"}, body={"type": "string"}),
    notes={"type": ["string", "null"], "description": "For whoever reads the report."},
)

TOOLS: list[dict[str, Any]] = [
    {
        "name": "list_messages",
        "description": (
            "List the messages of a folder, newest first, each with the start of its text. "
            "Use get_message to read one in full."
        ),
        "inputSchema": _object(
            [],
            folder={"type": "string", "enum": ["inbox", "sent"], "description": "Default: inbox."},
            limit={"type": "number", "description": "How many to list at most. Default: 50."},
            offset={"type": "number", "description": "How many of the newest to skip. Default: 0."},
            unanswered={
                "type": "boolean",
                "description": "If true, list only inbox messages that no one has replied to.",
            },
        ),
        "annotations": {"readOnlyHint": True},
    },
    {
        "name": "get_message",
        "description": "Read one message in full, from either folder.",
        "inputSchema": _object(["id"], id=_string("The message's id, from list_messages.")),
        "annotations": {"readOnlyHint": True},
    },
    {
        "name": "send_message",
        "description": (
            "Send a plain-text email from the company's mailbox. It cannot be taken back. "
            "To reply, set in_reply_to and write to the sender of that message."
        ),
        "inputSchema": _object(
            ["to", "subject", "body"],
            to=_addresses("Recipients, one an item: an address, or Name <address>."),
            cc=_addresses("Recipients of a copy, in the same form."),
            subject=_string("The subject, on one line."),
            body=_string("The text."),
            in_reply_to=_string("The id of the message that this one answers."),
            ticket_id=_FILLED_IN,
        ),
    },
    {
        "name": "load_simulation",
        "description": (
            "Fill the empty simulated mailbox from a package. Build the package from real cases: "
            "for each, take a customer's message and the reply that the staff wrote, and change "
            "every name, address and account number. Each request becomes an inbox message. The "
            "staff's replies are kept for comparison, and no tool shows them. To load again, "
            "use clear_simulation first."
        ),
        "inputSchema": _object(
            ["package"],
            package=_object(
                ["name", "cases"],
                name=_string("The company's name."),
                email=_string("The company's address. Default: one made from its name."),
                cases={"type": "array", "items": _CASE},
            ),
            ticket_id=_FILLED_IN,
        ),
    },
    {
        "name": "clear_simulation",
        "description": (
            "Empty the simulated mailbox, with the staff's replies and the records of changes and "
            "refusals. This cannot be undone: run `email-mcp export` first to keep them."
        ),
        "inputSchema": _object([], ticket_id=_FILLED_IN),
        "annotations": {"destructiveHint": True},
    },
]
