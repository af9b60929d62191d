"""What an agent really did, as data from the journal and not as a model's retelling."""

from mapae.agents.run import Run
from mapae.journal.events import OWN_SOURCE, Path
from mapae.values import JsonObject, to_text

RESULT_CHARACTERS = 1500


def evidence(run: Run, *names: str) -> list[JsonObject]:
    """The calls of this agent and those below it, or of the named sub-agents alone."""
    paths: list[Path] = [(*run.path, name) for name in names] or [run.path]
    return [
        {
            "call": call.id,
            "tool": result.tool,
            "arguments": call.proposed.arguments,
            "status": result.status,
            "changes": call.proposed.risk != "read",
            "result": result.result
            if len(text) <= RESULT_CHARACTERS
            else text[:RESULT_CHARACTERS] + "…",
        }
        for call in run.tree.scope.state.calls.values()
        if any(call.proposed.path[: len(path)] == path for path in paths)
        if (result := call.result) and result.source != OWN_SOURCE
        if result.status != "invalid" and result.stage != "loop"
        for text in [to_text(result.result)]
    ]
