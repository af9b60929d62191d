"""The client for the company's OpenID Connect provider.

Two ids then do not prove two people, and a requester could approve their own request.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import httpx2
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from mapae import http
from mapae.config import Config
from mapae.errors import Refused
from mapae.runtime import Store
from mapae.server.auth.jwks import UNREADABLE, Keys, SigningKeys, signing
from mapae.server.responses import NotAuthenticated, ServiceUnavailable
from mapae.values import JsonObject

ALGORITHMS = [
    "EdDSA",
    *(kind + bits for kind in ("RS", "PS", "ES") for bits in ("256", "384", "512")),
]
CLOCK_SKEW_SECONDS = 5
KEEP_KEYS_SECONDS = 300


class OidcProvider:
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
                raise ServiceUnavailable(f"{url} names another issuer than `auth.issuer`.")
            self._described = described
        return self._described

    async def endpoint(self, name: str, setting: str = "") -> str:
        """One that Mapae calls itself has a `setting`, which alone may name another host."""
        if setting and (given := getattr(self._auth, setting)):
            return str(given)
        if not isinstance(found := (await self.description()).get(name), str):
            raise ServiceUnavailable(f"The single sign-on service states no {name}.")
        if setting and urlsplit(found.lower())[:2] != urlsplit(self._auth.issuer.lower())[:2]:
            raise ServiceUnavailable(
                f"The issuer's {name} is on another host. Set `auth.{setting}`."
            )
        return found

    async def ask(self, method: str, url: str, **options: Any) -> JsonObject:
        try:
            async with http.client(self._config, timeout=10) as client:
                response = await client.request(method, url, **options)
            if method == "POST" and response.status_code in (400, 401):
                raise NotAuthenticated(
                    f"The sign-on service refused: {response.json().get('error')}."
                )
            return dict(response.raise_for_status().json())
        except (httpx2.HTTPError, ValueError, TypeError) as error:
            cause = str(error).partition("\n")[0] or type(error).__name__
            raise ServiceUnavailable(
                f"The single sign-on service gave no answer: {cause}."
            ) from error

    async def _read_keys(self) -> Keys:
        if self._in_file:
            return self._key_file()
        return signing((await self.ask("GET", await self.endpoint("jwks_uri", "keys")))["keys"])

    def _key_file(self) -> Keys:
        text = self._config.path(self._auth.keys).read_text("utf-8-sig")
        if "-----BEGIN" in text:
            return [(None, load_pem_public_key(text.encode()))]
        return signing(json.loads(text)["keys"])


ADVICE = (
    "Set `auth.claims.user` to a claim that is the same in every application: `oid` on Entra ID, "
    "or one with the employee number."
)


class PairwiseSubjectCheck:
    def __init__(self, config: Config, store: Store, issuer: OidcProvider) -> None:
        self._config, self._issuer = config, issuer
        auth = config.auth
        several_applications = auth.audience and (auth.client_id or auth.decide_scope)
        self._at_risk = bool(several_applications) and auth.claims.user == "sub"
        self._applications = store.namespace("applications")
        """By user: the applications through which they have signed in."""

    async def check_config(self) -> None:
        if self._at_risk and await self._types() == ["pairwise"]:
            raise self._config.error(
                ("auth",),
                "the issuer gives each application another `sub` for the same person, so a "
                f"requester could approve their own request. {ADVICE}",
            )

    async def note(self, user: str, application: str) -> None:
        if self._at_risk and application not in (await self._applications.get(user) or ()):
            await self._applications.update(user, lambda kept: [*(kept or ()), application])

    async def check_distinct(self, user: str, others: Iterable[str]) -> None:
        """For issuers that offer both kinds of subject, or do not say which they use.

        Within one application, two ids are always two people.
        """
        if not self._at_risk or self._config.auth.public_subjects:
            return
        seen = await self._applications.items({user, *others})
        own = set(seen.pop(user, ()))
        unproven = [other for other, theirs in seen.items() if own and own.isdisjoint(theirs)]
        if unproven and await self._types() != ["public"]:
            raise Refused(
                f"You and {unproven[0]} signed in through different applications, and may be one "
                f"person under two ids. An administrator can settle this. {ADVICE} If `sub` is "
                "already the same everywhere, set `auth.public_subjects: true`."
            )

    async def _types(self) -> list[str]:
        """Empty if the issuer cannot be asked. With only `keys`, it is never contacted."""
        auth = self._config.auth
        if auth.client_id or not auth.keys:
            with suppress(ServiceUnavailable):
                described = await self._issuer.description()
                return list(described.get("subject_types_supported") or ["public"])
        return []
