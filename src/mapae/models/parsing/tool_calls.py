"""Finds tool calls in a model's text, and tells real calls from quoted examples."""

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
_CANDIDATE = re.compile(
    rf"{_CODE}|(?P<thought></th(?:ink|ought)>)|(?P<marker>{_MARKER})|^[ \t]*+(?=[\[{{]|{NAME}\()",
    re.M,
)
_FENCE = re.compile(r"(`{3,}+)\w*+")
_NAME_FIELD = re.compile(rf"""["']?name["']?\s*:\s*["']({NAME})""")
_BARE_PYTHON = re.compile(rf"\[\s*+({NAME})\(|({NAME})\((?=\s*+(?:\w++\s*+=|\)))")
_BARE_JSON = re.compile(r"""[\[\s]*+\{\s*+["']?(?:name|arguments|parameters|type|id|function)\b""")
_DISTINGUISHING_KEY = re.compile(rf"""\b(description|{"|".join(ARGUMENT_KEYS)})["']?\s*+:""")
_CALL_OPENER = re.compile(
    r"<\|?tool_call|<[|｜]tool▁|<｜DSML｜|<function[=_]|\[TOOL_CALLS\]|<\|python_(?:tag|start)"
    r"|-> tool/|<start_function_call>|<\|(?:channel|start)\|>"
)
_PROSE_AFTER = re.compile(r"\S{1,60}+[ \t]++[^\W\d_]++[ \t,]")
_STRAY_TAG = re.compile(r"</(?:parameter|arg_value|｜DSML｜parameter)>")
_BETWEEN = re.compile(rf"(?:\s++|{CLOSER.pattern}|[\]}};,]++(?=\s*+(?:<|\Z)))*+")
_EMPTY_OPENER = re.compile(r"<tool_call>\s*+(?:</tool_call>\s*+)?\Z")
_COMMENT = re.compile(r"[ \t]*+//[^\n]{0,150}+\s*+")
_SENTENCE_ENDS = ".:!?…。："

AMBIGUOUS = "it stands amid other text. Send a call alone, or put an example in a code fence"


@dataclass
class CallBlock:
    """Consecutive calls in a text, or one call that could not be parsed."""

    start: int
    end: int = 0
    dialect: str = ""
    calls: RawCalls = field(default_factory=list)
    has_marker: bool = True
    problem: str = ""
    name: str = ""
    """The most likely tool of a call that could not be parsed."""


def find_calls(text: str, tools: OfferedTools) -> CallBlock | None:
    """Return the calls that the text makes. The text before them is addressed to the user."""
    if fenced := _fenced_call(text, tools):
        return fenced
    for block in scan(text, tools):
        if block.dialect == "thought":
            continue
        before = text[max(0, block.start - 200) : block.start].rpartition("\n")[2].strip()
        after = text[block.end : block.end + 200]
        if not block.start and _COMMENT.fullmatch(after):
            after = ""
        line_continues = bool(after.partition("\n")[0].strip())
        mid_sentence = bool(before) and before[-1] not in _SENTENCE_ENDS
        if block.problem:
            if mid_sentence and block.end < len(text):
                continue
        elif (mid_sentence and after) or (line_continues and (before or not block.has_marker)):
            continue
        elif (
            mid_sentence
            or line_continues
            or (after and block.start)
            or (not block.has_marker and (after or block.start))
            or (after and _has_more_markup(text, block.end))
        ):
            block.problem, block.name = AMBIGUOUS, block.calls[0][0]
        return block
    return None


def find_trailing_calls(text: str, tools: OfferedTools) -> CallBlock | None:
    """Return the complete calls at the very end of the text, if there are any."""
    for block in scan(text, tools):
        if block.end == len(text) and block.calls and not block.problem:
            before = text[: block.start].rpartition("\n")[2].strip()
            if not block.start or (
                block.has_marker and (not before or before[-1] in _SENTENCE_ENDS)
            ):
                return block
    return None


def scan(text: str, tools: OfferedTools) -> Iterator[CallBlock]:
    """Yield each block of calls, and each end of thinking, outside code and outside a call."""
    scanner = TextScanner(text)
    try:
        while candidate := _CANDIDATE.search(text, scanner.position):
            scanner.count_steps(5)
            scanner.position = start = candidate.start() if candidate["marker"] else candidate.end()
            if fence := candidate["fence"]:
                closer = re.compile(
                    rf"^[ \t]*+{fence[0]}{{{min(len(fence), 99)},}}+|{fence[:99]}$", re.M
                )
                scanner.position = end.end() if (end := closer.search(text, start)) else len(text)
            elif candidate["thought"]:
                yield CallBlock(candidate.start(), candidate.end(), "thought")
            elif not candidate["code"]:
                if block := _read_block(scanner, tools):
                    yield block
                scanner.position = max(scanner.position, start + 1)
    except ParseLimitExceeded as error:
        if opener := _CALL_OPENER.search(text):
            yield CallBlock(opener.start(), len(text), problem=str(error))


def _read_block(scanner: TextScanner, tools: OfferedTools) -> CallBlock | None:
    text, block = scanner.text, CallBlock(scanner.position)
    try:
        while True:
            if block.calls and scanner.accept(_EMPTY_OPENER):
                end = len(text)
            block.end = scanner.position
            section = scanner.accept(SECTION)
            if not (opened := _match_dialect(scanner, tools)):
                unfinished = _CALL_OPENER.match(text, scanner.position) and not _PROSE_AFTER.match(
                    text, scanner.position
                )
                if section or unfinished:
                    raise scanner.expected("a tool's name and its arguments")
                break
            dialect, block.name = opened
            block.dialect = block.dialect or dialect.name
            block.has_marker = dialect.has_marker if not block.calls else block.has_marker
            block.calls += dialect.read(scanner, block.name)
            end = scanner.position
            scanner.skip(_BETWEEN)
    except ParseLimitExceeded as error:
        block.problem, scanner.position = str(error), len(text)
    except MalformedOutput as error:
        block.problem = str(error)
    if block.problem:
        guess = _NAME_FIELD.search(text, block.end, block.end + 400)
        block.name, block.end = block.name or (guess[1] if guess else ""), scanner.position
        return block
    if not block.calls or not (
        block.has_marker or all(tools.find(name) for name, _ in block.calls)
    ):
        return None
    if block.end < len(text):  # keep the line break, which shows that no sentence continues
        block.end = end + len(text[end : block.end].rstrip())
    return block


def _match_dialect(scanner: TextScanner, tools: OfferedTools) -> tuple[Dialect, str] | None:
    """Consume a call's opener, and return its dialect and the tool's name if it has one."""
    text, start = scanner.text, scanner.position
    scanner.count_steps(20)
    for dialect in DIALECTS:
        if opener := dialect.opener.match(text, start):
            name = opener[1] if dialect.opener.groups else ""
            if not dialect.has_marker and not (
                name := _unmarked_call_name(text[start : start + 2000], tools)
            ):
                return None
            scanner.position = opener.end()
            return dialect, name
    return None


def _unmarked_call_name(head: str, tools: OfferedTools) -> str:
    """Return the offered tool that unmarked text starts to call, or "".

    Data and tool definitions also have a `name` field, so the other keys decide.
    """
    if call := _BARE_PYTHON.match(head):
        return tools.find(call[1] or call[2])
    key = _DISTINGUISHING_KEY.search(head)
    is_call = key[1] != "description" if key else len(head) < 200 and "}" not in head
    names = _NAME_FIELD.findall(head) if is_call and _BARE_JSON.match(head) else ()
    return next(filter(None, map(tools.find, names)), "")


def _fenced_call(text: str, tools: OfferedTools) -> CallBlock | None:
    """Return the call if the whole reply is one code fence with a call to an offered tool."""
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


def _has_more_markup(text: str, start: int) -> bool:
    """Whether call markup follows. If so, the call may have been cut at a tag inside a value."""
    return bool(_STRAY_TAG.search(text, start) or _CALL_OPENER.search(text, start))
