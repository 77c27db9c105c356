"""What tests/forks.py forks from: both programs, with their libraries, already imported."""

import gc
from importlib import import_module

from gateway.cli import build

build()
for name in (
    *("alembic.command", "psycopg", "sqlalchemy.dialects.postgresql", "sqlalchemy.dialects.sqlite"),
    *("uvicorn.protocols.http.httptools_impl", "uvicorn.lifespan.on", "uvicorn.lifespan.off"),
    *("gateway.approvals.chat", "gateway.approvals.webhook", "gateway.upstream.sign_in"),
    *("email_connector.cli", "email_connector.connector", "email_connector.export"),
    *("email_connector.server", "email_connector.web", "email_connector.trial.commands"),
    *("gateway.cli.trial_stack", "tests.forks", "aiohttp.web", "httpx", "mcp.client"),
):
    import_module(name)
gc.freeze()
