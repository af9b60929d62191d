"""The secrets that Mapae gives out: tokens, sign-in links and sessions. Only hashes are kept."""

import hashlib
import secrets
from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing, asynccontextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal, NamedTuple, Self

from mapae.config import Config
from mapae.config.loader import load
from mapae.errors import NotFound
from mapae.journal.events import now
from mapae.journal.journal import Journal
from mapae.journal.kv_store import EncryptedKV
from mapae.journal.user_directory import UserDirectory
from mapae.users import User, os_account
from mapae.values import Frozen

Kind = Literal["token", "link", "session"]

LINK_LIFE = timedelta(hours=1)
USUAL_URL = "http://127.0.0.1:8080"


class SignInLink(NamedTuple):
    user: str
    url: str


class Grant(Frozen):
    id: str
    kind: Kind
    user: str
    can_decide: bool
    made: datetime
    expires: datetime
    name: str = ""
    reusable: bool = False
    """A link that signs in more than once. Only the demo has these."""


class TokenStore:
    def __init__(
        self, config: Config, journal: Journal, people: UserDirectory | None = None
    ) -> None:
        self._config = config
        self._journal = journal
        self._people = people or UserDirectory(config, journal)
        self._records = EncryptedKV(journal, "tokens")
        self._server = EncryptedKV(journal, "server")

    @classmethod
    @asynccontextmanager
    async def open(cls, file: Path) -> AsyncIterator[Self]:
        """With the journal alone: a source of tools that is down must not prevent a revocation."""
        config = load(file)
        async with aclosing(await Journal.open(config)) as journal:
            yield cls(config, journal)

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
            await self._put_on_record(f"{kind}_issued", grant)
        await self._records.put({_hash(secret): grant.model_dump(mode="json")})
        return secret

    async def link(
        self, user: str, url: str = "", life: timedelta = LINK_LIFE, *, reusable: bool = False
    ) -> str:
        """Without `url`, it leads to where the last server was started."""
        url = url or self._config.server.url or await self._server.get("url") or USUAL_URL
        code = await self.issue("link", user, life, reusable=reusable)
        return f"{url}/sign-in/link?code={code}"

    async def first_link(self, url: str) -> SignInLink | None:
        """Note where a server has started. The very first start gets a link to sign in by."""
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

    async def spend(self, kind: Kind, secret: str) -> Grant | None:
        """As `find`, but once: of several who come together, one gets it."""
        grant = await self.find(kind, secret)
        if grant is None or grant.reusable:
            return grant
        before, _ = await self._records.swap(_hash(secret), lambda kept: None)
        return grant if before else None

    async def live(self, user: str | None = None) -> list[Grant]:
        grants = (await self._all()).values()
        wanted = [g for g in grants if g.expires > now() and user in (None, g.user)]
        return sorted(wanted, key=lambda grant: grant.made)

    async def revoke(self, which: str) -> list[Grant]:
        """By its id, or by its secret."""
        grants = (await self._all()).items()
        if found := {name: g for name, g in grants if which == g.id or _hash(which) == name}:
            return await self._withdraw(found)
        raise NotFound("There is no such token. `mapae tokens` lists them.")

    async def revoke_user(self, user: str) -> list[Grant]:
        """Also what single sign-on last gave them, which never says that someone has left."""
        found = {name: g for name, g in (await self._all()).items() if g.user == user}
        if not found:  # a misspelt name must not look like a job done
            await self._people.identify(user, must_exist=True)
        await self._people.revoke(user)
        await self._journal.administer(
            User(id=os_account(), tenant=(await self._people.get(user)).tenant),
            "user_revoked",
            {"holder": user},
        )
        await EncryptedKV(self._journal, "credentials").put({user: None})
        if seen := await self._people.seen.get(user):
            await self._people.seen.put({user: seen | {"roles": []}})
            # As if a newer JWT had said so, or one that is still good would bring the roles back.
            await EncryptedKV(self._journal, "sign-ins").put({user: now().timestamp()})
        return await self._withdraw(found)

    async def sweep(self) -> None:
        await self._delete(name for name, g in (await self._all()).items() if g.expires <= now())

    async def _withdraw(self, grants: dict[str, Grant]) -> list[Grant]:
        await self._delete(grants)
        for grant in grants.values():
            await self._put_on_record(f"{grant.kind}_revoked", grant)
        return list(grants.values())

    async def _all(self) -> dict[str, Grant]:
        return {name: Grant(**fields) for name, fields in (await self._records.items()).items()}

    async def _delete(self, names: Iterable[str]) -> None:
        if gone := dict.fromkeys(names):
            await self._records.put(gone)

    async def _put_on_record(self, kind: str, grant: Grant) -> None:
        facts = grant.model_dump(mode="json", include={"id", "can_decide", "expires"})
        by = User(id=os_account(), tenant=(await self._people.get(grant.user)).tenant)
        await self._journal.administer(by, kind, facts | {"holder": grant.user})


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
