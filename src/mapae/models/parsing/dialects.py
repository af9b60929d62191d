"""The ways in which models write a call into their text. A dialect is one row of the table."""

# ruff: noqa: E501  (a row of the table is one line)

import re
from collections.abc import Callable
from dataclasses import dataclass
from re import compile as rx

from mapae.models.parsing.json_repair import MalformedOutput, TextScanner, parse_value, set_field
from mapae.values import Json, JsonObject

RawCalls = list[tuple[str, Json]]
"""Each call's name and arguments, as the model wrote them."""

NAME = r"[\w.:-]{1,128}+"
ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")
_FENCE = rx(r"```(?:json|python)?")
_CALL_START = rx(rf"({NAME})\(")
_PARAMETER = r"""<parameter(?:=| name=)"?([^<>"\n]{1,128})"?>()"""
_DSML_PARAMETER = r"""<｜DSML｜parameter name="([^"\n]{1,128})"(?: string="(\w+)")?>"""
_GLM_PARAMETER = r"<arg_key>([^<>]{1,128})</arg_key>\s*+<arg_value>()"


def _value(cursor: TextScanner) -> Json:
    fenced = cursor.take(_FENCE)
    value = cursor.value()
    if fenced:
        cursor.take(_FENCE)
    return value


def _envelope(call: Json) -> tuple[str, Json]:
    if isinstance(call, dict) and isinstance(call.get("function"), dict):
        call = call["function"]
    if not isinstance(call, dict) or not isinstance(call.get("name"), str):
        raise MalformedOutput('a call is an object with "name" and "arguments"')
    keys = [key for key in call if key not in ("name", "id", "type")]
    if len(keys) > 1 or (keys and keys[0] not in ARGUMENT_KEYS):
        raise MalformedOutput('every argument belongs inside "arguments"')
    return call["name"], call[keys[0]] if keys else {}


def _objects(cursor: TextScanner, _: str) -> RawCalls:
    """{"name": ..., "arguments": ...}: one, several in a row, or a list."""
    calls: RawCalls = []
    while not calls or cursor.take(rx(r"[,;]?\s*+(?=\{)")):
        value = _value(cursor)
        calls += map(_envelope, value if isinstance(value, list) and value else [value])
    return calls


def _named(cursor: TextScanner, name: str) -> RawCalls:
    """The opener held the name, and the arguments follow."""
    return [(name, _value(cursor))]


def _pythonic(cursor: TextScanner, _: str) -> RawCalls:
    def one() -> tuple[str, Json]:
        return cursor.need(_CALL_START, "a call")[1], cursor.members(")", "=")

    cursor.python = True
    try:
        return [one() for _ in cursor.items("]")] if cursor.takes("[") else [one()]
    finally:
        cursor.python = False


def _tagged(
    parameter: str, closer: str, end: str, unclosed: str = "(?!)"
) -> Callable[[TextScanner, str], RawCalls]:
    """Each value is plain text between tags. Only `end` shows that no parameter was cut off.

    `unclosed` ends a last value that lacks its own closing tag.
    """
    # A closing tag counts only where the markup goes on after it; elsewhere it is the value's.
    opener, ending, value_end = (
        rx(parameter),
        rx(end),
        rx(rf"{closer}(?=\s*+(?:{parameter}|{end}))|{unclosed}"),
    )

    def read(cursor: TextScanner, name: str) -> RawCalls:
        arguments: JsonObject = {}
        if cursor.take(rx(r"(?=\{)")):  # Llama puts JSON inside the same tags
            return _named(cursor, name)
        while not cursor.take(ending):
            key, is_text = cursor.need(opener, "a parameter or the closing tag").groups()
            value: Json = cursor.until(value_end)
            is_closed = cursor.text.endswith(closer, 0, cursor.position)
            if opener.search(value) or (not is_closed and closer in value):
                raise MalformedOutput(f"the parameter {key!r} has no closing tag")
            if is_text == "false":
                value = parse_value(value)
            elif closer == "</parameter>":  # Qwen puts the value on a line of its own
                value = re.sub(r"\A\r?\n|\r?\n\Z", "", value)
            set_field(arguments, key.strip(), value)
        return [(name, arguments)]

    return read


@dataclass(frozen=True)
class Dialect:
    name: str
    opener: re.Pattern[str]
    """Matches where a call starts. Its group, if it has one, is the tool's name."""
    read: Callable[[TextScanner, str], RawCalls]
    marked: bool = True
    """Without a marker of its own, a call could be data, so it counts only as the whole reply."""


_JSON = r"(?=\s*+(?:```(?:json)?\s*+)?(?:\[\s*+)?\{)"
_PYTHON = rf"(?=\s*+(?:\[\s*+)?{NAME}\()"
_HARMONY_HEAD = r"(?:<\|start\|>assistant\s?)?(?:<\|channel\|>\w+\s?)?"
_DEEPSEEK = r"<[｜|]tool[▁_]call[▁_]begin[｜|]>"
_DEEPSEEK_SEP = r"<[｜|]tool[▁_]sep[｜|]>"
# Only at the end of the call: elsewhere the tag may be part of the value.
_LAST_FUNCTION_TAG = r"(?=</function>\s*+(?:</tool_call>\s*+)?(?:\Z|<tool_call>\s*+<function=))"
_QWEN = _tagged(
    _PARAMETER, "</parameter>", r"</function>|</invoke>|</tool_call>", _LAST_FUNCTION_TAG
)
_DSML = _tagged(_DSML_PARAMETER, "</｜DSML｜parameter>", "</｜DSML｜invoke>")
_GLM = _tagged(_GLM_PARAMETER, "</arg_value>", "</tool_call>")

# fmt: off
DIALECTS = (
    Dialect("hermes", rx(rf"<(?:tool_calls?|function_call|TOOLCALL)>{_JSON}"), _objects),
    Dialect("qwen_xml", rx(rf'(?:<tool_call>\s*+)?<(?:function=|(?:function|invoke) name=)"?({NAME})"?>'), _QWEN),
    Dialect("glm", rx(rf"<tool_call>\s*+({NAME})(?=\s*+(?:<arg_key>|</tool_call>|\{{))"), _GLM),
    Dialect("mistral", rx(rf"\[TOOL_CALLS\]{_JSON}"), _objects),
    Dialect("mistral", rx(rf"\[TOOL_CALLS\] ?({NAME})(?:\[CALL_ID\]\w+)?(?:\[ARGS\]|(?=\{{))"), _named),
    Dialect("llama", rx(rf"<\|python_tag\|>{_JSON}"), _objects),
    Dialect("pythonic", rx(rf"(?:<\|(?:tool_call_start|python_start|python_tag)\|>|<tool_call>){_PYTHON}"), _pythonic),
    Dialect("harmony", rx(rf"{_HARMONY_HEAD}to=({NAME})(?:\s?<\|channel\|>\w+)?(?:\s?(?:<\|constrain\|>)?\s?\w+)?\s?<\|message\|>"), _named),
    Dialect("deepseek", rx(rf"{_DEEPSEEK}function{_DEEPSEEK_SEP}({NAME})"), _named),
    Dialect("deepseek", rx(rf"{_DEEPSEEK}({NAME}){_DEEPSEEK_SEP}"), _named),
    Dialect("deepseek", rx(rf'<｜DSML｜invoke name="({NAME})">'), _DSML),
    Dialect("kimi", rx(rf"<\|tool_call_begin\|>\s*+({NAME})\s*+<\|tool_call_argument_begin\|>"), _named),
    Dialect("hyperclova", rx(rf"(?:<\|im_start\|>assistant )?-> tool/function_call{_JSON}"), _objects),
    Dialect("gemma", rx(rf"(?:<\|tool_call>|<start_function_call>)\s*+call:({NAME})"), _named),
    Dialect("json", rx(r"(?=(?:\[\s*+)?\{)"), _objects, marked=False),
    Dialect("pythonic", rx(_PYTHON), _pythonic, marked=False),
)
# fmt: on

MARKERS = (
    *("<|", "<｜", "</｜", "<tool_call", "</tool_call", "<TOOLCALL", "[TOOL_CALLS]"),
    *("<function", "</function", "<invoke", "<start_function_call>", "-> tool/", "to=functions."),
)
"""All markup begins with one of these."""

SECTION = rx(
    r"<(?:[｜|]tool[▁_]calls[▁_](?:section_)?begin[｜|]|｜DSML｜\w+_calls|function_calls"
    r"|tool_calls?(?=>\s*+<(?:tool_call|invoke)))>\s*+"
)
"""Opens a group of calls."""

CLOSER = rx(
    r"</(?:tool_calls?|function(?:_calls?)?|TOOLCALL|｜DSML｜\w+_calls)>|<tool_call\|>"
    r"|<[｜|](?:tool[▁_]calls?[▁_](?:section_)?end|python_end|call|end|return|im_end|stop|eo[mt]_id"
    r"|endofturn|endoftext|end▁of▁sentence|observation)[｜|]>|<\|tool_response>|<end_function_call>"
)
"""Ends a call, a group or the turn, and means nothing more."""
