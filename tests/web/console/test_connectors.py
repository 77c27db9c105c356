"""The Connectors page, and the banners on every page."""

import json
from contextlib import closing

from sqlalchemy import update

from gateway.catalog.catalog import SHIPPED
from gateway.store.tables.base import state
from tests.connectors.conftest import with_hosted
from tests.connectors.hosted import Hosted
from tests.email_connector.live.servers import Dovecot, Office
from tests.processes import eventually
from tests.web.console.browsers import Person, words


def test_each_tool_is_listed_with_how_it_is_gated(admin):
    response = admin.get("/connectors")
    shown = words(response)
    assert "Simulated Up" in shown and "mail is real" not in shown and "not in force" not in shown
    assert "send_message Change The mandate Needs a ticket" in shown
    assert "send_email Change Always a person" in shown
    assert "get_received_email Read Denied" in shown
    assert "no agent gets them: create_api_key" in shown


def test_what_nobody_should_miss_is_on_every_page(new_stack):
    with closing(Dovecot()) as dovecot, closing(Office(dovecot)) as mail, Hosted() as hosted:
        stack = with_hosted(new_stack(**mail.settings), hosted)
        admin_name, member_name = stack.user("admin").name, stack.agent().owner
        manifest = json.loads((SHIPPED / "email.manifest.json").read_bytes())
        manifest["tools"]["get_message"]["pin"] = "sha256:" + "0" * 64
        profile = json.loads((SHIPPED / "email.profile.json").read_bytes()) | {"name": "Edited"}
        (stack.profiles / "email.manifest.json").write_text(json.dumps(manifest))
        (stack.profiles / "email.profile.json").write_text(json.dumps(profile))
        stack.start()
        (stack.profiles / "half.profile.json").write_text("{")
        with stack.database.write() as tx:
            tx.execute(update(state).values(held=True))

        admin, member = Person(stack, admin_name), Person(stack, member_name)
        eventually(lambda: "is broken" in admin.get("/activity").text)
        everyones = ["Live: mail is real", "Changes are held"]
        admins = ["edited after signing", "Sign in to the connector hosted", "agents: get_message"]
        assert all(text in words(admin.get("/mandates")) for text in everyones + admins)
        for_member = words(member.get("/approvals"))
        assert [text for text in everyones + admins if text in for_member] == everyones
        details = words(admin.get("/connectors"))
        for text in (
            "half.profile.json",
            "Raise the version",
            "connector login hosted",
            "Withheld",
        ):
            assert text in details
