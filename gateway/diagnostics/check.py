"""Checking the operator's files, without a database: every problem at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from gateway.catalog.catalog import SHIPPED, Catalog, assemble, layer_of
from gateway.catalog.documents import MAX_FILE_BYTES, read_document
from gateway.catalog.mailboxes import Mailbox
from gateway.catalog.manifests import Manifest
from gateway.diagnostics import check_warnings as warnings
from gateway.diagnostics.check_warnings import Finding, errors_in
from gateway.errors import Invalid, Problem
from gateway.hap.profiles import SCHEMA
from gateway.mandates.drafts import Draft, read_draft
from gateway.mandates.file_format import MandateFile

Kind = Literal["profile", "manifest", "mandate"]

_ANY_FILE = 64 * 1024 * 1024  # a package may lie beside the rules

_KEYS: dict[Kind, set[str]] = {
    "profile": set(SCHEMA["properties"]),
    "manifest": {each.alias or name for name, each in Manifest.model_fields.items()},
    "mandate": set(MandateFile.model_fields),
}
_TELLING = {
    kind: keys.difference(*(others for other, others in _KEYS.items() if other != kind))
    for kind, keys in _KEYS.items()
}


@dataclass
class Checked:
    catalog: Catalog
    kinds: dict[Path, Kind]
    """The files that were checked."""
    skipped: list[Path]
    """JSON of some other kind, such as a package or a schema."""
    findings: list[Finding] = field(default_factory=list)

    @property
    def manifests(self) -> dict[Path, Manifest]:
        """The sound ones, among those that were checked."""
        wrong = {finding.file for finding in self.findings if finding.severity == "error"}
        files = self.catalog.manifest_files.items()
        return {
            p: self.catalog.manifests[id] for id, p in files if p in self.kinds and p not in wrong
        }


def check_files(
    paths: Sequence[Path], profiles_dir: Path | None, mailboxes: Sequence[Mailbox] = ()
) -> Checked:
    """The files are laid over what a gateway would load. With none, that itself is checked."""
    folder = paths or [profiles_dir or SHIPPED]
    context = [layer_of(SHIPPED), layer_of(profiles_dir)]
    kinds, skipped, findings = _sort(folder)
    given = {path.resolve() for path in (*kinds, *(finding.file for finding in findings))}
    context = [
        (
            [p for p in profiles if p.resolve() not in given],
            [m for m in manifests if m.resolve() not in given],
        )
        for profiles, manifests in context
    ]
    own = [p for p in kinds if kinds[p] == "profile"], [p for p in kinds if kinds[p] == "manifest"]
    catalog, errors = assemble([*context, own])
    # What is wrong in other files concerns this check only if these files cause it.
    elsewhere = {error.message for error in assemble(context)[1]} if errors else set()
    findings += (f for error in errors if error.message not in elsewhere for f in errors_in(error))
    findings += (
        Finding("error", path, "", clash.advice, "INVALID_FILE")
        for mailbox in mailboxes
        if (clash := catalog.clash(mailbox)) and (path := clash.file) in kinds
    )
    files_alone, catalog = catalog, catalog.with_mailboxes(mailboxes, "localhost")
    drafts: dict[Path, Draft] = {}
    for path in (path for path in kinds if kinds[path] == "mandate"):
        try:
            drafts[path] = read_draft(path, catalog)
        except Invalid as error:
            findings += errors_in(error)
    checked = Checked(files_alone, kinds, skipped, findings)
    manifests = checked.manifests
    # A manifest that does not load would leave every bound unfed.
    whole = len(manifests) == len(own[1])
    in_use = {draft.profile.id for draft in drafts.values()}
    findings += warnings.profile_warnings(files_alone, kinds, coverage=whole, in_use=in_use)
    findings += warnings.manifest_warnings(files_alone, manifests)
    # The shipped mandates, which no operator edits, are not meant for the added mailboxes.
    findings += warnings.mandate_warnings(catalog if paths or profiles_dir else files_alone, drafts)
    return checked


def _sort(paths: Sequence[Path]) -> tuple[dict[Path, Kind], list[Path], list[Finding]]:
    kinds: dict[Path, Kind] = {}
    skipped: list[Path] = []
    findings: list[Finding] = []
    for path, in_folder in {p.resolve(): (p, inside) for p, inside in _files(paths)}.values():
        named = next((kind for kind in _KEYS if path.name.lower().endswith(f".{kind}.json")), None)
        try:
            document = read_document(path, _ANY_FILE if named is None else MAX_FILE_BYTES)
            kind = _kind_of(document) or named
            if kind is None and not (in_folder or _is_other_kind(document)):
                message = (
                    "is no profile (boundsSchema), manifest (tools) or mandate (agents, bounds). "
                    "`hap-gateway init DIR` writes one of each."
                )
                raise Invalid([Problem("", message)], str(path))
        except Invalid as error:
            findings += errors_in(error)
            continue
        if kind is None:
            skipped.append(path)
            continue
        kinds[path] = kind
        if in_folder and kind != (named or "mandate"):
            message = f"is a {kind}, but a gateway goes by the name. End it in .{kind}.json."
            findings.append(Finding("warning", path, "", message, "misnamed"))
    if not (kinds or findings):
        message = "holds no profile, manifest or mandate. Name a file, or a folder with some."
        findings.append(Finding("error", paths[0], "", message, "INVALID_FILE"))
    return kinds, skipped, findings


def _files(paths: Sequence[Path]) -> Iterator[tuple[Path, bool]]:
    """Each with whether it was found in a folder, and not named itself."""
    for given in paths:
        if not given.is_dir():
            yield given, False
            continue
        for path in sorted(given.rglob("*.[jJ][sS][oO][nN]")):
            parts = path.relative_to(given).parts
            if not any(part.startswith(".") or part == "node_modules" for part in parts):
                yield path, True


def _kind_of(document: Any) -> Kind | None:
    """The kind of which it has the most keys that no other kind has."""
    if not isinstance(document, dict) or _is_other_kind(document):
        return None
    kind = max(_TELLING, key=lambda kind: len(_TELLING[kind] & document.keys()))
    return kind if _TELLING[kind] & document.keys() else None


def _is_other_kind(document: Any) -> bool:
    return isinstance(document, dict) and bool({"cases", "properties"} & document.keys())
