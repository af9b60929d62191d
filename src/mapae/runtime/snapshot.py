"""`RunSnapshot`: one consistent reading of a run, for front ends that show more than events."""

from functools import cached_property

from mapae.agents.results import displayed_events
from mapae.gate.approvals.pending import CardReader, Pending, is_waiting
from mapae.gate.display import present
from mapae.journal import events as ev
from mapae.journal.run_log import RunLog
from mapae.knowledge.memory.forgotten_display import forgotten_words_for, hide_forgotten
from mapae.privacy.vault import Vault
from mapae.run_context import Services
from mapae.threads import offload
from mapae.users import User


class RunSnapshot:
    """A run as it was when it was loaded. It cannot change the run."""

    def __init__(self, services: Services, log: RunLog) -> None:
        self._services = services
        self._log = log
        self.id = log.id
        self.seq = log.seq
        """The sequence number of the last event."""
        self.erased = log.erased
        """Whether the run's content has been erased."""
        self.state = log.state
        """The state as stored, with placeholders for personal data. Do not show it to people."""

    @cached_property
    def vault(self) -> Vault:
        """The conversation's placeholders and the personal data behind them."""
        return Vault(self._services.policy, self._log.pii_values)

    async def events(self) -> list[ev.Event]:
        """Return every event, as people may see it."""
        return await displayed_events(self._services, self._log, everything=True)

    async def request(self) -> str:
        """Return the user's message as people may see it. It is empty once erased."""
        forgotten = await forgotten_words_for(
            self._services.journal, self._services.policy, self._log
        )
        started = self.state.started.changed(notes=[])
        return await offload(
            started,
            lambda: present(self.vault, self.state, hide_forgotten(started, forgotten)).message,
        )

    def waiting(self) -> list[ev.Waiting]:
        """Return what the run waits for, as people may see it."""
        return [present(self.vault, self.state, wait) for wait in self.state.waiting]

    async def pending(self, call: str, user: User) -> Pending | None:
        """Return the call's open approval or unknown outcome as `user` sees it, if it has one."""
        waits = is_waiting(self.state, self.state.calls[call])
        return await self.card(call, user) if waits else None

    async def card(self, call: str, user: User) -> Pending | None:
        """Like `pending`, but also for a call that has been decided."""
        found, services = self.state.calls.get(call), self._services
        if not (found and (found.approval or found.intent)):
            return None
        reader = await CardReader.open(services.journal, services.people, services.policy, user)
        return await reader.describe(self._log, found)
