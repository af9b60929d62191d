"""Builds the JSON Schema or GBNF grammar that restricts a reply to the allowed calls.

A server's own conversion lets the model indent its JSON, which costs a token for each line.
"""

import json
import re
from collections.abc import Sequence
from itertools import pairwise

from mapae.messages import ToolCall
from mapae.models.base import Request
from mapae.models.portable_schema import EXTENDED_KEYWORDS, portable_schema
from mapae.models.prompting import CALL_TAGS
from mapae.values import Json, JsonObject

Choice = tuple[str, JsonObject]
"""A tool's name, and the schema of its arguments."""

ONLY_CHOICE = "only_choice"
"""The repair that marks a reply for which no request was sent."""

_CLOSED = {"type": "object", "properties": {}, "additionalProperties": False}


def allowed_calls(request: Request) -> list[Choice]:
    """Empty if the reply is free."""
    tools = request.choices or [tool for tool in request.tools if tool.name == request.force]
    # A tool's own patterns may use syntax that no server can enforce.
    keywords = EXTENDED_KEYWORDS | {"pattern"} if request.choices else EXTENDED_KEYWORDS
    return [(tool.name, _CLOSED | portable_schema(tool.parameters, keywords)) for tool in tools]


def only_possible_call(choices: list[Choice]) -> ToolCall | None:
    """The call, if the choices leave the model nothing to decide."""
    if len(choices) != 1:
        return None
    [(name, schema)] = choices
    fields, required = schema["properties"], schema.get("required", ())
    if schema["additionalProperties"] or "anyOf" in schema:
        return None
    if not all(key in required and len(part.get("enum", ())) == 1 for key, part in fields.items()):
        return None
    return ToolCall(name=name, arguments={key: part["enum"][0] for key, part in fields.items()})


def reply_schema(request: Request) -> JsonObject | None:
    """What the reply's text must fit: one of the allowed calls, or the request's own schema."""
    calls = [
        _CLOSED
        | {
            "properties": {"name": {"enum": [name]}, "arguments": arguments},
            "required": ["name", "arguments"],
        }
        for name, arguments in allowed_calls(request)
    ]
    if calls:
        return calls[0] if len(calls) == 1 else {"anyOf": calls}
    return portable_schema(request.schema) if request.schema else None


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


class _UnsupportedSchema(Exception):
    pass


def json_grammar(schema: JsonObject) -> str | None:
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
    except _UnsupportedSchema:
        return None
    named = (f"r{number} ::= {rule}" for rule, number in rules.numbers.items())
    return "\n".join([root, *named]) + _COMMON


class _Rules:
    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}

    def add(self, *alternatives: str) -> str:
        if not alternatives:
            raise _UnsupportedSchema
        return f"r{self.numbers.setdefault(' | '.join(alternatives), len(self.numbers))}"

    def value(self, schema: JsonObject) -> str:
        if _BOUNDS & schema.keys() or {"anyOf", "properties"} <= schema.keys():
            raise _UnsupportedSchema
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
                raise _UnsupportedSchema
            more = "*" if most is None else f"{{0,{most - 1}}}"
            return self.add(f'"[" ({item} (", " {item}){more})? "]"')
        if "maxItems" in schema:
            raise _UnsupportedSchema
        if kind == "object" and schema.get("additionalProperties"):
            raise _UnsupportedSchema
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
        raise _UnsupportedSchema
    return " ".join(map(_pattern_part, parts[1:-1]))


def _pattern_part(part: str) -> str:
    if part in ("(", "(?:", ")", "|", "?", "*", "+") or (part[0] == "{" and len(part) > 1):
        return part.removesuffix("?:")
    if part in ("^", "$"):
        raise _UnsupportedSchema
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
        raise _UnsupportedSchema
    return part[-1]


def _json(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False)


def _literal(text: str) -> str:
    return _json(text)  # GBNF reads JSON's escapes for quotes, backslashes and line ends
