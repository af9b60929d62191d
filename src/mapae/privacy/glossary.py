"""Infers what a value is from its field name, or from the label before it in a text.

The result is called a meaning. It is a kind of personal data such as "PHONE", one of the constants
below, or "" if the name says nothing. The words and their classes are in `glossary.toml`.
"""

import re
from collections.abc import Iterable
from functools import cached_property, lru_cache
from pathlib import Path

from mapae.privacy.spans import lazy_regex

NON_PERSONAL = "plain"
"""A time or a business id. Numbers in such a field are not masked on weak evidence."""
AMOUNT = "amount"
"""An amount. A number in such a field is not masked if it is formatted as an amount."""
ROLE = "role"
"""A person, a user id or a company, as in `owner` or `수취인`."""
PERSON_ID = "person id"
"""A customer number. Some systems use the resident number or the mobile number for it."""
ENDPOINT = "party"
"""A source or destination, such as `from` or `to`. It can be an account, a place or a time."""
CORPORATE_NUMBER = "company"
"""A corporate registration number, which has the same format as a resident number."""
PUBLIC_CONTACT = "public"
"""The name, phone number or address of a branch or a merchant."""
PRODUCT_NAME = "thing"
"""The name of a product."""
BARE_NAME = "any name"
"""A bare `name` field. The fields next to it decide whether it names a person or a product."""
PERSON_OR_PRODUCT_NAME = "either name"
"""A bare `name` in a record about both a person and a product, such as an order or a loan."""
UNKNOWN_NAME = "some name"
"""The name of something that is not in the glossary."""
ACCOUNT_ID = "account id"
"""An account id. It is masked only if it is as long as a bank account number."""
ACCOUNT_PART, CARD_PART = "account part", "card part"
"""One of several fields that a number is split across, such as `cardNo2`."""
TOKEN = "token"
"""A token. It is a secret only if it looks generated."""
EXPIRY = "expiry"
"""An expiry date. It is a secret only if it belongs to a card."""

MAX_WORD_LENGTH = 20
_UNKNOWN, _DIGITS = "?", "digits"
_ENDINGS = ("number", "id", "back", "filler", _DIGITS)
_PEOPLE = ("party", "person")
_BY_LAST_WORD = {
    **{kind: kind.upper() for kind in ("name", "rrn", "passport", "license", "birth", "plate")},
    "identifier": "HIDDEN",
    "secret": "SECRET",
    "token": TOKEN,
    "expiry": EXPIRY,
    "corporation": CORPORATE_NUMBER,
    "reference": NON_PERSONAL,
}
_BY_EARLIER_WORD = {
    **{kind: kind.upper() for kind in ("phone", "card", "passport", "license")},
    "account": ACCOUNT_ID,
    "secret": TOKEN,
}
_NAME_MEANING_BY_OWNER = {
    **dict.fromkeys((*_PEOPLE, "name", "rrn", "passport"), "NAME"),
    **dict.fromkeys(("user", "account"), ROLE),
    **dict.fromkeys(("thing", "attribute", "corporation"), PRODUCT_NAME),
    "organisation": PUBLIC_CONTACT,
    "text": "",
    "network": "",
}
_DIRECTIONS = ("from", "to", "src", "dst", "dest", "destination")

_TOKENS = lazy_regex(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+|[^\W\dA-Za-z_]+")
_TRAILING_PARENTHESIS = lazy_regex(r"(?<=\w) ?\([^()]*\)\W*$")
_ADDRESS_LINES = lazy_regex("(?i)line|detail|road|base|full|상세|도로명|지번")
_LABEL = lazy_regex(
    r"([A-Za-z가-힣][\w /-]*?)(?:[은는이가을를]| is| are| IN)?(?:\([^()]*\))?"
    r"""(?: (?:다음|아래)[과와] 같\w+)?((?:[\\"'*\s:=(#./\[>|•-]|(?<=\n)\d\d?[.)] )*)$"""
)
_MARKUP = lazy_regex(r"""(?:</\w+>\s*)+<(?:td|dd)[^<>]*>(?:<\w[^<>]*>)*|<!\[CDATA\[|["'] value=""")
_OPTIONAL_SPACE = lazy_regex(r"(?<=..)(?=key|code|card|name|키|번호|코드|카드|월일|뒷면|분$|사람)")
_SEPARATOR = lazy_regex(r"[:=>|]")


class Glossary:
    """Interprets a field name word by word: `rcvAcntNo` is a party, an account and a number."""

    def __init__(self, custom_words: Iterable[tuple[str, list[str]]] = ()) -> None:
        """`custom_words` has the operator's own words for each class."""
        self._custom_words = list(custom_words)
        self.meaning = lru_cache(maxsize=4096)(self._meaning)
        self.knows = lru_cache(maxsize=4096)(self._knows)
        self._label = lru_cache(maxsize=4096)(self._label_meaning)

    @cached_property
    def classes(self) -> dict[str, str]:
        """The class of each known word."""
        import tomllib

        builtin = tomllib.loads(
            Path(__file__).with_name("glossary.toml").read_text(encoding="utf-8")
        )
        classes = {word: name for name, words in builtin.items() for word in words.split()}
        for name, words in self._custom_words:
            classes |= {"".join(_TOKENS.findall(word)).lower(): name for word in words}
        return classes

    @cached_property
    def secret_words(self) -> re.Pattern[str]:
        """A pattern that finds the labels of secrets and birth dates in lower-case text."""
        return self._words_pattern("secret", "token", "birth")

    @cached_property
    def party_words(self) -> re.Pattern[str]:
        """A pattern that finds the words that introduce a name in lower-case text."""
        return self._words_pattern("party", "name")

    def label_before(self, text: str, at: int) -> str:
        """Return the meaning of the label that ends at index `at`, such as `계좌번호: `."""
        return self._label(text[max(0, at - 40) : at])

    def _knows(self, name: str) -> bool:
        """Return whether every word of a name is in the glossary."""
        parts = self._word_classes(name)
        return bool(parts) and _UNKNOWN not in parts and parts != [_DIGITS]

    def _label_meaning(self, before: str) -> str:
        label = _LABEL.search(_MARKUP.sub(":", before))
        if not label:
            return ""
        words = " ".join(label[1].split()[-4:])
        if not _SEPARATOR.search(label[2]):
            # In a sentence, 내일 or 상태 says nothing about the number that follows it.
            last = [part for part in self._word_classes(words) if part not in _ENDINGS][-1:]
            if last == [_UNKNOWN] or (last == ["organisation"] and "은행" in words):
                return ""
            if last in (["attribute"], ["date"]) and self.meaning(words) == NON_PERSONAL:
                return ""
        found = self.meaning(words)
        return "" if found in (PUBLIC_CONTACT, PRODUCT_NAME) else found

    def _meaning(self, field: str, parent: str = "") -> str:
        """Return the meaning of a field name, mostly decided by its last word."""
        field = field[-60:]
        if field.lower() in _DIRECTIONS:
            return ENDPOINT
        parts, endings = self._word_classes(field), set()
        while parts and parts[-1] in _ENDINGS:
            endings.add(parts.pop())
        parent_meaning = self.meaning(parent) if parent else ""
        if parent_meaning == "ADDRESS" and _ADDRESS_LINES.search(field):
            return parent_meaning
        if not parts:  # such as `number` in account.number
            return self.meaning(f"{parent}_{field}") if parent else NON_PERSONAL * ("id" in endings)
        if parts == ["label"]:
            return {
                ROLE: ROLE,
                "NAME": "NAME",
                "ACCOUNT": ROLE,
                PUBLIC_CONTACT: PUBLIC_CONTACT,
            }.get(parent_meaning, BARE_NAME)
        if parts == ["date"] and parent_meaning in ("BIRTH", EXPIRY):
            return parent_meaning
        if parent_meaning == PUBLIC_CONTACT and parts in (["phone"], ["address"], ["email"]):
            return PUBLIC_CONTACT
        found = _meaning_of(parts, endings) or _meaning_of_last_known_word(parts)
        if not found and (parenthesis := _TRAILING_PARENTHESIS.search(field)):  # such as 성명(자필)
            return self.meaning(field[: parenthesis.start()])
        return found

    def _word_classes(self, name: str) -> list[str]:
        """Return the class of each word in a name, in order."""
        tokens = [token.lower() for token in _TOKENS.findall(name)]
        parts: list[str] = []
        while tokens:
            for count in range(min(4, len(tokens)), 0, -1):
                if found := self._class_of("".join(tokens[-count:])):
                    parts[:0], tokens[-count:] = [found], []
                    break
            else:
                parts[:0] = self._split_compound(tokens.pop())
        return parts

    def _class_of(self, word: str) -> str:
        found = self.classes.get(word)
        if not found and len(word) > 3 and word[-1] == "s":
            singulars = (word[:-1], word.removesuffix("es"), word.replace("ies", "y"))
            found = next(filter(None, map(self.classes.get, singulars)), None)
        return found or ""

    def _split_compound(self, token: str) -> list[str]:
        """Split a compound such as `custnm` or 출금계좌번호 into classes, from its end."""
        if token.isdigit():
            return [_DIGITS]
        reached: dict[int, list[str]] = {len(token): []}
        for end in range(len(token), 0, -1):
            for start in range(max(0, end - MAX_WORD_LENGTH), end) if end in reached else ():
                if start not in reached and (found := self.classes.get(token[start:end])):
                    reached[start] = [found, *reached[end]]
        if not (first := min(reached)):
            return reached[0]
        # A short suffix may match by chance, like `tel` in "hotel" or `no` in "casino".
        is_coincidence = token.isascii() and len(token) - first < 5
        is_coincidence &= not token.endswith(("nm", "amt", "pwd", "acno", "cd", "yn", "dt", "addr"))
        return [_UNKNOWN] if is_coincidence else [_UNKNOWN, *reached[first]]

    def _words_pattern(self, *classes: str) -> re.Pattern[str]:
        words = [word for word, name in self.classes.items() if name in classes]
        # Match the `pwd` in `pwdNo=`, but not the `di` in "audit".
        ends = r"(?:(?<![a-z])|(?![a-z])|(?=[a-z_0-9]{0,20}\W{0,2}[:=>]))"
        return re.compile(trie_pattern([_OPTIONAL_SPACE.sub(" ", word) for word in words]) + ends)


def _meaning_of(parts: list[str], endings: set[str]) -> str:
    """Return the meaning of a name from its word classes and its `endings`, such as "number"."""
    last, is_numbered = parts[-1], bool(endings & {"number", "id"})
    owners = [part for part in parts[:-1] if part not in _ENDINGS]
    owner = owners[-1] if owners else _UNKNOWN
    match last:
        case "phone" | "email" | "address" if owner in ("network", "organisation"):
            return PUBLIC_CONTACT if owner == "organisation" else NON_PERSONAL
        case "reference" if owner == "phone" and "id" not in endings:  # telSeq
            return "PHONE"
        case "reference" if owner == "secret":  # passwordHash
            return TOKEN
        case "address" if owner == "email":
            return "EMAIL"
        case "card" | "account" if "back" in endings:
            return NON_PERSONAL
        case "card" | "account" if _DIGITS in endings:
            return CARD_PART if last == "card" else ACCOUNT_PART
        case "account" if "id" in endings:
            return ACCOUNT_ID
        case "phone" | "email" | "address" | "card" | "account":
            return last.upper()
        case "name" | "label" | "token" | "secret" if "id" in endings:
            return NON_PERSONAL
        case "label":
            return _NAME_MEANING_BY_OWNER.get(owner, UNKNOWN_NAME)
        case "party" | "person" | "user":
            return PERSON_ID if is_numbered else ROLE
        case "date" if owner in ("birth", "expiry"):
            return _BY_LAST_WORD[owner]
        case "amount" | "organisation" | "thing" if not is_numbered:
            return {"amount": AMOUNT, "organisation": PUBLIC_CONTACT, "thing": PRODUCT_NAME}[last]
        case "amount" | "organisation" | "thing" | "date" | "attribute":
            return NON_PERSONAL
    return _BY_LAST_WORD.get(last, NON_PERSONAL if "id" in endings else "")


def _meaning_of_last_known_word(parts: list[str]) -> str:
    """Return a meaning for a name that ends in an unknown word, such as `mblTelHno`."""
    known = [part for part in parts if part not in (_UNKNOWN, *_ENDINGS)]
    return _BY_EARLIER_WORD.get(known[-1], "") if known else ""


def trie_pattern(words: list[str]) -> str:
    """Build a trie-shaped pattern that matches the longest of these words.

    It is several times faster than a plain alternation.
    """
    suffixes: dict[str, list[str]] = {}
    for word in filter(None, words):
        suffixes.setdefault(word[0], []).append(word[1:])
    branches = "|".join(
        ("[ _-]?" if first == " " else re.escape(first)) + trie_pattern(rest)
        for first, rest in suffixes.items()
    )
    return f"(?:{branches})" + "?" * ("" in words) if branches else ""


GLOSSARY = Glossary()
"""The built-in glossary, without the operator's own words."""
