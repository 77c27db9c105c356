import multiprocessing

from gateway.approvals.views import verdicts
from tests.approvals.racing import race


def test_of_approve_and_reject_at_once_one_wins_each_of_100_times(stack_on_each_database):
    stack, forks = stack_on_each_database, multiprocessing.get_context("forkserver")
    agent = stack.agent(commitment_mode="review")
    ids = [agent.send(body=str(number)).json["proposal_id"] for number in range(100)]
    user, start, results = stack.user(agent.owner), forks.Barrier(2), forks.Queue()
    for verdict in ("approve", "reject"):
        arguments = stack.settings, user, verdict, ids, start, results
        forks.Process(target=race, args=arguments, daemon=True).start()
    outcomes = dict(results.get(timeout=200) for _ in range(2))

    pairs = list(zip(outcomes["approve"], outcomes["reject"], strict=True))
    assert set(pairs) == {("won", "ALREADY_DECIDED"), ("ALREADY_DECIDED", "won")}
    approved = [yes == "won" for yes, _ in pairs]
    assert [agent.check(id).status for id in ids] == ["ok" if a else "rejected" for a in approved]
    assert sorted(int(m["body"]) for m in stack.sent()) == [n for n in range(100) if approved[n]]
    with stack.database.view() as tx:
        assert {len(verdicts(tx, id)) for id in ids} == {1}
