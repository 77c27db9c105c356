"""What a team's chat and the approval webhook are told."""

import pytest

from gateway.admin import teams
from gateway.approvals.chat import QUIET_SECONDS, ChatNotifier
from gateway.approvals.views import verdicts
from gateway.identity.teams import team_named
from tests.approvals.desk import refusal
from tests.approvals.servers import ApprovalService, ChatHook
from tests.approvals.test_webhook import webhook_of

CONSOLE = "https://gateway.example"


def set_chat(desk, url, by=None):
    with desk.database.write() as tx:
        teams.set_chat(tx, team_named(tx, "support"), url, by and desk.users[by])


@pytest.mark.parametrize("has_common_chat", [True, False])
def test_a_teams_chat_gets_a_link_to_its_own_proposals_and_no_others(desk, has_common_chat):
    desk.team()
    desk.give(rules={"ask_if": ["refund"]})
    desk.give(["other"], "ali", commitment_mode="review")
    with ChatHook() as own, ChatHook() as common:
        set_chat(desk, own.url, "olga")
        app = desk.another_app(notify_url=common.url if has_common_chat else None)
        chat = ChatNotifier(app.settings, app.database, app.spawn, CONSOLE)
        id = desk.propose(body="A refund for Ana.")
        desk.propose("other")
        for _ in range(3):
            desk.run(chat.tick())
            desk.now += QUIET_SECONDS

    assert own.texts == [
        "bot's mail at email waits for a person: it has a word that the mandate asks a person "
        f"about. {CONSOLE}/approvals/{id}"
    ]
    assert [text.split(" waits")[0] for text in common.texts] == [
        "send_message by other"
    ] * has_common_chat
    assert own.url not in str(desk.verified())


@pytest.mark.parametrize("url", ["", "chat.example/hook", "file:///etc/passwd", "https://a b/"])
def test_a_chat_is_a_web_address_that_a_lead_sets(desk, url):
    desk.team(members=["ali"])
    assert refusal(set_chat, desk, url).field == "url"
    assert refusal(set_chat, desk, "https://chat.example/hook", "ali").field == "user"


def test_the_webhook_is_told_whose_proposal_it_is_and_may_name_a_member_who_decided(desk):
    desk.team(members=["ali"])
    desk.give(team="support", commitment_mode="review")
    id = desk.propose(request_review="Unsure.")
    with ApprovalService() as service:
        webhook = webhook_of(desk, f"{service.url}/ask")

        def answer(decided_by):
            service.to_polls = {"decision": "approved", "decided_by": decided_by}
            for _ in range(2):
                desk.now += 300
                desk.run(webhook.tick())
                desk.run(webhook.idle())
            return desk.state(id)

        assert [answer(name) for name in ("cap", "nobody", "", 7)] == ["pending"] * 4
        assert answer(" Ali") == "approved"

    [asked] = (request.json for request in service.made("POST"))
    assert (asked["agent"], asked["mandate"], asked["team"]) == ("bot", "support", "support")
    assert "approves every change" in asked["reason"] and asked["reason"].endswith("Unsure.")
    with desk.database.view() as tx:
        assert [(each.by, each.channel) for each in verdicts(tx, id)] == [("ali", "webhook")]
