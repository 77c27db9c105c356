"""A parsed mail as the `Message` that the tools show. Every mailbox reads its mail through this."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from email.message import Message as Parsed
from itertools import islice

from email_connector.addresses import Address
from email_connector.mail import bounces, reading
from email_connector.mail.authentication import sender_check
from email_connector.mail.kinds import HAND_OVER_HEADER, kind_of
from email_connector.messages import Attachment, Links, Message

TICKET_HEADER = "X-HAP-Ticket"
UNREADABLE = "[This message could not be read. A person can open it in a mail program.]"
NOT_SHOWN = "[Attachments, not shown:"
MOST_ATTACHMENTS = 100
MOST_ADDRESSES = 500
MOST_REFERENCES = 500

_LONGEST_LINE = 998  # RFC 5322
_NO_ONE = Address("", "")

log = logging.getLogger(__name__)


def read_message(
    parsed: Parsed, id: str, folder: str, received_at: str, authserv_id: str = ""
) -> Message:
    """This never fails. Of a message that breaks the reader, it gives as much as it could read."""
    message = unreadable(id, folder, received_at)
    try:
        message = _with_headers(message, parsed, authserv_id)
        message = _with_content(message, parsed)
    except Exception as error:
        log.warning("Message %s could not be read whole (%s).", id, type(error).__name__)
    return message


def unreadable(id: str, folder: str, received_at: str) -> Message:
    return Message(id, folder, _NO_ONE, [], [], "", UNREADABLE, received_at)


def only_address(parsed: Parsed, name: str) -> Address | None:
    """Of two senders neither is "the" sender, to whom a reply may go."""
    found = reading.addresses(parsed, name)
    if len(found) != 1 or len(found[0].email) > _LONGEST_LINE:
        return None
    return Address(found[0].name[:_LONGEST_LINE], found[0].email)


def with_note(text: str, attachments: Iterable[Attachment]) -> str:
    """A last line names the files, for an agent that reads only the text."""
    names = ", ".join(each.label for each in attachments)
    return f"{text}\n\n{NOT_SHOWN} {names}]".lstrip("\n") if names else text


def attachment_of(file: reading.File) -> Attachment:
    name, content_type = file.name[:255], reading.header_text(file.part.get_content_type())[:255]
    charset = reading.header_text(file.part.get_content_charset())[:40] or None
    return Attachment(file.section, name, content_type, file.size(), charset)


def _with_headers(message: Message, parsed: Parsed, authserv_id: str) -> Message:
    def emails(name: str) -> list[str]:
        found = reading.addresses(parsed, name)[:MOST_ADDRESSES]
        return [each.email for each in found if len(each.email) <= _LONGEST_LINE]

    def ids(name: str) -> list[str]:
        return [id for id in reading.message_ids(parsed, name) if _is_usable(id)]

    sender, is_ours = only_address(parsed, "From") or _NO_ONE, message.folder == "sent"
    links = Links(
        next(iter(ids("Message-ID")), ""),
        _chain(ids("References"), ids("In-Reply-To")[:1]),
        emails("Bcc") if is_ours else (),
        reading.header(parsed, TICKET_HEADER)[:200] if is_ours else "",
        is_ours and HAND_OVER_HEADER in parsed,
    )
    return replace(
        message,
        sender=sender,
        to=emails("To"),
        cc=emails("Cc"),
        subject=reading.header(parsed, "Subject")[:_LONGEST_LINE],
        kind="person" if links.ticket_id else kind_of(parsed),
        reply_to=only_address(parsed, "Reply-To"),
        sender_check="none" if is_ours else sender_check(parsed, sender.email, authserv_id),
        links=links,
    )


def _with_content(message: Message, parsed: Parsed) -> Message:
    text, links = reading.body_text(parsed), message.links
    files = {attachment_of(f): f for f in islice(reading.files(parsed), MOST_ATTACHMENTS)}
    # A picture in the text is most often a logo. It is named only where there is nothing else.
    unseen = (each for each, file in files.items() if not (file.is_inline and text))
    if message.kind == "bounce":
        returned, failed = bounces.report_in(parsed, text)
        references = _chain(
            links.references, [returned] if returned and _is_usable(returned) else []
        )
        links = links._replace(references=references, failed=failed)
    return replace(message, body=with_note(text, unseen), attachments=list(files), links=links)


def _is_usable(message_id: str) -> bool:
    return len(message_id.encode()) < _LONGEST_LINE


def _chain(references: Sequence[str], nearest: Sequence[str]) -> list[str]:
    chain = [*(id for id in dict.fromkeys(references) if id not in nearest), *nearest]
    return chain if len(chain) <= MOST_REFERENCES else chain[:1] + chain[1 - MOST_REFERENCES :]
