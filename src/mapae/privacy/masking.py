"""Walk a JSON value: a contract's field rules first, then detection with fields as context."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal

from mapae.config.contract import FieldRule
from mapae.privacy.known import Known
from mapae.privacy.labels import ANY_NAME, EITHER_NAME, PLAIN, ROLE, meaning
from mapae.privacy.lazy import regex
from mapae.privacy.policy import Policy
from mapae.privacy.spans import KINDS, Span, replaced
from mapae.values import Json, JsonObject, storable, to_text

MOST_PASSES = 5
MOST_BROKEN_OBJECTS = 100

_ESCAPED_HANGUL = regex(r"\\u(a[c-f]|[bc][0-9a-f]|d[0-7])[0-9a-f]{2}", re.IGNORECASE)
_JSON_START = re.compile(r'\s*(?:\[\s*)*(?:\{|\[\s*\[)\s*"')
_OBJECT_START = regex(r'\{\s*"')
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_AMOUNT = regex(r"[₩$]? ?(-?\d[\d,]{0,40}(?:\.\d{1,20})?) ?(?:원|won|KRW)?")
_RANGE = regex(r"0|-?\d+[만억조]?~-?\d+[만억조]?")
_OF_GOODS = regex(r"(?i)product|item|goods|menu|sku|price|stock|brand|상품|제품|품목|가격")
_OF_PEOPLE = regex(
    r"(?i)birth|dob|gender|^age$|rrn|resident|passport|mobile|phone|e_?-?mail|account_?n|"
    r"(?:customer|cust|member|employee)_?(?:id|no)|생년|성별|주민|연락처|전화|휴대|메일|계좌"
)

_HEADS = ("columns", "headers", "header", "fields")
_LABELS = ("key", "name", "label", "field")

Path = tuple[str, ...]


def redacted(policy: Policy, value: Json) -> Json:
    """As `Policy.redact`, with the names of fields as context."""
    known = Known()

    def hide(real: str, kind: str, _: bool) -> str:
        known.add(real, kind)
        return f"[{kind}]"

    return Masking(policy, known, hide, {}).apply(value)


class Masking:
    def __init__(
        self,
        policy: Policy,
        known: Known,
        hide: Callable[[str, str, bool], str],
        fields: Mapping[str, FieldRule],
    ) -> None:
        """`hide` takes a value, its kind and whether it was text, and gives its stand-in."""
        self._policy, self._known, self._stand_in = policy, known, hide
        self._rules = {_path(name): rule for name, rule in fields.items()}
        self._hidden = 0
        self._read: dict[tuple[str, str], int] = {}
        """Each text of the result, with its field: how many values were hidden when it was read."""
        self._is_reshaped = False
        """A field was dropped or renamed, so those beside it may now mean something else."""
        self._changes: list[tuple[str, str]] = []

    def apply(self, value: Json) -> Json:
        """Until nothing is left: a name learnt from one field may stand in an earlier one."""
        for _ in range(MOST_PASSES):
            self._read, self._is_reshaped = {}, False
            value = self._walk(value, (), "", None)
            stale = (read for read, hidden in self._read.items() if hidden < self._hidden)
            if not (self._is_reshaped or any(self._find(*read)[1] for read in stale)):
                break
        return value

    def _walk(self, value: Json, path: Path, field: str, rule: FieldRule | None) -> Json:
        if isinstance(value, str):
            text = storable(value)
            if rule:
                return self._by_rule(text, field, rule)
            is_json = _JSON_START.match(text)
            text = self._json_text(text, path) if is_json else self._prose(text, path, field)
            if text != value:
                self._changes.append((value, text))
            return text
        if isinstance(value, dict):
            return self._object(value, path, rule)
        if isinstance(value, (list, tuple)):
            if value and _is_table(value[0], value[1:]):
                first = self._walk(value[0], path, field, rule)
                return [first, *self._rows(value[0], value[1:], path, field, rule)]
            return [self._walk(item, path, field, rule) for item in value]
        if rule:
            return self._by_rule(value, field, rule)
        return self._number(value, field) if type(value) in (int, float) else value

    def _object(self, value: JsonObject, path: Path, inherited: FieldRule | None) -> JsonObject:
        masked, heads = {}, _headings(value)
        for key, item in value.items():
            # {"key": "accountNo", "value": ...} is a field too.
            label = key == "value" and next(filter(None, map(value.get, _LABELS)), None)
            field, rule = self._about(key, value, path, inherited)
            if isinstance(label, str):
                said, rule = self._about(label, (), path, rule)
                field = said or field
            if rule == "drop":
                self._is_reshaped = True
                continue
            below, shown = (*path, key), storable(key)
            shown = shown if inherited == "show" else self._text(shown, "")
            self._is_reshaped |= shown != key
            if heads and _is_table(heads, item):
                masked[shown] = self._rows(heads, item, below, field, rule)
            else:
                masked[shown] = self._walk(item, below, field, rule)
        return masked

    def _rows(
        self, heads: list[str], rows: Json, path: Path, field: str, rule: FieldRule | None
    ) -> list[Json]:
        """As a database gives them. A dropped cell is null, so that the rest keep their columns."""
        columns = [((*path, head), *self._about(head, heads, path, rule)) for head in heads]
        return [
            [
                None if own == "drop" else self._walk(cell, below, said or field, own)
                for cell, (below, said, own) in zip(row, columns, strict=True)
            ]
            for row in rows
        ]

    def _about(
        self, key: str, beside: Iterable[str], path: Path, inherited: FieldRule | None
    ) -> tuple[str, FieldRule | None]:
        """A field's meaning and its rule."""
        parent = path[-1] if path else ""
        field = meaning(key, parent)
        rule = self._rule((*path, key)) or inherited if self._rules else None
        return _whose_name(beside, parent) if field == ANY_NAME else field, rule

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
        earlier = len(self._changes)
        try:
            walked = self._walk(json.loads(text), path, "", None)
        except (ValueError, RecursionError):
            return self._prose(text, path, "")
        if self._rules:
            return to_text(walked)
        # In place, so that a tool gets the text back as it was. Its numbers are known by now.
        masked = dict(self._changes[earlier:])

        def swap(match: re.Match[str]) -> str:
            new = masked.get(json.loads(match[0]) if "\\" in match[0] else match[0][1:-1])
            return match[0] if new is None else json.dumps(new, ensure_ascii=False)

        return self._text(_JSON_STRING.sub(swap, text) if masked else text, "")

    def _text(self, text: str, field: str) -> str:
        if (text, field) in self._read:
            return text
        hidden = self._hidden
        read, found = self._find(text, field)
        if found:
            text = replaced(read, ((at, self._hide(value, at.kind, True)) for at, value in found))
        self._read[text, field] = hidden
        return text

    def _find(self, text: str, field: str) -> tuple[str, list[tuple[Span, str]]]:
        """The text with its Hangul unescaped, and what stands in that."""
        read = _ESCAPED_HANGUL.sub(_unescaped, text) if "\\u" in text else text
        return read, self._policy.values(read, field, self._known)

    def _hide(self, value: str, kind: str, is_text: bool) -> str:
        self._hidden += 1
        return self._stand_in(value, kind, is_text)

    def _number(self, number: float, field: str) -> Json:
        if number < (1000 if self._policy.patterns else 10**5) or number % 1:
            return number
        digits = str(int(number))
        if found := self._policy.values(digits, field, self._known):
            return self._hide(digits, found[0][0].kind, False)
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
        return self._hide(text, kind, isinstance(value, str))


def as_range(value: Json) -> str:
    """1,500,000 is 100만~500만. Nothing for what is no amount."""
    text = to_text(value).strip()
    if _RANGE.fullmatch(text):
        return text
    if type(value) not in (int, float):
        if not (match := _AMOUNT.fullmatch(text)):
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


def _whose_name(beside: Iterable[str], parent: str) -> str:
    """A bare `name` is a person's beside a phone or a birthday, and a product's beside a price."""
    is_of_people = any(map(_OF_PEOPLE.search, beside))
    if any(map(_OF_GOODS.search, [parent, *beside])):
        return EITHER_NAME if is_of_people and not _OF_GOODS.search(parent) else PLAIN
    return ROLE if is_of_people else ANY_NAME


def _headings(record: JsonObject) -> Json:
    heads = next(filter(None, map(record.get, _HEADS)), None)
    if not isinstance(heads, list | tuple):
        return None
    return [head.get("name") if isinstance(head, dict) else head for head in heads]


def _is_table(heads: Json, rows: Json) -> bool:
    if not (isinstance(heads, list | tuple) and isinstance(rows, list | tuple) and heads and rows):
        return False
    is_even = all(isinstance(row, list | tuple) and len(row) == len(heads) for row in rows)
    return is_even and all(isinstance(head, str) for head in heads)


def _path(name: str) -> Path:
    return tuple(step for step in re.split(r"[.\[\]*$]", name.lower()) if step)


def _unescaped(match: re.Match[str]) -> str:
    return chr(int(match[0][2:], 16))
