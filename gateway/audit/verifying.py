"""Checking an export with nothing but the file: no server, database or secret.

No entry is believed before the checkpoint that follows it has vouched for its bytes.
"""

import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise, zip_longest
from typing import NamedTuple

from gateway.audit import chain
from gateway.audit.chain import BLOCK, Head
from gateway.audit.recounting import Recount, check_content
from gateway.errors import Code, Refusal, quote
from gateway.hap import signatures
from gateway.hap.canonical import Json

_FRAME = ("header", "checkpoint", "content", "end")


class Broken(Refusal):
    """The first place at which an export is not what was sealed."""

    def __init__(self, line: int, cause: str, entry: int | None = None) -> None:
        place = f"Entry {entry} (line {line})" if entry else f"Line {line}"
        super().__init__(Code.EVIDENCE_BROKEN, f"{place} {cause}")
        self.line, self.entry = line, entry


class _Line(NamedTuple):
    number: int
    text: str
    value: Json
    """Empty where the text is no JSON object."""


class Verification:
    """`extends` is the head of an earlier export, which this one must contain."""

    def __init__(self, trusted: Collection[str] = (), extends: str | None = None) -> None:
        self._trusted, self._extends = trusted, extends
        self.header: Json = {}
        self.issuers: list[str] = []
        self.head = Head()
        self.recount = Recount(self.issuers)

    def entries(self, texts: Iterable[str]) -> Iterator[Json]:
        """Each entry once it is checked. Only a run to the end shows that the file is whole."""
        lines, digest = _read(texts), chain.Digest()
        line = next(lines, _Line(1, "", {}))
        self._check_header(line)
        digest.add([line.text])
        block: list[_Line] = []
        sealed: dict[int, Json] = {}
        for line in lines:
            kind = line.value.get("kind")
            if kind == "checkpoint":
                self._check_block(block, line)
                yield from map(self._check_entry, block)
                block, sealed = [], {each.value["n"]: each.value for each in block}
            elif kind not in _FRAME and len(block) <= BLOCK:
                block.append(line)
            elif block:
                raise self._unsealed(block, line.number)
            elif kind == "content":
                self._check_content(line, sealed)
            else:
                self._check_end(line, str(digest), next(lines, None))
                return
            digest.add([line.text])
        last = self.head.n + sum("n" in each.value for each in block)
        cause = f"is the last: the file is cut off after entry {last} of {self.header['entries']}."
        raise Broken(line.number, f"{cause} Get the whole file.")

    def _check_header(self, line: _Line) -> None:
        header = line.value
        if header.get("kind") != "header":
            raise Broken(line.number, "is not the header that `hap-gateway audit export` writes.")
        if header.get("format") != chain.FORMAT:
            cause = f"names the format {quote(header.get('format'))}; this reads {chain.FORMAT}."
            raise Broken(line.number, cause)
        with _blaming(line, "is a header that was changed."):
            self.issuers += [key["issuer"] for key in header["keys"]]
            self._check_signature(line, self.issuers[-1:])
            # So the last key, which signs the whole file, descends from any key that is trusted.
            for old, new in pairwise(header["keys"]):
                handover = signatures.handover(old["issuer"], new["issuer"])
                signatures.verify(handover, new["handover"], old["issuer"])
        if self._trusted and not set(self._trusted) & set(self.issuers):
            cause = f"is signed by {header['issuer']}, for which no key given as --issuer vouches."
            raise Broken(line.number, cause)
        self.header = header

    def _check_block(self, block: list[_Line], line: _Line) -> None:
        with _blaming(line, "is a checkpoint that was changed."):
            self._check_signature(line, self.issuers)
            first, marks = line.value["first"], chain.marks_of(line.value)
            head = Head.of(line.value)
        if first != self.head.n + 1:
            raise self._unsealed(block, line.number)
        hashes = [chain.line_hash(each.text) for each in block]
        for n, (hash, mark, each) in enumerate(zip_longest(hashes, marks, block), first):
            if each is None:
                raise Broken(line.number, "was removed or moved: its checkpoint is here.", n)
            if mark is None:
                raise Broken(each.number, "was inserted: no checkpoint seals it.")
            if chain.mark(hash) != mark:
                raise Broken(each.number, _what_happened(each, hash, n, mark, hashes, marks), n)
        links = [self.head.hash, *hashes]
        if links != [*(each.value.get("prev") for each in block), head.hash]:
            raise Broken(line.number, f"seals other entries than these, {first} to {head.n}.")
        if self._extends in hashes:
            self._extends = None
        self.head = head

    def _unsealed(self, block: list[_Line], following: int) -> Broken:
        """For entries whose own checkpoint does not come next."""
        first = block[0] if block else _Line(following, "", {})
        if (first.value.get("n"), first.value.get("prev")) == (self.head.n + 1, self.head.hash):
            cause = "is not followed by its checkpoint, which was changed, removed or moved."
        else:
            cause = "was changed, removed or moved: another line has its place."
        return Broken(first.number, cause, self.head.n + 1)

    def _check_entry(self, line: _Line) -> Json:
        with _blaming(line, "is sealed, but wrong.", line.value["n"]):
            self.recount.add(line.value)
        return line.value

    def _check_content(self, line: _Line, sealed: dict[int, Json]) -> None:
        with _blaming(line, "is content that was changed or moved."):
            check_content(sealed[line.value["of"]], line.value)

    def _check_end(self, line: _Line, digest: str, following: _Line | None) -> None:
        with _blaming(line, "is not the signed end of the export."):
            self._check_signature(line, self.issuers[-1:])
            head, signed_digest = Head.of(line.value), line.value["digest"]
        if head != self.head:
            raise Broken(line.number, "was removed or moved: the end is here.", self.head.n + 1)
        if signed_digest != digest:
            cause = "signs other lines than those above: content or a signed line was altered."
            raise Broken(line.number, cause)
        if following:
            raise Broken(following.number, "was added after the signed end.")
        if self._extends:
            cause = f"ends a log without {self._extends}: history was rewritten or restored."
            raise Broken(line.number, cause)

    def _check_signature(self, line: _Line, issuers: Collection[str]) -> None:
        statement = {key: value for key, value in line.value.items() if key != "signature"}
        # A signature is as good for 1.0 as for 1, and for any spacing.
        counts = all(type(statement.get(key, 0)) is int for key in ("entries", "first", "last"))
        if statement["issuer"] not in issuers or not counts or json.dumps(line.value) != line.text:
            message = "If a program saved the file again, verify it as it was exported."
            raise Refusal(Code.INVALID_SIGNATURE, message)
        signatures.verify(statement, line.value["signature"], statement["issuer"])


def _what_happened(
    line: _Line, hash: str, n: int, mark: bytes, hashes: list[str], marks: list[bytes]
) -> str:
    if mark in map(chain.mark, hashes):
        return "is out of order: another line has its place."
    # An export from a database that lost a row numbers the later entries afresh.
    if chain.mark(hash) in marks or line.value.get("n", n) != n:
        return "was removed or moved: another entry has its place."
    return "was changed." if len(hashes) == len(marks) else "was changed, removed or inserted."


def _read(texts: Iterable[str]) -> Iterator[_Line]:
    for number, text in enumerate(map(str.strip, texts), 1):
        if text:
            try:
                value = json.loads(text)
            except (ValueError, RecursionError):
                value = None
            yield _Line(number, text, value if isinstance(value, dict) else {})


@contextmanager
def _blaming(line: _Line, cause: str, entry: int | None = None) -> Iterator[None]:
    """The file is a stranger's, so a value can have any shape."""
    try:
        yield
    except Refusal as refusal:
        raise Broken(line.number, f"{cause} {refusal.message}", entry) from None
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError):
        raise Broken(line.number, cause, entry) from None
