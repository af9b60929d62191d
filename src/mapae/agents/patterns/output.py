"""`output:` turns any pattern's answer into JSON that fits a schema."""

import json
from dataclasses import replace

from pydantic import BaseModel, ValidationError

from mapae.agents.evidence import evidence
from mapae.agents.patterns.work import Work
from mapae.agents.prompts import prompt
from mapae.agents.run import Run
from mapae.agents.structured import structured
from mapae.agents.tree import Pattern
from mapae.messages import ToolSpec, system, user
from mapae.privacy.vault import BadPlaceholder, admit_placeholders
from mapae.values import Json, JsonObject


async def with_output(
    pattern: Pattern, schema: JsonObject, model: type[BaseModel] | None, run: Run
) -> str:
    draft = await pattern(replace(run, streams=False))
    found = user(prompt("conclude", steps=[Work("The answer", "done", draft, evidence(run))]))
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
