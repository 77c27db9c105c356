"""Whether a person wrote a message, or a program. In doubt it is a person's, and so stays open."""

import re
from email.message import Message as Parsed

from email_connector.mail import reading
from email_connector.messages import Kind

HAND_OVER_HEADER = "X-HAP-Hand-Over"

_DAEMON = re.compile(r"mailer[-_]?daemon|postmaster")
_NO_ADDRESS = re.compile(r"(?P<name>[^<@]+)<mailer-daemon>")
_MAIL_SYSTEM = re.compile(r"mail|deliver|daemon|postmaster|admin|system|smtp|exchange|no-?reply")
# A customer may write the same of a parcel, so these count only from a mail system.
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
    r"(?: auto-?reply)?(?P<mark> ?[:：(-]|$)"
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

    subject, is_report = value("Subject"), message.get_content_type() == "multipart/report"
    if is_report and "disposition-notification" in value("Content-Type"):
        return "auto_reply"  # a read receipt
    # A contact form may say that a program sent it, but it names the person who wrote it.
    is_a_form = "reply-to" in present and not value("In-Reply-To") and _names_another(message)
    sender = value("From").removesuffix("<>").rpartition("<")[2].partition("@")[0].strip('>" ')
    is_a_daemon = _DAEMON.fullmatch(sender) and not has_lost_its_address(message)
    has_no_way_back = value("Return-Path") == "<>"
    submitted = value("Auto-Submitted").partition(";")[0].strip()
    is_a_system = not sender or _MAIL_SYSTEM.search(sender)
    says_so = _BOUNCE_SUBJECT.match(subject) and (is_a_system or has_no_way_back or submitted)
    # Filters often flag a bounce, which must still be traced to our mail.
    if is_report or value("X-Failed-Recipients") or ((is_a_daemon or says_so) and not is_a_form):
        return "bounce"
    if any(re.match(flagged, value(name)) for name, flagged in _SPAM_HEADERS.items()):
        return "spam"
    if value(HAND_OVER_HEADER):
        return "person"
    if (
        (submitted not in ("", "no") and not (is_a_form and submitted == "auto-generated"))
        or "auto_reply" in (value("Precedence"), value("X-Precedence"))
        or any(value(name) not in ("", "no", "false", "0") for name in _AUTOMATIC_HEADERS)
        or _is_an_automatic_subject(subject, answers_a_mail=bool(value("In-Reply-To")))
    ):
        return "auto_reply"
    if has_no_way_back and not is_a_form:
        return "bounce" if is_a_system else "auto_reply"
    is_a_newsletter = bool(value("List-Unsubscribe"))
    is_via_a_group = any(map(value, _GROUP_HEADERS)) or (value("List-Id") and not is_a_newsletter)
    is_to_many = is_a_newsletter or value("Precedence") in ("bulk", "junk")
    return "bulk" if is_to_many and not is_via_a_group else "person"


def _is_an_automatic_subject(subject: str, *, answers_a_mail: bool) -> bool:
    """A person who starts a thread may write "Out of office - deliver to my home", or ask."""
    found = _AUTOMATIC_SUBJECT.match(subject)
    may_be_a_persons = found and ("-" in found["mark"] or subject.endswith("?"))
    return bool(found and (answers_a_mail or not may_be_a_persons))


def has_lost_its_address(message: Parsed) -> bool:
    """readpst writes `"Name" <MAILER-DAEMON>` for a sender whom Exchange knew only by name."""
    found = _NO_ADDRESS.fullmatch(reading.header(message, "From").lower())
    return bool(found and not _MAIL_SYSTEM.search(found["name"]))


def _names_another(message: Parsed) -> bool:
    senders = {each.email.lower() for each in reading.addresses(message, "From")}
    return any(each.email.lower() not in senders for each in reading.addresses(message, "Reply-To"))
