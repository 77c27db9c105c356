import re
from dataclasses import replace

from gateway.identity.agents import agent_named


def test_a_name_that_is_taken_is_refused_and_kept_in_the_field(office, admin):
    name = office.add_agent().name.upper()
    response = admin.submit("/agents", name=name)
    assert response.status_code == 422 and f'value="{name}"' in response.text


def test_a_new_key_ends_the_old_one_and_revoking_ends_both(office, admin):
    old = office.agent()
    with office.database.view() as tx:
        at = f"/agents/{agent_named(tx, old.name).id}"
    new = replace(old, key=re.search(r"hap_[\w-]{43}", admin.submit(f"{at}/key").text)[0])
    assert old.request("tools/list", {}).status_code == 401 and new.send().status == "ok"
    admin.submit(f"{at}/revoke")
    assert new.request("tools/list", {}).status_code == 401
    assert admin.submit(f"{at}/key").status_code == admin.submit(f"{at}/resume").status_code == 422
