"""A company with many teams, and the time that it takes to find one customer's calls there."""

import time
from contextlib import closing
from statistics import median

from bench.throughput.targets import PLENTY, Target
from gateway.identity import teams
from gateway.identity.agents import agent_named
from tests.stack import Agent, Stack
from tests.web.console.browsers import Person

TEAMS, AGENTS_OF_A_TEAM = 50, 4
SEARCHES = 20


def company(name: str, stack: Stack) -> Target:
    """Each agent has a mandate of its team's, and has made one send. The first user is an admin."""
    stack.user("admin")
    agents: list[Agent] = []
    for number in range(TEAMS):
        lead, own = (
            stack.user(f"lead-{number}"),
            [stack.add_agent() for _ in range(AGENTS_OF_A_TEAM)],
        )
        with stack.database.write() as tx:
            team = teams.add_team(tx, f"team-{number}")
            teams.set_role(tx, team, lead, teams.Role.LEAD, None)
            for agent in own:
                teams.assign(tx, team, "agent", agent_named(tx, agent.name).id, None)
        for agent in own:
            terms = {"name": agent.name, "team": team.name, "bounds": {"send_daily_max": PLENTY}}
            stack.give(lead.name, [agent.name], **terms)
        agents += own
    (keys := stack.folder / "keys").mkdir()
    (keys / "scattered").write_text("".join(f"{agent.key}\n" for agent in agents))
    target = Target(name, stack.port, stack.start_gateway(fresh=True).pid, keys, stack)
    assert all(agent.send().status == "ok" for agent in agents)
    return target


def search_times(stack: Stack, user: str, addresses: list[str]) -> str:
    """In ms, from sending the form to the last byte of Activity's page. Each must find calls."""
    times = []
    with closing(Person(stack, user)) as person:
        for address in addresses:
            began = time.perf_counter()
            page = person.submit("/activity", address=address)
            times.append(1000 * (time.perf_counter() - began))
            assert '<a href="/activity/' in page.text and 'class="note' not in page.text, page.text
    return f"{median(times):.0f}, {max(times):.0f}"
