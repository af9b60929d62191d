"""Another service's public keys, and whether it signed a JWT.

PyJWT's own client blocks while it fetches, ignores `network`, and has no keys during an outage.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any

import httpx2
import jwt

from mapae.server.responses import NotAuthenticated, ServiceUnavailable
from mapae.values import JsonObject

RETRY_SECONDS = 10
"""How often a JWT that names an unknown key may cause the keys to be read again."""

UNREADABLE = (OSError, ValueError, KeyError, TypeError, AttributeError, jwt.PyJWTError)

Keys = list[tuple[str | None, Any]]
"""Each with its id, if it has one."""


class SigningKeys:
    def __init__(self, whose: str, read: Callable[[], Awaitable[Keys]], keep: float) -> None:
        """They are read again after `keep` seconds."""
        self._whose, self._read, self._keep = whose, read, keep
        self.known: Keys = []
        self._read_at = self._tried_at = float("-inf")
        self._reading = asyncio.Lock()

    async def verify(self, token: str, **expected: Any) -> JsonObject:
        """The claims of a JWT that is good now. `expected` is what `jwt.decode` checks."""
        try:
            for key in await self._named(jwt.get_unverified_header(token).get("kid")):
                try:
                    return jwt.decode(token, key, options={"require": ["exp"]}, **expected)
                except (jwt.InvalidSignatureError, jwt.InvalidKeyError, TypeError):
                    continue  # it may be by the next key, or by one of another kind
        except jwt.PyJWTError as error:
            raise NotAuthenticated(f"The JWT is not accepted: {error}.") from error
        raise NotAuthenticated(f"The JWT is not signed by any key of {self._whose}.")

    async def _named(self, kid: str | None) -> list[Any]:
        def matching() -> list[Any]:
            return [key for name, key in self.known if not kid or name in (kid, None)]

        stale = time.monotonic() - self._read_at > self._keep
        if not matching() or (stale and not self._reading.locked()):
            async with self._reading:
                await self._refresh()
        if not self.known:
            raise ServiceUnavailable(f"The keys of {self._whose} could not be read.")
        return matching()

    async def _refresh(self) -> None:
        """While they cannot be read, the last ones stay in use."""
        if time.monotonic() - self._tried_at < RETRY_SECONDS:
            return
        try:
            self.known = await self._read()
            self._read_at = time.monotonic()
        except (ServiceUnavailable, httpx2.HTTPError, *UNREADABLE) as error:
            logging.getLogger("mapae").error(
                "The keys of %s cannot be read: %s", self._whose, error
            )
        self._tried_at = time.monotonic()


def signing(jwks: list[JsonObject]) -> Keys:
    keys = jwt.PyJWKSet(jwks).keys
    return [(key.key_id, key.key) for key in keys if key.public_key_use in (None, "sig")]
