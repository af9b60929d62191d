"""`runtime.store`: where front ends keep their own state, such as tokens and sent notifications."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Self

from mapae.config import Config
from mapae.journal.journal import Journal
from mapae.journal.kv_store import EncryptedKV
from mapae.journal.uploads import Uploads
from mapae.journal.user_directory import UserDirectory
from mapae.policy.history import ConfigHistory
from mapae.users import User
from mapae.values import Json, JsonObject


class Store:
    """Encrypted storage in the journal's database, shared by every process that uses it."""

    def __init__(self, journal: Journal, users: UserDirectory) -> None:
        self._journal = journal
        self.uploads = Uploads(journal)
        """Files that users have uploaded, to attach them to messages."""
        self.users = users
        """The users from the config and from single sign-on."""

    @classmethod
    @asynccontextmanager
    async def open(cls, config: Config) -> AsyncIterator[Self]:
        """Open the storage without a runtime, so that it works even if a tool source is down."""
        async with aclosing(await Journal.open(config)) as journal:
            history = ConfigHistory(journal)
            await history.record(config, await history.version_of(config))
            yield cls(journal, UserDirectory(config, journal))

    def namespace(self, name: str) -> EncryptedKV:
        """Return the key-value store with this name. Each has its own encryption key."""
        return EncryptedKV(self._journal, name)

    def subscriptions(self, channel: str) -> EncryptedKV:
        """Return the runs whose results are still to be reported on a channel, such as `slack`."""
        return self.namespace(f"{channel} runs")

    async def subscribe(
        self, channel: str, run: str, account: str, thread: str = "", schedule: str = ""
    ) -> None:
        """Have any server report a run's result to an account on a channel."""
        first = {"account": account, "thread": thread, "schedule": schedule, "due": {}}
        await self.subscriptions(channel).update(run, lambda stored: stored or first)

    async def is_erased(self, conversation: str) -> bool:
        """Return whether the conversation exists and its content has been erased."""
        return await self._journal.is_erased(conversation)

    def digest(self, *parts: Json) -> str:
        """Return a hash of the parts, keyed with this installation's secret."""
        return self._journal.digest(*parts)

    async def record_admin_action(self, user: User, kind: str, facts: JsonObject) -> None:
        """Add an entry to the audit trail. `facts` are stored unencrypted."""
        await self._journal.administer(user, kind, facts)
