"""People's names: by their shape, and by what stands before and after them."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from mapae.privacy import name_words as words
from mapae.privacy.labels import ANY_NAME, EITHER_NAME, ROLE, ROLE_WORDS, label_before
from mapae.privacy.lazy import regex
from mapae.privacy.spans import Span, has_hangul

KIWI_REACH = 30
"""Characters on either side of a word that Kiwi reads."""

_HONORIFIC = rf"(?:고객님|회원님|님|씨|귀하)(?:{words.PARTICLES})?(?![가-힣])"
_TITLE = rf"(?:{words.TITLES}|고객|회원|환자)님?(?:{words.PARTICLES})?(?![가-힣])"
_END = rf"(?:{words.PARTICLES})?(?![가-힣])|{_HONORIFIC}|{_TITLE}"
_LATIN = r"[A-Z][A-Za-z'-]{1,19}(?: [A-Z][A-Za-z'-]{1,19}(?![A-Za-z:=])){1,3}"
_SURNAME = rf"(?:{words.DOUBLE_SURNAMES}|[{words.SURNAMES}])"
_SHAPE = rf"{_SURNAME}[{words.FIRST_SYLLABLES}][{words.LAST_SYLLABLES}]"

WORD_END = regex(_END)
_SHAPED = regex(rf"(?<![가-힣\d]){_SHAPE}(?={_END})(?!\d{{1,2}}[가-힣])")
_WHOLE_SHAPE = regex(_SHAPE)
_POSSIBLE = regex(rf"{_SURNAME} ?[가-힣]{{1,3}}")
_WHOLE_LATIN = regex(_LATIN)
_ROMANISED = regex(
    rf"(?i:{words.ROMANISED}),? [A-Z][A-Za-z-]+(?: [A-Z][A-Za-z]+){{0,2}}"
    rf"|[A-Z][A-Za-z-]+ (?i:{words.ROMANISED})"
)
_ADDRESS_FORM = regex(rf"(?:. ?)?(?:{words.TITLES}|{ROLE_WORDS}|{words.RELATIVES})|.모")
_COMPANY = regex(
    r"\(주\)|㈜|회사|은행|[가-힣]{2}(?:전자|상사|물산|산업|건설|증권|보험|카드|센터|지점|본부|팀)$|"
    r"(?i:\b(?:inc|corp|co|ltd|llc|bank|team|group|company|support|services?|desk|unknown|none)\b)"
)
_BEFORE = regex(
    rf"(?:{ROLE_WORDS}|{words.TITLES}|(?<![가-힣])(?:{words.RELATIVES})|[가-힣\d]팀|전결|멘토|"
    r"성명|성함|이름|예금주|\x00)(?P<particle>[은는이인])?\)?[ :(/,]{1,4}(?:\d\. )?$"
)
_AFTER = regex(
    rf" ?(?:{_TITLE}|{_HONORIFIC})|이?(?:에게|한테|께)| (?:명의|앞으로|드림|올림|계좌)|"
    r" ?\((?:\d\d[세,)]|[남여][,)/]|인\))|[ ,(/|<\t]{1,5}(?:\x00|\d{6}-\d|01\d-)"
)
_HONORED = regex(_HONORIFIC)
_BEFORE_HONORIFIC = regex(rf"(?:(?<![가-힣])([가-힣]{{2,4}})|(?<![A-Za-z])({_LATIN})) ?$")
_LABELLED = regex(
    r"""(?::|=|>|CDATA\[|성명|성함|이름|예금주|고객명|name is)"""
    r"""(?:(?<![:=>])[은는이]? |[\\"'* ]{0,5})"""
    rf"(?=([가-힣]{{2,5}}?(?={_END})|{_LATIN}))"
)
_TITLED = regex(r"\b(?:Mr|Mrs|Ms|Dr)\.? ([A-Z][a-z'-]{1,19}(?: [A-Z][a-z'-]{1,19})?)")
_OTHER_SPELLING = regex(
    rf" ?\((?:한글|영문|한자)?:? ?({_LATIN}|[가-힣]+(?: [가-힣]+)+|[一-鿿]{{2,4}})\)"
)
_FOREIGN = regex(r"[가-힣]{1,6}(?: [가-힣]{1,6}){1,2}(?= ?\([A-Z]{1,20}[a-z]* [A-Z])")

_TWO_CAPITALISED = regex(r"[A-Z](?:[A-Za-z'-]{1,19}|[rs]{1,2}\.) [A-Z]")
"""Every name in Latin letters has them, with its title if it is one word."""


def find_names(text: str, with_kiwi: bool = False) -> Iterator[Span]:
    is_korean = has_hangul(text)
    if not (is_korean or _TWO_CAPITALISED.search(text)):
        return
    for span in [*_labelled(text), *(_korean(text, with_kiwi) if is_korean else ())]:
        yield span
        other = _OTHER_SPELLING.match(text, span.end)
        if other and (other[1] < "가" or text[span.start].isascii()) and is_name(other[1], "NAME"):
            yield Span(*other.span(1), "NAME")


def _labelled(text: str) -> Iterator[Span]:
    for match in _LABELLED.finditer(text):
        said = label_before(text, match.start(1))
        # 김다은 is a name, and not 김다 with a particle.
        name = whole[0] if (whole := _SHAPED.match(text, match.start(1))) else match[1]
        if said in ("NAME", ROLE) and (foreign := _FOREIGN.match(text, match.start(1))):
            name, said = foreign[0], "NAME"
        elif said == "NAME" and match[0][0].isalpha() and match[0][-1] != "[":
            said = ROLE  # in a sentence, any word may follow 성명은
        elif said == ANY_NAME and "\0" in text[max(0, match.start() - 40) : match.end() + 40]:
            said = said if name.isascii() else ROLE
        if said and is_name(name, said):
            yield Span(match.start(1), match.start(1) + len(name), "NAME")
    if "M" in text or "Dr" in text:
        yield from (Span(*match.span(1), "NAME") for match in _TITLED.finditer(text))


def _korean(text: str, with_kiwi: bool) -> Iterator[Span]:
    for match in _SHAPED.finditer(text):
        start, end = match.span()
        if (
            _is_telling(match[0])
            or (_has_company(text, start, end) and _is_likely(match[0]))
            or (with_kiwi and _is_likely(match[0]) and _is_proper_noun(text, start, end))
        ):
            yield Span(start, end, "NAME")
    for honorific in _HONORED.finditer(text):
        at = honorific.start()
        before = _BEFORE_HONORIFIC.search(text, max(0, at - 48), at)
        if before and (before[2] or _is_honored(before[1], honorific[0])):
            yield Span(*before.span(2 if before[2] else 1), "NAME")


def is_name(value: str, said: str) -> bool:
    """Whether this whole value is a person's name, given what its field or label says."""
    if (
        said not in ("NAME", ROLE, ANY_NAME, EITHER_NAME)
        or len(value) > 60
        or _COMPANY.search(value)
    ):
        return False
    if said == EITHER_NAME:
        said = ANY_NAME if value.isascii() else ROLE
    if said == "NAME":
        is_word = value in words.NOT_NAMES or value in ("없음", "미상", "본인", "N/A")
        return not is_word and re.fullmatch(r"[^\W\d_](?:[^\W\d_]|[ .,'·-])*", value) is not None
    if not has_hangul(value):
        return (_WHOLE_LATIN if said == ROLE else _ROMANISED).fullmatch(value) is not None
    return _is_likely(value) or (said == ROLE and _is_possible(value))


def _has_company(text: str, start: int, end: int) -> bool:
    """A title, a role or an identifier stands beside it."""
    if _AFTER.match(text, end):
        return True
    before = _BEFORE.search(text[max(0, start - 12) : start])
    # After 채무자는, any noun may follow.
    return before is not None and (
        not before["particle"] or text[end - 2 : end] in words.GIVEN_NAMES
    )


def _is_telling(name: str) -> bool:
    """Enough of a name to need no context."""
    if name in words.NOT_NAMES or (name[:2] in words.NOT_NAMES and name[2] in "은인성자기선율"):
        return False
    if name.endswith("해진") and name[0] not in words.TELLING_SURNAMES:  # 심해진, 강해진
        return False
    if name[-2:] in words.GIVEN_NAMES:
        return (name[0] in words.COMMON_SURNAMES or len(name) > 3) and not _is_word(name)
    return name[0] in "김박" and name[-1] not in "이의도" and _is_likely(name)


def _is_likely(name: str) -> bool:
    if not _WHOLE_SHAPE.fullmatch(name) or _ADDRESS_FORM.fullmatch(name) or name in words.NOT_NAMES:
        return False
    if name[-2:] in words.GIVEN_NAMES:
        return not _is_word(name)
    is_inflected = name[-1] in "이의도은만로한인일상자성" and name[0] not in words.TELLING_SURNAMES
    is_compound = name[:2] in words.NOT_NAMES or (name[0] not in "김박" and _is_word(name[:2]))
    return not (is_inflected or is_compound or _is_word(name) or _is_word(name[1:]))


def _is_possible(name: str) -> bool:
    """A rare or a two-syllable name, which only a strong context can tell from a word."""
    if (
        not _POSSIBLE.fullmatch(name)
        or _ADDRESS_FORM.fullmatch(name)
        or name[:2] in words.NOT_NAMES
    ):
        return False
    is_shaped = name[0] in words.COMMON_SURNAMES and name[-1] in words.LAST_SYLLABLES
    return (name[0] in "김박" or (is_shaped and len(name) < 4)) and not _is_word(name)


def _is_honored(name: str, honorific: str) -> bool:
    if name in words.GIVEN_NAMES and honorific[0] in "님씨":
        return name not in words.NOT_NAMES
    is_inflected = len(name) > 2 and name[-1] in "한인은의이도로서해" and honorific[0] in "고회귀"
    return _is_likely(name) or (_is_possible(name) and not is_inflected)


def _is_word(word: str) -> bool:
    from ko_pii.dictionaries.common_words import is_common_word
    from ko_pii.dictionaries.districts import is_admin_unit

    return is_common_word(word) or is_admin_unit(word)


def _is_proper_noun(text: str, start: int, end: int) -> bool:
    """A second opinion on a word that is shaped like a name and has nothing telling beside it."""
    begin = max(0, start - KIWI_REACH)
    tokens = _kiwi().tokenize(text[begin : end + KIWI_REACH].replace("\0", " "))
    return any((t.start + begin, t.end + begin, t.tag) == (start, end, "NNP") for t in tokens)


@cache
def _kiwi() -> Any:
    from kiwipiepy import Kiwi  # type: ignore[import-untyped,unused-ignore]

    return Kiwi()
