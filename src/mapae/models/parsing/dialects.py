"""The formats in which model families write a tool call as text. `DIALECTS` lists them."""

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


def _read_fenced_value(scanner: TextScanner) -> Json:
    fenced = scanner.accept(_FENCE)
    value = scanner.value()
    if fenced:
        scanner.accept(_FENCE)
    return value


def _name_and_arguments(call: Json) -> tuple[str, Json]:
    if isinstance(call, dict) and isinstance(call.get("function"), dict):
        call = call["function"]
    if not isinstance(call, dict) or not isinstance(call.get("name"), str):
        raise MalformedOutput('a call is an object with "name" and "arguments"')
    keys = [key for key in call if key not in ("name", "id", "type")]
    if len(keys) > 1 or (keys and keys[0] not in ARGUMENT_KEYS):
        raise MalformedOutput('every argument belongs inside "arguments"')
    return call["name"], call[keys[0]] if keys else {}


def _read_objects(scanner: TextScanner, _: str) -> RawCalls:
    """Read `{"name": ..., "arguments": ...}` objects: one, several in a row, or a list."""
    calls: RawCalls = []
    while not calls or scanner.accept(rx(r"[,;]?\s*+(?=\{)")):
        value = _read_fenced_value(scanner)
        calls += map(_name_and_arguments, value if isinstance(value, list) and value else [value])
    return calls


def _read_arguments(scanner: TextScanner, name: str) -> RawCalls:
    """Read the JSON arguments of a call whose name was in the opener."""
    return [(name, _read_fenced_value(scanner))]


def _read_python(scanner: TextScanner, _: str) -> RawCalls:
    def read_call() -> tuple[str, Json]:
        return scanner.expect(_CALL_START, "a call")[1], scanner.members(")", "=")

    scanner.in_python = True
    try:
        return (
            [read_call() for _ in scanner.items("]")] if scanner.accept_char("[") else [read_call()]
        )
    finally:
        scanner.in_python = False


def _tag_reader(
    parameter: str, closer: str, end: str, unclosed: str = "(?!)"
) -> Callable[[TextScanner, str], RawCalls]:
    """Return a reader for calls whose values are plain text between tags.

    `parameter` and `closer` surround a value. `end` is required, since only it shows that no
    parameter was cut off. `unclosed` ends a last value that lacks its own closing tag.
    """
    # A closing tag ends a value only if more markup follows; otherwise it is part of the value.
    opener, ending, value_end = (
        rx(parameter),
        rx(end),
        rx(rf"{closer}(?=\s*+(?:{parameter}|{end}))|{unclosed}"),
    )

    def read(scanner: TextScanner, name: str) -> RawCalls:
        arguments: JsonObject = {}
        if scanner.accept(rx(r"(?=\{)")):  # Llama puts JSON inside the same tags
            return _read_arguments(scanner, name)
        while not scanner.accept(ending):
            key, is_text = scanner.expect(opener, "a parameter or the closing tag").groups()
            value: Json = scanner.read_until(value_end)
            is_closed = scanner.text.endswith(closer, 0, scanner.position)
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
    has_marker: bool = True
    """A call without a marker could be plain data, so it counts only if it is the whole reply."""


_JSON = r"(?=\s*+(?:```(?:json)?\s*+)?(?:\[\s*+)?\{)"
_PYTHON = rf"(?=\s*+(?:\[\s*+)?{NAME}\()"
_HARMONY_HEAD = r"(?:<\|start\|>assistant\s?)?(?:<\|channel\|>\w+\s?)?"
_DEEPSEEK = r"<[｜|]tool[▁_]call[▁_]begin[｜|]>"
_DEEPSEEK_SEP = r"<[｜|]tool[▁_]sep[｜|]>"
# Only at the end of the call: elsewhere the tag may be part of the value.
_LAST_FUNCTION_TAG = r"(?=</function>\s*+(?:</tool_call>\s*+)?(?:\Z|<tool_call>\s*+<function=))"
_QWEN = _tag_reader(
    _PARAMETER, "</parameter>", r"</function>|</invoke>|</tool_call>", _LAST_FUNCTION_TAG
)
_DSML = _tag_reader(_DSML_PARAMETER, "</｜DSML｜parameter>", "</｜DSML｜invoke>")
_GLM = _tag_reader(_GLM_PARAMETER, "</arg_value>", "</tool_call>")

# fmt: off
DIALECTS = (
    Dialect("hermes", rx(rf"<(?:tool_calls?|function_call|TOOLCALL)>{_JSON}"), _read_objects),
    Dialect("qwen_xml", rx(rf'(?:<tool_call>\s*+)?<(?:function=|(?:function|invoke) name=)"?({NAME})"?>'), _QWEN),
    Dialect("glm", rx(rf"<tool_call>\s*+({NAME})(?=\s*+(?:<arg_key>|</tool_call>|\{{))"), _GLM),
    Dialect("mistral", rx(rf"\[TOOL_CALLS\]{_JSON}"), _read_objects),
    Dialect("mistral", rx(rf"\[TOOL_CALLS\] ?({NAME})(?:\[CALL_ID\]\w+)?(?:\[ARGS\]|(?=\{{))"), _read_arguments),
    Dialect("llama", rx(rf"<\|python_tag\|>{_JSON}"), _read_objects),
    Dialect("pythonic", rx(rf"(?:<\|(?:tool_call_start|python_start|python_tag)\|>|<tool_call>){_PYTHON}"), _read_python),
    Dialect("harmony", rx(rf"{_HARMONY_HEAD}to=({NAME})(?:\s?<\|channel\|>\w+)?(?:\s?(?:<\|constrain\|>)?\s?\w+)?\s?<\|message\|>"), _read_arguments),
    Dialect("deepseek", rx(rf"{_DEEPSEEK}function{_DEEPSEEK_SEP}({NAME})"), _read_arguments),
    Dialect("deepseek", rx(rf"{_DEEPSEEK}({NAME}){_DEEPSEEK_SEP}"), _read_arguments),
    Dialect("deepseek", rx(rf'<｜DSML｜invoke name="({NAME})">'), _DSML),
    Dialect("kimi", rx(rf"<\|tool_call_begin\|>\s*+({NAME})\s*+<\|tool_call_argument_begin\|>"), _read_arguments),
    Dialect("hyperclova", rx(rf"(?:<\|im_start\|>assistant )?-> tool/function_call{_JSON}"), _read_objects),
    Dialect("gemma", rx(rf"(?:<\|tool_call>|<start_function_call>)\s*+call:({NAME})"), _read_arguments),
    Dialect("json", rx(r"(?=(?:\[\s*+)?\{)"), _read_objects, has_marker=False),
    Dialect("pythonic", rx(_PYTHON), _read_python, has_marker=False),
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
"""Matches the start of a group of calls."""

CLOSER = rx(
    r"</(?:tool_calls?|function(?:_calls?)?|TOOLCALL|｜DSML｜\w+_calls)>|<tool_call\|>"
    r"|<[｜|](?:tool[▁_]calls?[▁_](?:section_)?end|python_end|call|end|return|im_end|stop|eo[mt]_id"
    r"|endofturn|endoftext|end▁of▁sentence|observation)[｜|]>|<\|tool_response>|<end_function_call>"
)
"""Matches a token that only ends a call, a group of calls or the turn."""
