"""The write lock, and the time that comes with it."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
from sqlalchemy import text

from tests.processes import eventually


def test_a_writer_that_waited_for_the_lock_has_the_time_at_which_it_got_it(new_stack, postgres_url):
    database = new_stack(postgres_url).database
    blocked = (
        "SELECT date_part('epoch', clock_timestamp()) FROM pg_stat_activity"
        " WHERE datname = current_database() AND wait_event_type = 'Lock'"
    )

    def write():
        with database.write() as tx:
            return tx.now

    with psycopg.connect(postgres_url, autocommit=True) as onlooker, ThreadPoolExecutor() as pool:
        with database.write():
            second = pool.submit(write)
            [still_waiting_at] = eventually(lambda: onlooker.execute(blocked).fetchone())
        assert second.result() > still_waiting_at


def test_a_patient_view_may_stand_idle_and_the_next_writer_may_not(new_stack, postgres_url):
    database = new_stack(postgres_url).database
    limit = text("SHOW idle_in_transaction_session_timeout")
    with database.view(patient=True) as tx:
        assert tx.execute(limit).scalar() == "0"
    with database.write() as tx:
        assert tx.execute(limit).scalar() == "15s"
