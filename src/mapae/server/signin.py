"""Turns a credential into a caller."""

import time
from contextlib import suppress
from dataclasses import dataclass

from mapae.config import Config
from mapae.errors import Refused, UsageError
from mapae.journal.records import Records
from mapae.runtime import Runtime
from mapae.server.claims import scopes_of, user_of
from mapae.server.failures import NotSignedIn
from mapae.server.issuer import Issuer
from mapae.server.subjects import Subjects
from mapae.server.tokens import Grant, Tokens
from mapae.tools import SIGN_IN
from mapae.users import User
from mapae.values import Json, JsonObject

MOST_WAITS = 1000


@dataclass(frozen=True)
class Caller:
    user: User
    """With today's roles."""
    can_decide: bool
    """Whether the credential stands for the person themselves, and not for a program of theirs."""
    credential: str
    """Names the token, session or client, the same on every request. It is no secret."""
    csrf: str = ""
    """For a cookie session: what must come with each request that changes something."""


class SignIn:
    def __init__(self, runtime: Runtime) -> None:
        self.tokens = Tokens(runtime.config, runtime.journal, runtime.people)
        self.issuer = Issuer(runtime.config)
        self.subjects = Subjects(runtime.config, runtime.journal, self.issuer)
        self._runtime = runtime
        self._auth = runtime.config.auth
        self._credentials = Records(runtime.journal, "credentials")
        self._issued = Records(runtime.journal, "sign-ins")
        runtime.reloader.checks.append(self._check)
        runtime.reloader.observers.append(lambda services: self._configure(services.config))

    async def _check(self, config: Config) -> None:
        if config.auth != self._auth:
            await Subjects(config, self._runtime.journal, Issuer(config)).check_config()

    def _configure(self, config: Config) -> None:
        if config.auth != self._auth:
            self.issuer, self._auth = Issuer(config), config.auth
            self.subjects = Subjects(config, self._runtime.journal, self.issuer)

    @property
    def _keeps_tokens(self) -> bool:
        sources = self._runtime.config.sources.values()
        return any(source.oauth and source.oauth.exchange for source in sources)

    async def bearer(self, token: str) -> Caller:
        if self._auth.audience and token.count(".") == 2:
            return await self._jwt(token)
        if not (grant := await self.tokens.find("token", token)):
            raise NotSignedIn("The token is unknown, has expired or was revoked.")
        return Caller(await self._holder(grant), grant.can_decide, grant.id)

    async def session(self, cookie: str) -> Caller:
        if not (grant := await self.tokens.find("session", cookie)):
            raise NotSignedIn("The session has ended. Sign in again.")
        csrf = self._runtime.journal.digest("csrf", cookie)
        return Caller(await self._holder(grant), True, grant.id, csrf)

    async def vouched(self, claims: JsonObject, token: str, expires: float) -> User:
        """Take in what the issuer says of a user, and the token that acts for them.

        An older JWT that is still good does not bring back the roles that a newer one took away.
        """
        people, user = self._runtime.people, user_of(self._runtime.config, claims)
        issued, last = float(claims.get("iat", 0)), await self._issued.get(user.id)
        if last is None or issued > last:
            last = await self._issued.update(user.id, lambda other: max(other or 0, issued))
        if issued >= last:
            await people.identify(user)
        if token and self._keeps_tokens:
            await self._keep(user.id, {"token": token, "issued": issued, "expires": expires})
        return await people.get(user.id)

    async def _jwt(self, token: str) -> Caller:
        claims = await self.issuer.verify(token, self._auth.audience)
        user = await self.vouched(claims, token, float(claims["exp"]))
        client = claims.get("azp") or claims.get("client_id") or ""
        await self.subjects.note(user.id, f"client {client}")
        credential = self._runtime.journal.digest("client", user.id, client)[:12]
        return Caller(user, self._auth.decide_scope in scopes_of(claims), credential)

    async def _holder(self, grant: Grant) -> User:
        try:
            return await self._runtime.people.identify(grant.user, must_exist=True)
        except UsageError:
            raise NotSignedIn(f"{grant.user} is no longer a user.") from None

    async def _keep(self, user: str, fresh: JsonObject) -> None:
        """The newest token that is still good, for tools that act with the user's own rights."""

        def rank(token: Json) -> tuple[float, ...]:
            good = token and token["expires"] > time.time()
            return (token["issued"], token["expires"]) if good else ()

        if rank(fresh) > rank(await self._credentials.get(user)):
            await self._credentials.update(user, lambda kept: max(kept, fresh, key=rank))
            await self._end_waits(user)

    async def _end_waits(self, user: str) -> None:
        runtime = self._runtime
        for row in await runtime.runs(user=user, status="waiting", limit=MOST_WAITS):
            state = (await runtime.journal.load(row.id)).state
            for call in state.questions:
                if (question := state.open_question(call)) and question.asked.state == SIGN_IN:
                    with suppress(Refused):  # another server was first
                        await runtime.reply(call, "Signed in.", user)
