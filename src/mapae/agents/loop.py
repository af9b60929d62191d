"""The tool loop that every pattern builds on, with guards against endless retries and repeats."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count, islice

from mapae.agents.context_window import ContextWindow
from mapae.agents.internal_tools import handoff_answer, handoff_rejections
from mapae.agents.run import Result, Run
from mapae.agents.screen_hints import first_screen_tool
from mapae.agents.steering import Steering
from mapae.agents.toolset import Toolset
from mapae.config.agents import Limits
from mapae.control_flow import Failed
from mapae.messages import Message, ToolCall, user
from mapae.tools import Tool
from mapae.values import Json, leaves

CUT_OFF = "\n\n[Incomplete: the reply reached the model's length limit.]"
MAX_STEERED_RETRIES = 5
"""After this many corrected turns in a row without a result, they count as ordinary failures."""


async def react(run: Run) -> str:
    """Call the model and run its tool calls, until it answers."""
    toolset = Toolset(run)
    await toolset.open()
    run, window, steering = toolset.run, ContextWindow(toolset), Steering(toolset)
    retries, loops = RetryTracker(run.context.limits, toolset), LoopDetector(run.tools)
    for turn in count(1):
        options = {"calls_as": f"calls {turn}", "force": retries.force, **steering.options()}
        alone = await steering.reply_without_tools(turn)
        reply = alone or await window.ask(f"ask {turn}", **options)
        if reply.calls:
            refuse = loops.rejections(reply.calls) | handoff_rejections(run, reply.calls)
            sent_back = await steering.refusals(turn)
            results = await run.call(f"calls {turn}", reply.calls, refuse={**sent_back, **refuse})
            if (answer := handoff_answer(run, results)) is not None:
                return answer
            messages, is_steered = await steering.after_calls(turn, reply, results)
            window.add_results(messages, results)
            loops.record(reply.calls, results)
            retries.after_calls(results, is_steered)
        elif not reply.content.strip():
            window.add(retries.after_blank())
        elif (retry := await steering.after_answer(turn, reply)) is not None:
            window.add(*retry)
        else:
            break
    return reply.content + (CUT_OFF if run.was_cut_off(reply) else "")


class RetryTracker:
    """Counts invalid replies and failed calls in a row, and fails the agent at the limits."""

    def __init__(self, limits: Limits, toolset: Toolset) -> None:
        self.force = first_screen_tool(toolset.run)
        """The tool that the next reply must call: a screen's first read, or the final retry."""
        self._limits = limits
        self._toolset = toolset
        self._repairs = 0
        self._errors = 0
        self._steered = 0

    def after_blank(self) -> Message:
        self._count_repair("It gave neither a call nor an answer.")
        return user("Your reply was empty. Call a tool, or answer in plain text.")

    def after_calls(self, results: Sequence[Result], is_steered: bool) -> None:
        self.force = ""
        is_fruitless = not any(result.status == "ok" for result in results)
        self._steered = self._steered + 1 if is_steered and is_fruitless else 0
        if 0 < self._steered <= MAX_STEERED_RETRIES:
            return
        if all(result.status == "invalid" for result in results):
            results = sorted(results, key=lambda result: result.stage == "batch")
            self._count_repair(f"Last, {results[0].tool}: {results[0].value}")
            tool = results[0].tool
            # A change is never forced: the model must stay free to give it up.
            is_read = tool in self._toolset.names and not self._toolset.run.tools[tool].changes
            if self._repairs == self._limits.repairs and is_read:
                self.force = tool
            return
        self._repairs = 0
        self._errors = 0 if any(result.status == "ok" for result in results) else self._errors + 1
        if self._errors >= self._limits.errors:
            message = f"No call succeeded in {self._errors} steps in a row. Last, {results[0].tool}"
            raise Failed("error_threshold", f"{message}: {results[0].message.content[:300]}")

    def _count_repair(self, problem: str) -> None:
        self._repairs += 1
        if self._repairs > self._limits.repairs:
            message = f"The model gave no valid call or answer in {self._repairs} tries."
            raise Failed("model_error", f"{message} {problem}")


MAX_IDENTICAL_CALLS = 2
MAX_FRUITLESS_SEARCHES = 2
MAX_COMPARED_VALUES = 2000
LONG_RESULT = 100
"""Two searches may share a short result, such as a stock of 0, without being the same."""

IDENTICAL = "You have made this exact call twice. Do not call it again: answer from its result."
FRUITLESS = "Rewording this brings nothing new. Answer from what you have, or say what is missing."


@dataclass(frozen=True)
class _Search:
    words: frozenset[str]
    identifiers: tuple[str, ...]
    """Numbers and ids. If these differ, the call asks for another page or record."""
    results: frozenset[str] = frozenset()
    fruitless: bool = False

    def rewords(self, other: "_Search") -> bool:
        if self.identifiers != other.identifiers or not self.words or not other.words:
            return False
        shared = [any(a in b or b in a for b in other.words) for a in self.words]
        narrows = all(shared) or sum(shared) >= len(other.words)
        return narrows or (any(shared) and sum(map(len, other.results)) >= LONG_RESULT)


class LoopDetector:
    """Detects a model that repeats a call, or rewords a search without finding anything new."""

    def __init__(self, tools: Mapping[str, Tool]) -> None:
        self._tools = tools
        self._call_counts: Counter[tuple[str, str]] = Counter()
        self._searches: dict[str, list[_Search]] = {}
        self._warned = False

    def rejections(self, calls: Sequence[ToolCall]) -> dict[str, str]:
        """Return, by call id, the feedback for each call that should not run."""
        refuse: dict[str, str] = {}
        batch: Counter[tuple[str, str]] = Counter()
        for call in filter(self._is_watched, calls):
            identity = _identity(call)
            if self._call_counts[identity] + batch[identity] >= MAX_IDENTICAL_CALLS:
                refuse[call.id] = IDENTICAL
            elif (
                sum(search.fruitless for search in self._similar_searches(call))
                >= MAX_FRUITLESS_SEARCHES
            ):
                refuse[call.id] = FRUITLESS
            batch[identity] += 1
        return refuse

    def record(self, calls: Sequence[ToolCall], results: Sequence[Result]) -> None:
        rejected = [result for result in results if result.stage == "loop"]
        if self._warned and len(rejected) == len(results):
            raise Failed("loop", f"The model kept repeating {rejected[0].tool}.")
        self._warned |= bool(rejected)
        for call, result in zip(calls, results, strict=False):
            if result.status == "ok" and result.stage == "execute":
                self._forget_reads()
            if self._is_watched(call) and result.status != "invalid":
                self._call_counts[_identity(call)] += 1
                if result.status == "ok" and result.stage == "read":
                    self._note_search(call, result.recorded)

    def _is_watched(self, call: ToolCall) -> bool:
        tool = self._tools.get(call.name)
        return tool is not None and tool.contract.same_if is not False

    def _forget_reads(self) -> None:
        """Reset the counts for reads, since a change may have altered their results."""
        self._call_counts = Counter(
            {k: n for k, n in self._call_counts.items() if self._tools[k[0]].changes}
        )
        self._searches = {}

    def _similar_searches(self, call: ToolCall) -> list[_Search]:
        search = _search(call)
        return [other for other in self._searches.get(call.name, ()) if search.rewords(other)]

    def _note_search(self, call: ToolCall, result: Json) -> None:
        if not (search := _search(call)).words:
            return
        similar = self._similar_searches(call)
        echoes = [value for _, value in leaves(call.arguments) if isinstance(value, str) and value]
        values = islice(leaves(result), MAX_COMPARED_VALUES)
        results = {str(value) for _, value in values if not isinstance(value, float)}
        for echo in echoes:
            results = {
                result_text.replace(echo, "") if len(result_text) < LONG_RESULT else result_text
                for result_text in results
            }
        fruitless = bool(similar) and not results.difference(*(other.results for other in similar))
        found = _Search(search.words, search.identifiers, frozenset(results), fruitless)
        self._searches.setdefault(call.name, []).append(found)


def _identity(call: ToolCall) -> tuple[str, str]:
    return call.name, json.dumps(call.arguments, sort_keys=True)


def _search(call: ToolCall) -> _Search:
    text = " ".join(str(value) for _, value in leaves(call.arguments))[:1000]
    tokens = re.findall(r"[\w\[\]-]+", text.lower())
    ids = [token for token in tokens if re.search(r"[\d\[]", token)]
    return _Search(frozenset(tokens).difference(ids), tuple(ids))
