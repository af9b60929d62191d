"""How much a word looks like a person's name. The more it does, the less context it needs."""

import re
from functools import lru_cache

from mapae.privacy.detectors import name_words as words
from mapae.privacy.detectors.foreign_names import (
    ROMANISED,
    is_common_abroad,
    is_latin,
    is_transcribed,
    is_unmistakable,
)
from mapae.privacy.glossary import ANY_NAME, EITHER_NAME, GLOSSARY, ROLE, SOME_NAME
from mapae.privacy.spans import has_hangul, regex

NAME_FIELDS = ("NAME", ROLE, ANY_NAME, EITHER_NAME, SOME_NAME)
SURNAME = rf"(?:{words.DOUBLE_SURNAMES}|[{words.SURNAMES}])"
SHAPE = (
    rf"(?:(?:{SURNAME}|[{words.RARE_SURNAMES}])[{words.FIRST_SYLLABLES}]|{words.DOUBLE_SURNAMES})"
    rf"[{words.LAST_SYLLABLES}]"
)
_WHOLE_SHAPE = regex(SHAPE)
_DOUBLE_SURNAMES = words.DOUBLE_SURNAMES.split("|")
_IS_LONG = regex(rf"[김박]...|{words.DOUBLE_SURNAMES}")
_POSSIBLE = regex(rf"{SURNAME} ?[가-힣]{{1,3}}")
_ANY_LETTERS = regex(r"[^\W\d_](?:[^\W\d_]|[ .,'·/-])*")
_NO_NAME = regex(
    r"(?:니다|[세어아해]요|[해어아]줘|[없있]음|필요|불가|불일치)\.?$|"
    r"^(?:미(?:상|입력|등록|확인|지정|기재)|(?i:(?:sub|grand )?total|sum)|개인|동일|상동|불명|공란|"
    r"N/A)$"
)
_ROMANISED = regex(
    rf"(?i:{ROMANISED}),? [A-Z][A-Za-z-]+(?: [A-Z][A-Za-z]+){{0,2}}"
    r"|[A-Z][A-Za-z-]+ (?i:kim|lee|choi|jung|jeong|kang|yoon|jang|kwon|hwang|ahn|nguyen|wang)"
)
_ADDRESS_FORM = regex(rf"(?:. ?)?(?:{words.TITLES}|{words.ROLES}|{words.RELATIVES})|.모")
A_COMPANY = regex(
    r"\(주\)|㈜|회사|은행|[가-힣]{2}(?:전자|상사|물산|산업|건설|증권|보험|카드|센터|지점|본부|팀|"
    r"공사|공단|전력|화재|생명|캐피탈|텔레콤|가스|통신|항공|백화점|병원|학교|협회|조합|재단|법인|"
    r"세무서|[구시군]청|페이|"
    r"통장|"
    r"[예적]금)$|^국세청$|"
    r"(?i:\b(?:inc|corp|co|ltd|llc|gmbh|bank|team|group|company|support|services?|desk|unknown|"
    r"none|null)\b)"
)


def is_sure_name(text: str) -> bool:
    """Even in a field for products."""
    return is_telling(text) and not re.fullmatch(words.BRANDS, text)


def is_name(value: str, said: str) -> bool:
    """Whether this whole value is a person's name, given what its field or label says."""
    if said not in NAME_FIELDS or len(value) > 60 or value in GLOSSARY.classes:
        return False
    if said == "NAME" and len(value) == 3 and _POSSIBLE.fullmatch(value):
        return value != "국세청"
    if A_COMPANY.search(value):
        return False
    if said == EITHER_NAME:
        said = ANY_NAME if value.isascii() else ROLE
    if said == "NAME":
        is_label = has_hangul(value) and len(value) > 3 and GLOSSARY.knows(value.split()[-1])
        is_word = is_label or value in words.NOT_NAMES
        return not (is_word or _NO_NAME.search(value)) and bool(_ANY_LETTERS.fullmatch(value))
    if not has_hangul(value):
        return is_latin(value) if said == ROLE else _ROMANISED.fullmatch(value) is not None
    if said == ROLE:
        return is_likely(value) or is_possible(value) or is_transcribed(value, True)
    is_shaped = is_likely(value) and (said == ANY_NAME or value[0] in "김이박최")
    is_foreign = is_common_abroad(value.split()[0]) and is_transcribed(value, True)
    return is_shaped or is_foreign or is_plausible(value) or is_short(value)


@lru_cache(maxsize=4096)
def is_telling(name: str) -> bool:
    """Enough of a name to need no context."""
    if name in words.NOT_NAMES or not _WHOLE_SHAPE.fullmatch(name):
        return False
    if name[:2] in words.NOT_NAMES and name[2] in "은인성자기선율화주":
        return False
    if name.endswith("해진") and name[0] not in words.TELLING_SURNAMES:  # 심해진, 강해진
        return False
    if name[0] in words.RARE_SURNAMES or name[-1] == "을":
        return name[0] in "김이박최팽" and is_likely(name) and name[-2:] in words.GIVEN_NAMES
    if name[:2] in _DOUBLE_SURNAMES and name[-1] in words.NAME_ENDINGS:
        return is_likely(name)
    if name[-2:] in words.GIVEN_NAMES:
        is_common = name[0] in words.COMMON_SURNAMES or len(name) > 3
        return is_common or name[-1] in words.TELLING_ENDINGS + "민진석환"
    if name[-1] in words.TELLING_ENDINGS and name[:2] not in words.SHORT_WORDS:
        return is_likely(name) and not _is_word(name[1:]) and not _is_word(name[:2])
    return name[0] in "김박" and name[-1] not in "이의도" and is_likely(name)


def is_plausible(name: str) -> bool:
    """It ends as few nouns do, so a little context is enough."""
    return (name[-1] in words.NAME_ENDINGS or name[-2:] in words.GIVEN_NAMES) and is_likely(name)


@lru_cache(maxsize=4096)
def is_likely(name: str) -> bool:
    """It is shaped as a name is, and is no word that we know."""
    if not _WHOLE_SHAPE.fullmatch(name) or _ADDRESS_FORM.fullmatch(name) or name in words.NOT_NAMES:
        return False
    if name[-2:] in words.GIVEN_NAMES:
        return True
    if name[0] in words.RARE_SURNAMES or _is_word(name) or GLOSSARY.knows(name):
        return False
    # After a vowel, 은 is no particle: 한고은.
    if name[-1] in words.NAME_ENDINGS or (
        name[-1] == "은" and ord(name[-2]) % 28 == ord("가") % 28
    ):
        return name[:2] not in words.NOT_NAMES and not (_is_word(name[1:]) and _is_word(name[:2]))
    is_inflected = name[-1] == "을" or (
        name[-1] in "이의도은만로한인일상자성하년득함" and name[0] not in words.TELLING_SURNAMES
    )
    stem = name[:2]
    is_compound = (
        stem in words.NOT_NAMES
        or stem in words.SHORT_WORDS
        or (stem[0] not in "김박" and _is_word(stem))
    )
    return not (is_inflected or is_compound or _is_word(name[1:]))


def is_inflected_word(name: str) -> bool:
    """As 변경은, which takes an honorific or a field of its own to be a name."""
    return name[2:] == "은" and name[:2] in words.NOT_NAMES


def is_short(name: str) -> bool:
    """Two syllables that hardly any noun has, such as 이슬."""
    is_shaped = name[-1] in words.TELLING_ENDINGS + "민진별봄결" or name[0] in "김박"
    return len(name) == 2 and is_shaped and is_possible(name)


def is_possible(name: str) -> bool:
    """A rare, long or two-syllable name, which only a strong context can tell from a word."""
    if not _POSSIBLE.fullmatch(name) or _ADDRESS_FORM.fullmatch(name) or GLOSSARY.knows(name):
        return False
    if name in words.NOT_NAMES or name in words.SHORT_WORDS or name[:2] in words.NOT_NAMES:
        return False
    if len(name) > 3:
        is_shaped = name[-1] in words.NAME_ENDINGS and (
            name[0] in "이최" or name[:2] in _DOUBLE_SURNAMES
        )
    else:
        is_common = name[0] in words.COMMON_SURNAMES and name[-1] in words.LAST_SYLLABLES
        is_no_noun = (
            len(name) == 3 and name[-1] not in words.NOUN_ENDINGS and not _is_word(name[1:])
        )
        is_common = is_common or bool(_WHOLE_SHAPE.fullmatch(name))
        is_shaped = is_common or is_no_noun or name[-1] in words.NAME_ENDINGS
    return (name[0] in "김박" or is_shaped) and not _is_word(name)


@lru_cache(maxsize=4096)
def is_honored(name: str, honorific: str) -> bool:
    if not has_hangul(name):
        return is_name(name, ROLE) or "一" <= name[0] <= "鿿"
    is_sure = "님" in honorific or honorific[0] in "씨귀"
    if is_transcribed(name, is_sure and len(name.split()[-1]) > 1) and not A_COMPANY.search(name):
        return is_sure or is_unmistakable(name)
    if " " in name:  # 김 서연
        return name[1] == " " and len(name) == 4 and is_telling(name.replace(" ", ""))
    if name in words.GIVEN_NAMES and honorific[0] in "님씨한":
        return name not in words.NOT_NAMES
    if not is_sure:
        return (
            is_short(name)
            or is_plausible(name)
            or (_IS_LONG.match(name) is not None and is_possible(name))
        )
    is_inflected = len(name) > 2 and name[-1] in "한인은의이도로서해" and honorific[0] in "고회귀"
    return is_likely(name) or (is_possible(name) and not is_inflected)


def _is_word(word: str) -> bool:
    from ko_pii.dictionaries.common_words import is_common_word
    from ko_pii.dictionaries.districts import is_admin_unit

    return is_common_word(word) or is_admin_unit(word)
