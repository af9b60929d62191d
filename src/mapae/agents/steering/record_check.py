"""Checks that the records which a change picks from lists are those that the request describes."""

import re

from mapae.agents.steering.change import Change
from mapae.grounding import actions, kinds, sides
from mapae.grounding.conditions import is_conditional
from mapae.grounding.guesses import Trace
from mapae.grounding.superlatives import has_superlative, row_meant
from mapae.grounding.text_values import months_in
from mapae.grounding.tool_kinds import topic_of
from mapae.grounding.value_source import (
    Field,
    ValueSource,
    best_match,
    is_another_sort,
    mentioned,
    squeezed,
)
from mapae.values import Json, JsonObject, leaves, to_text

_EVERY = re.compile(
    r"(?P<two>\bboth\b|둘 다|두 ?[장개건] (?:다|모두))"
    r"|\ball (?:of )?(?:his|her|their|the)(?P<what>(?: \w+){1,3})|모든 "
    r"|(?<=[가-힣] )(?:전부|모두|다) (?P<verb>\S+)",
    re.IGNORECASE,
)
_EXCEPT = re.compile(
    r"\b(?:except|but|if|unless|over|under)\b|말고|빼고|제외|면[ ,]", re.IGNORECASE
)
_TITLES = kinds.word_set("title name merchant payee product item description subject reason")
_SEARCH_KINDS = kinds.PERSONAL | {"query", "keyword"}
_OWNED = re.compile(r"(?:\b(?:his|her|their)|'s) ([a-z]{3,}) ([a-z]{3,})\b")
_PROPER_NAME = re.compile(r"\b(?:his|her|their|the|an?) ((?:[A-Z][a-z]+ ){1,3})([a-z]+)")
_ANY_RECORD = kinds.word_set(
    "lost stolen missing damaged monthly next only main own bank credit existing active unpaid "
    "overdue outstanding remaining current new old"
)
_SELECTS = re.compile(
    r"\b(?:\w+est|last|most|least|recent|first|second|third|duplicate|twice|yesterday|today"
    r"|\w+er one|(?:mon|tues|wednes|thurs|fri|satur|sun)day)\b|\d(?:st|nd|rd|th)\b|\d[-/]\d"
    r"|최근|마지막|첫|가장|제일|중복|두 ?번|어제|오늘|지난|\d ?[월일]",
    re.IGNORECASE,
)
_SAME_RECORD = re.compile(r"\b(?:it|that one)\b|그거|그걸|그것", re.IGNORECASE)


class RecordCheck:
    def __init__(self, change: Change) -> None:
        self._change = change
        self._latest, self._does, self._traces = change.latest, change.does, change.traces
        self._picked = [
            trace.field
            for trace in change.traces
            if trace.field and trace.field.rows and trace.source and trace.source.role == "tool"
        ]
        self._namings = list(map(self._naming, self._picked))

    @property
    def are_named(self) -> bool:
        """Whether the request plainly names each record."""
        return all(self._namings)

    @property
    def are_contradicted(self) -> bool:
        return False in self._namings or self.swaps_sides()

    def unnamed_kinds(self) -> list[str]:
        """Return the kinds of the records that are not the request's, or one of several alike."""
        checks = (
            self._is_arbitrary,
            self._asks_for_another_sort,
            self._is_another_item,
            self._has_another_name,
        )
        return [
            field.kind
            for field, naming in zip(self._picked, self._namings, strict=True)
            if naming is False or (not naming and any(check(field) for check in checks))
        ]

    def named_record(self) -> Json:
        """Return the record that the request names, if the model picked another from its list."""
        requests = ValueSource("user", self._latest), self._change.request
        rows = (
            self._by_superlative(field)
            or best_match(field.rows, request, field.kind, self._mentioned)
            for field, naming in zip(self._picked, self._namings, strict=True)
            if naming is False
            for request in requests
        )
        return next(filter(None, rows), None)

    def next_record(self) -> Json:
        """Return a record that is left to change, if the request is for both or all of a list."""
        calls = [call for call in self._change.run.context.state.calls.values() if call.intent]
        if len(self._picked) != 1 or not (said := _EVERY.search(self._latest)):
            return None
        [field], request = self._picked, ValueSource("user", self._latest)
        if said["what"] and field.kind not in kinds.words(said["what"]):
            return None
        if said["verb"] and not self._does & actions.named_in(said["verb"]):
            return None
        done = [value for call in calls for _, value in leaves(call.proposed.arguments)]
        mine = self._mentioned(field.record, request, field.kind)
        left = [
            row
            for row in field.rows
            if isinstance(row, dict) and row.get(field.name) not in done
            if row.get("status") == (field.record or {}).get("status")
            if not mine or self._mentioned(row, request, field.kind)
        ]
        is_clear = not said["two"] or len(left) + len(calls) == 2
        return left[0] if left and is_clear and not _EXCEPT.search(self._latest) else None

    def swaps_sides(self) -> bool:
        """Detect a transfer whose sender is the request's recipient, or the other way round."""
        ids = [trace for trace in self._traces if trace.argument.amount is None]
        return len(ids) > 1 and any(
            sides.is_contradicted(trace.argument.field, self._words_for(trace), self._latest)
            for trace in ids
        )

    def sides_hint(self) -> str:
        """Say which identifier goes where, for a call that has its two the wrong way round."""
        ids = [trace.argument for trace in self._traces if trace.argument.amount is None]
        pairs = zip(ids, reversed(ids), strict=True) if len(ids) == 2 else ()
        return " ".join(f"The {one.field} is {other.value}." for one, other in pairs)

    def _mentioned(self, record: Json, request: ValueSource, kind: str) -> set[str]:
        """Also compare a masked payee's real name, since the model cannot tell which is the gym."""
        real = self._change.run.context.known.real
        fields = record.items() if isinstance(record, dict) else ()
        names = {k: real(v) for k, v in fields if real(v) != v and _TITLES & set(kinds.words(k))}
        return mentioned(record, request, kind) | (
            mentioned(names, request, kind) if names else set()
        )

    def _words_for(self, trace: Trace) -> set[str]:
        """Return the identifier, and the words by which the request names only its record."""
        request = ValueSource("user", self._latest)
        mine, *others = (
            mentioned(t.field.record, request, t.field.kind) if t.field else set()
            for t in (trace, *(other for other in self._traces if other is not trace))
        )
        return {to_text(trace.argument.value), *mine.difference(*others)}

    def _naming(self, field: Field) -> bool | None:
        """True if the request names this record, False if it names another of its list."""
        if (meant := self._by_superlative(field)) and meant is not field.record:
            return False
        taken = [other.record for other in self._picked]
        rows = [row for row in field.rows if not any(row is record for record in taken)]
        for request in (ValueSource("user", self._latest), self._change.request):
            mine = self._mentioned(field.record, request, field.kind)
            others = [self._mentioned(row, request, field.kind) for row in rows]
            if any(mine < theirs for theirs in others):
                is_current = request.text == self._latest or _SAME_RECORD.search(self._latest)
                return False if is_current and not actions.goes_beyond(request.text) else None
            if mine and not any(mine <= theirs for theirs in others):
                return True
        is_last_left = len(field.rows) > 1 and not rows and self._has_sides()
        return True if is_last_left or self._is_found_by_the_request(field) else None

    def _by_superlative(self, field: Field) -> Json:
        """Return "the last" or "the cheapest" of the rows that fit the request's other words."""
        if not has_superlative(self._latest) or actions.goes_beyond(self._latest):
            return None
        sources = [t.source.seq for t in self._traces if t.field in self._picked and t.source]
        own = next(t.source.seq for t in self._traces if t.field is field and t.source)
        if own < max(sources):  # it applies to the list that was read last
            return None
        request, status = ValueSource("user", self._latest), (field.record or {}).get("status")
        rows = [row for row in field.rows if isinstance(row, dict) and row.get("status") == status]
        scores = [len(self._mentioned(row, request, field.kind)) for row in rows]
        best = max(scores, default=0)
        return row_meant([r for r, n in zip(rows, scores, strict=True) if n == best], self._latest)

    def _is_found_by_the_request(self, field: Field) -> bool:
        """Detect the one record that a search by the request's phone number or name returned."""
        if len(field.rows) > 1 or field.kind in kinds.words(self._change.request.text):
            return False  # "her savings account" may be another than the one that she has
        said = squeezed(self._change.request.text)
        return any(
            kind in _SEARCH_KINDS and value in said
            for source in self._change.sources
            if source.value is field.rows and kinds.subject_of(source.name) == field.kind
            for value, kind in source.echoes.items()
        )

    def _has_sides(self) -> bool:
        """Return whether the request says which way round the call's records go."""
        ids = [trace for trace in self._traces if trace.argument.amount is None]
        return any(sides.said_of(self._words_for(trace), self._latest) for trace in ids)

    def _is_arbitrary(self, field: Field) -> bool:
        """Detect a pick among similar records when the request names none of them.

        A model says yes to any record of the right sort, so it is not asked.
        """
        record, text = field.record or {}, self._change.request.text
        if text != self._latest or actions.goes_beyond(text) or _SELECTS.search(text):
            return False
        titles = _titles(record)
        rivals = [
            row
            for row in field.rows
            if isinstance(row, dict)
            and row is not record
            and row.get("status") == record.get("status")
        ]
        is_comparable = any(title.isascii() == text.isascii() for title in titles)
        return bool(rivals) and is_comparable and not is_conditional(text)

    def _asks_for_another_sort(self, field: Field) -> bool:
        """Detect "his mortgage payment", when his only loan is a "Personal loan"."""
        titles = [t for t in _titles(field.record or {}) if kinds.words(t)[-1:] == (field.kind,)]
        if not titles or actions.goes_beyond(self._latest):
            return False
        if any(is_another_sort(title, self._latest) for title in titles if not title.isascii()):
            return True
        topic = topic_of(self._change.tool) | {field.kind}
        known = topic | set(kinds.words(to_text(field.record))) | _ANY_RECORD
        return all(title.isascii() and " " in title for title in titles) and any(
            known.isdisjoint(kinds.words(modifier)) and not topic.isdisjoint(kinds.words(head))
            for modifier, head in _OWNED.findall(self._latest)
            if not _SELECTS.search(modifier)
        )

    def _has_another_name(self, field: Field) -> bool:
        """Detect "his Netflix charge", when the record is a charge of Shell."""
        record, request = field.record or {}, self._latest
        if not any(re.search("[A-Za-z]{3}", title) for title in _titles(record)):
            return False
        return not actions.goes_beyond(request) and any(
            field.kind in kinds.words(head) and not (months_in(name) or _SELECTS.search(name))
            for name, head in _PROPER_NAME.findall(request)
            if set(kinds.words(name)).isdisjoint(kinds.words(to_text(record)))
        )

    def _is_another_item(self, field: Field) -> bool:
        """Detect an order for a thing that the request does not name, as each order must."""
        if field.kind in kinds.PEOPLE or not self._does & {"trade"}:
            return False
        titles = _titles(field.record or {})
        is_comparable = any(title.isascii() == self._latest.isascii() for title in titles)
        is_comparable |= any(re.search("[A-Za-z]{3}", title) for title in titles)
        is_item = any(field.kind in kinds.words(name) for name in _title_names(field.record or {}))
        is_implied = _SAME_RECORD.search(self._latest) or actions.goes_beyond(self._latest)
        return is_item and is_comparable and not is_implied


def _title_names(record: JsonObject) -> list[str]:
    return [name for name in record if _TITLES.intersection(kinds.words(name))]


def _titles(record: JsonObject) -> list[str]:
    return [to_text(record[name]) for name in _title_names(record)]
