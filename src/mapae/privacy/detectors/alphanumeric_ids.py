"""Identifiers of letters and digits: passports, IBANs, customs codes and number plates."""

from collections.abc import Iterator

from mapae.privacy.glossary import PLAIN, Glossary
from mapae.privacy.spans import Span, regex, text_before

REGIONS = "서울|부산|경기|강원|충[북남]|전[북남]|경[북남]|제주|대구|인천|광주|대전|울산|세종"

_SEVEN_DIGITS = regex(r"[0-9][0-9]{2}[A-Za-z0-9][0-9]{3}")
_PASSPORT = regex(
    r"[A-Za-z](?<![A-Za-z0-9-].)[A-Za-z]?(?: ?[0-9]{7,8}|[0-9]{3}[A-Za-z][0-9]{4})"
    r"(?![A-Za-z0-9]|-\d)"
)
_KOREAN_PASSPORT = regex(r"M(?!20[23]\d[01]\d[0-3]\d)\d{8}|[MSRODG]\d{3}[A-Z]\d{4}")
_CUSTOMS = regex(r"P[0-9]{12}(?![0-9])")
_IBAN = regex(
    r"[A-Z](?<![A-Za-z0-9].)[A-Z][0-9]{2}"
    r"(?:[A-Z0-9]{11,30}|(?:[ -][A-Z0-9]{4}){2,7}(?:[ -][0-9]{1,3}(?!,\d))?)(?![A-Za-z0-9])"
)
_ABROAD = regex("(?i)iban|swift|계좌|송금|account|acct")
_PLATE = regex(
    r"[0-9](?<![0-9,.제-].)[0-9]{1,2}( ?)"
    r"([가나다라마거너더러머버서어저고노도로모보소오조구누두루무부수우주"
    r"바사아자배하허호])( ?)[0-9]{4}(?![0-9]|[,.-][0-9]|[원억만년호건개명주])"
)
_REGION_BEFORE = regex(rf"(?:{REGIONS}) ?$")
_COMPARED = regex(r" ?(?:보다|이?[상하]|이? ?[되된돼]|[원억만년])")
_OF_A_CAR = regex(
    "차량|[자동승용전기물렌터]차|차 |차번|번호판|렌터카|렌트|택시|트럭|버스|사고|주차|(?i:plate)"
)


def find_codes(text: str, field: str, glossary: Glossary) -> Iterator[Span]:
    if field != PLAIN and _SEVEN_DIGITS.search(text):
        yield from _passports(text, glossary)
    for match in _CUSTOMS.finditer(text) if "통관" in text else ():
        yield Span(*match.span(), "HIDDEN")
    for match in _IBAN.finditer(text):
        is_said = match[0][:2] != "KR" and _ABROAD.search(text_before(text, match.start()))
        is_long = sum(map(str.isdigit, match[0])) >= 10
        if is_long and (is_said or _iban_checks(match[0])):
            yield Span(*match.span(), "ACCOUNT")
    for match in _PLATE.finditer(text) if not text.isascii() else ():
        start, end = match.span()
        region = _REGION_BEFORE.search(text, max(0, start - 3), start)
        # With a space, or with these syllables, it may be 12가 3400보다, 10주5000 or 3조1500.
        is_doubtful = (
            match[1] or match[2] in "조주배호" or (match[3] and _COMPARED.match(text, end))
        )
        if region or not is_doubtful or _OF_A_CAR.search(text[max(0, start - 20) : end + 12]):
            yield Span(region.start() if region else start, end, "PLATE")


def _passports(text: str, glossary: Glossary) -> Iterator[Span]:
    """A Korean one by its shape; any country's where the text speaks of passports."""
    for match in _PASSPORT.finditer(text):
        label = glossary.label_before(text, match.start())
        near = text_before(text, match.start(), 200).lower() + text[match.end() : match.end() + 8]
        is_likely = _KOREAN_PASSPORT.fullmatch(match[0]) or "여권" in near or "passport" in near
        if label == "PASSPORT" or (is_likely and label != PLAIN):
            yield Span(*match.span(), "PASSPORT")


def _iban_checks(iban: str) -> bool:
    return int("".join(str(int(c, 36)) for c in iban[4:] + iban[:4] if c.isalnum())) % 97 == 1
