"""The tools, as they are advertised. The working ones never betray a simulation."""

from typing import Any

from email_connector.arguments import LONGEST_WAIT
from email_connector.mail.attachments import LARGEST, MOST_PAGES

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

_ID = _string("The message's id, from list_messages.")
_SPAN: dict[str, Schema] = {
    "offset": {"type": "number", "description": "How many characters to skip. Default: 0."},
    "max_characters": {
        "type": "number",
        "description": "How many characters to give at most. next_offset then says where to go on.",
    },
}
_FILE = _object(
    ["filename", "contentBase64"],
    **{name: {"type": "string"} for name in ("filename", "contentType", "contentBase64")},
)
_PERSON = _object(["name", "email"], name={"type": "string"}, email={"type": "string"})
_LETTER = _object(
    ["from", "subject"],
    **{"from": _PERSON},
    subject={"type": "string"},
    body={"type": "string"},
    reply_to={"description": "Where a form wants the answer: {name, email}."},
    kind={"description": "person, auto_reply, bounce, bulk or spam. Default: as the mail reads."},
    sender_check={"description": "pass, fail or none (the default)."},
    attachments={"description": "A list of {filename, content_type}, each with text or base64."},
)
_CASE = _object(
    ["id", "request"],
    id=_string("Unique within the package."),
    request=_LETTER,
    history={"description": "The thread's earlier messages, oldest first, each like a request."},
    expect={"description": "reply (the default), no_reply or hand_over."},
    reply={"description": "The staff's {subject, body}. Needed where a reply is expected."},
    notes={"type": ["string", "null"], "description": "For whoever reads the report."},
)

TOOLS: list[dict[str, Any]] = [
    {
        "name": "list_messages",
        "description": (
            "List or search the messages of a folder, newest first, each with the start of its "
            "text. Use get_thread to read one with what came before and after it. kind says who "
            "wrote it: person, auto_reply, bounce, bulk or spam. sender_check is fail where the "
            "sender's address seems forged."
        ),
        "inputSchema": _object(
            [],
            folder={"type": "string", "enum": ["inbox", "sent"], "description": "Default: inbox."},
            limit={"type": "number", "description": "How many to list at most. Default: 50."},
            offset={"type": "number", "description": "How many of the newest to skip. Default: 0."},
            unanswered={
                "type": "boolean",
                "description": "If true, list only the work that is left: what no one has "
                "answered, closed or taken, and no robot's mail.",
            },
            query=_string("Words that must all appear in the subject, the text or an address."),
            **{"from": _string("The sender's address, domain or name. Reply-To counts too.")},
            since=_string("Only what came from this date or time on, as in 2026-06-01."),
            wait_seconds={
                "type": "number",
                "description": "If nothing is found, wait this long for a message that fits: at "
                f"most {LONGEST_WAIT}. Use it with unanswered or since.",
            },
        ),
        "annotations": {"readOnlyHint": True},
    },
    {
        "name": "get_message",
        "description": "Read one message in full, from either folder, or a part of a long one.",
        "inputSchema": _object(["id"], id=_ID, **_SPAN),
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
            attachments={
                "type": "array",
                "items": _FILE,
                "description": "Filled in by the gateway, from the documents that are named to it.",
            },
            ticket_id=_FILLED_IN,
        ),
    },
    {
        "name": "get_thread",
        "description": (
            "Read a whole exchange, oldest first: the customer's messages and the company's, each "
            "without its quoted history. Read it before you answer, since a colleague may have."
        ),
        "inputSchema": _object(
            ["id"],
            id=_string("The id of any message in the thread."),
            before=_string("For a long thread: give only what came before the message of this id."),
        ),
        "annotations": {"readOnlyHint": True},
    },
    {
        "name": "get_attachment",
        "description": (
            f"Open one of a message's attachments: a picture of up to {LARGEST['picture'] // 10**6}"
            f" MB, the words of a PDF of up to {LARGEST['pdf'] // 10**6} MB and {MOST_PAGES} pages,"
            " a text file or a forwarded message."
        ),
        "inputSchema": _object(
            ["id", "attachment"],
            id=_ID,
            attachment=_string("The attachment's id, from the message's attachments."),
            **_SPAN,
        ),
        "annotations": {"readOnlyHint": True},
    },
    {
        "name": "list_documents",
        "description": (
            "List the company's documents, such as forms and manuals, that send_message can attach."
        ),
        "inputSchema": _object([]),
        "annotations": {"readOnlyHint": True},
    },
    {
        "name": "hand_over",
        "description": (
            "Pass a message that you cannot or should not answer to a colleague. They get it with "
            "its attachments and your note, and it is no longer your work. The customer gets "
            "nothing."
        ),
        "inputSchema": _object(
            ["id", "to", "note"],
            id=_ID,
            to=_addresses("The colleagues, one an item."),
            note=_string("What they need to know, and why it is theirs."),
            ticket_id=_FILLED_IN,
        ),
    },
    {
        "name": "close_message",
        "description": (
            "Close a message that needs no answer, such as a thank-you or a newsletter. Nothing is "
            "sent. People can see what you closed, and can reopen it."
        ),
        "inputSchema": _object(
            ["id", "reason"],
            id=_ID,
            reason=_string("Why it needs no answer."),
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


def tools_with(advice: str) -> list[dict[str, Any]]:
    """With what an agent has to know of how this mailbox finishes a mail."""
    return [
        tool | {"description": f"{tool['description']} {advice}"}
        if advice and tool["name"] == "send_message"
        else tool
        for tool in TOOLS
    ]
