"""What the mailbox puts under the agent's words: its signature, and the message that is answered.

The ticket binds the agent's words, so those are stored as they came, and the rest beside them.
"""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from email_connector import reads
from email_connector.engines import Row, Transaction
from email_connector.errors import SetupError
from email_connector.files import File, path_in
from email_connector.index import Index
from email_connector.mail.reader import NOT_SHOWN, UNREADABLE
from email_connector.mail.subjects import may_have_been_forwarded
from email_connector.mail.threads import bare
from email_connector.messages import Message, compact

LONGEST_SIGNATURE = 10_000
LONGEST_QUOTE = 20_000
_FORWARD_FOLLOWS = re.compile(r"forwarded message|weitergeleitete[nr]? nachricht", re.IGNORECASE)
_KEPT_OF_A_FILE = "filename", "content_type", "bytes", "sha256"
_YES, _NO = ("true", "yes", "on", "1"), ("", "false", "no", "off", "0")


class Ending(NamedTuple):
    signature: str = ""
    quote: str = ""
    quoted_at: str = ""
    """When the quoted message came."""

    @property
    def text(self) -> str:
        signed = self.signature and f"-- \n{self.signature}"
        return "\n\n".join(filter(None, (signed, self.quote)))

    def under(self, body: str) -> str:
        return f"{body.rstrip()}\n\n{self.text}" if self.text else body


@dataclass(frozen=True)
class Finisher:
    signature: str = ""
    quotes: bool = False

    @classmethod
    def read(cls, environment: Mapping[str, str]) -> "Finisher":
        quote = environment.get("EMAIL_QUOTE", "")
        if quote.strip().lower() not in (*_YES, *_NO):
            raise SetupError(f"EMAIL_QUOTE must be true or false, not {quote!r}.")
        signature = _signature(environment.get("EMAIL_SIGNATURE", "").strip())
        return cls(signature, quote.strip().lower() in _YES)

    @property
    def advice(self) -> str:
        """For the description of a tool that sends."""
        signs = "The mailbox adds its signature below your text, so do not write one."
        quotes = "The mailbox quotes the message that you answer, so do not quote it yourself."
        return " ".join([signs] * bool(self.signature) + [quotes] * self.quotes)

    def ending(
        self, transaction: Transaction, index: Index, recipients: Sequence[str], answers: str | None
    ) -> Ending:
        """For a mail to these recipients, which `answers` the message with that id."""
        row = index.row(transaction, answers) if self.quotes and answers else None
        original = reads.whole(transaction, index, [row])[0] if row else None
        if original and _may_be_shown(original, recipients) and (quote := _quoted(original)):
            return Ending(self.signature, quote, original.received_at)
        return Ending(self.signature)


def _signature(setting: str) -> str:
    if setting.startswith("@"):
        path = path_in(setting[1:])
        try:
            with path.open(encoding="utf-8-sig") as file:
                text = file.read(2 * LONGEST_SIGNATURE)
        except OSError as error:
            message = f"EMAIL_SIGNATURE names {path}, which cannot be read: {error.strerror}."
            raise SetupError(f"{message} Give a file after the @, or the text itself.") from None
        except UnicodeError:
            text = "\0"
        if "\0" in text:
            raise SetupError(f"EMAIL_SIGNATURE names {path}, which is not UTF-8. Save it as that.")
        if not text.strip():
            raise SetupError(
                f"EMAIL_SIGNATURE names {path}, which is empty. Write it, or unset that."
            )
    else:
        # On one line, as in a file of settings, a line break is spelled out.
        text = setting if "\n" in setting else setting.replace("\\n", "\n")
    if len(text) > LONGEST_SIGNATURE:
        raise SetupError(f"EMAIL_SIGNATURE has over {LONGEST_SIGNATURE:,} characters. Shorten it.")
    if text != text.encode(errors="replace").decode():
        raise SetupError("EMAIL_SIGNATURE is not UTF-8. Type it again, or give @ and a file.")
    lines = [line.rstrip() for line in text.strip().splitlines()]
    return "\n".join(lines[1:] if lines[:1] == ["--"] else lines).strip("\n")


def people_on(message: Message) -> list[str]:
    """The addresses of those who have it. A form's writer does, as its Reply-To.

    The Reply-To of a forward has not seen the note above it, nor what was attached with that.
    """
    is_passed_on = may_have_been_forwarded(message.subject) or _FORWARD_FOLLOWS.search(message.body)
    writer = [message.reply_to.email] if message.reply_to and not is_passed_on else []
    return list(dict.fromkeys(map(bare, [*writer, message.sender.email, *message.to, *message.cc])))


def _may_be_shown(original: Message, recipients: Sequence[str]) -> bool:
    """The owner of a forged address has not seen what was written in their name."""
    is_doubtful = original.kind == "spam" or original.sender_check == "fail"
    return not is_doubtful and set(map(bare, recipients)) <= set(people_on(original))


def _quoted(original: Message) -> str:
    """Its heading has no words, since the mail may be in any language."""
    text = original.body.rpartition(NOT_SHOWN)[0] if NOT_SHOWN in original.body else original.body
    text = (text if original.attachments else original.body).strip("\n").rstrip()
    if text in ("", UNREADABLE):
        return ""
    lines = text[:LONGEST_QUOTE].splitlines() + ["[…]"] * (len(text) > LONGEST_QUOTE)
    writer = " ".join(f"{original.sender.name} <{original.sender.email}>".split())
    heading = f"{writer}, {original.received_at[:16].replace('T', ' ')} UTC:"
    return "\n".join([heading, *(f"> {line}".rstrip() for line in lines)])


def record(transaction: Transaction, id: str, ending: Ending, files: Sequence[File]) -> None:
    if ending.text or files:
        listed = [{name: getattr(file, name) for name in _KEPT_OF_A_FILE} for file in files]
        transaction.insert("finishings", {"id": id, **ending._asdict(), "files": compact(listed)})


class Finished(NamedTuple):
    ending: Ending = Ending()
    files: Sequence[Mapping[str, Any]] = ()
    """Each with its filename, content_type, bytes and sha256."""


def recorded(transaction: Transaction, ids: Collection[str]) -> dict[str, Finished]:
    """Of the sent mails with these ids, those that had more than the agent's words."""
    rows = transaction.among("SELECT * FROM finishings WHERE id", ids)
    return {row["id"]: _finished(row) for row in rows}


def _finished(row: Row) -> Finished:
    return Finished(Ending(*(row[name] for name in Ending._fields)), json.loads(row["files"]))


def as_it_went(transaction: Transaction, message: reads.Json, oldest: str) -> reads.Json:
    """A sent message as a tool shows it. A quote shows nothing from before the read window."""
    ending = recorded(transaction, [message["id"]]).get(message["id"], Finished()).ending
    shown = ending if ending.quoted_at >= oldest else Ending(ending.signature)
    return message | {"body": shown.under(message["body"])}
