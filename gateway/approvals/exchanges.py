"""One bounded HTTP exchange with a service that the operator named."""

import asyncio
from collections.abc import Mapping

import httpx

MAX_ANSWER_BYTES = 64 * 1024
CONNECT_SECONDS = 5


class ExchangeFailed(Exception):
    """Its text completes "The service …", and holds no URL: that may be a secret."""


class Silence(ExchangeFailed):
    """The service has the request, and may still act on it."""


class Exchanges:
    def __init__(self, headers: Mapping[str, str] | None = None) -> None:
        self._client = httpx.AsyncClient(
            # An answer is read raw, since a compressed one has no bound.
            headers={"Accept-Encoding": "identity", **(headers or {})},
            timeout=httpx.Timeout(None, connect=CONNECT_SECONDS),
            # No idle connection: the service might close it under a request.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
            follow_redirects=False,
        )

    async def make(
        self,
        method: str,
        url: httpx.URL | str,
        seconds: float,
        body: object = None,
        headers: Mapping[str, str] | None = None,
    ) -> bytes:
        """The body of a 2xx answer that was complete in time."""
        answer = b""
        try:
            async with (
                asyncio.timeout(seconds),
                self._client.stream(method, url, json=body, headers=headers) as response,
            ):
                if not response.is_success:
                    raise ExchangeFailed(f"answered with the status {response.status_code}")
                async for chunk in response.aiter_raw():
                    if len(answer := answer + chunk) > MAX_ANSWER_BYTES:
                        raise ExchangeFailed(f"answered with over {MAX_ANSWER_BYTES} bytes")
        except TimeoutError:
            raise Silence(f"did not answer in {seconds:g} seconds") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise ExchangeFailed(f"cannot be reached ({type(error).__name__})") from None
        return answer


def back_off(first: float, failures: int) -> float:
    """The pause after so many failures in a row: it doubles, up to five minutes."""
    return max(first, min(first * 2.0 ** min(failures - 1, 30), 300))
