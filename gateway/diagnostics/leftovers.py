"""What a trial leaves behind, and a live mailbox should not keep."""

from collections.abc import Iterator, Sequence

from gateway.admin.going_live import allowed_changes, mandates_over, sends_mail
from gateway.catalog.catalog import SHIPPED, Catalog
from gateway.catalog.documents import read_document
from gateway.hap.canonical import Json
from gateway.hap.mandates import Mode
from gateway.hap.scope import items
from gateway.identity.agents import Agent, Status, all_agents, has_key
from gateway.mandates.signed import Mandate
from gateway.store.database import Transaction
from gateway.store.tables.base import events

EXAMPLE_AGENT, EXAMPLE_LOADER = "helpdesk", "setup"
"""The agents that `--example` makes."""
_EXAMPLE_MANDATES = SHIPPED / "desk.mandate.json", SHIPPED / "example.mandate.json"
_MADE_UP = ("example", "test", "invalid", "example.com", "example.net", "example.org")
"""The domains that RFC 2606 keeps for tests and examples."""


def leftovers(tx: Transaction, catalog: Catalog, connector: str) -> Iterator[str]:
    """Each with the way to clear it away."""
    over = mandates_over(tx, catalog, connector)
    for mandate in over:
        for doubt in _doubts(mandate, catalog, connector):
            yield f"The mandate {mandate.name} ({mandate.id}) {doubt}"
    agent = _example_agent(tx)
    if agent and any(agent.id in mandate.parties.agents for mandate in over):
        yield (
            f"The agent {agent.name} still has the key that `--example` printed, which may be in "
            f"a log. Replace it with `hap-gateway agent key {agent.name}`."
        )


def _doubts(mandate: Mandate, catalog: Catalog, connector: str) -> Iterator[str]:
    file, sends = mandate.terms.file, sends_mail(mandate, catalog, connector)
    if any(rule.is_setup for rule in allowed_changes(mandate, catalog, connector)):
        way_out = "Apply it again with setup_daily_max 0." if sends else "Revoke it."
        yield f"allows the tools that load and clear test mail. {way_out}"
    if not sends:
        return
    if any(_has_terms_of(mandate, read_document(each)) for each in _EXAMPLE_MANDATES):
        yield "is the example's. Apply one that you have written, or revoke it."
    scope = [item for value in mandate.terms.scope.values() for item in items(value)]
    if made_up := _made_up([*scope, *file.rules.also_allowed, *file.rules.relays]):
        yield f"names {', '.join(made_up)}, where no real mail arrives. Name your own addresses."
    names_recipients = any(map(mandate.terms.scope.get, ("allowed_recipients", "allowed_domains")))
    if not (names_recipients or file.rules.reply_only or file.commitment_mode is Mode.REVIEW):
        yield "lets its agents write to anyone, with no review. Give it reply_only, or a scope."


def _has_terms_of(mandate: Mandate, example: Json) -> bool:
    file, bounds = mandate.terms.file, mandate.terms.bounds
    same_bounds = all(bounds.get(name) == value for name, value in example["bounds"].items())
    return same_bounds and (file.intent, list(file.agents)) == (
        example["intent"],
        example["agents"],
    )


def _made_up(destinations: Sequence[str]) -> list[str]:
    endings = tuple(f".{domain}" for domain in _MADE_UP)
    return [each for each in destinations if f".{each.rpartition('@')[2]}".endswith(endings)]


def _example_agent(tx: Transaction) -> Agent | None:
    """If it was made together with the loader, and has only ever had one key."""
    agents = all_agents(tx)
    made_at = {agent.created_at for agent in agents if agent.name == EXAMPLE_LOADER}
    for agent in agents:
        is_example = agent.name == EXAMPLE_AGENT and agent.created_at in made_at
        if is_example and agent.status is not Status.REVOKED and has_key(tx, agent):
            its_keys = events.c.kind == "agent_key_issued", events.c.body.contains(agent.id)
            if len(tx.execute(events.select().where(*its_keys).limit(2)).all()) == 1:
                return agent
    return None
