"""The error of a failed request to a model server, and the retry loop for all such requests."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import TypeVar

from mapae.values import Json, JsonObject

T = TypeVar("T")

FIRST_WAIT = 0.25
MAX_RETRY_AFTER = 60


class ModelHTTPError(Exception):
    """One request to a model server failed. Status 0 means that the connection failed."""

    def __init__(self, status: int, body: Json, retry_after: str = "") -> None:
        error = body.get("error") or body if isinstance(body, dict) else body
        if isinstance(error, dict):
            error = error.get("message") or error.get("detail") or error
        self.status = status
        self.text = " ".join(str(error)[:1000].split())
        self.retry_after = retry_after

    @classmethod
    def from_event(cls, event: JsonObject) -> "ModelHTTPError":
        """Build the error from an `error` event in a stream that began with status 200."""
        code = event["error"].get("code") if isinstance(event["error"], dict) else None
        return cls(code if isinstance(code, int) else 500, event)

    @property
    def retryable(self) -> bool:
        return self.status in (0, 408, 429) or self.status >= 500


async def with_retries(
    send: Callable[[], Awaitable[T]], retries: int, *, retry_connection_errors: bool = True
) -> T:
    """Call `send`, and repeat it with exponential backoff while its error is retryable."""
    for attempt in range(retries):
        try:
            return await send()
        except ModelHTTPError as error:
            retry_after = _parse_retry_after(error.retry_after)
            retryable = error.retryable if error.status else retry_connection_errors
            if not retryable or retry_after > MAX_RETRY_AFTER:
                raise
        await asyncio.sleep(max(FIRST_WAIT * 2.0**attempt * random.uniform(1, 1.5), retry_after))
    return await send()


def _parse_retry_after(header: str) -> float:
    """Return the seconds to wait. The header holds a number of seconds or a date."""
    with suppress(ValueError):
        return float(header)
    with suppress(ValueError):
        return parsedate_to_datetime(header).timestamp() - time.time()
    return 0
