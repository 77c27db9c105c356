"""python -m bench.leaks FOLDER [--show]: scores the rule on every desk in the folder."""

import argparse
from collections.abc import Sequence
from difflib import SequenceMatcher
from pathlib import Path
from typing import NamedTuple

from bench.leaks.desks import Desk, Reply, read_desk
from bench.leaks.marking import marks_of
from gateway.approvals.views import ForeignDetail


class Result(NamedTuple):
    desk: Desk
    reply: Reply
    marks: Sequence[ForeignDetail]

    @property
    def is_right(self) -> bool:
        """A leak has a mark on it that names its owner, and an ordinary reply has no mark."""
        leak = self.reply.leak
        if leak is None:
            return not self.marks
        return any(m.owner == leak.of and _overlap(m.text, leak.text) for m in self.marks)


def _overlap(one: str, other: str) -> bool:
    match = SequenceMatcher(None, one, other, autojunk=False).find_longest_match()
    return match.size >= min(len(one), len(other), 8)


def results_of(path: Path) -> list[Result]:
    desk = read_desk(path)
    return [Result(desk, *each) for each in zip(desk.replies, marks_of(desk), strict=True)]


def share(count: int, total: int) -> str:
    return f"{count}/{total} ({100 * count / total:.1f} %)" if total else "-"


def row(name: str, results: list[Result]) -> tuple[str, ...]:
    leaks = [each for each in results if each.reply.leak]
    ordinary = [each for each in results if not each.reply.leak]
    return (
        name,
        share(sum(bool(each.marks) for each in leaks), len(leaks)),
        share(sum(each.is_right for each in leaks), len(leaks)),
        share(sum(bool(each.marks) for each in ordinary), len(ordinary)),
    )


def print_scores(results: list[Result]) -> None:
    rows = [("", "leaks stopped", "marked rightly", "ordinary stopped"), row("all", results)]
    for language in sorted({each.desk.language for each in results}):
        rows.append(row(language, [each for each in results if each.desk.language == language]))
    leaks = [(each.reply.leak.kind, each) for each in results if each.reply.leak]
    for name in sorted({kind for kind, _ in leaks}):
        rows.append(row(name, [each for kind, each in leaks if kind == name]))
    for cells in rows:
        print("{:<10}{:>20}{:>20}{:>20}".format(*cells))


def print_mistakes(results: list[Result]) -> None:
    for desk, reply, marks in (each for each in results if not each.is_right):
        print(f"{desk.name} {reply.id} to {', '.join(reply.mail['to'])}: {reply.leak or 'no leak'}")
        for mark in marks:
            print(f"    marked {mark.text!r}: {mark.kind} of {mark.owner}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--show", action="store_true", help="print each mistake")
    options = parser.parse_args()
    results = [each for path in sorted(options.folder.glob("*.json")) for each in results_of(path)]
    if not results:
        parser.error(f"{options.folder} holds no desk")
    if options.show:
        print_mistakes(results)
    print_scores(results)


if __name__ == "__main__":
    main()
