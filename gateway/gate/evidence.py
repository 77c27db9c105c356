"""Asking who holds the details in a change, for the rule `other_customers`."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gateway.policy.customers import Evidence, Holder, is_too_long, outgoing_texts, recipients_of
from gateway.policy.details import MOST_HOLDERS, NO_CUSTOMER, Found, Role, found_in
from gateway.policy.snapshot import ParsedCall
from gateway.store import details
from gateway.store.calls.call import AnsweredMessage
from gateway.store.database import Transaction
from gateway.store.details import Holding
from gateway.store.statements import Question
from gateway.store.vault import Vault


class Inquiry(NamedTuple):
    """All that can be worked out without the database."""

    texts: Sequence[tuple[str, str, Sequence[Found]]]
    keys: dict[int, str]
    """By their digests, as the recipients are."""
    recipients: dict[int, str]
    questions: Sequence[Question]


def inquiry(
    vault: Vault, agent_id: str, call: ParsedCall, message: AnsweredMessage | None
) -> Inquiry:
    recipients = recipients_of(call, message)
    # A lone recipient's own address is no news to her.
    given = [each for each in outgoing_texts(call) if [each[1]] != recipients]
    texts = [] if is_too_long(given) else [(name, text, found_in(text)) for name, text in given]
    keys = details.detail_digests(vault, agent_id, (f.key for *_, found in texts for f in found))
    people = {details.person_digest(vault, each): each for each in recipients}
    return Inquiry(texts, keys, people, details.questions(keys, people, MOST_HOLDERS))


def evidence_for(tx: Transaction, inquiries: Sequence[Inquiry]) -> list[Evidence]:
    """A step of group commit. It only reads."""

    no_one = details.person_digest(tx.vault, details.NO_ONE)

    def holder(row: details.Holder) -> Holder:
        return Holder(
            Role(row.role), NO_CUSTOMER if row.person == no_one else row.person, row.source
        )

    def answered(asked: Inquiry) -> Evidence:
        found = details.answers(tx, asked.questions, len(asked.recipients))
        held = {asked.keys[digest]: each for digest, each in found.items()}
        return Evidence(
            asked.texts,
            {key: list(map(holder, each.first)) for key, each in held.items()},
            {k: {asked.recipients[person] for person in each.by} for k, each in held.items()},
            {},
        )

    return list(map(answered, inquiries))


def with_knowledge(evidence: Evidence, holdings: Iterable[Holding]) -> Evidence:
    """With what people hold of the change's details in mail that the agent may not have read."""
    known_to = {key: set(people) for key, people in evidence.known_to.items()}
    for key, _, holder, _ in holdings:
        if key in known_to:
            known_to[key].add(holder)
    return evidence._replace(known_to=known_to, judged={})
