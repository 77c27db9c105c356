"""Keeps the Python names of earlier releases working. The gateway itself uses none of them.

`table.py` says where each name is now, and `wrappers.py` has those whose shape has changed.
`gateway/__init__.py` installs the finder below, and nothing else imports this package.
"""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from gateway._released.table import MEMBERS, MOVED, RENAMED


def _released_name(module: str, name: str) -> Any:
    """The `__getattr__` of a module that a release had. Python asks it only for what is absent."""
    if name == "__all__":  # for `import *`
        homes = (import_module(f"gateway.{home}") for home in (module, *MOVED.get(module, ())))
        names = {*RENAMED.get(module, ()), *(name for home in homes for name in vars(home))}
        return sorted(name for name in names if not name.startswith("_"))
    if not name.startswith("_"):
        if target := RENAMED.get(module, {}).get(name):
            return resolve_name(f"gateway.{target}")
        for home in MOVED.get(module, ()):
            if name in (there := vars(import_module(f"gateway.{home}"))):
                return there[name]
    raise AttributeError(f"module 'gateway.{module}' has no attribute {name!r}")


class _ReleasedMember:
    """A method or a property under its released name. It is looked up only when it is used."""

    def __init__(self, target: str) -> None:
        self._target = f"gateway.{target}"

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return resolve_name(self._target).__get__(instance, owner)


def _add_released_names(module: ModuleType) -> None:
    path = module.__name__.removeprefix("gateway.")
    vars(module)["__getattr__"] = partial(_released_name, path)
    for member, target in MEMBERS.get(path, {}).items():
        owner, _, name = member.partition(".")
        setattr(vars(module)[owner], name, _ReleasedMember(target))


class _PresentModule(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _add_released_names(module)


class _GoneModule(Loader):
    def exec_module(self, module: ModuleType) -> None:
        _add_released_names(module)


class _Finder(MetaPathFinder):
    _modules = frozenset(f"gateway.{path}" for path in (*MOVED, *RENAMED, *MEMBERS))

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin:  # a folder that holds only a stale __pycache__ has no origin
            spec.loader = _PresentModule(name, spec.origin)
            return spec
        is_package = any(other.startswith(f"{name}.") for other in self._modules)
        return ModuleSpec(name, _GoneModule(), is_package=is_package)


def install() -> None:
    sys.meta_path.insert(0, _Finder())
