"""Criteria that code checks: a schema, a CEL rule or a function."""

import inspect
import json
from collections.abc import Awaitable, Callable

from mapae.agents.patterns.imports import imported, schema_at
from mapae.config import Config
from mapae.config.agents import CodeCriterion
from mapae.config.places import Place
from mapae.gate.expressions import check_syntax, holds
from mapae.gate.valid import problems
from mapae.messages import JsonObject
from mapae.schemas import validator

Check = Callable[[str, list[JsonObject]], Awaitable[str]]
"""Given the draft and the evidence, it gives the fault or nothing."""


def load_check(config: Config, place: Place, criterion: CodeCriterion) -> Check:
    schema = criterion.json_schema and schema_at(config, (*place, "schema"), criterion.json_schema)
    function = criterion.function and imported(config, (*place, "function"), criterion.function)
    if criterion.rule:
        check_syntax(config, (*place, "rule"), criterion.rule)

    async def fault_of(draft: str, evidence: list[JsonObject]) -> str:
        if schema:
            try:
                return " ".join(problems(json.loads(draft), schema, validator(schema)))
            except ValueError:
                return "The answer must be JSON."
        if function:
            verdict = function(draft, evidence)
            verdict = await verdict if inspect.isawaitable(verdict) else verdict
            if verdict is None or verdict is True:
                return ""
            return str(verdict or f"{criterion.function} does not accept it.")
        passed = holds(criterion.rule, {"answer": draft, "evidence": evidence})
        return "" if passed else f"It must hold that {criterion.rule}."

    async def check(draft: str, evidence: list[JsonObject]) -> str:
        fault = await fault_of(draft, evidence)
        return fault and (criterion.otherwise or fault)

    return check
