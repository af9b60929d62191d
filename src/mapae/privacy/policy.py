"""What counts as personal data, compiled once."""

import hmac
import re
import secrets
from collections.abc import Callable, Iterator
from importlib.util import find_spec

from mapae.config import Config
from mapae.privacy.addresses import find_addresses, find_emails
from mapae.privacy.known import Known
from mapae.privacy.labels import AMOUNT, PLAIN
from mapae.privacy.lazy import regex
from mapae.privacy.names import find_names, is_name
from mapae.privacy.numbers import find_numbers, kind_as_said
from mapae.privacy.spans import KINDS, Plain, Span, apart, digits_of, replaced
from mapae.privacy.tables import cells

_OWN_ID = re.compile(r"(?<![a-z0-9])[a-z](?=[a-z]*[2-7-])[a-z2-7]{13}(?:-\d+)?(?![a-z0-9])")
_DULL = re.compile(r"[a-z_ .,-]*+|[A-Za-z_-]*+[0-9]{0,5}")
"""Most keys and short values: words in lower case, or one word. Only a field makes them telling."""
_ESCAPED_SPACE = re.compile(r"\\[nrt]")
_AMOUNT_OR_TIME = re.compile(r"0|[1-9][0-9]*|\d{4}-\d\d-\d\d(?:[T ][0-9:.+Z-]+)?")
_NUMBER = re.compile(r"[0-9+(][0-9 ().-]{7,30}")
_WHOLE_FIELDS = {
    "PASSPORT": regex(r"(?=.*\d{4})[A-Za-z0-9]{6,12}"),
    "LICENSE": regex(r"[가-힣]{2}[ -]?\d[\d -]{9,12}"),
    "ACCOUNT": regex(r"[A-Z]{2}\d\d(?: ?[A-Z0-9]){11,30}"),
    "RRN": regex(r"[1-8]\d{6}"),
    "PHONE": regex(r"(?!1[568]\d\d-)(?:\d{3,4}-)?\d{4}"),
    "EMAIL": regex(r"[^\s@]{1,64}@[^\s@]{1,255}"),
    "ADDRESS": regex(r"(?=.*\d)(?=.*[가-힣]|.*[A-Za-z]{2},? )[^@/:\x00\n]{4,200}"),
}
_PROCESS_KEY = secrets.token_bytes(32)

Digest = Callable[[str, str], str]


def _process_digest(purpose: str, value: str) -> str:
    return hmac.new(_PROCESS_KEY, f"{purpose} {value}".encode(), "sha256").hexdigest()


class Policy:
    def __init__(self, config: Config | None = None, digest: Digest = _process_digest) -> None:
        """`digest` is keyed. It gives the tags that tell two partly hidden values apart."""
        patterns = config.privacy.patterns if config else {}
        self.digest = digest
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
        self, text: str, field: str = "", known: Known | None = None
    ) -> list[tuple[Span, str]]:
        """Each span with its value in plain spelling. `field` is what its field's name means."""
        if field in (PLAIN, AMOUNT) and _AMOUNT_OR_TIME.fullmatch(text):
            is_dull = not (known and text in known.numbers)
        else:
            is_dull = field in ("", PLAIN, AMOUNT) and _DULL.fullmatch(text) is not None
        if is_dull and not self.patterns and not (known and known.may_be_in(text)):
            return []
        plain = Plain(text)
        rest = self.placeholder.sub(_blank, plain.text) if "[" in plain.text else plain.text
        rest = _ESCAPED_SPACE.sub("  ", rest) if "\\" in rest else rest
        spans = self._wanted(rest, self._detect(rest, field, known))
        if spans and len(rest) > spans[0].end - spans[0].start:
            # Once more with the finds blanked out: a name may stand beside one, or stand twice.
            again = Known()
            for start, end, kind in spans:
                again.add(rest[start:end], kind)
            rest = replaced(rest, ((span, "\0" * (span.end - span.start)) for span in spans))
            spans = apart([*spans, *self._wanted(rest, again.find(rest), find_names(rest))])
        return [(plain.original(span), plain.text[span.start : span.end]) for span in spans]

    def _detect(self, text: str, field: str, known: Known | None) -> Iterator[Span]:
        """Of two finds with the same span, the first gives the kind."""
        yield from self._operators(text) if self.patterns else ()
        yield from known.find(text) if known else ()
        if field and field != PLAIN and (kind := _whole_field(text.strip(), field)):
            yield Span(len(text) - len(text.lstrip()), len(text.rstrip()), kind)
        for at, cell, column in cells(text) if "\n" in text else ():
            if column != PLAIN and (kind := _whole_field(cell, column)):
                yield Span(at, at + len(cell), kind)
        yield from find_numbers(text, field, known.numbers if known else {})
        yield from find_emails(text)
        yield from find_addresses(text)
        yield from find_names(text, self._with_kiwi)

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


def _whole_field(value: str, field: str) -> str:
    if _NUMBER.fullmatch(value) and (kind := kind_as_said(field, digits_of(value))):
        return kind
    if field in _WHOLE_FIELDS:
        fits = len(value) < 320 and "\0" not in value and _WHOLE_FIELDS[field].fullmatch(value)
        return field if fits else ""
    return "NAME" if is_name(value, field) else ""


def _blank(match: re.Match[str]) -> str:
    return "\0" * len(match[0])


def _spelling(value: str) -> str:
    return re.sub(r"[\s().-]", "", Plain(value).text).casefold()
