"""The client for the company's OpenID Connect provider: discovery, sign-in and JWT checks."""

import json
import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple
from urllib.parse import urlsplit

import httpx2
from authlib.integrations.base_client import OAuthError
from authlib.integrations.httpx_client import AsyncOAuth2Client
from authlib.oidc.core import CodeIDToken
from joserfc.errors import JoseError
from joserfc.jwk import Key

from mapae import http
from mapae.config import Config
from mapae.errors import Refused
from mapae.runtime import Store
from mapae.server.auth.jwks import PARSE_ERRORS, JwtVerifier, parse_jwks, parse_pem
from mapae.server.responses import NotAuthenticated, ServiceUnavailable
from mapae.values import JsonObject

ALGORITHMS = [
    *(kind + bits for kind in ("RS", "PS", "ES") for bits in ("256", "384", "512")),
    *("EdDSA", "Ed25519", "Ed448"),
]
"""Public-key algorithms only: with a shared secret, the verifier could also sign."""
CLOCK_SKEW_SECONDS = 5
KEY_CACHE_SECONDS = 300
TIMEOUT_SECONDS = 10


class SignInResult(NamedTuple):
    claims: JsonObject
    """The verified claims of the ID token."""
    access_token: str
    expires: float
    """When the access token expires."""


class OidcProvider:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._auth = config.auth
        self._metadata: JsonObject = {}
        self._verifier = JwtVerifier(
            "the single sign-on service",
            self._fetch_keys,
            issuer=self._auth.issuer,
            algorithms=ALGORITHMS,
            clock_skew_seconds=CLOCK_SKEW_SECONDS,
            cache_seconds=KEY_CACHE_SECONDS,
        )
        self._has_key_file = bool(self._auth.keys) and "://" not in self._auth.keys
        if self._has_key_file:
            try:
                self._verifier.keys = self._read_key_file()
            except (OSError, *PARSE_ERRORS) as error:
                problem = f"it cannot be read as a JWKS or a PEM public key: {error}"
                raise config.error(("auth", "keys"), problem) from error

    async def verify_bearer(self, token: str) -> JsonObject:
        """Verify a JWT that was issued for `auth.audience`, and return its claims."""
        return (await self._verifier.verify(token, self._auth.audience)).claims

    async def authorization_url(
        self, redirect_uri: str, *, state: str, nonce: str, code_verifier: str
    ) -> str:
        """Return the URL that starts the authorization code flow with PKCE."""
        endpoint = await self._endpoint("authorization_endpoint")
        scopes = list(dict.fromkeys(["openid", *self._auth.scopes]))
        async with self._oauth_client(redirect_uri) as client:
            url, _ = client.create_authorization_url(
                endpoint, state, code_verifier, nonce=nonce, scope=scopes
            )
        return url

    async def exchange_code(
        self, redirect_uri: str, code: str, *, nonce: str, code_verifier: str
    ) -> SignInResult:
        """Exchange an authorization code for tokens, and verify the ID token."""
        endpoint, client_id = (
            await self._endpoint("token_endpoint", "token_url"),
            self._auth.client_id,
        )
        with _provider_errors(code, self._auth.client_secret):
            async with self._oauth_client(redirect_uri) as client:
                tokens = await client.fetch_token(
                    endpoint,
                    grant_type="authorization_code",
                    code=code,
                    code_verifier=code_verifier,
                )
            lifetime = float(tokens.get("expires_in") or 0)
        id_token = await self._verifier.verify(str(tokens.get("id_token")), client_id)
        expected = {"nonce": nonce, "client_id": client_id}
        try:
            CodeIDToken(id_token.claims, id_token.header, params=expected).validate(
                leeway=CLOCK_SKEW_SECONDS
            )
        except JoseError as error:
            raise NotAuthenticated(f"The ID token is not valid: {error.description}.") from error
        expires = time.time() + lifetime if lifetime else float(id_token.claims["exp"])
        return SignInResult(id_token.claims, tokens.get("access_token", ""), expires)

    async def metadata(self) -> JsonObject:
        """Return the provider's discovery document, which is fetched once."""
        if not self._metadata:
            url = f"{self._auth.issuer.rstrip('/')}/.well-known/openid-configuration"
            metadata = await self._get_json(url)
            if metadata.get("issuer") != self._auth.issuer:
                raise ServiceUnavailable(f"The issuer at {url} does not match `auth.issuer`.")
            self._metadata = metadata
        return self._metadata

    async def _endpoint(self, name: str, setting: str = "") -> str:
        """Return an endpoint from the config key `auth.<setting>`, or else from discovery.

        Endpoints that Mapae itself calls have a setting. Only the setting may name another host
        than the issuer's, so a discovery document cannot send the server elsewhere.
        """
        if setting and (configured := getattr(self._auth, setting)):
            return str(configured)
        if not isinstance(found := (await self.metadata()).get(name), str):
            raise ServiceUnavailable(f"The single sign-on service does not publish a {name}.")
        if setting and urlsplit(found.lower())[:2] != urlsplit(self._auth.issuer.lower())[:2]:
            raise ServiceUnavailable(
                f"The issuer's {name} is on another host. Set `auth.{setting}`."
            )
        return found

    def _oauth_client(self, redirect_uri: str) -> AsyncOAuth2Client:
        """Return a new client. Authlib keeps tokens on it, so sign-ins must not share one."""
        return AsyncOAuth2Client(
            self._auth.client_id,
            self._auth.client_secret or None,
            redirect_uri=redirect_uri,
            code_challenge_method="S256",
            transport=http.transport(self._config),
            trust_env=False,
            timeout=TIMEOUT_SECONDS,
        )

    async def _get_json(self, url: str) -> JsonObject:
        with _provider_errors():
            async with http.client(self._config, timeout=TIMEOUT_SECONDS) as client:
                return dict((await client.get(url)).raise_for_status().json())

    async def _fetch_keys(self) -> list[Key]:
        if self._has_key_file:
            return self._read_key_file()
        return parse_jwks((await self._get_json(await self._endpoint("jwks_uri", "keys")))["keys"])

    def _read_key_file(self) -> list[Key]:
        text = self._config.path(self._auth.keys).read_text("utf-8-sig")
        if "-----BEGIN" in text:
            return [parse_pem(text.encode())]
        return parse_jwks(json.loads(text)["keys"])


def sign_in_refused(error: object, description: object, *secrets: str) -> NotAuthenticated:
    """Log the provider's own reason, and return an error that shows it."""
    reason = http.oauth_refusal(error, description, *secrets)
    message = f"The single sign-on service refused: {reason}."
    logging.getLogger("mapae").warning("%s", message)
    return NotAuthenticated(message)


@contextmanager
def _provider_errors(*secrets: str) -> Iterator[None]:
    try:
        yield
    except OAuthError as error:
        raise sign_in_refused(error.error, error.description, *secrets) from error
    except (httpx2.HTTPError, ValueError, TypeError) as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise ServiceUnavailable(
            f"The request to the single sign-on service failed: {cause}."
        ) from error


_SUBJECT_ADVICE = (
    "Set `auth.claims.user` to a claim that is the same in every application: `oid` on Entra ID, "
    "or one with the employee number."
)


class PairwiseSubjectCheck:
    """Stops one person from counting as two when the provider uses pairwise subjects.

    Such a provider gives a person a different `sub` in each application. A requester could then
    approve their own request by signing in through another application.
    """

    def __init__(self, config: Config, store: Store, provider: OidcProvider) -> None:
        self._config, self._provider = config, provider
        auth = config.auth
        several_applications = auth.audience and (auth.client_id or auth.decide_scope)
        self._at_risk = bool(several_applications) and auth.claims.user == "sub"
        self._applications = store.namespace("applications")
        """The applications through which each user has signed in."""

    async def check_config(self) -> None:
        """Refuse a config that identifies users by `sub` if all subjects are pairwise."""
        if self._at_risk and await self._subject_types() == ["pairwise"]:
            raise self._config.error(
                ("auth",),
                "the issuer gives each application another `sub` for the same person, so a "
                f"requester could approve their own request. {_SUBJECT_ADVICE}",
            )

    async def record_application(self, user: str, application: str) -> None:
        if self._at_risk and application not in (await self._applications.get(user) or ()):
            await self._applications.update(user, lambda stored: [*(stored or ()), application])

    async def check_distinct(self, user: str, others: Iterable[str]) -> None:
        """Refuse a user who cannot be shown to be a different person from each of `others`.

        This matters if the provider offers both subject types, or cannot be reached. Two ids that
        have used the same application are always two people.
        """
        if not self._at_risk or self._config.auth.public_subjects:
            return
        seen = await self._applications.items({user, *others})
        own = set(seen.pop(user, ()))
        unproven = [other for other, theirs in seen.items() if own and own.isdisjoint(theirs)]
        if unproven and await self._subject_types() != ["public"]:
            raise Refused(
                f"You and {unproven[0]} signed in through different applications, and may be one "
                f"person under two ids. An administrator can fix this. {_SUBJECT_ADVICE} "
                "If `sub` is already the same everywhere, set `auth.public_subjects: true`."
            )

    async def _subject_types(self) -> list[str]:
        """Return the provider's subject types, or an empty list if they are unknown.

        A provider that is configured only through `auth.keys` is never contacted.
        """
        auth = self._config.auth
        if auth.client_id or not auth.keys:
            with suppress(ServiceUnavailable):
                metadata = await self._provider.metadata()
                return list(metadata.get("subject_types_supported") or ["public"])
        return []
