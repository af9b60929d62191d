"""The runtime as one caller may use it. `Runtime` trusts whoever calls it; this does not."""

from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import count
from typing import Any

from mapae.agents.reveal import Revealed
from mapae.audit.erasure import ErasureResult
from mapae.errors import NotFound, Refused
from mapae.gate.execution.late_successes import LateSuccess, LateSuccesses
from mapae.journal import events as ev
from mapae.journal.journal import run_of
from mapae.journal.run_log import RunLog
from mapae.journal.state import RunState
from mapae.knowledge.memory import Entry
from mapae.privacy.masking import redact_json
from mapae.runtime import Cursor, Exchange, Outcome, Pending, RunRow, Runtime
from mapae.server.auth import permissions
from mapae.server.auth.authenticator import Caller
from mapae.server.auth.permissions import ViewerRole
from mapae.server.state import AppState
from mapae.tools import Tool
from mapae.users import User
from mapae.values import JsonObject

MOST_TURNS = 1000


@dataclass(frozen=True)
class UserService:
    app_state: AppState
    caller: Caller

    @property
    def user(self) -> User:
        return self.caller.user

    @property
    def _runtime(self) -> Runtime:
        return self.app_state.runtime

    def require(self, *roles: str) -> str | None:
        """Refuse a caller with none of these roles. Gives the tenant they cover, None for all."""
        if not self.user.has_any(roles):
            raise Refused(f"This takes the role {' or '.join(roles)}.")
        return permissions.tenant_filter(self.app_state.config, self.user)

    def require_person(self) -> None:
        if not self.caller.can_decide:
            raise Refused(
                "This credential is a program's, and cannot decide for a person. Use the console, "
                "a token made with --can-decide, or a JWT with the scope `auth.decide_scope`."
            )

    # Start

    async def tools(self, agent: str | None = None) -> list[Tool]:
        return await self._runtime.tools(self.user.id, agent)

    async def start(self, message: str, **options: Any) -> Cursor:
        """It takes what `Runtime.start` takes."""
        return await self._runtime.start(message, **self._as_user(), **options)

    async def ask(self, message: str, **options: Any) -> AsyncIterator[ev.Event | ev.Delta]:
        """`start` and `follow` with no gap between them, so that no piece of text is missed."""
        cursor = await self.start(message, **options)
        async for event in self._stream("owner", *cursor):
            yield event

    async def call(self, tool: str, arguments: JsonObject, **options: Any) -> Cursor:
        return await self._runtime.call(tool, arguments, **self._as_user(), **options)

    # Read

    async def open(self, run: str) -> tuple[ViewerRole, RunLog]:
        """Raises `NotFound` unless the caller may see the run."""
        log = await self._runtime.journal.load(run)
        if not (
            viewer_role := permissions.viewer_role(self.app_state.config, self.user, log.state)
        ):
            raise NotFound(f"There is no run {run}.")
        return viewer_role, log

    async def viewer_role(self, run: str) -> ViewerRole:
        return (await self.open(run))[0]

    async def own(self, run: str) -> RunState:
        """A run of the caller's as it is stored: with placeholders, for a model to read."""
        viewer_role, log = await self.open(run)
        if viewer_role != "owner":
            raise NotFound(f"There is no run {run}.")
        return log.state

    async def follow(self, run: str, after: int = 0) -> AsyncIterator[ev.Event | ev.Delta]:
        """`async for event in await desk.follow(run)`: the check comes before the first event."""
        return self._stream(await self.viewer_role(run), run, after)

    async def wait(self, run: str) -> Outcome:
        viewer_role = await self.viewer_role(run)
        async with self.app_state.while_open(run):
            return _narrowed(viewer_role, await self._runtime.wait(run))

    async def outcome(self, run: str) -> Outcome:
        return _narrowed(await self.viewer_role(run), await self._runtime.outcome(run))

    async def model_view(self, run: str) -> list[Exchange]:
        if await self.viewer_role(run) == "approver":
            raise Refused("Only the requester and auditors may read what the model saw.")
        return await self._runtime.model_view(run)

    async def runs(
        self, *, limit: int = 50, before: datetime | None = None, **equal: str | None
    ) -> list[RunRow]:
        """The caller's own, or for an auditor all that they cover. `user=` narrows those."""
        if "auditor" in self.user.roles:
            mine = {"tenant": self.require("auditor")}
        else:
            mine = {"user": self.user.id, "tenant": self.user.tenant}
        bounds = {name: value for name, value in mine.items() if value is not None}
        if any(equal.get(name) not in (None, value) for name, value in bounds.items()):
            return []
        return await self._runtime.runs(limit=limit, before=before, **(equal | bounds))

    async def conversation(self, id: str) -> list[RunRow]:
        """Its runs, the oldest first. An approver gets only those that were theirs to decide."""
        rows = await self.runs(conversation=id, limit=MOST_TURNS)
        if not rows and self.user.roles:
            for row in await self._runtime.runs(
                conversation=id, tenant=self.user.tenant, limit=MOST_TURNS
            ):
                with suppress(NotFound):
                    await self.open(row.id)
                    rows.append(row)
        if not rows:
            raise NotFound(f"There is no conversation {id}.")
        return rows[::-1]

    async def conversation_for(self, kind: str, thread: str) -> str:
        """For an MCP client or a thread in chat: always the same one, and the next once erased."""
        digest = self._runtime.journal.digest
        for number in count():
            name = f"{kind}-{digest(self.user.id, self.user.tenant, thread, number)[:20]}"
            latest = await self.runs(conversation=name, limit=1)
            if not latest or not (await self.open(latest[0].id))[1].erased:
                break
        return name

    async def approvals(self, *, limit: int = 50, offset: int = 0) -> list[Pending]:
        return await self._runtime.approvals(self.user.id, limit=limit, offset=offset)

    async def late_successes(self) -> list[LateSuccess]:
        return await LateSuccesses(self._runtime.journal).unacknowledged(self.user)

    # Decide

    async def acknowledge(self, call: str) -> None:
        await self._decider(call)
        await LateSuccesses(self._runtime.journal).acknowledge(call, self.user)

    async def approve(self, call: str, digest: str = "") -> Cursor:
        return await self._runtime.approve(call, await self._signer(call), digest=digest)

    async def deny(self, call: str, reason: str = "") -> Cursor:
        return await self._runtime.deny(call, await self._decider(call), reason)

    async def resolve(self, call: str, *, done: bool, reason: str = "") -> Cursor:
        return await self._runtime.resolve(call, await self._signer(call), done=done, reason=reason)

    async def reply(self, call: str, text: str) -> Cursor:
        return await self._runtime.reply(call, text, await self._decider(call))

    async def cancel(self, run: str) -> Cursor:
        if await self.viewer_role(run) != "owner":
            raise Refused("Only the requester may cancel a run.")
        return await self._runtime.cancel(run, self.user.id)

    async def set_paused(self, paused: bool) -> None:
        if not permissions.may_pause(self.app_state.config, self.user):
            raise Refused(
                "The switch is one for all tenants. It takes an `admin` who is under `users` in "
                "the config, with no tenant."
            )
        self.require_person()
        await (self._runtime.pause if paused else self._runtime.unpause)(self.user.id)

    # What is kept

    async def delete_conversation(self, id: str) -> ErasureResult:
        first = (await self.conversation(id))[0]
        if not permissions.owns(self.user, first.user, first.tenant):
            raise Refused("Only its owner may delete a conversation.")
        return await self._runtime.audit.delete_conversation(id, by=self.user, owner=self.user)

    async def reveal(self, run: str, reason: str, only: str = "") -> list[Revealed]:
        """Of a run that the caller may see. An approver names one value that they were shown."""
        viewer_role = await self.viewer_role(run)
        self.require_person()
        if viewer_role == "approver":
            shown = "".join(event.model_dump_json() for event in (await self.outcome(run)).events)
            if not only.strip() or only not in shown:
                raise Refused("An approver must give the one `value`, just as it is shown.")
        return await self._runtime.reveal(run, self.user.id, reason=reason, only=only)

    async def memory(self, user: str) -> list[Entry]:
        """The caller's own with its real values, or for an auditor another's without them."""
        if user == self.user.id:
            return await self._runtime.memory.entries(self.user)
        owner = await self._runtime.people.get(user)
        if not permissions.may_audit(self.app_state.config, self.user, owner.tenant):
            raise NotFound(f"There is no memory of {user}.")
        policy = self._runtime.services.policy
        entries = await self._runtime.memory.entries(owner, real=False)
        # With its topic as the field's name, by which a bare account number is known.
        return [
            entry.model_copy(update={"topic": topic, "value": value})
            for entry in entries
            for topic, value in redact_json(policy, {entry.topic: entry.value}).items()
        ]

    async def correct_memory(self, topic: str, value: str) -> Entry:
        self.require_person()
        return await self._runtime.memory.correct(self.user, topic, value)

    async def forget(self, topic: str) -> Entry:
        return await self._runtime.memory.forget(self.user, topic)

    def _as_user(self) -> JsonObject:
        # By id: a `User` would be taken for a new sign-in, and its claims stored.
        return {"user": self.user.id, "at_once": self.app_state.config.server.runs_at_once}

    async def _decider(self, call: str) -> str:
        try:
            await self.viewer_role(run_of(call))
        except NotFound:
            raise NotFound(f"There is no call {call}.") from None
        self.require_person()
        return self.user.id

    async def _signer(self, call: str) -> str:
        """A decider who counts as one more person beside the requester and those who signed."""
        user, (_, log) = await self._decider(call), await self.open(run_of(call))
        found = log.state.calls.get(call)
        signed = [act.user for act in (*found.votes, *found.resolutions)] if found else []
        await self.app_state.authenticator.subjects.check_distinct(
            user, [log.state.started.user, *signed]
        )
        return user

    async def _stream(
        self, viewer_role: ViewerRole, run: str, after: int
    ) -> AsyncIterator[ev.Event | ev.Delta]:
        events = self._runtime.follow(run, after)
        while True:
            async with self.app_state.while_open(run):
                event = await anext(events, None)
            if event is None:
                return
            if (
                seen := event
                if isinstance(event, ev.Delta)
                else permissions.filter_event(viewer_role, event)
            ):
                yield seen


def _narrowed(viewer_role: ViewerRole, outcome: Outcome) -> Outcome:
    seen = [permissions.filter_event(viewer_role, event) for event in outcome.events]
    return replace(outcome, events=[event for event in seen if event])
