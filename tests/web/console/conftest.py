import json
from contextlib import closing

import pytest

from gateway.catalog.catalog import SHIPPED
from tests.connectors.conftest import sign_in, with_hosted
from tests.connectors.hosted import Hosted
from tests.stack import Stack
from tests.web.console.browsers import Person, browser, pages_closed
from tests.web.console.scenes import MARKUP

__all__ = ["browser", "pages_closed"]


@pytest.fixture(scope="package")
def office(tmp_path_factory):
    """One stack for the tests that bring their own users and agents. It has both connectors."""
    with Hosted() as hosted, closing(Stack(tmp_path_factory.mktemp("office"))) as stack:
        sign_in(with_hosted(stack, hosted), hosted)
        stack.user("admin")
        package = json.loads((SHIPPED / "example.package.json").read_bytes())
        sender = {"name": "<b class=planted>", "email": "eve@example.com"}
        request = {"from": sender, "subject": MARKUP, "body": f"Customer {MARKUP}\u202e"}
        package["cases"].append(package["cases"][0] | {"id": "markup", "request": request})
        stack.hosted, stack.inbox = hosted, stack.start().load(package)
        yield stack


@pytest.fixture(scope="package")
def admin(office):
    return Person(office, "admin")
