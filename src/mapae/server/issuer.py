"""The single sign-on service: its endpoints, its keys, and whether it signed a JWT."""

import json
from typing import Any
from urllib.parse import urlsplit

import httpx2
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from mapae import http
from mapae.config import Config
from mapae.server.failures import NotSignedIn, Unavailable
from mapae.server.keys import UNREADABLE, Keys, SigningKeys, signing
from mapae.values import JsonObject

ALGORITHMS = [
    "EdDSA",
    *(kind + bits for kind in ("RS", "PS", "ES") for bits in ("256", "384", "512")),
]
CLOCK_SKEW_SECONDS = 5
KEEP_KEYS_SECONDS = 300


class Issuer:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._auth = config.auth
        self._described: JsonObject = {}
        self._keys = SigningKeys("the single sign-on service", self._read_keys, KEEP_KEYS_SECONDS)
        self._in_file = bool(self._auth.keys) and "://" not in self._auth.keys
        if self._in_file:
            try:
                self._keys.known = self._key_file()
            except UNREADABLE as error:
                problem = f"it cannot be read as a JWKS or a PEM public key: {error}"
                raise config.error(("auth", "keys"), problem) from error

    async def verify(self, token: str, audience: str) -> JsonObject:
        """The claims of a JWT that the issuer signed, for this audience, and that is good now."""
        return await self._keys.verify(
            token,
            algorithms=ALGORITHMS,
            audience=audience,
            issuer=self._auth.issuer,
            leeway=CLOCK_SKEW_SECONDS,
        )

    async def description(self) -> JsonObject:
        if not self._described:
            url = f"{self._auth.issuer.rstrip('/')}/.well-known/openid-configuration"
            described = await self.ask("GET", url)
            if described.get("issuer") != self._auth.issuer:
                raise Unavailable(f"{url} names another issuer than `auth.issuer`.")
            self._described = described
        return self._described

    async def endpoint(self, name: str, setting: str = "") -> str:
        """One that Mapae calls itself has a `setting`, which alone may name another host."""
        if setting and (given := getattr(self._auth, setting)):
            return str(given)
        if not isinstance(found := (await self.description()).get(name), str):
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

    async def _read_keys(self) -> Keys:
        if self._in_file:
            return self._key_file()
        return signing((await self.ask("GET", await self.endpoint("jwks_uri", "keys")))["keys"])

    def _key_file(self) -> Keys:
        text = self._config.path(self._auth.keys).read_text("utf-8-sig")
        if "-----BEGIN" in text:
            return [(None, load_pem_public_key(text.encode()))]
        return signing(json.loads(text)["keys"])
