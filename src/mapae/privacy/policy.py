"""What counts as personal data, compiled once."""

import hmac
import re
import secrets
from collections.abc import Callable, Collection, Iterator
from importlib.util import find_spec
from itertools import accumulate

from mapae.config import Config
from mapae.privacy.detectors.addresses import MAY_HOLD_AN_ADDRESS, find_addresses, find_emails
from mapae.privacy.detectors.alphanumeric_ids import find_codes
from mapae.privacy.detectors.birth_dates import births_beside, find_births
from mapae.privacy.detectors.credentials import find_credentials, find_expiry_dates
from mapae.privacy.detectors.field_values import FIGURE, PERSONAL, by_kind, kind_of
from mapae.privacy.detectors.key_value_pairs import find_pairs, find_records
from mapae.privacy.detectors.name_shapes import is_sure_name
from mapae.privacy.detectors.names import find_names
from mapae.privacy.detectors.numeric_ids import find_numbers, find_spoken_numbers
from mapae.privacy.glossary import AMOUNT, GLOSSARY, PLAIN, PUBLIC, THING, Glossary
from mapae.privacy.known_values import KnownValues
from mapae.privacy.spans import KINDS, NormalizedText, Span, apart, is_plain, regex, replaced
from mapae.privacy.text_tables import find_tables

LONGEST_TITLE = 30

_OWN_ID = regex(r"(?<![a-z0-9])[a-z](?=[a-z]*[2-7-])[a-z2-7]{13}(?:-\d+)?(?![a-z0-9])")
_DULL = re.compile(r"[A-Za-z_-]{0,24}+[0-9]{0,5}|[A-Za-z_](?!.* is )[a-z_ .,-]*+")
"""Most keys and short values: one word, or words in lower case. Only a field makes them telling."""
_ESCAPED_SPACE = re.compile(r"\\[nrt]")
_TIME = regex(r"\d{4}-\d\d-\d\d(?:[T ][0-9:.+Z-]+)?|(?:19|20)\d\d[01]\d[0-3]\d")
_NEVER_PERSONAL = {AMOUNT: FIGURE, PLAIN: _TIME}
_ID = regex(r"[0-9]++|(?i:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})")
_DIGIT = re.compile("[0-9]")
_LONG_NUMBER = regex(r"[0-9](?:[0-9]{5}|[0-9]{0,2} ?[^\W_] ?[0-9]{4}|(?:[-. ()/_~·]{0,3}[0-9]){7})")
"""Every identifier of digits has one."""
_SIGN, _LETTER = re.compile(r"[:=>|(\[@%]"), re.compile("[A-Za-z]")
_PROCESS_KEY = secrets.token_bytes(32)

Digest = Callable[[str, str], str]


def _process_digest(purpose: str, value: str) -> str:
    return hmac.new(_PROCESS_KEY, f"{purpose} {value}".encode(), "sha256").hexdigest()


class Policy:
    def __init__(self, config: Config | None = None, digest: Digest = _process_digest) -> None:
        """`digest` is keyed. It gives the tags that tell two partly hidden values apart."""
        patterns = config.privacy.patterns if config else {}
        more = config.privacy.glossary if config else {}
        self.digest = digest
        self.glossary = Glossary(more.items()) if more else GLOSSARY
        self.patterns = {kind.upper(): re.compile(pattern) for kind, pattern in patterns.items()}
        self.kinds = [*KINDS, *self.patterns]
        kinds = "|".join(self.kinds)
        self.placeholder = re.compile(rf"\[({kinds})_([A-Za-z0-9]{{1,8}})\]")
        """Also one that a model made up, such as `[PHONE_1]`."""
        self._allowed = {_spelling(value) for value in (config.privacy.allow if config else ())}
        self._with_kiwi = bool(config and config.privacy.kiwi)
        if config and self._with_kiwi and not find_spec("kiwipiepy"):
            raise config.error(("privacy", "kiwi"), "install it: pip install 'mapae[kiwi]'.")
        if config:
            self._check_contracts(config)

    def find(self, text: str) -> list[Span]:
        """The personal data in a text, in order, with no overlaps."""
        return [span for span, _ in self.values(text)]

    def redact(self, text: str) -> str:
        """For what has no conversation, such as an index or a log: each value becomes `[KIND]`."""
        return replaced(text, ((span, f"[{span.kind}]") for span in self.find(text)))

    def values(
        self, text: str, field: str = "", known: KnownValues | None = None
    ) -> list[tuple[Span, str]]:
        """Each span with its value in plain spelling. `field` is what its field's name means."""
        found = self._in_text(text, field, known)
        if not found or len(text) == found[0][0].end - found[0][0].start:
            return found
        # Once more with the finds blanked out: a name may stand beside one, or stand twice.
        again = KnownValues()
        for span, value in found:
            again.add([value], span.kind)
        rest = _blanked(text, [span for span, _ in found])
        return sorted(found + self._in_text(rest, field, again))

    def _in_text(self, text: str, field: str, known: KnownValues | None) -> list[tuple[Span, str]]:
        lines, tables = find_tables(text, self.glossary)
        if not tables:
            return self.in_sentences(text, field, known)
        found, starts = [], [0, *accumulate(map(len, lines))]
        for table in tables:
            for place, row, values in zip(
                table.places, table.rows, zip(*table.values, strict=True), strict=True
            ):
                at, own = 0, []
                for cell, value, meaning in zip(row, values, table.fields, strict=True):
                    if table.is_certain or any(v for _, v in self.whole([value], meaning)):
                        own += _moved(
                            self.in_sentences(value, meaning, known), at + cell.find(value)
                        )
                    at += len(cell) + len(table.layout.sign)
                found += _moved(own, starts[place])
                read = [Span(0, len(lines[place]), "")] if table.is_certain else [s for s, _ in own]
                lines[place] = _blanked(lines[place], read)
        return sorted(found + self.in_sentences("".join(lines), "", known))

    def whole(self, values: Collection[str], field: str) -> Iterator[tuple[str, list[str]]]:
        """By kind, those of a column's values that are personal from end to end."""
        if field in PERSONAL:
            if not is_plain("\n".join(values)):
                values = list(filter(is_plain, values))
            if self._allowed:
                values = [value for value in values if _spelling(value) not in self._allowed]
            yield from by_kind(values, field)

    def in_sentences(
        self, text: str, field: str = "", known: KnownValues | None = None
    ) -> list[tuple[Span, str]]:
        """One reading of a text that has no tables."""
        if field in _NEVER_PERSONAL and _NEVER_PERSONAL[field].fullmatch(text):
            if not self.patterns:
                return []
            known = None  # whatever else these digits were, here they are an amount or a date
        elif not self.patterns and _is_dull(text, field, known):
            return []
        plain = NormalizedText(text)
        rest = self.placeholder.sub(_blank, plain.text) if "[" in plain.text else plain.text
        rest = _ESCAPED_SPACE.sub("  ", rest) if "\\" in rest else rest
        spans = self._wanted(rest, self._detect(rest, field, known))
        if spans and len(rest) > spans[0].end - spans[0].start:
            more = self._wanted(rest, births_beside(rest, spans), find_expiry_dates(rest, spans))
            spans = apart([*spans, *more]) if more else spans
        return [(plain.original(span), plain.text[span.start : span.end]) for span in spans]

    def _detect(self, text: str, field: str, known: KnownValues | None) -> Iterator[Span]:
        """Of two finds with the same span, the first gives the kind."""
        glossary = self.glossary
        yield from self._operators(text) if self.patterns else ()
        if field in PERSONAL and "\0" not in text and (kind := kind_of(text.strip(), field)):
            yield Span(len(text) - len(text.lstrip()), len(text.rstrip()), kind)
            return
        # Most texts lack what most finders need, and one search shows it.
        has_digit, has_sign = _DIGIT.search(text), _SIGN.search(text)
        is_ascii = text.isascii()
        may_be_spelt = " is " in text if is_ascii else "번" in text or _LETTER.search(text)
        if has_digit or has_sign or may_be_spelt:
            yield from find_credentials(text, glossary)
        if known:
            yield from known.find(text)
        if has_digit:
            if _LONG_NUMBER.search(text, has_digit.start()):
                yield from find_numbers(text, field, known.numbers if known else {}, glossary)
                yield from find_codes(text, field, glossary)
                yield from find_records(text, field, glossary)
            if "생" in text or "태어" in text:
                yield from find_births(text)
            if field != PUBLIC and MAY_HOLD_AN_ADDRESS.search(text):
                yield from find_addresses(text, glossary)
        if has_sign:
            yield from find_pairs(text, glossary)
        if field != PUBLIC and (has_sign or "골뱅이" in text):
            yield from find_emails(text)
        if not is_ascii:
            yield from find_spoken_numbers(text, glossary)
        # Products and shops bear people's names, so there only a name by itself counts.
        is_title = field in (THING, PUBLIC) and len(text) <= LONGEST_TITLE and "님" not in text
        if not is_title or is_sure_name(text):
            yield from find_names(text, field, glossary, self._with_kiwi)

    def _operators(self, text: str) -> Iterator[Span]:
        text = _OWN_ID.sub(_blank, text)
        for kind, pattern in self.patterns.items():
            for match in pattern.finditer(text):
                start, end = match.span("value" if "value" in pattern.groupindex else 0)
                # Around a placeholder or an id, never across one.
                for part in re.finditer("[^\0]+", text[start:end]):
                    if part[0].strip():
                        yield Span(start + part.start(), start + part.end(), kind)

    def _wanted(self, text: str, *found: Iterator[Span]) -> list[Span]:
        spans = [span for some in found for span in some]
        if self._allowed:
            spans = [s for s in spans if _spelling(text[s.start : s.end]) not in self._allowed]
        return apart(spans) if len(spans) > 1 else spans

    def _check_contracts(self, config: Config) -> None:
        kinds = [kind.lower() for kind in self.kinds]
        for tool, contract in config.tools.items():
            for kind in contract.external if isinstance(contract.external, list) else ():
                if kind.lower() not in kinds:
                    problem = f"{kind!r} is no kind of personal data; use {', '.join(kinds)}."
                    raise config.error(("tools", tool, "external"), problem)


def _is_dull(text: str, field: str, known: KnownValues | None) -> bool:
    if field in PERSONAL or not (_DULL.fullmatch(text) or (field == PLAIN and _ID.fullmatch(text))):
        return False
    return not (known and known.may_be_in(text))


def _moved(found: list[tuple[Span, str]], by: int) -> list[tuple[Span, str]]:
    return [(Span(start + by, end + by, kind), value) for (start, end, kind), value in found]


def _blanked(text: str, spans: list[Span]) -> str:
    return replaced(text, ((span, "\0" * (span.end - span.start)) for span in spans))


def _blank(match: re.Match[str]) -> str:
    return "\0" * len(match[0])


def _spelling(value: str) -> str:
    return re.sub(r"[\s().-]", "", NormalizedText(value).text).casefold()
