"""The search index. It finds calls and runs by a value, and stores only keyed digests.

A change is found by each value in its arguments and by its result's reference. These terms outlive
erasure, like the other facts. It is also found by the words on its card, and a run by the
identifiers and personal data in its message. Those terms are deleted with the content.
Names are terms too: the tool of a change, and the people who acted on a run or were affected.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Literal

import sqlalchemy as sa

from mapae.errors import Cause, UsageError
from mapae.journal import events as ev
from mapae.journal.database import execute_raw
from mapae.journal.tables import runs, search_terms
from mapae.values import Json, JsonObject, leaves, replace_surrogates, to_text

Digest = Callable[..., str]

MAX_VALUES, MAX_WORDS = 20_000, 200
"""The most terms of each kind that one event adds."""
MAX_TEXT = 2000
"""Only this many characters of a text are indexed."""
MAX_SEARCH_WORDS = 20
RARE = 1000

_PLACEHOLDER = re.compile(r"\[([A-Z][A-Z0-9_]*)_[a-z2-9]{3,8}\]")
_AMOUNT = re.compile(r"[₩$€]? ?[-+]?(\d[\d,]*)(?:\.(\d*?)0*)? ?(?:원|won|krw|usd)?")
_WORD = re.compile(r"[a-z\d]+(?:(?:[-_./@]|(?<=\d),(?=\d{3}(?!\d)))[a-z\d]+)*|[^\W\da-z_]+")
_PARTICLE = re.compile(r"(?<=..)(?:으로|에서|에게|님|[을를이가은는에의로도와과])$")
_ADD = sa.text(
    "INSERT INTO search_terms (run, call, term, is_value) VALUES (:run, :call, :term, :is_value) "
    "ON CONFLICT DO NOTHING"
)


def matching(
    connection: sa.Connection,
    digest: Digest,
    text: str,
    run: sa.ColumnElement[str],
    call: sa.ColumnElement[str] | None = None,
    *,
    exact: bool = False,
) -> sa.ColumnElement[bool]:
    """Return a condition that the run or call in these columns has this value, or all its words.

    With `exact`, only a whole value of a change's arguments, or its reference, matches.
    """
    text = replace_surrogates(text).strip()
    words = set() if exact else set(_words(text[:MAX_TEXT])) - {""}
    if len(text) > MAX_TEXT or len(words) > MAX_SEARCH_WORDS:
        raise UsageError(
            f"A search may have {MAX_SEARCH_WORDS} words and {MAX_TEXT:,} characters.",
            cause=Cause.of("search_too_long", words=MAX_SEARCH_WORDS, length=f"{MAX_TEXT:,}"),
        )

    def terms(word: str) -> list[int]:
        return [_term(digest(kind, word)) for kind in (("value",) if exact else ("value", "word"))]

    def has(wanted: list[int]) -> sa.Exists:
        found = sa.exists().where(search_terms.c.run == run, search_terms.c.term.in_(wanted))
        return found if call is None else found.where(search_terms.c.call == call)

    whole = terms(normalized(text)) + [_term(digest("argument", v)) for v in _as_audited(text)]
    groups = [whole + terms(word) for word in words] or [whole]
    condition = sa.and_(*map(has, groups))
    # Start from a rare word's few rows. With only common words, a list soon has its first page.
    for group in groups:
        ids = sa.select(search_terms.c.run if call is None else search_terms.c.call)
        rare = connection.scalars(ids.where(search_terms.c.term.in_(group)).limit(RARE)).all()
        if len(rare) < RARE:
            return (run if call is None else call).in_(set(rare)) & condition
    return condition


def has_name(
    connection: sa.Connection, digest: Digest, kind: Literal["tool", "person"], name: str
) -> sa.ColumnElement[bool]:
    """Return a condition that a run has a change by this tool, or involves this person.

    An empty tool name matches any change.
    """
    found = sa.select(search_terms.c.run).where(search_terms.c.term == _term(digest(kind, name)))
    own = found.where(search_terms.c.run == runs.c.id)
    condition: sa.ColumnElement[bool] = own.exists()
    candidates = [found]
    if kind == "person":
        is_requester = runs.c.user == replace_surrogates(name).replace("\0", "?")
        # With EXISTS after OR, PostgreSQL would first read every run that has the name.
        condition = is_requester | own.limit(1).scalar_subquery().is_not(None)
        candidates.append(sa.select(runs.c.id).where(is_requester))
    rare = [run for ids in candidates for run in connection.scalars(ids.limit(RARE))]
    return runs.c.id.in_(set(rare)) if len(rare) < RARE else condition


def people_affected(notice: Mapping[str, Json]) -> list[str]:
    """Return the people that a notice's details name, such as the holder of a revoked token."""
    if notice.get("kind") == "export":  # its `user` is only a filter
        return []
    details = notice.get("details", {})
    names = [details.get(key) for key in ("holder", "user")] + details.get("users", [])
    return [name for name in names if name and isinstance(name, str)]


def normalized(value: Json) -> str:
    """Return the form that all spellings of a value share: no case, separators or currency."""
    text = _folded(to_text(value)).strip()
    text = re.sub(r"^\+82[ .-]*\(?0?", "0", text)
    if amount := _AMOUNT.fullmatch(text):
        return amount[1].replace(",", "") + (f".{amount[2]}" if amount[2] else "")
    return "".join(filter(str.isalnum, text))


def rows_for(digest: Digest, event: ev.Event, real: Mapping[str, str]) -> list[JsonObject]:
    """Return the index rows of an event. `real` maps placeholders to the values behind them."""
    return _name_rows(digest, event) + _value_rows(digest, event, real)


def _name_rows(digest: Digest, event: ev.Event) -> list[JsonObject]:
    match event:
        case ev.ToolCalled() if event.risk not in ("", "read"):
            kind, names = "tool", [event.tool, ""]
        case ev.Intent() if event.key:
            kind, names = "tool", [event.tool, ""]
        case ev.UserAction():
            kind, names = (
                "person",
                list(filter(None, [event.user, vars(event).get("on_behalf_of")])),
            )
        case ev.Notice() if event.account:
            kind, names = "person", [event.user, *people_affected(vars(event))]
        case _:
            return []
    return _rows(event, [(digest(kind, name), True) for name in names])


def _value_rows(digest: Digest, event: ev.Event, real: Mapping[str, str]) -> list[JsonObject]:
    values: Json = None
    words: Iterator[str] = iter(())
    match event:
        case ev.RunStarted():
            words = _identifiers(event.message, real)
        case ev.ToolCalled() if event.risk not in ("", "read"):
            values = event.arguments
        case ev.ApprovalNeeded() if not event.continues:
            values, words = event.arguments, _card_words(event, real)
        case ev.Intent() if event.key:
            values, words = event.arguments, _change_words(event, real)
        case ev.ToolResult() if event.reference:
            values = event.reference
        case _:
            return []
    exact = set(islice(_values(values, real), MAX_VALUES))
    loose = [word for word in dict.fromkeys(words) if word not in exact][:MAX_WORDS]
    terms = [(digest("value", one), True) for one in exact if one]
    return _rows(event, terms + [(digest("word", one), False) for one in loose if one])


def placeholders_in(value: Json) -> set[str]:
    """Return the placeholders whose real values the index rows of this value depend on."""
    return {found[0] for text in _texts(value) for found in _PLACEHOLDER.finditer(text)}


def rows_for_erased(digest: Digest, event: ev.Event) -> list[JsonObject]:
    """Return the rows of a change that was erased before it was indexed, from its facts."""
    is_change = isinstance(event, ev.Intent) or getattr(event, "risk", "") not in ("", "read")
    facts = leaves(getattr(event, "audited", {})) if is_change else ()
    terms = [
        str(value) if path.endswith(".digest") else digest("value", normalized(value))
        for path, value in facts
        if isinstance(value, str | int | float)
    ]
    kept = [row for row in rows_for(digest, event, {}) if row["is_value"]]
    return kept + _rows(event, [(term, True) for term in terms])


def add(connection: sa.Connection, rows: list[JsonObject]) -> None:
    if rows:
        execute_raw(connection, _ADD, *rows)


def _rows(event: ev.Event, terms: list[tuple[str, bool]]) -> list[JsonObject]:
    place = {"run": event.run, "call": getattr(event, "call", "")}
    return [place | {"term": _term(term), "is_value": is_value} for term, is_value in terms]


def _term(digest: str) -> int:
    return int(digest[:15], 16)


def _as_audited(text: str) -> Iterator[Json]:
    """Yield the spellings whose digests an erased change from before this index may have."""
    yield from {text, text.upper(), text.lower(), normalized(text)}
    with suppress(ValueError):
        yield float(normalized(text))
        yield int(normalized(text))


def _values(value: Json, real: Mapping[str, str]) -> Iterator[str]:
    for _, leaf in leaves(value):
        if isinstance(leaf, str):
            yield normalized(_restored(leaf[:MAX_TEXT], real, withheld=("SECRET",)))
        elif type(leaf) in (int, float):
            yield normalized(leaf)


def _change_words(event: ev.ApprovalNeeded | ev.Intent, real: Mapping[str, str]) -> Iterator[str]:
    yield from map(normalized, (event.user, event.tool))
    for text in islice(_texts(event.arguments), MAX_WORDS):
        yield from _personal_values(text, real)
        yield from _words(_restored(text, real))
        if text.isdigit():  # an amount that the service wants padded with zeros
            yield text.lstrip("0")


def _card_words(event: ev.ApprovalNeeded, real: Mapping[str, str]) -> Iterator[str]:
    card = event.card
    yield from _change_words(event, real)
    for text in _texts([card.summary, card.request, *card.earlier_messages]):
        yield from _personal_values(text, real)
        yield from _words(_restored(text, real))
    for text in islice(_texts([card.current, [one.record for one in card.values]]), MAX_WORDS):
        yield from _identifiers(text, real)


def _identifiers(text: str, real: Mapping[str, str]) -> Iterator[str]:
    """Yield a text's personal values, and its words that have a digit."""
    text = text[:MAX_TEXT]
    yield from _personal_values(text, real)
    if re.search(r"\d", text):
        yield from (word for word in _words(_PLACEHOLDER.sub(" ", text)) if not word.isalpha())


def _personal_values(text: str, real: Mapping[str, str]) -> Iterator[str]:
    return (normalized(_restored(found[0], real)) for found in _PLACEHOLDER.finditer(text))


def _texts(value: Json) -> Iterator[str]:
    return (leaf[:MAX_TEXT] for _, leaf in leaves(value) if isinstance(leaf, str))


def _restored(
    text: str, real: Mapping[str, str], withheld: tuple[str, ...] = ("SECRET", "HIDDEN")
) -> str:
    """Restore placeholders, except those whose value a search must not help anyone guess."""
    return _PLACEHOLDER.sub(
        lambda found: " " if found[1] in withheld else f" {real.get(found[0], '')} ", text
    )


def _words(text: str) -> Iterator[str]:
    return (_PARTICLE.sub("", normalized(word)) for word in _WORD.findall(_folded(text)))


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
