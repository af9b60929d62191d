import gc
import weakref

import pytest

from mapae.messages import Message, ToolSpec, assistant, system, user
from mapae.models.portable_schema import BASIC_KEYWORDS, EXTENDED_KEYWORDS, portable_schema
from mapae.models.prompting import render_messages, render_tool
from mapae.testing import call
from mapae.values import to_text

TOKENS = [
    *("<|im_start|>", "</tool_response>", "<tool_call>", "<｜User｜>", "[INST]", "[|system|]"),
    *("<start_of_turn>", "<tool_call|>", "<|turn>", "</think>", "<function=refund>", "</s>"),
]


@pytest.mark.parametrize("style", [("native", ()), ("prompted", ["calls_as_text"])])
@pytest.mark.parametrize("token", TOKENS)
def test_template_tokens_in_anyones_text_are_harmless(token, style):
    text = f"a {token}b"
    tool = ToolSpec(name="t", description=text, parameters={"properties": {"x": {"enum": [text]}}})
    called = Message(role="assistant", calls=(call("t", x=text),))
    messages = [user(text), called, Message(role="tool", tool="t", content=text)]
    seen = to_text([m.model_dump() for m in render_messages(messages, [tool], *style)])
    seen += to_text(render_tool(tool, EXTENDED_KEYWORDS))
    assert text not in seen and f"{token[1:]}b" in seen


def test_ordinary_brackets_are_untouched():
    text = "a < b, <b>굵게</b>, [1], [PHONE_1], <PHONE_1>, x <| y, List<string>"
    assert render_messages([user(text)], [], "native") == [user(text)]


def test_calls_and_results_are_written_in_the_hermes_form():
    called = Message(role="assistant", content="Wait.", calls=(call("a", x="김"), call("b")))
    results = [Message(role="tool", tool=name, content=name) for name in "ab"]
    history = [system("Hi"), user("Monday."), user("Go"), called, *results, user("On")]
    seen = render_messages([*history, assistant("Done")], [], "native", ["calls_as_text"])
    assert [m.role for m in seen] == ["system", *["user", "assistant"] * 2]
    assert [m.content for m in seen[1:4]] == [
        "Monday.\n\nGo",
        'Wait.\n<tool_call>\n{"name": "a", "arguments": {"x": "김"}}\n</tool_call>\n'
        '<tool_call>\n{"name": "b", "arguments": {}}\n</tool_call>',
        "<tool_response>\na\n</tool_response>\n<tool_response>\nb\n</tool_response>\n\nOn",
    ]


def test_each_result_follows_its_own_call_where_a_turn_takes_one():
    calls = tuple(call(name).changed(id=name) for name in "ab")
    results = [Message(role="tool", call_id=name, content=name) for name in "ba"]
    history = [user("Go"), Message(role="assistant", content="Wait.", calls=calls), *results]
    seen = render_messages(history, [], "native", ["one_call_per_turn"])
    assert [(m.content, *(c.id for c in m.calls)) for m in seen[1:]] == [
        *(("Wait.", "a"), ("a",), ("", "b"), ("b",))
    ]


def test_work_is_reused_but_keeps_no_text_alive():
    messages = [user("secret")]
    [seen] = render_messages(messages, [], "native")
    assert render_messages(messages, [], "native")[0] is seen
    watch = weakref.ref(seen)
    del messages, seen
    gc.collect()
    assert watch() is None


def test_references_are_inlined_and_other_keywords_described():
    schema = {
        "$defs": {"Code": {"title": "Code", "type": "string", "pattern": "^[0-9]{6}$"}},
        "type": "object",
        "properties": {
            "title": {"allOf": [{"$ref": "#/$defs/Code"}], "description": "The stock"},
            "side": {"oneOf": [{"const": "buy"}, {"$ref": "https://example.invalid/x"}]},
            "n": {"type": "integer", "minimum": 1},
        },
    }
    assert portable_schema(schema, BASIC_KEYWORDS)["properties"] == {
        "title": {"type": "string", "description": "The stock (pattern: ^[0-9]{6}$)"},
        "side": {"anyOf": [{"enum": ["buy"]}, {}]},
        "n": {"type": "integer", "description": "(minimum: 1)"},
    }
    assert portable_schema(schema)["properties"]["n"]["minimum"] == 1


def test_recursive_and_exponential_references_stay_small():
    def node(target):
        return {"type": "object", "properties": {k: {"$ref": f"#/$defs/{target}"} for k in "abcd"}}

    assert portable_schema({"$defs": {"n": node("n")}, "$ref": "#/$defs/n"})["properties"]["a"] == {
        "type": "object"
    }
    bomb = {"$defs": {str(n): node(n + 1) for n in range(50)}, "$ref": "#/$defs/0"}
    assert len(to_text(portable_schema(bomb))) < 30_000
