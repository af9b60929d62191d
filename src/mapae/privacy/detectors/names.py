"""People's names: by their shape, and by what stands before and after them."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

from mapae.privacy.detectors import name_words as words
from mapae.privacy.detectors.foreign_names import (
    COMMON_ABROAD,
    LATIN,
    ROMANISED,
    has_common_given_name,
    is_common_abroad,
    is_transcribed,
)
from mapae.privacy.detectors.name_shapes import (
    A_COMPANY,
    NAME_FIELDS,
    SHAPE,
    SURNAME,
    is_honored,
    is_inflected_word,
    is_likely,
    is_name,
    is_plausible,
    is_possible,
    is_short,
    is_telling,
)
from mapae.privacy.glossary import ANY_NAME, ROLE, Glossary
from mapae.privacy.spans import HANGUL, Span, has_hangul, regex, text_before

KIWI_REACH = 30
"""Characters on either side of a word that Kiwi reads."""

_HONORIFIC = rf"(?:고객님|회원님|님|씨|귀하)(?:{words.PARTICLES})?(?![가-힣])"
_TITLE = rf"(?:{words.TITLES}|고객분?|회원|환자)님?(?:{words.PARTICLES})?(?![가-힣])"
_END = rf"(?:{words.PARTICLES})?(?![가-힣])|{_HONORIFIC}|{_TITLE}"

WORD_END = regex(_END)
_SHAPED = regex(rf"(?<![가-힣\d]){SHAPE}(?={_END})(?!\d{{1,2}}[가-힣])")
_IN_CAPITALS = regex(
    rf"\b(?:{ROMANISED.upper()}) [A-Z]{{2,12}}(?:[ -][A-Z]{{2,8}})?(?![A-Za-z\d])|"
    r"[A-Z]{2,12}(?:[ -][A-Z]{2,8})? (?:KIM|LEE|CHOI|JUNG|JEONG|KANG|YOON|JANG|KWON|HWANG)\b|"
    r"\b(?:Kim|Lee|Park|Choi|Jung|Jeong|Kang|Yoon|Jang|Kwon|Hwang) [A-Z][a-z]{1,5}-[A-Za-z]{2,6}\b"
)
_BEFORE = regex(
    rf"(?:{words.ROLES}|{words.TITLES}|(?<![가-힣])(?:{words.RELATIVES}|[망모부故])|[가-힣\d]팀|"
    r"(?i:customer|client|holder|name)|전결|멘토|성명|성함|이름|예금주|"
    r"\x00)명?(?P<particle>[은는이인])?\)?[ :(/,]{1,4}(?:\d\. )?$"
)
_AFTER = regex(
    rf" ?(?:{_TITLE}|{_HONORIFIC})|이?(?:에게|한테|께)|의? (?:명의|앞으로|드림|올림|계좌)|"
    r" (?:할머니|할아버지|어르신|어머님|아버님|학생|[군양](?![가-힣])|외 ?\d|본인)|"
    r" ?\((?:\d\d[세,)]|[남여][,)/]|인\)|\d{4}[-.]\d|\d{6}[-)])|[ ,(/|<\t]{1,5}(?:\x00|\d{6}-\d|"
    r"01\d-)"
)
_WEAK_BEFORE = regex(
    r"""(?:^|[\n\0'"(\[,/|_>·-]|\d[.)]|\0[와과] |\0 및|\0이?랑|[입출송]금|이체|승인|\d원) *$"""
)
_WEAK_AFTER = regex(
    r""" *(?:$|[\r\n'"),/|_<·\]])| ?이?(?:요|에요|예요|입니다|라고|라는|인데)|"""
    r"(?:의|이|가)? (?:[\d,]+ ?만? ?원|\d{6}|잔액|주민|생년|연락처|전화|주소|거래 ?내역|신용 ?조회|"
    r"[입송]금|이체)"
)
_PRODUCT = regex(
    rf"(?:{words.BRANDS}) ?{words.PRODUCTS}|[^김박최].{{2}} ?{words.PRODUCTS}[은는의]? "
    r"(?:약관|상품|출시|판매|가입 ?(?:대상|조건|자격)|(?:기본 ?|우대 ?)?(?:금리|이율)[은는:]? 연)"
)
_HONORED = regex(
    rf"{_HONORIFIC}|(?:고객분?|대리|과장|차장|주임|팀장)(?:{words.PARTICLES})?(?![가-힣])|한테|에게"
)
_VERB_ENDING = regex(
    "(?:[신한간온된준본]대|[실할갈올]래)요?(?![가-힣])|이라(?:서|고요?)?(?![가-힣])"
)
"""Titles such as 이사 are ordinary nouns too, as in 이사 가신대요 and 이사 전이라."""
_NOUN_END = regex("[자인관장원회체등들사](?:에게|한테)")
_LAST_WORDS = regex(
    rf"(?:(?<![가-힣])[가-힣]{{1,10}}(?: [가-힣]{{1,10}}){{0,3}}|(?<![A-Za-z]){LATIN}|"
    rf"[一-鿿]{{2,5}}) ?$"
)
_SEPARATOR = regex(r"""(?:[:=>|\t]|CDATA\[)[\\"'* ]{0,12}+(?=[^\W\d_])""")
_LEAD = regex(
    r"(?:명|[ ]?(?:이름|성명|성함)| name)?(?:[은는이가을를]| is|\([가-힣]{1,4}\))? |[,;](?! )"
)
_ASKED = regex(r"[^\n\0]{0,20}\n(?:[가-힣A-Za-z]{1,8} ?: ?)?(?:[네예],? )?")
_LIST_GAP = regex(r"(?: ?\([^()\n]{1,16}\))?(?:, ?| ?[/·] ?| 및 |[와과] |이?랑 | and )")
_HANGUL_WORD = regex(rf"[가-힣]{{2,5}}?(?={_END})")
_HANGUL_WORDS = regex(r"[가-힣]{1,12}(?: [가-힣]{1,12}){0,3}")
_PARTICLE = regex(
    r"(?:(?:고객)?님|씨)?(?:에게|한테|께서?|으?로|입니다|이고|이?라고|[은는을를의])?$"
)
_SPELT_OUT = regex(rf"{SURNAME} [{words.FIRST_SYLLABLES}] ?[{words.LAST_SYLLABLES}](?={_END})")
_OTHER_SCRIPT = regex(
    rf"[一-鿿]{{2,4}}|[А-Я][А-я]+(?: [А-Я][А-я]+){{1,2}}|"
    rf"(?i:(?:{ROMANISED}) [a-z]{{2,10}}(?:-[a-z]+)?)\b"
)
_LATIN = regex(LATIN)
_AFTER_AN_IDENTIFIER, _CELL_END = regex(r"\0[\s,/|]{1,3}$"), regex(r" ?(?:$|[\r\n,/|])|  ")
_BEFORE_AN_IDENTIFIER = regex(r"(?: ?[,(/<|] ?|  |\t)\0")
_AFTER_A_ROLE = regex("(?:고객|회원|담당자?|대표|본인|직원) $")
_AFTER_A_NUMBER = regex(r"\0[ ,/(]{1,3}")
_TITLED = regex(
    r"(?:(?:Mr|Mrs|Ms|Dr)\.? ([A-Z][a-z'-]{1,19}(?: [A-Z][a-z'-]{1,19})?)|"
    r"(?:[Cc]ustomer|[Cc]lient|[Cc]all|Dear|I am|I'm) ([A-Z][a-z]{1,19} [A-Z][a-z'-]{1,19}))"
)
_OTHER_SPELLING = regex(
    rf" ?\((?:한글|영문|한자)?:? ?({LATIN}|[가-힣]+(?: [가-힣]+)+|[一-鿿]{{2,4}})\)"
)
_FOREIGN = regex(r"[가-힣]{1,6}(?: [가-힣]{1,6}){1,2}(?= ?\([A-Z]{1,20}[a-z]* [A-Z])")
_TWO_CAPITALISED = regex(r"[A-Z](?:[A-Za-zÀ-ž'-]{1,19},?|[rs]{1,2}\.) [A-Z]")
"""Every name in Latin letters has them, with its title if it is one word."""


def find_names(
    text: str, field: str, glossary: Glossary, with_kiwi: bool = False
) -> Iterator[Span]:
    is_korean, is_western = has_hangul(text), _TWO_CAPITALISED.search(text)
    if not (is_korean or is_western):
        return
    found = [*_labelled(text, field, glossary), *(_korean(text, with_kiwi) if is_korean else ())]
    for span in [*found, *(_western(text) if is_western else ())]:
        yield span
        other = _OTHER_SPELLING.match(text, span.end)
        if other and (other[1] < "가" or text[span.start].isascii()) and is_name(other[1], "NAME"):
            yield Span(*other.span(1), "NAME")


def _labelled(text: str, field: str, glossary: Glossary) -> Iterator[Span]:
    """After `고객명: ` or 수취인, or at the start of a field that holds more than the name."""
    places = [(0, ROLE, True)] if field in ("NAME", ROLE) else []
    for match in _SEPARATOR.finditer(text):
        said = glossary.label_before(text, match.end())
        if said == ANY_NAME and "\0" in text[max(0, match.start() - 40) : match.end() + 40]:
            said = ROLE
        # In a table, the next cell may be a heading too.
        said = ROLE if said == "NAME" and match[0][0] in "|\t" else said
        places.append((match.end(), said, True))
    for word in glossary.party_words.finditer(text.replace("İ", "I").lower()):
        is_name_word = glossary.meaning(word[0]) == "NAME"
        for filler in (_LEAD, _ASKED) if is_name_word else (_LEAD,):
            if lead := filler.match(text, word.end()):
                places.append((lead.end(), ROLE, is_name_word or lead[0][0] == "명"))
    if "이름" in text:
        places += [(match.end(), ROLE, True) for match in re.finditer("이름[은이]? ", text)]
    done = 0
    for at, said, is_outright in sorted(places):
        while (
            said in NAME_FIELDS and at >= done and (name := _name_at(text, at, said, is_outright))
        ):
            done = at + len(name)
            yield Span(at, done, "NAME")
            if gap := _LIST_GAP.match(text, done):
                at, said, is_outright = gap.end(), ROLE, False


def _name_at(text: str, at: int, said: str, is_outright: bool) -> str:
    """Unless a name is announced outright, any noun may stand here, so it must look like one."""
    is_person = said in ("NAME", ROLE)
    if not "가" <= text[at : at + 1] <= "힣":
        latin = _LATIN.match(text, at)
        if latin:  # SMITH, JOHN is one name, and John Smith, Ann Lee are two
            name = first if " " in (first := latin[0].partition(",")[0]) else latin[0]
            if is_name(name, ROLE if is_person else said):
                return name
        other = _OTHER_SCRIPT.match(text, at)
        return other[0] if other and is_person and is_outright else ""
    if is_person and (foreign := _FOREIGN.match(text, at)):
        return foreign[0]
    spelt = is_person and _SPELT_OUT.match(text, at)
    if spelt and is_plausible(spelt[0].replace(" ", "")):
        return spelt[0]
    if is_person and (transcribed := _transcribed_at(text, at)):
        return transcribed
    # 김다은 is a name, and not 김다 with a particle.
    word = _SHAPED.match(text, at) or _HANGUL_WORD.match(text, at)
    if not word or (is_inflected_word(word[0]) and text_before(text, at, 2).strip() != ":"):
        return ""
    name = word[0]
    if is_outright:
        return name if is_name(name, said) else ""
    is_listed = (
        len(name) == 3 and name[-1] not in words.NOUN_ENDINGS and _CELL_END.match(text, word.end())
    )
    is_rare = (name[0] in "김박" or is_listed) and is_possible(name)
    return name if is_rare or is_plausible(name) or is_short(name) else ""


def _transcribed_at(text: str, at: int) -> str:
    several = match[0].split() if (match := _HANGUL_WORDS.match(text, at)) else []
    for count in range(len(several), 0, -1):
        name = _PARTICLE.sub("", " ".join(several[:count])).rstrip()
        if is_transcribed(name) and not A_COMPANY.search(name):
            return name
    return ""


def _western(text: str) -> Iterator[Span]:
    for title in _TITLED.finditer(text):
        if title[1] or is_name(title[2], ROLE):
            yield Span(*title.span(title.lastindex or 0), "NAME")
    has_identifier = "\0" in text
    for match in _LATIN.finditer(text):
        start, end = match.span()
        if (romanised := _IN_CAPITALS.match(text, start)) and is_name(romanised[0], ROLE):
            yield Span(*romanised.span(), "NAME")
        follows = _AFTER_AN_IDENTIFIER.search(text_before(text, start, 4))
        is_beside = _BEFORE_AN_IDENTIFIER.match(text, end) or (
            follows and _CELL_END.match(text, end)
        )
        is_beside = is_beside or _AFTER_A_ROLE.search(text_before(text, start, 6))
        if (is_beside or (has_identifier and has_common_given_name(match[0]))) and is_name(
            match[0], ROLE
        ):
            yield Span(start, end, "NAME")


def _korean(text: str, with_kiwi: bool) -> Iterator[Span]:
    for match in _SHAPED.finditer(text):
        name, (start, end) = match[0], match.span()
        is_rare = name[0] in words.RARE_SURNAMES and name[-2:] not in words.GIVEN_NAMES
        if is_rare or is_inflected_word(name):
            continue
        is_person = (
            is_telling(name)
            or (_has_context(text, start, end) and is_likely(name))
            or (_stands_apart(text, start, end) and is_plausible(name))
            or (with_kiwi and is_likely(name) and _is_proper_noun(text, start, end))
        )
        if is_person and not _PRODUCT.match(text, start):
            yield Span(start, end, "NAME")
    for common in COMMON_ABROAD.finditer(text):
        foreign = _transcribed_at(text, common.start())
        is_glued = HANGUL.search(text_before(text, common.start(), 1))
        if not is_glued and (" " in foreign or foreign.startswith("응")):
            yield Span(common.start(), common.start() + len(foreign), "NAME")
    for gap in _AFTER_A_NUMBER.finditer(text) if "\0" in text else ():
        foreign = _transcribed_at(text, gap.end())
        if " " in foreign or is_common_abroad(foreign):
            yield Span(gap.end(), gap.end() + len(foreign), "NAME")
    for honorific in _HONORED.finditer(text):
        at = honorific.start()
        if "\0" in text_before(text, at, 2) or _NOUN_END.match(text, at - 1):
            continue
        before = _LAST_WORDS.search(text, max(0, at - 48), at)
        several = before[0].split() if before else []
        for count in range(len(several), 0, -1):
            if before and is_honored(name := " ".join(several[-count:]), honorific[0]):
                end = before.start() + len(before[0].rstrip())
                yield Span(end - len(name), end, "NAME")
                break


def _has_context(text: str, start: int, end: int) -> bool:
    """A title, a role or an identifier stands beside it."""
    if _AFTER.match(text, end):
        return True
    if _VERB_ENDING.match(text, start + 1):
        return False
    before = _role_at_end(text_before(text, start, 12))
    # After 채무자는, any noun may follow.
    return before is not None and (
        not before["particle"] or text[end - 2 : end] in words.GIVEN_NAMES
    )


@lru_cache(maxsize=256)
def _role_at_end(before: str) -> re.Match[str] | None:
    """The slowest search here, and a stream reads the same words again with each piece."""
    return _BEFORE.search(before)


def _stands_apart(text: str, start: int, end: int) -> bool:
    """On a line or in a cell of its own, in quotes, in a list, or beside a payment."""
    return bool(
        _WEAK_AFTER.match(text, end) and _WEAK_BEFORE.search(text, max(0, start - 6), start)
    )


def _is_proper_noun(text: str, start: int, end: int) -> bool:
    """A second opinion on a word that is shaped like a name and has nothing telling beside it."""
    begin = max(0, start - KIWI_REACH)
    tokens = _kiwi().tokenize(text[begin : end + KIWI_REACH].replace("\0", " "))
    return any((t.start + begin, t.end + begin, t.tag) == (start, end, "NNP") for t in tokens)


@cache
def _kiwi() -> Any:
    from kiwipiepy import Kiwi  # type: ignore[import-untyped,unused-ignore]

    return Kiwi()
