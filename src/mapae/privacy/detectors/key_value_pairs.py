"""Fields inside a text: `key=value` in logs and URLs, XML, SQL, and fixed-length records."""

from collections.abc import Iterator

from mapae.privacy.detectors.field_values import PERSONAL, kind_of
from mapae.privacy.detectors.name_shapes import NAME_FIELDS, is_likely
from mapae.privacy.glossary import PERSON_ID, PLAIN, TOKEN, Glossary
from mapae.privacy.spans import Span, regex, text_before

_PAIR = regex(
    r"""[:=>|](?<!<[=>])(?: {0,20}+(?=\\?"([^"\\\n]{1,200})\\?"|'([^'\n]{1,200})')\\?["']"""
    r"""|(?<=>)(?=([^<>\n]{1,200})</)| {0,20}+(?=([0-9A-Z][^\s,;&|<>)\]}"']{0,40})))"""
)
_LISTS = regex(r"\(([^()]{1,2000})\)\s*(?:(?i:values)\s*|=)(?=\()")
_ROW = regex(r"\s*,?\s*\(((?:'[^']*'|[^'()]|\([^()]*\))*+)\)")
_ITEM = regex(r"\s*(?:N?'((?:[^']|'')*+)'|((?:[^,(]|\([^()]*\))++))\s*(?:,|$)")
_RECORD = regex(r"[0-9](?<![0-9].)[0-9]{11,}+")
_NAME = regex(r" *([가-힣]{2,4})(?= {2}| ?[0-9]{6}|\s*$|\r?\n)")
_NAME_BEFORE = regex(r"(?<![가-힣])([가-힣]{2,4}) *$")
_WITHIN = regex(r"[4-9]\d(?:0[1-9]|1[0-2])(?:[0-2]\d|3[01])[1256]\d{6}|010[2-9]\d{7}")
LONGER_THAN_IDS = 33


def find_pairs(text: str, glossary: Glossary) -> Iterator[Span]:
    for match in _PAIR.finditer(text):
        group = match.lastindex or 0
        said = glossary.label_before(text, match.start(group))
        # Unless quotes or tags enclose it, only a number is known to end where its word does.
        is_open = group == 4 and said in (*NAME_FIELDS, "ADDRESS", "SECRET", TOKEN, "PHONE", "RRN")
        if said in PERSONAL and not is_open:
            yield from _whole(match[group], match.start(group), said)
    for heads in _LISTS.finditer(text) if "(" in text else ():
        fields, at = [glossary.meaning(head) for head in heads[1].split(",")], heads.end()
        while row := _ROW.match(text, at):
            for field, item in zip(fields, _ITEM.finditer(row[1]), strict=False):
                group = item.lastindex or 0
                yield from _whole(item[group], row.start(1) + item.start(group), field)
            at = row.end()


def find_records(text: str, field: str, glossary: Glossary) -> Iterator[Span]:
    """Fixed-length fields run together, and only their layout could part them. All of it goes."""
    for run in _RECORD.finditer(text):
        after = _NAME.match(text, run.end())
        before = _NAME_BEFORE.search(text, max(0, run.start() - 24), run.start())
        names = [
            Span(*name.span(1), "NAME") for name in (before, after) if name and is_likely(name[1])
        ]
        yield from names
        if len(run[0].lstrip("0")) < 20:
            continue
        said = field if len(run[0]) == len(text) else glossary.label_before(text, run.start())
        is_padded = text_before(text, run.start(), 2) == "  " or text.startswith("  ", run.end())
        is_telling = _WITHIN.search(run[0]) and (is_padded or len(run[0]) >= LONGER_THAN_IDS)
        if names or (is_telling and said not in (PLAIN, PERSON_ID)):
            yield Span(*run.span(), "HIDDEN")


def _whole(value: str, at: int, field: str) -> Iterator[Span]:
    if kind := kind_of(value.strip(), field):
        yield Span(at + len(value) - len(value.lstrip()), at + len(value.rstrip()), kind)
