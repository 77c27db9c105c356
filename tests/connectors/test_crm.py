"""HAP's own CRM connector, under the published profile, with only a manifest."""

import shutil
import sqlite3
from contextlib import closing

from tests.connectors.conftest import EXAMPLES, example_agent


def test_writes_go_through_with_their_tickets_until_the_bound(node_stack, customers_profile):
    stack = node_stack
    shutil.copy(customers_profile, stack.profiles)
    shutil.copy(EXAMPLES / "crm/crm.manifest.json", stack.profiles)
    stack.env["CRM_DATA_DIR"] = str(stack.folder / "crm")
    stack.start_gateway()
    agent = example_agent(stack, "crm/sales.mandate.json", bounds={"write_daily_max": 2})

    tools = agent.tools()
    assert "receipt_id" not in tools["crm__create_contact"]["inputSchema"]["properties"]
    assert not {"crm__export_crm", "crm__delete_contact"} & tools.keys()

    def refused(tool, **arguments):
        said = agent.call(f"crm__{tool}", **arguments).json
        assert said["status"] == "refused"
        return said["field"]

    assert refused("create_contact", name="Example Vendor", type="vendor") == "contact_type"
    assert refused("create_contact", name="Example Customer") == "type"
    assert refused("export_crm") == "export_access"

    lead = agent.call("crm__create_contact", name="Example Lead", type="lead", receipt_id="mine")
    deal = agent.call("crm__create_deal", contact_id=lead.json["id"], title="Pilot", value=99.5)
    assert refused("create_contact", name="One Too Many", type="lead") == "write_daily_max"
    assert [contact["name"] for contact in agent.call("crm__find_contacts").json] == [
        "Example Lead"
    ]

    tickets = [ticket["id"] for ticket in stack.json("tickets", "list")]
    assert tickets == [lead.hap["ticket_id"], deal.hap["ticket_id"]]
    with closing(sqlite3.connect(stack.folder / "crm/crm.db")) as crm:
        stored = crm.execute(
            "SELECT receipt_id FROM contacts UNION ALL SELECT receipt_id FROM deals"
        )
        assert [receipt for (receipt,) in stored] == tickets
