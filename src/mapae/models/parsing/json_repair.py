"""Parses the almost-JSON that models write, and coerces values to a schema's types.

It never invents, drops or completes a value. Libraries such as `json-repair` close a cut-off string
and keep the last of two objects; either would run a call that the model never made.
"""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal

from mapae.messages import ToolSpec
from mapae.models.portable_schema import EXTENDED_KEYWORDS, portable_schema
from mapae.models.prompting import cache_by_identity
from mapae.schemas import TYPE_NAMES, declared_types
from mapae.values import Json, JsonObject

MAX_DEPTH = 32
MAX_STEPS = 100_000

_SPACE = re.compile(r"\s*+")
_COMMENTS = re.compile(r"(?:\s++|//[^\n]*+|/\*[^*]*+\*/)*+")
_NUMBER = re.compile(r"-?[0-9]{1,100}+(\.[0-9]{1,100}+)?+([eE][-+]?[0-9]{1,4}+)?+(?![\w.])")
_WORD = re.compile(r"[^\W\d][\w-]{0,200}+")
_LITERALS = {"true": True, "false": False, "null": None, "True": True, "False": False, "None": None}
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


class MalformedOutput(ValueError):
    """The model's output cannot be parsed. The message is sent back to the model."""


class ParseLimitExceeded(MalformedOutput):
    """The output is too large or too deeply nested, so parsing stops altogether."""


class TextScanner:
    """A position in a text. It only moves forward and counts its steps, so parsing is linear."""

    def __init__(self, text: str, position: int = 0) -> None:
        self.text = text
        self.position = position
        self.in_python = False
        self._steps = 0

    def count_steps(self, count: int = 1) -> None:
        self._steps += count
        if self._steps > MAX_STEPS:
            raise ParseLimitExceeded("it has too many parts")

    def accept(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Skip white space, then consume the pattern if it comes next."""
        self.count_steps()
        self.skip(_SPACE)
        if found := pattern.match(self.text, self.position):
            self.position = found.end()
        return found

    def expect(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        """Consume the pattern, or raise an error that says `what` was expected."""
        if found := self.accept(pattern):
            return found
        raise self.expected(what)

    def read_until(self, pattern: re.Pattern[str]) -> str:
        """Consume the text through the pattern, and return the part before it."""
        start = self.position
        if not (found := pattern.search(self.text, start)):
            self.position = len(self.text)
            raise MalformedOutput(CUT_OFF)
        self.position = found.end()
        return self.text[start : found.start()]

    def skip(self, pattern: re.Pattern[str]) -> None:
        if found := pattern.match(self.text, self.position):
            self.position = found.end()

    def peek(self) -> str:
        """Skip white space and comments, and return the next character without consuming it."""
        self.skip(_COMMENTS)
        return self.text[self.position : self.position + 1]

    def accept_char(self, characters: str) -> bool:
        """Consume the next character if it is one of these."""
        found = (character := self.peek()) != "" and character in characters
        self.position += found
        return found

    def expected(self, what: str) -> MalformedOutput:
        ahead = self.text[self.position : self.position + 30]
        return MalformedOutput(f"expected {what} at {ahead!r}" if ahead else CUT_OFF)

    def value(self, depth: int = 0) -> Json:
        self.count_steps()
        if depth > MAX_DEPTH:
            raise ParseLimitExceeded(f"it is nested more than {MAX_DEPTH} deep")
        if self.accept_char("{"):
            return self.members("}", ":", depth)
        for opener, closer in ("[]", "()"):
            if self.accept_char(opener):
                return [self.value(depth + 1) for _ in self.items(closer)]
        if (text := self._string()) is not None:
            return text
        if number := _NUMBER.match(self.text, self.position):
            self.position = number.end()
            return _number(number)
        if (word := _WORD.match(self.text, self.position)) and word[0] in _LITERALS:
            self.position = word.end()
            return _LITERALS[word[0]]
        raise self.expected("a JSON value")

    def items(self, closer: str) -> Iterator[None]:
        """Yield once at the start of each item of a list that ends in `closer`."""
        while not self.accept_char(closer):
            yield
            if not self.accept_char(",") and self.peek() != closer:
                raise self.expected(f"',' or '{closer}'")

    def members(self, closer: str, separator: str, depth: int = 0) -> JsonObject:
        """Parse the fields of an object, or the keyword arguments of a Python call."""
        found: JsonObject = {}
        for _ in self.items(closer):
            key = self._string()
            key = self.expect(_WORD, "a field's name")[0] if key is None else key
            if not self.accept_char(separator):
                raise self.expected(f"'{separator}'")
            set_field(found, key, self.value(depth + 1))
        return found

    def _string(self) -> str | None:
        if not (quote := _QUOTE.match(self.text, self.position)):
            return None
        self.position = quote.end()
        if quote[0] not in _STRINGS:  # Gemma's delimiters, between which nothing is escaped
            return self.read_until(re.compile(re.escape(quote[0])))
        if not (string := _STRINGS[quote[0]].match(self.text, self.position)):
            self.position = len(self.text)
            raise MalformedOutput(CUT_OFF)
        self.position = string.end()
        return _unescape(string[1], self.in_python or quote[0] != '"')


def set_field(found: JsonObject, key: str, value: Json) -> None:
    if key in found and repr(found[key]) != repr(value):
        raise MalformedOutput(f"the field {key[:60]!r} is given twice, with different values")
    found[key] = value


def parse_value(text: str) -> Json:
    """Parse a text that holds exactly one value."""
    scanner = TextScanner(text)
    value = scanner.value()
    if scanner.peek():
        raise scanner.expected("the end")
    return value


def _number(number: re.Match[str]) -> Json:
    if re.match(r"-?0[0-9]", number[0]):  # a code such as 005930, whose zeros matter
        return number[0]
    if not (number[1] or number[2]):
        return int(number[0])
    if not math.isfinite(value := float(number[0])):
        raise MalformedOutput(f"the number {number[0]} is too large")
    return value


def _unescape(text: str, in_python: bool) -> str:
    if "\\" not in text:
        return text
    known, unknown = set[str](), set[str]()

    def character(escape: re.Match[str]) -> str:
        code = escape[1]
        if len(code) > 1:
            return chr(min(int(code[1:], 16), 0x10FFFF))
        (known if code in _ESCAPED else unknown).add(code)
        return _ESCAPED.get(code, escape[0])

    text = (_PYTHON_ESCAPE if in_python else _ESCAPE).sub(character, text)
    if unknown and known - {'"', "'"}:  # in C:\data\new, \n is not a line break
        raise MalformedOutput("a backslash inside a string must be written twice")
    try:
        return text.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError:
        raise MalformedOutput("a \\u escape is only half of a character") from None


_NAME_AFFIXES = re.compile(
    r"^(?:functions?|tools?|default_api)[.:/]|(?::\d+|\(\))?(?:<\|.*)?$", re.S
)
_FENCE = re.compile(r"```\w*")
_TRAILING_JUNK = re.compile(r"(?:[\s\]},;]++|```|</tool_call>|<\|\w+\|>)*+")
_NUMERAL = re.compile(r"-?(?:0|[1-9][0-9]{0,99})(?:\.[0-9]{1,99})?(?:[eE][-+]?[0-9]{1,3})?")


class OfferedTools:
    """Looks up the request's tools by the names that a model writes."""

    def __init__(self, tools: Sequence[ToolSpec]) -> None:
        self._tools = {tool.name: tool for tool in tools}

    def find(self, raw: str) -> str:
        """Return the one tool that matches, ignoring case, separators and affixes, or ""."""
        if raw in self._tools:
            return raw
        name = strip_name_affixes(raw)
        if name in self._tools:
            return name
        same = [tool for tool in self._tools if _normalize_name(tool) == _normalize_name(name)]
        return same[0] if len(same) == 1 else ""

    def schema(self, name: str) -> JsonObject:
        return _inlined_schema(self._tools[name]) if name in self._tools else {}


def strip_name_affixes(name: str) -> str:
    """Remove what models add around a tool's name, such as `functions.`, `:0` or `()`."""
    return _NAME_AFFIXES.sub("", name.strip()[:200])


def _normalize_name(name: str) -> str:
    return name.lower().replace("-", "_").replace(".", "_")


@cache_by_identity
def _inlined_schema(tool: ToolSpec) -> JsonObject:
    return portable_schema(tool.parameters, EXTENDED_KEYWORDS | {"pattern"})


def parse_json(text: str) -> Json:
    """Parse one value. A code fence, a leading `{}`, stray brackets and exact repeats are fine."""
    scanner = TextScanner(text)
    scanner.accept(_FENCE)
    value = scanner.value()
    scanner.skip(_TRAILING_JUNK)
    while scanner.peek() == "{":
        following = scanner.value()
        if value != {} and repr(following) != repr(value):
            raise MalformedOutput("it joins different objects. Make one call for each")
        value = following
        scanner.skip(_TRAILING_JUNK)
    if scanner.peek():
        raise scanner.expected("the end")
    return value


def parse_arguments(raw: Json) -> JsonObject:
    for _ in range(2):  # some servers encode the JSON text a second time
        if isinstance(raw, str):
            raw = parse_json(raw) if raw.strip() else {}
    if not isinstance(raw, dict):
        raise MalformedOutput(f"its arguments must be a JSON object, not {TYPE_NAMES[type(raw)]}")
    return raw


def coerce_types(value: Json, schema: JsonObject) -> Json:
    """Convert a value to the schema's types, where that clearly keeps its meaning."""
    # Ignore an option that only admits a placeholder such as [ACCOUNT_k7q], or "12345" would
    # count as a valid string.
    options = [o for o in _options(schema) if not o.get("pattern", "").startswith(r"^\[")]
    allowed = {kind for option in options for kind in _json_types(option)}
    allowed |= {"integer"} if "number" in allowed else set()
    if TYPE_NAMES[type(value)] not in allowed:
        value = _convert(value, allowed)
    matching = [option for option in options if TYPE_NAMES[type(value)] in _json_types(option)]
    if len(matching) != 1:
        return value
    [shape] = matching
    if isinstance(value, list) and isinstance(shape.get("items"), dict):
        return [coerce_types(item, shape["items"]) for item in value]
    if not isinstance(value, dict):
        return value
    fields, others = shape.get("properties", {}), shape.get("additionalProperties")
    others = others if isinstance(others, dict) else {}
    coerced = {key: coerce_types(item, fields.get(key, others)) for key, item in value.items()}
    return {
        key: item
        for key, item in coerced.items()
        if item is not None or key not in fields or _needs_null(key, shape)
    }


def _needs_null(key: str, shape: JsonObject) -> bool:
    """Whether a null must stay: the field is required, or its default is not null."""
    field = shape["properties"][key]
    nullable = any("null" in _json_types(option) for option in _options(field))
    return key in shape.get("required", ()) or (nullable and "default" in field)


def _options(schema: JsonObject) -> list[JsonObject]:
    if "anyOf" not in schema or "type" in schema:
        return [schema]
    return [option for part in schema["anyOf"] for option in _options(part)]


def _json_types(schema: JsonObject) -> list[str]:
    if named := declared_types([schema]):
        return named
    if "enum" in schema:
        return [TYPE_NAMES.get(type(choice), "") for choice in schema["enum"]]
    return ["object"] if "properties" in schema else list(TYPE_NAMES.values())


def _convert(value: Json, allowed: set[str]) -> Json:
    if type(value) is int and "string" in allowed:
        return str(value)
    if type(value) is float and "integer" in allowed and value.is_integer() and abs(value) < 2**53:
        return int(value)
    if isinstance(value, str):
        with suppress(MalformedOutput):
            parsed = parse_value(value)
            if type(parsed) in (int, float):
                text = value.strip()
                if not _NUMERAL.fullmatch(text) or Decimal(repr(parsed)) != Decimal(text):
                    return value
                # "1.000" is a thousand in much of the world.
                if (
                    parsed == int(parsed)
                    and "number" not in allowed
                    and not re.search(r"\.\d{3}$", text)
                ):
                    parsed = int(Decimal(text))
            if parsed is None or TYPE_NAMES[type(parsed)] in allowed:
                return parsed
    return value
