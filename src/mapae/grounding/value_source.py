"""One message or tool result, indexed by the values that it gives."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Literal

from mapae.grounding import kinds
from mapae.grounding.amounts import Amount, amounts, has_count
from mapae.grounding.arguments import PLACEHOLDER, Argument, as_number
from mapae.values import Json, JsonObject, leaves, to_text

# A comma between digits is inside a number only where it could group thousands.
_WORD_START = re.compile(
    r"(?<![a-z\d])(?<![a-z\d][-_])(?!(?<=\d[.:/])\d|(?<=\d,)(?<!\d{4},)\d{3}(?!\d))"
)
_WORD_END = re.compile(r"(?![a-z\d]|-[a-z\d]|[.:/]\d|(?<!\d{4}),\d{3}(?!\d))")
_ANYWHERE = re.compile("")
_BEFORE_A_PRONOUN = re.compile(r"\b(?:that|this|which|other|no|the|make|each|last|new|old) $", re.I)
_DIGIT = re.compile(r"\d")
_LARGER_UNITS = {"day": (r"\bweek|주일|\d ?주", 7), "month": (r"\byear|(?<!\d{4})년", 12)}
_WORD = re.compile(r"[A-Za-z]{3,}|[가-힣]{2,}")
_GENERAL_WORDS = kinds.word_set(
    "fee charge plan card loan account service pack pass insurance policy ticket payment deposit "
    "요금 수수료 대출 보험 카드 예금 적금 서비스 이용료"
)
_SORT_OF = re.compile(rf".*(?: |[가-힣]{{2}})({'|'.join(sorted(_GENERAL_WORDS))})")
_LABELLED_PLACEHOLDER = re.compile(
    rf"(?:(?:연락처|번호|이메일|(?i:phone|mobile|e-?mail)(?: number)?)[은는이가:]?(?: is)? ?)?"
    rf"{PLACEHOLDER.pattern}"
)
_NOT_A_MODIFIER = re.compile(r"^(?:the|his|her|their|that|this|one|any|last)$|[님의는은한된분월]$")


@dataclass(frozen=True)
class Field:
    """One value in a tool's result."""

    name: str
    kind: str
    value: Json
    record: JsonObject | None
    """The object that contains the value."""
    rows: Sequence[Json] = ()
    """The list that contains the record, if any."""


@dataclass(eq=False)
class ValueSource:
    """One message, note or result."""

    role: Literal["user", "tool", "note"]
    value: Json
    seq: int = 0
    """0 for anything that was there before the run's first step."""
    name: str = ""
    call: str = ""
    echoes: Mapping[str, str] = field(default_factory=dict)
    """The call's arguments, with kinds for a read. Echoing one does not confirm it."""
    is_sound: bool = True
    """False for a result obtained with made-up values."""
    is_arbitrary: bool = False
    """True for a calculation over constants only, whose result cannot justify an argument."""

    @cached_property
    def text(self) -> str:
        return "\n".join(_texts(self.value))

    @cached_property
    def fields(self) -> list[Field]:
        subject = kinds.subject_of(self.name)
        return list(_fields(self.value, "", subject, None, ())) if self.role == "tool" else []

    @cached_property
    def fields_by_value(self) -> dict[str, list[Field]]:
        found: dict[str, list[Field]] = {}
        for one in self.fields:
            found.setdefault(squeezed(one.value), []).append(one)
        return found

    @cached_property
    def amounts(self) -> dict[Decimal, None]:
        """The source's amounts, in order."""
        values = [f.value for f in self.fields if not kinds.is_identifier(f.name)]
        found: list[Decimal] = []
        for value in values if self.role == "tool" else [self.text]:
            if (number := as_number(value)) is not None:
                found.append(number)
            elif isinstance(value, str):
                found += (a.value for a in amounts(value) if not self._is_a_pronoun(value, a))
        return dict.fromkeys(number for value in found for number in (value, abs(value)))

    @cached_property
    def lowered(self) -> str:
        """The text in lower case, including keys that are identifiers, as in {"O-17": {…}}."""
        return "\n".join([self.text, *_keys_with_digits(self.value)]).lower()

    @cached_property
    def _squeezed(self) -> str:
        return squeezed(self.lowered)

    @cached_property
    def wording(self) -> "ValueSource":
        """The text without masked values and their labels, whose "phone" describes no record."""
        return ValueSource(self.role, _LABELLED_PLACEHOLDER.sub(" ", self.text))

    def mentions(self, value: Json) -> bool:
        """Return whether the value appears as a whole word, ignoring case and hyphens."""
        wanted = squeezed(value)
        if not wanted or wanted not in self._squeezed:
            return False
        if len(wanted) > 200:
            return True
        if wanted == "a" and self.role != "tool":  # the article is in any sentence
            return bool(re.search(r"\w A\b|\bA(?! [a-z])(?![A-Za-z\d])", self.text))
        start = _WORD_START if wanted[0].isalnum() else _ANYWHERE
        end = _WORD_END if wanted[-1].isalnum() else _ANYWHERE
        text, written = self.lowered, to_text(value).lower().strip("-_ ")
        # Compiling a pattern costs more than the rest of a step, and most values are copied.
        at = text.find(written)
        if at >= 0 and start.match(text, at) and end.match(text, at + len(written)):
            return True
        # Or 1 2 would give 12.
        word = ("" if wanted.isdigit() and len(wanted) < 8 else "[-_ ]?").join(
            map(re.escape, wanted)
        )
        pattern = re.compile(word + end.pattern)
        found = pattern.search(text)
        while found and not start.match(text, found.start()):
            found = pattern.search(text, found.start() + 1)
        return found is not None

    def is_named_by(self, request: "ValueSource", by_identifier: bool = True) -> bool:
        """Return whether the request names a field of this result, or a row of a list in it."""
        said = set(kinds.words(request.text))
        return any(
            (
                field.kind in said
                and bool((by_identifier and field.rows) or not kinds.is_identifier(field.name))
            )
            or bool(field.rows and mentioned(field.value, request, field.kind))
            for field in self.fields[:1000]
            if squeezed(field.value) not in self.echoes
        )

    def gives(self, argument: Argument) -> bool:
        if not self.is_sound or self.is_arbitrary:
            return False
        if (amount := argument.amount) is None:
            return self.mentions(argument.value) and not self._repeats(argument.value)
        forms = {amount}
        if argument.kind == "cent":
            forms.add(amount / 100)
        elif argument.kind in _LARGER_UNITS:
            unit, size = _LARGER_UNITS[argument.kind]
            if said := re.search(unit, self.lowered):
                forms.add(amount / size)
                if amount == size or (amount * 2 == size and re.search("half|반 ?년", said.string)):
                    return self.role == "user"
        elif argument.kind in ("rate", "discount") and 0 < amount < 1 and self._has_percent:
            forms.add(amount * 100)
        if any(form in self.amounts for form in forms):
            return not self._repeats(argument.value)
        return self.role == "user" and 0 < amount <= 10 and has_count(self.text, amount)

    @cached_property
    def _has_percent(self) -> bool:
        return any(word in self.lowered for word in ("%", "percent", "퍼센트", "프로"))

    def _is_a_pronoun(self, text: str, amount: Amount) -> bool:
        """Detect the "one" of "that one", and of the instructions' "never make one up"."""
        if amount.value != 1 or text[amount.start : amount.end].lower() != "one":
            return False
        return bool(_BEFORE_A_PRONOUN.search(text, max(0, amount.start - 8), amount.start))

    def _repeats(self, value: Json) -> bool:
        """Return whether the value is, or is part of, an argument of the read itself."""
        wanted = squeezed(value)
        if wanted in self.echoes:
            return True
        around = [echo for echo in self.echoes if wanted in echo]
        return any(
            self._squeezed.count(echo) * echo.count(wanted) >= self._squeezed.count(wanted)
            for echo in around
        )


def mentioned(record: Json, request: ValueSource, kind: str) -> set[str]:
    """Return the record's numbers and words that also appear in the request."""
    found, text = set(), request.wording.lowered
    translated = set(kinds.words(request.wording.text))
    for name, value in leaves(record):
        if isinstance(value, bool) or value is None:
            continue
        number = as_number(value) or 0
        said = request if isinstance(value, str) and "[" in value else request.wording
        if said.mentions(value) or (number > 99 and number in request.amounts):
            found.add(to_text(value).lower())
        elif isinstance(value, str) and not kinds.is_identifier(name):
            if is_another_sort(title := PLACEHOLDER.sub("", value[:200]).lower(), text):
                continue
            words = [w for w in _WORD.findall(title) if not kind or kinds.kind_of(w) != kind]
            found |= {w for w in words if w in translated or (not w.isascii() and w in text)}
    return {word for word in found if word not in ("the", "and", "for") and len(word) > 1}


def best_match(
    rows: Sequence[Json],
    request: ValueSource,
    kind: str,
    shared: Callable[[Json, ValueSource, str], set[str]] = mentioned,
) -> Json:
    """Return the row that the request describes better than any other, or None."""
    scores = [len(shared(row, request, kind)) for row in rows]
    best = max(scores, default=0)
    return rows[scores.index(best)] if best and scores.count(best) == 1 else None


def is_another_sort(title: str, request: str) -> bool:
    """Return whether the request only shares a general word, as "late fee" and "paper fee" do."""
    title, request = title.lower(), request.lower()
    if not (found := _SORT_OF.fullmatch(title)):
        return False
    said = re.findall(rf"(?<![^\s(])([a-z-]{{3,}}(?= )|[가-힣]{{2,}}) ?{found[1]}", request)
    others = [word for word in said if not _NOT_A_MODIFIER.search(word)]
    return bool(others) and not any(part in title for word in others for part in word.split("-"))


def squeezed(value: Json) -> str:
    text = str(value) if type(value) is int else to_text(value)
    return text.lower().replace("-", "").replace("_", "").replace(" ", "")


def _texts(value: Json) -> Iterator[str]:
    if value and isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    else:
        yield str(value) if type(value) is int else to_text(value)


def _keys_with_digits(value: Json) -> Iterator[str]:
    if isinstance(value, dict):
        yield from filter(_DIGIT.search, value)
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            if isinstance(item, dict | list):
                yield from _keys_with_digits(item)


def _fields(
    value: Json, name: str, subject: str, record: JsonObject | None, rows: Sequence[Json]
) -> Iterator[Field]:
    """Yield a result's fields. A bare `id` takes its kind from its parent key, or the tool."""
    if isinstance(value, dict):
        subject = kinds.kind_of(name) or subject
        for key, item in value.items():
            is_object = isinstance(item, dict)
            yield from _fields(item, key, subject, value, () if is_object else rows)
    elif isinstance(value, list):
        for item in value:
            yield from _fields(item, name, subject, None, value)
    elif value is not None and not isinstance(value, bool):
        is_bare = not name or kinds.is_identifier(name)
        yield Field(name, kinds.kind_of(name) or (subject if is_bare else ""), value, record, rows)
