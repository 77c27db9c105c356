"""Keeps the module names of earlier releases working. The connector itself uses none of them.

The modules in this folder read an IMAP folder directly, as the live mailbox did before it kept a
copy. They are here only for programs that call them.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

_NOW_AT = {
    f"email_connector.{released}": f"email_connector.{present}"
    for released, present in {
        "html_text": "mail.html_text",
        "reading": "mail.reading",
        "trial.quotes": "mail.quotes",
        "trial.subjects": "mail.subjects",
        "live.fetching": "_released.fetching",
        "live.listing": "_released.listing",
        "live.structure": "_released.structure",
    }.items()
}


class _Aliases(MetaPathFinder, Loader):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _NOW_AT else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(_NOW_AT[module.__name__])


def install() -> None:
    sys.meta_path.append(_Aliases())
