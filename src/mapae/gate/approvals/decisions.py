"""Records people's decisions: votes, resolutions of unknown outcomes, replies and cancellations."""

from collections.abc import Callable, Sequence
from datetime import datetime

from mapae.errors import Conflict, NotFound, Refused
from mapae.gate.approvals.requests import may_decide, still_eligible
from mapae.gate.execution.results import gate_result
from mapae.journal import events as ev
from mapae.journal.journal import Journal
from mapae.journal.run_log import RunLog
from mapae.journal.state import Call
from mapae.journal.user_directory import UserDirectory
from mapae.users import User, os_account
from mapae.values import JsonObject


async def vote(
    journal: Journal,
    log: RunLog,
    users: UserDirectory,
    id: str,
    user: User,
    approve: bool,
    reason: str,
    digest: str,
) -> None:
    """Approve or deny a call. `digest`, if given, must be that of the current card."""
    call = _call(log, id)
    seen, revoked = call.approval, await users.revocations(user.id)
    expires = await journal.expiry(seen) if seen else None

    def make_vote() -> list[ev.Event]:
        asked = _open_request(log, call, expires if call.approval is seen else None)
        if asked is not seen or digest not in ("", asked.digest):
            raise Conflict(f"Call {id} has changed; read its card again.")
        withdraws = not approve and user.id == asked.user
        if not withdraws:
            _check_decider(user, asked, "approve" if approve else "deny")
        if approve and any(
            v.user == user.id and not revoked.covers(v.user, v.at) for v in call.votes
        ):
            raise Conflict(f"{user.id} has already approved call {id}.")
        return [ev.Voted(call=id, approve=approve, asked=asked.seq, reason=reason, **_actor(user))]

    await _commit(log, id, user, "vote", make_vote)


async def resolve(
    log: RunLog, users: UserDirectory, id: str, user: User, done: bool, reason: str
) -> None:
    """Record a verdict on an unknown outcome. It needs the same people as the approval did."""
    call = _call(log, id)
    request = call.intent or call.approval
    # Look up every eligible user first, since others may resolve the call concurrently.
    everyone = [user.id, *(other.id for other in await users.everyone())]
    deciders = await still_eligible(users, everyone, request) if request else []
    revoked = await users.revocations()

    def make_resolution() -> list[ev.Event]:
        if call.in_flight:
            raise Conflict(f"Call {id} has no result yet. If its process is gone, resume {log.id}.")
        if request is None or call.result is None or call.settled:
            raise Conflict(f"The outcome of call {id} is not waiting to be settled.")
        _check_decider(user, request, "resolve")
        positions = {r.user: r.done for r in call.resolutions if not revoked.covers(r.user, r.at)}
        if positions.get(user.id) == done:
            raise Conflict(f"{user.id} has already given this verdict on call {id}.")
        positions[user.id] = done
        events: list[ev.Event] = [ev.Resolved(call=id, done=done, reason=reason, **_actor(user))]
        agree = [
            name for name, position in positions.items() if position == done and name in deciders
        ]
        if len(agree) >= request.needs:
            text = (
                f"{' and '.join(agree)} checked: this {'was' if done else 'was not'} carried out."
            )
            events.append(gate_result(call, "ok" if done else "failed", "person", text))
        return events

    await _commit(log, id, user, "resolution", make_resolution)


async def reply(log: RunLog, id: str, user: User, text: str) -> None:
    if id not in log.state.questions:
        _call(log, id)

    def answer() -> list[ev.Event]:
        if user.id != log.state.started.user:
            raise Refused(f"Only {log.state.started.user} may reply to {id}.")
        if log.state.ending or log.state.cancelled or not log.state.open_question(id):
            raise Conflict(f"{id} is not waiting for a reply.")
        return [ev.Replied(call=id, text=text, **_actor(user))]

    await _commit(log, id, user, "reply", answer)


async def record_control_event(
    log: RunLog, kind: type[ev.Cancelled | ev.Resumed], user: User
) -> None:
    """Cancel or resume a run. A run that has ended is left unchanged."""
    await log.append_if_current(
        lambda: [] if log.state.ending else [kind(**_actor(user))], as_owner=False
    )


def _open_request(log: RunLog, call: Call, expires: datetime | None) -> ev.ApprovalNeeded:
    if call.approval is None:
        raise Conflict(f"Call {call.id} does not need approval.")
    if call.denial:
        raise Conflict(f"Call {call.id} was denied by {call.denial.user}.")
    if call.intent and call.intent.seq > call.approval.seq:
        raise Conflict(f"Call {call.id} is already approved.")
    if (expires or call.approval.expires) <= ev.now():
        raise Conflict(f"The request for call {call.id} has expired.")
    if log.state.cancelled:
        raise Conflict(f"The run of call {call.id} was cancelled.")
    if call.result:
        raise Conflict(f"Call {call.id} is no longer waiting for approval.")
    return call.approval


def _check_decider(user: User, request: ev.ApprovalNeeded | ev.Intent, verb: str) -> None:
    if may_decide(user, request.user, request.tenant, request.roles):
        return
    if not request.roles:
        raise Refused(f"Only the requester, {request.user}, may {verb} this call.")
    if user.id == request.user:
        raise Refused(f"{user.id} made this request, and so cannot {verb} it.")
    roles = " or ".join(request.roles)
    raise Refused(
        f"{user.id} cannot {verb} this: it takes the role {roles} in the requester's tenant."
    )


async def _commit(
    log: RunLog, call: str, user: User, what: str, make: Callable[[], Sequence[ev.Event]]
) -> None:
    """Append the decision. If it is refused, record the attempt and raise."""
    try:
        await log.append_if_current(make, as_owner=False)
    except Refused as refusal:
        notice = ev.Notice(kind=f"{what}_refused", call=call, text=str(refusal), **_actor(user))
        await log.append_if_current(lambda: [notice], as_owner=False)
        raise


def _call(log: RunLog, id: str) -> Call:
    if id not in log.state.calls:
        raise NotFound(f"There is no call {id}.")
    return log.state.calls[id]


def _actor(user: User) -> JsonObject:
    return {"user": user.id, "account": os_account()}
