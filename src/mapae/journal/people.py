"""Who has which roles today: the config's users, and those last seen at sign-in."""

from mapae.config import Config
from mapae.errors import UsageError, nearest
from mapae.journal.journal import Journal
from mapae.journal.records import Records
from mapae.users import User, os_account


class People:
    def __init__(self, config: Config, journal: Journal) -> None:
        self._default = config.default_user
        self._configured = {
            name: User(id=name, **user.model_dump()) for name, user in config.users.items()
        }
        self.seen = Records(journal, "people")

    async def get(self, name: str) -> User:
        """Someone who is not known, or no longer, has no roles."""
        if name in self._configured:
            return self._configured[name]
        seen = await self.seen.get(name)
        return User(**seen) if seen else User(id=name)

    async def everyone(self) -> list[User]:
        seen = {name: User(**fields) for name, fields in (await self.seen.items()).items()}
        return list((seen | self._configured).values())

    async def identify(self, user: str | User | None, *, must_exist: bool = False) -> User:
        """A `User` object is a sign-in: the caller vouches for it, and its claims are kept."""
        if isinstance(user, User):
            if user.id not in self._configured and await self.seen.get(user.id) != _fields(user):
                await self.seen.put({user.id: _fields(user)})
            return self._configured.get(user.id, user)
        name = user or self._default or os_account()
        stranger = self._configured and name not in self._configured and name != os_account()
        if must_exist and stranger and await self.seen.get(name) is None:
            raise UsageError(f"There is no user {name!r}.{nearest(name, self._configured)}")
        return await self.get(name)


def _fields(user: User) -> object:
    return user.model_dump(mode="json")
