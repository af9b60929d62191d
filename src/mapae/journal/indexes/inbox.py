"""Selects the calls in each view of an inbox. Their events, not this index, are authoritative."""

import json
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from mapae.errors import UsageError
from mapae.journal.indexes import search
from mapae.journal.indexes.changes import is_undecided
from mapae.journal.tables import IS_OPEN, changes, decisions, runs
from mapae.journal.user_directory import Signer
from mapae.users import User
from mapae.values import Frozen, replace_surrogates

View = Literal["open", "turn", "others", "decided"]
Condition = sa.ColumnElement[bool]


class InboxQuery(Frozen):
    view: View = "open"
    search: str = ""
    tool: str = ""
    requester: str = ""
    newest_first: bool = False
    after: str = ""
    offset: int = 0
    limit: int = 200


class InboxRow(NamedTuple):
    call: str
    run: str
    seq: int
    """The run's last event, which changes whenever the call may have."""


def page(
    connection: sa.Connection, digest: search.Digest, signer: Signer | None, query: InboxQuery
) -> list[InboxRow]:
    """List calls by the start of their run, which no decision changes, or else by decision time."""
    seq = sa.select(runs.c.seq).where(runs.c.id == changes.c.run).scalar_subquery()
    found = sa.select(changes.c.call, changes.c.run, seq)
    order: list[Any] = [
        changes.c.started,
        changes.c.run,
        sa.func.length(changes.c.call),
        changes.c.call,
    ]
    if signer:
        found = found.where(changes.c.tenant == signer.user.tenant)
    if signer and query.view == "decided":
        own = (decisions.c.call == changes.c.call) & (decisions.c.user == signer.user.id)
        found, order = found.join(decisions, own), [decisions.c.at, decisions.c.call]
    if query.after:
        at = found.with_only_columns(*order).where(changes.c.call == _storable(query.after))
        if not (last := connection.execute(at).first()):
            raise UsageError(f"`after` must be a call from this list, and {query.after} is not.")
        position, cursor = sa.tuple_(*order), sa.tuple_(*map(sa.literal, last))
        found = found.where(position < cursor if query.newest_first else position > cursor)
    if query.view != "decided":
        found = found.where(_in_view(connection, signer, query.view))
    if text := _storable(query.search):
        found = found.where(_matches(connection, digest, text))
    for column, value in ((changes.c.tool, query.tool), (changes.c.user, query.requester)):
        if value.strip():
            found = found.where(sa.func.lower(column) == sa.func.lower(_storable(value)))
    found = found.order_by(*(map(sa.desc, order) if query.newest_first else order))
    rows = connection.execute(found.offset(query.offset).limit(query.limit))
    return [InboxRow(*row) for row in rows]


def count_turns(connection: sa.Connection, signer: Signer) -> int:
    own = (changes.c.tenant == signer.user.tenant) & _in_view(connection, signer, "turn")
    return connection.execute(
        sa.select(sa.func.count()).select_from(changes).where(own)
    ).scalar_one()


def _matches(connection: sa.Connection, digest: search.Digest, text: str) -> Condition:
    id = text.lower()
    if connection.scalar(sa.select(runs.c.id).where(runs.c.id == id.partition("-")[0])):
        return (changes.c.call if "-" in id else changes.c.run) == id
    return search.matching(connection, digest, text, changes.c.run, changes.c.call)


def _in_view(connection: sa.Connection, signer: Signer | None, view: View) -> Condition:
    waits = sa.and_(IS_OPEN, is_undecided(connection))
    if signer is None:
        return waits
    me, people = signer.user, [signer.user, *signer.deputy_for]
    is_mine = changes.c.user == me.id
    may_sign = sa.or_(
        _may_sign(me), *(_may_sign(one) & _has_not_signed(one.id) for one in signer.deputy_for)
    )
    is_turn = sa.case(
        (is_mine, changes.c.roles == "[]"), else_=may_sign & _has_not_signed(me.id)
    ) & changes.c.call.not_in(_fully_approved())
    if view == "turn":
        return waits & is_turn
    concerns = sa.or_(is_mine, *map(_may_sign, people), _has_decided(me))
    return waits & concerns & (~is_turn if view == "others" else sa.true())


def _may_sign(user: User) -> Condition:
    """The SQL form of `may_decide`, for a request of someone else. LIKE would ignore case."""
    names = [f"@{user.id}", *(role for role in user.roles if not role.startswith("@"))]
    listed = sa.literal(", ").concat(sa.func.substr(changes.c.roles, 2))
    has_role = [sa.func.replace(listed, f", {json.dumps(name)}", "") != listed for name in names]
    return (changes.c.user != user.id) & sa.or_(*has_role)


@lru_cache(maxsize=256)
def _has_not_signed(user: str) -> Condition:
    """A verdict that someone contradicts does not count, so that its giver looks again."""
    own, other = decisions.alias(), decisions.alias()
    is_disputed = sa.exists().where(
        other.c.call == own.c.call, other.c.is_open, other.c.verdict != own.c.verdict
    )
    is_theirs = (own.c.user == user) | (own.c.on_behalf_of == user)
    signed = sa.select(own.c.call).where(own.c.is_open == sa.true(), is_theirs, ~is_disputed)
    return changes.c.call.not_in(signed)


def _has_decided(user: User) -> Condition:
    return sa.exists().where(decisions.c.call == changes.c.call, decisions.c.user == user.id)


@cache
def _fully_approved() -> sa.Select[str]:
    """Select requests whose last step is signed, and whose run is held or about to continue."""
    run, change, vote = runs.alias(), changes.alias(), decisions.alias()
    is_held = (run.c.status == "waiting") & run.c.reason.in_(("paused", "config"))
    moving = sa.select(run.c.id).where((run.c.status == "running") | is_held)
    votes = sa.select(sa.func.count()).where(vote.c.call == change.c.call, vote.c.at >= change.c.at)
    is_signed = votes.where(vote.c.is_open).scalar_subquery() >= change.c.needs
    return sa.select(change.c.call).where(
        change.c.run.in_(moving),
        change.c.expires.is_not(None),
        change.c.settled.is_(None),
        is_signed,
    )


def _storable(text: str) -> str:
    return replace_surrogates(text).replace("\0", "?").strip()
