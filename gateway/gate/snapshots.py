"""Gathering what the policy needs to know from the database. Nothing is decided here."""

import json
from collections.abc import Sequence

from gateway.authority.tickets import Bucket, other_buckets, read_bucket, ticket_bucket
from gateway.gate.evidence import Inquiry, evidence_for, inquiry
from gateway.hap.windows import UNUSED, OtherUsage, Usage
from gateway.identity.agents import agent_by_id
from gateway.mandates.signed import Mandate, mandate_by_id, mandates_of
from gateway.policy.customers import Evidence, leaks_in
from gateway.policy.rules import counted_recipients
from gateway.policy.snapshot import Arguments, ParsedCall, Snapshot, Stage
from gateway.policy.tools import Tool
from gateway.store.calls import guards, records, remarks
from gateway.store.calls.call import AnsweredMessage, Call, Leak
from gateway.store.calls.guards import Duplicate, Fingerprint
from gateway.store.database import Transaction
from gateway.store.vault import Vault

_LONGEST_ID = 1000
_PURPOSES = "answers", "handles"


def take_snapshot(
    tx: Transaction,
    stage: Stage,
    call: Call,
    parsed: ParsedCall,
    message: AnsweredMessage | None,
    duplicate: Duplicate | None = None,
    max_open_proposals: int = 0,
    evidence: Evidence | Inquiry | None = None,
) -> Snapshot:
    """`call` is the record, which at arrival has no more than the ids.

    Give the `evidence` for `other_customers` where it could be gathered before the lock, or else
    the inquiry, if that is among the transaction's needs.
    """
    tool = parsed.tool
    afresh = stage in (Stage.ARRIVAL, Stage.REOPENING)
    verdicts = records.stored_verdicts(tx, call.id) if stage is Stage.APPROVAL else []

    def usage(mandate: Mandate) -> Usage:
        bucket = bucket_of(tx, mandate, tool)
        return bucket.usage if bucket else UNUSED

    def other_usage(mandate: Mandate) -> OtherUsage:
        owner, profile = mandate.parties.counted_for, mandate.grant.profile
        buckets = other_buckets(tx, owner, profile, tool.rule.action_type)
        return {action_type: bucket.usage for action_type, bucket in buckets.items()}

    def is_answered() -> bool:
        own = answers_digest(tx.vault, tool, parsed.arguments) or ""
        return any(
            guards.is_answered(tx, digest, call.id, proposals=stage is not Stage.APPROVAL)
            for digest in (own, *sibling_digests(tx.vault, tool, message))
        )

    def leaks(mandate: Mandate) -> Sequence[Leak]:
        nonlocal evidence
        if stage is Stage.APPROVAL:
            return call.request.leaks
        if not isinstance(evidence, Evidence):
            asked = evidence or inquiry(tx.vault, call.agent_id, parsed, message)
            (evidence,) = evidence_for(tx, [asked])
        return leaks_in(mandate.terms.file.rules, parsed, message, evidence)

    return Snapshot(
        stage,
        tx.latest,
        mandates_of(tx, call.agent_id) if afresh else [mandate_by_id(tx, str(call.mandate_id))],
        usage,
        message,
        is_answered,
        duplicate_of=duplicate.call_id if duplicate else None,
        key_reused=duplicate is not None and duplicate.key_reused,
        agent_status=agent_by_id(tx, call.agent_id).status,
        held=tx.held,
        sent_before_restore=guards.sent_since_the_backup(tx),
        open_proposals=lambda: records.count_waiting(tx, call.agent_id),
        max_open_proposals=max_open_proposals,
        approver=verdicts[-1].by if verdicts else None,
        other_usage=other_usage,
        yeses=call.request.yeses,
        mails_to=lambda address: guards.count_sent(
            tx, _address_digest(tx.vault, tool, address), call.id
        ),
        is_left=_is_left(tx, parsed, message),
        agent_id=call.agent_id,
        leaks=leaks,
    )


def _is_left(tx: Transaction, parsed: ParsedCall, message: AnsweredMessage | None) -> bool:
    tool, own = parsed.tool, parsed.arguments.answers
    if own is None or not (left := remarks.left_digests(tx)):
        return False
    return any(
        tx.vault.digest(purpose, tool.connector, tool.listing.mode, id) in left
        for id in (own, *(message.thread.siblings if message else ()))
        for purpose in _PURPOSES
    )


def bucket_of(tx: Transaction, mandate: Mandate, tool: Tool) -> Bucket | None:
    """Where the call is counted. None for a read that nothing counts."""
    owner, profile, rule = mandate.parties.counted_for, mandate.grant.profile.id, tool.rule
    if rule.is_change:
        return ticket_bucket(tx, owner, profile, rule.action_type)
    if rule.read and rule.read.count_bound:
        return read_bucket(tx, owner, profile, rule.read.count_bound)
    return None


def fingerprint(
    vault: Vault, agent_id: str, tool: Tool, arguments: Arguments
) -> Fingerprint | None:
    """None for a call that is not guarded. A trial's call is no duplicate of a live one."""
    if not tool.rule.is_change or tool.rule.is_setup:
        return None
    sender = agent_id, tool.connector, tool.listing.mode
    text = json.dumps(arguments.values, sort_keys=True)
    content = vault.digest("content", *sender, tool.upstream_name, text)
    if (key := arguments.key) is None:
        return Fingerprint(content)
    return Fingerprint(content, vault.digest("key", *sender, key), vault.digest(key, content))


def answers_digest(vault: Vault, tool: Tool, arguments: Arguments) -> str | None:
    if arguments.answers is None:
        return None
    purpose = "answers" if tool.rule.effect == "reply" else "handles"
    return vault.digest(purpose, tool.connector, tool.listing.mode, arguments.answers)


def sibling_digests(vault: Vault, tool: Tool, message: AnsweredMessage | None) -> list[str]:
    siblings = message.thread.siblings if message else ()
    return [vault.digest("answers", tool.connector, tool.listing.mode, id) for id in siblings]


def address_digests(vault: Vault, mandate: Mandate, parsed: ParsedCall) -> list[str]:
    """What a call claims, so that the mails to each address can be counted."""
    counted = counted_recipients(mandate.terms.file.rules, parsed)
    return [_address_digest(vault, parsed.tool, address) for address in counted]


def _address_digest(vault: Vault, tool: Tool, address: str) -> str:
    return vault.digest("address", tool.connector, tool.listing.mode, address)


def message_id_of(vault: Vault, call: Call) -> str | None:
    """The id of the message that a call answers, hands over or closes.

    It is the argument whose digest the call holds, so no manifest is needed.
    """
    mode = (call.pin or "").rpartition(":")[0] or None
    for value in (call.request.glimpse or {}).values() if call.answers else ():
        if type(value) in (str, int) and len(id := str(value)) <= _LONGEST_ID:
            digests = [vault.digest(p, call.connector, mode, id) for p in _PURPOSES]
            if call.answers in digests:
                return id
    return None
