"""An answer that fits a JSON Schema, retried like a tool call, in a pass without tools."""

import json
from collections.abc import Callable, Sequence

from mapae.agents.prompts import prompt
from mapae.agents.run import Run
from mapae.gate.entry import plain
from mapae.gate.flow import Failed
from mapae.gate.valid import problems
from mapae.messages import Message, user
from mapae.schemas import validator
from mapae.values import Json, JsonObject


async def structured(
    run: Run,
    name: str,
    messages: Sequence[Message],
    schema: JsonObject,
    *,
    model: str | None = None,
    check: Callable[[Json], list[str]] = lambda value: [],
    repairs: int | None = None,
    show_schema: bool = True,
    ask_for: JsonObject | None = None,
) -> Json:
    """`check` gives further faults of a value that fits the schema. Raises `Failed` in the end.

    Turn `show_schema` off where the system prompt has an example of the reply. The schema comes
    after the request, so a server's prefix cache never holds it. `ask_for` is a narrower schema
    for the server to constrain the reply to.
    """
    asking, checker = list(messages), validator(schema)
    if show_schema:
        asking.append(user(prompt("schema", schema=schema)))
    tries = 1 + (run.tree.budget.limits.repairs if repairs is None else repairs)
    for attempt in range(1, tries + 1):
        reply = await run.ask(f"{name} {attempt}", asking, schema=ask_for or schema, model=model)
        try:
            value = plain(json.loads(reply.content))
            faults = problems(value, schema, checker) or check(value)
        except (ValueError, RecursionError):
            faults = ["It is not valid JSON."]
        if not faults:
            return value
        asking += [reply] if reply.content.strip() and not reply.calls else []
        asking.append(
            user(f"That is wrong. {' '.join(faults)} Reply with the corrected JSON only.")
        )
    raise Failed(
        "model_error", f"The model gave no valid JSON in {tries} tries. {' '.join(faults)}"
    )


def record(**fields: JsonObject) -> JsonObject:
    """The schema of an object with exactly these fields."""
    return {
        "type": "object",
        "properties": fields,
        "required": list(fields),
        "additionalProperties": False,
    }
