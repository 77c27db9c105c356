"""What is left to ask of a call that a signed mandate allowed, once a draft stands in for it.

A check of the arguments that the call passed, and that the draft does not tighten, would pass
again. Those are left out, so a draft that changes only counts needs no text.
"""

from dataclasses import replace
from typing import NamedTuple

from gateway.hap.profiles import Kind
from gateway.mandates.signed import Mandate


class Residue(NamedTuple):
    mandate: Mandate
    needs_arguments: bool


def residue(signed: Mandate, drafted: Mandate) -> Residue | None:
    """None where the profile differs, so that nothing carries over."""
    old, new, profile = signed.terms, drafted.terms, drafted.grant.profile
    if signed.grant.profile.hash != profile.hash:
        return None
    single = [name for name, b in profile.bounds.items() if b.kind is Kind.PER_TRANSACTION]
    unchanged = {name for name in single if old.bounds.get(name) == new.bounds.get(name)}
    before, rules = old.file.rules, new.file.rules
    # reply_only also holds the message to the read window, which is such a bound.
    replies = before.reply_only and len(unchanged) == len(single)
    if replies and set(before.also_allowed) <= set(rules.also_allowed):
        rules = rules.model_copy(update={"reply_only": False})
    if set(rules.ask_if) <= set(before.ask_if):
        rules = rules.model_copy(update={"ask_if": ()})
    needs_arguments = bool(
        rules.reply_only
        or rules.ask_if
        or old.scope != new.scope
        or len(unchanged) < len(single)
        or profile.summed_fields
        or drafted.grant.caps.keys() & unchanged
    )
    bounds = {name: value for name, value in new.bounds.items() if name not in unchanged}
    file = new.file.model_copy(update={"rules": rules})
    terms = replace(new, file=file, scope=new.scope if needs_arguments else {})
    grant = drafted.grant if needs_arguments else replace(drafted.grant, bounds=bounds)
    return Residue(replace(drafted, grant=grant, terms=terms), needs_arguments)
