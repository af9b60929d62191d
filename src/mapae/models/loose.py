"""Read JSON as models write it. Nothing is ever invented, dropped or completed.

`json-repair` and its kin close a cut-off string and keep the last of two objects; here either
would run a call that the model never made.
"""

import math
import re
from collections.abc import Iterator

from mapae.values import Json, JsonObject

MOST_DEPTH = 32
MOST_STEPS = 100_000

_SPACE = re.compile(r"\s*+")
_COMMENTS = re.compile(r"(?:\s++|//[^\n]*+|/\*[^*]*+\*/)*+")
_NUMBER = re.compile(r"-?[0-9]{1,100}+(\.[0-9]{1,100}+)?+([eE][-+]?[0-9]{1,4}+)?+(?![\w.])")
_WORD = re.compile(r"[^\W\d][\w-]{0,200}+")
_WORDS = {"true": True, "false": False, "null": None, "True": True, "False": False, "None": None}
_QUOTE = re.compile(r"""<\|"\|>|<escape>|\"\"\"|'''|["'“]""")
_STRINGS = {
    '"': re.compile(r'((?:[^"\\]++|\\.)*+)"', re.S),
    "'": re.compile(r"((?:[^'\\]++|\\.)*+)'", re.S),
    "“": re.compile(r"((?:[^”\\]++|\\.)*+)”", re.S),
    '"""': re.compile(r'((?:[^"\\]++|\\.|"(?!""))*+)"""', re.S),
    "'''": re.compile(r"((?:[^'\\]++|\\.|'(?!''))*+)'''", re.S),
}
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)", re.S)
_PYTHON_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|U00[01][0-9a-fA-F]{5}|.)", re.S)
_ESCAPED = dict(zip("\"'\\/bfnrt", "\"'\\/\b\f\n\r\t", strict=True))

CUT_OFF = "it stops before its end"


class Unreadable(ValueError):
    """Its text tells the model what was wrong."""


class TooMuch(Unreadable):
    """Past a limit: reading stops for good."""


class Cursor:
    """A place in a text. It only moves forward and its steps are counted, so reading is linear."""

    def __init__(self, text: str, position: int = 0) -> None:
        self.text = text
        self.position = position
        self.python = False
        self._steps = 0

    def step(self, count: int = 1) -> None:
        self._steps += count
        if self._steps > MOST_STEPS:
            raise TooMuch("it has too many parts")

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Move past the pattern if it comes next, after any white space."""
        self.step()
        self.skip(_SPACE)
        if found := pattern.match(self.text, self.position):
            self.position = found.end()
        return found

    def need(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        if found := self.take(pattern):
            return found
        raise self.expected(what)

    def until(self, pattern: re.Pattern[str]) -> str:
        """The text up to the pattern, which is passed too."""
        start = self.position
        if not (found := pattern.search(self.text, start)):
            self.position = len(self.text)
            raise Unreadable(CUT_OFF)
        self.position = found.end()
        return self.text[start : found.start()]

    def skip(self, pattern: re.Pattern[str]) -> None:
        if found := pattern.match(self.text, self.position):
            self.position = found.end()

    def peek(self) -> str:
        self.skip(_COMMENTS)
        return self.text[self.position : self.position + 1]

    def takes(self, characters: str) -> bool:
        found = (next_one := self.peek()) != "" and next_one in characters
        self.position += found
        return found

    def expected(self, what: str) -> Unreadable:
        ahead = self.text[self.position : self.position + 30]
        return Unreadable(f"expected {what} at {ahead!r}" if ahead else CUT_OFF)

    def value(self, depth: int = 0) -> Json:
        self.step()
        if depth > MOST_DEPTH:
            raise TooMuch(f"it is nested more than {MOST_DEPTH} deep")
        if self.takes("{"):
            return self.members("}", ":", depth)
        for opener, closer in ("[]", "()"):
            if self.takes(opener):
                return [self.value(depth + 1) for _ in self.items(closer)]
        if (text := self._string()) is not None:
            return text
        if number := _NUMBER.match(self.text, self.position):
            self.position = number.end()
            return _number(number)
        if (word := _WORD.match(self.text, self.position)) and word[0] in _WORDS:
            self.position = word.end()
            return _WORDS[word[0]]
        raise self.expected("a JSON value")

    def items(self, closer: str) -> Iterator[None]:
        """Yields once at the start of each item of a list that ends in `closer`."""
        while not self.takes(closer):
            yield
            if not self.takes(",") and self.peek() != closer:
                raise self.expected(f"',' or '{closer}'")

    def members(self, closer: str, separator: str, depth: int = 0) -> JsonObject:
        found: JsonObject = {}
        for _ in self.items(closer):
            key = self._string()
            key = self.need(_WORD, "a field's name")[0] if key is None else key
            if not self.takes(separator):
                raise self.expected(f"'{separator}'")
            put(found, key, self.value(depth + 1))
        return found

    def _string(self) -> str | None:
        if not (quote := _QUOTE.match(self.text, self.position)):
            return None
        self.position = quote.end()
        if quote[0] not in _STRINGS:  # Gemma's delimiters, between which nothing is escaped
            return self.until(re.compile(re.escape(quote[0])))
        if not (string := _STRINGS[quote[0]].match(self.text, self.position)):
            self.position = len(self.text)
            raise Unreadable(CUT_OFF)
        self.position = string.end()
        return _unescape(string[1], self.python or quote[0] != '"')


def put(found: JsonObject, key: str, value: Json) -> None:
    if key in found and repr(found[key]) != repr(value):
        raise Unreadable(f"the field {key[:60]!r} is given twice, with different values")
    found[key] = value


def read_value(text: str) -> Json:
    """A text that is one value and nothing else."""
    cursor = Cursor(text)
    value = cursor.value()
    if cursor.peek():
        raise cursor.expected("the end")
    return value


def _number(number: re.Match[str]) -> Json:
    if re.match(r"-?0[0-9]", number[0]):  # a code such as 005930, whose zeros matter
        return number[0]
    if not (number[1] or number[2]):
        return int(number[0])
    if not math.isfinite(value := float(number[0])):
        raise Unreadable(f"the number {number[0]} is too large")
    return value


def _unescape(text: str, python: bool) -> str:
    if "\\" not in text:
        return text
    known, unknown = set[str](), set[str]()

    def character(escape: re.Match[str]) -> str:
        code = escape[1]
        if len(code) > 1:
            return chr(min(int(code[1:], 16), 0x10FFFF))
        (known if code in _ESCAPED else unknown).add(code)
        return _ESCAPED.get(code, escape[0])

    text = (_PYTHON_ESCAPE if python else _ESCAPE).sub(character, text)
    if unknown and known - {'"', "'"}:  # in C:\data\new, \n is hardly a line break
        raise Unreadable("a backslash inside a string must be written twice")
    try:
        return text.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError:
        raise Unreadable("a \\u escape is only half of a character") from None
