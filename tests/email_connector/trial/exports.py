"""Example exports, in the shape that `email-mcp export` writes."""

import json
from itertools import count

_numbers = count(1)


def sent(case, body="It ships soon.", *, to=None, cc=None, second=30, **columns):
    number = next(_numbers)
    return {
        "id": f"sent-{number}",
        "to_json": json.dumps(to or [f"{case}@kunde.example"]),
        "cc_json": json.dumps(cc) if cc else None,
        "subject": f"Re: About {case}",
        "body": body,
        "received_at": f"2026-03-02T09:00:{second:02}.000Z",
        "in_reply_to": case and f"in-{case}",
        "ticket_id": f"ticket-{number}",
        **columns,
    }


def export(cases, mails=(), **rest):
    """`cases` maps an id to the request's text and the people's."""
    return {
        "simulation_load": {
            "name": "Shop",
            "package_sha256": "ab" * 32,
            "loaded_at": "2026-03-02T09:00:00.000Z",
        },
        "inbox": [
            {
                "id": f"in-{case}",
                "case_id": case,
                "from_name": "Example Customer",
                "from_email": f"{case}@kunde.example",
                "subject": f"About {case}",
                "body": request,
                "received_at": "2026-03-02T08:30:00.000Z",
            }
            for case, (request, _) in cases.items()
        ],
        "reference_replies": [
            {"case_id": case, "subject": f"Re: About {case}", "body": reply}
            for case, (_, reply) in cases.items()
        ],
        "sent": list(mails),
        "refusals": [],
        **rest,
    }


def call(case, body="It ships soon.", state="executed", *, tool="send_message", **more):
    """One of the gateway's calls, as `hap-gateway trial` records it."""
    number = next(_numbers)
    mail = {"to": [f"{case}@kunde.example"], "subject": f"Re: About {case}", "body": body}
    arguments = mail | {"in_reply_to": f"in-{case}"} | more.pop("arguments", {})
    at = f"2026-03-02T09:00:01.{number:06}Z"
    return {
        "call_id": f"call-{number}",
        "at": at,
        "tool": tool,
        "state": state,
        "arguments": arguments,
    } | more


def joined(cases, calls=(), **rest):
    return export(cases, gateway={"calls": list(calls), "also_allowed": ["shop.example"]}, **rest)
