"""HAP_RETENTION_DAYS, for the copy of a real mailbox."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.email_connector.files import PNG
from tests.email_connector.live.servers import COMPANY, Dovecot, letter
from tests.email_connector.test_erasing import (
    ANA,
    BO,
    HERS,
    REQUESTS,
    findings,
    ids_by_subject,
    worked_through,
)
from tests.processes import eventually
from tests.remains import holding

AT_ONCE = "0.000001"


def days_ago(days):
    return datetime.now(UTC) - timedelta(days)


@pytest.fixture
def expired(office, start):
    """Gives a mailbox whose text has expired, and which keeps from then on what it is given."""

    def restart(live, *texts):
        assert holding(live.environment, *texts)
        live.close()
        expiring = start(**live.environment, HAP_RETENTION_DAYS=AT_ONCE)
        eventually(lambda: not holding(live.environment, *texts))
        expiring.close()
        return start(**live.environment)

    return restart


@pytest.mark.parametrize("on_postgres", [False, True])
def test_old_text_goes_and_every_read_gives_what_it_gave(
    office, start, expired, request, on_postgres
):
    for name, address, subject, body in REQUESTS:
        mail = letter(name, address, subject, body)
        mail.add_attachment(PNG, "image", "png", filename="zebra.png")
        office.put(mail, at=days_ago(3))
    url = request.getfixturevalue("postgres_schema") if on_postgres else ""
    live = start(**office.settings, DATABASE_URL=url)
    ids = worked_through(live)
    reads = [
        lambda: live.list(unanswered=True),
        lambda: live.list(query="zebra is late", limit=3),
        lambda: [each["body"].strip() for each in live.thread(ids["zebra 1"])],
        lambda: live.get(ids["Tent"]).value,
        lambda: live.attachment(ids["Gift"], "zebra.png").pictures,
        lambda: live.subjects(folder="sent"),
    ]
    before = [read() for read in reads]
    for read, gave in zip(reads, before, strict=True):
        live = expired(live, *HERS, BO, "stove")
        assert read() == gave and gave
    assert findings(live) == []
    assert all(each["erased"]["cause"] == "retention" for each in live.export()["sent"])


def test_an_expired_thread_goes_on_as_any_other(office, start, expired):
    office.put(letter(subject="zebra", Message_ID="<a@mail.example>"), at=days_ago(9))
    office.put(letter("Bo", BO, "Tent", Message_ID="<b@mail.example>"), at=days_ago(8))
    office.put(letter("Cy", "cy@example.org", "Stove"), at=days_ago(7))
    live = start(**office.settings)
    ids, thread_id = ids_by_subject(live), live.list()[-1]["thread_id"]
    live = expired(live, "zebra", ANA)

    office.put(letter(subject="Again", In_Reply_To="<a@mail.example>"))
    office.put(letter("Eve", "eve@example.org", "Forged", In_Reply_To="<a@mail.example>"))
    office.put(
        letter("Jon", COMPANY, "Re: Tent", To=BO, In_Reply_To="<b@mail.example>"), Dovecot.SENT
    )
    threads = {each["subject"]: each["thread_id"] for each in live.list(limit=2)}
    assert threads["Again"] == thread_id != threads["Forged"]
    assert live.hand_over(ids["Stove"]).value
    assert "Where is it?" in office.smtp.messages[0].get_content()
    assert live.subjects(unanswered=True) == ["Forged", "Again", "zebra"]

    live = expired(live, "zebra", ANA)
    assert live.erase(ANA)["messages"] == 2
    assert live.subjects(unanswered=True) == ["Forged"]


def test_mail_within_the_period_keeps_its_text(office, start):
    office.put(letter(subject="zebra"), at=days_ago(8))
    office.put(letter(subject="giraffe"), at=days_ago(6))
    live = start(**office.settings)
    assert live.send(body="An okapi.").value and len(live.list()) == 2
    live.close()
    live = start(**office.settings, HAP_RETENTION_DAYS="7")
    eventually(lambda: not holding(live.environment, "zebra"))
    assert "email.db" in holding(live.environment, "giraffe") & holding(live.environment, "okapi")
