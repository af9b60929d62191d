"""The one place that says who may see what. Whoever may not is told that it does not exist."""

from typing import Literal

from mapae.config import Config
from mapae.gate.approvals.requests import may_decide
from mapae.journal import events as ev
from mapae.journal.journal import ADMINISTRATION
from mapae.journal.state import RunState
from mapae.users import User

ViewerRole = Literal["owner", "auditor", "approver"]

_BESIDE_THE_PUBLIC = (ev.UserAction, ev.Asked, ev.AgentStarted, ev.AgentFinished, ev.Resent)


def viewer_role(config: Config, user: User, state: RunState) -> ViewerRole | None:
    started = state.started
    if started.conversation == ADMINISTRATION:
        return "auditor" if may_audit(config, user, started.tenant) else None
    if owns(user, started.user, started.tenant):
        return "owner"
    if may_audit(config, user, started.tenant):
        return "auditor"
    asked = [
        call.approval or call.intent
        for call in state.calls.values()
        if call.approval or call.unknown or call.resolutions
    ]
    decides = any(may_decide(user, on.user, on.tenant, on.roles) for on in asked if on)
    return "approver" if decides else None


def owns(user: User, owner: str, tenant: str) -> bool:
    return (user.id, user.tenant) == (owner, tenant)


def may_audit(config: Config, user: User, tenant: str) -> bool:
    return "auditor" in user.roles and tenant_filter(config, user) in (None, tenant)


def may_pause(config: Config, user: User) -> bool:
    """The switch is one for all tenants, so it takes an administrator of them all."""
    return "admin" in user.roles and tenant_filter(config, user) is None


def tenant_filter(config: Config, user: User) -> str | None:
    """The tenant that a user's `auditor` or `admin` role covers, or None for all.

    Only the config can give all: a sign-on token that lacks its tenant claim must not.
    """
    return None if user.id in config.users and not user.tenant else user.tenant


def filter_event(viewer_role: ViewerRole, event: ev.Event) -> ev.Event | None:
    """An auditor reads the whole record, and the others what concerns them.

    The gate's own lookups and findings are not the requester's to read. An approver reads this
    one run: nothing of the conversation before it, the user's memories or the model's prompts.
    """
    if viewer_role == "auditor":
        return event
    if isinstance(event, ev.Notice):
        return event if event.kind.endswith(("_refused", "late_success")) else None
    if isinstance(event, ev.Asked):
        return event.model_copy(update={"state": None})
    if viewer_role == "owner":
        return event
    match event:
        case ev.RunStarted():
            return event.model_copy(update={"notes": [], "earlier": {}, "forgotten": {}})
        case ev.ModelReplied():
            nothing = {
                name: type(event).model_fields[name].default for name in ("prompt", "message")
            }
            return event.model_copy(update=nothing)
        case ev.Recorded():
            return event if event.kind == "plan" else None
    return event if event.PUBLIC or isinstance(event, (ev.Intent, *_BESIDE_THE_PUBLIC)) else None
