"""The mandate form as a mandate file, and back. A field is named by its path in the file."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from starlette.datastructures import FormData

from gateway.errors import Code, Invalid, Problem, Refusal
from gateway.hap.profiles import Bound, Kind, Profile
from gateway.hap.scope import items, takes_a_pattern
from gateway.hap.windows import DAY
from gateway.mandates.file_format import MandateFile, seconds
from gateway.mandates.words import duration
from gateway.web.console.wording import KEY_LABELS, in_plain_words

Document = dict[str, Any]

UNITS = {"d": ("days", DAY), "h": ("hours", 3600), "m": ("minutes", 60), "s": ("seconds", 1)}
_PEOPLE = ("agents", "approvers", "above_cap_approvers")
# Where the message for a file names keys that the form does not show.
_IN_FORM_WORDS = {
    "connectors": "Choose at least one of those listed.",
    "above_cap_caps": "Set at least one cap.",
    "above_cap_approvers": "Choose at least one user.",
    "above_cap_approvals": "Choose the users who must all say yes.",
    "scope": "Nothing limits whom the agents reach. Set a limit, or tick “Unrestricted scope”.",
}
_DURATIONS = ("ttl", "approval_timeout")


def cappable(profile: Profile) -> list[Bound]:
    return [b for b in profile.bounds.values() if b.kind is not Kind.ENUM and b.applies_to != ()]


def blank_fields(
    profile: Profile,
    agents: Iterable[str],
    *,
    answers: bool,
    connectors: Iterable[str] = (),
    team: str = "",
) -> FormData:
    """A new mandate starts cautious. `answers` says whether the rules about replies can apply."""
    pairs = [
        *(("agents", name) for name in agents),
        *(("connectors", id) for id in connectors),
        ("team", team),
        ("commitment_mode", "review" if profile.allows_mode("review") else "automatic"),
        *_duration_fields("ttl", profile.ttl_default),
        *_duration_fields("approval_timeout", MandateFile.model_fields["approval_timeout"].default),
        *(
            (f"bounds.{b.name}", str(b.default))
            for b in profile.bounds.values()
            if b.default is not None
        ),
    ]
    rules = [("rules.reply_only", "on"), ("rules.second_reply", "ask")] if answers else []
    return FormData([*pairs, *rules])


def fields_of(
    file: MandateFile, profile: Profile, bounds: Mapping[str, Any], scope: Mapping[str, str]
) -> FormData:
    rules = file.rules
    pairs = [
        ("name", file.name),
        ("intent", file.intent),
        ("commitment_mode", str(file.commitment_mode)),
        *((key, name) for key in _PEOPLE for name in getattr(file, key)),
        *(("connectors", id) for id in file.connectors or ()),
        *([("connectors_chosen", "on")] if file.connectors is not None else []),
        ("team", file.team or ""),
        *_duration_fields("ttl", file.ttl or profile.ttl_default),
        *_duration_fields("approval_timeout", file.approval_timeout),
        *((f"bounds.{name}", str(value)) for name, value in bounds.items()),
        *((f"above_cap_caps.{name}", str(cap)) for name, cap in file.above_cap_caps.items()),
        ("above_cap_approvals", file.above_cap_approvals),
        ("unrestricted_scope", "on" if file.unrestricted_scope else ""),
        ("rules.reply_only", "on" if rules.reply_only else ""),
        ("rules.also_allowed", "\n".join(rules.also_allowed)),
        ("rules.relays", "\n".join(rules.relays)),
        ("rules.reply_all", "on" if rules.reply_all else ""),
        ("rules.replies_per_sender_daily", str(rules.replies_per_sender_daily or "")),
        ("rules.second_reply", rules.second_reply),
        ("rules.ask_if", "\n".join(map(_quoted, rules.ask_if))),
        ("rules.other_customers", rules.other_customers),
        ("rules.own_details", "\n".join(" ".join(each.split()) for each in rules.own_details)),
        ("rules.one_thread", "on" if rules.one_thread else ""),
        ("rules.thread_key_connectors", "\n".join(rules.thread_key_connectors)),
    ]
    for name, value in scope.items():
        field = profile.scope.get(name)
        listed = [value] if field and takes_a_pattern(field) else items(value)
        chosen = field and (field.values or field.names_sources)
        pairs += [(f"scope.{name}", each) for each in (listed if chosen else ["\n".join(listed)])]
    if file.disclose_fields is not None:
        pairs.append(("disclose_fields", ",".join(file.disclose_fields)))
    return FormData([*pairs])


def document_of(form: FormData, profile: Profile) -> Document:
    """What is empty is left out. What is wrong stays as typed, for `parse_draft` to refuse."""

    def text(name: str) -> str:
        return "\n".join(map(str, form.getlist(name))).replace("\r\n", "\n").strip()

    def numbers(part: str, bounds: Iterable[Bound]) -> Document:
        typed = ((bound, text(f"{part}.{bound.name}")) for bound in bounds)
        return {b.name: v if b.kind is Kind.ENUM else _number(v) for b, v in typed if v}

    document: Document = {
        "profile": profile.id,
        **{key: text(key) for key in ("name", "intent", "commitment_mode")},
        **{key: form.getlist(key) for key in ("agents", "approvers")},
        **{key: _duration(form, key) for key in _DURATIONS if text(key)},
        "bounds": numbers("bounds", profile.bounds.values()),
        "scope": {
            name: value if takes_a_pattern(field) else value.replace("\n", ",")
            for name, field in profile.scope.items()
            if (value := text(f"scope.{name}"))
        },
        "unrestricted_scope": bool(text("unrestricted_scope")),
        "rules": {
            "reply_only": bool(text("rules.reply_only")),
            "also_allowed": text("rules.also_allowed"),
            "relays": text("rules.relays"),
            "reply_all": bool(text("rules.reply_all")),
            "replies_per_sender_daily": text("rules.replies_per_sender_daily") or None,
            "second_reply": text("rules.second_reply") or "allow",
            "ask_if": _phrases(text("rules.ask_if")),
            "other_customers": text("rules.other_customers") or "allow",
            "own_details": [
                each for each in text("rules.own_details").splitlines() if each.strip()
            ],
            "one_thread": bool(text("rules.one_thread")),
            "thread_key_connectors": text("rules.thread_key_connectors"),
        },
    }
    if document["commitment_mode"] == "review_above_cap":
        document["above_cap_caps"] = numbers("above_cap_caps", cappable(profile))
        document["above_cap_approvers"] = form.getlist("above_cap_approvers")
        document["above_cap_approvals"] = text("above_cap_approvals") or "any"
    # A form with no box ticked means none, and must not be read as the default, which is all.
    if "connectors" in form or "connectors_chosen" in form:
        document["connectors"] = form.getlist("connectors")
    if text("team"):
        document["team"] = text("team")
    if "disclose_fields" in form:
        document["disclose_fields"] = text("disclose_fields")
    return document


def own_problems(form: FormData, profile: Profile) -> Iterator[Problem]:
    """Where a form asks for something else than a file does, and so has to say it otherwise."""
    for name in (name for name in _DURATIONS if _duration(form, name)):
        try:
            total = seconds(_duration(form, name))
        except ValueError:
            yield Problem(name, "Type a number above 0, such as 30, and choose its unit beside it.")
            continue
        if name == "ttl" and total > profile.ttl_max:
            yield Problem(
                name, f"A mandate can last at most {duration(profile.ttl_max)}. Shorten it."
            )
    counts = [b.name for b in profile.bounds.values() if b.kind is Kind.COUNT or b.unit == "count"]
    parts = ["bounds", *["above_cap_caps"] * (form.get("commitment_mode") == "review_above_cap")]
    for name in (
        *(f"{p}.{each}" for p in parts for each in counts),
        "rules.replies_per_sender_daily",
    ):
        if not re.fullmatch(r"[0-9]{0,15}", str(form.get(name, "")).strip()):
            yield Problem(name, "must be a number with no point, comma or sign, such as 50.")


def under(profile: Profile, fields: FormData) -> FormData:
    """The same form for another profile, with the defaults of the bounds that are new to it."""
    blank = blank_fields(profile, (), answers=False).multi_items()
    new = [
        (name, value) for name, value in blank if name.startswith("bounds.") and name not in fields
    ]
    kept = [
        (name, value) for name, value in fields.multi_items() if name not in ("profile", "switch")
    ]
    return FormData([*kept, *new, ("profile", profile.id)])


def problems_by_field(refusal: Refusal | None, profile: Profile | None = None) -> dict[str, str]:
    """In a form, the field's label is beside the message, in place of the path before it."""
    found: dict[str, str] = {}
    for problem in refusal.problems if isinstance(refusal, Invalid) else ():
        field, message = problem.path.partition("[")[0], in_plain_words(problem.message, profile)
        sentence = message if message[:1].isupper() or message[:1] in "'\"" else f"This {message}"
        worded = None if problem.code is Code.NOT_PERMITTED else _IN_FORM_WORDS.get(field)
        found[field] = worded or f"{found.get(field, '')} {sentence}".strip()
    return found


def label_of(field: str, profile: Profile) -> str:
    part, _, name = field.partition(".")
    named = (profile.scope if part == "scope" else profile.bounds).get(name)
    key = name or part
    return named.label if named else KEY_LABELS.get(key, key.replace("_", " ").capitalize())


def _duration(form: FormData, name: str) -> str:
    """A unit that was typed, as in "30d", counts in place of the one beside the field."""
    typed = re.sub(r",(?=[0-9]{1,2}$)", ".", str(form.get(name, "")).strip())
    return f"{typed}{form.get(f'{name}_unit', '')}" if typed[-1:].isdigit() else typed


def _duration_fields(name: str, seconds: int) -> list[tuple[str, str]]:
    unit, size = next((unit, size) for unit, (_, size) in UNITS.items() if seconds % size == 0)
    return [(name, str(seconds // size)), (f"{name}_unit", unit)]


def _number(text: str) -> int | float | str:
    """`1,000` and `1.000` mean a thousand in one country and one in another, so they stay text."""
    if re.fullmatch(r"[1-9][0-9]{0,2}\.000", text):
        return text
    if re.fullmatch(r"[0-9]{1,20}", text):
        return int(text)
    return float(text) if re.fullmatch(r"[0-9]{1,20}\.[0-9]{1,20}(e-[0-9]+)?", text) else text


def _phrases(text: str) -> list[str]:
    """One a line, or with commas or semicolons between. Double quotes keep those in a phrase."""
    lines = (
        re.sub(r'("[^"]*")|;', lambda found: found[1] or ",", line) for line in text.splitlines()
    )
    try:
        rows = [next(csv.reader([line], skipinitialspace=True), []) for line in lines]
    except csv.Error:
        raise Invalid([Problem("rules.ask_if", "has a line that is too long.")]) from None
    return [phrase for row in rows for phrase in row if phrase.strip()]


def _quoted(phrase: str) -> str:
    phrase = " ".join(phrase.split())
    return '"{}"'.format(phrase.replace('"', '""')) if {",", ";", '"'} & set(phrase) else phrase
