"""Whom else a customer asks the company to write to: "Invoices to …", "Please copy my solicitor".

Such a person counts as if she had put them in Cc of that one mail. So they may be told what that
mail holds and nothing else, and whoever forges a mail gains only what he has written himself.
"""

import re
from collections.abc import Iterator, Sequence

from gateway.policy.details.authorship import Parts
from gateway.policy.details.emails import email_addresses
from gateway.policy.details.text import Plain, before, matches
from gateway.policy.details.values import Prefix

_SENTENCE_END = re.compile(r"\n|(?<=\w{3})\)?[.!?] (?=\S.{8})")
_NEXT_END = re.compile(r"\n|[.!?](?: |$)")
_CLAUSE_END = re.compile(r"(?:[,;] | so |\b(?=please|bitte))(?=.{8})")
_ASKS = re.compile(
    r"\b(?:copy|cc|send|write|e-?mail (?:it|her|him|them)|tell|loop in|reach|use"
    r"|go(?:es)? (?:to|through)"
    r"|(?:work|office|other|new|personal|home) (?:e-?mail|address)"
    r"|schick\w*|sende\w*|schreib\w*|erreich\w*|kopie|(?:buro|dienst|firmen)adresse"
    r"|(?:to|an)(?: (?:my|our|the|mein\w*|unser\w*|d[aei]\w)(?: [\w-]+){1,2})?(?=[ ,:(]*$))\b"
)
_ACTS_FOR_HER = re.compile(
    r"\b(?:helps? me|can help|deals with|handles|does my|looks after|treasurer|bookkeeper|solicitor"
    r"|accountant|attorney|assistant|hilft mir|kummert sich|ubernimmt|betreuer\w*|anwalt\w*)\b"
)
_FORBIDS = re.compile(
    r"n't\b|\b(?:not|no|never|stop|dont|old|ex|former|nicht\w*|kein\w*|nie\w*|alte\w*|sperr\w*)\b"
)
_IS_NO_PARTY = re.compile(
    r"\b(?:gift\w*|present|surprise|vouchers?|newsletter|registered|login|scam\w*|fraud\w*"
    r"|geschenk\w*|uberrasch\w*|\w*gutschein\w*|registriert|betrug\w*)\b"
)
# "You sent my invoice to _" tells what has happened, and asks for nothing.
_REPORTS = re.compile(
    r"\b(?:went|wrote|did|changed|complained|asked|told|(?:you|i|we|they|he|she|was|were|been|got)"
    r"(?: have|'ve| had)? (?:\w+ )?(?:sent|(?!need)\w{3,}ed)|(?:is|are|keeps?) \w+ing"
    r"|ging(?:en)?|wurden?"
    r"|(?:habe?n?|habt|hat|ist|sind)\b.* (?:ge\w+t|ver(?:schickt|s[ae]nde?t)))\b"
)
_OBJECTS = re.compile(
    r"\b(?:why|mistake\w*|wrong\w*|error|accident\w*|some(?:one|body)|strange\w*|unknown|cancel"
    r"|remove|delete|other (?:side|party)|warum|wieso|weshalb|versehen\w*|irrtum\w*|fa?e?lsch\w*"
    r"|jemand\w*|fremd\w*|unbekannt\w*|losch\w*|entfern\w*|gegenseite|gegner\w*)\b"
)
_OF_A_BREAK_IN = re.compile(
    r"\b(?:hacked|hacker|phishing|compromised|identity theft|stalk\w{1,4}|gehackt|identitatsdieb)"
)


def go_betweens(texts: Sequence[str]) -> Iterator[str]:
    """Their addresses, from the strings of one mail that a customer wrote."""
    for plain in (Plain(text) for text in texts if "@" in text and " " in text):
        if any(matches(_OF_A_BREAK_IN, plain.lower)):
            continue
        parts = Parts(plain, is_ours=False, is_signed=True)
        for key, _, start, end, *_ in email_addresses(plain.lower):
            left = _SENTENCE_END.split(before(plain.lower, start, 120))[-1]
            right = _NEXT_END.split(plain.lower[end : end + 60])[0]
            sentence = f"{left} {right}"
            # In "I have moved, so send it to _" only the last clause is about the address.
            clause = f"{_CLAUSE_END.split(left)[-1]} {_CLAUSE_END.split(right)[0]}"
            if (
                (_ASKS.search(left) or _ACTS_FOR_HER.search(sentence))
                and not any(each.search(sentence) for each in (_FORBIDS, _OBJECTS, _IS_NO_PARTY))
                and not _REPORTS.search(clause)
                and not parts.is_quoted(start, end)
                and not parts.is_cited(start, end)
            ):
                yield key.removeprefix(Prefix.EMAIL)
