"""Several gateways on one Postgres."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from tests.conftest import free_port


def test_200_different_sends_at_once_over_three_replicas_deliver_exactly_25(
    new_stack, postgres_url
):
    stack = new_stack(postgres_url).start()
    ports = [stack.port, free_port(), free_port()]
    for port in ports[1:]:
        stack.start_gateway(port=port)
    agent = stack.agent(bounds={"send_daily_max": 25})
    through = [replace(agent, url=f"http://127.0.0.1:{port}/mcp") for port in ports]

    with ThreadPoolExecutor(200) as pool:
        results = list(pool.map(lambda n: through[n % 3].send(), range(200)))

    refusals = [result.json["code"] for result in results if result.status != "ok"]
    assert refusals == ["CUMULATIVE_LIMIT_EXCEEDED"] * 175
    assert len(stack.sent()) == 25
    counts = [t["cumulativeState"]["daily"]["count"] for t in stack.json("tickets", "list")]
    assert counts == list(range(1, 26))
