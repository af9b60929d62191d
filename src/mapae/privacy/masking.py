"""Masks a JSON value: applies a contract's field rules, then detects personal data."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import filterfalse, groupby

from mapae.config.contract import FieldRule
from mapae.privacy.detectors.field_values import (
    PERSONAL_MEANINGS,
    PLAIN_NUMBER,
    infer_column_meanings,
    refine_meaning,
)
from mapae.privacy.glossary import AMOUNT, BARE_NAME, EXPIRY, PERSON_ID
from mapae.privacy.json_shapes import (
    VALUE_KEYS,
    column_headers,
    have_same_keys,
    is_table,
    label_of,
    resolve_bare_name,
    rewrite_json_text,
)
from mapae.privacy.known_values import KnownValueIndex
from mapae.privacy.policy import Policy
from mapae.privacy.spans import KINDS, Span, lazy_regex, replace_spans
from mapae.privacy.text_tables import TextTable, find_tables
from mapae.values import Json, JsonObject, large_to_text, load_json, replace_surrogates, to_text

MAX_PASSES = 5
MIN_COLUMN_ITEMS = 3
"""A list with fewer items is masked item by item, and not as a column."""
MAX_INVALID_OBJECTS = 100

_ESCAPED_HANGUL = lazy_regex(r"\\u(a[c-f]|[bc][0-9a-f]|d[0-7])[0-9a-f]{2}", re.IGNORECASE)
_JSON_START = re.compile(r'\s*(?:\[\s*)*(?:\{|\[\s*\[)\s*"')
_OBJECT_START = lazy_regex(r'\{\s*"')


FieldPath = tuple[str, ...]
FieldInfo = tuple[FieldPath, str, FieldRule | None]
"""The path, meaning and field rule of a column or a field."""
Hide = Callable[[list[str], str, bool], list[str]]
"""Maps values, their kind and whether they were strings to one placeholder each."""


def redact_json(policy: Policy, value: Json) -> Json:
    """Like `Policy.redact`, but for a JSON value, whose field names give context."""
    known = KnownValueIndex()

    def hide(values: list[str], kind: str, _: bool) -> list[str]:
        known.add(values, kind)
        return [f"[{kind}]"] * len(values)

    return Masker(policy, known, hide, {}).apply(value)


class Masker:
    """Masks one JSON value. `hide` supplies the replacement for each value that is found."""

    def __init__(
        self, policy: Policy, known: KnownValueIndex, hide: Hide, fields: Mapping[str, FieldRule]
    ) -> None:
        self._policy, self._known, self._make_placeholders = policy, known, hide
        self._rules = {_parse_path(name): rule for name, rule in fields.items()}
        self._hidden_count = 0
        """How many values have been replaced so far."""
        self._scanned: dict[tuple[str, str], int] = {}
        """For each scanned text and its field, the value of `_hidden_count` when it was scanned."""
        self._is_reshaped = False
        """A field was dropped or renamed, which can change the meaning of the fields next to it."""

    def apply(self, value: Json) -> Json:
        """Return the masked value.

        Masking repeats until nothing new is found, because a name found in one field may also
        appear in an earlier one.
        """
        for _ in range(MAX_PASSES):
            self._scanned, self._is_reshaped = {}, False
            value = self._walk(value, (), "", None)
            if not (self._hidden_count or self._is_reshaped):
                break
            stale = (key for key, count in self._scanned.items() if count < self._hidden_count)
            if not (self._is_reshaped or any(self._find(*key)[1] for key in stale)):
                break
        return value

    def describe(self, paths: Sequence[FieldPath]) -> list[tuple[str, FieldRule | None]]:
        """Return the meaning and the field rule of each column of a table, given their paths."""
        described = []
        for path in paths:
            siblings = [other[-1] for other in paths if other[:-1] == path[:-1]]
            inherited = (self._rule_for(path[:end]) for end in range(len(path) - 1, 0, -1))
            rule = next(filter(None, inherited), None)
            described.append(self._field_info(path[-1], siblings, path[:-1], rule)[1:])
        return described

    def mask_column(self, cells: Sequence[Json], field: str, rule: FieldRule | None) -> list[Json]:
        """Mask the cells of one column, whose meaning is `field`."""
        return self._mask_columns([cells], [((), field, rule)])[0]

    def _walk(self, value: Json, path: FieldPath, field: str, rule: FieldRule | None) -> Json:
        if isinstance(value, str):
            text = replace_surrogates(value)
            if rule:
                return self._apply_rule(text, field, rule)
            if _JSON_START.match(text):
                return self._mask_json_text(text, path)
            return self._mask_text_with_objects(text, path, field)
        if isinstance(value, dict):
            return self._mask_object(value, path, rule)
        if isinstance(value, (list, tuple)):
            return self._mask_list(value, path, field, rule)
        if rule:
            return self._apply_rule(value, field, rule)
        return self._mask_number(value, field) if type(value) in (int, float) else value

    def _mask_object(
        self, value: JsonObject, path: FieldPath, inherited: FieldRule | None
    ) -> JsonObject:
        masked, headers = {}, column_headers(value)
        for key, item in value.items():
            # In {"key": "accountNo", "value": ...}, the label acts as the field name.
            label = label_of(key, value) if key.endswith(VALUE_KEYS) else None
            child_path, field, rule = self._field_info(key, value, path, inherited)
            if isinstance(label, str):
                _, meaning, rule = self._field_info(label, (), path, rule)
                field = meaning or field
            if rule == "drop":
                self._is_reshaped = True
            elif headers and is_table(headers, item):
                masked[self._mask_key(key, inherited)] = self._mask_rows(
                    headers, item, child_path, field, rule
                )
            else:
                masked[self._mask_key(key, inherited)] = self._walk(item, child_path, field, rule)
        return masked

    def _mask_key(self, key: str, inherited: FieldRule | None) -> str:
        text = replace_surrogates(key)
        shown = text if inherited == "show" else self._mask_prose(text, "")
        self._is_reshaped |= shown != key
        return shown

    def _mask_list(
        self, items: Sequence[Json], path: FieldPath, field: str, rule: FieldRule | None
    ) -> list[Json]:
        if len(items) > 1 and isinstance(first := items[0], list | tuple):
            if is_table(first, items[1:]) and self._is_header(first):
                headers = self._walk(first, path, field, rule)
                return [headers, *self._mask_rows(list(first), items[1:], path, field, rule)]
            if is_table(blank_headers := [""] * len(first), items):
                return self._mask_rows(blank_headers, items, path, field, rule)
        if len(items) < MIN_COLUMN_ITEMS:
            return [self._walk(item, path, field, rule) for item in items]
        return self._mask_columns([items], [(path, field, rule)])[0]

    def _is_header(self, row: Sequence[str]) -> bool:
        return not any(self._policy.find_in_prose(cell) or cell.isdigit() for cell in row)

    def _mask_records(
        self, records: Sequence[Json], path: FieldPath, rule: FieldRule | None
    ) -> list[Json]:
        """Mask a list of objects that have the same keys, column by column."""
        info = {key: self._field_info(key, records[0], path, rule) for key in records[0]}
        kept = {key: column for key, column in info.items() if column[2] != "drop"}
        self._is_reshaped |= len(kept) < len(info)
        columns = self._mask_columns(
            [[record[key] for record in records] for key in kept], [*kept.values()]
        )
        keys = [self._mask_key(key, rule) for key in kept]
        rows = zip(*columns, strict=True) if kept else [()] * len(records)
        return [dict(zip(keys, row, strict=True)) for row in rows]

    def _mask_rows(
        self, headers: list[str], rows: Json, path: FieldPath, field: str, rule: FieldRule | None
    ) -> list[Json]:
        """Mask rows given as lists. A dropped cell becomes null to keep the columns aligned."""
        info = [self._field_info(header, headers, path, rule) for header in headers]
        info = [(child_path, meaning or field, own) for child_path, meaning, own in info]
        columns = self._mask_columns(list(zip(*rows, strict=True)), info)
        return list(map(list, zip(*columns, strict=True)))

    def _mask_columns(
        self, columns: Sequence[Sequence[Json]], info: list[FieldInfo]
    ) -> list[list[Json]]:
        """Mask whole-cell values first, in bulk, so that they are also found inside other cells."""
        fields = infer_column_meanings([field for _, field, _ in info], columns)
        whole_cells = [
            {} if rule else self._mask_whole_cells(cells, field)
            for cells, field, (_, _, rule) in zip(columns, fields, info, strict=True)
        ]
        return [
            self._mask_column(cells, whole, (path, field, rule))
            for cells, whole, field, (path, _, rule) in zip(
                columns, whole_cells, fields, info, strict=True
            )
        ]

    def _mask_whole_cells(self, cells: Sequence[Json], field: str) -> dict[Json, Json]:
        """Return a placeholder for each cell whose entire content is one personal value."""
        hidden: dict[Json, Json] = {}
        cell_types = set(map(type, cells)) if field in PERSONAL_MEANINGS else set()
        for cell_type in cell_types & {str, int}:
            own = cells if len(cell_types) == 1 else [c for c in cells if type(c) is cell_type]
            texts: dict[Json, None] = dict.fromkeys(own if cell_type is str else map(str, own))
            if replace_surrogates(joined := "".join(texts)) == joined:
                for kind, values in self._policy.find_whole_values(texts, field):
                    placeholders = self._hide(values, kind, cell_type is str)
                    originals = values if cell_type is str else map(int, values)
                    hidden.update(zip(originals, placeholders, strict=True))
        return hidden

    def _mask_column(
        self, cells: Sequence[Json], done: dict[Json, Json], info: FieldInfo
    ) -> list[Json]:
        path, field, rule = info
        cell_types = set(map(type, cells))
        if rule == "drop":
            return [None] * len(cells)
        if cell_types == {dict} and have_same_keys(cells):
            return self._mask_records(cells, path, rule)
        if not cell_types <= {str, int, type(None)}:
            is_done = (type(cell) in (str, int) and cell in done for cell in cells)
            return [
                done[cell] if known else self._walk(cell, path, field, rule)
                for cell, known in zip(cells, is_done, strict=True)
            ]
        rest = list(filterfalse(done.__contains__, dict.fromkeys(cells)))
        if field == AMOUNT and not (rule or self._policy.patterns):
            rest = [cell for cell in rest if type(cell) is str and not PLAIN_NUMBER.fullmatch(cell)]
        done.update((cell, self._walk(cell, path, field, rule)) for cell in rest)
        return list(map(done.get, cells, cells))

    def _field_info(
        self, key: str, others: Collection[str], path: FieldPath, inherited: FieldRule | None
    ) -> FieldInfo:
        """Return the path, meaning and rule of the field `key`, given its sibling keys."""
        parent, child_path = path[-1] if path else "", (*path, key)
        meaning = self._policy.glossary.meaning
        field = meaning(key, parent) if key else ""
        if field in (BARE_NAME, EXPIRY):
            fields = [
                meaning(other, parent) for other in others if not other.lower().endswith("id")
            ]
            if field == BARE_NAME:
                field = resolve_bare_name(others, fields, parent)
            else:
                field = refine_meaning(field, fields)
        return child_path, field, self._rule_for(child_path) or inherited if self._rules else None

    def _mask_text_with_objects(self, text: str, path: FieldPath, field: str) -> str:
        """Mask text. Field rules also apply to JSON objects in it, as in JSON Lines or an error."""
        if not self._rules:
            return self._mask_text(text, field)
        parts, done, at, invalid = [], 0, 0, 0
        while invalid < MAX_INVALID_OBJECTS and (start := _OBJECT_START.search(text, at)):
            try:
                parsed, at = json.JSONDecoder().raw_decode(text, start.start())
                masked_value = self._walk(parsed, path, "", None)
            except (ValueError, RecursionError):
                at, invalid = start.end(), invalid + 1
                continue
            parts += [self._mask_text(text[done : start.start()], ""), to_text(masked_value)]
            done = at
        return "".join(parts) + self._mask_text(text[done:], "" if done else field)

    def _rule_for(self, path: FieldPath) -> FieldRule | None:
        """Return the field rule that matches the longest suffix of the path."""
        lower = _parse_path(".".join(path))
        return next(filter(None, (self._rules.get(lower[n:]) for n in range(len(lower)))), None)

    def _mask_json_text(self, text: str, path: FieldPath) -> str:
        """Mask a string that contains JSON, using its field names and the field rules."""
        try:
            parsed = load_json(text)
            masked_value = self._walk(parsed, path, "", None)
            if self._rules:
                return large_to_text(masked_value)
            return rewrite_json_text(text, parsed, masked_value)
        except (ValueError, RecursionError):
            return self._mask_text_with_objects(text, path, "")

    def _mask_text(self, text: str, field: str) -> str:
        lines, tables = find_tables(text, self._policy.glossary)
        if not tables:
            return self._mask_prose(text, field)
        done: set[int] = set()
        for table in tables:
            for line_number, line in zip(table.line_numbers, self._mask_table(table), strict=True):
                lines[line_number] = line
            done.update(table.line_numbers if table.is_certain else ())
        parts = (
            (is_done, "".join(map(lines.__getitem__, line_numbers)))
            for is_done, line_numbers in groupby(range(len(lines)), done.__contains__)
        )
        return "".join(part if is_done else self._mask_prose(part, "") for is_done, part in parts)

    def _mask_table(self, table: TextTable) -> Iterator[str]:
        """Return the masked lines of a text table."""
        values = table.values
        changes = list(map(self._mask_whole_cells, values, table.fields))
        for cells, done, field in zip(values, changes, table.fields, strict=True):
            rest = filterfalse(done.__contains__, dict.fromkeys(cells) if table.is_certain else ())
            if field == AMOUNT and not self._policy.patterns:
                rest = filterfalse(PLAIN_NUMBER.fullmatch, rest)
            done.update({cell: self._mask_prose(cell, field) for cell in rest})
        columns = map(_replace_cells, table.columns, values, changes)
        return map(table.layout.delimiter.join, zip(*columns, strict=True))

    def _mask_prose(self, text: str, field: str) -> str:
        """Mask text that contains no tables."""
        if (text, field) in self._scanned:
            return text
        hidden = self._hidden_count
        scanned, found = self._find(text, field)
        if found:
            changes = ((at, self._hide([value], at.kind, True)[0]) for at, value in found)
            text = replace_spans(scanned, changes)
        self._scanned[text, field] = hidden
        return text

    def _find(self, text: str, field: str) -> tuple[str, list[tuple[Span, str]]]:
        """Return the text with escaped Hangul decoded, and the values found in it."""
        scanned = _ESCAPED_HANGUL.sub(_unescape, text) if "\\u" in text else text
        return scanned, self._policy.find_in_prose(scanned, field, self._known)

    def _hide(self, values: list[str], kind: str, is_text: bool) -> list[str]:
        self._hidden_count += len(values)
        return self._make_placeholders(values, kind, is_text)

    def _mask_number(self, number: float, field: str) -> Json:
        minimum = 0 if field in PERSONAL_MEANINGS else 1000 if self._policy.patterns else 10**5
        if number < minimum or number % 1:
            return number
        digits = str(int(number))
        # Without a field name, a short number is more likely an amount than an account.
        field = field or (PERSON_ID if len(digits) < 14 else "")
        if found := self._policy.find_in_prose(digits, field, self._known):
            return self._hide([digits], found[0][0].kind, False)[0]
        self._scanned.setdefault((digits, field), self._hidden_count)
        return number

    def _apply_rule(self, value: Json, field: str, rule: FieldRule) -> Json:
        if value is None or value == "" or rule == "show":
            return value
        if rule == "range" and (amount_range := _to_range(value)):
            return amount_range
        text = to_text(value)
        if self._policy.placeholder.fullmatch(text):
            return text
        found = self._policy.values(text, field, self._known)
        if len(found) == 1 and found[0][1] == text:
            kind = found[0][0].kind
        else:
            kind = field if field in KINDS else "HIDDEN"
        return self._hide([text], kind, isinstance(value, str))[0]


def _replace_cells(padded: list[str], values: list[str], new: dict[Json, Json]) -> Iterable[str]:
    """Replace the values in a column's cells, keeping each cell's padding."""
    if not new:
        return padded
    swapped = map(new.get, values, values)
    return swapped if padded == values else map(str.replace, padded, values, swapped)


def _parse_path(name: str) -> FieldPath:
    return tuple(step for step in re.split(r"[.\[\]*$]", name.lower()) if step)


def _unescape(match: re.Match[str]) -> str:
    return chr(int(match[0][2:], 16))


_AMOUNT_TEXT = lazy_regex(r"[₩$]? ?(-?\d[\d,]{0,40}(?:\.\d{1,20})?) ?(?:원|won|KRW)?")
_RANGE = lazy_regex(r"0|-?\d+[만억조]?~-?\d+[만억조]?")


def _to_range(value: Json) -> str:
    """Apply the field rule `range`: 1,500,000 becomes 100만~500만. Return "" for a non-amount."""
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
    return f"{_format_korean_amount(low)}~{_format_korean_amount(high)}"


def _format_korean_amount(amount: int) -> str:
    for unit, size in (("조", 10**12), ("억", 10**8), ("만", 10**4)):
        if abs(amount) >= size:
            return f"{amount // size}{unit}"
    return str(amount)
