"""The first page: what waits, or else what to set up, or else what has happened."""

from starlette.responses import Response

from gateway.identity.agents import Status, all_agents
from gateway.store.transactions import Transaction
from gateway.web.console.queues import queue_of
from gateway.web.console.routing import Pages
from gateway.web.console.sight import mandates_naming
from gateway.web.console.visits import Visit

pages = Pages()


@pages.get("/")
async def home(visit: Visit) -> Response:
    def first(tx: Transaction) -> str:
        if queue_of(tx, visit.user).ids:
            return "/approvals"
        if visit.user.admin and all(agent.status is Status.REVOKED for agent in all_agents(tx)):
            return "/agents"
        return "/activity" if mandates_naming(tx, visit.user) else "/mandates"

    return visit.redirect(await visit.gate.database.read_async(first))
