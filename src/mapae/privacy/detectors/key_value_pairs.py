"""Detects field values inside text: `key=value` pairs, XML, SQL and fixed-width records."""

from collections.abc import Iterator

from mapae.privacy.detectors.field_values import PERSONAL_MEANINGS, kind_of
from mapae.privacy.detectors.name_shapes import NAME_MEANINGS, is_name_shaped
from mapae.privacy.glossary import NON_PERSONAL, PERSON_ID, TOKEN, Glossary
from mapae.privacy.spans import Span, lazy_regex, text_before

_PAIR = lazy_regex(
    r"""[:=>|](?<!<[=>])(?: {0,20}+(?=\\?"([^"\\\n]{1,200})\\?"|'([^'\n]{1,200})')\\?["']"""
    r"""|(?<=>)(?=([^<>\n]{1,200})</)| {0,20}+(?=([0-9A-Z][^\s,;&|<>)\]}"']{0,40})))"""
)
_COLUMN_LIST = lazy_regex(r"\(([^()]{1,2000})\)\s*(?:(?i:values)\s*|=)(?=\()")
_ROW = lazy_regex(r"\s*,?\s*\(((?:'[^']*'|[^'()]|\([^()]*\))*+)\)")
_ITEM = lazy_regex(r"\s*(?:N?'((?:[^']|'')*+)'|((?:[^,(]|\([^()]*\))++))\s*(?:,|$)")
_RECORD = lazy_regex(r"[0-9](?<![0-9].)[0-9]{11,}+")
_NAME_AFTER = lazy_regex(r" *([가-힣]{2,4})(?= {2}| ?[0-9]{6}|\s*$|\r?\n)")
_NAME_BEFORE = lazy_regex(r"(?<![가-힣])([가-힣]{2,4}) *$")
_EMBEDDED_IDENTIFIER = lazy_regex(
    r"[4-9]\d(?:0[1-9]|1[0-2])(?:[0-2]\d|3[01])[1256]\d{6}|010[2-9]\d{7}"
)
MIN_RECORD_DIGITS = 33
"""A run of this many digits is too long to be an ordinary id."""


def find_pairs(text: str, glossary: Glossary) -> Iterator[Span]:
    """Find personal values in key-value pairs, XML elements and SQL `INSERT` statements."""
    for match in _PAIR.finditer(text):
        group = match.lastindex or 0
        meaning = glossary.label_before(text, match.start(group))
        # Without quotes or tags, these kinds may continue past the end of the word.
        is_end_unknown = group == 4 and meaning in (
            *NAME_MEANINGS,
            "ADDRESS",
            "SECRET",
            TOKEN,
            "PHONE",
            "RRN",
        )
        if meaning in PERSONAL_MEANINGS and not is_end_unknown:
            yield from _match_whole_value(match[group], match.start(group), meaning)
    for headers in _COLUMN_LIST.finditer(text) if "(" in text else ():
        fields, at = [glossary.meaning(header) for header in headers[1].split(",")], headers.end()
        while row := _ROW.match(text, at):
            for field, item in zip(fields, _ITEM.finditer(row[1]), strict=False):
                group = item.lastindex or 0
                yield from _match_whole_value(item[group], row.start(1) + item.start(group), field)
            at = row.end()


def find_fixed_width_records(text: str, field: str, glossary: Glossary) -> Iterator[Span]:
    """Find fixed-width records that contain personal data.

    Their fields cannot be separated without the layout, so the whole run of digits is masked.
    """
    for run in _RECORD.finditer(text):
        after = _NAME_AFTER.match(text, run.end())
        before = _NAME_BEFORE.search(text, max(0, run.start() - 24), run.start())
        names = [
            Span(*name.span(1), "NAME")
            for name in (before, after)
            if name and is_name_shaped(name[1])
        ]
        yield from names
        if len(run[0].lstrip("0")) < 20:
            continue
        meaning = field if len(run[0]) == len(text) else glossary.label_before(text, run.start())
        is_padded = text_before(text, run.start(), 2) == "  " or text.startswith("  ", run.end())
        has_identifier = _EMBEDDED_IDENTIFIER.search(run[0]) and (
            is_padded or len(run[0]) >= MIN_RECORD_DIGITS
        )
        if names or (has_identifier and meaning not in (NON_PERSONAL, PERSON_ID)):
            yield Span(*run.span(), "HIDDEN")


def _match_whole_value(value: str, at: int, field: str) -> Iterator[Span]:
    if kind := kind_of(value.strip(), field):
        yield Span(at + len(value) - len(value.lstrip()), at + len(value.rstrip()), kind)
