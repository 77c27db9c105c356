"""Opening an attachment for a model: the words of a PDF or a text file, or a picture."""

import mimetypes
import subprocess
import sys
from pathlib import Path
from typing import Literal

from email_connector.errors import Refused
from email_connector.mail import reading
from email_connector.messages import Attachment

Format = Literal["picture", "pdf", "text"]

LARGEST: dict[Format, int] = {"picture": 5_000_000, "pdf": 10_000_000, "text": 5_000_000}
MOST_PAGES = 50
PDF_SECONDS = 15
NO_WORDS = "[This file has no text that can be read. It may be a scan.]"

_PICTURES = {
    "image/png": b"\x89PNG",
    "image/jpeg": b"\xff\xd8",
    "image/gif": b"GIF8",
    "image/webp": b"RIFF",
}
_TEXTS = ("application/json", "application/xml", "application/csv", "application/ics")
_WAY_OUT = "Ask the sender for another, or leave the message to a person."


def media_type(attachment: Attachment) -> str:
    """Many programs label every file alike, or a CSV file as Excel's. Its name then tells more."""
    declared = attachment.content_type.replace("image/jpg", "image/jpeg")
    if _format_of(declared):
        return declared
    return mimetypes.guess_type(attachment.filename)[0] or declared


def require_openable(attachment: Attachment) -> Format:
    """It needs no content, so a refusal costs no download."""
    if (format := _format_of(media_type(attachment))) is None:
        raise Refused(
            f"This attachment is {attachment.content_type}. Only a PDF, a text file, a forwarded "
            f"message, or a PNG, JPEG, GIF or WebP picture can be opened. {_WAY_OUT}"
        )
    if attachment.bytes > LARGEST[format]:
        raise Refused(
            f"This attachment has {attachment.bytes:,} bytes, and the limit for its kind is "
            f"{LARGEST[format] // 10**6} MB. {_WAY_OUT}"
        )
    return format


def picture_type(attachment: Attachment, content: bytes) -> str:
    """A model's API refuses the whole request over a picture that has another format's label."""
    fitting = (name for name, start in _PICTURES.items() if content.startswith(start))
    return next(fitting, media_type(attachment))


def words_in(attachment: Attachment, content: bytes) -> str:
    """Of a PDF or a text file. This blocks."""
    content_type, params = media_type(attachment), {"charset": attachment.charset or ""}
    if _format_of(content_type) == "pdf":
        content, content_type, params = _pdf_text(content), "text/plain", {}
    return reading.part_text(content, content_type, params) or NO_WORDS


def _format_of(content_type: str) -> Format | None:
    if content_type in _PICTURES:
        return "picture"
    if content_type == "application/pdf":
        return "pdf"
    return "text" if content_type.startswith(("text/", "message/", *_TEXTS)) else None


def _pdf_text(content: bytes) -> bytes:
    """In a process of its own, since a stranger's PDF can take any amount of time and memory."""
    command = [sys.executable, "-P", str(Path(__file__).with_name("pdf.py")), str(MOST_PAGES)]
    try:
        ran = subprocess.run(command, input=content, capture_output=True, timeout=PDF_SECONDS)
    except subprocess.TimeoutExpired:
        raise Refused(f"This PDF takes over {PDF_SECONDS} seconds to read. {_WAY_OUT}") from None
    if ran.returncode:
        why = ran.stdout.decode(errors="replace") or "This PDF is damaged, or too complex to read."
        raise Refused(f"{why} {_WAY_OUT}")
    return ran.stdout
