"""`Pending`: a call's card, signatures and state, as one person sees them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, Self

from mapae.gate.approvals.decisions import resolvers
from mapae.gate.approvals.line import (
    comments_on,
    people_in,
    signatures_open_to,
    signed_line,
    valid_signatures,
)
from mapae.gate.display import display_value, present_card, present_words
from mapae.gate.states import AWAITS_VERDICT, AWAITS_VOTE, call_state, denial_of, verdicts
from mapae.journal import pauses
from mapae.journal.event_values import CallState, Card, Comment, LineStep, Signature, Verdict
from mapae.journal.journal import Journal
from mapae.journal.run_log import RunLog
from mapae.journal.state import Call, RunState
from mapae.journal.user_directory import Revocations, Signer, UserDirectory
from mapae.privacy.vault import Policy, Vault
from mapae.threads import offload
from mapae.users import User
from mapae.values import Frozen, Json, JsonObject


class Pending(Frozen):
    call: str
    run: str
    tool: str
    reason: Literal["approval", "unknown"]
    state: CallState
    """Where the call stands, such as `approval`, `held`, `disputed` or `withdrawn`."""
    at: datetime
    arguments: Json
    digest: str
    needs: int
    roles: list[str]
    expires: datetime | None
    signed: list[str]
    """The users who have approved, or who have given a verdict on the unknown outcome."""
    line: list[LineStep]
    """The steps, with the signatures that count now. A plain approval has one step."""
    turn: int
    """The position in `line` of the step that `needs`, `roles` and `signed` describe."""
    sent_back: bool
    """True if an approver returned it, so that it waits for the requester's reason."""
    verdicts: list[Verdict]
    """What each person who checked an unknown outcome found."""
    denial: Comment | None
    """Who denied or withdrew the request, and why."""
    may_decide: bool
    my_turn: bool
    """True if it waits for a decision that the user can give now."""
    on_behalf_of: str
    """The absent person, if the user would decide as their deputy."""
    erased: bool
    """True if the conversation was deleted, so that the card has no text."""
    card: Card

    def to_json(self) -> JsonObject:
        return self.model_dump(mode="json", exclude={"card": {"image"}})


def is_waiting(run: RunState, call: Call) -> bool:
    """Return whether the call has an open request, or an unknown outcome to settle."""
    if call.result:
        return not call.settled and resolvers(call) is not None
    return bool(call.approval) and not (call.in_flight or call.denial or run.cancelled)


@dataclass(frozen=True)
class CardReader:
    """Describes calls to one user or, without one, to an operator."""

    users: UserDirectory
    policy: Policy
    signer: Signer | None
    pause_spans: list[pauses.Span]
    revocations: Revocations

    @classmethod
    async def open(
        cls, journal: Journal, users: UserDirectory, policy: Policy, user: User | None
    ) -> Self:
        signer = await users.signer(user) if user else None
        spans = await journal.database.lookup(pauses.spans)
        return cls(users, policy, signer, spans, await users.revocations())

    async def describe(self, log: RunLog, call: Call) -> Pending:
        """Describe a call that was asked about or sent, whether or not it still waits."""
        asked, started = call.approval, log.state.started
        is_open, is_lost = is_waiting(log.state, call), bool(call.result and not call.settled)
        is_outcome = is_lost or bool(call.resolutions) or not asked
        terms = resolvers(call) if is_outcome else asked
        assert terms
        expires, turn = None, 0
        if asked and not is_outcome:
            line = (
                await signed_line(self.users, call, self.revocations)
                if is_open
                else _recorded_line(call)
            )
            expires = (
                pauses.extended(asked.expires, asked.at, self.pause_spans) if is_open else None
            )
            turn, checked = asked.turn, []
        else:
            signed = await valid_signatures(self.users, call.resolutions, terms, terms.roles)
            line = [LineStep(roles=terms.roles, needs=terms.needs, signed=signed)]
            names = {signature.user for signature in signed}
            checked = [v for v in verdicts(call.resolutions) if v.user in names or not is_open]
        state = call_state(log.state, call, expires)
        options = []
        if self.signer and is_open and state != "expired":
            options = signatures_open_to(self.signer, terms.user, terms.tenant, terms.roles)
        used = set() if state == "disputed" else people_in(line)
        unused = [one for one in options if used.isdisjoint(one.people)]
        card = Card(requester=started.user, request=started.message, risk=call.proposed.risk)
        if asked:
            card = asked.card.changed(requester=started.user, comments=comments_on(call))
        if card.batch and call.struck_rows:
            card = card.changed(batch=card.batch.counted(call.struck_rows))
        vault, denial = Vault(self.policy, log.pii_values), denial_of(call)
        is_requester = self.signer is not None and self.signer.user.id == started.user
        arguments = (asked or call.proposed).arguments
        arguments = await offload(arguments, display_value, vault, arguments)
        card = await offload(card, present_card, vault, card, to_requester=is_requester)
        return Pending(
            call=call.id,
            run=log.id,
            tool=call.proposed.tool,
            reason="unknown" if is_outcome else "approval",
            state=state,
            at=terms.at,
            arguments=arguments,
            digest=terms.digest,
            needs=terms.needs,
            roles=terms.roles,
            expires=expires,
            signed=[signature.user for signature in line[turn].signed],
            line=line,
            turn=turn,
            sent_back=state == "returned",
            verdicts=[present_words(vault, one, "reason") for one in checked],
            denial=denial and present_words(vault, denial, "text"),
            may_decide=bool(options),
            my_turn=bool(unused) and state in (*AWAITS_VOTE, *AWAITS_VERDICT),
            on_behalf_of=unused[0].on_behalf_of if unused else "",
            erased=log.erased,
            card=card,
        )


def _recorded_line(call: Call) -> list[LineStep]:
    """Return the line as it was signed, whatever has become of its signers since."""
    assert call.approval
    approvers = call.intent.approvers if call.intent else None
    votes = {vote.user: vote for vote in call.votes if vote.approve}.values()
    counted = [vote for vote in votes if approvers is None or vote.user in approvers]
    return [
        step.changed(signed=[Signature(**vars(vote)) for vote in counted if vote.step == at])
        for at, step in enumerate(call.approval.steps)
    ]
