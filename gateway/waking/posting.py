"""One wake-up's POST, signed as Standard Webhooks (standardwebhooks.com) says."""

import asyncio
import base64
import hmac
import json
import socket
import time
from datetime import UTC, datetime
from typing import NamedTuple

import aiohttp
from aiohttp.abc import ResolveResult
from yarl import URL

from gateway.identity.agents import ThreadKey
from gateway.identity.wake_addresses import SECRET_PREFIX, WakeAddress
from gateway.upstream.requests import proxy_for
from gateway.waking.destinations import host_problem

ANSWER_SECONDS = 15


class Failure(NamedTuple):
    problem: str
    """It completes "The receiver …". A lead reads it, so it holds nothing of the answer."""
    detail: str = ""
    """For the log."""
    retry_after: float = 0


def body_of(key: ThreadKey, bearer: str) -> bytes:
    expires_at = datetime.fromtimestamp(key.expires_at, UTC).isoformat(timespec="seconds")
    body = {
        "connector": key.connector,
        "message_id": key.message_id,
        "thread_id": key.thread_id or key.message_id,
        "key": bearer,
        "expires_at": expires_at,
    }
    return json.dumps(body, separators=(",", ":")).encode()


def signed_headers(secret: str, webhook_id: str, at: int, body: bytes) -> dict[str, str]:
    key = base64.b64decode(secret.removeprefix(SECRET_PREFIX))
    signature = hmac.digest(key, f"{webhook_id}.{at}.".encode() + body, "sha256")
    return {
        "Content-Type": "application/json",
        "User-Agent": "hap-gateway",
        "webhook-id": webhook_id,
        "webhook-timestamp": str(at),
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }


class _Barred(Exception):
    pass


class _CheckingResolver(aiohttp.ThreadedResolver):
    """The connection goes to an address that was checked, however often the name's changes."""

    def __init__(self, *, is_encrypted: bool) -> None:
        super().__init__()
        self._is_encrypted = is_encrypted

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await super().resolve(host, port, family)
        problems = [host_problem(each["host"], is_encrypted=self._is_encrypted) for each in found]
        if problems and all(problems):
            raise _Barred(problems[0])
        return [each for each, problem in zip(found, problems, strict=True) if not problem]


async def post(address: WakeAddress, webhook_id: str, body: bytes) -> Failure | None:
    """No redirect is followed, and the answer's body is never read."""
    headers = signed_headers(address.secret, webhook_id, int(time.time()), body)
    try:
        url = URL(address.url)
        resolver = _CheckingResolver(is_encrypted=url.scheme == "https")
        connector = aiohttp.TCPConnector(resolver=resolver, force_close=True)
        async with (
            asyncio.timeout(ANSWER_SECONDS),
            aiohttp.ClientSession(connector=connector) as session,
            session.post(
                url, data=body, headers=headers, allow_redirects=False, proxy=proxy_for(url)
            ) as answer,
        ):
            status, pause = answer.status, answer.headers.get("Retry-After", "")
    except _Barred as barred:
        return Failure(f"has a name whose address {barred}")
    except aiohttp.ClientConnectorCertificateError:
        return Failure("has a certificate that is not valid for it")
    except TimeoutError:
        return Failure(f"does not answer in {ANSWER_SECONDS} seconds")
    except (aiohttp.ClientError, OSError, ValueError) as error:
        return Failure("cannot be reached", type(error).__name__)
    if 200 <= status < 300:
        return None
    asked = float(pause) if pause.isascii() and pause.isdigit() else 0
    return Failure("does not accept them", f"status {status}", asked)
