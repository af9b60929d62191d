"""Detects alphanumeric identifiers: passports, IBANs, customs codes and number plates."""

from collections.abc import Iterator

from mapae.privacy.glossary import NON_PERSONAL, Glossary
from mapae.privacy.spans import Span, lazy_regex, text_before

REGIONS = "서울|부산|경기|강원|충[북남]|전[북남]|경[북남]|제주|대구|인천|광주|대전|울산|세종"

_SEVEN_DIGITS = lazy_regex(r"[0-9][0-9]{2}[A-Za-z0-9][0-9]{3}")
_PASSPORT = lazy_regex(
    r"[A-Za-z](?<![A-Za-z0-9-].)[A-Za-z]?(?: ?[0-9]{7,8}|[0-9]{3}[A-Za-z][0-9]{4})"
    r"(?![A-Za-z0-9]|-\d)"
)
_KOREAN_PASSPORT = lazy_regex(r"M(?!20[23]\d[01]\d[0-3]\d)\d{8}|[MSRODG]\d{3}[A-Z]\d{4}")
_CUSTOMS_CODE = lazy_regex(r"P[0-9]{12}(?![0-9])")
_IBAN = lazy_regex(
    r"[A-Z](?<![A-Za-z0-9].)[A-Z][0-9]{2}"
    r"(?:[A-Z0-9]{11,30}|(?:[ -][A-Z0-9]{4}){2,7}(?:[ -][0-9]{1,3}(?!,\d))?)(?![A-Za-z0-9])"
)
_IBAN_CONTEXT = lazy_regex("(?i)iban|swift|계좌|송금|account|acct")
_PLATE = lazy_regex(
    r"[0-9](?<![0-9,.제-].)[0-9]{1,2}( ?)"
    r"([가나다라마거너더러머버서어저고노도로모보소오조구누두루무부수우주"
    r"바사아자배하허호])( ?)[0-9]{4}(?![0-9]|[,.-][0-9]|[원억만년호건개명주])"
)
_REGION_BEFORE = lazy_regex(rf"(?:{REGIONS}) ?$")
_QUANTITY_SUFFIX = lazy_regex(r" ?(?:보다|이?[상하]|이? ?[되된돼]|[원억만년])")
_VEHICLE_CONTEXT = lazy_regex(
    "차량|[자동승용전기물렌터]차|차 |차번|번호판|렌터카|렌트|택시|트럭|버스|사고|주차|(?i:plate)"
)


def find_alphanumeric_ids(text: str, field: str, glossary: Glossary) -> Iterator[Span]:
    if field != NON_PERSONAL and _SEVEN_DIGITS.search(text):
        yield from _find_passports(text, glossary)
    for match in _CUSTOMS_CODE.finditer(text) if "통관" in text else ():
        yield Span(*match.span(), "HIDDEN")
    for match in _IBAN.finditer(text):
        has_context = match[0][:2] != "KR" and _IBAN_CONTEXT.search(
            text_before(text, match.start())
        )
        is_long = sum(map(str.isdigit, match[0])) >= 10
        if is_long and (has_context or _has_iban_checksum(match[0])):
            yield Span(*match.span(), "ACCOUNT")
    for match in _PLATE.finditer(text) if not text.isascii() else ():
        start, end = match.span()
        region = _REGION_BEFORE.search(text, max(0, start - 3), start)
        # A space or these syllables may mean ordinary text: 12가 3400보다, 10주5000, 3조1500.
        is_doubtful = (
            match[1] or match[2] in "조주배호" or (match[3] and _QUANTITY_SUFFIX.match(text, end))
        )
        if (
            region
            or not is_doubtful
            or _VEHICLE_CONTEXT.search(text[max(0, start - 20) : end + 12])
        ):
            yield Span(region.start() if region else start, end, "PLATE")


def _find_passports(text: str, glossary: Glossary) -> Iterator[Span]:
    """Find Korean passport numbers by shape, and foreign ones near a word for "passport"."""
    for match in _PASSPORT.finditer(text):
        label = glossary.label_before(text, match.start())
        near = text_before(text, match.start(), 200).lower() + text[match.end() : match.end() + 8]
        is_likely = _KOREAN_PASSPORT.fullmatch(match[0]) or "여권" in near or "passport" in near
        if label == "PASSPORT" or (is_likely and label != NON_PERSONAL):
            yield Span(*match.span(), "PASSPORT")


def _has_iban_checksum(iban: str) -> bool:
    return int("".join(str(int(c, 36)) for c in iban[4:] + iban[:4] if c.isalnum())) % 97 == 1
