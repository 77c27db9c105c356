"""Fuzzing: `python -m bench.fuzz addresses|arguments|profiles -max_total_time=600`.

It needs `pip install atheris`. A finding is written to the current folder.
"""

import json
import sys
import tempfile
from contextlib import suppress
from email.utils import getaddresses
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["gateway", "idna", "rfc8785"]):
    from gateway.catalog.catalog import SHIPPED
    from gateway.catalog.documents import parse_document
    from gateway.errors import Refusal
    from gateway.gate.arguments import read_arguments
    from gateway.gate.strict_json import read_json
    from gateway.hap.content import content_hash
    from gateway.hap.profiles import parse_profile
    from gateway.mandates.addresses import read_address, read_domain
    from tests.gate.email_tools import send_tool

PROFILE = (SHIPPED / "email.profile.json").read_bytes()
BINDING = parse_profile(json.loads(PROFILE)).binding
TOOL = send_tool(amount={"type": "number"}, extra={})


def addresses(data: bytes) -> None:
    """Whatever is accepted, Python's own mail parser must read as the same single address."""
    text = data.decode(errors="replace")
    try:
        address = read_address(text)
    except ValueError:
        return
    [(_, other)] = getaddresses([text])
    local, _, domain = other.rpartition("@")
    assert address.bare == f"{local.lower()}@{read_domain(domain)}", text
    assert read_address(address.bare) == address, text


def arguments(data: bytes) -> None:
    """Nothing but a refusal is raised, and reading what was read changes nothing."""
    try:
        value, flaw = read_json(data, 64)
    except ValueError:
        return
    try:
        read = None if flaw else read_arguments(TOOL, value, 100)
    except Refusal:
        return
    if read:
        assert read_arguments(TOOL, read.values, 100).values == read.values
        json.dumps(read.values, ensure_ascii=False, allow_nan=False).encode()
        with suppress(Refusal):
            content_hash(BINDING, read.values)


def profiles(data: bytes) -> None:
    with suppress(Refusal):
        profile = parse_profile(parse_document(data))
        assert profile.hash and profile.windows and profile.bounds_order[0] == "profile"


def _small_profile() -> bytes:
    def bare(value: object) -> object:
        if isinstance(value, dict):
            return {k: bare(v) for k, v in value.items() if k not in ("description", "displayName")}
        return value

    return json.dumps(bare(json.loads(PROFILE)) | {"description": ""}).encode()


SEEDS = {
    addresses: ["ana@example.com", '"Ruiz, Ana" <ana@müller.example>', "A (b) <a.b+c@x.test>"],
    arguments: [
        '{"to": ["Ana <a@b.example>"], "cc": "[\\"c@d.example\\"]", "body": "é", "amount": 1.5}',
        '{"to": "a@b.example", "body": "x", "extra": [{"a": null}], "idempotency_key": "k"}',
    ],
    profiles: [PROFILE.decode(), _small_profile().decode()],
}

if __name__ == "__main__":
    target = {each.__name__: each for each in SEEDS}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(SEEDS[target]):
            Path(corpus, str(number)).write_text(seed)
        atheris.Setup([sys.argv[0], corpus, *sys.argv[2:]], target)
        atheris.Fuzz()
