"""Looks up users and their current roles, from the config and from their last sign-in."""

from dataclasses import dataclass
from datetime import date, datetime

from mapae.config import Config
from mapae.config.users import Deputy
from mapae.errors import Cause, UsageError, did_you_mean
from mapae.journal.events import RunStarted, now
from mapae.journal.journal import Journal
from mapae.journal.kv_store import EncryptedKV
from mapae.users import User, os_account


@dataclass(frozen=True)
class Revocations:
    times: dict[str, float]
    """When each user was last revoked."""

    def covers(self, user: str, at: datetime) -> bool:
        """Return whether an action that the user took at that time has been revoked."""
        return user in self.times and at.timestamp() <= self.times[user]


@dataclass(frozen=True)
class Signer:
    """A user, with the people for whom they are a deputy today."""

    user: User
    deputy_for: tuple[User, ...] = ()


class UserDirectory:
    def __init__(self, config: Config, journal: Journal) -> None:
        self.seen = EncryptedKV(journal, "people")
        self._revoked = EncryptedKV(journal, "revoked")
        self._deputies = EncryptedKV(journal, "deputies")
        self._journal = journal
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._config, self._default = config, config.default_user
        self._configured = {
            name: User(id=name, **user.model_dump(exclude={"deputy"}))
            for name, user in config.users.items()
        }

    async def get(self, name: str) -> User:
        """Return a user. An unknown or removed user has no roles."""
        if name in self._configured:
            return self._configured[name]
        seen = await self.seen.get(name)
        return User(**seen) if seen else User(id=name)

    async def everyone(self) -> list[User]:
        seen = {name: User(**fields) for name, fields in (await self.seen.items()).items()}
        return list((seen | self._configured).values())

    async def exists(self, name: str) -> bool:
        """Return whether the user is known. If the config has no `users`, every name is."""
        is_listed = not self._configured or name in self._configured
        return is_listed or await self.seen.get(name) is not None

    async def identify(self, user: str | User | None, *, must_exist: bool = False) -> User:
        """Resolve a caller. A `User` object counts as a sign-in, and its claims are stored."""
        if user is not None and not (user.id if isinstance(user, User) else user).strip():
            raise UsageError("The user's name is empty. To act as the default user, leave it out.")
        if isinstance(user, User):
            if user.id not in self._configured and await self.seen.get(user.id) != _fields(user):
                await self.seen.put({user.id: _fields(user)})
            return self._configured.get(user.id, user)
        name = user or self._default or os_account()
        if must_exist and name != os_account() and not await self.exists(name):
            raise UsageError(f"There is no user {name!r}.{did_you_mean(name, self._configured)}")
        return await self.get(name)

    async def managers(self, user: User, levels: int) -> list[str]:
        """Return the user's manager, that person's manager and so on, as far as they are known."""
        chain: list[str] = []
        tenant, requester = user.tenant, user.id
        while len(chain) < levels and (name := user.manager) and name not in (requester, *chain):
            if name in self._configured or await self.seen.get(name):
                user = await self.get(name)
            elif self._config.auth.issuer or not self._configured:  # they have yet to sign in
                user = User(id=name, tenant=tenant)
            else:
                break
            if user.tenant != tenant:
                break
            chain.append(name)
        return chain

    async def deputies(self) -> dict[str, Deputy]:
        """Return each user's deputy. One that they set themselves replaces the config's."""
        own = {name: Deputy(**fields) for name, fields in (await self._deputies.items()).items()}
        today = self._today()
        configured = {name: user.deputy for name, user in self._config.users.items() if user.deputy}
        return configured | {name: deputy for name, deputy in own.items() if deputy.until >= today}

    async def signer(self, user: User) -> Signer:
        today = self._today()
        absent = [
            await self.get(name)
            for name, deputy in (await self.deputies()).items()
            if deputy.user == user.id and deputy.start <= today <= deputy.until
            if await self.exists(name)
        ]
        return Signer(user, tuple(other for other in absent if other.tenant == user.tenant))

    async def set_deputy(self, user: User, deputy: Deputy | None) -> None:
        """Set or remove the user's own deputy, in one transaction with its audit entry."""
        fields = deputy.model_dump(mode="json", by_alias=True) if deputy else None
        if deputy:
            if deputy.user == user.id:
                raise UsageError("You cannot be your own deputy.", cause=Cause.of("own_deputy"))
            if deputy.until < self._today():
                raise UsageError(
                    "The deputy's last day has already passed.", cause=Cause.of("deputy_past")
                )
            is_colleague = (await self.get(deputy.user)).tenant == user.tenant
            if not (is_colleague and await self.exists(deputy.user)):
                raise UsageError(
                    f"There is no user {deputy.user!r}.",
                    cause=Cause.of("no_such_user"),
                )
        await self._journal.administer(
            user,
            "deputy_set" if deputy else "deputy_removed",
            fields,
            work=lambda connection: self._deputies.write(connection, {user.id: fields}),
        )

    def _today(self) -> date:
        return now().astimezone(self._config.zone).date()

    async def revoke(self, name: str) -> None:
        """Void the user's requests and votes so far."""
        await self._revoked.put({name: (await self._journal.latest_time(name)).timestamp()})
        # Whoever had stolen a credential may have appointed a deputy with it.
        own = await self._deputies.items()
        await self._deputies.put({n: None for n in own if name in (n, own[n]["user"])})

    async def revocations(self, *names: str) -> Revocations:
        """Return the revocations of these users, or of all users."""
        return Revocations(await self._revoked.items(names or None))

    async def has_left(self, started: RunStarted) -> bool:
        """Return whether a run's requester was removed or revoked after it started."""
        name = started.user
        is_removed = name != started.account and not await self.exists(name)
        return is_removed or (await self.revocations(name)).covers(name, started.at)


def _fields(user: User) -> object:
    return user.model_dump(mode="json")
