"""The `reflect` pattern: draft, review and revise. An unreadable review counts as a failure."""

import inspect
import json
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from mapae.agents.internal_tools import evidence
from mapae.agents.patterns.structured_output import object_schema, structured
from mapae.agents.patterns.user_code import import_reference, load_schema
from mapae.agents.prompts import prompt
from mapae.agents.run import Run
from mapae.config import Config
from mapae.config.agents import CodeCriterion
from mapae.config.yaml_reader import KeyPath
from mapae.control_flow import Failed
from mapae.gate.cel.evaluation import is_true
from mapae.gate.cel.validation import check_expression
from mapae.gate.checks.arguments import schema_errors
from mapae.messages import user
from mapae.schemas import validator
from mapae.values import JsonObject

Check = Callable[[str, list[JsonObject]], Awaitable[str]]
"""Takes the draft and the evidence, and returns the problem or ""."""


async def reflect(run: Run, checks: Sequence[Check] = ()) -> str:
    writer = run.config.model_for("writer")
    draft = await run.agent("draft", model=writer)
    # A revision can look things up again, and has no way to change anything.
    reads = [name for name, tool in run.tools.items() if not tool.changes]
    for number in range(1, run.config.revisions + 2):
        review = partial(_review, run, number, draft, checks)
        faults = await run.step(f"faults {number}", review, kind="review")
        if not faults:
            return draft
        if number <= run.config.revisions:
            notes = [prompt("revise", draft=draft, faults=faults, evidence=evidence(run))]
            draft = await run.agent(
                f"revision {number}",
                notes=notes,
                tools=reads,
                model=writer,
                handoffs=[],
                delegates=[],
            )
    return f"{draft}\n\nThis answer did not pass review: {' '.join(faults)}"


async def _review(run: Run, number: int, draft: str, checks: Sequence[Check]) -> list[str]:
    calls = evidence(run)
    faults = [fault for check in checks if (fault := await check(draft, calls))]
    stated = [criterion for criterion in run.config.criteria if isinstance(criterion, str)]
    if not stated:
        return faults
    criteria = {f"criterion_{n}": criterion for n, criterion in enumerate(stated, 1)}
    schema = object_schema(
        **dict.fromkeys(criteria, object_schema(why={"type": "string"}, met={"type": "boolean"}))
    )
    text = prompt("review", request=run.request, evidence=calls, draft=draft, criteria=criteria)
    try:
        model = run.config.model_for("reviewer")
        verdicts = await structured(run, f"review {number}, try", [user(text)], schema, model=model)
    except Failed:
        return [*faults, "The review could not be read."]
    unmet = [key for key in criteria if not verdicts[key]["met"]]
    return faults + [f"{criteria[key]} ({verdicts[key]['why']})" for key in unmet]


def load_check(config: Config, place: KeyPath, criterion: CodeCriterion) -> Check:
    """Build the check for a criterion that is a schema, a function or a CEL rule."""
    function: Callable[[str, list[JsonObject]], object]
    if criterion.json_schema:
        schema, _ = load_schema(config, (*place, "schema"), criterion.json_schema)
        function = partial(_by_schema, schema)
    elif criterion.function:
        function = import_reference(config, (*place, "function"), criterion.function)
        if not callable(function):
            raise config.error((*place, "function"), "this is not a function.")
    else:
        check_expression(config, (*place, "rule"), criterion.rule, ("answer", "evidence"))
        function = partial(_by_rule, criterion.rule)

    async def check(draft: str, calls: list[JsonObject]) -> str:
        verdict = function(draft, calls)
        verdict = await verdict if inspect.isawaitable(verdict) else verdict
        if verdict is None or verdict is True:
            return ""
        return criterion.otherwise or str(verdict or f"{criterion.function} does not accept it.")

    return check


def _by_schema(schema: JsonObject, draft: str, _: list[JsonObject]) -> str | None:
    try:
        return " ".join(schema_errors(json.loads(draft), schema, validator(schema))) or None
    except (ValueError, RecursionError):
        return "The answer must be JSON."


def _by_rule(rule: str, draft: str, calls: list[JsonObject]) -> str | None:
    passed = is_true(rule, {"answer": draft, "evidence": calls})
    return None if passed else f"It must hold that {rule}."
