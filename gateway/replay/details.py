"""What `other_customers` would have found, where it was not in force with the same lists.

Nothing was remembered then. So the agents' reads are made again, when a change first needs them,
and go into a scratch database by the same steps as live reads.
"""

import json
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Any

from gateway.errors import Refusal
from gateway.gate import served
from gateway.gate.evidence import evidence_for, inquiry
from gateway.gate.served import Watch
from gateway.policy.customers import Evidence
from gateway.policy.reads import date_at
from gateway.policy.snapshot import ParsedCall
from gateway.policy.tools import Tool
from gateway.replay.look_ups import LateLookUps
from gateway.store import details
from gateway.store.calls.call import AnsweredMessage, State
from gateway.store.calls.timeline import RecordedCall
from gateway.store.database import Transaction
from gateway.store.engines import HEAD, scratch_database
from gateway.store.vault import Vault

NOTE = (
    "For other_customers, the period's reads are made again as they are today. That leaves out "
    "what is gone, what was read before the period, and what a list showed then and no longer does."
)


class PastReads:
    def __init__(
        self,
        vault: Vault,
        tools: Mapping[str, Tool],
        look_ups: LateLookUps,
        watch: Watch,
        seconds: float,
    ) -> None:
        self._tools = tools
        self._vault, self._look_ups, self._watch, self._seconds = vault, look_ups, watch, seconds
        self._unread: dict[tuple[str, Tool, str], float] = {}
        """When each was last made, by its agent, tool and arguments."""
        self._cleanup = ExitStack()

    def note(self, call: RecordedCall, tool: Tool) -> None:
        read, arguments = tool.rule.read, None
        if call.state == State.EXECUTED and served.gives_details(tool):
            is_served = call.kind == "read" or tool.rule.effect == "forward"
            arguments = call.request.arguments if is_served else None
        if arguments and (answers := tool.rule.answers):  # a hand-over's result quotes its message
            fetcher = self._tools.get(tool.manifest.exposed(answers.tool))
            if fetcher and answers.argument in arguments:
                asked = json.dumps({answers.id_argument: arguments[answers.argument]})
                self._unread[call.agent_id, fetcher, asked] = call.at
            return
        if arguments is None or (call.thread and read and read.messages and not read.id_argument):
            return  # a thread's key saw only a part of such a list
        # What was open then has been answered since.
        of_the_moment = (read.wait_argument, read.open_argument) if read else ()
        lasting = {name: value for name, value in arguments.items() if name not in of_the_moment}
        self._unread[call.agent_id, tool, json.dumps(lasting)] = call.at

    def evidence(
        self, agent_id: str, call: ParsedCall, message: AnsweredMessage | None, now: float
    ) -> Evidence:
        """Raises NotJudgeable while a read cannot be made again."""
        for (reader, tool, arguments), at in list(self._unread.items()):
            self._read_again(reader, tool, json.loads(arguments), at)
            del self._unread[reader, tool, arguments]
        while details.prune_some(self._scratch, now):
            pass
        return evidence_for(self._scratch, [inquiry(self._vault, agent_id, call, message)])[0]

    def close(self) -> None:
        self._cleanup.close()

    @cached_property
    def _scratch(self) -> Transaction:
        connection = self._cleanup.enter_context(scratch_database(HEAD))
        return Transaction(connection, self._vault, 0, 0, False, {})

    def _read_again(self, agent_id: str, tool: Tool, arguments: Any, at: float) -> None:
        items, whole = self._look_ups.items_of_read(tool, arguments, self._watch)
        path = (tool.rule.read and tool.rule.read.date_path) or ""
        then = [item for item in items if (date_at(item, path) or 0) <= at]
        assert tool.manifest.details
        with suppress(Refusal):  # too long, and so the rule would not have served it
            held = served.holdings(then, tool.manifest.details, self._watch, whole)
            read = details.reading(self._vault, agent_id, tool.connector, held, at, self._seconds)
            details.store(self._scratch, read)
