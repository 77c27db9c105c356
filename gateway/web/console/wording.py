"""The policy speaks to agents, and the mandate's reader to whoever wrote a file. This says the same
to a person at a form: with labels in place of keys, and without the advice that is meant for them.
"""

import re

from gateway.errors import Code, Refusal
from gateway.hap.profiles import Profile

KEY_LABELS = {
    "ttl": "Lasts",
    "connectors": "Mailboxes and other connectors",
    "approval_timeout": "A proposal waits",
    "commitment_mode": "Review",
    "unrestricted_scope": "Unrestricted scope",
    "above_cap_caps": "Caps",
    "above_cap_approvers": "Who decides above a cap",
    "above_cap_approvals": "How many must say yes",
    "reply_only": "Replies only",
    "also_allowed": "Also allowed",
    "relays": "Forms and groups",
    "reply_all": "Reply to all",
    "replies_per_sender_daily": "Mails to one address in 24 hours",
    "second_reply": "A second reply to one message",
    "ask_if": "Ask if a call says",
    "other_customers": "A mail with another customer’s details",
    "own_details": "The company’s own details",
    "one_thread": "One thread at a time",
    "thread_key_connectors": "A wake-up’s key also reaches",
    "in_reply_to": "The message that it answers",
}
"""The keys of a mandate file and of its rules, as the form calls them."""

_KEY_OR_QUOTE = re.compile(
    r"""(?<!\w)'[^']*'|"[^"]*"|(?:the rule )?\b([a-z]+(?:_[a-z]+)+|(?<=rule )relays)\b"""
)
_NOT_FOR_PEOPLE = re.compile(
    r" \(in \w+\)| in \w+(?= is not one address)"
    r"| \(`[^)]*\)|, or with `[^`]*`|, and [\w/@.-]+ requires it\. Add it(?=\.)"
    r"|(?<=\. )(?:If you cannot answer|Leave (?:it|them|the message)|Ask the mandate's owner|Wait\b"
    r"|Make the call again|Do not send|Write (?:only|to)|Others need|Stay within|Give (?:it|one)"
    r"|Set \w+ to the id|Try again later|Read the thread again|Stop, until|Tell the operator)"
    r".*?(?:\.(?= [A-Z]|$)) ?"
)
_TAKE_IT_OUT = "Take that address out, or reject this and write to them yourself."
_WAYS_OUT = {
    Code.NOT_A_REPLY: _TAKE_IT_OUT,
    Code.INVALID_ADDRESS: "Put one address on each line.",
    Code.OTHER_CUSTOMER: "Take that out.",
    Code.CUMULATIVE_LIMIT_EXCEEDED: "Approve it later, or have the limit raised.",
}


def in_plain_words(text: str, profile: Profile | None = None) -> str:
    labels = dict(KEY_LABELS)
    if profile:
        labels |= {name: bound.label for name, bound in profile.bounds.items()}
        labels |= {name: field.label for name, field in profile.scope.items()}

    def labelled(found: re.Match[str]) -> str:
        return f"“{labels[found[1]]}”" if found[1] in labels else found[0]

    return _KEY_OR_QUOTE.sub(labelled, _NOT_FOR_PEOPLE.sub("", text)).strip()


def about_an_edit(refusal: Refusal, profile: Profile | None) -> str:
    """Why an approver's own version was refused. It is shown at the field."""
    message, bounds = refusal.message, profile.bounds if profile else {}
    if re.search(r"is missing|non-empty|is too short|names no recipient|gives no value", message):
        return "This cannot be empty. Fill it in."
    if refusal.code is Code.IDEMPOTENCY_MISMATCH:
        return "Another proposal or mail says exactly this. Change it, or decide that one."
    if (bound := bounds.get(refusal.field or "")) and not bound.window:
        return f"That is more than the mandate allows for “{bound.label}”. Take some out."
    is_outside = profile and refusal.field in profile.scope
    way_out = _TAKE_IT_OUT if is_outside else _WAYS_OUT.get(refusal.code, "")
    said = in_plain_words(message, profile)
    return said if way_out in said else f"{said} {way_out}"
