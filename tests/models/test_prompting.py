import gc
import weakref

import pytest

from mapae.messages import Message, ToolSpec, assistant, system, user
from mapae.models.prompting import as_seen, described
from mapae.models.schemas import BOUNDED, STRUCTURE, portable
from mapae.testing import call
from mapae.values import to_text

TOKENS = [
    *("<|im_start|>", "</tool_response>", "<tool_call>", "<｜User｜>", "[INST]", "[|system|]"),
    *("<start_of_turn>", "<tool_call|>", "<|turn>", "</think>", "<function=refund>", "</s>"),
]


@pytest.mark.parametrize("style", ["native", "prompted"])
@pytest.mark.parametrize("token", TOKENS)
def test_template_tokens_in_anyones_text_are_harmless(token, style):
    text = f"a {token}b"
    tool = ToolSpec(name="t", description=text, parameters={"properties": {"x": {"enum": [text]}}})
    called = Message(role="assistant", calls=(call("t", x=text),))
    messages = [user(text), called, Message(role="tool", tool="t", content=text)]
    seen = to_text([m.model_dump() for m in as_seen(messages, [tool], style)])
    seen += to_text(described(tool, BOUNDED))
    assert text not in seen and f"{token[1:]}b" in seen


def test_ordinary_brackets_are_untouched():
    text = "a < b, <b>굵게</b>, [1], [PHONE_1], <PHONE_1>, x <| y, List<string>"
    assert as_seen([user(text)], [], "native") == [user(text)]


def test_prompted_results_remind_the_model_of_the_request():
    called = Message(role="assistant", calls=(call("a"), call("b")))
    results = [Message(role="tool", tool=name, content="1") for name in "ab"]
    earlier = [system("Hi"), user("Old?"), assistant("Old.")]
    seen = as_seen(
        [*earlier, user("Today is Monday."), user("New?"), called, *results], [], "prompted"
    )
    assert [m.role for m in seen] == ["system", *["user", "assistant"] * 2, "user"]
    assert seen[3].content == "Today is Monday.\n\nNew?"
    assert seen[5].content.startswith("a returned: 1\n\nb returned: 1")
    assert "New?" in seen[5].content and "Monday" not in seen[5].content


def test_a_refused_call_is_not_said_to_have_run():
    called = Message(role="assistant", calls=(call("a"), call("b")))
    results = [Message(role="tool", tool=name, is_error=name == "a") for name in "ab"]
    told = as_seen([user("Go"), called, *results], [], "prompted")[-1].content
    assert "call a again" in told and "already run" not in told


def test_a_denied_call_is_not_invited_again():
    called = Message(role="assistant", calls=(call("a"),))
    denied = Message(role="tool", tool="a", is_error=True, content="denied: Over the limit.")
    told = as_seen([user("Go"), called, denied], [], "prompted")[-1].content
    assert "Over the limit." in told and "a was refused" in told and "again" not in told


def test_work_is_reused_but_keeps_no_text_alive():
    messages = [user("secret")]
    [seen] = as_seen(messages, [], "native")
    assert as_seen(messages, [], "native")[0] is seen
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
    assert portable(schema, STRUCTURE)["properties"] == {
        "title": {"type": "string", "description": "The stock (pattern: ^[0-9]{6}$)"},
        "side": {"anyOf": [{"enum": ["buy"]}, {}]},
        "n": {"type": "integer", "description": "(minimum: 1)"},
    }
    assert portable(schema)["properties"]["n"]["minimum"] == 1


def test_recursive_and_exponential_references_stay_small():
    def node(target):
        return {"type": "object", "properties": {k: {"$ref": f"#/$defs/{target}"} for k in "abcd"}}

    assert portable({"$defs": {"n": node("n")}, "$ref": "#/$defs/n"})["properties"]["a"] == {
        "type": "object"
    }
    bomb = {"$defs": {str(n): node(n + 1) for n in range(50)}, "$ref": "#/$defs/0"}
    assert len(to_text(portable(bomb))) < 30_000
