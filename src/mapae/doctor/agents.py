"""Checks each agent's tools and the size of its prompt."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, islice

from mapae.agents.prompts import prompt
from mapae.agents.toolset import MAX_OFFERED, SELECTION_THRESHOLD
from mapae.config import Config
from mapae.doctor import Diagnostic
from mapae.knowledge.search.tokenizer import terms
from mapae.models.providers.base import estimate_tokens
from mapae.sources.catalog import BUILTIN
from mapae.tools import Tool

_MAX_OVERLAP = 0.75
"""Two descriptions are reported if they share at least this fraction of their words."""
_MAX_PAIRS = 20
_GENERIC_WORDS = set(
    terms(
        "a an the this of for to and or tool function helper utility api do does get gets handle "
        "process run call data info information stuff thing various misc 도구 함수 처리 정보 데이터"
    )
)


def check_tools(
    tools: Sequence[Tool], agent_tools: Mapping[str, Sequence[Tool]]
) -> Iterator[Diagnostic]:
    """Report tools without a risk level, and descriptions that are vague or overlap."""
    for tool in tools:
        if tool.contract.risk is None:
            text = "Nobody has classified it, so the requester must confirm every call."
            fix = f"Set tools.{tool.name}.risk to read, write, sensitive or critical."
            yield Diagnostic("tool", tool.name, "warning", text, fix)
        if tool.source != BUILTIN and len(_specific_words(tool) - set(terms(tool.name))) < 2:
            text = f"Its description is vague: “{tool.description}” says little beyond its name."
            fix = "Say what it returns and when to use it."
            yield Diagnostic("tool", tool.name, "warning", text, fix)
    pairs = dict.fromkeys(
        pair for listed in agent_tools.values() for pair in _overlapping_pairs(listed)
    )
    for first, second in islice(pairs, _MAX_PAIRS):
        text = f"Its description overlaps with that of {second}, which one agent also has."
        yield Diagnostic(
            "tool", first, "warning", text, "Say in each when to use it, not the other."
        )
    if len(pairs) > _MAX_PAIRS:
        text = f"{len(pairs) - _MAX_PAIRS:,} more pairs of descriptions overlap."
        yield Diagnostic("tool", "others", "warning", text)


def _specific_words(tool: Tool) -> set[str]:
    return set(terms(tool.description)) - _GENERIC_WORDS


def _overlapping_pairs(tools: Sequence[Tool]) -> Iterator[tuple[str, str]]:
    described = [(tool.name, words) for tool in tools if (words := _specific_words(tool))]
    for (first, first_words), (second, second_words) in combinations(described, 2):
        shared = len(first_words & second_words)
        if shared >= _MAX_OVERLAP * (len(first_words) + len(second_words) - shared):
            yield first, second


def check_prompt_size(
    config: Config, name: str, tools: Sequence[Tool], context_sizes: Mapping[str, int]
) -> Diagnostic:
    """Estimate how much of the context the system prompt and the tools fill."""
    agent = config.agent_configs()[name]
    sizes = sorted((_tokens(tool.spec.model_dump_json()) for tool in tools), reverse=True)
    counted = f"{len(tools)} tools"
    if len(tools) > SELECTION_THRESHOLD:
        sizes, counted = sizes[:MAX_OFFERED], f"the largest {MAX_OFFERED} of its {counted}"
    system = _tokens(
        prompt("system", tools=[t.name for t in tools], instructions=agent.instructions)
    )
    total, context = system + sum(sizes), context_sizes.get(agent.model)
    parts = f"{system:,} of instructions, {sum(sizes):,} for {counted}"
    text = f"About {total:,} tokens of prompt: {parts}."
    if not context:
        return Diagnostic("agent", name, "info", text)
    text += f" That is {total / context:.0%} of the context of {agent.model}."
    if 2 * total <= context:
        return Diagnostic("agent", name, "ok", text)
    fix = "Give the agent fewer tools or shorter instructions, or the model a larger context."
    return Diagnostic("agent", name, "failed" if total >= context else "warning", text, fix)


def _tokens(text: str) -> int:
    return estimate_tokens(len(text.encode()))
