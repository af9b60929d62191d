"""Detects postal and e-mail addresses.

ko-pii is slow, so it only checks the few characters around a doubtful address.
"""

import re
from collections.abc import Iterator

from mapae.privacy.glossary import Glossary
from mapae.privacy.spans import Span, has_hangul, lazy_regex

_LOCAL_PART = lazy_regex(r"[A-Za-z0-9._%+'-]{1,64} ?$")
_AT_SIGNS = ("@", "%40", "(at)", "[at]", "골뱅이")
_DOMAIN = lazy_regex(
    rf"(?:{'|'.join(map(re.escape, _AT_SIGNS))}) ?"
    r"(?:(?:[A-Za-z0-9가-힣-]{1,63}(?:\.|\(dot\)|\[dot\]| ?[점닷] ?)){1,8}[A-Za-z]{2,24}|"
    r"naver|gmail|daum|hanmail|nate|네이버|지메일|다음|한메일)"
)
_IMAGE_FILE_NAME = lazy_regex(r"@\dx\.(?:png|jpe?g|svg|webp)")

MAY_CONTAIN_ADDRESS = lazy_regex(
    r"[0-9](?:(?<=[로길동리가읍면산하].)|(?<=[로길동리가읍면산하] .)|[0-9]{2}호|"
    r"-[0-9]{3,4}(?![0-9-])|,? [A-Z][a-z])"
)
"""A fast filter. `find_addresses` is skipped for a text that does not match it."""
_HOUSE_NUMBER = lazy_regex(
    r"[로길동리가읍면](?!(?<=[읍면]) \d{1,2}[가-힣]{1,8}[로길])"
    r" ?(?:산 ?|지하 ?)?\d{1,5}(?:-\d{1,4})?(?!가 \d|,\d{3}(?![동호\d])|[-.:]?\d)"
    r"(?![%개건명원만억천년월일회배분초주세살차위점조항대권장시인종등곳]|퍼센트|"
    r" [만억]? ?원(?![가-힣]))"
)
_PLACE = r"[가-힣]{1,7}[시군구]"
_PROVINCE = (
    r"(?:서울|부산|대구|인천|광주|대전|울산|세종|경기|강원|충청?[북남]|전라?[북남]|경상?[북남]|"
    r"제주)"
    r"(?:특별자치[시도]|특별시|광역시|시|도)?"
)
ADDRESS_START = lazy_regex(rf"(?<![가-힣])(?:{_PROVINCE}|{_PLACE}) ")
"""A province, city or district at the start of an address."""
_STREET = lazy_regex(
    rf"(?:(?P<province>{_PROVINCE}) ?)?(?P<places>(?:(?<![가-힣]){_PLACE} ){{0,2}})"
    r"(?:[가-힣]{1,6}\d?[읍면동] )?(?P<street>[가-힣A-Za-z\d·.]{1,16}[로길동리가읍면])$"
)
_NOT_A_STREET = lazy_regex(r"으로$|\D가$|^(?:그대|별도|추가|새|바|따|주|서|최대|실제|무료)로$")
_SIDE_STREET = lazy_regex(r"(?:번?[가-힣]?길 ?\d{1,5}(?:-\d{1,4})?)?(?: ?번지)?")
_UNIT = r"(?:(?:지하 ?|[A-Z])?\d{1,4}(?:-\d{1,4})?(?:동|호|층|단지)|[A-Za-z가나다라]동(?= ?\d))"
_BUILDING = r"[가-힣A-Za-z\d]{0,14}(?:아파트|빌라|빌딩|타워|오피스텔|맨션|하우스|주택)"
_DETAIL = lazy_regex(
    rf"(?:,? ?(?:[가-힣A-Za-z][가-힣A-Za-z\d]{{1,15}} ){{0,2}}"
    rf"(?:{_UNIT}|\d{{3}}-\d{{3,4}}(?![\d-]))|,? {_BUILDING}){{0,5}}"
    r"(?: ?\([가-힣\d]{1,8}[동가리](?:, ?[가-힣A-Za-z\d ]{1,20})?\)"
    rf"(?:,? ?{_UNIT}){{0,3}})?"
)
_ADDRESS_CONTEXT_AFTER = lazy_regex(
    r" ?(?:번지|(?:으?로|에서?) ?(?:주소|배송|발송|이사|전입|거주|살|등기|우편))"
)
_FLAT_NUMBER = lazy_regex(
    r"[\dA-Z가나다라](?<![\d가-힣].)\d{0,3}동 ?\d{3,4}호?(?![\d,]|[원만천개건명년])"
)
_APARTMENT_BRANDS = "래미안|자이|힐스테이트|푸르지오|아이파크|캐슬|편한세상|더샵|위브"
_APARTMENT_COMPLEX = lazy_regex(
    rf"(?:아파트|APT|빌라|오피스텔|맨션|타운|{_APARTMENT_BRANDS})"
    r"[가-힣\d]{0,8} ?(?:\d{1,4}-\d{3,4}(?![\d-])|\d{3,4}호)"
)
_ADDRESS_WITHOUT_SPACES = lazy_regex(
    rf"{_PROVINCE}[가-힣]{{1,4}}[시군구][가-힣\d]{{2,16}}[로길동] ?\d{{1,5}}(?:-\d{{1,4}})?(?![\d,%"
    rf"가-힣])"
)
_ENGLISH_ADDRESS = lazy_regex(
    r"[0-9](?<![\w-].)\d{0,4}(?:-\d+)?,? (?:(?:[A-Z][a-z]+ ){1,3}(?:St|Street|Ave|Avenue|Rd|Road|"
    r"Blvd|"
    r"Drive|Lane)\b"
    r"|[A-Z][a-z]+-(?:ro|daero|gil)\b(?: \d+-gil)?)(?:\.?,? (?:Apt|Suite|Unit|#)\.? ?\w{1,5})?"
)
_BUILDING_BEFORE = lazy_regex(
    rf"(?<![가-힣])(?:{_BUILDING}|[가-힣]{{0,6}}(?:{_APARTMENT_BRANDS})[가-힣]{{0,6}}) ?$"
)


def find_emails(text: str) -> Iterator[Span]:
    for domain in _DOMAIN.finditer(text) if any(map(text.__contains__, _AT_SIGNS)) else ():
        at = domain.start()
        local = _LOCAL_PART.search(text, max(0, at - 64), at)
        name = local[0].lstrip("'.") if local else ""
        is_mention = name.endswith(" ") and domain[0][0] == "@" and domain[0][1] != " "
        if name.strip() and not is_mention and not _IMAGE_FILE_NAME.match(text, at):
            yield Span(at - len(name), domain.end(), "EMAIL")


def find_addresses(text: str, glossary: Glossary) -> Iterator[Span]:
    """Find addresses that include a house or flat number.

    A town or district alone is not personal.
    """
    yield from (Span(*match.span(), "ADDRESS") for match in _ENGLISH_ADDRESS.finditer(text))
    if not has_hangul(text):
        return
    end = 0
    for house in _HOUSE_NUMBER.finditer(text):
        at = house.start() + 1
        if at < end or not (street := _STREET.search(text, max(end, at - 48), at)):
            continue
        side = _SIDE_STREET.match(text, house.end())
        detail = side and _DETAIL.match(text, side.end())
        if side and detail and _is_address(street, side, detail, glossary):
            end = detail.end()
            yield Span(street.start(), end, "ADDRESS")
    yield from (Span(*match.span(), "ADDRESS") for match in _APARTMENT_COMPLEX.finditer(text))
    for flat in _FLAT_NUMBER.finditer(text) if "동" in text else ():
        building = _BUILDING_BEFORE.search(text, max(0, flat.start() - 20), flat.start())
        yield Span((building or flat).start(), flat.end(), "ADDRESS")


def _is_address(
    street: re.Match[str], side: re.Match[str], detail: re.Match[str], glossary: Glossary
) -> bool:
    """Return whether a street-like word and a number are an address, judging by their context."""
    text, name = street.string, street["street"]
    if _NOT_A_STREET.search(name):
        return False
    prefix = text[max(0, street.start() - 12) : street.start()]
    if _ADDRESS_WITHOUT_SPACES.match(text, street.start()):
        return True
    if not (street["province"] or street["places"] or "주소" in prefix):
        if glossary.label_before(text, street.start()) == "ADDRESS":
            return True
        if (
            name[-1] in "로길"
            and len(name) > 2
            and _ADDRESS_CONTEXT_AFTER.match(text, detail.end())
        ):
            return True
        return (
            len(name) > 2
            and name[-1] not in "읍면"
            and bool(side[0] or re.search(r"\d{3}호", detail[0]))
        )
    from ko_pii.dictionaries.districts import is_district
    from ko_pii.dictionaries.legal_dongs import is_legal_dong
    from ko_pii.patterns.address import detect

    if name[-1] in "읍면" and not is_legal_dong(name):  # such as 그러면 3
        return False
    if name[-1] in "동리" and len(name) < 3 and not (side[0] or detail[0]):  # such as 금리 3
        is_full = street["province"] and street["places"] and name[-1] == "동"
        return bool(is_full or re.search("[읍면] ", street[0]))
    if any(map(is_district, street["places"].split())):
        return True
    is_avenue = len(name) > 4 and name.endswith("대로")
    if street["province"] and (is_avenue or re.search("[읍면] ", street[0])):
        return True
    if street["places"] and not street["province"]:  # 즉시 and 요구 only end like places
        return False
    found = detect(text[street.start() - len(prefix) : side.end()])
    return bool(street["province"] and (side[0] or detail[0])) or any(
        "building_number" in detection.extra or "lot_number" in detection.extra
        for detection in found
    )
