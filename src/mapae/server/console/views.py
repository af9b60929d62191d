"""A run, arranged for the templates."""

from dataclasses import dataclass
from typing import Self, TypeVar

from mapae.agents.following import shown
from mapae.gate.inbox import pending
from mapae.gate.present import present
from mapae.journal import events as ev
from mapae.knowledge.memory.forgotten_display import forgotten_words_for, hide_forgotten
from mapae.messages import Usage
from mapae.privacy.vault import Vault
from mapae.runtime import Pending, RunRow
from mapae.server import access
from mapae.server.console.plans import Plan, draw
from mapae.server.desk import Desk

E = TypeVar("E", bound=ev.Event)


@dataclass(frozen=True)
class RunView:
    """All of one moment: a card never belongs to other events than those beside it."""

    id: str
    seq: int
    status: str
    standing: access.Standing
    erased: bool
    usage: Usage
    worked: float
    events: list[ev.Event]
    waits: list[ev.Waiting]
    cards: dict[str, Pending]

    @classmethod
    async def read(cls, desk: Desk, run: str) -> Self:
        standing, log = await desk.open(run)
        people, policy = desk.site.runtime.people, desk.site.runtime.services.policy
        state, vault = log.state, Vault(policy, log.hidden)
        events = await shown(desk.site.runtime.services, log, everything=True)
        seen = [access.as_seen_by(standing, event) for event in events]
        cards = [
            await pending(people, policy, log, call, desk.user) for call in state.calls.values()
        ]
        return cls(
            id=run,
            seq=log.seq,
            status=state.status,
            standing=standing,
            erased=log.erased,
            usage=state.usage,
            worked=state.worked,
            events=[event for event in seen if event],
            waits=[present(vault, state, wait) for wait in state.waiting],
            cards={card.call: card for card in cards if card},
        )

    def of(self, kind: type[E]) -> list[E]:
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def started(self) -> ev.RunStarted:
        return self.of(ev.RunStarted)[0]

    @property
    def ending(self) -> ev.Ending | None:
        return next(iter(self.of(ev.Ending)), None)

    @property
    def results(self) -> dict[str, ev.ToolResult]:
        """The latest of each call."""
        return {result.call: result for result in self.of(ev.ToolResult)}

    @property
    def intents(self) -> dict[str, ev.Intent]:
        return {intent.call: intent for intent in self.of(ev.Intent)}

    @property
    def plans(self) -> list[Plan]:
        return [draw(e, self.events) for e in self.of(ev.Recorded) if e.kind == "plan" and e.value]


async def request_of(desk: Desk, row: RunRow) -> str:
    """What was asked. Empty once it is erased."""
    _, log = await desk.open(row.id)
    services = desk.site.runtime.services
    forgotten = await forgotten_words_for(services.journal, services.policy, log)
    started = hide_forgotten(log.state.started, forgotten)
    return present(Vault(services.policy, log.hidden), log.state, started).message
