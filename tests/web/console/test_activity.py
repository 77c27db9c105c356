"""The list of calls, its chart, and one call's record."""

import json
from datetime import UTC, datetime

import pytest
from lxml import html
from sqlalchemy import update

from gateway.authority.tickets import stored_ticket
from gateway.identity.agents import agent_named
from gateway.store.calls import records
from gateway.store.calls.call import Call, State
from gateway.store.database import new_id
from gateway.store.tables.authority import tickets
from tests.web.console.browsers import Person, words
from tests.web.console.scenes import proposed

MARCH_2 = datetime(2026, 3, 2, tzinfo=UTC).timestamp()


def listed(response):
    return [
        link.rpartition("/")[2] for link in html.fromstring(response.text).xpath("//td/a/@href")
    ]


def test_filters_pages_and_the_chart_agree_with_the_calls(database_url, new_stack):
    stack = new_stack(database_url)
    stack.start_gateway()
    admin, one, two = Person(stack, "admin"), stack.agent(), stack.agent()
    with stack.database.write() as tx:

        def add(agent, at, tool="get_message", decision="allow", state=State.EXECUTED):
            by, under = agent_named(tx, agent.name).id, agent.mandate_id
            call = Call(new_id(), at, by, tool, decision=decision, state=state, mandate_id=under)
            return records.add(tx, call).id

        eve = add(one, MARCH_2 - 0.001, decision="refuse", state=State.REFUSED)
        burst = [add(one, MARCH_2) for _ in range(60)][::-1]
        asked = add(two, MARCH_2 + 86_399, "send_message", "review", State.REJECTED)
        poll = add(two, MARCH_2 + 5, "check_approval")
        second_agent = agent_named(tx, two.name).id

    def found(**query):
        return listed(admin.get("/activity", params=query))

    newest = admin.get("/activity")
    (older,) = html.fromstring(newest.text).xpath("//a[.='Older']/@href")
    assert listed(newest) + listed(admin.get(older)) == [asked, *burst, eve]
    assert found(agent=second_agent) == found(tool="send_message") == [asked]
    assert found(outcome="refused") == found(to="2026-03-01") == [eve]
    assert found(**{"from": "2026-03-02", "to": "2026-03-02", "outcome": "rejected"}) == [asked]
    assert found(tool="check_approval") == [poll]
    assert listed(Person(stack, two.owner).get("/activity")) == [asked]

    chart = admin.get("/activity?from=2026-03-01&to=2026-03-03")
    assert html.fromstring(chart.text).xpath("//*[@role='img']/@aria-label") == [
        "01 Mar: 0 allowed, 0 asked, 1 refused",
        "02 Mar: 60 allowed, 1 asked, 0 refused",
        "03 Mar: 0 allowed, 0 asked, 0 refused",
    ]

    with stack.database.write() as tx:
        records.erase(tx, [eve], tx.now)
    for path in ("/", "/approvals", "/mandates", "/agents", "/users", f"/activity/{eve}"):
        assert admin.get(path).status_code == 200


@pytest.mark.parametrize(
    ("query", "status"),
    [
        ("from=yesterday", 422),
        ("to=0001-01-01", 422),
        ("from=2026-03-02&to=2026-03-01", 422),
        ("outcome=lost", 422),
        ("from=1970-01-01&to=9999-12-31", 200),
        ("from=9999-12-31", 200),
        ("before=%00&agent=%ff&tool=%00", 200),
    ],
)
def test_an_odd_filter_gets_the_page_and_a_wrong_one_a_message(admin, query, status):
    response = admin.get(f"/activity?{query}")
    assert response.status_code == status and ('role="alert"' in response.text) == (status == 422)


def test_a_calls_page_shows_the_check_that_stopped_it(office):
    agent = office.agent(rules={"ask_if": ["refund"]})
    agent.send(to=["x@elsewhere.example"])
    proposal = proposed(agent.send(body="refund"))
    owner = Person(office, agent.owner)
    asked, refused = listed(owner.get("/activity"))
    assert asked == proposal and "Asks ask_if" in words(owner.get(f"/activity/{asked}"))
    shown = words(owner.get(f"/activity/{refused}"))
    assert "Passed recipient_max" in shown and "Failed allowed_domains" in shown


def test_a_ticket_that_was_altered_is_not_called_verified(office):
    agent = office.agent()
    ticket_id, owner = agent.send().hap["ticket_id"], Person(office, agent.owner)
    at = f"/activity/{listed(owner.get('/activity'))[0]}"
    assert "Signature verified" in owner.get(at).text
    with office.database.write() as tx:
        altered = json.dumps(stored_ticket(tx, ticket_id) | {"action": "another"})
        tx.execute(update(tickets).where(tickets.c.id == ticket_id).values(signed=altered))
    assert "Signature invalid" in owner.get(at).text
