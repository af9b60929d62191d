"""Draft, review and revise. Every draft is reviewed, and an unreadable review is not a pass."""

from collections.abc import Sequence
from functools import partial

from mapae.agents.evidence import evidence
from mapae.agents.patterns.criteria import Check
from mapae.agents.prompts import prompt
from mapae.agents.run import Run
from mapae.agents.structured import record, structured
from mapae.gate.flow import Failed
from mapae.messages import user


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
    schema = record(
        **dict.fromkeys(criteria, record(why={"type": "string"}, met={"type": "boolean"}))
    )
    text = prompt("review", request=run.request, evidence=calls, draft=draft, criteria=criteria)
    try:
        model = run.config.model_for("reviewer")
        verdicts = await structured(run, f"review {number}, try", [user(text)], schema, model=model)
    except Failed:
        return [*faults, "The review could not be read."]
    unmet = [key for key in criteria if not verdicts[key]["met"]]
    return faults + [f"{criteria[key]} ({verdicts[key]['why']})" for key in unmet]
