"""The look-up of who holds a detail."""

from contextlib import closing

from gateway.policy.details import Role
from gateway.store import details
from gateway.store.quick_postgres import _POSTGRES
from gateway.store.statements import compiled
from tests.stack import Stack


def test_the_look_up_asks_for_every_role():
    assert list(details._ROLES) == sorted(Role)


def test_postgres_finds_one_of_a_hotlines_holders_without_reading_the_others(
    tmp_path, postgres_url
):
    everyone = [f"customer{number}@post.example" for number in range(20_000)]
    with closing(Stack(tmp_path, postgres_url)) as stack, stack.database.write() as tx:
        held = (details.Holding("n:hotline", 3, each, "ana@post.example") for each in everyone)
        details.store(tx, details.reading(tx.vault, "bot", "email", held, tx.now, 60))
        digests = details.detail_digests(tx.vault, "bot", ["n:hotline"])
        last = max(details.person_digest(tx.vault, each) for each in everyone)
        (question,) = details.questions(digests, [last], 8)
        assert [each.by for each in details.answers(tx, [question], 1).values()] == [{last}]

        lookup, run = question.lookup, tx.connection.exec_driver_sql
        sql = compiled(lookup.query, lookup.parameters, _POSTGRES, "$", "0").sql
        run("SET LOCAL plan_cache_mode = force_generic_plan; SET LOCAL enable_seqscan = off")
        run(f"PREPARE look_up AS {sql}")
        values = ", ".join(f"'{each}'" for each in question.values)
        (plan,) = run(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) EXECUTE look_up({values})").scalar()
    assert plan["Plan"]["Shared Hit Blocks"] + plan["Plan"]["Shared Read Blocks"] < 40
