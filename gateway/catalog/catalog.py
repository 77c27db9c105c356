"""One consistent set of profiles and manifests, shipped and the operator's, and reloading it."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from sqlalchemy.exc import SQLAlchemyError

from gateway.catalog.documents import read_document
from gateway.catalog.mailboxes import FIRST, Mailbox, current_mailboxes
from gateway.catalog.manifests import OWN_TOOLS, Manifest, parse_manifest, profile_problems
from gateway.errors import Code, Invalid, Problem, Refusal, nearest
from gateway.hap.profiles import Profile, parse_profile
from gateway.store.database import Database

log = logging.getLogger(__name__)

SETTLE_SECONDS = 0.25
SHIPPED = Path(str(files("profiles")))

T = TypeVar("T", Profile, Manifest)
Layer = tuple[Sequence[Path], Sequence[Path]]
"""Profile files, and manifest files."""


class Clash(NamedTuple):
    """A manifest file has a name that an added mailbox needs."""

    file: Path
    what: str
    mailbox: str

    @property
    def advice(self) -> str:
        return (
            f"has {self.what}, as the mailbox {self.mailbox} does. Change it, or remove that one."
        )


@dataclass(frozen=True, eq=False)
class Catalog:
    profiles: Mapping[str, Profile]
    manifests: Mapping[str, Manifest]
    profile_files: Mapping[str, Path]
    manifest_files: Mapping[str, Path]
    """An added mailbox has no file of its own, and is not among them."""
    mailboxes: Mapping[str, Mailbox] = field(default_factory=dict)
    """The added ones, by name. Each has a manifest too."""

    def profile(self, reference: str) -> Profile:
        """By its id, or by an ending that only one id has."""
        ending = reference.lower()
        found = [p for p in self.profiles.values() if p.id.lower() == ending] or [
            p for p in self.profiles.values() if f"/{p.id.lower()}".endswith(f"/{ending}")
        ]
        if len(found) == 1:
            return found[0]
        if found:
            message = f"could mean {' or '.join(p.id for p in found)}. Give the whole id."
        else:
            message = f"no profile is called that. {nearest(reference, self.profiles)}"
        raise Invalid([Problem("profile", message, Code.PROFILE_NOT_FOUND)])

    def manifests_of(self, profile: Profile) -> list[Manifest]:
        """Each with only the tools that exist under the profile."""
        return [m.under(profile) for m in self.manifests.values() if profile.answers_to(m.profile)]

    def coverable_by(self, profile: Profile) -> list[Manifest]:
        """What a mandate's `connectors` may name. One of another profile gives only documents."""
        attaches = any(field.names_sources for field in profile.scope.values())
        sources = (m for m in self.manifests.values() if attaches and m.documents)
        others = [m for m in sources if not profile.answers_to(m.profile)]
        return [*self.manifests_of(profile), *others]

    def with_mailboxes(self, mailboxes: Sequence[Mailbox], host: str) -> "Catalog":
        """One whose name a file has taken is left out: see `clash`."""
        if not (fitting := {each.name: each for each in mailboxes if not self.clash(each)}):
            return self
        first = self.manifests[FIRST]
        added = {name: mailbox.manifest(first, host) for name, mailbox in fitting.items()}
        return replace(self, manifests={**self.manifests, **added}, mailboxes=fitting)

    def clash(self, mailbox: Mailbox) -> Clash | None:
        its_own = mailbox.manifest(self.manifests[FIRST], "localhost")
        tools = {name for tool in its_own.tools for name in its_own.names_of(tool)}
        for id, path in self.manifest_files.items():
            manifest = self.manifests[id]
            if id.lower() == mailbox.name.lower():
                return Clash(path, f"the id {id}", mailbox.name)
            if same := tools & {
                name for tool in manifest.tools for name in manifest.names_of(tool)
            }:
                return Clash(path, f"the tool {min(same)}", mailbox.name)
        return None

    def clashes(self, mailboxes: Sequence[Mailbox]) -> list[str]:
        return [f"{c.file}: {c.advice}" for c in map(self.clash, mailboxes) if c]


def catalog_files(folder: Path | None) -> list[Path]:
    """A folder's profiles and manifests. Hidden files are editors', not the operator's."""
    if folder is None:
        return []
    if not folder.is_dir():
        message = f"HAP_PROFILES_DIR is {folder}, which is not a folder. Correct or unset it."
        raise Refusal(Code.INVALID_INPUT, message, "HAP_PROFILES_DIR")
    return sorted(
        path
        for path in folder.rglob("*")
        if path.name.lower().endswith((".profile.json", ".manifest.json"))
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def layer_of(folder: Path | None) -> Layer:
    paths = catalog_files(folder)
    return (
        [path for path in paths if path.name.lower().endswith(".profile.json")],
        [path for path in paths if path.name.lower().endswith(".manifest.json")],
    )


def load_catalog(folder: Path | None) -> Catalog:
    """All of the files, or a refusal that lists all that is wrong in them."""
    catalog, errors = assemble([layer_of(SHIPPED), layer_of(folder)])
    if errors:
        raise Refusal(errors[0].code, "\n".join(e.message for e in errors), errors[0].field)
    return catalog


def assemble(layers: Sequence[Layer]) -> tuple[Catalog, list[Invalid]]:
    """An id in a later layer replaces the earlier."""
    errors: list[Invalid] = []
    profiles: dict[str, tuple[Path, Profile]] = {}
    manifests: dict[str, tuple[Path, Manifest]] = {}
    for paths, _ in layers:
        profiles |= _parse_layer(paths, parse_profile, errors)
    known = [profile for _, profile in profiles.values()]
    for _, paths in layers:
        manifests |= _parse_layer(paths, partial(parse_manifest, profiles=known), errors)
    owners = dict.fromkeys(OWN_TOOLS, "the gateway")
    for path, manifest in manifests.values():
        problems = list(profile_problems(manifest, known))
        tools: dict[str, str] = {}
        for tool in manifest.tools:
            name = manifest.exposed(tool)
            if (other := tools.setdefault(name, tool)) != tool:
                message = f"gets the name {name!r}, as {other} does. Change exposedAs."
                problems.append(Problem(f"tools.{tool}", message))
            for taken in sorted(manifest.names_of(tool)):
                if (owner := owners.setdefault(taken, manifest.id)) != manifest.id:
                    message = f"gives the name {taken!r}, which {owner} has too."
                    problems.append(Problem("prefix", f"{message} Choose another prefix."))
        if problems:
            errors.append(Invalid(problems, str(path)))
    catalog = Catalog(
        {key: profile for key, (_, profile) in profiles.items()},
        {key: manifest for key, (_, manifest) in manifests.items()},
        {key: path for key, (path, _) in profiles.items()},
        {key: path for key, (path, _) in manifests.items()},
    )
    return catalog, errors


def _parse_layer(
    paths: Sequence[Path], parse: Callable[[Any], T], errors: list[Invalid]
) -> dict[str, tuple[Path, T]]:
    found: dict[str, tuple[Path, T]] = {}
    for path in paths:
        try:
            parsed = parse(read_document(path))
            if parsed.id in found:
                message = f"is also the id in {found[parsed.id][0]}. Change or remove one."
                raise Invalid([Problem("id", message)])
            found[parsed.id] = path, parsed
        except Invalid as error:
            errors.append(Invalid(error.problems, str(path)))
    return found


class LiveCatalog:
    """The catalog that is in force. It follows the files as long as they are good."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._seen = self._stamps()
        self.current = self._files = load_catalog(folder)
        self._broken: str | None = None
        self._database: Database | None = None
        self._mailboxes: list[Mailbox] = []
        self._host = ""

    @property
    def problem(self) -> str | None:
        """Why the files on disk, or a mailbox, are not in force."""
        return self._broken or "\n".join(self._files.clashes(self._mailboxes)) or None

    def follow_mailboxes(self, database: Database, host: str) -> None:
        """From now on it also has the added mailboxes, which listen on that host."""
        with database.view() as tx:
            self._database, self._host, self._mailboxes = database, host, current_mailboxes(tx)
        self._combine()

    def reload(self) -> bool:
        """Read again whatever has changed, which blocks. True if a new set came into force."""
        changed = self._reload_mailboxes() | self._reload_files()
        if changed:
            self._combine()
        return changed

    def _combine(self) -> None:
        self.current = self._files.with_mailboxes(self._mailboxes, self._host)
        for clash in self._files.clashes(self._mailboxes):
            log.error("A mailbox is left out. %s", clash)

    def _reload_mailboxes(self) -> bool:
        if self._database is None:
            return False
        try:
            with self._database.view() as tx:
                before, self._mailboxes = self._mailboxes, current_mailboxes(tx)
        except SQLAlchemyError:
            return False  # they stay as they are, and other jobs report the outage
        return before != self._mailboxes

    def _reload_files(self) -> bool:
        stamps = self._stamps()
        if stamps == self._seen:
            return False
        # Many editors save by moving the old file away first. Read in that moment, a manifest
        # would seem to be gone, and its proposals would expire.
        time.sleep(SETTLE_SECONDS)
        if stamps != self._stamps():
            return False
        self._seen = stamps
        try:
            loaded = load_catalog(self._folder)
            if clashes := loaded.clashes(self._mailboxes):
                raise Refusal(Code.INVALID_FILE, "\n".join(clashes))
        except Refusal as error:
            self._broken = error.message
            log.error("Kept the last good profiles and manifests. %s", error.message)
            return False
        self._files, self._broken = loaded, None
        log.info("Reloaded the profiles and manifests.")
        return True

    def _stamps(self) -> object:
        try:
            stats = {path: path.stat() for path in catalog_files(self._folder)}
        except (OSError, Refusal) as error:
            return str(error)
        return {path: (s.st_ino, s.st_size, s.st_ctime_ns) for path, s in stats.items()}
