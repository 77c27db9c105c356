"""Access tokens for one connector, with exactly one refresh across calls and processes.

A refresh token works once, and presenting it again revokes the connection. So the claim to present
it is committed first, and is given back only if the server gave neither a new token nor a final no.
"""

import asyncio
import math
import time
from dataclasses import replace

from sqlalchemy.exc import SQLAlchemyError

from gateway.store.database import Database
from gateway.upstream import replies
from gateway.upstream.grants import Held, claim_refresh, finish_refresh, held_grant
from gateway.upstream.replies import NoAnswer, NotRun

CLAIM_SECONDS = 30.0
REREAD_SECONDS = 1.0  # how soon a sign-in or sign-out by a command takes effect
RETRY_SECONDS = 5.0
REFUSED_SECONDS = 60.0
_STORE_ATTEMPTS = 60


class Tokens:
    def __init__(self, database: Database, id: str) -> None:
        self._database = database
        self._id = id
        self._url = self._token = ""
        self._good_until = 0.0
        self._obtaining: asyncio.Task[None] | None = None
        self._refused, self._refused_until = "", 0.0
        self._renewing, self._renewed_at = False, -math.inf

    @property
    def renewing_at(self) -> float:
        """When a request last had to wait for a refresh, here or in another process."""
        return time.monotonic() if self._renewing else self._renewed_at

    def at_hand(self, url: str) -> str:
        return self._token if url == self._url else ""

    async def access_token(self, url: str, rejected: str | None = None) -> str:
        """A token for `url` other than `rejected`. Raises NoAnswer if there is none."""
        if time.monotonic() < self._good_until and self.at_hand(url) not in ("", rejected):
            return self._token
        while True:
            if self._obtaining is None or self._obtaining.done():
                self._obtaining = asyncio.create_task(self._obtain(url, rejected))
                self._obtaining.add_done_callback(lambda task: task.cancelled() or task.exception())
            await asyncio.shield(self._obtaining)
            if self.at_hand(url) not in ("", rejected):
                return self._token

    def refused(self, token: str) -> NoAnswer:
        """The connector refuses even a new token, so there is no point in another for a while."""
        self._refused, self._refused_until = token, time.monotonic() + REFUSED_SECONDS
        self._good_until = 0.0
        return self._sign_in("it refuses the gateway's access token")

    def close(self) -> None:
        if self._obtaining:
            self._obtaining.cancel()  # a refresh that has begun goes on in its thread

    async def _obtain(self, url: str, rejected: str | None) -> None:
        self._good_until = 0.0
        try:
            held = await self._usable(url, rejected)
        except SQLAlchemyError as error:
            detail = "its tokens cannot be read from the database"
            raise NoAnswer(NotRun(replies.UNREACHABLE, detail=detail)) from error
        finally:
            self._renewing, self._renewed_at = False, self.renewing_at
        self._url, self._token = url, held.grant.access_token
        left = held.grant.expires_at - held.now
        self._good_until = time.monotonic() + min(REREAD_SECONDS, left)

    async def _usable(self, url: str, rejected: str | None) -> Held:
        renewed = None
        while True:
            held = await self._database.read_async(lambda tx: held_grant(tx, self._id))
            if held is None:
                raise self._sign_in("the gateway is not signed in")
            grant = held.grant
            if grant.url != url:
                raise self._sign_in("its URL is not the one that the gateway signed in to")
            if held.ended:
                raise self._sign_in(held.ended)
            if grant.access_token == self._refused and time.monotonic() < self._refused_until:
                raise self._sign_in("it refuses the gateway's access token")
            valid = grant.access_token != rejected and held.now < grant.expires_at
            may_refresh = grant.refresh_token and held.refreshing_until is None and renewed is None
            if valid and (held.now < grant.refresh_at or not may_refresh):
                return held
            self._renewing = True
            if may_refresh:
                renewed = await asyncio.to_thread(self._refresh, held)
            elif renewed is False:
                detail = "its token endpoint cannot be reached, or gives no token just now"
                raise NoAnswer(NotRun(replies.UNREACHABLE, detail=detail))
            elif held.refreshing_until is None:
                raise self._sign_in("its access token is no longer valid")
            elif held.now > held.refreshing_until:
                raise self._sign_in("a refresh was cut off, and its token may be spent")
            else:
                await asyncio.sleep(0.05)

    def _refresh(self, held: Held) -> bool | None:
        """Whether the token endpoint took the token; None if another process has the claim.

        All in one thread, so that no cancelled call can part a new token from its being stored.
        """
        from gateway.upstream.refreshes import present_refresh_token  # Authlib is slow to import

        with self._database.write() as tx:
            if not claim_refresh(tx, self._id, held.version, CLAIM_SECONDS):
                return None
            now = tx.now
        outcome = present_refresh_token(held.grant, now)
        unchanged = replace(held.grant, refresh_at=now + RETRY_SECONDS)
        for attempts_left in reversed(range(_STORE_ATTEMPTS)):
            try:
                with self._database.write() as tx:
                    finish_refresh(tx, self._id, held.version, outcome or unchanged)
                break
            except SQLAlchemyError:
                if not attempts_left:
                    raise
                time.sleep(1)
        return outcome is not None

    def _sign_in(self, cause: str) -> NoAnswer:
        detail = f"{cause}: sign in with `hap-gateway connector login {self._id}`"
        return NoAnswer(NotRun(replies.SIGN_IN, detail=detail))
