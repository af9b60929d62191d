"""Lists the calls that wait for an approval, or for someone to settle an unknown outcome."""

from contextlib import closing
from datetime import datetime
from itertools import islice
from typing import Literal

from sqlalchemy import Connection

from mapae.gate.approvals.requests import may_decide, still_eligible, valid_approvers
from mapae.gate.display import display_value, present_card
from mapae.journal import pauses
from mapae.journal.event_values import Card
from mapae.journal.indexes import changes
from mapae.journal.journal import Journal
from mapae.journal.run_log import RunLog
from mapae.journal.state import Call
from mapae.journal.user_directory import UserDirectory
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

    def concerns(change: changes.Change) -> bool:
        return not user or _concerns(user, change.user, change.roles)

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


async def inbox_size(journal: Journal, user: User) -> int:
    groups = await journal.database.read(lambda c: changes.count_undecided(c, user.tenant))
    return sum(count for requester, roles, count in groups if _concerns(user, requester, roles))


def _concerns(user: User, requester: str, roles: list[str]) -> bool:
    """Assumes that the change is in the user's tenant."""
    return user.id == requester or may_decide(user, requester, user.tenant, roles)


async def pending(
    users: UserDirectory, policy: Policy, log: RunLog, call: Call, user: User | None
) -> Pending | None:
    """Describe a call that waits for a decision, or return None if it does not."""
    asked, started = call.approval, log.state.started
    if call.result and not call.settled and (terms := call.intent or asked):
        revoked = await users.revocations()
        names = [r.user for r in call.resolutions if not revoked.covers(r.user, r.at)]
        names = await still_eligible(users, names, terms)
    elif (terms := asked) and not (
        call.result or call.in_flight or call.denial or log.state.cancelled
    ):
        names = await valid_approvers(users, call)
    else:
        return None
    arguments = asked.arguments if asked else call.proposed.arguments
    card = (
        asked.card
        if asked
        else Card(requester=started.user, request=started.message, risk=call.proposed.risk)
    )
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
        signed=names,
        may_decide=user is not None and may_decide(user, terms.user, terms.tenant, terms.roles),
        card=present_card(vault, card, to_requester=user is not None and user.id == started.user),
    )
