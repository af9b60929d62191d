"""Learn what a chat template keeps of a conversation, by having the server render a sample."""

from collections.abc import Awaitable, Callable, Sequence
from itertools import combinations

from mapae.messages import Message, ToolCall, ToolSpec, assistant, system, user
from mapae.models.api import Server
from mapae.models.base import Rewrite
from mapae.models.prompting import as_seen

Render = Callable[[Sequence[Message], Sequence[ToolSpec]], Awaitable[str]]
"""The prompt for these messages and tools. Empty if the template raises, or the server cannot."""

_FIXES: tuple[Rewrite, ...] = ("one_call_per_turn", "short_ids", "reply_after_results")
_TOOL = ToolSpec(
    name="probe",
    description="DESCRIPTION",
    parameters={"type": "object", "properties": {"key": {"type": "string", "description": "Any"}}},
)


def _step(*numbers: int) -> list[Message]:
    calls = tuple(
        ToolCall(id=f"call_{number:012}", name=_TOOL.name, arguments={"key": f"CALL{number}"})
        for number in numbers
    )
    results = (
        Message(role="tool", content=f"RESULT{number}", call_id=call.id, tool=call.name)
        for number, call in zip(numbers, calls, strict=True)
    )
    return [Message(role="assistant", calls=calls), *results]


_REQUEST = [user("REQUEST")]
# Every shape that a run sends: two calls at once, and a user's turn after results and answers.
_SAMPLE = [
    system("You use tools."),
    *(*_REQUEST, *_step(1, 2), user("FEEDBACK"), assistant("Done.")),
    *(user("Go on."), *_step(3)),
]
_KEPT = ("DESCRIPTION", "CALL1", "CALL2", "CALL3", "RESULT1", "RESULT2", "RESULT3", "FEEDBACK")


async def learn_template(server: Server, render: Render) -> None:
    """Choose the fewest rewrites that lose nothing. If nothing renders, `server` stays as it is."""
    opening = await render(_REQUEST, [_TOOL])
    if _TOOL.description not in opening:
        if opening or await render(_REQUEST, []):
            server.style, server.rewrites = "prompted", ()
        return
    server.style = "native"
    for count in range(len(_FIXES) + 1):
        for rewrites in combinations(_FIXES, count):
            prompt = await render(as_seen(_SAMPLE, [_TOOL], "native", rewrites), [_TOOL])
            if all(word in prompt for word in _KEPT):
                server.rewrites = rewrites
                server.hermes = f'<tool_call>\n{{"name": "{_TOOL.name}"' in prompt
                return
    # A model that was trained on results as plain user turns calls less after a wrapped one.
    call, result = _step(1)
    shown = [await render([*_REQUEST, call, turn], [_TOOL]) for turn in (result, user("RESULT1"))]
    is_bare = "RESULT1" in shown[0] and shown[0] == shown[1]
    server.rewrites = ("calls_as_text", "bare_results") if is_bare else ("calls_as_text",)
