"""A call on a terminal, with every argument in full."""

import json
from collections.abc import Sequence

from gateway.approvals.views import CallView, Verdict, timestamp
from gateway.cli.terminal import labelled
from gateway.hap.canonical import Json
from gateway.identity.agents import Status


def shown(seen: CallView, verdicts: Sequence[Verdict] = ()) -> str:
    call, request = seen.call, seen.call.request
    facts = [
        ("Proposal" if call.proposed_at else "Call", call.id),
        ("State", f"{call.state}{f' ({call.code})' if call.code else ''}"),
        ("Agent", f"{seen.agent.name}, at {timestamp(call.at)}"),
        ("Tool", call.tool),
        ("Mandate", seen.mandate and f"{seen.mandate.name}: {seen.mandate.terms.file.intent}"),
        ("Asked because", call.proposed_at and " ".join(seen.why)),
        ("The agent says", request.review_reason),
        ("Waits for", call.state == "pending" and " or ".join(u.name for u in seen.deciders)),
        ("Expires", call.state == "pending" and call.expires_at and timestamp(call.expires_at)),
        ("Outcome", call.state != "pending" and call.outcome.message),
        ("Ticket", call.ticket_id),
        ("Version", call.proposed_at and request.version),
        *(
            (
                "Decision",
                f"{v.verdict}, by {v.by or 'the service'} ({v.channel}), {timestamp(v.at)}",
            )
            for v in verdicts
        ),
    ]
    parts = [labelled(fact for fact in facts if fact[1]), arguments_shown(request.arguments)]
    if request.original is not None:
        parts += ["Before it was edited:", arguments_shown(request.original)]
    return "\n\n".join(parts)


def approved(seen: CallView) -> str:
    if seen.agent.status is Status.PAUSED:
        return f"Approved. It waits until {seen.agent.name}, which is paused, is resumed."
    return "Approved. It goes as soon as a gateway runs and its connector is up."


def arguments_shown(arguments: Json | None) -> str:
    if not arguments:
        return "(no arguments)" if arguments == {} else "(no arguments are kept)"
    return labelled(
        (f"  {name}", value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
        for name, value in arguments.items()
    )
