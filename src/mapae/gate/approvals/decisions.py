"""Records people's decisions: votes, comments, resolutions, replies and cancellations."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from mapae.errors import Cause, Conflict, NotFound, Refused, UsageError
from mapae.gate.approvals.line import (
    current_turn,
    describe,
    first_unfillable,
    may_decide,
    people_in,
    signatures_open_to,
    signed_line,
    valid_signatures,
)
from mapae.gate.approvals.requests import next_request
from mapae.gate.execution.results import gate_result
from mapae.journal import events as ev
from mapae.journal.event_values import LineStep, Signature
from mapae.journal.journal import Journal
from mapae.journal.run_log import RunLog
from mapae.journal.state import Call
from mapae.journal.user_directory import Signer, UserDirectory
from mapae.users import User, os_account
from mapae.values import JsonObject

MAX_COMMENTS, MAX_COMMENT_LENGTH = 50, 2000


@dataclass(frozen=True)
class Decision:
    """One person's decision on a call."""

    journal: Journal
    users: UserDirectory
    log: RunLog
    call: str
    user: User


async def approve(decision: Decision, digest: str, without: Sequence[int] = ()) -> None:
    """Sign the current step. `digest`, if given, must be that of the current card."""
    user, users = decision.user, decision.users
    signer = await users.signer(user)

    async def make(call: Call, asked: ev.ApprovalNeeded, expires: datetime) -> list[ev.Event]:
        if digest not in ("", asked.digest):
            raise Conflict(
                f"Call {call.id} has changed; read its card again.", cause=Cause.of("card_changed")
            )
        rows = len(asked.card.batch.rows) if asked.card.batch else 0
        if without and (asked.sent_back or not rows):
            raise UsageError(f"Call {call.id} has no rows to strike out.")
        if wrong := [row for row in without if not 1 <= row <= rows]:
            raise UsageError(
                f"There is no row {wrong[0]}. The rows are 1 to {rows}.",
                cause=Cause.of("no_such_row", rows=rows),
            )
        line = await signed_line(users, call)
        if user.id in people_in(line):
            raise Conflict(
                f"{user.id} has already approved call {call.id}.",
                cause=Cause.of("already_signed", user=user.id),
            )
        signatures = _signatures(signer, asked, "approve")
        if asked.sent_back:
            resubmitted = next_request(call, line, expires, restart=True)
            return [_vote(asked, signatures[0], approve=True), resubmitted]
        if len(line) > 1 and line[asked.turn].is_complete:
            raise Conflict(
                f"Call {call.id} is already approved.", cause=Cause.of("already_approved")
            )
        everyone = await users.everyone() if len(line) > 1 else []
        signature, line = _sign(line, asked, signatures, everyone)
        vote = _vote(asked, signature, approve=True).changed(without=sorted(set(without)))
        is_same_turn = current_turn(line) in (None, asked.turn)
        return [vote] if is_same_turn else [vote, next_request(call, line, expires)]

    await _decide_on_request(decision, "vote", make)


async def deny(decision: Decision, reason: str) -> None:
    """End the request, as an approver whose turn it is or as its requester."""
    signer = await decision.users.signer(decision.user)

    async def make(call: Call, asked: ev.ApprovalNeeded, expires: datetime) -> list[ev.Event]:
        is_withdrawn = signer.user.id == asked.user
        who = Signature(user=asked.user) if is_withdrawn else _signatures(signer, asked, "deny")[0]
        return [_vote(asked, who, approve=False).changed(reason=reason)]

    await _decide_on_request(decision, "vote", make)


async def send_back(decision: Decision, comment: str) -> None:
    """Return the request to its requester. The line starts again once they give a reason."""
    signer = await decision.users.signer(decision.user)

    async def make(call: Call, asked: ev.ApprovalNeeded, expires: datetime) -> list[ev.Event]:
        if not asked.roles:
            raise Conflict(
                f"Call {call.id} is already with its requester.", cause=Cause.of("with_requester")
            )
        who = _signatures(signer, asked, "send back")[0]
        said = _comment(call, who, comment).changed(sent_back=True)
        request = next_request(call, asked.steps, expires, said, restart=True)
        return [said, request.changed(sent_back=True, roles=[], needs=1)]

    await _decide_on_request(decision, "comment", make)


async def add_reason(decision: Decision, reason: str) -> None:
    """Add the requester's reason to the card. This resubmits a request that was sent back."""

    async def make(call: Call, asked: ev.ApprovalNeeded, expires: datetime) -> list[ev.Event]:
        if not may_decide(decision.user, asked.user, asked.tenant, []):
            raise Refused(
                f"Only the requester, {asked.user}, may add a reason.",
                cause=Cause.of("requester_only", user=asked.user),
            )
        said = _comment(call, Signature(user=asked.user), reason)
        if not asked.sent_back:
            return [said]
        return [said, next_request(call, asked.steps, expires, said, restart=True)]

    await _decide_on_request(decision, "comment", make)


async def resolve(decision: Decision, done: bool, reason: str) -> None:
    """Record a verdict on an unknown outcome. It needs the people of the approval's last step."""
    log, users, user = decision.log, decision.users, decision.user
    call, signer = _call(log, decision.call), await users.signer(user)

    async def make() -> list[ev.Event]:
        if call.in_flight:
            raise Conflict(
                f"Call {call.id} has no result yet. If its process is gone, resume {log.id}.",
                cause=Cause.of("no_result_yet"),
            )
        if not (request := resolvers(call)) or call.result is None or call.settled:
            raise Conflict(
                f"The outcome of call {call.id} is not waiting to be settled.",
                cause=Cause.of("already_settled"),
            )
        signatures = _signatures(signer, request, "resolve")
        latest = {verdict.user: verdict for verdict in call.resolutions}
        same = [verdict for verdict in latest.values() if verdict.done == done]
        agree = await valid_signatures(users, same, request, request.roles)
        used = {name for signature in agree for name in signature.people}
        if not (unused := [one for one in signatures if used.isdisjoint(one.people)]):
            raise Conflict(
                f"{user.id} has already given this verdict on call {call.id}.",
                cause=Cause.of("same_verdict", user=user.id),
            )
        who = _actor(user) | {"on_behalf_of": unused[0].on_behalf_of}
        events: list[ev.Event] = [ev.Resolved(call=call.id, done=done, reason=reason, **who)]
        if len(agree) + 1 >= request.needs:
            people = [*(signature.user for signature in agree), user.id]
            names = " and ".join(people)
            text = f"{names} checked: this {'was' if done else 'was not'} carried out."
            events.append(
                gate_result(
                    call,
                    "ok" if done else "failed",
                    "person",
                    text,
                    cause=Cause.of("found_done" if done else "found_not_done", users=people),
                )
            )
        return events

    await _commit(log, call.id, user, "resolution", partial(_dated, decision, make))


def resolvers(call: Call) -> ev.Intent | ev.ApprovalNeeded | None:
    """Return the event whose `roles` and `needs` say who may settle the call's unknown outcome."""
    return call.intent or call.approval


async def reply(log: RunLog, id: str, user: User, text: str) -> None:
    if id not in log.state.questions:
        _call(log, id)

    async def answer() -> list[ev.Event]:
        if user.id != log.state.started.user:
            raise Refused(
                f"Only {log.state.started.user} may reply to {id}.",
                cause=Cause.of("requester_only", user=log.state.started.user),
            )
        if log.state.ending or log.state.cancelled or not log.state.open_question(id):
            raise Conflict(f"{id} is not waiting for a reply.", cause=Cause.of("no_question"))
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
        raise Conflict(
            f"Call {call.id} does not need approval.", cause=Cause.of("no_approval_needed")
        )
    if call.denial:
        raise Conflict(
            f"Call {call.id} was denied by {call.denial.user}.",
            cause=Cause.of("already_denied", user=call.denial.user),
        )
    if call.intent and call.intent.seq > call.approval.seq:
        raise Conflict(f"Call {call.id} is already approved.", cause=Cause.of("already_approved"))
    if (expires or call.approval.expires) <= ev.now():
        raise Conflict(
            f"The request for call {call.id} has expired.", cause=Cause.of("request_expired")
        )
    if log.state.cancelled:
        raise Conflict(f"The run of call {call.id} was cancelled.", cause=Cause.of("run_cancelled"))
    if call.result:
        raise Conflict(
            f"Call {call.id} is no longer waiting for approval.", cause=Cause.of("not_waiting")
        )
    return call.approval


async def _decide_on_request(
    decision: Decision,
    kind: str,
    make: Callable[[Call, ev.ApprovalNeeded, datetime], Awaitable[list[ev.Event]]],
) -> None:
    """Decide on the request that was open when the run was loaded, which the person has seen."""
    call = _call(decision.log, decision.call)
    seen = call.approval

    async def checked() -> list[ev.Event]:
        asked = call.approval
        expires = await decision.journal.expiry(asked, exact=True) if asked else None
        asked = _open_request(decision.log, call, expires)
        if asked is not seen:
            raise Conflict(
                f"Call {call.id} has changed; read its card again.", cause=Cause.of("card_changed")
            )
        return await make(call, asked, expires or asked.expires)

    await _commit(decision.log, call.id, decision.user, kind, partial(_dated, decision, checked))


def _signatures(
    signer: Signer, request: ev.ApprovalNeeded | ev.Intent, verb: str
) -> list[Signature]:
    """Return the ways in which the user may decide, or raise with the reason why they may not."""
    if found := signatures_open_to(signer, request.user, request.tenant, request.roles):
        return found
    if not request.roles:
        raise Refused(
            f"Only the requester, {request.user}, may {verb} this call.",
            cause=Cause.of("requester_only", user=request.user),
        )
    name, who = signer.user.id, describe(LineStep(roles=request.roles))
    if name == request.user:
        raise Refused(
            f"{name} made this request, and so cannot {verb} it.", cause=Cause.of("own_request")
        )
    if isinstance(request, ev.ApprovalNeeded) and len(request.line) > 1:
        raise Refused(
            f"{name} cannot {verb} this now: it is the turn of step {request.turn + 1} ({who}).",
            cause=Cause.of("not_your_turn", step=request.turn + 1),
        )
    article = "the " if who.startswith("role ") else ""
    raise Refused(
        f"{name} cannot {verb} this: it takes {article}{who} in the requester's tenant.",
        cause=Cause.of("not_an_approver"),
    )


def _sign(
    line: list[LineStep], asked: ev.ApprovalNeeded, options: list[Signature], everyone: list[User]
) -> tuple[Signature, list[LineStep]]:
    """Choose a signature that counts nobody twice, and leaves enough people for later steps."""
    used, step, blocked = people_in(line), line[asked.turn], None
    was_fillable = len(line) > 1 and not first_unfillable(line, asked.user, asked.tenant, everyone)
    for signature in (option for option in options if used.isdisjoint(option.people)):
        signed = [*line]
        signed[asked.turn] = step.changed(signed=[*step.signed, signature])
        blocked = was_fillable and first_unfillable(signed, asked.user, asked.tenant, everyone)
        if not blocked:
            return signature, signed
    names = " or ".join(sorted({name for option in options for name in option.people}))
    if blocked:
        raise Refused(
            f"Step {line.index(blocked) + 1} needs {names}, and nobody signs twice. "
            "Someone else must sign this step.",
            cause=Cause.of("needed_later", step=line.index(blocked) + 1),
        )
    raise Conflict(
        f"{options[0].on_behalf_of} has already approved call {asked.call}.",
        cause=Cause.of("already_signed", user=options[0].on_behalf_of),
    )


def _vote(asked: ev.ApprovalNeeded, who: Signature, *, approve: bool) -> ev.Voted:
    place: JsonObject = {"call": asked.call, "asked": asked.seq, "step": asked.turn}
    return ev.Voted(**place, **who.model_dump(), account=os_account(), approve=approve)


def _comment(call: Call, who: Signature, text: str) -> ev.Commented:
    if not text.strip():
        raise UsageError("The comment is empty.", cause=Cause.of("comment_empty"))
    if len(text) > MAX_COMMENT_LENGTH or len(call.comments) >= MAX_COMMENTS:
        raise UsageError(
            f"A request may have {MAX_COMMENTS} comments of {MAX_COMMENT_LENGTH:,} characters.",
            cause=Cause.of(
                "too_many_comments", count=MAX_COMMENTS, length=f"{MAX_COMMENT_LENGTH:,}"
            ),
        )
    return ev.Commented(call=call.id, **who.model_dump(), account=os_account(), text=text.strip())


async def _commit(
    log: RunLog, call: str, user: User, what: str, make: Callable[[], Awaitable[list[ev.Event]]]
) -> None:
    """Append the decision, making it again if others appended first. Record a refused attempt."""
    try:
        while True:
            seq, events = log.seq, await make()
            if await log.append_if_current(partial(_if_at, log, seq, events), as_owner=False):
                return
    except Refused as refusal:
        notice = ev.Notice(kind=f"{what}_refused", call=call, text=str(refusal), **_actor(user))
        await log.append_if_current(lambda: [notice], as_owner=False)
        raise


async def _dated(
    decision: Decision, make: Callable[[], Awaitable[list[ev.Event]]]
) -> list[ev.Event]:
    """Date the person's action after their earlier ones, even if the clock has stepped back."""
    events, at = await make(), await decision.journal.next_time(decision.user.id)
    return [e.model_copy(update={"at": at}) if isinstance(e, ev.UserAction) else e for e in events]


def _if_at(log: RunLog, seq: int, events: list[ev.Event]) -> list[ev.Event]:
    return events if log.seq == seq else []


def _call(log: RunLog, id: str) -> Call:
    if id not in log.state.calls:
        raise NotFound(f"There is no call {id}.")
    return log.state.calls[id]


def _actor(user: User) -> JsonObject:
    return {"user": user.id, "account": os_account()}
