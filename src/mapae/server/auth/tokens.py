"""Issues and revokes API tokens, sign-in links and sessions. Only their hashes are stored."""

import hashlib
import secrets
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal, NamedTuple, Self

from mapae.config import Config
from mapae.config.loader import load
from mapae.errors import NotFound
from mapae.journal.events import now
from mapae.runtime import Store
from mapae.users import User, os_account
from mapae.values import Frozen

Kind = Literal["token", "link", "session"]

LINK_LIFETIME = timedelta(hours=1)
DEFAULT_URL = "http://127.0.0.1:8080"


class SignInLink(NamedTuple):
    user: str
    url: str


class Grant(Frozen):
    """The stored record of a token, link or session."""

    id: str
    kind: Kind
    user: str
    can_decide: bool
    made: datetime
    expires: datetime
    name: str = ""
    reusable: bool = False
    """Whether a link works more than once. Only the demo issues such links."""


class TokenStore:
    def __init__(self, config: Config, store: Store) -> None:
        self._config = config
        self._store = store
        self._people = store.users
        self._records = store.namespace("tokens")
        self._server = store.namespace("server")

    @classmethod
    @asynccontextmanager
    async def open(cls, file: Path) -> AsyncIterator[Self]:
        """Open only the journal, so that an unreachable tool source cannot block a revocation."""
        config = load(file)
        async with Store.open(config) as store:
            yield cls(config, store)

    async def issue(
        self,
        kind: Kind,
        user: str,
        life: timedelta,
        *,
        can_decide: bool = False,
        name: str = "",
        reusable: bool = False,
    ) -> str:
        """Create a token, link code or session for a user, and return its secret."""
        person = await self._people.identify(user, must_exist=True)
        secret = f"mapae_{secrets.token_urlsafe(32)}"
        grant = Grant(
            id=_hash(secret)[:12],
            kind=kind,
            user=person.id,
            can_decide=can_decide or kind != "token",
            made=now(),
            expires=now() + life,
            name=name,
            reusable=reusable,
        )
        if kind != "session":
            await self._audit(f"{kind}_issued", grant)
        await self._records.put({_hash(secret): grant.model_dump(mode="json")})
        return secret

    async def link(
        self, user: str, url: str = "", life: timedelta = LINK_LIFETIME, *, reusable: bool = False
    ) -> str:
        """Create a sign-in link. `url` defaults to `server.url`, then the last server's."""
        url = url or self._config.server.url or await self._server.get("url") or DEFAULT_URL
        code = await self.issue("link", user, life, reusable=reusable)
        return f"{url}/sign-in/link?code={code}"

    async def first_link(self, url: str) -> SignInLink | None:
        """Store the server's URL. On the very first start, also return a sign-in link."""
        config, before = self._config, await self._server.get("url")
        await self._server.put({"url": url})
        if before or config.auth.client_id:
            return None
        admins = [name for name, user in config.users.items() if "admin" in user.roles]
        user = next(filter(None, [*admins, config.default_user, *config.users, os_account()]))
        return SignInLink(user, await self.link(user, url))

    async def find(self, kind: Kind, secret: str) -> Grant | None:
        stored = await self._records.get(_hash(secret))
        grant = Grant(**stored) if stored else None
        return grant if grant and grant.kind == kind and grant.expires > now() else None

    async def consume(self, kind: Kind, secret: str) -> Grant | None:
        """Find a grant and delete it atomically, so that only one concurrent caller gets it."""
        grant = await self.find(kind, secret)
        if grant is None or grant.reusable:
            return grant
        before, _ = await self._records.swap(_hash(secret), lambda stored: None)
        return grant if before else None

    async def live(self, user: str | None = None) -> list[Grant]:
        grants = (await self._all()).values()
        wanted = [g for g in grants if g.expires > now() and user in (None, g.user)]
        return sorted(wanted, key=lambda grant: grant.made)

    async def revoke(self, id_or_secret: str) -> list[Grant]:
        """Revoke a grant, given its id or its secret."""
        grants = (await self._all()).items()
        if found := {
            name: g for name, g in grants if id_or_secret == g.id or _hash(id_or_secret) == name
        }:
            return await self._revoke_grants(found)
        raise NotFound("There is no such token. `mapae tokens` lists them.")

    async def revoke_user(self, user: str) -> list[Grant]:
        """Revoke all of a user's grants, and the roles and access token from single sign-on.

        The provider does not notify Mapae when someone leaves.
        """
        found = {name: g for name, g in (await self._all()).items() if g.user == user}
        if not found:  # a misspelt name must be an error
            await self._people.identify(user, must_exist=True)
        await self._people.revoke(user)
        await self._store.record_admin_action(
            User(id=os_account(), tenant=(await self._people.get(user)).tenant),
            "user_revoked",
            {"holder": user},
        )
        await self._store.namespace("credentials").put({user: None})
        if seen := await self._people.seen.get(user):
            await self._people.seen.put({user: seen | {"roles": []}})
            # Record a newer sign-in time, or a JWT that is still valid would restore the roles.
            await self._store.namespace("sign-ins").put({user: now().timestamp()})
        return await self._revoke_grants(found)

    async def delete_expired(self) -> None:
        await self._delete(name for name, g in (await self._all()).items() if g.expires <= now())

    async def _revoke_grants(self, grants: dict[str, Grant]) -> list[Grant]:
        await self._delete(grants)
        for grant in grants.values():
            await self._audit(f"{grant.kind}_revoked", grant)
        return list(grants.values())

    async def _all(self) -> dict[str, Grant]:
        return {name: Grant(**fields) for name, fields in (await self._records.items()).items()}

    async def _delete(self, names: Iterable[str]) -> None:
        if deletions := dict.fromkeys(names):
            await self._records.put(deletions)

    async def _audit(self, kind: str, grant: Grant) -> None:
        facts = grant.model_dump(mode="json", include={"id", "can_decide", "expires"})
        by = User(id=os_account(), tenant=(await self._people.get(grant.user)).tenant)
        await self._store.record_admin_action(by, kind, facts | {"holder": grant.user})


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
