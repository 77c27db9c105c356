"""A history written by the gate's own steps, under a clock that is set by hand.

No connector runs: each forwarded call ends as the caller says.
"""

import asyncio

from email_connector.tools import TOOLS
from gateway.admin.mandates import apply_mandate
from gateway.app import open_app
from gateway.approvals.decisions import Decider, reject
from gateway.authority.keys import open_storage
from gateway.catalog.catalog import LiveCatalog
from gateway.errors import Code
from gateway.gate.admission import Admission, ArrivingCall
from gateway.gate.arguments import read_arguments
from gateway.gate.outcomes import AttemptResult, record_attempts
from gateway.gate.resumption import take_up
from gateway.gate.snapshots import fingerprint
from gateway.gate.toolbox import Toolbox
from gateway.identity.agents import add_agent, authenticate, new_key
from gateway.identity.users import add_user
from gateway.mandates.drafts import parse_draft
from gateway.policy.snapshot import ParsedCall
from gateway.replay.report import replay
from gateway.settings import Settings
from gateway.store.calls import records
from gateway.store.calls.call import Call, Outcome, Request, State, with_state
from gateway.store.database import new_id
from gateway.upstream.listings import Listing, store_listing
from tests.stack import with_tables


class Past:
    def __init__(self, folder, now, *, database_url="", profiles=None, listing=None):
        self.now = now
        self.settings = Settings(data_dir=folder, database_url=database_url)
        self.database = open_storage(with_tables(self.settings), lambda: self.now)
        self.catalog = LiveCatalog(profiles)
        listing = listing or Listing("email", up=True, tools=tuple(TOOLS), mode="simulation")
        self.toolbox = Toolbox(self.catalog.current, {listing.id: listing})
        self._admit = Admission(self.settings)
        self._callers = {}
        with self.database.write() as tx:
            store_listing(tx.connection, listing)
            self.owner = add_user(tx, "olga")

    def give(self, document):
        with self.database.write() as tx:
            for name in (name for name in document["agents"] if name not in self._callers):
                self._callers[name] = authenticate(tx, new_key(tx, add_agent(tx, name)))
            apply_mandate(tx, parse_draft(document, self.catalog.current), self.owner)

    def calls(self, *made, fail=False, facts=None):
        """Each is (agent, tool, arguments). They share one commit, as in a busy gateway."""
        arrivals = [self._arrival(*each, facts) for each in made]
        with self.database.write() as tx:
            admitted = [each.call for each in self._admit(tx, arrivals)]
            running = [call for call in admitted if call.state is State.EXECUTING]
            for read in (call for call in running if call.kind == "read"):
                records.add(tx, with_state(read, State.EXECUTED, tx.now))
            record_attempts(tx, [_ending(c, fail) for c in running if c.kind == "change"])
        return admitted

    def approve(self, call_id):
        """Gives the state that the call ends in."""
        with self.database.write() as tx:
            records.save_transition(tx, records.find(tx, call_id), State.APPROVED, due_at=tx.now)
            if resumed := take_up(tx, call_id, State.APPROVED, self.toolbox, self.settings):
                record_attempts(tx, [_ending(resumed.call, False)])
            return records.find(tx, call_id).state

    def reject(self, call_id):
        with self.database.write() as tx:
            reject(tx, call_id, Decider(self.owner, "terminal"))

    def replay(self, document, **options):
        async def run():
            async with open_app(self.settings, self.database, self.catalog, serving=False) as app:
                return await replay(
                    app.database, app.tools, parse_draft(document, self.catalog.current), **options
                )

        return asyncio.run(run())

    def _arrival(self, agent, name, given, facts):
        caller, tool = self._callers[agent], self.toolbox.find(name)
        arguments = read_arguments(tool, given, 1000)
        request = Request(arguments.values, None, arguments.key)
        call = Call(new_id(), 0, caller.agent_id, name, tool.connector, tool.kind, request=request)
        mark = fingerprint(self.database.vault, caller.agent_id, tool, arguments)
        return ArrivingCall(call, caller, ParsedCall(tool, arguments), mark, facts)


def _ending(call, fail):
    if fail:
        return AttemptResult(
            call, State.FAILED, Code.CONNECTOR_REFUSED, Outcome(result={"isError": True})
        )
    return AttemptResult(call, State.EXECUTED, None, Outcome(result={"content": []}))
