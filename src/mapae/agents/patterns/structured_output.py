"""Gets answers that fit a JSON Schema, for `output:` and for patterns."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace

from pydantic import BaseModel, ValidationError

from mapae.agents.internal_tools import evidence
from mapae.agents.patterns.subtasks import Subtask
from mapae.agents.prompts import prompt
from mapae.agents.run import Run
from mapae.agents.tree import Pattern
from mapae.control_flow import Failed
from mapae.gate.checks.arguments import schema_errors, to_jsonable
from mapae.messages import Message, ToolSpec, system, user
from mapae.privacy.vault import BadPlaceholder, admit_placeholders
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
            value = to_jsonable(json.loads(reply.content))
            faults = schema_errors(value, schema, checker) or check(value)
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


def object_schema(**fields: JsonObject) -> JsonObject:
    """The schema of an object with exactly these fields."""
    return {
        "type": "object",
        "properties": fields,
        "required": list(fields),
        "additionalProperties": False,
    }


async def with_output(
    pattern: Pattern, schema: JsonObject, model: type[BaseModel] | None, run: Run
) -> str:
    draft = await pattern(replace(run, streams=False))
    found = user(prompt("conclude", steps=[Subtask("The answer", "done", draft, evidence(run))]))
    briefing = system(prompt("system", tools=[], instructions=run.config.instructions))

    def faults(value: Json) -> list[str]:
        try:
            real = run.tree.scope.vault.restore(
                {"it": value}, {"properties": {"it": schema}, "$defs": schema.get("$defs", {})}
            )
            if model:
                model.model_validate_json(json.dumps(real["it"]))
        except BadPlaceholder as error:
            return [str(error)]
        except ValidationError as error:
            return [f"{'.'.join(map(str, e['loc']))}: {e['msg']}." for e in error.errors()[:5]]
        return []

    admitted = admit_placeholders(ToolSpec(name="", description="", parameters=schema)).parameters
    messages = [briefing, found, run.messages[-1]]
    return json.dumps(
        await structured(run, "output", messages, admitted, check=faults), ensure_ascii=False
    )
