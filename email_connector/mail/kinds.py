"""Whether a person wrote a message, or a program. In doubt it is a person's, and so stays open."""

import re
from email.message import Message as Parsed

from email_connector.mail import reading
from email_connector.messages import Kind

HAND_OVER_HEADER = "X-HAP-Hand-Over"

_DAEMON = re.compile(r"(?:^|[<\s\"])(?:mailer[-_]?daemon|postmaster)(?:$|[@>\s\"])")
_NO_ADDRESS = re.compile(r"(?P<name>[^<@]+)<mailer-daemon>")
_MAIL_SYSTEM = re.compile(r"mail|deliver|daemon|postmaster")
# Only what programs write. A customer may well write "Delivery failed" of a parcel.
_BOUNCE_SUBJECT = re.compile(
    r"(?:undeliverable|unzustellbar|non remis|onbestelbaar|no se puede entregar|non recapitabile"
    r"|returned mail|non-delivery) ?: |delivery status notification|failure notice$"
    r"|undelivered mail returned to sender|mail (?:delivery (?:failed|warning)|system error)"
    r"|mail could not be delivered$|delivery failure: (?:user|recipient)"
)
_AUTOMATIC_SUBJECT = re.compile(
    r"(?:auto(?:matic|mated)?[ -]?(?:reply|response)|out of (?:the )?office|automatische antwort"
    r"|abwesenheitsnotiz|réponse automatique|respuesta automática|risposta automatica"
    r"|automatisch antwoord|autosvar|automatiskt svar|odpowiedź automatyczna|自動応答|自动回复)"
    r"(?: auto-?reply)?(?: ?[:：(-]|$)"
)
_AUTOMATIC_HEADERS = ("X-Autoreply", "X-Autorespond", "X-Autoresponder")
_GROUP_HEADERS = ("List-Post", "Mailing-List", "X-Original-Sender", "X-Original-From")
_SPAM_HEADERS = {
    "X-Spam-Flag": r"yes|true",
    "X-Spam-Status": r"yes",
    "X-Spam": r"yes|true",
    "X-MS-Exchange-Organization-SCL": r"[5-9]",
}


def kind_of(message: Parsed) -> Kind:
    """It needs only the headers."""
    present = set(map(str.lower, message.keys()))

    def value(name: str) -> str:
        return reading.header(message, name).lower() if name.lower() in present else ""

    if any(re.match(says_so, value(name)) for name, says_so in _SPAM_HEADERS.items()):
        return "spam"
    if value(HAND_OVER_HEADER):
        return "person"
    subject, is_report = value("Subject"), message.get_content_type() == "multipart/report"
    if is_report and "disposition-notification" in value("Content-Type"):
        return "auto_reply"  # a read receipt
    if is_report or value("X-Failed-Recipients") or _BOUNCE_SUBJECT.match(subject):
        return "bounce"
    if _DAEMON.search(value("From")) and not has_lost_its_address(message):
        return "bounce"
    submitted = value("Auto-Submitted").partition(";")[0].strip()
    # A contact form says that a program sent it, and names the person who wrote it.
    is_a_form = (
        submitted == "auto-generated" and not value("In-Reply-To") and _names_another(message)
    )
    if (
        (submitted not in ("", "no") and not is_a_form)
        or "auto_reply" in (value("Precedence"), value("X-Precedence"))
        or any(value(name) not in ("", "no") for name in _AUTOMATIC_HEADERS)
        or _AUTOMATIC_SUBJECT.match(subject)
    ):
        return "auto_reply"
    if value("Return-Path") == "<>" and not is_a_form:
        return "bounce"
    is_a_newsletter = bool(value("List-Unsubscribe"))
    is_via_a_group = any(map(value, _GROUP_HEADERS)) or (value("List-Id") and not is_a_newsletter)
    is_to_many = is_a_newsletter or value("Precedence") in ("bulk", "junk")
    return "bulk" if is_to_many and not is_via_a_group else "person"


def has_lost_its_address(message: Parsed) -> bool:
    """readpst writes `"Name" <MAILER-DAEMON>` for a sender whom Exchange knew only by name."""
    found = _NO_ADDRESS.fullmatch(reading.header(message, "From").lower())
    return bool(found and not _MAIL_SYSTEM.search(found["name"]))


def _names_another(message: Parsed) -> bool:
    senders = {each.email.lower() for each in reading.addresses(message, "From")}
    return any(each.email.lower() not in senders for each in reading.addresses(message, "Reply-To"))
