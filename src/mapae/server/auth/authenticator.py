"""Identifies the caller from an API token, a session cookie or a JWT."""

import time
from contextlib import suppress
from dataclasses import dataclass

from mapae.config import Config
from mapae.errors import Refused, UsageError
from mapae.runtime import Runtime
from mapae.server.auth.oidc import OidcProvider, PairwiseSubjectCheck
from mapae.server.auth.tokens import Grant, TokenStore
from mapae.server.responses import NotAuthenticated
from mapae.tools import SIGN_IN
from mapae.users import User, os_account
from mapae.values import Json, JsonObject

MAX_RESUMED_RUNS = 1000


@dataclass(frozen=True)
class Caller:
    user: User
    """The user, with their current roles."""
    can_decide: bool
    """Whether the credential is the person's own, as opposed to one given to a program."""
    credential: str
    """A stable, non-secret id of the token, session or OAuth client."""
    csrf: str = ""
    """For a cookie session, the CSRF token that each state-changing request must carry."""


class Authenticator:
    def __init__(self, runtime: Runtime) -> None:
        self.tokens = TokenStore(runtime.config, runtime.store)
        self.provider = OidcProvider(runtime.config)
        self.subjects = PairwiseSubjectCheck(runtime.config, runtime.store, self.provider)
        self._runtime = runtime
        self._auth = runtime.config.auth
        self._credentials = runtime.store.namespace("credentials")
        self._last_issued_at = runtime.store.namespace("sign-ins")
        runtime.before_reload(self._check_config)
        runtime.after_reload(self._configure)

    async def _check_config(self, config: Config) -> None:
        if config.auth != self._auth:
            await PairwiseSubjectCheck(
                config, self._runtime.store, OidcProvider(config)
            ).check_config()

    def _configure(self, config: Config) -> None:
        if config.auth != self._auth:
            self.provider, self._auth = OidcProvider(config), config.auth
            self.subjects = PairwiseSubjectCheck(config, self._runtime.store, self.provider)

    @property
    def _stores_access_tokens(self) -> bool:
        sources = self._runtime.config.sources.values()
        return any(source.oauth and source.oauth.exchange for source in sources)

    async def bearer(self, token: str) -> Caller:
        if self._auth.audience and token.count(".") == 2:
            return await self._from_jwt(token)
        if not (grant := await self.tokens.find("token", token)):
            raise NotAuthenticated("The token is unknown, has expired or was revoked.")
        return Caller(await self._user_for(grant), grant.can_decide, grant.id)

    async def session(self, cookie: str) -> Caller:
        if not (grant := await self.tokens.find("session", cookie)):
            raise NotAuthenticated("The session has ended. Sign in again.")
        csrf = self._runtime.store.digest("csrf", cookie)
        return Caller(await self._user_for(grant), True, grant.id, csrf)

    async def accept_claims(self, claims: JsonObject, token: str, expires: float) -> User:
        """Store a user's verified claims and access token, and return the user.

        Only the newest JWT sets the roles, so an older valid one cannot restore a removed role.
        """
        people, user = self._runtime.users, user_from_claims(self._runtime.config, claims)
        issued, last = float(claims.get("iat", 0)), await self._last_issued_at.get(user.id)
        if last is None or issued > last:
            last = await self._last_issued_at.update(user.id, lambda other: max(other or 0, issued))
        if issued >= last:
            await people.identify(user)
        if token and self._stores_access_tokens:
            await self._store_access_token(
                user.id, {"token": token, "issued": issued, "expires": expires}
            )
        return await people.get(user.id)

    async def _from_jwt(self, token: str) -> Caller:
        claims = await self.provider.verify_bearer(token)
        user = await self.accept_claims(claims, token, float(claims["exp"]))
        client = claims.get("azp") or claims.get("client_id") or ""
        await self.subjects.record_application(user.id, f"client {client}")
        credential = self._runtime.store.digest("client", user.id, client)[:12]
        return Caller(user, self._auth.decide_scope in _scopes(claims), credential)

    async def _user_for(self, grant: Grant) -> User:
        try:
            return await self._runtime.users.identify(grant.user, must_exist=True)
        except UsageError:
            raise NotAuthenticated(f"{grant.user} is no longer a user.") from None

    async def _store_access_token(self, user: str, fresh: JsonObject) -> None:
        """Store the newest unexpired access token, for tools that act with the user's rights."""

        def rank(token: Json) -> tuple[float, ...]:
            is_valid = token and token["expires"] > time.time()
            return (token["issued"], token["expires"]) if is_valid else ()

        if rank(fresh) > rank(await self._credentials.get(user)):
            await self._credentials.update(user, lambda stored: max(stored, fresh, key=rank))
            await self._resume_waiting_runs(user)

    async def _resume_waiting_runs(self, user: str) -> None:
        """Resume the user's runs that were waiting for them to sign in."""
        runtime = self._runtime
        for row in await runtime.runs(user=user, status="waiting", limit=MAX_RESUMED_RUNS):
            state = (await runtime.snapshot(row.id)).state
            for call in state.questions:
                if (question := state.open_question(call)) and question.asked.state == SIGN_IN:
                    with suppress(Refused):  # another server resumed it first
                        await runtime.reply(call, "Signed in.", user)


def user_from_claims(config: Config, claims: JsonObject) -> User:
    names = config.auth.claims
    subject, tenant = _claim(claims, names.user), _claim(claims, names.tenant)
    if not (subject and _is_valid_id(subject)):
        raise NotAuthenticated(f"The claim `{names.user}` is missing or is not a valid user id.")
    if not (tenant is None or _is_valid_id(tenant)):
        raise NotAuthenticated(f"The claim `{names.tenant}` is not a single valid tenant name.")
    values = {name: _claim(claims, claim) for name, claim in names.attributes.items()}
    manager = _claim(claims, names.manager)
    manager = str(manager) if _is_valid_id(manager) else ""
    return User(
        manager=config.auth.accounts.get(manager, manager),
        id=_user_id(config, str(subject)),
        roles=tuple(sorted(_strings(_claim(claims, names.roles)))),
        tenant="" if tenant is None else str(tenant),
        attributes={name: value for name, value in values.items() if type(value) in (str, int)},
    )


def _scopes(claims: JsonObject) -> list[str]:
    return [
        scope
        for text in _strings(claims.get("scope") or claims.get("scp"))
        for scope in text.split()
    ]


def _user_id(config: Config, subject: str) -> str:
    """Map a JWT subject to a user id.

    A subject never inherits a local user's runs and roles just by having the same name.
    """
    accounts = config.auth.accounts
    if subject in accounts:
        return accounts[subject]
    if subject in {*config.users, *accounts.values(), config.default_user, os_account()}:
        raise NotAuthenticated(
            f"{subject} is also the name of a local user. If they are the same person, an "
            "administrator must map them under `auth.accounts`."
        )
    return subject


def _claim(claims: JsonObject, name: str) -> Json:
    if name in claims:  # the name may be a URL that contains dots
        return claims[name]
    first, _, rest = name.partition(".")
    return _claim(claims[first], rest) if isinstance(claims.get(first), dict) else None


def _strings(value: Json) -> list[str]:
    return [item for item in (value if isinstance(value, list) else [value]) if type(item) is str]


def _is_valid_id(value: Json) -> bool:
    return type(value) in (str, int) and len(str(value)) <= 255 and str(value).isprintable()
