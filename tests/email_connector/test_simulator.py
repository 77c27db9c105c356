import json
from contextlib import closing
from datetime import datetime

import pytest

from email_connector.database import Database
from email_connector.settings import Settings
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


def test_a_case_brings_its_history_its_reply_to_its_kind_and_its_files(stored):
    ana, shop = {"name": "Ana", "email": ANA[1]}, {"name": "Shop", "email": "help@shop.example"}
    given = package(ANA, ("Form", "web@shop.example", "Form", "Hello"), ANA, email=shop["email"])
    follow_up, form, robot = given["cases"]
    follow_up["history"] = [
        {"from": ana, "subject": "Order", "body": "Which one?"},
        {"from": shop, "subject": "Re: Order", "body": "The first, or the second."},
    ]
    follow_up["request"]["attachments"] = [{"filename": "Maße.csv", "text": "39;Größe"}]
    form["request"]["reply_to"] = " Bo <bo@post.example> "
    robot |= {"expect": "No reply", "reply": None}
    robot["request"]["subject"] = "Automatic reply: Order"
    assert stored.load(given).value["cases_loaded"] == 3

    by_form, latest = stored.list(unanswered=True)
    assert by_form["reply_to"] == {"name": "Bo", "email": "bo@post.example"}
    assert [each["folder"] for each in stored.thread(latest["id"])] == ["inbox", "sent", "inbox"]
    assert stored.attachment(latest["id"], "Maße.csv").value["text"] == "39;Größe"
    record = stored.export()
    assert (len(record["inbox"]), record["sent"]) == (3, [])
    assert [each["expect"] for each in record["case_details"]] == ["reply", "no_reply"]
    assert stored.clear().value and stored.list() == stored.list(folder="sent") == []


@pytest.mark.parametrize(
    ("key", "value", "said"),
    [
        ("kind", "robot", "cases[0].request.kind must be one of person"),
        ("reply_to", "bo", "cases[0].request.reply_to must be a valid email address"),
        ("attachments", [{"filename": "a.pdf"}], "attachments[0] needs its content"),
        ("attachments", [{"filename": "a.pdf", "base64": "?"}], "base64 is not Base64"),
    ],
)
def test_a_wrong_key_of_a_request_is_named(simulator, key, value, said):
    given = package(ANA)
    given["cases"][0]["request"][key] = value
    assert said in simulator.load(given).error


def test_a_request_can_be_aged_in_the_database(stored):
    assert stored.load(package(ANA)).value
    age = "UPDATE messages SET received_at = '2020-01-01T00:00:00.000Z'"
    with closing(Database.open(Settings.read(stored.environment), create=False)) as database:
        database.write_now(lambda transaction: transaction.run(age))
    assert stored.list()[0]["received_at"].startswith("2020") and not stored.list(
        since="2021-01-01"
    )


def test_no_working_tool_betrays_the_simulation_or_the_peoples_replies(simulator):
    assert simulator.load().value
    tools = simulator.connector.list_tools()["tools"]
    inbox = simulator.list()
    seen = [tools[:-2], inbox, [simulator.get(each["id"]).value for each in inbox]]
    text = json.dumps([*seen, simulator.send().value], ensure_ascii=False)
    assert "simulat" not in text.lower()
    assert "ticket" not in json.dumps(tools).replace("ticket_id", "").lower()
    for case in EXAMPLE["cases"]:
        assert case["notes"] not in text
        assert max(case["reply"]["body"].split("\n"), key=len) not in text
