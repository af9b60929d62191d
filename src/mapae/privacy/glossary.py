"""What a field's name, or the label before a value in a text, says about the value."""

import re
from collections.abc import Iterable
from functools import cached_property, lru_cache
from pathlib import Path

from mapae.privacy.spans import regex

PLAIN = "plain"
"""A time or a business id: a number here is not guessed at."""
AMOUNT = "amount"
"""Nor is one here, if it is written as an amount is."""
ROLE = "role"
"""A person, or perhaps a user id or a company: `owner`, `수취인`."""
PERSON_ID = "person id"
"""A customer's number. Some systems use the resident number or the mobile number as one."""
PARTY = "party"
"""Where something goes or comes from: an account, a place or a time."""
COMPANY = "company"
"""A corporation's number, which is shaped like a resident's."""
PUBLIC = "public"
"""The name, phone or address of a branch or a merchant."""
THING = "thing"
"""A product's name."""
ANY_NAME = "any name"
"""A bare `name`. The fields beside it say whether it is a person's or a product's."""
EITHER_NAME = "either name"
"""In a record of both a person and goods: an order, a loan."""
SOME_NAME = "some name"
"""The name of something that the glossary does not know."""
ACCOUNT_ID = "account id"
"""An account's number only if it is as long as a bank's."""
ACCOUNT_PART, CARD_PART = "account part", "card part"
"""One of the fields that a number is spread over: `cardNo2`."""
TOKEN = "token"
"""A secret, if it looks generated."""
EXPIRY = "expiry"
"""A secret, if it is a card's."""

LONGEST_WORD = 20
_UNKNOWN, _DIGITS = "?", "digits"
_ENDINGS = ("number", "id", "back", "filler", _DIGITS)
_PEOPLE = ("party", "person")
_BY_LAST_WORD = {
    **{kind: kind.upper() for kind in ("name", "rrn", "passport", "license", "birth", "plate")},
    "identifier": "HIDDEN",
    "secret": "SECRET",
    "token": TOKEN,
    "expiry": EXPIRY,
    "corporation": COMPANY,
    "reference": PLAIN,
}
_BY_EARLIER_WORD = {
    **{kind: kind.upper() for kind in ("phone", "card", "passport", "license")},
    "account": ACCOUNT_ID,
    "secret": TOKEN,
}
_NAME_OF = {
    **dict.fromkeys((*_PEOPLE, "name", "rrn", "passport"), "NAME"),
    **dict.fromkeys(("user", "account"), ROLE),
    **dict.fromkeys(("thing", "attribute", "corporation"), THING),
    "organisation": PUBLIC,
    "text": "",
    "network": "",
}
_DIRECTIONS = ("from", "to", "src", "dst", "dest", "destination")

_TOKENS = regex(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+|[^\W\dA-Za-z_]+")
_ASIDE = regex(r"(?<=\w) ?\([^()]*\)\W*$")
_ADDRESS_LINES = regex("(?i)line|detail|road|base|full|상세|도로명|지번")
_LABEL = regex(
    r"([A-Za-z가-힣][\w /-]*?)(?:[은는이가을를]| is| are| IN)?(?:\([^()]*\))?"
    r"""(?: (?:다음|아래)[과와] 같\w+)?((?:[\\"'*\s:=(#./\[>|•-]|(?<=\n)\d\d?[.)] )*)$"""
)
_MARKUP = regex(r"""(?:</\w+>\s*)+<(?:td|dd)[^<>]*>(?:<\w[^<>]*>)*|<!\[CDATA\[|["'] value=""")
_MAY_BREAK = regex(r"(?<=..)(?=key|code|card|name|키|번호|코드|카드|월일|뒷면|분$|사람)")
_SEPARATOR = regex(r"[:=>|]")


class Glossary:
    """Reads a name by its parts: `rcvAcntNo` is a party, an account and a number."""

    def __init__(self, more: Iterable[tuple[str, list[str]]] = ()) -> None:
        """`more` has a company's own words, by class."""
        self._more = list(more)
        self.meaning = lru_cache(maxsize=4096)(self._meaning)
        self.knows = lru_cache(maxsize=4096)(self._knows)
        self._label = lru_cache(maxsize=4096)(self._label_meaning)

    @cached_property
    def classes(self) -> dict[str, str]:
        """The class of each word."""
        import tomllib

        own = tomllib.loads(Path(__file__).with_name("glossary.toml").read_text(encoding="utf-8"))
        classes = {word: name for name, words in own.items() for word in words.split()}
        for name, words in self._more:
            classes |= {"".join(_TOKENS.findall(word)).lower(): name for word in words}
        return classes

    @cached_property
    def secret_words(self) -> re.Pattern[str]:
        """Finds the words for secrets and birth dates in a text that is in lower case."""
        return self._any_of("secret", "token", "birth")

    @cached_property
    def party_words(self) -> re.Pattern[str]:
        return self._any_of("party", "name")

    def label_before(self, text: str, at: int) -> str:
        """The meaning of the words that lead up to a place, as in `계좌번호: ` or `"phone": "`."""
        return self._label(text[max(0, at - 40) : at])

    def _knows(self, name: str) -> bool:
        """Every part of it is in the glossary."""
        parts = self._parts(name)
        return bool(parts) and _UNKNOWN not in parts and parts != [_DIGITS]

    def _label_meaning(self, before: str) -> str:
        label = _LABEL.search(_MARKUP.sub(":", before))
        if not label:
            return ""
        words = " ".join(label[1].split()[-4:])
        if not _SEPARATOR.search(label[2]):
            # In a sentence, 내일 or 상태 says nothing about the number that follows it.
            last = [part for part in self._parts(words) if part not in _ENDINGS][-1:]
            if last == [_UNKNOWN] or (last == ["organisation"] and "은행" in words):
                return ""
            if last in (["attribute"], ["date"]) and self.meaning(words) == PLAIN:
                return ""
        found = self.meaning(words)
        return "" if found in (PUBLIC, THING) else found

    def _meaning(self, field: str, parent: str = "") -> str:
        """A kind, one of the meanings above, or nothing. The last word of a name decides."""
        field = field[-60:]
        if field.lower() in _DIRECTIONS:
            return PARTY
        parts, endings = self._parts(field), set()
        while parts and parts[-1] in _ENDINGS:
            endings.add(parts.pop())
        above = self.meaning(parent) if parent else ""
        if above == "ADDRESS" and _ADDRESS_LINES.search(field):
            return above
        if not parts:  # account.number
            return self.meaning(f"{parent}_{field}") if parent else PLAIN * ("id" in endings)
        if parts == ["label"]:
            return {ROLE: ROLE, "NAME": "NAME", "ACCOUNT": ROLE, PUBLIC: PUBLIC}.get(
                above, ANY_NAME
            )
        if parts == ["date"] and above in ("BIRTH", EXPIRY):
            return above
        if above == PUBLIC and parts in (["phone"], ["address"], ["email"]):
            return PUBLIC
        found = _meaning_of(parts, endings) or _qualified(parts)
        if not found and (aside := _ASIDE.search(field)):  # 성명(자필)
            return self.meaning(field[: aside.start()])
        return found

    def _parts(self, name: str) -> list[str]:
        """The classes of its words, in order."""
        tokens = [token.lower() for token in _TOKENS.findall(name)]
        parts: list[str] = []
        while tokens:
            for count in range(min(4, len(tokens)), 0, -1):
                if found := self._class("".join(tokens[-count:])):
                    parts[:0], tokens[-count:] = [found], []
                    break
            else:
                parts[:0] = self._split(tokens.pop())
        return parts

    def _class(self, word: str) -> str:
        found = self.classes.get(word)
        if not found and len(word) > 3 and word[-1] == "s":
            singulars = (word[:-1], word.removesuffix("es"), word.replace("ies", "y"))
            found = next(filter(None, map(self.classes.get, singulars)), None)
        return found or ""

    def _split(self, token: str) -> list[str]:
        """A word with no breaks, such as `custnm` or 출금계좌번호, as far back as it is known."""
        if token.isdigit():
            return [_DIGITS]
        reached: dict[int, list[str]] = {len(token): []}
        for end in range(len(token), 0, -1):
            for start in range(max(0, end - LONGEST_WORD), end) if end in reached else ():
                if start not in reached and (found := self.classes.get(token[start:end])):
                    reached[start] = [found, *reached[end]]
        if not (first := min(reached)):
            return reached[0]
        # Not the `tel` of hotel, nor the `no` of casino.
        is_chance = token.isascii() and len(token) - first < 5
        is_chance &= not token.endswith(("nm", "amt", "pwd", "acno", "cd", "yn", "dt", "addr"))
        return [_UNKNOWN] if is_chance else [_UNKNOWN, *reached[first]]

    def _any_of(self, *classes: str) -> re.Pattern[str]:
        words = [word for word, name in self.classes.items() if name in classes]
        # Not the `di` of audit, but the `pwd` of `pwdNo=`.
        ends = r"(?:(?<![a-z])|(?![a-z])|(?=[a-z_0-9]{0,20}\W{0,2}[:=>]))"
        return re.compile(any_of([_MAY_BREAK.sub(" ", word) for word in words]) + ends)


def _meaning_of(parts: list[str], endings: set[str]) -> str:
    """`parts` are the classes of a name's words, without `endings` such as "number"."""
    last, is_numbered = parts[-1], bool(endings & {"number", "id"})
    owners = [part for part in parts[:-1] if part not in _ENDINGS]
    owner = owners[-1] if owners else _UNKNOWN
    match last:
        case "phone" | "email" | "address" if owner in ("network", "organisation"):
            return PUBLIC if owner == "organisation" else PLAIN
        case "reference" if owner == "phone" and "id" not in endings:  # telSeq
            return "PHONE"
        case "reference" if owner == "secret":  # passwordHash
            return TOKEN
        case "address" if owner == "email":
            return "EMAIL"
        case "card" | "account" if "back" in endings:
            return PLAIN
        case "card" | "account" if _DIGITS in endings:
            return CARD_PART if last == "card" else ACCOUNT_PART
        case "account" if "id" in endings:
            return ACCOUNT_ID
        case "phone" | "email" | "address" | "card" | "account":
            return last.upper()
        case "name" | "label" | "token" | "secret" if "id" in endings:
            return PLAIN
        case "label":
            return _NAME_OF.get(owner, SOME_NAME)
        case "party" | "person" | "user":
            return PERSON_ID if is_numbered else ROLE
        case "date" if owner in ("birth", "expiry"):
            return _BY_LAST_WORD[owner]
        case "amount" | "organisation" | "thing" if not is_numbered:
            return {"amount": AMOUNT, "organisation": PUBLIC, "thing": THING}[last]
        case "amount" | "organisation" | "thing" | "date" | "attribute":
            return PLAIN
    return _BY_LAST_WORD.get(last, PLAIN if "id" in endings else "")


def _qualified(parts: list[str]) -> str:
    """`mblTelHno` ends in a word that we do not know. Its value decides whether it is a phone."""
    known = [part for part in parts if part not in (_UNKNOWN, *_ENDINGS)]
    return _BY_EARLIER_WORD.get(known[-1], "") if known else ""


def any_of(words: list[str]) -> str:
    """A pattern for the longest of these words. It is several times as fast as a plain list."""
    rests: dict[str, list[str]] = {}
    for word in filter(None, words):
        rests.setdefault(word[0], []).append(word[1:])
    branches = "|".join(
        ("[ _-]?" if first == " " else re.escape(first)) + any_of(rest)
        for first, rest in rests.items()
    )
    return f"(?:{branches})" + "?" * ("" in words) if branches else ""


GLOSSARY = Glossary()
"""Without a company's own words."""
