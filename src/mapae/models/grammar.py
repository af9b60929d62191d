"""A JSON Schema as a GBNF grammar with fixed spacing.

A server's own conversion lets the model indent its JSON, which costs a token for each line.
"""

import json
import re
from collections.abc import Sequence
from itertools import pairwise

from mapae.models.prompting import CALL_TAGS
from mapae.values import Json, JsonObject

_COMMON = r"""
string ::= "\"" ([^"\\\x00-\x1F] | "\\" (["\\/bfnrt] | "u" [0-9a-fA-F]{4}))* "\""
integer ::= "-"? ("0" | [1-9] [0-9]{0,19})
number ::= integer ("." [0-9]{1,20})? ([eE] [-+]? [0-9]{1,3})?
boolean ::= "true" | "false"
null ::= "null"
value ::= string | number | boolean | null | array | object
array ::= "[" (value (", " value)*)? "]"
object ::= "{" (string ": " value (", " string ": " value)*)? "}"
thought ::= "<think>" ([^<] | "<" [^/] | "</" [^t])* "</think>" "\n"{0,2}
"""
_TYPES = ("string", "integer", "number", "boolean", "null", "array", "object")
_BOUNDS = {"minimum", "maximum", "minItems"}
_PATTERN_PART = re.compile(r"\(\?:|\[(?:\\.|[^\]\\])+\]|\{\d+(?:,\d*)?\}|\\.|.", re.S)
_CLASS_PART = re.compile(r"\\.|.", re.S)
_SHORTHANDS = {r"\d": "0-9", r"\w": "0-9A-Za-z_", r"\s": " "}
_NEEDS_ESCAPING = r'"\\\x00-\x1F'


class _Unsupported(Exception):
    pass


def grammar(schema: JsonObject) -> str | None:
    """For a `portable` schema. None if the server must convert it."""
    return _grammar(schema, "", "")


def call_grammar(schema: JsonObject, tag_tokens: Sequence[int], *, may_think: bool) -> str | None:
    """The same inside `<tool_call>` tags."""
    # A model that would rather write prose spells a tag out in pieces, which cost time and
    # then miss the cache, so the tags go by token where they can.
    opener, closer = [f"<[{id}]>" for id in tag_tokens] or map(_literal, CALL_TAGS)
    return _grammar(schema, rf'{"thought? " * may_think}{opener} "\n"', rf'"\n" {closer}')


def _grammar(schema: JsonObject, before: str, after: str) -> str | None:
    rules = _Rules()
    try:
        root = f"root ::= {before} {rules.value(schema)} {after}"
    except _Unsupported:
        return None
    named = (f"r{number} ::= {rule}" for rule, number in rules.numbers.items())
    return "\n".join([root, *named]) + _COMMON


class _Rules:
    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}

    def add(self, *alternatives: str) -> str:
        if not alternatives:
            raise _Unsupported
        return f"r{self.numbers.setdefault(' | '.join(alternatives), len(self.numbers))}"

    def value(self, schema: JsonObject) -> str:
        if _BOUNDS & schema.keys() or {"anyOf", "properties"} <= schema.keys():
            raise _Unsupported
        if "enum" in schema:
            return self.add(*(_literal(_json(choice)) for choice in schema["enum"]))
        if "anyOf" in schema:
            return self.add(*map(self.value, schema["anyOf"]))
        kind = schema.get("type", "object" if "properties" in schema else None)
        if isinstance(kind, list):
            return self.add(*(self.value(schema | {"type": one}) for one in kind))
        if kind == "string" and "pattern" in schema:
            return self.add(rf'"\"" ({_pattern(schema["pattern"])}) "\""')
        if kind == "array" and isinstance(schema.get("items"), dict):
            item, most = self.value(schema["items"]), schema.get("maxItems")
            if most is not None and not 0 < most <= 100:  # llama.cpp refuses long repetitions
                raise _Unsupported
            more = "*" if most is None else f"{{0,{most - 1}}}"
            return self.add(f'"[" ({item} (", " {item}){more})? "]"')
        if "maxItems" in schema:
            raise _Unsupported
        if kind == "object" and schema.get("additionalProperties"):
            raise _Unsupported
        if kind == "object" and "properties" in schema:
            return self._object(schema)
        return kind if kind in _TYPES else "value"

    def _object(self, schema: JsonObject) -> str:
        # Built from the last field back. `first` opens the object; `rest` follows a field.
        first = rest = '"}"'
        for key, part in reversed(schema["properties"].items()):
            field = f"{_literal(_json(key) + ': ')} {self.value(part)}"
            if key in schema.get("required", ()):
                first, rest = self.add(f"{field} {rest}"), self.add(f'", " {field} {rest}')
            else:
                first = self.add(f"{field} {rest}", first)
                rest = self.add(f'(", " {field})? {rest}')
        return self.add(f'"{{" {first}')


def _pattern(pattern: str) -> str:
    """A regular expression over a string's value, as a rule over its JSON text."""
    parts = _PATTERN_PART.findall(pattern)
    if parts[:1] != ["^"] or parts[-1] != "$" or ("(", "?") in pairwise(parts):
        raise _Unsupported
    return " ".join(map(_pattern_part, parts[1:-1]))


def _pattern_part(part: str) -> str:
    if part in ("(", "(?:", ")", "|", "?", "*", "+") or (part[0] == "{" and len(part) > 1):
        return part.removesuffix("?:")
    if part in ("^", "$"):
        raise _Unsupported
    if part == ".":
        return f"[^{_NEEDS_ESCAPING}]"
    if part in _SHORTHANDS:
        return f"[{_SHORTHANDS[part]}]"
    if part.startswith("[^"):
        return f"[^{_NEEDS_ESCAPING}{_members(part[2:-1])}]"
    if part[0] == "[" and len(part) > 1:
        return f"[{_members(part[1:-1])}]"
    return _literal(_json(_character(part))[1:-1])


def _members(members: str) -> str:
    """The inside of a class. Code points avoid GBNF's different rules for escaping."""
    parts = _CLASS_PART.findall(members)
    return "".join(
        "-"
        if part == "-" and 0 < index < len(parts) - 1
        else _SHORTHANDS.get(part) or f"\\U{ord(_character(part)):08X}"
        for index, part in enumerate(parts)
    )


def _character(part: str) -> str:
    if len(part) > 1 and part[1].isalnum():  # \b, \D, \1 and the like
        raise _Unsupported
    return part[-1]


def _json(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False)


def _literal(text: str) -> str:
    return _json(text)  # GBNF reads JSON's escapes for quotes, backslashes and line ends
