"""Fetches and caches OAuth access tokens, by client credentials or by exchanging a user's token."""

import asyncio
import logging
import re
import time
from collections import defaultdict
from typing import NamedTuple

import httpx2

from mapae import http
from mapae.config import Config
from mapae.config.sources import OAuthConfig
from mapae.journal.journal import Journal
from mapae.journal.kv_store import EncryptedKV
from mapae.tools import SIGN_IN, InputNeeded, ToolError, Unreachable
from mapae.users import User
from mapae.values import JsonObject

log = logging.getLogger("mapae.openapi")

_TOKEN_EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"
_JWT_BEARER = "urn:ietf:params:oauth:grant-type:jwt-bearer"
_ACCESS_TOKEN_TYPE = "urn:ietf:params:oauth:token-type:access_token"
_EXPIRY_MARGIN_SECONDS = 30
_SIGN_IN_ERRORS = ("invalid_grant", "invalid_token", "interaction_required")
_ABOUT_SETUP = re.compile(r"client|audience|scope|enabled|support|parameter|token.type", re.I)


class _CachedToken(NamedTuple):
    value: str
    expires: float


class OAuthTokens:
    """The access tokens for one service."""

    def __init__(
        self,
        source: str,
        settings: OAuthConfig,
        config: Config,
        journal: Journal | None = None,
        timeout: float = 10,
    ) -> None:
        self._source, self._settings, self._config = source, settings, config
        self._journal, self._timeout = journal, timeout
        self._cache: dict[str, _CachedToken] = {}
        """Keyed by the user's token that was exchanged, or by "" for client credentials."""
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def get(self, user: User, rejected: str = "") -> str:
        """Return a valid token other than `rejected`, which the service has just refused."""
        subject = await self._user_token(user) if self._settings.exchange else ""
        async with self._locks[subject and user.id]:
            token = self._cache.get(subject)
            if not token or token.value == rejected or token.expires <= time.time():
                token = await self._fetch(subject)
                self._cache = {k: t for k, t in self._cache.items() if t.expires > time.time()}
                self._cache[subject] = token
            return token.value

    async def _user_token(self, user: User) -> str:
        """Return the token that was saved at the user's last single sign-on."""
        saved = self._journal and await EncryptedKV(self._journal, "credentials").get(user.id)
        if not saved or saved["expires"] <= time.time():
            raise self._sign_in_needed()
        return str(saved["token"])

    def _sign_in_needed(self) -> InputNeeded:
        text = f"{self._source} is called in your name. Please sign in again, and this will go on."
        return InputNeeded(text, state=SIGN_IN)

    async def _fetch(self, subject: str) -> _CachedToken:
        from authlib.integrations.base_client import OAuthError

        try:
            # Shorter than the tool's timeout, so that a silent token server is a definite failure.
            async with asyncio.timeout(self._timeout):
                return await self._run_grant(subject)
        except (httpx2.TransportError, httpx2.DecodingError, TimeoutError) as failure:
            raise Unreachable(
                f"The token server did not answer ({type(failure).__name__})."
            ) from None
        except OAuthError as failure:
            error, description = str(failure.error), str(failure.description or "")
        except (httpx2.HTTPStatusError, ValueError, KeyError, TypeError):
            error, description = "not a token reply", ""
        reason = http.oauth_refusal(error, description, subject, self._settings.client_secret)
        if subject and self._is_about_user_token(error, description):
            log.warning("%s: the token server refused a user's token (%s).", self._source, reason)
            raise self._sign_in_needed()
        check = "`audience`" if error == "invalid_target" else "`oauth`"
        log.warning("%s: the token server refused (%s). Check %s.", self._source, reason, check)
        raise ToolError(f"No token was issued for {self._source}. An operator must fix this.")

    def _is_about_user_token(self, error: str, description: str) -> bool:
        """Return whether a new sign-in may help.

        RFC 8693 answers a bad user token with `invalid_request`. Keycloak also uses that code for
        mistakes in the client's setup, which only its description tells apart.
        """
        if error == "invalid_request" and self._settings.exchange is True:
            return not _ABOUT_SETUP.search(description)
        return error in _SIGN_IN_ERRORS

    async def _run_grant(self, subject: str) -> _CachedToken:
        from authlib.integrations.httpx_client import AsyncOAuth2Client

        settings = self._settings
        grant: JsonObject = {"grant_type": "client_credentials"}
        if settings.exchange == "on_behalf_of":
            grant = {
                "grant_type": _JWT_BEARER,
                "assertion": subject,
                "requested_token_use": "on_behalf_of",
            }
        elif subject:
            grant = {
                "grant_type": _TOKEN_EXCHANGE,
                "subject_token": subject,
                "subject_token_type": _ACCESS_TOKEN_TYPE,
            }
        # A new client for each grant, so that no token or cookie passes from one user to another.
        async with AsyncOAuth2Client(
            settings.client_id,
            settings.client_secret,
            "client_secret_basic" if settings.basic else "client_secret_post",
            scope=settings.scope or None,
            transport=http.transport(self._config),
            trust_env=False,
            timeout=None,
            event_hooks={"response": [_raise_if_retryable]},
        ) as client:
            client.register_compliance_hook("access_token_response", _drop_empty_error)
            token = await client.fetch_token(
                settings.token_url, audience=settings.audience or None, **grant
            )
        lifetime = float(token.get("expires_in", 60)) - _EXPIRY_MARGIN_SECONDS
        return _CachedToken(str(token["access_token"]), time.time() + lifetime)


def _drop_empty_error(response: httpx2.Response) -> httpx2.Response:
    """Authlib would treat a token that comes with `"error": null` as a refusal."""
    body = response.json() if response.is_success else None
    if isinstance(body, dict) and not body.pop("error", True):
        return httpx2.Response(response.status_code, json=body)
    return response


async def _raise_if_retryable(response: httpx2.Response) -> None:
    if response.status_code == 429 or response.is_server_error:
        raise Unreachable(f"The token server answered {response.status_code}.")
