"""Rates how much a word looks like a person's name. A stronger shape needs less context.

From strongest to weakest: `is_distinctive_name`, `is_probable_name`, `is_name_shaped` and
`is_possible_name`. `names.py` combines these ratings with the context.
"""

import re
from functools import lru_cache

from mapae.privacy.detectors import name_words as words
from mapae.privacy.detectors.foreign_names import (
    ROMANIZED_SURNAMES,
    is_clearly_foreign,
    is_common_foreign_name,
    is_latin_name,
    is_transcribed_name,
)
from mapae.privacy.glossary import BARE_NAME, GLOSSARY, PERSON_OR_PRODUCT_NAME, ROLE, UNKNOWN_NAME
from mapae.privacy.spans import has_hangul, lazy_regex

NAME_MEANINGS = ("NAME", ROLE, BARE_NAME, PERSON_OR_PRODUCT_NAME, UNKNOWN_NAME)
SURNAME = rf"(?:{words.DOUBLE_SURNAMES}|[{words.SURNAMES}])"
NAME_SHAPE = (
    rf"(?:(?:{SURNAME}|[{words.RARE_SURNAMES}])[{words.FIRST_SYLLABLES}]|{words.DOUBLE_SURNAMES})"
    rf"[{words.LAST_SYLLABLES}]"
)
_NAME_SHAPE = lazy_regex(NAME_SHAPE)
_DOUBLE_SURNAMES = words.DOUBLE_SURNAMES.split("|")
_LONG_NAME_START = lazy_regex(rf"[김박]...|{words.DOUBLE_SURNAMES}")
_POSSIBLE_NAME = lazy_regex(rf"{SURNAME} ?[가-힣]{{1,3}}")
_ANY_LETTERS = lazy_regex(r"[^\W\d_](?:[^\W\d_]|[ .,'·/-])*")
_NOT_A_NAME = lazy_regex(
    r"(?:니다|[세어아해]요|[해어아]줘|[없있]음|필요|불가|불일치)\.?$|"
    r"^(?:미(?:상|입력|등록|확인|지정|기재)|(?i:(?:sub|grand )?total|sum)|개인|동일|상동|불명|공란|"
    r"N/A)$"
)
_ROMANIZED_NAME = lazy_regex(
    rf"(?i:{ROMANIZED_SURNAMES}),? [A-Z][A-Za-z-]+(?: [A-Z][A-Za-z]+){{0,2}}"
    r"|[A-Z][A-Za-z-]+ (?i:kim|lee|choi|jung|jeong|kang|yoon|jang|kwon|hwang|ahn|nguyen|wang)"
)
_FORM_OF_ADDRESS = lazy_regex(rf"(?:. ?)?(?:{words.TITLES}|{words.ROLES}|{words.RELATIVES})|.모")
COMPANY_NAME = lazy_regex(
    r"\(주\)|㈜|회사|은행|[가-힣]{2}(?:전자|상사|물산|산업|건설|증권|보험|카드|센터|지점|본부|팀|"
    r"공사|공단|전력|화재|생명|캐피탈|텔레콤|가스|통신|항공|백화점|병원|학교|협회|조합|재단|법인|"
    r"세무서|[구시군]청|페이|"
    r"통장|"
    r"[예적]금)$|^국세청$|"
    r"(?i:\b(?:inc|corp|co|ltd|llc|gmbh|bank|team|group|company|support|services?|desk|unknown|"
    r"none|null)\b)"
)


def is_name_in_any_field(text: str) -> bool:
    """Return whether the text counts as a person's name even in a field for products."""
    return is_distinctive_name(text) and not re.fullmatch(words.BRANDS, text)


def is_name(value: str, meaning: str) -> bool:
    """Return whether the whole value is a person's name, given its field's or label's meaning."""
    if meaning not in NAME_MEANINGS or len(value) > 60 or value in GLOSSARY.classes:
        return False
    if meaning == "NAME" and len(value) == 3 and _POSSIBLE_NAME.fullmatch(value):
        return value != "국세청"
    if COMPANY_NAME.search(value):
        return False
    if meaning == PERSON_OR_PRODUCT_NAME:
        meaning = BARE_NAME if value.isascii() else ROLE
    if meaning == "NAME":
        is_label = has_hangul(value) and len(value) > 3 and GLOSSARY.knows(value.split()[-1])
        is_word = is_label or value in words.NOT_NAMES
        return not (is_word or _NOT_A_NAME.search(value)) and bool(_ANY_LETTERS.fullmatch(value))
    if not has_hangul(value):
        return (
            is_latin_name(value)
            if meaning == ROLE
            else _ROMANIZED_NAME.fullmatch(value) is not None
        )
    if meaning == ROLE:
        return is_name_shaped(value) or is_possible_name(value) or is_transcribed_name(value, True)
    is_shaped = is_name_shaped(value) and (meaning == BARE_NAME or value[0] in "김이박최")
    is_foreign = is_common_foreign_name(value.split()[0]) and is_transcribed_name(value, True)
    return is_shaped or is_foreign or is_probable_name(value) or is_short_name(value)


@lru_cache(maxsize=4096)
def is_distinctive_name(name: str) -> bool:
    """Return whether the word is so clearly a name that it needs no context."""
    if name in words.NOT_NAMES or not _NAME_SHAPE.fullmatch(name):
        return False
    if name[:2] in words.NOT_NAMES and name[2] in "은인성자기선율화주":
        return False
    if name.endswith("해진") and name[0] not in words.DISTINCTIVE_SURNAMES:  # such as 심해진
        return False
    if name[0] in words.RARE_SURNAMES or name[-1] == "을":
        return name[0] in "김이박최팽" and is_name_shaped(name) and name[-2:] in words.GIVEN_NAMES
    if name[:2] in _DOUBLE_SURNAMES and name[-1] in words.NAME_ENDINGS:
        return is_name_shaped(name)
    if name[-2:] in words.GIVEN_NAMES:
        is_common = name[0] in words.COMMON_SURNAMES or len(name) > 3
        return is_common or name[-1] in words.DISTINCTIVE_ENDINGS + "민진석환"
    if name[-1] in words.DISTINCTIVE_ENDINGS and name[:2] not in words.SHORT_WORDS:
        return (
            is_name_shaped(name)
            and not _is_dictionary_word(name[1:])
            and not _is_dictionary_word(name[:2])
        )
    return name[0] in "김박" and name[-1] not in "이의도" and is_name_shaped(name)


def is_probable_name(name: str) -> bool:
    """Return whether the word is name-shaped and has an ending that few nouns have."""
    return (name[-1] in words.NAME_ENDINGS or name[-2:] in words.GIVEN_NAMES) and is_name_shaped(
        name
    )


@lru_cache(maxsize=4096)
def is_name_shaped(name: str) -> bool:
    """Return whether the word has the syllables of a Korean name and is not a known word."""
    if (
        not _NAME_SHAPE.fullmatch(name)
        or _FORM_OF_ADDRESS.fullmatch(name)
        or name in words.NOT_NAMES
    ):
        return False
    if name[-2:] in words.GIVEN_NAMES:
        return True
    if name[0] in words.RARE_SURNAMES or _is_dictionary_word(name) or GLOSSARY.knows(name):
        return False
    # After a vowel, 은 cannot be a particle, as in 한고은.
    if name[-1] in words.NAME_ENDINGS or (
        name[-1] == "은" and ord(name[-2]) % 28 == ord("가") % 28
    ):
        return name[:2] not in words.NOT_NAMES and not (
            _is_dictionary_word(name[1:]) and _is_dictionary_word(name[:2])
        )
    is_inflected = name[-1] == "을" or (
        name[-1] in "이의도은만로한인일상자성하년득함" and name[0] not in words.DISTINCTIVE_SURNAMES
    )
    stem = name[:2]
    is_compound = (
        stem in words.NOT_NAMES
        or stem in words.SHORT_WORDS
        or (stem[0] not in "김박" and _is_dictionary_word(stem))
    )
    return not (is_inflected or is_compound or _is_dictionary_word(name[1:]))


def is_inflected_word(name: str) -> bool:
    """Return whether the word is like 변경은 or 올바른지. As a name it needs strong context."""
    return (name[2:] == "은" and name[:2] in words.NOT_NAMES) or name.endswith(("른지", "는지"))


def is_short_name(name: str) -> bool:
    """Return whether this is a two-syllable name that is unlikely to be a noun, such as 이슬."""
    is_shaped = name[-1] in words.DISTINCTIVE_ENDINGS + "민진별봄결" or name[0] in "김박"
    return len(name) == 2 and is_shaped and is_possible_name(name)


def is_possible_name(name: str) -> bool:
    """Return whether the word could be a rare, long or two-syllable name, given strong context."""
    if (
        not _POSSIBLE_NAME.fullmatch(name)
        or _FORM_OF_ADDRESS.fullmatch(name)
        or GLOSSARY.knows(name)
    ):
        return False
    if name in words.NOT_NAMES or name in words.SHORT_WORDS or name[:2] in words.NOT_NAMES:
        return False
    if len(name) > 3:
        is_shaped = name[-1] in words.NAME_ENDINGS and (
            name[0] in "이최" or name[:2] in _DOUBLE_SURNAMES
        )
    else:
        is_common = name[0] in words.COMMON_SURNAMES and name[-1] in words.LAST_SYLLABLES
        is_unlike_noun = (
            len(name) == 3
            and name[-1] not in words.NOUN_ENDINGS
            and not _is_dictionary_word(name[1:])
        )
        is_common = is_common or bool(_NAME_SHAPE.fullmatch(name))
        is_shaped = is_common or is_unlike_noun or name[-1] in words.NAME_ENDINGS
    return (name[0] in "김박" or is_shaped) and not _is_dictionary_word(name)


@lru_cache(maxsize=4096)
def is_name_before_honorific(name: str, honorific: str) -> bool:
    """Return whether the word before an honorific or a title is a name."""
    if not has_hangul(name):
        return is_name(name, ROLE) or "一" <= name[0] <= "鿿"
    is_sure = "님" in honorific or honorific[0] in "씨귀"
    if is_transcribed_name(name, is_sure and len(name.split()[-1]) > 1) and not COMPANY_NAME.search(
        name
    ):
        return is_sure or is_clearly_foreign(name)
    if " " in name:  # such as 김 서연
        return name[1] == " " and len(name) == 4 and is_distinctive_name(name.replace(" ", ""))
    if name in words.GIVEN_NAMES and honorific[0] in "님씨한":
        return name not in words.NOT_NAMES
    if not is_sure:
        return (
            is_short_name(name)
            or is_probable_name(name)
            or (_LONG_NAME_START.match(name) is not None and is_possible_name(name))
        )
    is_inflected = len(name) > 2 and name[-1] in "한인은의이도로서해" and honorific[0] in "고회귀"
    return is_name_shaped(name) or (is_possible_name(name) and not is_inflected)


def _is_dictionary_word(word: str) -> bool:
    from ko_pii.dictionaries.common_words import is_common_word
    from ko_pii.dictionaries.districts import is_admin_unit

    return is_common_word(word) or is_admin_unit(word)
