"""A mandate's own rules. They only narrow what HAP allows, and know nothing of email."""

from collections.abc import Iterator, Sequence

from gateway.errors import Check, Code, quote
from gateway.hap.canonical import Json
from gateway.identity.agents import ThreadKey
from gateway.mandates.addresses import Address, is_among
from gateway.mandates.file_format import Rules
from gateway.mandates.signed import Mandate
from gateway.policy import customers
from gateway.policy.phrases import phrase_in
from gateway.policy.reads import oldest_readable
from gateway.policy.snapshot import ParsedCall, Snapshot
from gateway.policy.tools import Tool
from gateway.store.calls.call import AnsweredMessage, Circumstances

Recipients = Sequence[tuple[str, Address]]

OVERTAKEN = Check(
    "second_reply",
    "fail",
    "A colleague has answered the thread while this call waited. Read the thread again.",
    Code.ALREADY_ANSWERED,
)
_LEFT = Check(
    "left",
    "ask",
    "A person has taken this message, or another of its thread, to answer it themselves.",
    Code.PROPOSAL_REQUIRED,
)
_UNSEEN = AnsweredMessage(problem="was not looked up. Make the call again.")
_NOTHING_KNOWN = Circumstances()
_OWN_ADDRESS = "is the mailbox's own address, to which no reply or hand-over goes."


def needs_the_message(rules: Rules, tool: Tool) -> bool:
    """Whether no call can be decided without it. Its thread can also be checked later."""
    tells_the_recipient = customers.is_watched(rules, tool) and not tool.address_arguments
    return rules.reply_only or tool.rule.effect != "reply" or tells_the_recipient


def minds_the_thread(rules: Rules, tool: Tool) -> bool:
    return rules.second_reply != "allow" and tool.rule.effect == "reply" and tool.follows_threads


def keeps_to_the_thread(call: ParsedCall, key: ThreadKey | None) -> bool:
    """Whether it is a reply with a thread's key, which goes only to that thread's people."""
    return (
        key is not None
        and key.connector == call.tool.connector
        and call.tool.rule.effect == "reply"
    )


def rule_checks(
    mandate: Mandate, call: ParsedCall, snapshot: Snapshot, phrases: Check | None = None
) -> Iterator[Check]:
    """`phrases` is what `phrase_check` says, if that was found ahead."""
    rules, arguments, message = mandate.terms.file.rules, call.arguments, snapshot.message
    if call.tool.rule.effect in ("forward", "file"):
        yield from _handling_checks(mandate, call, snapshot)
    else:
        if rules.reply_only:
            yield from _reply_only_checks(mandate, call, snapshot)
        elif keeps_to_the_thread(call, snapshot.thread_key):
            yield _thread_check(rules, arguments.recipients, message or _UNSEEN)
        if rules.second_reply != "allow" and arguments.answers is not None:
            in_the_thread = message is not None and message.thread.is_answered
            yield second_reply_check(rules, in_the_thread or snapshot.is_answered())
        if addresses := counted_recipients(rules, call):
            yield _count_check(rules, addresses, snapshot)
    if customers.is_watched(rules, call.tool):
        yield _other_customers_check(mandate, call, snapshot)
    if snapshot.is_left:
        yield _LEFT
    if rules.ask_if:
        yield phrases or phrase_check(rules, arguments.values)


def _other_customers_check(mandate: Mandate, call: ParsedCall, snapshot: Snapshot) -> Check:
    rules, recipients = mandate.terms.file.rules, customers.recipients_of(call, snapshot.message)
    if recipients and not customers.outsiders(rules, recipients):
        return Check(customers.RULE, "pass", "It goes only to those who are also allowed.")
    return customers.obstacle(rules, call) or customers.leak_check(rules, snapshot.leaks(mandate))


def _handling_checks(mandate: Mandate, call: ParsedCall, snapshot: Snapshot) -> Iterator[Check]:
    """Only what the agent may read is closed or handed over, and only to `also_allowed`."""
    tool, bounds, answers = call.tool, mandate.grant.bounds, call.tool.rule.answers
    assert answers
    fetcher, message = tool.manifest.tools[answers.tool], snapshot.message or _UNSEEN
    shut_out = fetcher.bound_field and bounds.get(fetcher.bound_field) != fetcher.required_value
    if shut_out or (fetcher.read and bounds.get(fetcher.read.count_bound or "") == 0):
        detail = f"The mandate allows no reading, which {tool.name} needs. Ask its owner."
        yield Check(answers.argument, "fail", detail, Code.ACCESS_DENIED)
    if problem := _unanswerable(mandate, tool, message, snapshot.now):
        code = Code.INVALID_ARGUMENTS if message.problem else Code.OUTSIDE_READ_WINDOW
        yield Check(answers.argument, "fail", f"The message in {answers.argument} {problem}", code)
    yield Check(answers.argument, "pass", "The agent may read the message.")
    if answers.effect != "forward":
        return
    takers = mandate.terms.file.rules.also_allowed
    for field, address in call.arguments.recipients:
        is_ours = _is_ours(address.bare, message.about)
        if is_ours or not is_among(address.bare, takers):
            why = _OWN_ADDRESS if is_ours else "is not in the rule also_allowed."
            way = (
                f"Hand it over to {_some(takers)}." if takers else "Leave the message to a person."
            )
            detail = f"{quote(address.bare)} (in {field}) {why} {way}"
            yield Check("also_allowed", "fail", detail, Code.NOT_A_REPLY)
    yield Check("also_allowed", "pass", "It goes only to those who are also allowed.")


def _unanswerable(mandate: Mandate, tool: Tool, message: AnsweredMessage, now: float) -> str | None:
    assert tool.rule.answers
    oldest = oldest_readable(mandate, tool.manifest.tools[tool.rule.answers.tool].read, int(now))
    is_old = oldest is not None and (message.date is None or message.date < oldest)
    old = "is older than the mandate's read window. Leave it to a person."
    return message.problem or (old if is_old else None)


def _reply_only_checks(mandate: Mandate, call: ParsedCall, snapshot: Snapshot) -> Iterator[Check]:
    tool, arguments, answers = call.tool, call.arguments, call.tool.rule.answers
    if not arguments.recipients:
        # The rule leaves alone a tool that never writes to anyone.
        scope = mandate.grant.profile.scope.values()
        if tool.address_arguments or any(tool.rule.action_type in f.required_for for f in scope):
            detail = "The call names no recipient, so it is no reply. Write to the sender."
            yield Check("reply_only", "fail", detail, Code.NOT_A_REPLY)
        return
    message = AnsweredMessage()
    if answers and arguments.answers is not None:
        message = snapshot.message or _UNSEEN
        if problem := _unanswerable(mandate, tool, message, snapshot.now):
            detail = f"The message in {answers.argument} {problem}"
            yield Check("reply_only", "fail", detail, Code.NOT_A_REPLY)
    rules, argument = mandate.terms.file.rules, answers.argument if answers else None
    check = recipients_check(rules, arguments.recipients, message.sender, argument, message.about)
    if check.result == "fail" and message.sender:
        check = check._replace(detail=f"{check.detail} {_how_to_pass_it_on(mandate, tool)}")
    yield check


def recipients_check(
    rules: Rules,
    recipients: Recipients,
    sender: str | None,
    argument: str | None,
    about: Circumstances = _NOTHING_KNOWN,
) -> Check:
    """`argument` is where a call names the message. `sender` is None if this one names none."""
    is_relayed = sender is not None and is_among(sender, rules.relays)
    admitted = {about.reply_to if is_relayed else sender}
    if rules.reply_all:  # a relay's check says nothing of whom its writer named
        admitted |= set(about.others if about.is_verified and not is_relayed else about.written_to)
    trusts_the_message = False
    for field, (bare, _) in recipients:
        why = None
        if _is_ours(bare, about):
            why = _OWN_ADDRESS + _at_its_reply_to(about, is_relayed) * (bare == sender)
        elif about.refusal and bare in {*admitted, sender}:
            why = f"gets no reply under reply_only: the message {about.refusal}."
        elif is_relayed and bare == sender:
            why = f"is in the rule relays, so no reply goes to it.{_at_its_reply_to(about, True)}"
        elif bare in admitted and bare in rules.relays:
            why = "is in the rule relays, so no reply goes to it. Leave it out."
        elif bare in admitted:
            trusts_the_message = True
        elif not is_among(bare, rules.also_allowed):
            why = _why_not_admitted(rules, bare, sender, argument, about)
        if why:
            detail = f"{quote(bare)} (in {field}) {why}".strip()
            return Check("reply_only", "fail", detail, Code.NOT_A_REPLY)
    if about.doubt and trusts_the_message:
        return Check("reply_only", "ask", f"The message {about.doubt}.", Code.PROPOSAL_REQUIRED)
    return Check("reply_only", "pass", "Every recipient is the sender, or is also allowed.")


def _thread_check(rules: Rules, recipients: Recipients, message: AnsweredMessage) -> Check:
    """Anyone can name a stranger in Reply-To or Cc, so those count as for relays and reply_all."""
    about = message.about
    is_relayed = is_among(message.sender or "", rules.relays)
    theirs = {about.reply_to if is_relayed else message.sender}
    theirs |= set(about.others if about.is_verified and not is_relayed else about.written_to)
    for field, (bare, _) in recipients:
        if bare not in theirs and not is_among(bare, rules.also_allowed):
            detail = (
                f"{quote(bare)} (in {field}) is outside this key's thread. Write only to the "
                "sender of a message in its inbox, or to its Reply-To if the sender is in relays."
            )
            return Check("thread_key", "fail", detail, Code.OUTSIDE_THREAD)
    return Check("thread_key", "pass", "Every recipient is in the key's thread, or also allowed.")


def _is_ours(address: str, about: Circumstances) -> bool:
    """Also with a +tag, which leads to the same mailbox."""
    name, _, domain = address.rpartition("@")
    return about.own_address in (address, f"{name.partition('+')[0]}@{domain}")


def _at_its_reply_to(about: Circumstances, is_relayed: bool) -> str:
    if about.reply_to in (None, about.own_address):
        return ""
    if is_relayed:
        return f" Write to the message's Reply-To, {quote(about.reply_to)}."
    return " With it in the rule relays, the message could be answered at its Reply-To."


def _why_not_admitted(
    rules: Rules, address: str, sender: str | None, argument: str | None, about: Circumstances
) -> str:
    if sender is None:
        how = f"Set {argument} to the id of their message." if argument else ""
        return f"may only be sent a reply, and this call answers no message. {how}"
    if address == about.reply_to:
        rule = f"A person can allow that by putting {quote(sender)} in the rule relays."
        return f"is the message's Reply-To, and not its sender. {rule}"
    if address in about.others and rules.reply_all:
        unmet = "needs a verified sender, or our earlier mail to them in the thread"
        return f"is on the message, but reply_all {unmet}. Leave them out."
    if address in about.others:
        return (
            "is on the message, but did not send it. Leave them out: that needs the rule reply_all."
        )
    others = "Others need the rule also_allowed."
    return f"did not send the message that this answers. Write only to its sender. {others}"


def _how_to_pass_it_on(mandate: Mandate, tool: Tool) -> str:
    takers, manifest = mandate.terms.file.rules.also_allowed, tool.manifest
    forwards = [
        manifest.exposed(name)
        for name, rule in manifest.under(mandate.grant.profile).tools.items()
        if rule.effect == "forward" and rule.permission != "deny" and tool.listing.tool(name)
    ]
    if takers and forwards:
        return f"If you cannot answer, use {forwards[0]} to pass it to {_some(takers)}."
    if takers:
        return f"If you cannot answer, hand it over by writing to {_some(takers)}."
    how = f"{forwards[0]} needs" if forwards else "to hand it over, you need"
    return f"If you cannot answer, leave it to a person: {how} a colleague in also_allowed."


def _some(destinations: Sequence[str]) -> str:
    return " or ".join(each if "@" in each else f"someone at {each}" for each in destinations[:3])


def second_reply_check(rules: Rules, answered: bool) -> Check:
    if not answered:
        return Check("second_reply", "pass", "The message has no other answer.")
    if rules.second_reply == "ask":
        detail = "The message has another answer, sent or on its way."
        return Check("second_reply", "ask", detail, Code.PROPOSAL_REQUIRED)
    detail = (
        "The message has an answer already, sent or on its way. Go on to the next. If this one "
        "stays open, hand it over or leave it to a person."
    )
    return Check("second_reply", "fail", detail, Code.ALREADY_ANSWERED)


def counted_recipients(rules: Rules, call: ParsedCall) -> list[str]:
    """Those whose mails `replies_per_sender_daily` counts: all but the colleagues."""
    if not rules.replies_per_sender_daily or call.tool.rule.effect != "reply":
        return []
    addresses = dict.fromkeys(address.bare for _, address in call.arguments.recipients)
    return [address for address in addresses if not is_among(address, rules.also_allowed)]


def _count_check(rules: Rules, addresses: Sequence[str], snapshot: Snapshot) -> Check:
    name, most = "replies_per_sender_daily", rules.replies_per_sender_daily or 0
    for address in addresses:
        if (count := snapshot.mails_to(address)) >= most:
            mails = f"{count} mail{'s' * (count > 1)}"
            detail = f"{quote(address)} has had {mails} in 24 hours, and {name} is {most}."
            return Check(name, "ask", detail, Code.PROPOSAL_REQUIRED)
    return Check(name, "pass", f"No recipient has had {most} in 24 hours.")


def phrase_check(rules: Rules, arguments: Json) -> Check:
    for name, value in arguments.items():
        if phrase := phrase_in(value, rules.ask_if):
            detail = f"{quote(phrase)} appears in {name}."
            return Check("ask_if", "ask", detail, Code.PROPOSAL_REQUIRED)
    return Check("ask_if", "pass", "None of the phrases appears.")
