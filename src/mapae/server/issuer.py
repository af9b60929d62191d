"""The single sign-on service: its endpoints, its keys, and whether it signed a JWT."""

import asyncio
import json
import logging
import time
from typing import Any
from urllib.parse import urlsplit

import httpx2
import jwt
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from mapae import http
from mapae.config import Config
from mapae.messages import JsonObject
from mapae.server.caller import NotSignedIn
from mapae.server.failures import Unavailable

ALGORITHMS = [*(family + bits for family in ("RS", "PS", "ES") for bits in ("256", "384", "512"))]
ALGORITHMS += ["EdDSA"]
CLOCK_SKEW_SECONDS = 5
KEEP_KEYS_SECONDS = 300
RETRY_KEYS_SECONDS = 10
"""How often a JWT that names an unknown key may cause the keys to be read again."""

Keys = list[tuple[str | None, Any]]


class Issuer:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._auth = config.auth
        self._described: JsonObject = {}
        self._keys: Keys = []
        self._read_at = self._tried_at = float("-inf")
        self._reading = asyncio.Lock()
        self._in_file = bool(self._auth.keys) and "://" not in self._auth.keys
        if self._in_file:
            try:
                self._keys = self._key_file()
            except (OSError, ValueError, TypeError, jwt.PyJWTError) as error:
                problem = f"it cannot be read as a JWKS or a PEM public key: {error}"
                raise config.error(("auth", "keys"), problem) from error

    async def verify(self, token: str, audience: str) -> JsonObject:
        """The claims of a JWT that the issuer signed, for this audience, and that is good now."""
        try:
            keys = await self._keys_named(jwt.get_unverified_header(token).get("kid"))
            for key in keys:
                try:
                    return self._decode(token, key, audience)
                except (jwt.InvalidSignatureError, jwt.InvalidKeyError, TypeError):
                    continue  # it may be by the next key, or by one of another kind
        except jwt.PyJWTError as error:
            raise NotSignedIn(f"The JWT is not accepted: {error}.") from error
        raise NotSignedIn("The JWT is not signed by any of the issuer's keys.")

    async def endpoint(self, name: str, setting: str = "") -> str:
        """One that Mapae calls itself has a `setting`, which alone may name another host."""
        if setting and (given := getattr(self._auth, setting)):
            return str(given)
        if not self._described:
            url = f"{self._auth.issuer.rstrip('/')}/.well-known/openid-configuration"
            described = await self.ask("GET", url)
            if described.get("issuer") != self._auth.issuer:
                raise Unavailable(f"{url} names another issuer than `auth.issuer`.")
            self._described = described
        if not isinstance(found := self._described.get(name), str):
            raise Unavailable(f"The single sign-on service states no {name}.")
        if setting and urlsplit(found.lower())[:2] != urlsplit(self._auth.issuer.lower())[:2]:
            raise Unavailable(f"The issuer's {name} is on another host. Set `auth.{setting}`.")
        return found

    async def ask(self, method: str, url: str, **options: Any) -> JsonObject:
        try:
            async with http.client(self._config, timeout=10) as client:
                response = await client.request(method, url, **options)
            if method == "POST" and response.status_code in (400, 401):
                raise NotSignedIn(f"The sign-on service refused: {response.json().get('error')}.")
            return dict(response.raise_for_status().json())
        except (httpx2.HTTPError, ValueError, TypeError) as error:
            cause = str(error).partition("\n")[0] or type(error).__name__
            raise Unavailable(f"The single sign-on service gave no answer: {cause}.") from error

    def _decode(self, token: str, key: Any, audience: str) -> JsonObject:
        return jwt.decode(
            token,
            key,
            ALGORITHMS,
            {"require": ["exp"]},
            audience=audience,
            issuer=self._auth.issuer,
            leeway=CLOCK_SKEW_SECONDS,
        )

    async def _keys_named(self, kid: str | None) -> list[Any]:
        def matching() -> list[Any]:
            return [key for name, key in self._keys if not kid or name in (kid, None)]

        stale = time.monotonic() - self._read_at > KEEP_KEYS_SECONDS
        if not matching() or (stale and not self._reading.locked()):
            async with self._reading:
                await self._read_keys()
        if not self._keys:
            raise Unavailable("The single sign-on service's keys could not be read.")
        return matching()

    async def _read_keys(self) -> None:
        """While they cannot be read, the last ones stay in use."""
        if time.monotonic() - self._tried_at < RETRY_KEYS_SECONDS:
            return
        try:
            if self._in_file:
                self._keys = self._key_file()
            else:
                url = await self.endpoint("jwks_uri", "keys")
                self._keys = _signing(jwt.PyJWKSet.from_dict(await self.ask("GET", url)))
            self._read_at = time.monotonic()
        except (Unavailable, OSError, ValueError, TypeError, jwt.PyJWTError) as error:
            logging.getLogger("mapae").error("The issuer's keys cannot be read: %s", error)
        self._tried_at = time.monotonic()

    def _key_file(self) -> Keys:
        text = self._config.path(self._auth.keys).read_text("utf-8-sig")
        if "-----BEGIN" in text:
            return [(None, load_pem_public_key(text.encode()))]
        return _signing(jwt.PyJWKSet.from_dict(dict(json.loads(text))))


def _signing(keys: jwt.PyJWKSet) -> Keys:
    return [(key.key_id, key.key) for key in keys.keys if key.public_key_use in (None, "sig")]
