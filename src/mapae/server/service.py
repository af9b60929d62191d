"""The runtime's operations with permission checks, on behalf of one authenticated caller."""

from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import count
from typing import Any, Unpack

from mapae.agents.downloads import Download
from mapae.agents.reveal import Revealed
from mapae.audit.erasure import ErasureResult
from mapae.config.users import Deputy
from mapae.errors import Cause, NotFound, Refused, Tampered
from mapae.gate.execution.late_successes import LateSuccess
from mapae.journal import events as ev
from mapae.journal.journal import run_of
from mapae.journal.state import RunState
from mapae.knowledge.attachments.files import Attachment
from mapae.knowledge.memory import Entry
from mapae.runtime import (
    Cursor,
    Exchange,
    InboxOptions,
    Outcome,
    Pending,
    RunRow,
    RunSnapshot,
    Runtime,
)
from mapae.server.auth import permissions
from mapae.server.auth.authenticator import Caller
from mapae.server.auth.permissions import ViewerRole
from mapae.server.state import AppState
from mapae.tools import Tool
from mapae.users import User
from mapae.values import JsonObject

MAX_TURNS = 1000


@dataclass(frozen=True)
class UserService:
    """`Runtime` trusts its caller, so every front end of the server goes through this class."""

    app_state: AppState
    caller: Caller
    _started: deque[str] = field(default_factory=lambda: deque(maxlen=1), compare=False)
    """The run that the caller has just started. It need not be loaded to know whose it is."""

    @property
    def user(self) -> User:
        return self.caller.user

    @property
    def _runtime(self) -> Runtime:
        return self.app_state.runtime

    @property
    def may_reveal(self) -> bool:
        return self.user.has_any(self.app_state.config.privacy.reveal_roles)

    def require(self, *roles: str) -> str | None:
        """Require one of these roles. Return the tenant that the role covers, or None for all."""
        if not self.user.has_any(roles):
            raise Refused(
                f"This requires the role {' or '.join(roles)}.",
                cause=Cause.of("role_needed", roles=roles),
            )
        return permissions.tenant_filter(self.app_state.config, self.user)

    def require_person(self) -> None:
        """Require a credential that may make decisions, as opposed to a program's token."""
        if not self.caller.can_decide:
            raise Refused(
                "This credential is for programs and cannot decide for a person. Use the console, "
                "a token made with --can-decide, or a JWT with the scope `auth.decide_scope`."
            )

    # Starting runs

    async def tools(self, agent: str | None = None) -> list[Tool]:
        return await self._runtime.tools(self.user.id, agent)

    async def start(self, message: str, **options: Any) -> Cursor:
        """Start a run as the caller. The options are those of `Runtime.start`."""
        cursor = await self._runtime.start(message, **self._caller_options(), **options)
        self._started.append(cursor.run)
        return cursor

    async def ask(self, message: str, **options: Any) -> AsyncIterator[ev.Event | ev.Delta]:
        """Start a run and stream its events, subscribing early enough to miss no text delta."""
        cursor = await self.start(message, **options)
        async for event in self._stream("owner", *cursor):
            yield event

    async def upload(self, file: Attachment) -> str:
        return await self._runtime.store.uploads.add(self.user, file.name, file.data)

    async def uploaded(self, id: str) -> Attachment:
        """Return one of the caller's own uploads."""
        return Attachment(*await self._runtime.store.uploads.load(self.user, id))

    async def call(self, tool: str, arguments: JsonObject, **options: Any) -> Cursor:
        cursor = await self._runtime.call(tool, arguments, **self._caller_options(), **options)
        self._started.append(cursor.run)
        return cursor

    # Reading runs

    async def open(self, run: str) -> tuple[ViewerRole, RunSnapshot]:
        """Load a run and the caller's role in it. Raise `NotFound` if they may not see it."""
        snapshot = await self._runtime.snapshot(run)
        if not (
            viewer_role := await permissions.viewer_role(self._runtime, self.user, snapshot.state)
        ):
            raise NotFound(f"There is no run {run}.")
        return viewer_role, snapshot

    async def open_all(self, rows: Sequence[RunRow]) -> dict[str, RunSnapshot]:
        """Load listed runs by id, except those that are damaged or that the caller may not see."""
        found = await self._runtime.snapshots([row.id for row in rows])
        return {
            run: snapshot
            for run, snapshot in found.items()
            if await permissions.viewer_role(self._runtime, self.user, snapshot.state)
        }

    async def viewer_role(self, run: str) -> ViewerRole:
        return "owner" if run in self._started else (await self.open(run))[0]

    async def own_state(self, run: str) -> RunState:
        """Return the stored state of the caller's own run, with personal data as placeholders."""
        viewer_role, snapshot = await self.open(run)
        if viewer_role != "owner":
            raise NotFound(f"There is no run {run}.")
        return snapshot.state

    async def follow(self, run: str, after: int = 0) -> AsyncIterator[ev.Event | ev.Delta]:
        """Check access, then return the event stream: `async for e in await follow(run)`."""
        return self._stream(await self.viewer_role(run), run, after)

    async def wait(self, run: str) -> Outcome:
        viewer_role = await self.viewer_role(run)
        async with self.app_state.until_shutdown(run):
            return _filter_outcome(viewer_role, await self._runtime.wait(run))

    async def outcome(self, run: str) -> Outcome:
        return _filter_outcome(await self.viewer_role(run), await self._runtime.outcome(run))

    async def model_view(self, run: str) -> list[Exchange]:
        if await self.viewer_role(run) == "approver":
            raise Refused(
                "Only the requester and auditors may read what the model saw.",
                cause=Cause.of("model_view_forbidden"),
            )
        return await self._runtime.model_view(run)

    async def runs(
        self, *, limit: int = 50, before: datetime | None = None, **filters: Any
    ) -> list[RunRow]:
        """List the caller's runs, or all runs that an auditor covers. Keywords filter the list."""
        if "auditor" in self.user.roles:
            allowed = {"tenant": self.require("auditor")}
        else:
            allowed = {"user": self.user.id, "tenant": self.user.tenant}
        bounds: JsonObject = {name: value for name, value in allowed.items() if value is not None}
        if any(filters.get(name) not in (None, value) for name, value in bounds.items()):
            return []
        filters |= bounds
        return await self._runtime.runs(limit=limit, before=before, **filters)

    async def conversation(self, id: str) -> list[RunRow]:
        """List a conversation's runs, oldest first. Approvers get only the runs they may see."""
        rows = await self.runs(conversation=id, limit=MAX_TURNS)
        if not rows:
            for row in await self._runtime.runs(
                conversation=id, tenant=self.user.tenant, limit=MAX_TURNS
            ):
                with suppress(NotFound, Tampered):
                    await self.open(row.id)
                    rows.append(row)
        if not rows:
            raise NotFound(f"There is no conversation {id}.")
        return rows[::-1]

    async def conversation_for(self, kind: str, thread: str) -> str:
        """Return a stable conversation id for an MCP client or a chat thread.

        If that conversation has been erased, the thread gets a new id.
        """
        digest = self._runtime.store.digest
        for number in count():
            name = f"{kind}-{digest(self.user.id, self.user.tenant, thread, number)[:20]}"
            if not await self._runtime.store.is_erased(name):
                break
        return name

    async def approvals(
        self, on_damaged: Callable[[str], None] | None = None, **options: Unpack[InboxOptions]
    ) -> list[Pending]:
        return await self._runtime.approvals(self.user.id, on_damaged=on_damaged, **options)

    async def approvals_version(self, **options: Unpack[InboxOptions]) -> str:
        return await self._runtime.approvals_version(self.user.id, **options)

    async def late_successes(self) -> list[LateSuccess]:
        return await self._runtime.late_successes.unacknowledged(self.user)

    # Decisions

    async def acknowledge(self, call: str) -> None:
        await self._authorize_decision(call)
        await self._runtime.late_successes.acknowledge(call, self.user)

    async def approve(self, call: str, digest: str = "", without: Sequence[int] = ()) -> Cursor:
        return await self._runtime.approve(
            call, await self._authorize_vote(call), digest=digest, without=without
        )

    async def deny(self, call: str, reason: str = "") -> Cursor:
        return await self._runtime.deny(call, await self._authorize_decision(call), reason)

    async def send_back(self, call: str, comment: str) -> Cursor:
        return await self._runtime.send_back(
            call, await self._authorize_decision(call), comment=comment
        )

    async def add_reason(self, call: str, reason: str) -> Cursor:
        return await self._runtime.add_reason(
            call, await self._authorize_decision(call), reason=reason
        )

    async def deputies(self) -> tuple[Deputy | None, dict[str, Deputy]]:
        """Return the caller's deputy, and the people whose deputy the caller is or will be."""
        users, today = self._runtime.users, datetime.now(self.app_state.config.zone).date()
        found = {name: one for name, one in (await users.deputies()).items() if one.until >= today}
        absent = {
            name: deputy
            for name, deputy in found.items()
            if deputy.user == self.user.id and (await users.get(name)).tenant == self.user.tenant
        }
        return found.get(self.user.id), absent

    async def set_deputy(self, deputy: Deputy | None) -> None:
        self.require_person()
        await self._runtime.users.set_deputy(self.user, deputy)

    async def resolve(self, call: str, *, done: bool, reason: str = "") -> Cursor:
        return await self._runtime.resolve(
            call, await self._authorize_vote(call), done=done, reason=reason
        )

    async def reply(self, call: str, text: str) -> Cursor:
        return await self._runtime.reply(call, text, await self._authorize_decision(call))

    async def cancel(self, run: str) -> Cursor:
        if await self.viewer_role(run) != "owner":
            raise Refused("Only the requester may cancel a run.", cause=Cause.of("owner_only"))
        return await self._runtime.cancel(run, self.user.id)

    async def set_paused(self, paused: bool) -> None:
        if not permissions.may_pause(self.app_state.config, self.user):
            raise Refused(
                "Pausing affects all tenants. It requires an `admin` who is listed under `users` "
                "in the config without a tenant.",
                cause=Cause.of("role_for_all_tenants", roles=["admin"]),
            )
        self.require_person()
        await (self._runtime.pause if paused else self._runtime.unpause)(self.user.id)

    # Stored data

    async def delete_conversation(self, id: str) -> ErasureResult:
        first = (await self.conversation(id))[0]
        if not permissions.owns(self.user, first.user, first.tenant):
            raise Refused("Only its owner may delete a conversation.", cause=Cause.of("owner_only"))
        return await self._runtime.audit.delete_conversation(id, by=self.user, owner=self.user)

    async def reveal(self, run: str, reason: str, only: str = "") -> list[Revealed]:
        """Reveal a run's personal data. An approver must name one value that they were shown."""
        try:
            viewer_role = await self.viewer_role(run)
        except NotFound:
            if not (self.may_reveal and only.strip()):
                raise
            return await self._reveal_in_closed_run(run, reason, only.strip())
        self.require_person()
        if viewer_role == "approver":
            shown = "".join(event.model_dump_json() for event in (await self.outcome(run)).events)
            if not only.strip() or only not in shown:
                raise Refused(
                    "An approver must give one `value`, exactly as it is shown.",
                    cause=Cause.of("one_value"),
                )
        return await self._runtime.reveal(run, self.user.id, reason=reason, only=only)

    async def _reveal_in_closed_run(self, run: str, reason: str, only: str) -> list[Revealed]:
        """Reveal one value, named as it is shown, in a run that the caller may not read."""
        self.require_person()
        with suppress(NotFound):
            if (await self._runtime.snapshot(run)).state.started.tenant == self.user.tenant:
                events = _filter_outcome("approver", await self._runtime.outcome(run)).events
                if any(only in event.model_dump_json() for event in events):
                    return await self._runtime.reveal(run, self.user.id, reason=reason, only=only)
        raise NotFound(f"There is no run {run} with such a value.", cause=Cause.of("no_such_value"))

    async def download(self, id: str, reason: str = "") -> Download:
        """Return a run's file to its requester or an auditor, or an upload to its owner."""
        if "-" not in id:
            upload = await self.uploaded(id)
            return Download(upload.name, "application/octet-stream", upload.data)
        viewer_role = None
        with suppress(NotFound):
            viewer_role = await self.viewer_role(run_of(id))
        if viewer_role not in ("owner", "auditor"):
            raise NotFound(f"There is no file {id}.")
        if reason:
            self.require_person()
        return await self._runtime.download(id, self.user.id, reason=reason)

    async def memory(self, user: str) -> list[Entry]:
        """Return the caller's own memory in full or, for an auditor, another user's redacted."""
        if user == self.user.id:
            return await self._runtime.memory.entries(self.user)
        owner = await self._runtime.users.get(user)
        if not permissions.may_audit(self.app_state.config, self.user, owner.tenant):
            raise NotFound(f"There is no memory of {user}.")
        entries = await self._runtime.memory.entries(owner, real=False)
        # Pass the topic as the field name: a bare account number is only detected by its label.
        return [
            entry.model_copy(update={"topic": topic, "value": value})
            for entry in entries
            for topic, value in self._runtime.redact({entry.topic: entry.value}).items()
        ]

    async def correct_memory(self, topic: str, value: str) -> Entry:
        self.require_person()
        return await self._runtime.memory.correct(self.user, topic, value)

    async def forget(self, topic: str) -> Entry:
        return await self._runtime.memory.forget(self.user, topic)

    def _caller_options(self) -> JsonObject:
        # Pass the id. A `User` object would count as a new sign-in, and its claims be stored.
        return {
            "user": self.user.id,
            "max_concurrent_runs": self.app_state.config.server.runs_at_once,
        }

    async def _authorize_decision(self, call: str) -> str:
        """Check that the caller may see the call and may make decisions. Return their id."""
        await self._open_for_decision(call)
        return self.user.id

    async def _open_for_decision(self, call: str) -> RunSnapshot:
        try:
            _, snapshot = await self.open(run_of(call))
        except NotFound:
            raise NotFound(f"There is no call {call}.") from None
        self.require_person()
        return snapshot

    async def _authorize_vote(self, call: str) -> str:
        """Like `_authorize_decision`, and check that the caller is a different person.

        They must differ from the requester and from everyone who has already voted.
        """
        user, snapshot = self.user.id, await self._open_for_decision(call)
        found = snapshot.state.calls.get(call)
        signed = [act.user for act in (*found.votes, *found.resolutions)] if found else []
        await self.app_state.authenticator.subjects.check_distinct(
            user, [snapshot.state.started.user, *signed]
        )
        return user

    async def _stream(
        self, viewer_role: ViewerRole, run: str, after: int
    ) -> AsyncIterator[ev.Event | ev.Delta]:
        events = self._runtime.follow(run, after)
        while True:
            async with self.app_state.until_shutdown(run):
                event = await anext(events, None)
            if event is None:
                return
            if (
                seen := event
                if isinstance(event, ev.Delta)
                else permissions.filter_event(viewer_role, event)
            ):
                yield seen


def _filter_outcome(viewer_role: ViewerRole, outcome: Outcome) -> Outcome:
    seen = [permissions.filter_event(viewer_role, event) for event in outcome.events]
    return replace(outcome, events=[event for event in seen if event])
