"""The list of calls, its chart, and one call's record."""

import json
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from lxml import html
from sqlalchemy import update

from gateway.authority.tickets import stored_ticket
from gateway.identity.agents import agent_named
from gateway.store.calls import records
from gateway.store.calls.call import Call, State
from gateway.store.database import new_id
from gateway.store.tables.authority import tickets
from tests.web.console.browsers import Person, fields_in, words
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


def test_days_are_the_readers_and_a_held_mail_is_under_the_day_on_which_it_went(
    database_url, new_stack
):
    stack = new_stack(database_url)
    stack.start_gateway()
    admin, agent = Person(stack, "admin"), stack.agent()
    assert "Pacific/Auckland" in admin.submit("/account/zone", zone="Pacific/Auckland").text
    assert admin.submit("/account/zone", zone="../../etc/passwd").status_code == 422
    # The clocks there go back on 5 April, which so has 25 hours.
    start = datetime(2026, 4, 5, tzinfo=ZoneInfo("Pacific/Auckland")).timestamp()
    with stack.database.write() as tx:

        def add(at, went=None):
            held = {"decision": "review", "proposed_at": at, "settled_at": went} if went else {}
            call = Call(new_id(), at, agent_named(tx, agent.name).id, "send_message")
            return records.add(
                tx, call.but(**{"decision": "allow"} | held, state=State.EXECUTED)
            ).id

        overnight, eve = add(start - 3 * 86_400, went=start + 9 * 3600), add(start - 1)
        first, last, left = add(start), add(start + 25 * 3600 - 1), add(start + 5, start + 90_000)

    def on(day):
        return listed(admin.get("/activity", params={"from": day, "to": day}))

    assert on("2026-04-05") == [last, first, overnight]
    assert (on("2026-04-02"), on("2026-04-04"), on("2026-04-06")) == ([], [eve], [left])
    chart = admin.get("/activity?from=2026-04-04&to=2026-04-05")
    assert html.fromstring(chart.text).xpath("//*[@role='img']/@aria-label") == [
        "04 Apr: 1 allowed, 0 asked, 0 refused",
        "05 Apr: 2 allowed, 1 asked, 0 refused",
    ]
    assert "05 Apr 2026, 08:00 NZST" in words(chart)


def test_a_mail_is_found_by_words_of_its_subject_and_its_record_leads_back(office):
    agent = office.agent()
    for subject in ("Rücksendung für Zelt", "Zelt", "Another"):
        agent.send(subject=subject)
    owner = Person(office, agent.owner)
    found = owner.submit("/activity", subject=" zelt RUCKSENDUNG ")
    [call] = listed(found)
    assert "zelt" not in str(found.url).lower()
    assert len(listed(owner.submit("/activity", subject="zelt"))) == 2
    assert listed(Person(office, "a stranger").submit("/activity", subject="zelt")) == []
    record = owner.get(f"/activity/{call}", headers={"Referer": str(found.url)})
    [back] = html.fromstring(record.text).xpath("//a[@class='back']/@href")
    assert back == f"{found.url.raw_path.decode()}#call-{call}"
    assert f"support Signed by {agent.owner}, " in words(record)
    assert f'href="/mandates/{agent.mandate_id}"' in record.text


def test_the_record_of_an_edited_mail_still_says_why_it_was_held(office):
    agent = office.agent(rules={"ask_if": ["refund"]})
    owner, proposal = Person(office, agent.owner), proposed(agent.send(body="A refund"))
    at = f"/approvals/{proposal}/edit"
    owner.submit(at, fields_in(owner.get(at)) | {"argument.body": "A new tent"})
    assert agent.check(proposal).status == "ok"
    assert "Held because 'refund' appears in body" in words(owner.get(f"/activity/{proposal}"))
    assert "refund" in office.json("calls", "show", proposal)["original_why"][0]
