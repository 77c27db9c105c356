"""Listing the open messages of a connector that is not ours."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from gateway.catalog.catalog import load_catalog
from gateway.policy.tools import Tool
from gateway.store.vault import Vault
from gateway.upstream.listings import Listing
from gateway.upstream.replies import Answered
from gateway.waking.open_messages import Lister, NotListed, within

MANIFEST = load_catalog(None).manifests["email"]
SCHEMA = {"inputSchema": {"properties": {"limit": {"maximum": 10}, "offset": {}}}}
TOOL = Tool("", "", MANIFEST.tools["list_messages"], MANIFEST, Listing("email"), SCHEMA, ())


def listed(messages, taken=()):
    async def call(_, __, arguments, meta):
        assert arguments["unanswered"] and arguments["limit"] <= 10 and meta is None
        is_list = isinstance(messages, list)
        page = messages[arguments["offset"] :][:7] if is_list else messages
        return Answered({"content": [{"type": "text", "text": json.dumps(page)}]})

    lister = Lister(SimpleNamespace(call=call), TOOL, 0, taken)
    return asyncio.run(lister.every(Vault("k" * 32), 0))


def test_every_page_is_read_and_what_is_taken_old_or_undated_is_left_out():
    messages = [{"id": day, "received_at": f"1970-01-{day:02}"} for day in range(30, 0, -1)]
    found = listed([{"id": "undated"}, {"no id": 1}, *messages], taken=["30"])

    readable = sorted(within(found, TOOL, 4.5 * 86_400).values(), key=lambda a: a.arrived_at)
    assert [found[each.digest].listed["id"] for each in readable] == list(range(6, 30))


def test_an_id_that_is_used_again_for_another_message_is_a_new_one():
    before, after = (listed([{"id": 1, "received_at": f"2026-06-0{day}"}]) for day in (1, 2))
    assert before.keys() != after.keys()


def test_an_answer_with_no_list_is_a_failure_and_not_an_empty_inbox():
    with pytest.raises(NotListed):
        listed({"status": "busy"})
