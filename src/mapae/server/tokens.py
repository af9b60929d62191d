"""The secrets that Mapae gives out: tokens, sign-in links and sessions. Only hashes are kept."""

import hashlib
import secrets
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Literal

from mapae.errors import NotFound
from mapae.journal.events import now
from mapae.journal.records import Records
from mapae.messages import Frozen, Json
from mapae.runtime import Runtime

Kind = Literal["token", "link", "session"]

LINK_LIFE = timedelta(hours=1)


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


class Tokens:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._records = Records(runtime.journal, "tokens")

    async def issue(
        self,
        kind: Kind,
        user: str | None,
        life: timedelta,
        *,
        can_decide: bool = False,
        name: str = "",
        reusable: bool = False,
    ) -> str:
        person = await self._runtime.people.identify(user, must_exist=True)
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

    async def link(self, url: str, user: str | None, life: timedelta = LINK_LIFE) -> str:
        return f"{url}/sign-in/link?code={await self.issue('link', user, life)}"

    async def find(self, kind: Kind, secret: str) -> Grant | None:
        stored = await self._records.get(_hash(secret))
        grant = Grant(**stored) if stored else None
        return grant if grant and grant.kind == kind and grant.expires > now() else None

    async def spend(self, kind: Kind, secret: str) -> Grant | None:
        """As `find`, but once: of several who come together, one gets it."""
        grant = await self.find(kind, secret)
        if grant is None or grant.reusable:
            return grant
        taken: list[Json] = []
        await self._records.update(_hash(secret), taken.append)
        return grant if any(taken) else None

    async def live(self, user: str | None = None) -> list[Grant]:
        grants = (await self._all()).values()
        wanted = [g for g in grants if g.expires > now() and user in (None, g.user)]
        return sorted(wanted, key=lambda grant: grant.made)

    async def revoke(self, which: str = "", user: str = "") -> list[Grant]:
        """One, by its id or its secret; or all of a user's."""
        found = {
            name: grant
            for name, grant in (await self._all()).items()
            if grant.id == which or name == _hash(which) or grant.user == user
        }
        if which and not found:
            raise NotFound("There is no such token. `mapae tokens` lists them.")
        await self._delete(found)
        for grant in found.values():
            await self._put_on_record(f"{grant.kind}_revoked", grant)
        return list(found.values())

    async def sweep(self) -> None:
        await self._delete(name for name, g in (await self._all()).items() if g.expires <= now())

    async def _all(self) -> dict[str, Grant]:
        return {name: Grant(**fields) for name, fields in (await self._records.items()).items()}

    async def _delete(self, names: Iterable[str]) -> None:
        if gone := dict.fromkeys(names):
            await self._records.put(gone)

    async def _put_on_record(self, kind: str, grant: Grant) -> None:
        facts = grant.model_dump(mode="json", include={"id", "can_decide", "expires"})
        await self._runtime.journal.administer(
            await self._runtime.people.get(grant.user), kind, facts
        )


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
