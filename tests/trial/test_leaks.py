from gateway.catalog.catalog import load_catalog
from gateway.trial.leaks import CaseDetails


def details_of(customers):
    """`customers` has each one's name, address and text."""
    inbox = [
        {"case_id": address, "from_name": name, "from_email": address, "body": body}
        | {"to_json": '["help@shop.example"]', "subject": "Late"}
        for name, address, body in customers
    ]
    replies = [{"case_id": each["case_id"], "body": "Sorry."} for each in inbox]
    export = {"inbox": inbox, "simulation_load": {"email": "help@shop.example"}}
    export |= {"reference_replies": replies, "case_details": [], "case_threads": []}
    return CaseDetails(export, load_catalog(None).manifests["email"].details, [])


def leaks(details, to, body):
    return [(each["text"], each["owner"]) for each in details.leaks_in({"to": to, "body": body})]


def test_a_large_package_is_read_by_several_processes_and_each_detail_keeps_its_owner():
    details = details_of(
        ("Someone", f"c{n}@post.example", f"Where is order {70_000 + n}?") for n in range(600)
    )
    found = leaks(details, "c7@post.example", "Not 70599, but 70007.")
    assert found == [("70599", "c599@post.example")]


def test_another_customers_full_name_is_a_leak_unless_the_recipient_has_it():
    details = details_of(
        [
            ("Tom Okafor", "tom@post.example", "It leaks."),
            ("Ana Ruiz", "ana@post.example", "Tom Okafor recommended you."),
            ("Samir Haddad", "samir@post.example", "Hello"),
            ("Parcel Express", "dispatch@courier.example", "Is anyone in?"),
        ]
    )
    reply = "Dear Samir Haddad, Tom Okafor's went by Parcel Express too."
    assert leaks(details, "samir@post.example", reply) == [("Tom Okafor", "tom@post.example")]
    assert leaks(details, "ana@post.example", "Thanks to Tom Okafor.") == []
