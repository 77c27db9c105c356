"""Giving the gateway a file that an agent has named as an attachment.

The tool is in no list, since it is not for agents: they never carry a file's bytes.
"""

import asyncio
import base64
from contextlib import suppress
from typing import Any, NamedTuple

from email_connector import arguments as checked
from email_connector.arguments import Arguments
from email_connector.errors import Refused
from email_connector.files import Documents, type_of
from email_connector.mail import attachments
from email_connector.mailboxes import IndexedMailbox
from email_connector.messages import Attachment

TOOL = "fetch_document"


class Fetched(NamedTuple):
    about: dict[str, Any]
    base64: str


async def fetch(
    documents: Documents, mailbox: IndexedMailbox, arguments: Arguments, with_text: bool
) -> Fetched:
    """`with_text` asks for a document's words too, as far as `get_attachment` could read it."""
    id = checked.text(arguments.get("id"), "id")
    more: dict[str, Any] = {}
    if arguments.get("kind") == "attachment":
        answers = checked.text(arguments.get("in_reply_to"), "in_reply_to")
        name, content_type, content, more = await mailbox.file_in_thread(id, answers)
    else:
        name, content = await asyncio.to_thread(documents.read, id)
        file = Attachment("", name, content_type := type_of(name), len(content), "utf-8")
        with suppress(Refused):
            if with_text and attachments.require_openable(file) != "picture":
                more["text"] = await mailbox.words_in(file, content)
    packed = await asyncio.to_thread(base64.b64encode, content)
    return Fetched({"filename": name, "contentType": content_type} | more, packed.decode())
