import json
import sqlite3
from contextlib import closing

import pytest

from gateway.catalog.manifests import ReadRule
from gateway.errors import Refusal
from gateway.gate.responses import text_result
from gateway.policy.reads import within_window

RULE = ReadRule.model_validate({"ageBound": "age", "datePath": "at", "itemsPath": "page.items"})
NEW, OLD, START = {"at": "2026-01-02T00:00:00Z"}, {"at": "2025-01-01T00:00:00.000Z"}, 1_767_225_600


def test_a_result_with_nothing_old_is_untouched():
    result = text_result([NEW])
    assert within_window(result, RULE, START) is result


def test_old_and_undated_items_are_left_out_of_text_and_structured_content_alike():
    page = {"page": {"items": [OLD, NEW, {}]}, "next": 2}
    result = within_window(text_result(page) | {"structuredContent": page}, RULE, START)
    expected = {"page": {"items": [NEW]}, "next": 2}
    assert json.loads(result["content"][0]["text"]) == result["structuredContent"] == expected


@pytest.mark.parametrize("content", [{"type": "text", "text": "prose"}, {"type": "image"}])
def test_a_result_whose_age_cannot_be_told_is_refused(content):
    with pytest.raises(Refusal, match="no date"):
        within_window({"content": [content]}, RULE, START)


def test_reads_obey_access_the_window_and_the_daily_count(stack):
    inbox = stack.load()
    old = inbox["refund"]["id"]
    with closing(sqlite3.connect(stack.settings.data_dir / "email.db")) as mailbox, mailbox:
        age = "UPDATE messages SET received_at = '2020-01-01T00:00:00.000Z' WHERE id = ?"
        mailbox.execute(age, [old])

    agent = stack.agent(bounds={"read_daily_max": 2})
    listed = {message["id"] for message in agent.call("list_messages").json}
    assert listed == {message["id"] for message in inbox.values()} - {old}
    assert agent.call("get_message", id=old).json["code"] == "OUTSIDE_READ_WINDOW"
    assert agent.call("list_messages").json["field"] == "read_daily_max"

    blind = stack.agent(bounds={"read_access": "none"})
    assert blind.call("list_messages").json["field"] == "read_access"
    no_window = stack.agent(bounds={"read_max_age_days": None})
    assert no_window.call("list_messages").json["code"] == "READ_WINDOW_UNSET"

    stack.give("historian", [no_window.name], bounds={"read_max_age_days": 9000})
    stack.give("cautious", [no_window.name], bounds={"read_max_age_days": 1})
    assert no_window.call("get_message", id=old).status == "ok"
    assert len(stack.json("tickets", "list")) == 1  # the load's
