"""Identifies the caller from an API token, a session cookie or a JWT."""

import time
from contextlib import suppress
from dataclasses import dataclass

from mapae.config import Config
from mapae.errors import Refused, UsageError
from mapae.journal.kv_store import EncryptedKV
from mapae.runtime import Runtime
from mapae.server.auth.oidc import OidcProvider, PairwiseSubjectCheck
from mapae.server.auth.tokens import Grant, TokenStore
from mapae.server.responses import NotAuthenticated
from mapae.tools import SIGN_IN
from mapae.users import User, os_account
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


class Authenticator:
    def __init__(self, runtime: Runtime) -> None:
        self.tokens = TokenStore(runtime.config, runtime.journal, runtime.people)
        self.issuer = OidcProvider(runtime.config)
        self.subjects = PairwiseSubjectCheck(runtime.config, runtime.journal, self.issuer)
        self._runtime = runtime
        self._auth = runtime.config.auth
        self._credentials = EncryptedKV(runtime.journal, "credentials")
        self._issued = EncryptedKV(runtime.journal, "sign-ins")
        runtime.reloader.checks.append(self._check)
        runtime.reloader.observers.append(lambda services: self._configure(services.config))

    async def _check(self, config: Config) -> None:
        if config.auth != self._auth:
            await PairwiseSubjectCheck(
                config, self._runtime.journal, OidcProvider(config)
            ).check_config()

    def _configure(self, config: Config) -> None:
        if config.auth != self._auth:
            self.issuer, self._auth = OidcProvider(config), config.auth
            self.subjects = PairwiseSubjectCheck(config, self._runtime.journal, self.issuer)

    @property
    def _keeps_tokens(self) -> bool:
        sources = self._runtime.config.sources.values()
        return any(source.oauth and source.oauth.exchange for source in sources)

    async def bearer(self, token: str) -> Caller:
        if self._auth.audience and token.count(".") == 2:
            return await self._jwt(token)
        if not (grant := await self.tokens.find("token", token)):
            raise NotAuthenticated("The token is unknown, has expired or was revoked.")
        return Caller(await self._holder(grant), grant.can_decide, grant.id)

    async def session(self, cookie: str) -> Caller:
        if not (grant := await self.tokens.find("session", cookie)):
            raise NotAuthenticated("The session has ended. Sign in again.")
        csrf = self._runtime.journal.digest("csrf", cookie)
        return Caller(await self._holder(grant), True, grant.id, csrf)

    async def vouched(self, claims: JsonObject, token: str, expires: float) -> User:
        """Take in what the issuer says of a user, and the token that acts for them.

        An older JWT that is still good does not bring back the roles that a newer one took away.
        """
        people, user = self._runtime.people, user_from_claims(self._runtime.config, claims)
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
        return Caller(user, self._auth.decide_scope in _scopes(claims), credential)

    async def _holder(self, grant: Grant) -> User:
        try:
            return await self._runtime.people.identify(grant.user, must_exist=True)
        except UsageError:
            raise NotAuthenticated(f"{grant.user} is no longer a user.") from None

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


def user_from_claims(config: Config, claims: JsonObject) -> User:
    names = config.auth.claims
    subject, tenant = _claim(claims, names.user), _claim(claims, names.tenant)
    if not (subject and _is_name(subject)):
        raise NotAuthenticated(f"The claim `{names.user}` does not name a user.")
    if not (tenant is None or _is_name(tenant)):
        raise NotAuthenticated(f"The claim `{names.tenant}` does not name one tenant.")
    values = {name: _claim(claims, claim) for name, claim in names.attributes.items()}
    return User(
        id=_account(config, str(subject)),
        roles=tuple(sorted(_texts(_claim(claims, names.roles)))),
        tenant="" if tenant is None else str(tenant),
        attributes={name: value for name, value in values.items() if type(value) in (str, int)},
    )


def _scopes(claims: JsonObject) -> list[str]:
    return [
        scope for text in _texts(claims.get("scope") or claims.get("scp")) for scope in text.split()
    ]


def _account(config: Config, subject: str) -> str:
    """A local user's runs and roles never pass to someone who only has the same name."""
    accounts = config.auth.accounts
    if subject in accounts:
        return accounts[subject]
    if subject in {*config.users, *accounts.values(), config.default_user, os_account()}:
        raise NotAuthenticated(
            f"{subject} is also the name of a local user. If they are one person, an "
            "administrator must say so under `auth.accounts`."
        )
    return subject


def _claim(claims: JsonObject, name: str) -> Json:
    if name in claims:  # a name may be a URL, with dots of its own
        return claims[name]
    first, _, rest = name.partition(".")
    return _claim(claims[first], rest) if isinstance(claims.get(first), dict) else None


def _texts(value: Json) -> list[str]:
    return [item for item in (value if isinstance(value, list) else [value]) if type(item) is str]


def _is_name(value: Json) -> bool:
    return type(value) in (str, int) and len(str(value)) <= 255 and str(value).isprintable()
