"""Any valid call comes back the same from every dialect, and nothing else ever runs."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mapae.messages import ToolSpec
from mapae.models.base import Request
from mapae.models.parsing import json_repair
from mapae.models.parsing.reply import parse_reply
from mapae.models.parsing.streaming import TextStreamFilter
from mapae.models.providers.base import StreamAccumulator
from mapae.values import to_text

FIELDS = {
    "text": {"type": "string"},
    "count": {"anyOf": [{"type": "integer"}, {"type": "string", "pattern": r"^\[[A-Z]"}]},
    "rate": {"type": "number"},
    "urgent": {"type": "boolean"},
    "limit": {"type": ["integer", "null"], "default": 10},
    "tags": {"type": "array", "items": {"type": "string"}},
    "where": {"$ref": "#/$defs/Where"},
}
WHERE = {
    "anyOf": [{"type": "object", "properties": {"year": {"type": "integer"}}}, {"type": "null"}]
}
SCHEMA = {"type": "object", "properties": FIELDS, "$defs": {"Where": WHERE}}
REQUEST = Request(
    [], [ToolSpec(name=n, description="", parameters=SCHEMA) for n in ("note", "a.b")]
)


def read(*pieces, arguments=None, reasoning="", cut_off=False):
    """The message, and the text that a follower saw."""
    shown, draft = [], StreamAccumulator(cut_off=cut_off)
    live = TextStreamFilter(shown.append, REQUEST, in_thinking=False)
    draft.on_text = live.start(draft)
    draft.add(draft.reasoning, reasoning)
    for piece in pieces:
        draft.add(draft.text, piece)
    if arguments is not None:
        draft.add(draft.open_call(0, "id", "note").arguments, arguments)
    message, _ = parse_reply(draft, REQUEST)
    live.finish(message.content)
    return message, "".join(shown)


def runs(message):
    return [(call.name, call.arguments) for call in message.calls if not call.problem]


def js(value):
    return json.dumps(value, ensure_ascii=False)


def whole(calls, key="arguments"):
    return [js({"name": name, key: arguments}) for name, arguments in calls]


def listed(calls):
    return f"[{', '.join(whole(calls))}]"


def python(calls):
    written = (f"{n}({', '.join(f'{k}={v!r}' for k, v in a.items())})" for n, a in calls)
    return f"[{', '.join(written)}]"


def each(form, arguments=js, before="", after="", between=""):
    return lambda calls: before + between.join(form % (n, arguments(a)) for n, a in calls) + after


def tags(form):
    return lambda arguments: "".join(form % (k, to_text(v)) for k, v in arguments.items())


def dsml(arguments):
    form = '<｜DSML｜parameter name="%s" string="%s">%s</｜DSML｜parameter>\n'
    return "".join(form % (k, js(isinstance(v, str)), to_text(v)) for k, v in arguments.items())


def gemma(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{k}:{gemma(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(gemma, value))}]"
    return f'<|"|>{value}<|"|>' if isinstance(value, str) else js(value)


DEEPSEEK = {"before": "<｜tool▁calls▁begin｜>", "after": "<｜tool▁calls▁end｜>"}
MARKED = {
    "hermes": lambda calls: "\n".join(f"<tool_call>\n{c}\n</tool_call>" for c in whole(calls)),
    "hermes, left open": lambda calls: "\n".join(f"<tool_call>{c}" for c in whole(calls)),
    "hermes list": lambda calls: f"<tool_call>{listed(calls)}</tool_call>",
    "qwen xml": each(
        "<tool_call>\n<function=%s>\n%s</function>\n</tool_call>\n",
        tags("<parameter=%s>\n%s\n</parameter>\n"),
    ),
    "mistral": lambda calls: f"[TOOL_CALLS] {listed(calls)}",
    "mistral args": each("[TOOL_CALLS]%s[ARGS]%s"),
    "llama": lambda calls: "<|python_tag|>" + "; ".join(whole(calls, "parameters")) + "<|eom_id|>",
    "llama function": each("<function=%s>%s</function>"),
    "pythonic": lambda calls: f"<|tool_call_start|>{python(calls)}<|tool_call_end|>",
    "harmony": each(
        "<|start|>assistant<|channel|>commentary to=functions.%s "
        "<|constrain|>json<|message|>%s<|call|>"
    ),
    "harmony, role first": each(
        "<|start|>assistant to=functions.%s<|channel|>commentary json<|message|>%s<|call|>"
    ),
    "deepseek v3": each(
        "<｜tool▁call▁begin｜>function<｜tool▁sep｜>%s\n```json\n%s\n```<｜tool▁call▁end｜>",
        **DEEPSEEK,
    ),
    "deepseek v3.1": each("<｜tool▁call▁begin｜>%s<｜tool▁sep｜>%s<｜tool▁call▁end｜>", **DEEPSEEK),
    "dsml": each(
        '<｜DSML｜invoke name="%s">\n%s</｜DSML｜invoke>\n',
        dsml,
        "<｜DSML｜function_calls>\n",
        "</｜DSML｜function_calls>",
    ),
    "kimi": each(
        "<|tool_call_begin|>functions.%s:0<|tool_call_argument_begin|>%s<|tool_call_end|>",
        before="<|tool_calls_section_begin|>",
        after="<|tool_calls_section_end|>",
    ),
    "glm": each(
        "<tool_call>%s%s</tool_call>", tags("<arg_key>%s</arg_key><arg_value>%s</arg_value>")
    ),
    "hyperclova": lambda calls: f" -> tool/function_call\n{listed(calls)}",
    "gemma": each("<|tool_call>call:%s%s<tool_call|>", gemma),
}
BARE = {
    "json": lambda calls: "\n".join(whole(calls, "parameters")),
    "json list": listed,
    "indented": lambda calls: json.dumps(json.loads(listed(calls)), indent=4),
    "python": python,
    "fenced json": lambda calls: f"```json\n{listed(calls)}\n```",
    "fenced hermes": lambda calls: f"```\n{MARKED['hermes'](calls)}\n```",
}

TRAPS = [
    "</tool_call>",
    "</parameter>",
    "</function>",
    "</arg_value>",
    "```",
    "\n```\n",
    "</think>",
]
TRAPS += [
    "<think>",
    "<tool_call>",
    "[TOOL_CALLS]",
    "\n",
    "005930",
    "null",
    '"',
    "'",
    "\\",
    "}",
    "😀",
]
# Text between tags has no escapes, so two closing tags in a row are the markup's own.
texts = st.lists(st.sampled_from(TRAPS) | st.text(max_size=4), max_size=4).map("가".join)
arguments = st.fixed_dictionaries(
    {},
    optional={
        "text": texts,
        "count": st.integers(),
        "rate": st.floats(allow_nan=False, allow_infinity=False),
        "urgent": st.booleans(),
        "tags": st.lists(texts, max_size=2),
        "where": st.fixed_dictionaries({"year": st.integers()}),
    },
)
calls = st.lists(st.tuples(st.sampled_from(["note", "a.b"]), arguments), min_size=1, max_size=3)
EXAMPLES = 50


@settings(max_examples=EXAMPLES)
@given(
    calls, st.sampled_from(["", "찾아볼게요.\n", "<think>\nHm.\n</think>\n"]), st.integers(1, 40)
)
def test_any_call_in_any_dialect_split_anywhere_comes_back_the_same(calls, lead, size):
    said = lead.strip() * ("think" not in lead)
    for dialect, write in (MARKED | ({} if said else BARE)).items():
        text = lead + write(calls)
        message, shown = read(*(text[at : at + size] for at in range(0, len(text), size)))
        assert (runs(message), message.content, shown) == (calls, said, said), dialect
    message, _ = read(arguments=js(calls[0][1]))
    assert runs(message) == [("note", calls[0][1])]


@settings(max_examples=EXAMPLES // 10)
@given(calls)
def test_no_prefix_runs_with_changed_values(calls):
    calls = [*calls[:1], ("note", {"text": "a</tool_call>b", "count": 120})]
    for dialect, write in (MARKED | BARE).items():
        text = write(calls)
        for end in range(len(text)):
            ran = runs(read(text[:end])[0])
            assert ran == calls[: len(ran)], (dialect, text[:end])
    text = js(calls[0][1])
    for end in range(len(text)):
        assert not runs(read(arguments=text[:end], cut_off=not end)[0])


CALL = [("note", {"text": "x"})]
HERMES = MARKED["hermes"](CALL)


@pytest.mark.parametrize("dialect", [*MARKED, "json", "python"])
def test_a_quoted_or_considered_call_never_runs(dialect):
    call = (MARKED | BARE)[dialect](CALL).strip()
    for text in (
        f"Like this:\n```\n{call}\n```",
        f"Like this:\n~~~\n{call}\n~~~\nSee?",
        f"I will not send {call} until you agree.",
        f"Write `{' '.join(call.replace('`', '').split())}` there.",
    ):
        message, shown = read(*text)
        assert (message.calls, message.content, shown) == ((), text, text)
    for text in (f"For example:\n{call}\nNothing was sent.", f"I will not send {call}"):
        assert not runs(read(text)[0])
    for thought in (f"{call}\nNo.", call):
        for message, _ in (
            read(f"<think>{thought}</think>Done."),
            read(f"{thought}\n</think>\nDone."),
            read("Done.", reasoning=thought),
        ):
            assert (message.calls, message.content) == ((), "Done.")
    assert not runs(read(reasoning=f"{call}\nNo.")[0])
    assert not runs(read(reasoning=call, cut_off=True)[0])


@pytest.mark.parametrize("dialect", MARKED)
def test_a_call_that_ends_the_reasoning_runs(dialect):
    call = MARKED[dialect](CALL)
    for text in (
        f"<think>Look.\n{call}\n</think>",
        f"<think>Look.\n{call}",
        f"Look.\n{call}</think>",
    ):
        assert runs(read(text)[0]) == CALL


@pytest.mark.parametrize(
    "text",
    [
        "Qwen wraps reasoning in <think> and </think> tags.",
        "It ends at `</think>`, or at </think> alone.",
        "Log:\n```\n<think>\nx\n</think>\n```",
        "<tool_call> is the tag, and </tool_call> ends it.",
        "[TOOL_CALLS] is Mistral's marker.",
        "The end is marked by </tool_call>",
        '{"name": "note", "price": 3}',
        '{"name": "note"}',
        '{"name": "note", "description": "Writes", "parameters": {"type": "object"}}',
        '```json\n{"name": "other", "arguments": {}}\n```',
        "[1] a < b\n[2] {x}\nnote(s) follow",
        "note() takes a text.",
        "note(메모)는 기록을 남깁니다.",
        '{"name": "note", "id": 3}',
    ],
)
def test_an_answer_that_only_looks_like_markup_is_whole(text):
    message, shown = read(*text)
    assert (message.calls, message.content, shown) == ((), text, text)


@pytest.mark.parametrize(
    ("text", "content"),
    [
        (
            "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>final<|message|>Hi<|return|>",
            "Hi",
        ),
        ("<think>\nThe `</think>` tag?\n</think>\n\nHi", "Hi"),
        ("<think></think><think>Hm</think>Hi<|im_end|>", "Hi"),
        ("<think>Hm</think>\n</think>\n\nHi", "Hi"),
        ("Hi\n<think>\nHm\n</think>\nthere", "Hi\nthere"),
        ("[THINK]Hm[/THINK]Hi", "Hi"),
        ("<think>Cut off in mid", ""),
        ("Hi\n</tool_call>", "Hi"),
        ("Hi \ud83d\ude00 \ud83d!", "Hi 😀 �!"),
    ],
    ids=range(9),
)
def test_markers_stay_out_of_the_answer(text, content):
    message, shown = read(*text)
    assert (message.calls, message.content, shown) == ((), content, content)


@pytest.mark.parametrize("rest", [" <tool_call>", "\n<tool_call>\n", "<tool_call></tool_call>"])
def test_an_empty_tag_after_a_whole_call_is_ignored(rest):
    message, shown = read('{"name": "note", "arguments": {"text": "x"}}', rest)
    assert [(call.arguments, call.problem) for call in message.calls] == [({"text": "x"}, "")]
    assert message.content == shown == ""


@pytest.mark.parametrize(
    "text",
    [
        "<tool_call>",
        "<tool_call>\nnot json\n</tool_call>",
        '<tool_call>{"name": "note", "text": "x"}</tool_call>',
        '<tool_call>{"name": "note", "arguments": null}</tool_call>',
        f'{HERMES}\n<tool_call>{{"name": "note", "arguments": {{"te',
        f"{HERMES}\nAnd then\n{HERMES}",
        "<function=note>\n<parameter=text>\nx\n<parameter=count>\n1\n</parameter>\n</function>",
        "<function=note>\n<parameter=text>\nx\n</parameter>\n",
        "<function=note><parameter=text>a</parameter></function>\nb</parameter></function>",
        "<function=note><parameter=text>a</parameter> b</function>",
        '[note("x")]',
        '[note(text=open("f").read())]',
        '{"name": "note", "arguments": {"text": "cut',
        '```json\n{"name": "note", "arguments": {"text": "cut',
        '```json\n{"name": "note", "arguments": {"text": oops}}\n```',
        HERMES * 129,
    ],
    ids=lambda text: text[:60],
)
def test_a_broken_call_goes_back_and_is_never_the_answer(text):
    message, shown = read(text)
    assert [bool(call.problem) for call in message.calls] == [True]
    assert message.content == shown == ""


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (
            "{text: 'it\\'s', urgent: True, /* why */ count: 1,}}",
            {"text": "it's", "urgent": True, "count": 1},
        ),
        ('{}{"text": "a"}', {"text": "a"}),
        ("{“text”: “a”}", {"text": "a"}),
        ('{"text": 005930}', {"text": "005930"}),
        ('{"text": 7203, "count": 3.0}', {"text": "7203", "count": 3}),
        ('{"text": "\\d+\\.\\d"}', {"text": "\\d+\\.\\d"}),
        ('{"rate": "0.1", "count": "-2"}', {"rate": 0.1, "count": -2}),
        ('{"count": "9007199254740993"}', {"count": 9007199254740993}),
        ('{"where": "{\\"year\\": \\"2020\\"}"}', {"where": {"year": 2020}}),
        ('{"where": {"year": null}, "tags": null, "count": "null"}', {"where": {}}),
        ('{"text": "a", "text": "a"} {"text": "a"}', {"text": "a"}),
    ],
)
def test_repair_that_loses_nothing(written, meant):
    assert js(runs(read(arguments=written)[0])) == js([("note", meant)])


def test_the_last_parameter_may_be_closed_by_its_function_alone():
    one = "<tool_call>\n<function=note>\n<parameter=text>\n%s\n</function>\n</tool_call>\n"
    assert runs(read(one % "a", one % "b")[0]) == [("note", {"text": text}) for text in "ab"]


@pytest.mark.parametrize(
    "arguments",
    [
        *({"count": v} for v in ("007", "1,000", "1.000", "3.5", 3.5, "3 won", "", True, "１")),
        *({"urgent": v} for v in ("yes", 1, "1")),
        *({"text": v} for v in ("null", " 1 ", 1.10, True, ["a"])),
        {"rate": "0.12345678901234567891"},
        {"tags": "a, b"},
        {"admin": None},
        {"count": "[ACCOUNT_k7q]"},
        {"limit": None},
    ],
    ids=js,
)
def test_what_would_be_a_guess_is_left_for_the_gate(arguments):
    assert js(runs(read(arguments=js(arguments))[0])) == js([("note", arguments)])


@pytest.mark.parametrize(
    "written",
    [
        '{"count": 1, "count": 2}',
        '{"count": 1}, "text": "x"}',
        '{"count": 1,000}',
        '{"count": 2 * 3}',
        '{"rate": NaN}',
        '{"rate": 1e999}',
        '{"text": "say "hi" now"}',
        '{"text": "C:\\data\\new"}',
        '{"text": "\\ud83d"}',
        '{"tags": ' + "[" * 40 + "]" * 40 + "}",
    ],
)
def test_what_cannot_be_read_says_why(written):
    [call] = read(arguments=written)[0].calls
    assert call.problem and not call.arguments


@pytest.mark.parametrize("unit", ["[", '{"a":', "<tool_call>", "x <tool_call>{ ", "`", "\n{", "1,"])
def test_hostile_text_is_given_up_on(unit, monkeypatch):
    monkeypatch.setattr(json_repair, "MAX_STEPS", 1000)
    text = unit * (100_000 // len(unit))
    assert not runs(read(text)[0]) and not runs(read(arguments='{"tags": [' + text)[0])
