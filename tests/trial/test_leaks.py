from gateway.catalog.catalog import load_catalog
from gateway.trial.leaks import CaseDetails


def test_a_large_package_is_read_by_several_processes_and_each_detail_keeps_its_owner():
    inbox = [
        {
            "case_id": str(number),
            "from_name": "Someone",
            "from_email": f"c{number}@post.example",
            "to_json": '["help@shop.example"]',
            "subject": "Late",
            "body": f"Where is order {70_000 + number}?",
        }
        for number in range(600)
    ]
    export = {"inbox": inbox, "simulation_load": {"email": "help@shop.example"}}
    export |= {"reference_replies": [], "case_details": [], "case_threads": []}
    details = CaseDetails(export, load_catalog(None).manifests["email"].details, [])
    leaks = details.leaks_in({"to": ["c7@post.example"], "body": "Not 70599, but 70007."})
    assert [(each["text"], each["owner"]) for each in leaks] == [("70599", "c599@post.example")]
