"""Looks up users and their current roles, from the config and from their last sign-in."""

from dataclasses import dataclass
from datetime import datetime

from mapae.config import Config
from mapae.errors import UsageError, did_you_mean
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


class UserDirectory:
    def __init__(self, config: Config, journal: Journal) -> None:
        self.seen = EncryptedKV(journal, "people")
        self._revoked = EncryptedKV(journal, "revoked")
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._default = config.default_user
        self._configured = {
            name: User(id=name, **user.model_dump()) for name, user in config.users.items()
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

    async def revoke(self, name: str) -> None:
        """Void the user's requests and votes so far."""
        await self._revoked.put({name: now().timestamp()})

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
