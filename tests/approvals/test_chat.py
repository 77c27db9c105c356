"""Telling a chat that a person is needed."""

import asyncio

import pytest

from gateway.approvals.chat import GATHER_SECONDS, QUIET_SECONDS, ChatNotifier
from gateway.approvals.news import OVERDUE_SECONDS
from tests.approvals.desk import DAY, HOUR
from tests.approvals.servers import SILENCE, ChatHook
from tests.processes import eventually

CONSOLE = "https://gateway.example"
WAITS = "send_message by bot waits for a person"


@pytest.fixture
def hook():
    with ChatHook() as running:
        yield running


def chat_of(desk, hook):
    app = desk.another_app(notify_url=hook.url)
    return ChatNotifier(app.settings, app.database, app.spawn, CONSOLE)


@pytest.fixture
def news(desk, hook):
    """Lets time pass, and gives the messages that the chat then gets."""
    chat = chat_of(desk, hook)
    desk.run(chat.tick())

    def news(after=0):
        known = len(hook.texts)
        for seconds in (after, QUIET_SECONDS):
            desk.now += seconds
            desk.run(chat.tick())
        return hook.texts[known:]

    return news


def test_a_proposal_is_told_on_arrival_and_before_it_expires(desk, news):
    desk.give(commitment_mode="review", approval_timeout="10h")
    desk.propose()

    assert news() == [f"{WAITS}: its mandate has every change reviewed. {CONSOLE}/"]
    assert news(9 * HOUR - 60) == []
    assert news(60) == [
        f"send_message by bot still waits for a person, and is about to expire. {CONSOLE}/"
    ]
    assert news(60) == news(2 * HOUR) == []


def test_nothing_that_an_agent_or_a_customer_wrote_is_told(desk, news):
    desk.give(rules={"ask_if": ["refund"]})
    desk.propose(subject="SECRET", body="A SECRET refund", request_review="SECRET")
    reasons = "it has a word that the mandate asks a person about; the agent asked for a person"
    assert news() == [f"{WAITS}: {reasons}. {CONSOLE}/"]


def test_a_proposal_that_was_decided_at_once_calls_no_one(desk, news):
    desk.give(commitment_mode="review")
    desk.reject(desk.propose())
    assert news() == []


def test_a_burst_is_one_message_and_a_steady_stream_is_not_held_for_ever(desk, hook):
    desk.give(commitment_mode="review")
    chat = chat_of(desk, hook)
    for _ in range(GATHER_SECONDS + 1):
        desk.propose()
        desk.run(chat.tick())
        desk.now += 1
    [text] = hook.texts
    assert text.startswith(f"{GATHER_SECONDS + 1} × {WAITS}") and "\n" not in text


def test_a_message_has_a_bounded_length(desk, news):
    agents = [f"bot{number}" for number in range(13)]
    desk.give(agents, commitment_mode="review")
    for agent in agents:
        desk.propose(agent)
    [text] = news()
    assert text.split("\n")[10:] == [f"And 3 more. {CONSOLE}/"]


def test_an_unknown_outcome_is_told_once(desk, news):
    desk.give()
    desk.mailbox.faults = ["lose the answer"]
    desk.send()
    assert news() == [f"The outcome of send_message by bot is unknown. {CONSOLE}/activity"]
    assert news(2 * DAY) == []


def test_a_daily_limit_is_told_once_a_day_when_it_is_reached(desk, news):
    desk.give(bounds={"send_daily_max": 2})
    told = [
        'olga\'s mandate "support" for bot has reached "Mails sent": 2 in 24 hours. '
        f"{CONSOLE}/mandates"
    ]
    for _ in range(2):
        desk.send()
        assert news() == []
        desk.send()
        assert news() == told
        assert desk.send().status == "refused"
        assert news() == news(DAY + 1) == []


def test_a_limit_that_refuses_a_call_is_told_though_some_of_it_is_left(desk, news):
    desk.give(bounds={"send_daily_max": 1.5})
    desk.send()
    assert news() == []
    desk.send()
    assert 'has reached "Mails sent"' in news()[0]


def test_a_limit_that_an_approved_call_reaches_is_told(desk, news):
    desk.give(commitment_mode="review", bounds={"send_daily_max": 1})
    id = desk.propose()
    news()
    desk.approve(id)
    desk.work()
    assert 'has reached "Mails sent"' in news()[0]


def test_a_mandate_in_its_last_tenth_is_told_once_and_its_name_stays_text(desk, news):
    desk.revoke(desk.give(name="old"))
    desk.give(name="<!channel>")
    assert news(27 * DAY - 60) == []
    assert news(60) == [
        f'olga\'s mandate "&lt;!channel&gt;" for bot ends in 3 days. {CONSOLE}/mandates'
    ]
    assert news(DAY) == news(5 * DAY) == []


def test_a_message_that_the_chat_refused_is_told_later(desk, hook, news):
    desk.give(commitment_mode="review")
    hook.faults = [(500, b"", {})]
    desk.propose()
    assert len(refused := news()) == 1
    assert news() == refused
    assert news(HOUR) == []


def test_replicas_and_restarts_tell_each_event_once(new_desk, database_url, hook):
    desk = new_desk(database_url)
    desk.give(bounds={"send_daily_max": 1})
    desk.propose(request_review="Unsure.")
    desk.send()

    async def together(chats):
        await asyncio.gather(*(chat.tick() for chat in chats))

    for _ in range(2):
        chats = [chat_of(desk, hook) for _ in range(3)]
        for _ in range(2):
            desk.run(together(chats))
            desk.now += QUIET_SECONDS
    [text] = hook.texts
    assert len(text.split("\n")) == 2


def test_calls_go_on_while_the_chat_hangs(new_stack, hook):
    hook.faults = [SILENCE]
    stack = new_stack(HAP_NOTIFY_URL=hook.url).start()
    agent = stack.agent("bot")
    agent.send(request_review="Unsure.")

    assert eventually(lambda: hook.texts) == [
        f"{WAITS}: the agent asked for a person. {stack.url}/"
    ]
    assert agent.send().status == "ok"
    hook.closed.set()


def test_an_approved_call_that_comes_back_is_told_without_the_connectors_words(desk, news):
    desk.give(commitment_mode="review")
    desk.approve(desk.propose())
    desk.mailbox.faults = ["refuse"]
    desk.work()
    assert news() == [f"{WAITS}: it was approved, but did not go. {CONSOLE}/"]


@pytest.mark.parametrize("code", ["PROPOSAL_EXPIRED", "MANDATE_EXPIRED"])
def test_an_approved_call_that_waits_long_is_told_and_so_is_its_end(desk, news, code):
    mandate_id = desk.give(commitment_mode="review")
    desk.approve(desk.propose())
    assert news(OVERDUE_SECONDS - 60) == []
    assert "was approved over 15 minutes ago, and has not gone" in news(60)[0]

    desk.revoke(mandate_id) if code == "PROPOSAL_EXPIRED" else desk.work(after=31 * DAY)
    said = "send_message by bot was approved, but did not go, and is not tried again."
    assert (news(), news(HOUR), news(2 * DAY)) == ([f"{said} {CONSOLE}/"], [], [])


def test_an_outage_is_told_once_and_so_is_its_end_but_a_blip_is_not(desk, hook):
    app = desk.another_app(notify_url=hook.url)
    chats = [
        ChatNotifier(app.settings, app.database, app.spawn, CONSOLE, app.connectors) for _ in "ab"
    ]

    def news(seconds, **mailbox):
        known = len(hook.texts)
        vars(desk.mailbox).update(mailbox)
        desk.run(app.connectors.refresh("email"))
        for _ in range(seconds):
            desk.now += 1
            for chat in chats:
                desk.run(chat.tick())
        return [text.removesuffix(f" {CONSOLE}/connectors") for text in hook.texts[known:]]

    assert news(3, up=False) == news(10, up=True) == []
    both = {"read": "IMAP is away.", "change": "SMTP is away."}
    down = "The server behind the connector email is down. Nothing can be read or sent through it."
    for _ in range(2):
        assert news(10, outages=both) == [down]
        assert news(5, outages={}) == ["The connector email works again."]
    assert news(10, up=False) == ["The connector email is down."]

    hook.faults.append((500, b"", {}))
    assert news(30, up=True) == 2 * ["The connector email works again."]  # the first post failed
