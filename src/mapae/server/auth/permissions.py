"""Decides who may see which runs and events. Callers report a hidden run as not found."""

from typing import Literal, assert_never

from mapae.config import Config
from mapae.gate.approvals.line import is_approver_of
from mapae.journal import events as ev
from mapae.journal.journal import ADMINISTRATION
from mapae.journal.state import RunState
from mapae.runtime import Runtime
from mapae.users import User
from mapae.values import JsonObject

ViewerRole = Literal["owner", "auditor", "approver"]


async def viewer_role(runtime: Runtime, user: User, state: RunState) -> ViewerRole | None:
    """Return the role in which the user may see a run, or None if they may not see it."""
    config, started = runtime.config, state.started
    if started.conversation == ADMINISTRATION:
        return "auditor" if may_audit(config, user, started.tenant) else None
    if owns(user, started.user, started.tenant):
        return "owner"
    if may_audit(config, user, started.tenant):
        return "auditor"
    signer = await runtime.users.signer(user)
    is_approver = any(is_approver_of(signer, started, call) for call in state.calls.values())
    return "approver" if is_approver else None


def owns(user: User, owner: str, tenant: str) -> bool:
    return (user.id, user.tenant) == (owner, tenant)


def may_audit(config: Config, user: User, tenant: str) -> bool:
    return "auditor" in user.roles and tenant_filter(config, user) in (None, tenant)


def may_pause(config: Config, user: User) -> bool:
    """Pausing affects all tenants, so it requires an admin who covers them all."""
    return "admin" in user.roles and tenant_filter(config, user) is None


def may_read_config(config: Config, user: User) -> bool:
    """The config names the users of every tenant."""
    return user.has_any(("auditor", "admin")) and tenant_filter(config, user) is None


def tenant_filter(config: Config, user: User) -> str | None:
    """Return the tenant that the user's `auditor` or `admin` role covers, or None for all.

    Only the config can grant all tenants. A JWT without a tenant claim must not.
    """
    return None if user.id in config.users and not user.tenant else user.tenant


def filter_event(viewer_role: ViewerRole, event: ev.Event) -> ev.Event | None:
    """Return the part of an event that the viewer may see, or None.

    Auditors see everything. Requesters do not see the gate's own lookups and findings. Approvers
    see only this run: no earlier turns, no memories and no prompts.
    """
    if viewer_role == "auditor":
        return event
    is_owner, event = viewer_role == "owner", ev.narrow(event)
    match event:
        case ev.Notice():
            return event if event.kind.endswith(("_refused", "late_success")) else None
        case ev.Asked():
            return event.model_copy(update={"state": None})
        case ev.RunStarted():
            history: JsonObject = {"notes": [], "earlier": {}, "forgotten": {}}
            return event if is_owner else event.model_copy(update=history)
        case ev.ModelReplied():
            fields = type(event).model_fields
            defaults = {name: fields[name].default for name in ("prompt", "message")}
            return event if is_owner else event.model_copy(update=defaults)
        case ev.SystemPromptRecorded():
            return event if is_owner else None
        case ev.Recorded():
            return event if is_owner or event.kind in ("plan", "verdict") else None
        case ev.ToolCalled() | ev.ApprovalNeeded() | ev.Intent() | ev.Resent() | ev.ToolResult():
            return event
        case ev.AgentStarted() | ev.AgentFinished() | ev.Waiting() | ev.Ending() | ev.UserAction():
            return event
        case _:
            assert_never(event)
