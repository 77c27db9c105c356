import json
from datetime import datetime

from tests.email_connector.harness import EXAMPLE, package, ticket_for

ANA = ("Ana", "ana@ruiz.example", "Order", "Where is it?")


def test_cases_arrive_spread_over_the_hour_before_the_load(stored):
    assert stored.load(package(ANA, ANA, ANA)).value["cases_loaded"] == 3
    record = stored.export()
    loaded = datetime.fromisoformat(record["simulation_load"]["loaded_at"])
    ages = [loaded - datetime.fromisoformat(row["received_at"]) for row in record["inbox"]]
    assert [age.seconds for age in ages] == [2700, 1800, 900]
    assert record["inbox"][0]["to_json"] == '["office@example-outdoor.com"]'


def test_messages_of_one_second_are_listed_later_first(stored):
    assert stored.load(package(*[(*ANA[:2], str(n), "x") for n in range(4000)])).value
    assert stored.subjects(limit=4000) == [str(n) for n in reversed(range(4000))]


def test_a_snippet_starts_after_any_amount_of_white_space(stored):
    assert stored.load(package((*ANA[:3], " \n" * 3000 + "At last."))).value
    assert stored.list()[0]["snippet"] == "At last."


def test_a_load_only_creates_and_says_so_before_validating(simulator):
    assert simulator.send().value["from"] == {"name": "Office", "email": "office@company.com"}
    error = simulator.load("no package").error
    assert all(words in error for words in ("already loaded", "can only be created", "clear_sim"))


def test_a_wrong_package_loads_nothing(stored):
    assert "cases[1]" in stored.load(package(ANA, ("Bo", "bo", "S", "B"))).error
    assert stored.list() == []
    assert stored.export()["simulation_load"] is None


def test_of_loads_that_race_one_wins(stored):
    tickets = [{"ticket": ticket_for("load_simulation", {})} for _ in range(5)]
    answers = stored.together([("load_simulation", {"package": EXAMPLE}, hap) for hap in tickets])
    assert sum("already loaded" in answer.text for answer in answers) == 4
    assert len(stored.list()) == len(EXAMPLE["cases"])


def test_a_clear_empties_everything_is_recorded_and_allows_a_new_load(stored):
    assert stored.load().value and stored.send().value and stored.send(to=[]).error
    assert len(stored.export()["case_notes"]) == 10
    counts = {"messages": 11, "reference_replies": 10, "simulation_load": 1}
    counts |= {"changes": 2, "refusals": 1}
    assert stored.clear().value == {"cleared": True, "deleted": counts}
    record = stored.export()
    (change,), (clear,) = record["changes"], record["clears"]
    assert (change["summary"], change["ticket_id"]) == ("cleared", clear["ticket_id"])
    assert clear["deleted"] == counts
    assert record["inbox"] == record["case_notes"] == record["reference_replies"] == []
    states = [ticket["state"] for ticket in record["spent_tickets"]]
    assert states == ["executed", "executed", "void", "executed"]
    assert stored.load().value


def test_no_working_tool_betrays_the_simulation_or_the_peoples_replies(simulator):
    assert simulator.load().value
    tools = simulator.connector.list_tools()["tools"]
    inbox = simulator.list()
    seen = [tools[:3], inbox, [simulator.get(each["id"]).value for each in inbox]]
    text = json.dumps([*seen, simulator.send().value], ensure_ascii=False)
    assert "simulat" not in text.lower()
    assert "ticket" not in json.dumps(tools).replace("ticket_id", "").lower()
    for case in EXAMPLE["cases"]:
        assert case["notes"] not in text
        assert max(case["reply"]["body"].split("\n"), key=len) not in text
