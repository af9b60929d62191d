"""Chat templates with the faults of real ones, and constraints, on the real llama-server."""

import json
from importlib.util import find_spec

import pytest
from jsonschema import Draft202012Validator
from support import needs
from support.untrained_model import write_model

from mapae.config import Config
from mapae.messages import Message, ToolCall, ToolSpec, system, user
from mapae.models.base import Request
from mapae.models.registry import ModelRegistry

TOOLS = "{{ tools | tojson if tools }}"
CALLS = (
    "{% for c in m.tool_calls or [] %}<tool_call>\n"
    '{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}\n'
    "</tool_call>{% endfor %}"
)
FIRST_CALL = CALLS.replace("m.tool_calls or []", "(m.tool_calls or [])[:1]")
ONE_CALL = "{{ raise_exception('One call') if (m.tool_calls or []) | length > 1 }}"
STRICT = (
    "{{ raise_exception('Id') if m.role == 'tool' and m.tool_call_id | length != 9 }}"
    "{{ raise_exception('Order') if m.role == 'user' and not loop.first"
    " and messages[loop.index0 - 1].role == 'tool' }}"
)


def template(tools, calls):
    turn = "[{{ m.role }}]{{ m.content }}" + calls + "[end]"
    opening = "{{ '[assistant]' if add_generation_prompt }}"
    return tools + "{% for m in messages %}" + turn + "{% endfor %}" + opening


def spec(name, required=None, **fields):
    required = list(fields) if required is None else required
    schema = {"type": "object", "properties": fields, "required": required}
    return ToolSpec(name=name, description="Finds it.", parameters=schema)


OFFERED = [spec("card", id={"type": "string"}), spec("add", sum={"type": "string"})]
MADE = tuple(ToolCall(id=f"call_{n}", name="card", arguments={"id": n}) for n in "AB")
HISTORY = [
    system("Help."),
    user("Find A and B."),
    Message(role="assistant", calls=MADE),
    *(Message(role="tool", content="none", call_id=call.id, tool="card") for call in MADE),
    user("Look again."),
]


@pytest.fixture
async def serve(tmp_path, monkeypatch):
    needs(find_spec("xllamacpp"), "needs the local extra")
    monkeypatch.setenv("MAPAE_THREADS", "1")
    model = {"local": str(tmp_path / "m.gguf"), "temperature": 0, "max_tokens": 200, "retries": 0}
    pool = ModelRegistry(Config(models={"default": model}))

    def serve(text):
        write_model(model["local"], text)
        return pool.get("default")

    yield serve
    await pool.aclose()


@pytest.mark.parametrize(
    ("tools", "calls", "style", "rewrites"),
    [
        (TOOLS, CALLS, "native", ()),
        ("", "", "prompted", ("calls_as_text",)),
        (TOOLS, "", "native", ("calls_as_text",)),
        (TOOLS, FIRST_CALL, "native", ("one_call_per_turn",)),
        (TOOLS, ONE_CALL + CALLS, "native", ("one_call_per_turn",)),
        (TOOLS, STRICT + CALLS, "native", ("short_ids", "reply_after_results")),
    ],
    ids=["sound", "no tools", "no calls", "drops a call", "one call", "strict"],
)
async def test_the_history_suits_the_template_and_choices_leave_it_alone(
    serve, tools, calls, style, rewrites
):
    model = serve(template(tools, calls))
    assert (await model.prepare()).constrains
    free = await model.complete(Request(HISTORY, OFFERED), print)
    assert (free.style, free.rewrites) == (style, rewrites)
    choices = [spec("card", id={"enum": ['김"\\1', "김z"]})]
    reply = await model.complete(Request(HISTORY, OFFERED, choices=choices), print)
    assert [(c.name, c.arguments) for c in reply.message.calls] == [("card", {"id": '김"\\1'})]
    assert reply.usage.input_tokens == free.usage.input_tokens == reply.usage.cached_tokens + 1


async def test_a_side_request_does_not_cost_a_conversation_its_prefix(serve):
    model, shared = serve(template("", "")), system("The template's own opening. " * 4)
    conversation = Request([shared, user("A long request. " * 20)])
    first = await model.complete(conversation, print)
    await model.complete(Request([shared, user("Right?")]), print)
    again = await model.complete(conversation, print)
    assert again.usage.cached_tokens == first.usage.input_tokens - 1


async def test_a_reply_fits_its_schema_with_no_token_to_spare(serve):
    model = serve(template(TOOLS, ""))
    text = {"type": "string"}
    for choice in [
        spec("add", sum=text | {"pattern": r"^\(?(12|3\.5)( ?[-+*/] ?(?:12|3\.5))+\)?$"}),
        spec("add", sum=text | {"pattern": r'^[A-C\]]{2}-\d+"[^1]\\$'}),
        spec("add", ["b"], a=text, b={"type": "integer"}, c={"type": ["number", "null"]}),
        spec("add", [], a=text),
        spec("add", a={"type": "array", "items": text}, b=spec("", c={"enum": [1, 2]}).parameters),
    ]:
        reply = await model.complete(Request([user("?")], OFFERED, choices=[choice] * 2), print)
        [call] = reply.message.calls
        assert not call.problem and Draft202012Validator(choice.parameters).is_valid(call.arguments)
        written = json.dumps({"name": "add", "arguments": call.arguments}, ensure_ascii=False)
        assert reply.usage.output_tokens == len(written.encode()) + 5  # tags, line ends, stop

    bounded = spec("add", n={"type": "integer", "minimum": 20, "maximum": 21})
    reply = await model.complete(Request([user("?")], [bounded], force="add"), print)
    assert reply.message.calls[0].arguments == {"n": 21}
    schema = spec("", n={"enum": [1, 7]}).parameters
    reply = await model.complete(Request([user("?")], schema=schema), print)
    assert (reply.message.content, reply.usage.output_tokens) == ('{"n": 1}', 9)
