"""Builds the JSON Schema or GBNF grammar that restricts a reply to the allowed calls.

We write our own grammar, with fixed spacing, because a server's conversion of a schema lets the
model indent its JSON, which costs a token for each line.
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
"""The name in `Reply.repairs` when only one call was possible, so no request was sent."""

_EMPTY_OBJECT = {"type": "object", "properties": {}, "additionalProperties": False}


def allowed_calls(request: Request) -> list[Choice]:
    """Return the calls that the reply is restricted to, or an empty list if it is not."""
    tools = request.choices or [tool for tool in request.tools if tool.name == request.force]
    # A tool's own patterns may use syntax that no server can enforce.
    keywords = EXTENDED_KEYWORDS | {"pattern"} if request.choices else EXTENDED_KEYWORDS
    return [
        (tool.name, _EMPTY_OBJECT | portable_schema(tool.parameters, keywords)) for tool in tools
    ]


def only_possible_call(choices: list[Choice]) -> ToolCall | None:
    """Return the call if there is one choice and each of its arguments has one possible value."""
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
    """Return the schema for the reply's text: any allowed call, or else the request's schema."""
    calls = [
        _EMPTY_OBJECT
        | {
            "properties": {"name": {"enum": [name]}, "arguments": arguments},
            "required": ["name", "arguments"],
        }
        for name, arguments in allowed_calls(request)
    ]
    if calls:
        return calls[0] if len(calls) == 1 else {"anyOf": calls}
    return portable_schema(request.schema) if request.schema else None


_BASE_RULES = r"""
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
_UNSUPPORTED_BOUNDS = {"minimum", "maximum", "minItems"}
_PATTERN_PART = re.compile(r"\(\?:|\[(?:\\.|[^\]\\])+\]|\{\d+(?:,\d*)?\}|\\.|.", re.S)
_CLASS_PART = re.compile(r"\\.|.", re.S)
_SHORTHANDS = {r"\d": "0-9", r"\w": "0-9A-Za-z_", r"\s": " "}
_NEEDS_ESCAPING = r'"\\\x00-\x1F'


class _UnsupportedSchema(Exception):
    pass


def json_grammar(schema: JsonObject) -> str | None:
    """Convert a portable schema to GBNF. Returns None if it uses an unsupported feature."""
    return _grammar(schema, "", "")


def call_grammar(schema: JsonObject, tag_tokens: Sequence[int], *, may_think: bool) -> str | None:
    """Like `json_grammar`, with the JSON inside `<tool_call>` tags."""
    # Name the tags by token id where possible. Otherwise a model may spell a tag with several
    # tokens, which is slower and misses the prefix cache on the next request.
    opener, closer = [f"<[{id}]>" for id in tag_tokens] or map(_literal, CALL_TAGS)
    return _grammar(schema, rf'{"thought? " * may_think}{opener} "\n"', rf'"\n" {closer}')


def _grammar(schema: JsonObject, before: str, after: str) -> str | None:
    rules = _GrammarBuilder()
    try:
        root = f"root ::= {before} {rules.value(schema)} {after}"
    except _UnsupportedSchema:
        return None
    named = (f"r{number} ::= {rule}" for rule, number in rules.numbers.items())
    return "\n".join([root, *named]) + _BASE_RULES


class _GrammarBuilder:
    """Collects numbered GBNF rules. Each method returns the name of a rule."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}

    def add(self, *alternatives: str) -> str:
        if not alternatives:
            raise _UnsupportedSchema
        return f"r{self.numbers.setdefault(' | '.join(alternatives), len(self.numbers))}"

    def value(self, schema: JsonObject) -> str:
        if _UNSUPPORTED_BOUNDS & schema.keys() or {"anyOf", "properties"} <= schema.keys():
            raise _UnsupportedSchema
        if "enum" in schema:
            return self.add(*(_literal(_json(choice)) for choice in schema["enum"]))
        if "anyOf" in schema:
            return self.add(*map(self.value, schema["anyOf"]))
        kind = schema.get("type", "object" if "properties" in schema else None)
        if isinstance(kind, list):
            return self.add(*(self.value(schema | {"type": one}) for one in kind))
        if kind == "string" and "pattern" in schema:
            return self.add(rf'"\"" ({_pattern_rule(schema["pattern"])}) "\""')
        if kind == "array" and isinstance(schema.get("items"), dict):
            item, max_items = self.value(schema["items"]), schema.get("maxItems")
            if (
                max_items is not None and not 0 < max_items <= 100
            ):  # llama.cpp refuses long repetitions
                raise _UnsupportedSchema
            more = "*" if max_items is None else f"{{0,{max_items - 1}}}"
            return self.add(f'"[" ({item} (", " {item}){more})? "]"')
        if "maxItems" in schema:
            raise _UnsupportedSchema
        if kind == "object" and schema.get("additionalProperties"):
            raise _UnsupportedSchema
        if kind == "object" and "properties" in schema:
            return self._object(schema)
        return kind if kind in _TYPES else "value"

    def _object(self, schema: JsonObject) -> str:
        # The rules are built from the last field backwards. `first` matches the remaining fields
        # directly after `{`, and `rest` matches them after another field, with a leading comma.
        first = rest = '"}"'
        for key, part in reversed(schema["properties"].items()):
            field = f"{_literal(_json(key) + ': ')} {self.value(part)}"
            if key in schema.get("required", ()):
                first, rest = self.add(f"{field} {rest}"), self.add(f'", " {field} {rest}')
            else:
                first = self.add(f"{field} {rest}", first)
                rest = self.add(f'(", " {field})? {rest}')
        return self.add(f'"{{" {first}')


def _pattern_rule(pattern: str) -> str:
    """Convert a string's regular expression to a rule over the string's JSON text."""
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
        return f"[^{_NEEDS_ESCAPING}{_character_class(part[2:-1])}]"
    if part[0] == "[" and len(part) > 1:
        return f"[{_character_class(part[1:-1])}]"
    return _literal(_json(_character(part))[1:-1])


def _character_class(members: str) -> str:
    """Convert the inside of `[...]`. It writes code points, since GBNF escapes differently."""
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
