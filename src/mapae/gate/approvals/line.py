"""Approval lines: which steps a call needs, who may sign each, and whose turn it is."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from mapae.config.contract import Approval, Risk
from mapae.control_flow import CallRejected
from mapae.errors import Cause
from mapae.gate.approvals.thresholds import is_reached
from mapae.journal import events as ev
from mapae.journal.event_values import Comment, LineStep, Signature
from mapae.journal.state import Call
from mapae.journal.user_directory import Revocations, Signer, UserDirectory
from mapae.users import User
from mapae.values import Json, JsonObject

PERSON = "@"
"""In a request's `roles`, this prefix names one user instead of a role."""


@dataclass(frozen=True)
class EarlierPart:
    """An earlier change by the same tool in the conversation."""

    arguments: Json
    signed_steps: Collection[int] = ()
    """The numbers of the line's steps that signed it."""


def build_line(
    approval: Approval,
    risk: Risk,
    variables: JsonObject,
    managers: Sequence[str],
    parts: Sequence[EarlierPart] = (),
) -> list[LineStep]:
    """Return the steps that apply to a call. `managers` starts with the requester's own.

    Each `when` also sees the call's total with the earlier parts that its step did not sign, so a
    payment cannot be split to stay in a lower tier.
    """
    unsigned = [part.arguments for part in parts if not part.signed_steps]
    if not is_reached(approval.when, "approval.when", variables, unsigned):
        return []
    line = []
    for number, step in enumerate(approval.steps(risk)):
        unsigned = [part.arguments for part in parts if number not in part.signed_steps]
        if is_reached(step.when, f"approval.line.{number}.when", variables, unsigned):
            level = step.manager or 0
            roles = [PERSON + name for name in managers[level - 1 : level]] if level else step.roles
            if not roles:
                whose = "the requester has no manager" + (
                    f" {level} levels up" if level > 1 else ""
                )
                raise _unfillable(number, whose)
            line.append(LineStep(roles=roles, needs=step.count, number=number, manager=level))
    return line


def check_fillable(
    line: Sequence[LineStep], requester: User, users: Sequence[User], *, is_line: bool = True
) -> None:
    """Deny a call unless enough different people exist to sign every step."""
    if not (step := first_unfillable(line, requester.id, requester.tenant, users)):
        return
    exist = len(_candidates(step, requester.id, requester.tenant, users))
    if exist >= step.needs:
        raise _unfillable(
            step.number, f"{describe(step)} must sign an earlier step, and nobody signs twice"
        )
    reason = (
        f"{step.needs} approvers other than the requester with the role "
        f"{' or '.join(step.roles)}, and there {'is' if exist == 1 else 'are'} only {exist}"
    )
    if is_line:
        raise _unfillable(step.number, f"it needs {reason}")
    raise CallRejected(
        "denied",
        "approval",
        f"This needs {reason}.",
        "approval",
        cause=Cause.of("too_few_approvers", needs=step.needs, exist=exist),
    )


def first_unfillable(
    line: Sequence[LineStep], requester: str, tenant: str, users: Sequence[User]
) -> LineStep | None:
    """Return the first step whose missing signatures cannot come from people who have not signed.

    One person may qualify for several steps, so this is a bipartite matching.
    """
    used = people_in(line)
    seats = [step for step in line for _ in range(step.needs - len(step.signed))]
    options = {
        step.number: [n for n in _candidates(step, requester, tenant, users) if n not in used]
        for step in line
    }
    seat_of: dict[str, int] = {}

    def fill(seat: int, tried: set[str]) -> bool:
        for name in options[seats[seat].number][: len(seats)]:
            if name not in tried:
                tried.add(name)
                if name not in seat_of or fill(seat_of[name], tried):
                    seat_of[name] = seat
                    return True
        return False

    return next((step for seat, step in enumerate(seats) if not fill(seat, set())), None)


def may_decide(user: User, requester: str, tenant: str, roles: Sequence[str]) -> bool:
    """Return whether the user may vote in their own right. With no `roles`, only the requester."""
    if user.tenant != tenant:
        return False
    if not roles:
        return user.id == requester
    own = [PERSON + user.id, *(role for role in user.roles if not role.startswith(PERSON))]
    return user.id != requester and any(role in roles for role in own)


def signatures_open_to(
    signer: Signer, requester: str, tenant: str, roles: Sequence[str]
) -> list[Signature]:
    """Return the ways in which someone may sign: in their own right first, then as a deputy."""
    user = signer.user
    own = [Signature(user=user.id)] if may_decide(user, requester, tenant, roles) else []
    if not roles or user.id == requester:
        return own
    absent = [other for other in signer.deputy_for if may_decide(other, requester, tenant, roles)]
    return own + [Signature(user=user.id, on_behalf_of=other.id) for other in absent]


def is_approver_of(signer: Signer, started: ev.RunStarted, call: Call) -> bool:
    """Return whether someone may see a call as its approver. Later steps wait for their turn."""
    user, asked = signer.user, call.approval
    has_acted = any(act.user == user.id for act in (*call.votes, *call.comments))
    if has_acted and asked and asked.line and user.tenant == started.tenant:
        return True
    audiences = [step.roles for step in asked.steps[: asked.turn + 1]] if asked else []
    if call.intent and (call.unknown or call.resolutions):
        audiences.append(call.intent.roles)
    return any(signatures_open_to(signer, started.user, started.tenant, r) for r in audiences)


async def valid_signatures(
    users: UserDirectory,
    actions: Sequence[ev.Voted | ev.Resolved],
    request: ev.ChangeEvent,
    roles: Sequence[str],
    used: Collection[str] = (),
    revocations: Revocations | None = None,
) -> list[Signature]:
    """Keep the signatures that still count: unrevoked, qualified today, and each person's first."""
    valid: list[Signature] = []
    taken = set(used)
    for action in actions:
        signature = Signature(user=action.user, on_behalf_of=action.on_behalf_of)
        revoked = revocations or await users.revocations(*signature.people)
        principal = await users.get(action.on_behalf_of or action.user)
        # A manager step or a deputy needs no role, so a removed user would otherwise still count.
        is_present = not roles or all([await users.exists(name) for name in signature.people])
        if (
            is_present
            and taken.isdisjoint(signature.people)
            and may_decide(principal, request.user, request.tenant, roles)
            and not any(revoked.covers(name, action.at) for name in signature.people)
        ):
            valid.append(signature)
            taken |= signature.people
    return valid


async def signed_line(
    users: UserDirectory, call: Call, revocations: Revocations | None = None
) -> list[LineStep]:
    """Return the steps of the call's request, each with the signatures that count now.

    A list of many calls passes `revocations`, so that they are read only once.
    """
    assert call.approval
    asked, votes = call.approval, [vote for vote in call.votes if vote.approve]
    line: list[LineStep] = []
    for position, step in enumerate(asked.steps):
        its = [vote for vote in votes if vote.step == position and not asked.sent_back]
        signed = await valid_signatures(users, its, asked, step.roles, people_in(line), revocations)
        line.append(step.changed(signed=signed))
    return line


def current_turn(line: Sequence[LineStep]) -> int | None:
    """Return the position of the first step that lacks signatures, or None if none does."""
    return next((position for position, step in enumerate(line) if not step.is_complete), None)


def people_in(line: Iterable[LineStep]) -> set[str]:
    return {name for step in line for signature in step.signed for name in signature.people}


def comments_on(call: Call, *new: ev.Commented) -> list[Comment]:
    return [Comment(**vars(event)) for event in (*call.comments, *new)]


def describe(step: LineStep) -> str:
    """Say who signs a step, as `lee` or `role dept_head or director`."""
    people = [role.removeprefix(PERSON) for role in step.roles if role.startswith(PERSON)]
    roles = [role for role in step.roles if not role.startswith(PERSON)]
    return " or ".join([*people, *([f"role {' or '.join(roles)}"] if roles else [])])


def _candidates(step: LineStep, requester: str, tenant: str, users: Sequence[User]) -> list[str]:
    if step.manager:  # who may not have signed in yet
        return [role.removeprefix(PERSON) for role in step.roles]
    return [user.id for user in users if may_decide(user, requester, tenant, step.roles)]


def _unfillable(number: int, cause: str) -> CallRejected:
    reason = f"Step {number + 1} of the approval line cannot be filled: {cause}."
    return CallRejected(
        "denied",
        "approval",
        reason,
        f"approval.line.{number}",
        cause=Cause.of("line_unfillable", step=number + 1),
    )
