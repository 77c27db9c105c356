"""A progress bar on stderr, where that is a terminal."""

import sys
from collections.abc import Callable, Iterable, Iterator
from time import monotonic
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress

T = TypeVar("T")


def tracked(
    items: Iterable[T], title: str, position: Callable[[], tuple[int, int | None]]
) -> Iterator[T]:
    """`position` gives how much is done, and of how much."""
    if not sys.stderr.isatty():
        yield from items
        return
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task, due = bar.add_task(title, total=None), 0.0
        for item in items:
            yield item
            if monotonic() >= due:
                done, total = position()
                bar.update(task, completed=done, total=total)
                due = monotonic() + 0.1
