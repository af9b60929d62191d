"""Words an approval line: who signs each step, who has signed, and whose turn it is."""

from typing import Literal, NamedTuple

from mapae.gate.approvals.line import PERSON
from mapae.gate.approvals.pending import Pending
from mapae.gate.states import AWAITS_VOTE
from mapae.journal import events as ev
from mapae.journal.event_values import Comment, LineStep, Signature, Verdict
from mapae.server.rendering.i18n import Translations

Request = Pending | ev.ApprovalNeeded


class StepProgress(NamedTuple):
    step: LineStep
    state: Literal["signed", "turn", "later", "unsigned"]


def line_progress(request: Request) -> list[StepProgress]:
    steps = request.line if isinstance(request, Pending) else request.steps
    turn = None if request.sent_back else request.turn
    is_over = isinstance(request, Pending) and request.state not in AWAITS_VOTE
    return [
        StepProgress(
            step,
            "signed"
            if step.is_complete
            else "unsigned"
            if is_over
            else "turn"
            if at == turn
            else "later",
        )
        for at, step in enumerate(steps)
    ]


def signers_of(roles: list[str], i18n: Translations) -> str:
    """Name the people or roles that may sign a step."""
    names = [r.removeprefix(PERSON) if r[:1] == PERSON else i18n.label("role", r) for r in roles]
    return i18n.text("row.or").join(names)


def step_title(step: LineStep, i18n: Translations) -> str:
    who = signers_of(step.roles, i18n)
    if step.manager:
        return f"{who} ({manager_title(step.manager, i18n)})"
    return who if step.needs == 1 else i18n.text("line.several", roles=who, n=step.needs)


def manager_title(level: int, i18n: Translations) -> str:
    return i18n.text("line.manager" if level == 1 else "line.higher_manager", n=level)


def signed_by(
    action: Signature | Comment | Verdict | ev.Voted | ev.Resolved | ev.Commented,
    i18n: Translations,
) -> str:
    """Name the person who acted and, for a deputy, the person for whom they did."""
    if not action.on_behalf_of:
        return action.user
    return i18n.text("line.deputy", user=action.user, absent=action.on_behalf_of)


def comment_line(comment: Comment, i18n: Translations) -> str:
    key = "line.sent_back_by" if comment.sent_back else "line.reason_by"
    return i18n.text(key, user=signed_by(comment, i18n), text=comment.text)


def verdict_line(verdict: Verdict, i18n: Translations) -> str:
    line = (
        f"{signed_by(verdict, i18n)}: {i18n.text('card.done' if verdict.done else 'card.not_done')}"
    )
    return f"{line} (“{verdict.reason}”)" if verdict.reason else line
