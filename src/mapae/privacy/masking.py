"""Masks a JSON value: applies a contract's field rules, then detects personal data."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import filterfalse, groupby

from mapae.config.contract import FieldRule
from mapae.privacy.detectors.field_values import FIGURE, PERSONAL, beside, judged
from mapae.privacy.glossary import AMOUNT, ANY_NAME, EXPIRY, PERSON_ID
from mapae.privacy.json_shapes import (
    VALUE_KEYS,
    are_alike,
    headings,
    is_table,
    label_of,
    rewritten,
    whose_name,
)
from mapae.privacy.known_values import KnownValues
from mapae.privacy.policy import Policy
from mapae.privacy.spans import KINDS, Span, regex, replaced
from mapae.privacy.text_tables import TextTable, find_tables
from mapae.values import Json, JsonObject, replace_surrogates, to_text

MOST_PASSES = 5
FEW_ITEMS = 3
"""A shorter list is not worth reading as a column."""
MOST_BROKEN_OBJECTS = 100

_ESCAPED_HANGUL = regex(r"\\u(a[c-f]|[bc][0-9a-f]|d[0-7])[0-9a-f]{2}", re.IGNORECASE)
_JSON_START = re.compile(r'\s*(?:\[\s*)*(?:\{|\[\s*\[)\s*"')
_OBJECT_START = regex(r'\{\s*"')


Path = tuple[str, ...]
Column = tuple[Path, str, FieldRule | None]
"""Where it lies, its meaning and its rule."""
Hide = Callable[[list[str], str, bool], list[str]]
"""Takes values, their kind and whether they were text, and gives their stand-ins."""


def redact_json(policy: Policy, value: Json) -> Json:
    """As `Policy.redact`, with the names of fields as context."""
    known = KnownValues()

    def hide(values: list[str], kind: str, _: bool) -> list[str]:
        known.add(values, kind)
        return [f"[{kind}]"] * len(values)

    return Masker(policy, known, hide, {}).apply(value)


class Masker:
    def __init__(
        self,
        policy: Policy,
        known: KnownValues,
        hide: Hide,
        fields: Mapping[str, FieldRule],
    ) -> None:
        self._policy, self._known, self._stand_ins = policy, known, hide
        self._rules = {_path(name): rule for name, rule in fields.items()}
        self._hidden = 0
        self._read: dict[tuple[str, str], int] = {}
        """Each text of the result, with its field: how many values were hidden when it was read."""
        self._is_reshaped = False
        """A field was dropped or renamed, so those beside it may now mean something else."""

    def apply(self, value: Json) -> Json:
        """Until nothing is left: a name learnt from one field may stand in an earlier one."""
        for _ in range(MOST_PASSES):
            self._read, self._is_reshaped = {}, False
            value = self._walk(value, (), "", None)
            if not (self._hidden or self._is_reshaped):
                break
            stale = (read for read, hidden in self._read.items() if hidden < self._hidden)
            if not (self._is_reshaped or any(self._find(*read)[1] for read in stale)):
                break
        return value

    def _walk(self, value: Json, path: Path, field: str, rule: FieldRule | None) -> Json:
        if isinstance(value, str):
            text = replace_surrogates(value)
            if rule:
                return self._by_rule(text, field, rule)
            is_json = _JSON_START.match(text)
            return self._json_text(text, path) if is_json else self._prose(text, path, field)
        if isinstance(value, dict):
            return self._object(value, path, rule)
        if isinstance(value, (list, tuple)):
            return self._list(value, path, field, rule)
        if rule:
            return self._by_rule(value, field, rule)
        return self._number(value, field) if type(value) in (int, float) else value

    def _object(self, value: JsonObject, path: Path, inherited: FieldRule | None) -> JsonObject:
        masked, heads = {}, headings(value)
        for key, item in value.items():
            # {"key": "accountNo", "value": ...} is a field too.
            label = label_of(key, value) if key.endswith(VALUE_KEYS) else None
            below, field, rule = self._about(key, value, path, inherited)
            if isinstance(label, str):
                _, said, rule = self._about(label, (), path, rule)
                field = said or field
            if rule == "drop":
                self._is_reshaped = True
            elif heads and is_table(heads, item):
                masked[self._key(key, inherited)] = self._rows(heads, item, below, field, rule)
            else:
                masked[self._key(key, inherited)] = self._walk(item, below, field, rule)
        return masked

    def _key(self, key: str, inherited: FieldRule | None) -> str:
        shown = (
            replace_surrogates(key)
            if inherited == "show"
            else self._sentences(replace_surrogates(key), "")
        )
        self._is_reshaped |= shown != key
        return shown

    def _list(
        self, items: Sequence[Json], path: Path, field: str, rule: FieldRule | None
    ) -> list[Json]:
        if len(items) > 1 and isinstance(first := items[0], list | tuple):
            if is_table(first, items[1:]) and self._is_heading(first):
                heads = self._walk(first, path, field, rule)
                return [heads, *self._rows(list(first), items[1:], path, field, rule)]
            if is_table(nameless := [""] * len(first), items):
                return self._rows(nameless, items, path, field, rule)
        if len(items) < FEW_ITEMS:
            return [self._walk(item, path, field, rule) for item in items]
        return self._columns([items], [(path, field, rule)])[0]

    def _is_heading(self, row: Sequence[str]) -> bool:
        return not any(self._policy.in_sentences(cell) or cell.isdigit() for cell in row)

    def _records(self, records: Sequence[Json], path: Path, rule: FieldRule | None) -> list[Json]:
        """Objects with the same fields are a table."""
        about = {key: self._about(key, records[0], path, rule) for key in records[0]}
        kept = {key: column for key, column in about.items() if column[2] != "drop"}
        self._is_reshaped |= len(kept) < len(about)
        columns = self._columns([[one[key] for one in records] for key in kept], [*kept.values()])
        keys = [self._key(key, rule) for key in kept]
        rows = zip(*columns, strict=True) if kept else [()] * len(records)
        return [dict(zip(keys, row, strict=True)) for row in rows]

    def _rows(
        self, heads: list[str], rows: Json, path: Path, field: str, rule: FieldRule | None
    ) -> list[Json]:
        """As a database gives them. A dropped cell is null, so that the rest keep their columns."""
        about = [self._about(head, heads, path, rule) for head in heads]
        about = [(below, said or field, own) for below, said, own in about]
        columns = self._columns(list(zip(*rows, strict=True)), about)
        return list(map(list, zip(*columns, strict=True)))

    def _columns(self, columns: Sequence[Sequence[Json]], about: list[Column]) -> list[list[Json]]:
        """Whole values go first, in bulk, so that the other cells are read knowing them."""
        fields = judged([field for _, field, _ in about], columns)
        wholes = [
            {} if rule else self._whole(cells, field)
            for cells, field, (_, _, rule) in zip(columns, fields, about, strict=True)
        ]
        return [
            self._column(cells, whole, (path, field, rule))
            for cells, whole, field, (path, _, rule) in zip(
                columns, wholes, fields, about, strict=True
            )
        ]

    def _whole(self, cells: Sequence[Json], field: str) -> dict[Json, Json]:
        """Stand-ins for the cells that are personal from end to end."""
        hidden: dict[Json, Json] = {}
        sorts = set(map(type, cells)) if field in PERSONAL else set()
        for sort in sorts & {str, int}:
            own = cells if len(sorts) == 1 else [cell for cell in cells if type(cell) is sort]
            texts: dict[Json, None] = dict.fromkeys(own if sort is str else map(str, own))
            if replace_surrogates(joined := "".join(texts)) == joined:
                for kind, values in self._policy.whole(texts, field):
                    stand_ins = self._hide(values, kind, sort is str)
                    hidden.update(
                        zip(values if sort is str else map(int, values), stand_ins, strict=True)
                    )
        return hidden

    def _column(self, cells: Sequence[Json], done: dict[Json, Json], about: Column) -> list[Json]:
        path, field, rule = about
        sorts = set(map(type, cells))
        if rule == "drop":
            return [None] * len(cells)
        if sorts == {dict} and are_alike(cells):
            return self._records(cells, path, rule)
        if not sorts <= {str, int, type(None)}:
            is_done = (type(cell) in (str, int) and cell in done for cell in cells)
            return [
                done[cell] if known else self._walk(cell, path, field, rule)
                for cell, known in zip(cells, is_done, strict=True)
            ]
        rest = list(filterfalse(done.__contains__, dict.fromkeys(cells)))
        if field == AMOUNT and not (rule or self._policy.patterns):
            rest = [cell for cell in rest if type(cell) is str and not FIGURE.fullmatch(cell)]
        done.update((cell, self._walk(cell, path, field, rule)) for cell in rest)
        return list(map(done.get, cells, cells))

    def _about(
        self, key: str, others: Collection[str], path: Path, inherited: FieldRule | None
    ) -> Column:
        parent, below, meaning = (
            path[-1] if path else "",
            (*path, key),
            self._policy.glossary.meaning,
        )
        field = meaning(key, parent) if key else ""
        if field in (ANY_NAME, EXPIRY):
            fields = [
                meaning(other, parent) for other in others if not other.lower().endswith("id")
            ]
            field = (
                whose_name(others, fields, parent) if field == ANY_NAME else beside(field, fields)
            )
        return below, field, self._rule(below) or inherited if self._rules else None

    def _prose(self, text: str, path: Path, field: str) -> str:
        """Field rules also hold for the objects in JSON Lines, or in an error message."""
        if not self._rules:
            return self._text(text, field)
        parts, done, at, broken = [], 0, 0, 0
        while broken < MOST_BROKEN_OBJECTS and (start := _OBJECT_START.search(text, at)):
            try:
                given, at = json.JSONDecoder().raw_decode(text, start.start())
                walked = self._walk(given, path, "", None)
            except (ValueError, RecursionError):
                at, broken = start.end(), broken + 1
                continue
            parts += [self._text(text[done : start.start()], ""), to_text(walked)]
            done = at
        return "".join(parts) + self._text(text[done:], "" if done else field)

    def _rule(self, path: Path) -> FieldRule | None:
        """A rule names a field at any depth, or the end of its path. The longest one counts."""
        lower = _path(".".join(path))
        return next(filter(None, (self._rules.get(lower[n:]) for n in range(len(lower)))), None)

    def _json_text(self, text: str, path: Path) -> str:
        """Field rules and fields as context also hold for JSON that comes as text."""
        try:
            given = json.loads(text)
            walked = self._walk(given, path, "", None)
            return to_text(walked) if self._rules else rewritten(text, given, walked)
        except (ValueError, RecursionError):
            return self._prose(text, path, "")

    def _text(self, text: str, field: str) -> str:
        lines, tables = find_tables(text, self._policy.glossary)
        if not tables:
            return self._sentences(text, field)
        done: set[int] = set()
        for table in tables:
            for place, line in zip(table.places, self._table(table), strict=True):
                lines[place] = line
            done.update(table.places if table.is_certain else ())
        parts = (
            (is_done, "".join(map(lines.__getitem__, places)))
            for is_done, places in groupby(range(len(lines)), done.__contains__)
        )
        return "".join(part if is_done else self._sentences(part, "") for is_done, part in parts)

    def _table(self, table: TextTable) -> Iterator[str]:
        """Its lines, masked."""
        values = table.values
        changes = list(map(self._whole, values, table.fields))
        for cells, done, field in zip(values, changes, table.fields, strict=True):
            rest = filterfalse(done.__contains__, dict.fromkeys(cells) if table.is_certain else ())
            if field == AMOUNT and not self._policy.patterns:
                rest = filterfalse(FIGURE.fullmatch, rest)
            done.update({cell: self._sentences(cell, field) for cell in rest})
        columns = map(_swapped, table.columns, values, changes)
        return map(table.layout.sign.join, zip(*columns, strict=True))

    def _sentences(self, text: str, field: str) -> str:
        if (text, field) in self._read:
            return text
        hidden = self._hidden
        read, found = self._find(text, field)
        if found:
            changes = ((at, self._hide([value], at.kind, True)[0]) for at, value in found)
            text = replaced(read, changes)
        self._read[text, field] = hidden
        return text

    def _find(self, text: str, field: str) -> tuple[str, list[tuple[Span, str]]]:
        """The text with its Hangul unescaped, and what stands in that."""
        read = _ESCAPED_HANGUL.sub(_unescaped, text) if "\\u" in text else text
        return read, self._policy.in_sentences(read, field, self._known)

    def _hide(self, values: list[str], kind: str, is_text: bool) -> list[str]:
        self._hidden += len(values)
        return self._stand_ins(values, kind, is_text)

    def _number(self, number: float, field: str) -> Json:
        least = 0 if field in PERSONAL else 1000 if self._policy.patterns else 10**5
        if number < least or number % 1:
            return number
        digits = str(int(number))
        # With no field to go by, a number is an amount sooner than an account at a large bank.
        field = field or (PERSON_ID if len(digits) < 14 else "")
        if found := self._policy.in_sentences(digits, field, self._known):
            return self._hide([digits], found[0][0].kind, False)[0]
        self._read.setdefault((digits, field), self._hidden)
        return number

    def _by_rule(self, value: Json, field: str, rule: FieldRule) -> Json:
        if value is None or value == "" or rule == "show":
            return value
        if rule == "range" and (between := as_range(value)):
            return between
        text = to_text(value)
        if self._policy.placeholder.fullmatch(text):
            return text
        found = self._policy.values(text, field, self._known)
        if len(found) == 1 and found[0][1] == text:
            kind = found[0][0].kind
        else:
            kind = field if field in KINDS else "HIDDEN"
        return self._hide([text], kind, isinstance(value, str))[0]


def _swapped(padded: list[str], values: list[str], new: dict[Json, Json]) -> Iterable[str]:
    """A column's cells with new values inside their padding."""
    if not new:
        return padded
    swapped = map(new.get, values, values)
    return swapped if padded == values else map(str.replace, padded, values, swapped)


def _path(name: str) -> Path:
    return tuple(step for step in re.split(r"[.\[\]*$]", name.lower()) if step)


def _unescaped(match: re.Match[str]) -> str:
    return chr(int(match[0][2:], 16))


_AMOUNT_TEXT = regex(r"[₩$]? ?(-?\d[\d,]{0,40}(?:\.\d{1,20})?) ?(?:원|won|KRW)?")
_RANGE = regex(r"0|-?\d+[만억조]?~-?\d+[만억조]?")


def as_range(value: Json) -> str:
    """1,500,000 is 100만~500만. Nothing for what is no amount."""
    text = to_text(value).strip()
    if _RANGE.fullmatch(text):
        return text
    if type(value) not in (int, float):
        if not (match := _AMOUNT_TEXT.fullmatch(text)):
            return ""
        text = match[1].replace(",", "")
    amount = Decimal(text)
    power = 10 ** max(amount.adjusted(), 0)
    low, high = (power, 5 * power) if abs(amount) < 5 * power else (5 * power, 10 * power)
    if abs(amount) < 10_000:
        low, high = 0, 10_000
    if amount < 0:
        low, high = -high, -low
    return f"{_in_korean(low)}~{_in_korean(high)}"


def _in_korean(amount: int) -> str:
    for unit, size in (("조", 10**12), ("억", 10**8), ("만", 10**4)):
        if abs(amount) >= size:
            return f"{amount // size}{unit}"
    return str(amount)
