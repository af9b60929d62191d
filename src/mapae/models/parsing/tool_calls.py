"""Find the calls in a model's text, and tell those it makes from those it only quotes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from mapae.models.parsing.dialects import (
    ARGUMENT_KEYS,
    CLOSER,
    DIALECTS,
    MARKERS,
    NAME,
    SECTION,
    Dialect,
    RawCalls,
)
from mapae.models.parsing.json_repair import (
    MalformedOutput,
    OfferedTools,
    ParseLimitExceeded,
    TextScanner,
)

_CODE = r"(?P<fence>`{3,}+|^~{3,}+)|(?P<code>``[^\n]{1,2000}?``|`[^`\n]{1,2000}+`)"
_MARKER = "|".join(map(re.escape, MARKERS))
_STOP = re.compile(
    rf"{_CODE}|(?P<thought></think>)|(?P<marker>{_MARKER})|^[ \t]*+(?=[\[{{]|{NAME}\()", re.M
)
_FENCE = re.compile(r"(`{3,}+)\w*+")
_NAME_FIELD = re.compile(rf"""["']?name["']?\s*:\s*["']({NAME})""")
_BARE_PYTHON = re.compile(rf"\[\s*+({NAME})\(|({NAME})\((?=\s*+(?:\w++\s*+=|\)))")
_BARE_JSON = re.compile(r"""[\[\s]*+\{\s*+["']?(?:name|arguments|parameters|type|id|function)\b""")
_TELLING_KEY = re.compile(rf"""\b(description|{"|".join(ARGUMENT_KEYS)})["']?\s*+:""")
_CALL_OPENER = re.compile(
    r"<\|?tool_call|<[|｜]tool▁|<｜DSML｜|<function[=_]|\[TOOL_CALLS\]|<\|python_(?:tag|start)"
    r"|-> tool/|<start_function_call>|<\|(?:channel|start)\|>"
)
_PROSE_AFTER = re.compile(r"\S{1,60}+[ \t]++[^\W\d_]++[ \t,]")
_STRAY_TAG = re.compile(r"</(?:parameter|arg_value|｜DSML｜parameter)>")
_BETWEEN = re.compile(rf"(?:\s++|{CLOSER.pattern}|[\]}};,]++(?=\s*+(?:<|\Z)))*+")
_EMPTY_OPENER = re.compile(r"<tool_call>\s*+(?:</tool_call>\s*+)?\Z")
_SENTENCE_ENDS = ".:!?…。："

AMBIGUOUS = "it stands amid other text. Send a call alone, or put an example in a code fence"


@dataclass
class CallBlock:
    """Calls in a row, or a call that could not be read."""

    start: int
    end: int = 0
    dialect: str = ""
    calls: RawCalls = field(default_factory=list)
    marked: bool = True
    problem: str = ""
    name: str = ""
    """The best guess at the tool of an unreadable call."""


def find_calls(text: str, tools: OfferedTools) -> CallBlock | None:
    """The calls that this text makes. What precedes them is the model's word to the user."""
    if fenced := _fenced(text, tools):
        return fenced
    for block in scan(text, tools):
        if block.dialect == "thought":
            continue
        before = text[max(0, block.start - 200) : block.start].rpartition("\n")[2].strip()
        after = text[block.end : block.end + 200]
        goes_on = bool(after.partition("\n")[0].strip())
        mid_sentence = bool(before) and before[-1] not in _SENTENCE_ENDS
        if block.problem:
            if mid_sentence and block.end < len(text):
                continue
        elif (mid_sentence and after) or (goes_on and (before or not block.marked)):
            continue
        elif (
            mid_sentence
            or goes_on
            or (after and block.start)
            or (not block.marked and (after or block.start))
            or (after and _more_markup(text, block.end))
        ):
            block.problem, block.name = AMBIGUOUS, block.calls[0][0]
        return block
    return None


def find_trailing_calls(text: str, tools: OfferedTools) -> CallBlock | None:
    """Complete calls that end the text, with nothing after them."""
    for block in scan(text, tools):
        if block.end == len(text) and block.calls and not block.problem:
            before = text[: block.start].rpartition("\n")[2].strip()
            if not block.start or (block.marked and (not before or before[-1] in _SENTENCE_ENDS)):
                return block
    return None


def scan(text: str, tools: OfferedTools) -> Iterator[CallBlock]:
    """Each run of calls, and each `</think>`, that is outside code and outside a call."""
    cursor = TextScanner(text)
    try:
        while stop := _STOP.search(text, cursor.position):
            cursor.step(5)
            cursor.position = start = stop.start() if stop["marker"] else stop.end()
            if fence := stop["fence"]:
                closer = re.compile(
                    rf"^[ \t]*+{fence[0]}{{{min(len(fence), 99)},}}+|{fence[:99]}$", re.M
                )
                cursor.position = end.end() if (end := closer.search(text, start)) else len(text)
            elif stop["thought"]:
                yield CallBlock(stop.start(), stop.end(), "thought")
            elif not stop["code"]:
                if block := _block(cursor, tools):
                    yield block
                cursor.position = max(cursor.position, start + 1)
    except ParseLimitExceeded as error:
        if opener := _CALL_OPENER.search(text):
            yield CallBlock(opener.start(), len(text), problem=str(error))


def _block(cursor: TextScanner, tools: OfferedTools) -> CallBlock | None:
    text, block = cursor.text, CallBlock(cursor.position)
    try:
        while True:
            if block.calls and cursor.take(_EMPTY_OPENER):
                end = len(text)
            block.end = cursor.position
            section = cursor.take(SECTION)
            if not (opened := _open(cursor, tools)):
                unfinished = _CALL_OPENER.match(text, cursor.position) and not _PROSE_AFTER.match(
                    text, cursor.position
                )
                if section or unfinished:
                    raise cursor.expected("a tool's name and its arguments")
                break
            dialect, block.name = opened
            block.dialect = block.dialect or dialect.name
            block.marked = dialect.marked if not block.calls else block.marked
            block.calls += dialect.read(cursor, block.name)
            end = cursor.position
            cursor.skip(_BETWEEN)
    except ParseLimitExceeded as error:
        block.problem, cursor.position = str(error), len(text)
    except MalformedOutput as error:
        block.problem = str(error)
    if block.problem:
        guess = _NAME_FIELD.search(text, block.end, block.end + 400)
        block.name, block.end = block.name or (guess[1] if guess else ""), cursor.position
        return block
    if not block.calls or not (block.marked or all(tools.find(name) for name, _ in block.calls)):
        return None
    if block.end < len(text):  # the line break after the calls tells whether a sentence goes on
        block.end = end + len(text[end : block.end].rstrip())
    return block


def _open(cursor: TextScanner, tools: OfferedTools) -> tuple[Dialect, str] | None:
    text, start = cursor.text, cursor.position
    cursor.step(20)
    for dialect in DIALECTS:
        if opener := dialect.opener.match(text, start):
            name = opener[1] if dialect.opener.groups else ""
            if not dialect.marked and not (name := _offered(text[start : start + 2000], tools)):
                return None
            cursor.position = opener.end()
            return dialect, name
    return None


def _offered(head: str, tools: OfferedTools) -> str:
    """The tool that unmarked text begins to call. Data and tool definitions have names too."""
    if call := _BARE_PYTHON.match(head):
        return tools.find(call[1] or call[2])
    key = _TELLING_KEY.search(head)
    is_call = key[1] != "description" if key else len(head) < 200 and "}" not in head
    names = _NAME_FIELD.findall(head) if is_call and _BARE_JSON.match(head) else ()
    return next(filter(None, map(tools.find, names)), "")


def _fenced(text: str, tools: OfferedTools) -> CallBlock | None:
    """A reply that is nothing but one fence, with a call to an offered tool inside."""
    if not (fence := _FENCE.match(text)):
        return None
    inner = text[fence.end() :].removesuffix(fence[1]).strip()
    block = next(scan(inner, tools), None)
    if not block or block.start:
        return None
    if block.problem:
        return block if tools.find(block.name) and f"\n{fence[1]}" not in inner else None
    offered = block.calls and all(tools.find(name) for name, _ in block.calls)
    return block if offered and block.end == len(inner) else None


def _more_markup(text: str, start: int) -> bool:
    """Then the call may have ended at a tag inside one of its values, or others follow it."""
    return bool(_STRAY_TAG.search(text, start) or _CALL_OPENER.search(text, start))
