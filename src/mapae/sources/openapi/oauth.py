"""Tokens from an OAuth server: Mapae's own, or the requester's by exchange."""

import asyncio
import logging
import time
from collections import defaultdict
from urllib.parse import quote_plus

import httpx2

from mapae.config.sources import OAuth
from mapae.journal.journal import Journal
from mapae.journal.records import Records
from mapae.tools import SIGN_IN, InputNeeded, ToolError, Unreachable
from mapae.users import User

log = logging.getLogger("mapae.openapi")

_EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"
_ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"
_MARGIN_SECONDS = 30


class OAuthTokens:
    def __init__(self, source: str, settings: OAuth, journal: Journal | None) -> None:
        self._source, self._settings, self._journal = source, settings, journal
        self._kept: dict[str, tuple[str, float]] = {}
        """By the token that was exchanged, or "" for Mapae's own: a token and when it ends."""
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def get(self, client: httpx2.AsyncClient, user: User, refused: str = "") -> str:
        """`refused` is a token that the service has just turned down."""
        subject = await self._signed_in(user) if self._settings.exchange else ""
        async with self._turns[subject and user.id]:
            token, until = self._kept.get(subject, ("", 0))
            if token == refused or until <= time.time():
                token, until = await self._ask(client, subject)
                self._kept = {
                    key: kept for key, kept in self._kept.items() if kept[1] > time.time()
                }
                self._kept[subject] = token, until
            return token

    async def _signed_in(self, user: User) -> str:
        saved = self._journal and await Records(self._journal, "credentials").get(user.id)
        if not saved or saved["expires"] <= time.time():
            raise self._sign_in()
        return str(saved["token"])

    def _sign_in(self) -> InputNeeded:
        text = f"{self._source} is called in your name. Please sign in again, and this will go on."
        return InputNeeded(text, state=SIGN_IN)

    async def _ask(self, client: httpx2.AsyncClient, subject: str) -> tuple[str, float]:
        settings = self._settings
        form = {"grant_type": "client_credentials"}
        if subject:
            form = {"grant_type": _EXCHANGE, "subject_token": subject}
            form["subject_token_type"] = _ACCESS_TOKEN
        form |= {key: value for key in ("audience", "scope") if (value := getattr(settings, key))}
        if not settings.basic:
            form |= {"client_id": settings.client_id, "client_secret": settings.client_secret}
        request = httpx2.Request("POST", settings.token_url, data=form)
        basic = quote_plus(settings.client_id), quote_plus(settings.client_secret)
        try:
            # Within the tool's own time, so that a silent token server is a definite failure.
            async with asyncio.timeout(client.timeout.connect):
                response = await client.send(request, auth=basic if settings.basic else None)
            if response.status_code == 429 or response.is_server_error:
                raise Unreachable(f"The token server answered {response.status_code}.")
            reply = response.json()
            if response.is_success:
                seconds = float(reply.get("expires_in", 60))
                return str(reply["access_token"]), time.time() + seconds - _MARGIN_SECONDS
            error = str(reply.get("error"))
        except (httpx2.HTTPError, TimeoutError) as failure:
            raise Unreachable(
                f"The token server did not answer ({type(failure).__name__})."
            ) from None
        except (ValueError, KeyError, TypeError, AttributeError):
            error = "not a token reply"
        if subject and error in ("invalid_grant", "invalid_token"):
            raise self._sign_in()
        check = "`audience`" if error == "invalid_target" else "`oauth`"
        log.warning("%s: the token server refused (%.80s). Check %s.", self._source, error, check)
        raise ToolError(f"No token was issued for {self._source}. An operator must fix this.")
