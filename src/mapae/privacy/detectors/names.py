"""Detects people's names from their shape and the words before and after them."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

from mapae.privacy.detectors import name_words as words
from mapae.privacy.detectors.foreign_names import (
    COMMON_FOREIGN_NAME,
    LATIN_NAME,
    ROMANIZED_SURNAMES,
    has_common_given_name,
    is_common_foreign_name,
    is_transcribed_name,
)
from mapae.privacy.detectors.name_shapes import (
    COMPANY_NAME,
    NAME_MEANINGS,
    NAME_SHAPE,
    SURNAME,
    is_distinctive_name,
    is_inflected_word,
    is_name,
    is_name_before_honorific,
    is_name_shaped,
    is_possible_name,
    is_probable_name,
    is_short_name,
)
from mapae.privacy.glossary import BARE_NAME, ROLE, Glossary
from mapae.privacy.spans import HANGUL, Span, has_hangul, lazy_regex, text_before

KIWI_CONTEXT = 30
"""How many characters on each side of a word are passed to the Kiwi tokenizer."""

_HONORIFIC = rf"(?:고객님|회원님|님|씨|귀하)(?:{words.PARTICLES})?(?![가-힣])"
_TITLE = rf"(?:{words.TITLES}|고객분?|회원|환자)님?(?:{words.PARTICLES})?(?![가-힣])"
_END = rf"(?:{words.PARTICLES})?(?![가-힣])|{_HONORIFIC}|{_TITLE}"

WORD_END = lazy_regex(_END)
_NAME_SHAPED_WORD = lazy_regex(rf"(?<![가-힣\d]){NAME_SHAPE}(?={_END})(?!\d{{1,2}}[가-힣])")
_ROMANIZED_NAME = lazy_regex(
    rf"\b(?:{ROMANIZED_SURNAMES.upper()}) [A-Z]{{2,12}}(?:[ -][A-Z]{{2,8}})?(?![A-Za-z\d])|"
    r"[A-Z]{2,12}(?:[ -][A-Z]{2,8})? (?:KIM|LEE|CHOI|JUNG|JEONG|KANG|YOON|JANG|KWON|HWANG)\b|"
    r"\b(?:Kim|Lee|Park|Choi|Jung|Jeong|Kang|Yoon|Jang|Kwon|Hwang) [A-Z][a-z]{1,5}-[A-Za-z]{2,6}\b"
)
_CONTEXT_BEFORE = lazy_regex(
    rf"(?:{words.ROLES}|{words.TITLES}|(?<![가-힣])(?:{words.RELATIVES}|[망모부故])|[가-힣\d]팀|"
    r"(?i:customer|client|holder|name)|전결|멘토|성명|성함|이름|예금주|"
    r"\x00)명?(?P<particle>[은는이인])?\)?[ :(/,]{1,4}(?:\d\. )?$"
)
_CONTEXT_AFTER = lazy_regex(
    rf" ?(?:{_TITLE}|{_HONORIFIC})|이?(?:에게|한테|께)|의? (?:명의|앞으로|드림|올림|계좌)|"
    r" (?:할머니|할아버지|어르신|어머님|아버님|학생|[군양](?![가-힣])|외 ?\d|본인)|"
    r" ?\((?:\d\d[세,)]|[남여][,)/]|인\)|\d{4}[-.]\d|\d{6}[-)])|[ ,(/|<\t]{1,5}(?:\x00|\d{6}-\d|"
    r"01\d-)"
)
_WEAK_BEFORE = lazy_regex(
    r"""(?:^|[\n\0'"(\[,/|_>·-]|\d[.)]|\0[와과] |\0 및|\0이?랑|[입출송]금|이체|승인|\d원) *$"""
)
_WEAK_AFTER = lazy_regex(
    r""" *(?:$|[\r\n'"),/|_<·\]])| ?이?(?:요|에요|예요|입니다|라고|라는|인데)|"""
    r"(?:의|이|가)? (?:[\d,]+ ?만? ?원|\d{6}|잔액|주민|생년|연락처|전화|주소|거래 ?내역|신용 ?조회|"
    r"[입송]금|이체)"
)
_PRODUCT = lazy_regex(
    rf"(?:{words.BRANDS}) ?{words.PRODUCTS}|[^김박최].{{2}} ?{words.PRODUCTS}[은는의]? "
    r"(?:약관|상품|출시|판매|가입 ?(?:대상|조건|자격)|(?:기본 ?|우대 ?)?(?:금리|이율)[은는:]? 연)"
)
_HONORIFIC_OR_TITLE = lazy_regex(
    rf"{_HONORIFIC}|(?:고객분?|대리|과장|차장|주임|팀장)(?:{words.PARTICLES})?(?![가-힣])|한테|에게"
)
_VERB_ENDING = lazy_regex(
    "(?:[신한간온된준본]대|[실할갈올]래)요?(?![가-힣])|이라(?:서|고요?)?(?![가-힣])"
)
"""Endings which show that a title is used as a noun, as in 이사 가신대요 and 이사 전이라."""
_NOUN_END = lazy_regex("[자인관장원회체등들사](?:에게|한테)")
_LAST_WORDS = lazy_regex(
    rf"(?:(?<![가-힣])[가-힣]{{1,10}}(?: [가-힣]{{1,10}}){{0,3}}|(?<![A-Za-z]){LATIN_NAME}|"
    rf"[一-鿿]{{2,5}}) ?$"
)
_SEPARATOR = lazy_regex(r"""(?:[:=>|\t]|CDATA\[)[\\"'* ]{0,12}+(?=[^\W\d_])""")
_LABEL_TO_NAME = lazy_regex(
    r"(?:명|[ ]?(?:이름|성명|성함)| name)?(?:[은는이가을를]| is|\([가-힣]{1,4}\))? |[,;](?! )"
)
_QUESTION_TO_ANSWER = lazy_regex(r"[^\n\0]{0,20}\n(?:[가-힣A-Za-z]{1,8} ?: ?)?(?:[네예],? )?")
_LIST_SEPARATOR = lazy_regex(r"(?: ?\([^()\n]{1,16}\))?(?:, ?| ?[/·] ?| 및 |[와과] |이?랑 | and )")
_HANGUL_WORD = lazy_regex(rf"[가-힣]{{2,5}}?(?={_END})")
_HANGUL_WORDS = lazy_regex(r"[가-힣]{1,12}(?: [가-힣]{1,12}){0,3}")
_PARTICLE = lazy_regex(
    r"(?:(?:고객)?님|씨)?(?:에게|한테|께서?|으?로|입니다|이고|이?라고|[은는을를의])?$"
)
_SPACED_NAME = lazy_regex(
    rf"{SURNAME} [{words.FIRST_SYLLABLES}] ?[{words.LAST_SYLLABLES}](?={_END})"
)
_OTHER_SCRIPT = lazy_regex(
    rf"[一-鿿]{{2,4}}|[А-Я][А-я]+(?: [А-Я][А-я]+){{1,2}}|"
    rf"(?i:(?:{ROMANIZED_SURNAMES}) [a-z]{{2,10}}(?:-[a-z]+)?)\b"
)
_LATIN = lazy_regex(LATIN_NAME)
_AFTER_AN_IDENTIFIER, _CELL_END = (
    lazy_regex(r"\0[\s,/|]{1,3}$"),
    lazy_regex(r" ?(?:$|[\r\n,/|])|  "),
)
_BEFORE_AN_IDENTIFIER = lazy_regex(r"(?: ?[,(/<|] ?|  |\t)\0")
_AFTER_A_ROLE = lazy_regex("(?:고객|회원|담당자?|대표|본인|직원) $")
_AFTER_A_NUMBER = lazy_regex(r"\0[ ,/(]{1,3}")
_NAME_AFTER_TITLE = lazy_regex(
    r"(?:(?:Mr|Mrs|Ms|Dr)\.? ([A-Z][a-z'-]{1,19}(?: [A-Z][a-z'-]{1,19})?)|"
    r"(?:[Cc]ustomer|[Cc]lient|[Cc]all|Dear|I am|I'm) ([A-Z][a-z]{1,19} [A-Z][a-z'-]{1,19}))"
)
_OTHER_SPELLING = lazy_regex(
    rf" ?\((?:한글|영문|한자)?:? ?({LATIN_NAME}|[가-힣]+(?: [가-힣]+)+|[一-鿿]{{2,4}})\)"
)
_NAME_BEFORE_LATIN_SPELLING = lazy_regex(
    r"[가-힣]{1,6}(?: [가-힣]{1,6}){1,2}(?= ?\([A-Z]{1,20}[a-z]* [A-Z])"
)
_TWO_CAPITALIZED_WORDS = lazy_regex(r"[A-Z](?:[A-Za-zÀ-ž'-]{1,19},?|[rs]{1,2}\.) [A-Z]")
"""A fast filter. Every name in Latin letters has two capitalized words, counting its title."""


def find_names(
    text: str, field: str, glossary: Glossary, with_kiwi: bool = False
) -> Iterator[Span]:
    """Find names. In `text`, NUL characters mark where other personal values were found."""
    is_korean, has_latin_name = has_hangul(text), _TWO_CAPITALIZED_WORDS.search(text)
    if not (is_korean or has_latin_name):
        return
    found = [
        *_find_labelled_names(text, field, glossary),
        *(_find_hangul_names(text, with_kiwi) if is_korean else ()),
    ]
    for span in [*found, *(_find_latin_names(text) if has_latin_name else ())]:
        yield span
        other = _OTHER_SPELLING.match(text, span.end)
        if other and (other[1] < "가" or text[span.start].isascii()) and is_name(other[1], "NAME"):
            yield Span(*other.span(1), "NAME")


def separates_names(gap: str) -> bool:
    """Return whether the names on both sides of this text are in one list."""
    return bool(_LIST_SEPARATOR.fullmatch(gap))


def _find_labelled_names(text: str, field: str, glossary: Glossary) -> Iterator[Span]:
    """Find names after a label such as `고객명: ` or 수취인, or at the start of a name field."""
    candidates = [(0, ROLE, True)] if field in ("NAME", ROLE) else []
    for match in _SEPARATOR.finditer(text):
        meaning = glossary.label_before(text, match.end())
        if meaning == BARE_NAME and "\0" in text[max(0, match.start() - 40) : match.end() + 40]:
            meaning = ROLE
        # In a table, the next cell may be a heading too.
        meaning = ROLE if meaning == "NAME" and match[0][0] in "|\t" else meaning
        candidates.append((match.end(), meaning, True))
    for word in glossary.party_words.finditer(text.replace("İ", "I").lower()):
        is_name_word = glossary.meaning(word[0]) == "NAME"
        for connector in (
            (_LABEL_TO_NAME, _QUESTION_TO_ANSWER) if is_name_word else (_LABEL_TO_NAME,)
        ):
            if link := connector.match(text, word.end()):
                candidates.append((link.end(), ROLE, is_name_word or link[0][0] == "명"))
    if "이름" in text:
        candidates += [(match.end(), ROLE, True) for match in re.finditer("이름[은이]? ", text)]
    scanned_to = 0
    for at, meaning, is_explicit in sorted(candidates):
        while (
            meaning in NAME_MEANINGS
            and at >= scanned_to
            and (name := _name_at(text, at, meaning, is_explicit))
        ):
            scanned_to = at + len(name)
            yield Span(at, scanned_to, "NAME")
            if gap := _LIST_SEPARATOR.match(text, scanned_to):
                at, meaning, is_explicit = gap.end(), ROLE, False


def _name_at(text: str, at: int, meaning: str, is_explicit: bool) -> str:
    """Return the name that starts at index `at`, or "".

    Unless the label is explicit, any noun could be here, so the word must also look like a name.
    """
    is_person = meaning in ("NAME", ROLE)
    if not "가" <= text[at : at + 1] <= "힣":
        latin = _LATIN.match(text, at)
        if latin:  # SMITH, JOHN is one name, and John Smith, Ann Lee are two
            name = first if " " in (first := latin[0].partition(",")[0]) else latin[0]
            if is_name(name, ROLE if is_person else meaning):
                return name
        other = _OTHER_SCRIPT.match(text, at)
        return other[0] if other and is_person and is_explicit else ""
    if is_person and (foreign := _NAME_BEFORE_LATIN_SPELLING.match(text, at)):
        return foreign[0]
    spaced = is_person and _SPACED_NAME.match(text, at)
    if spaced and is_probable_name(spaced[0].replace(" ", "")):
        return spaced[0]
    if is_person and (transcribed := _transcribed_at(text, at)):
        return transcribed
    # Try the name shape first, so that 김다은 is not read as 김다 plus a particle.
    word = _NAME_SHAPED_WORD.match(text, at) or _HANGUL_WORD.match(text, at)
    if not word or (is_inflected_word(word[0]) and text_before(text, at, 2).strip() != ":"):
        return ""
    name = word[0]
    if is_explicit:
        return name if is_name(name, meaning) else ""
    is_listed = (
        len(name) == 3 and name[-1] not in words.NOUN_ENDINGS and _CELL_END.match(text, word.end())
    )
    is_rare = (name[0] in "김박" or is_listed) and is_possible_name(name)
    return name if is_rare or is_probable_name(name) or is_short_name(name) else ""


def _transcribed_at(text: str, at: int) -> str:
    """Return the longest foreign name in Hangul that starts at index `at`, or ""."""
    phrase = match[0].split() if (match := _HANGUL_WORDS.match(text, at)) else []
    for count in range(len(phrase), 0, -1):
        name = _PARTICLE.sub("", " ".join(phrase[:count])).rstrip()
        if is_transcribed_name(name) and not COMPANY_NAME.search(name):
            return name
    return ""


def _find_latin_names(text: str) -> Iterator[Span]:
    for title in _NAME_AFTER_TITLE.finditer(text):
        if title[1] or is_name(title[2], ROLE):
            yield Span(*title.span(title.lastindex or 0), "NAME")
    has_identifier = "\0" in text
    for match in _LATIN.finditer(text):
        start, end = match.span()
        if (romanised := _ROMANIZED_NAME.match(text, start)) and is_name(romanised[0], ROLE):
            yield Span(*romanised.span(), "NAME")
        follows = _AFTER_AN_IDENTIFIER.search(text_before(text, start, 4))
        has_context = _BEFORE_AN_IDENTIFIER.match(text, end) or (
            follows and _CELL_END.match(text, end)
        )
        has_context = has_context or _AFTER_A_ROLE.search(text_before(text, start, 6))
        if (has_context or (has_identifier and has_common_given_name(match[0]))) and is_name(
            match[0], ROLE
        ):
            yield Span(start, end, "NAME")


def _find_hangul_names(text: str, with_kiwi: bool) -> Iterator[Span]:
    for match in _NAME_SHAPED_WORD.finditer(text):
        name, (start, end) = match[0], match.span()
        is_rare = name[0] in words.RARE_SURNAMES and name[-2:] not in words.GIVEN_NAMES
        if is_rare or is_inflected_word(name):
            continue
        is_person = (
            is_distinctive_name(name)
            or (_has_context(text, start, end) and is_name_shaped(name))
            or (_has_weak_context(text, start, end) and is_probable_name(name))
            or (with_kiwi and is_name_shaped(name) and _is_proper_noun(text, start, end))
        )
        if is_person and not _PRODUCT.match(text, start):
            yield Span(start, end, "NAME")
    for common in COMMON_FOREIGN_NAME.finditer(text):
        foreign = _transcribed_at(text, common.start())
        is_inside_word = HANGUL.search(text_before(text, common.start(), 1))
        if not is_inside_word and (" " in foreign or foreign.startswith("응")):
            yield Span(common.start(), common.start() + len(foreign), "NAME")
    for gap in _AFTER_A_NUMBER.finditer(text) if "\0" in text else ():
        foreign = _transcribed_at(text, gap.end())
        if " " in foreign or is_common_foreign_name(foreign):
            yield Span(gap.end(), gap.end() + len(foreign), "NAME")
    for honorific in _HONORIFIC_OR_TITLE.finditer(text):
        at = honorific.start()
        if "\0" in text_before(text, at, 2) or _NOUN_END.match(text, at - 1):
            continue
        before = _LAST_WORDS.search(text, max(0, at - 48), at)
        phrase = before[0].split() if before else []
        for count in range(len(phrase), 0, -1):
            if before and is_name_before_honorific(name := " ".join(phrase[-count:]), honorific[0]):
                end = before.start() + len(before[0].rstrip())
                yield Span(end - len(name), end, "NAME")
                break


def _has_context(text: str, start: int, end: int) -> bool:
    """Return whether a title, a role or an identifier is next to the word."""
    if _CONTEXT_AFTER.match(text, end):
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
    """Search for a role at the end of the text.

    This is the slowest search here. It is cached because streaming rescans the same words.
    """
    return _CONTEXT_BEFORE.search(before)


def _has_weak_context(text: str, start: int, end: int) -> bool:
    """Return whether the word is alone in a line, cell, quote or list, or near a payment."""
    return bool(
        _WEAK_AFTER.match(text, end) and _WEAK_BEFORE.search(text, max(0, start - 6), start)
    )


def _is_proper_noun(text: str, start: int, end: int) -> bool:
    """Ask Kiwi whether a name-shaped word without context is a proper noun."""
    begin = max(0, start - KIWI_CONTEXT)
    tokens = _kiwi().tokenize(text[begin : end + KIWI_CONTEXT].replace("\0", " "))
    return any((t.start + begin, t.end + begin, t.tag) == (start, end, "NNP") for t in tokens)


@cache
def _kiwi() -> Any:
    from kiwipiepy import Kiwi  # type: ignore[import-untyped,unused-ignore]

    return Kiwi()
