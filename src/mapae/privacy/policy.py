"""Runs the detectors and the operator's patterns, and applies the allow list."""

import hmac
import re
import secrets
from collections.abc import Callable, Collection, Iterator
from importlib.util import find_spec
from itertools import accumulate

from mapae.config import Config
from mapae.privacy.detectors.addresses import MAY_CONTAIN_ADDRESS, find_addresses, find_emails
from mapae.privacy.detectors.alphanumeric_ids import find_alphanumeric_ids
from mapae.privacy.detectors.birth_dates import find_births, find_births_after_names
from mapae.privacy.detectors.credentials import find_credentials, find_expiry_dates
from mapae.privacy.detectors.field_values import (
    PERSONAL_MEANINGS,
    PLAIN_NUMBER,
    group_by_kind,
    kind_of,
)
from mapae.privacy.detectors.key_value_pairs import find_fixed_width_records, find_pairs
from mapae.privacy.detectors.name_shapes import is_name_in_any_field
from mapae.privacy.detectors.names import find_names, separates_names
from mapae.privacy.detectors.numeric_ids import find_numbers, find_spoken_numbers, separates_numbers
from mapae.privacy.glossary import (
    AMOUNT,
    GLOSSARY,
    NON_PERSONAL,
    PRODUCT_NAME,
    PUBLIC_CONTACT,
    Glossary,
)
from mapae.privacy.known_values import KnownValueIndex
from mapae.privacy.spans import (
    KINDS,
    NormalizedText,
    Span,
    is_normalized,
    lazy_regex,
    merge_overlapping,
    replace_spans,
)
from mapae.privacy.text_tables import find_tables
from mapae.threads import batches

MAX_TITLE_LENGTH = 30
"""In a product or branch field, text up to this length is treated as that thing's name."""

WINDOW, CONTEXT_BEFORE, CONTEXT_AFTER = 30_000, 1000, 2000
"""Longer text is scanned in windows, since no other thread runs during a regular expression."""

_OWN_ID = lazy_regex(r"(?<![a-z0-9])[a-z](?=[a-z]*[2-7-])[a-z2-7]{13}(?:-\d+)?(?![a-z0-9])")
"""The ids of Mapae's runs and calls, which the operator's patterns must not match."""
_TRIVIAL_TEXT = re.compile(r"[A-Za-z_-]{0,24}+[0-9]{0,5}|[A-Za-z_](?!.* is )[a-z_ .,-]*+")
"""Matches most keys and short values: one word, or lower-case words. These need no scan."""
_ESCAPED_SPACE = re.compile(r"\\[nrt]")
_TIME = lazy_regex(r"\d{4}-\d\d-\d\d(?:[T ][0-9:.+Z-]+)?|(?:19|20)\d\d[01]\d[0-3]\d")
_NEVER_PERSONAL = {AMOUNT: PLAIN_NUMBER, NON_PERSONAL: _TIME}
_ID = lazy_regex(r"[0-9]++|(?i:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})")
_DIGIT = re.compile("[0-9]")
_LONG_NUMBER = lazy_regex(
    r"[0-9](?:[0-9]{5}|[0-9]{0,2} ?[^\W_] ?[0-9]{4}|(?:[-. ()/_~·]{0,3}[0-9]){7})"
)
"""A fast filter. Every numeric identifier matches it."""
_PUNCTUATION, _LETTER = re.compile(r"[:=>|(\[@%]"), re.compile("[A-Za-z]")
_PROCESS_KEY = secrets.token_bytes(32)

Digest = Callable[[str, str], str]


def _process_digest(purpose: str, value: str) -> str:
    return hmac.new(_PROCESS_KEY, f"{purpose} {value}".encode(), "sha256").hexdigest()


class Policy:
    """Finds personal data in text. One instance is shared by all conversations."""

    def __init__(self, config: Config | None = None, digest: Digest = _process_digest) -> None:
        """`digest` is a keyed hash. It produces the tags that distinguish partly hidden values."""
        patterns = config.privacy.patterns if config else {}
        more = config.privacy.glossary if config else {}
        self.digest = digest
        self.glossary = Glossary(more.items()) if more else GLOSSARY
        self.patterns = {kind.upper(): re.compile(pattern) for kind, pattern in patterns.items()}
        self.kinds = [*KINDS, *self.patterns]
        kinds = "|".join(self.kinds)
        self.placeholder = re.compile(rf"\[({kinds})_([A-Za-z0-9]{{1,8}})\]")
        """Matches any placeholder, including one that a model invented, such as `[PHONE_1]`."""
        self._allowed = {
            _allow_list_key(value) for value in (config.privacy.allow if config else ())
        }
        self._with_kiwi = bool(config and config.privacy.kiwi)
        if config and self._with_kiwi and not find_spec("kiwipiepy"):
            raise config.error(("privacy", "kiwi"), "install it: pip install 'mapae[kiwi]'.")
        if config:
            self._check_contracts(config)

    def find(self, text: str) -> list[Span]:
        """Return the spans of personal data in a text, sorted and without overlaps."""
        return [span for span, _ in self.values(text)]

    def redact(self, text: str) -> str:
        """Replace each value with `[KIND]`.

        Use this outside a conversation, as for an index or a log.
        """
        return replace_spans(text, ((span, f"[{span.kind}]") for span in self.find(text)))

    def values(
        self, text: str, field: str = "", known: KnownValueIndex | None = None
    ) -> list[tuple[Span, str]]:
        """Return each span with its normalized value.

        `field` is the meaning of the text's field.
        """
        found = self._scan(text, field, known)
        if not found or len(text) == found[0][0].end - found[0][0].start:
            return found
        # Scan again with the values blanked out: a name may be next to one, or appear twice.
        found_values = KnownValueIndex()
        for span, value in found:
            found_values.add([value], span.kind)
        rest = _blank_spans(text, [span for span, _ in found])
        return sorted(found + self._scan(rest, field, found_values))

    def _scan(self, text: str, field: str, known: KnownValueIndex | None) -> list[tuple[Span, str]]:
        """Scan a text once: its tables cell by cell, and the rest as prose."""
        lines, tables = find_tables(text, self.glossary)
        if not tables:
            return self.find_in_prose(text, field, known)
        found, starts = [], [0, *accumulate(map(len, lines))]
        for table in tables:
            for line_number, row, values in zip(
                table.line_numbers, table.rows, zip(*table.values, strict=True), strict=True
            ):
                at, in_row = 0, []
                for cell, value, meaning in zip(row, values, table.fields, strict=True):
                    if table.is_certain or any(
                        v for _, v in self.find_whole_values([value], meaning)
                    ):
                        in_row += _shift(
                            self.find_in_prose(value, meaning, known), at + cell.find(value)
                        )
                    at += len(cell) + len(table.layout.delimiter)
                found += _shift(in_row, starts[line_number])
                scanned = (
                    [Span(0, len(lines[line_number]), "")]
                    if table.is_certain
                    else [s for s, _ in in_row]
                )
                lines[line_number] = _blank_spans(lines[line_number], scanned)
        return sorted(found + self.find_in_prose("".join(lines), "", known))

    def find_whole_values(
        self, values: Collection[str], field: str
    ) -> Iterator[tuple[str, list[str]]]:
        """Yield the values of a column that are entirely personal data, grouped by kind."""
        for batch in batches(values) if field in PERSONAL_MEANINGS else ():
            if not is_normalized("\n".join(batch)):
                batch = list(filter(is_normalized, batch))
            if self._allowed:
                batch = [value for value in batch if _allow_list_key(value) not in self._allowed]
            yield from group_by_kind(batch, field)

    def find_in_prose(
        self, text: str, field: str = "", known: KnownValueIndex | None = None
    ) -> list[tuple[Span, str]]:
        """Scan a text that has no tables once, and return each span with its normalized value."""
        if len(text) <= WINDOW:
            return self._find_at_once(text, field, known)
        spans: list[Span] = []
        start = 0
        while start < len(text):
            found, start = self._find_in_window(text, start, field, known)
            spans += found
        return [
            (span, NormalizedText(text[span.start : span.end]).text)
            for span in merge_overlapping(spans)
        ]

    def _find_in_window(
        self, text: str, start: int, field: str, known: KnownValueIndex | None
    ) -> tuple[list[Span], int]:
        """Scan a window with the text around it. Return the spans that touch it, and its end."""
        first, edge, after = max(0, start - CONTEXT_BEFORE), start + WINDOW, CONTEXT_AFTER
        while True:
            found = _shift(self._find_at_once(text[first : edge + after], field, known), first)
            end = _window_end(text, [span for span, _ in found], edge)
            if edge + after >= len(text) or end < edge + after // 2:
                return [span for span, _ in found if span.end > start and span.start < end], end
            after *= 4  # a list or a long value, such as a private key, may go on

    def _find_at_once(
        self, text: str, field: str, known: KnownValueIndex | None
    ) -> list[tuple[Span, str]]:
        if field in _NEVER_PERSONAL and _NEVER_PERSONAL[field].fullmatch(text):
            if not self.patterns:
                return []
            known = None  # in this field the digits are an amount or a date, even if known
        elif not self.patterns and _can_skip(text, field, known):
            return []
        normalized = NormalizedText(text)
        rest = (
            self.placeholder.sub(_blank_match, normalized.text)
            if "[" in normalized.text
            else normalized.text
        )
        rest = _ESCAPED_SPACE.sub("  ", rest) if "\\" in rest else rest
        spans = self._filter_and_merge(rest, self._detect(rest, field, known))
        if spans and len(rest) > spans[0].end - spans[0].start:
            more = self._filter_and_merge(
                rest, find_births_after_names(rest, spans), find_expiry_dates(rest, spans)
            )
            spans = merge_overlapping([*spans, *more]) if more else spans
        return [
            (normalized.original(span), normalized.text[span.start : span.end]) for span in spans
        ]

    def _detect(self, text: str, field: str, known: KnownValueIndex | None) -> Iterator[Span]:
        """Run the detectors. If two of them find the same span, the first decides its kind."""
        glossary = self.glossary
        yield from self._match_custom_patterns(text) if self.patterns else ()
        if (
            field in PERSONAL_MEANINGS
            and "\0" not in text
            and (kind := kind_of(text.strip(), field))
        ):
            yield Span(len(text) - len(text.lstrip()), len(text.rstrip()), kind)
            return
        # Cheap checks let most texts skip most detectors.
        has_digit, has_punctuation = _DIGIT.search(text), _PUNCTUATION.search(text)
        is_ascii = text.isascii()
        may_have_worded_secret = (
            " is " in text if is_ascii else "번" in text or _LETTER.search(text)
        )
        if has_digit or has_punctuation or may_have_worded_secret:
            yield from find_credentials(text, glossary)
        if known:
            yield from known.find(text)
        if has_digit:
            if _LONG_NUMBER.search(text, has_digit.start()):
                yield from find_numbers(text, field, known.numbers if known else {}, glossary)
                yield from find_alphanumeric_ids(text, field, glossary)
                yield from find_fixed_width_records(text, field, glossary)
            if "생" in text or "태어" in text:
                yield from find_births(text)
            if field != PUBLIC_CONTACT and MAY_CONTAIN_ADDRESS.search(text):
                yield from find_addresses(text, glossary)
        if has_punctuation:
            yield from find_pairs(text, glossary)
        if field != PUBLIC_CONTACT and (has_punctuation or "골뱅이" in text):
            yield from find_emails(text)
        if not is_ascii:
            yield from find_spoken_numbers(text, glossary)
        # Products and shops are often named after people, so only a bare name counts there.
        is_title = (
            field in (PRODUCT_NAME, PUBLIC_CONTACT)
            and len(text) <= MAX_TITLE_LENGTH
            and "님" not in text
        )
        if not is_title or is_name_in_any_field(text):
            yield from find_names(text, field, glossary, self._with_kiwi)

    def _match_custom_patterns(self, text: str) -> Iterator[Span]:
        text = _OWN_ID.sub(_blank_match, text)
        for kind, pattern in self.patterns.items():
            for match in pattern.finditer(text):
                start, end = match.span("value" if "value" in pattern.groupindex else 0)
                # Split the match, so that it never covers a placeholder or an id.
                for part in re.finditer("[^\0]+", text[start:end]):
                    if part[0].strip():
                        yield Span(start + part.start(), start + part.end(), kind)

    def _filter_and_merge(self, text: str, *found: Iterator[Span]) -> list[Span]:
        """Drop the spans whose values are on the allow list, and merge the rest."""
        spans = [span for group in found for span in group]
        if self._allowed:
            spans = [
                s for s in spans if _allow_list_key(text[s.start : s.end]) not in self._allowed
            ]
        return merge_overlapping(spans) if len(spans) > 1 else spans

    def _check_contracts(self, config: Config) -> None:
        """Check that each contract's `external` list names only known kinds."""
        kinds = [kind.lower() for kind in self.kinds]
        for tool, contract in config.tools.items():
            for kind in contract.external if isinstance(contract.external, list) else ():
                if kind.lower() not in kinds:
                    problem = f"{kind!r} is not a kind of personal data; use {', '.join(kinds)}."
                    raise config.error(("tools", tool, "external"), problem)


def _window_end(text: str, spans: list[Span], end: int) -> int:
    """Move the end past any value or list that it would cut. A list's label covers every item."""
    last: dict[bool, Span] = {}
    for span in spans:
        is_name = span.kind == "NAME"
        separates = separates_names if is_name else separates_numbers
        previous = last.get(is_name)
        if span.start < end or (
            previous and previous.start < end and separates(text[previous.end : span.start])
        ):
            end = max(end, span.end)
        last[is_name] = span
    return end


def _can_skip(text: str, field: str, known: KnownValueIndex | None) -> bool:
    if field in PERSONAL_MEANINGS or not (
        _TRIVIAL_TEXT.fullmatch(text) or (field == NON_PERSONAL and _ID.fullmatch(text))
    ):
        return False
    return not (known and known.may_occur_in(text))


def _shift(found: list[tuple[Span, str]], offset: int) -> list[tuple[Span, str]]:
    return [
        (Span(start + offset, end + offset, kind), value) for (start, end, kind), value in found
    ]


def _blank_spans(text: str, spans: list[Span]) -> str:
    """Overwrite the spans with NUL characters, which keeps all positions unchanged."""
    return replace_spans(text, ((span, "\0" * (span.end - span.start)) for span in spans))


def _blank_match(match: re.Match[str]) -> str:
    return "\0" * len(match[0])


def _allow_list_key(value: str) -> str:
    """Return the form in which a value is compared with the allow list."""
    return re.sub(r"[\s().-]", "", NormalizedText(value).text).casefold()
