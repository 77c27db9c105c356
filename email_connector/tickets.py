"""The connector's own check of a ticket (HAP, "ticket-demanding executor").

It shares no code with the gateway on purpose. Single use is the ledger's part.
"""

import base64
import hashlib
import io
import math
import re
import unicodedata
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import base58
import rfc8785
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from email_connector.arguments import Arguments, echo
from email_connector.errors import Refused, SetupError

Ticket = Mapping[str, Any]

FRESH_SECONDS = 300
ACTION_TYPES = {
    "send_message": "send",
    "hand_over": "send",
    "close_message": "file",
    "load_simulation": "setup",
    "clear_simulation": "setup",
}
_MUST_BE_BOUND = {"hand_over": {"id", "to", "note"}, "close_message": {"id", "reason"}}

# A comment that starts with the word, or that has it just before a date.
_RETIREMENT = re.compile(
    r"#(?:\s*retired\b\D*|.*?\bretired\W+(?:(?:at|on)\s+)?(?=\d))(\S*)", re.IGNORECASE
)
_ID_FOR_ONE_MAILBOX = re.compile(r".{8}-.{4}-8.{3}-.{4}-.{4}([0-9a-f]{8})")
_EMAIL_BINDING = {"version": "2", "kind": "jcs", "fields": ["to", "cc", "subject", "body"]}


class Issuers:
    """The keys that HAP_TRUSTED_ISSUERS names."""

    def __init__(self, setting: str) -> None:
        self._file = Path(setting[1:].strip()).expanduser() if setting.startswith("@") else None
        self._version: tuple[int, int, int] | None = None
        self._keys: dict[str, Ed25519PublicKey] = {}
        self._retired: dict[str, float] = {}
        if self._file is None:
            self._retired = _retirements(setting)
            for did in _words(setting) or [setting]:
                if (key := _public_key(did)) is None:
                    raise SetupError(
                        f"HAP_TRUSTED_ISSUERS holds {did!r}, which is no Ed25519 did:key. Give "
                        "did:key values with commas between them, or @ and a file of them."
                    )
                self._keys[did] = key

    def key(self, did: str) -> Ed25519PublicKey | None:
        if self._file:
            # The file may not exist yet when the connector starts, and changes at a rotation.
            try:
                status = self._file.stat()
                version = (status.st_ino, status.st_mtime_ns, status.st_size)
                if version != self._version or did not in self._keys:
                    text = self._file.read_text("utf-8-sig", "replace")
                    self._keys = {word: key for word in _words(text) if (key := _public_key(word))}
                    self._retired, self._version = _retirements(text), version
            except OSError as error:
                raise Refused(
                    f"The file in HAP_TRUSTED_ISSUERS cannot be read ({error.strerror}), so no "
                    "ticket is trusted. The operator must correct the setting."
                ) from None
        return self._keys.get(did)

    def was_in_use(self, did: str, moment: object) -> bool:
        """HAP: a retired key vouches only for what is older than its retirement."""
        if did not in self._retired:
            return True
        return isinstance(moment, int | float) and moment <= self._retired[did]


def authentic(ticket: object, issuers: Issuers) -> Ticket:
    """The ticket, if a trusted issuer signed exactly this."""
    if not isinstance(ticket, dict):
        raise Refused("A change needs a signed ticket. Make this call through the gateway.")
    issuer = ticket.get("issuer")
    key = issuers.key(issuer) if isinstance(issuer, str) else None
    if key is None:
        raise Refused(f"The ticket's issuer is not in HAP_TRUSTED_ISSUERS: {echo(issuer)}")
    signed = {name: value for name, value in ticket.items() if name != "signature"}
    try:
        key.verify(base64.urlsafe_b64decode(ticket["signature"] + "=="), rfc8785.dumps(signed))
    except (InvalidSignature, KeyError, TypeError, ValueError):
        raise Refused("The ticket's signature is invalid.") from None
    if not issuers.was_in_use(ticket["issuer"], ticket.get("timestamp")):
        raise Refused(
            "The ticket is signed with a key that was retired before it. Make the call again; if "
            "this repeats, the operator must look for a leak of that key."
        )
    return ticket


def is_for(ticket_id: str, target: str) -> bool:
    """The gateway ends a version 8 UUID with a hash of the one mailbox that may accept it."""
    named = _ID_FOR_ONE_MAILBOX.fullmatch(ticket_id)
    return not named or hashlib.sha256(target.encode()).hexdigest().startswith(named[1])


def check_covers(ticket: Ticket, tool: str, arguments: Arguments, now: float) -> None:
    """Refuse unless an authentic ticket is for this very call, and for now.

    Its `attachments` must be each file's name and SHA-256, as they were worked out here.
    """
    action_type = ACTION_TYPES[tool]
    if ticket.get("actionType") != action_type:
        given = echo(ticket.get("actionType"))
        raise Refused(f"The ticket's action type is {given}, and {tool} needs {action_type}.")
    # Tools share action types. A gateway may put a prefix before their names.
    action = str(ticket.get("action"))
    if action.endswith("hand_over") if tool == "send_message" else not action.endswith(tool):
        raise Refused(f"The ticket is for {echo(ticket.get('action'))}, not for {tool}.")
    issued = ticket.get("timestamp")
    if not isinstance(issued, int | float) or abs(now - issued) > FRESH_SECONDS:
        raise Refused(
            f"The ticket is not fresh: its time is over {FRESH_SECONDS} s from the connector's. "
            "Make the call again; if this repeats, the operator must compare the clocks."
        )
    if "contentHash" in ticket:
        binding = ticket.get("contentBinding") or _EMAIL_BINDING
        if ticket["contentHash"] != content_hash(binding, arguments):
            raise Refused("The ticket is for other content: its content hash does not match.")
        needed = {"attachments"} if arguments.get("attachments") else set()
        if unbound := sorted(_unbound(binding, needed | _MUST_BE_BOUND.get(tool, set()))):
            raise Refused(f"The ticket does not bind {unbound[0]}. Its profile's binding must.")
    elif action_type != "setup":
        raise Refused("The ticket has no content hash. Its profile needs a content_binding.")


def _unbound(binding: Mapping[str, Any], names: set[str]) -> set[str]:
    if binding["version"] == "2":
        return {name for name in names if name not in binding["fields"]}
    return names if binding["kind"] == "text" else set()


def content_hash(binding: Mapping[str, Any], arguments: Arguments) -> str:
    """HAP, "Content Binding"."""
    try:
        if binding["version"] == "2":
            data = rfc8785.dumps(_pruned({name: arguments.get(name) for name in binding["fields"]}))
        elif binding["kind"] == "text":
            data = _normal(arguments["body"]).encode()
        else:
            data = rfc8785.dumps({k: v for k, v in arguments.items() if k != "ticket_id"})
    except (KeyError, TypeError, ValueError):
        raise Refused("The ticket's content hash cannot be computed from this call.") from None
    return "sha256:" + hashlib.sha256(data).hexdigest()


def _normal(text: str) -> str:
    """Line by line, which lets other threads run during a long text."""
    tidy = io.StringIO()
    for line in io.StringIO(unicodedata.normalize("NFC", text), newline=None):
        tidy.write(line.rstrip("\n \t") + "\n")
    return tidy.getvalue().rstrip("\n")


def _pruned(value: Any) -> Any:
    blank: tuple[object, ...] = (None, "", [], {})
    if isinstance(value, str):
        return _normal(value)
    if isinstance(value, list):
        return [item for item in map(_pruned, value) if item not in blank]
    if isinstance(value, dict):
        return {k: kept for k, item in value.items() if (kept := _pruned(item)) not in blank}
    return value


def _words(text: str) -> list[str]:
    return re.findall(r"[^\s,;\"']+", re.sub(r"#.*", "", text))


def _retirements(text: str) -> dict[str, float]:
    """From lines such as `did:key:… # retired 2026-01-31T09:00:00Z`."""
    retired: dict[str, float] = {}
    for line in text.splitlines():
        if found := _RETIREMENT.search(line):
            try:
                moment = datetime.fromisoformat(found[1].upper())
                seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
            except ValueError:
                seconds = -math.inf  # it is retired, and no one can say since when
            retired |= dict.fromkeys(_words(line), seconds)
    return retired


def _public_key(did: str) -> Ed25519PublicKey | None:
    try:
        raw = base58.b58decode(did.removeprefix("did:key:z"))
        if did.startswith("did:key:z") and raw.startswith(b"\xed\x01"):
            return Ed25519PublicKey.from_public_bytes(raw[2:])
    except ValueError:
        pass
    return None
