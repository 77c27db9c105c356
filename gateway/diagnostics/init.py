"""A first set of files for an operator to edit, with JSON Schemas for the editor."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Any

from gateway.catalog.catalog import SHIPPED
from gateway.catalog.documents import read_document
from gateway.errors import Code, Refusal
from gateway.hap.profiles import Kind, Profile, parse_profile

SCHEMAS = {
    "profile": files("gateway.hap") / "profile.schema.json",
    "manifest": files("gateway.catalog") / "manifest.schema.json",
    "mandate": files("gateway.mandates") / "mandate.schema.json",
}
# An id of its own, since mandates may have been signed under the shipped profile already.
# Its version is above those that operators have made of the earlier local/email@1.0.
_PROFILE_ID = "local/email@2.0"


def scaffold(folder: Path) -> list[Path]:
    """Gives the files that it wrote. It overwrites none."""
    profile, manifest = _shipped("profile", "email-1.1"), _shipped("manifest", "email")
    profile |= {"id": _PROFILE_ID, "version": _PROFILE_ID.partition("@")[2]}
    for rule in manifest["tools"].values():
        rule.get("onlyUnder", []).append(_PROFILE_ID)
    schemas = {kind: json.loads(source.read_bytes()) for kind, source in SCHEMAS.items()}
    _suggest_names(schemas["mandate"], parse_profile(profile))
    meant_for = {"profile": _PROFILE_ID, "connectors": [manifest["id"]]}
    documents = {
        "email.profile.json": profile,
        "email.manifest.json": manifest,
        "support.mandate.json": _shipped("mandate", "desk") | meant_for,
        **{f"schemas/{kind}.schema.json": schema for kind, schema in schemas.items()},
    }
    if taken := [name for name in documents if (folder / name).exists()]:
        message = f"{folder / taken[0]} exists, so nothing was written. Choose another folder."
        raise Refusal(Code.INVALID_INPUT, message, "DIR")
    (folder / "schemas").mkdir(parents=True, exist_ok=True)
    for name, document in documents.items():
        with (folder / name).open("x", encoding="utf-8") as file:
            file.write(json.dumps(document, indent=2, ensure_ascii=False) + "\n")
    return [folder / name for name in documents]


def _shipped(kind: str, name: str) -> dict[str, Any]:
    document: dict[str, Any] = read_document(SHIPPED / f"{name}.{kind}.json")
    return {"$schema": f"./schemas/{kind}.schema.json"} | document


def _suggest_names(schema: dict[str, Any], profile: Profile) -> None:
    """For completion only: other names stay valid, since a mandate may name another profile."""
    schema["properties"]["bounds"]["properties"] = {
        name: {"description": f"{bound.label}. {bound.description}"}
        | ({"examples": bound.values} if bound.kind is Kind.ENUM else {})
        for name, bound in profile.bounds.items()
    }
    schema["properties"]["scope"]["properties"] = {
        name: {"description": field.description} for name, field in profile.scope.items()
    }
