"""A small approval service: the gateway's webhook on one side, a page for a person on the other.

    APPROVAL_SECRET=... python examples/approval_service.py [--port 8500]

It listens on loopback and keeps its questions in memory. A real one stores them, and knows who
its people are: whoever can open this one's page approves.
"""

import argparse
import html
import json
import os
import secrets
import sys
from dataclasses import dataclass
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.routing import Route


@dataclass
class Question:
    name: str
    args: dict[str, Any]
    decision: str = "pending"


def shown(value: Any) -> str:
    """An agent wrote this. It stays text, and what cannot be seen is spelled out."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return html.escape("".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text))


def form(id: str, question: Question, page: str) -> str:
    rows = (f"<dt>{shown(k)}<dd><pre>{shown(v)}</pre>" for k, v in question.args.items())
    return (
        f'<form method="post" action="{page}/{id}"><h2>{shown(question.name)}</h2>'
        f"<dl>{''.join(rows)}</dl>"
        '<button name="decision" value="approved">Approve</button> '
        '<button name="decision" value="declined">Decline</button></form>'
    )


def build(secret: str, page: str) -> Starlette:
    questions: dict[str, Question] = {}
    ids: dict[str, str] = {}

    def require_gateway(request: Request) -> None:
        given = request.headers.get("Authorization", "")
        if not secrets.compare_digest(given.encode(), f"Bearer {secret}".encode()):
            raise HTTPException(401)

    def named_in(request: Request) -> Question:
        if question := questions.get(request.path_params["id"]):
            return question
        raise HTTPException(404)

    async def ask(request: Request) -> Response:
        require_gateway(request)
        try:
            call = await request.json()
            question = Question(call["name"], dict(call["args"]))
        except (ValueError, KeyError, TypeError):
            raise HTTPException(400, 'Send {"name": TOOL, "args": {...}}.') from None
        # Random, so that no id means another question after a restart.
        id = secrets.token_urlsafe(12)
        id = ids.setdefault(request.headers.get("Idempotency-Key", id), id)
        questions.setdefault(id, question)
        return JSONResponse({"id": id}, 201)

    async def poll(request: Request) -> Response:
        require_gateway(request)
        return JSONResponse({"decision": named_in(request).decision})

    async def show(_: Request) -> Response:
        forms = [form(id, q, page) for id, q in questions.items() if q.decision == "pending"]
        head = '<!doctype html><html lang="en"><title>Approvals</title><h1>Approvals</h1>'
        style = "<style>pre { white-space: pre-wrap }</style>"
        return HTMLResponse(head + style + ("".join(forms) or "<p>Nothing waits."))

    async def decide(request: Request) -> Response:
        question, decision = named_in(request), (await request.form()).get("decision")
        if question.decision == "pending" and decision in ("approved", "declined"):
            question.decision = str(decision)
        return RedirectResponse(page, 303)

    return Starlette(
        routes=[
            Route("/approvals", ask, methods=["POST"]),
            Route("/approvals/{id}", poll),
            Route(page, show),
            Route(page + "/{id}", decide, methods=["POST"]),
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="A small approval service.")
    parser.add_argument("--port", type=int, default=8500)
    port = parser.parse_args().port
    if not (secret := os.environ.get("APPROVAL_SECRET")):
        sys.exit("Set APPROVAL_SECRET, to the same value as for the gateway.")
    page = f"/page-{secrets.token_urlsafe(16)}"
    print(f"For the gateway: APPROVAL_URL=http://127.0.0.1:{port}/approvals")
    print(f"For you: http://127.0.0.1:{port}{page}", flush=True)
    uvicorn.run(build(secret, page), host="127.0.0.1", port=port, log_level="warning")


if __name__ == "__main__":
    main()
