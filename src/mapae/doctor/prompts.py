"""How much of its model's context an agent fills before the user has said anything."""

from collections.abc import Mapping, Sequence

from mapae.agents.prompts import prompt
from mapae.agents.selection import ALL_UP_TO, MOST_OFFERED
from mapae.config import Config
from mapae.doctor.findings import Finding
from mapae.models.draft import estimate_tokens
from mapae.tools import Tool


def prompt_size(
    config: Config, name: str, tools: Sequence[Tool], contexts: Mapping[str, int]
) -> Finding:
    agent = config.agent_configs()[name]
    sizes = sorted((_tokens(tool.spec.model_dump_json()) for tool in tools), reverse=True)
    counted = f"{len(tools)} tools"
    if len(tools) > ALL_UP_TO:
        sizes, counted = sizes[:MOST_OFFERED], f"the largest {MOST_OFFERED} of its {counted}"
    system = _tokens(
        prompt("system", tools=[t.name for t in tools], instructions=agent.instructions)
    )
    total, context = system + sum(sizes), contexts.get(agent.model)
    parts = f"{system:,} of instructions, {sum(sizes):,} for {counted}"
    text = f"About {total:,} tokens of prompt: {parts}."
    if not context:
        return Finding("agent", name, "info", text)
    text += f" That is {total / context:.0%} of the context of {agent.model}."
    if 2 * total <= context:
        return Finding("agent", name, "ok", text)
    fix = "Give the agent fewer tools or shorter instructions, or the model a larger context."
    return Finding("agent", name, "failed" if total >= context else "warning", text, fix)


def _tokens(text: str) -> int:
    return estimate_tokens(len(text.encode()))
