"""Gets answers that fit a JSON Schema, for `output:` and for patterns."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel, ValidationError

from mapae.agents.internal_tools import evidence
from mapae.agents.patterns.subtasks import Subtask
from mapae.agents.prompts import prompt
from mapae.agents.run import Pattern, Run
from mapae.control_flow import Failed
from mapae.gate.checks.arguments import schema_errors, to_jsonable
from mapae.messages import Message, ToolSpec, system, user
from mapae.privacy.vault import BadPlaceholder, Vault, admit_placeholders
from mapae.schemas import first_errors, validator
from mapae.threads import offload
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
    """Ask a model for JSON that fits `schema`, retrying with feedback. Raises `Failed` at last.

    `check` returns further errors for a value that fits the schema. Turn `show_schema` off if the
    system prompt already has an example: the schema follows the request, so the prefix cache never
    holds it. `ask_for` is a narrower schema for the server to constrain the reply to.
    """
    messages_so_far, checker = list(messages), validator(schema)

    def read(text: str) -> tuple[Json, list[str]]:
        value = to_jsonable(json.loads(text))
        return value, schema_errors(value, schema, checker) or check(value)

    if show_schema:
        messages_so_far.append(user(prompt("schema", schema=schema)))
    tries = 1 + (run.context.limits.repairs if repairs is None else repairs)
    for attempt in range(1, tries + 1):
        reply = await run.ask(
            f"{name} {attempt}", messages_so_far, schema=ask_for or schema, model=model
        )
        try:
            value, errors = await offload(reply.content, read, reply.content)
        except (ValueError, RecursionError):
            errors = ["It is not valid JSON."]
        if not errors:
            return value
        messages_so_far += [reply] if reply.content.strip() and not reply.calls else []
        messages_so_far.append(
            user(f"That is wrong. {' '.join(errors)} Reply with the corrected JSON only.")
        )
    raise Failed(
        "model_error", f"The model gave no valid JSON in {tries} tries. {' '.join(errors)}"
    )


def object_schema(**fields: JsonObject) -> JsonObject:
    """Return the schema of an object with exactly these fields."""
    return {
        "type": "object",
        "properties": fields,
        "required": list(fields),
        "additionalProperties": False,
    }


@dataclass(frozen=True)
class OutputPattern:
    """The pattern of an agent that has `output:`. Its answer is JSON that fits `schema`."""

    pattern: Pattern
    schema: JsonObject
    model: type[BaseModel] | None

    async def __call__(self, run: Run) -> str:
        return await _with_output(self, run)

    def parse(self, vault: Vault, value: Json) -> Any:
        """Restore the personal data in an answer, and convert it to `model` if there is one."""
        wrapper = {"properties": {"it": self.schema}, "$defs": self.schema.get("$defs", {})}
        real = vault.restore({"it": value}, wrapper)["it"]
        return self.model.model_validate_json(json.dumps(real)) if self.model else real


async def _with_output(output: OutputPattern, run: Run) -> str:
    pattern, schema = output.pattern, output.schema
    draft = await pattern(replace(run, streams=False))
    found = user(prompt("conclude", steps=[Subtask("The answer", "done", draft, evidence(run))]))
    briefing = system(prompt("system", tools=[], instructions=run.config.instructions))

    def errors(value: Json) -> list[str]:
        try:
            output.parse(run.context.vault, value)
        except BadPlaceholder as error:
            return [str(error)]
        except ValidationError as error:
            return [f"{problem}." for problem in first_errors(error)]
        return []

    admitted = admit_placeholders(ToolSpec(name="", description="", parameters=schema)).parameters
    messages = [briefing, found, run.messages[-1]]
    return json.dumps(
        await structured(run, "output", messages, admitted, check=errors), ensure_ascii=False
    )
