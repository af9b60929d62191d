"""The `router` pattern: a model picks a specialist, or else the general agent answers."""

from mapae.agents.patterns.structured_output import object_schema, structured
from mapae.agents.prompts import prompt
from mapae.agents.run import Run
from mapae.control_flow import Failed
from mapae.journal.events import Recorded
from mapae.knowledge.memory import forgetting
from mapae.messages import system, user
from mapae.values import JsonObject

GENERAL = "general"


async def router(run: Run) -> str:
    route = await run.step("route", lambda: _route(run), kind="route")
    agent = route["agent"] or run.config.general or None
    return await run.agent(agent or GENERAL, agent=agent, final=True)


async def _route(run: Run) -> JsonObject:
    agents = {name: run.context.config.agents[name].description for name in run.config.agents}
    previous, request_before = _previous(run)
    choices = agents | {GENERAL: "Anything else."}
    fields: dict[str, JsonObject] = {
        "agent": {"enum": list(choices)},
        "confidence": {"type": "number"},
        "reason": {"type": "string"},
    }
    schema = object_schema(**fields) | {"required": ["agent", "confidence"]}
    if previous:
        schema["properties"] = {"same_subject": {"type": "boolean"}} | fields
    messages = [system(prompt("router", agents=choices, previous=previous))]
    messages += [user(f"The request before: {request_before}")] if previous else []
    messages.append(user(run.request))
    try:
        model = run.config.model_for("router")
        pick = {"reason": ""} | await structured(
            run, "choice", messages, schema, model=model, repairs=0, show_schema=False
        )
    except Failed as stop:
        return {"agent": "", "confidence": 0, "reason": str(stop)}
    if pick.pop("same_subject", False):
        return {**pick, "agent": previous}
    is_sure = pick["agent"] in agents and run.config.confidence <= pick["confidence"] <= 1
    return {**pick, "agent": pick["agent"] if is_sure else ""}


def _previous(run: Run) -> tuple[str, str]:
    """Return the specialist that answered the previous turn, and that turn's request."""
    for state in run.transcript.earlier[-1:]:
        for event in state.steps.get((run.path, "route"), ()):
            if isinstance(event, Recorded) and event.value["agent"] in run.config.agents:
                forgotten = forgetting.since(run.context.state.started, state.started)
                return event.value["agent"], forgetting.without(state.started.message, forgotten)
    return "", ""
