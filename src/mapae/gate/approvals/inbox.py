"""Lists the calls that wait for an approval, or for someone to settle an unknown outcome."""

from contextlib import closing
from datetime import datetime
from itertools import islice
from typing import Literal

from sqlalchemy import Connection

from mapae.gate.approvals.decisions import resolvers
from mapae.gate.approvals.line import comments_on, signatures_open_to, signed_line, valid_signatures
from mapae.gate.display import display_value, present_card
from mapae.journal import pauses
from mapae.journal.event_values import Card, LineStep
from mapae.journal.indexes import changes
from mapae.journal.journal import Journal
from mapae.journal.run_log import RunLog
from mapae.journal.state import Call
from mapae.journal.user_directory import Signer, UserDirectory
from mapae.privacy.vault import Policy, Vault
from mapae.users import User
from mapae.values import Frozen, Json, JsonObject


class Pending(Frozen):
    call: str
    run: str
    tool: str
    reason: Literal["approval", "unknown"]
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
    may_decide: bool
    card: Card

    def to_json(self) -> JsonObject:
        return self.model_dump(mode="json", exclude={"card": {"image"}})


async def inbox(
    journal: Journal,
    users: UserDirectory,
    policy: Policy,
    user: User | None,
    limit: int,
    offset: int,
) -> list[Pending]:
    """Return the calls that `user` requested or may decide, oldest first. None returns all."""

    signer = user and await users.signer(user)

    def concerns(change: changes.Change) -> bool:
        return not signer or _concerns(signer, change.user, change.roles)

    def read(connection: Connection) -> list[tuple[RunLog, str]]:
        with closing(changes.undecided(connection, user.tenant if user else None)) as found:
            page = list(islice(filter(concerns, found), offset, offset + limit))
        return [(journal.read_run(connection, change.run), change.call) for change in page]

    found = await journal.database.read(read)
    entries = [await pending(users, policy, log, log.state.calls[id], user) for log, id in found]
    spans = await journal.database.read(pauses.spans)
    return [
        entry.changed(expires=entry.expires and pauses.extended(entry.expires, entry.at, spans))
        for entry in entries
        if entry
    ]


async def inbox_size(journal: Journal, users: UserDirectory, user: User) -> int:
    signer = await users.signer(user)
    groups = await journal.database.read(lambda c: changes.count_undecided(c, user.tenant))
    return sum(count for requester, roles, count in groups if _concerns(signer, requester, roles))


def _concerns(signer: Signer, requester: str, roles: list[str]) -> bool:
    """Assumes that the change is in the user's tenant."""
    user = signer.user
    return user.id == requester or bool(signatures_open_to(signer, requester, user.tenant, roles))


async def pending(
    users: UserDirectory, policy: Policy, log: RunLog, call: Call, user: User | None
) -> Pending | None:
    """Describe a call that waits for a decision, or return None if it does not."""
    asked, started = call.approval, log.state.started
    turn = 0
    if call.result and not call.settled and (terms := resolvers(call)):
        signed = await valid_signatures(users, call.resolutions, terms, terms.roles)
        line = [LineStep(roles=terms.roles, needs=terms.needs, signed=signed)]
    elif (terms := asked) and not (
        call.result or call.in_flight or call.denial or log.state.cancelled
    ):
        line, turn = await signed_line(users, call), terms.turn
    else:
        return None
    arguments = asked.arguments if asked else call.proposed.arguments
    card = (
        asked.card.changed(comments=comments_on(call))
        if asked
        else Card(requester=started.user, request=started.message, risk=call.proposed.risk)
    )
    signer = user and await users.signer(user)
    vault = Vault(policy, log.pii_values)
    return Pending(
        call=call.id,
        run=log.id,
        tool=call.proposed.tool,
        reason="unknown" if call.result else "approval",
        at=terms.at,
        arguments=display_value(vault, arguments),
        digest=terms.digest,
        needs=terms.needs,
        roles=terms.roles,
        expires=asked.expires if asked and not call.result else None,
        signed=[signature.user for signature in line[turn].signed],
        line=line,
        turn=turn,
        sent_back=bool(asked and asked.sent_back and not call.result),
        may_decide=bool(
            signer and signatures_open_to(signer, terms.user, terms.tenant, terms.roles)
        ),
        card=present_card(vault, card, to_requester=user is not None and user.id == started.user),
    )
