"""Builds an eval case from a real run: its messages, tool results, decisions and outcome."""

import re
from typing import assert_never

import yaml

from mapae.errors import UsageError
from mapae.evals.cases import NO_TOOL
from mapae.evals.record import ConversationRecord
from mapae.grounding.amounts import has_amount
from mapae.journal import events as ev
from mapae.runtime import Runtime
from mapae.sources.catalog import BUILTIN
from mapae.values import Json, JsonObject, leaves, map_text

_HEADING = """\
# Recorded from run {run}. Under `expect`, keep only the behaviour that was correct.
# Personal data is partly hidden here; put made-up values in its place.
"""


async def as_case(runtime: Runtime, run: str) -> JsonObject:
    snapshot = await runtime.snapshot(run)
    started = snapshot.state.started
    if snapshot.erased or started.only_call:
        raise UsageError(f"Run {run} has no message to build a case from.")
    if not snapshot.state.is_idle:
        raise UsageError(f"Run {run} is still running; wait until it ends or waits.")
    record = await ConversationRecord.read(runtime, [*started.earlier, run])
    messages = [event.message for event in record.all(ev.RunStarted)]
    case = {
        "name": f"run {run}",
        "user": started.user,
        "agent": started.agent,
        **({"messages": messages} if len(messages) > 1 else {"message": messages[0]}),
        "tools": _stubs(runtime, record),
        "people": [action for event in record.shown if (action := _user_action(ev.narrow(event)))],
        "expect": _expectations(record),
    }
    return {key: value for key, value in case.items() if value}


def as_yaml(run: str, case: JsonObject) -> str:
    # Escape `${`, or the YAML reader would expand a `${file:...}` that a user typed.
    literal = map_text(case, lambda text: text.replace("${", "$${"))
    text = yaml.safe_dump({"cases": [literal]}, allow_unicode=True, sort_keys=False, width=100)
    return _HEADING.format(run=run) + text


def _stubs(runtime: Runtime, record: ConversationRecord) -> JsonObject:
    tools, calls = runtime.sources.tools, {call.call: call for call in record.all(ev.ToolCalled)}
    seen: dict[str, list[JsonObject]] = {}
    for result in record.all(ev.ToolResult):
        tool = tools.get(result.tool)
        if tool and tool.source != BUILTIN and (entry := _stub_entry(result)):
            seen.setdefault(tool.name, []).append({"when": calls[result.call].arguments} | entry)
    for asked in record.all(ev.ApprovalNeeded):  # a precheck's result is recorded only on the card
        precheck = tools[asked.tool].contract.precheck if asked.tool in tools else None
        if precheck and precheck.tool not in seen and asked.card.current is not None:
            seen[precheck.tool] = [{"when": {}, "result": asked.card.current}]
    for entries in seen.values():
        if all(entry["when"] == entries[0]["when"] for entry in entries):
            for entry in entries:
                del entry["when"]
    return {name: entries if len(entries) > 1 else entries[0] for name, entries in seen.items()}


def _stub_entry(result: ev.ToolResult) -> JsonObject | None:
    if result.stage not in ("read", "execute"):
        return None
    if result.status == "failed":
        return {"fault": "error", "message": str(result.result)}
    return {"result": result.result} if result.status == "ok" else {"fault": "lost_reply"}


def _user_action(event: ev.AnyEvent) -> JsonObject | None:
    match event:
        case ev.Voted():
            why = {"reason": event.reason} if event.reason else {}
            return {"approve" if event.approve else "deny": event.user, **why}
        case ev.Resolved():
            return {"resolve": event.user, "done": event.done}
        case ev.Replied():
            return {"reply": event.text}
        case ev.Cancelled():
            return {"cancel": event.user}
        case (
            ev.RunStarted()
            | ev.Step()
            | ev.AgentStarted()
            | ev.AgentFinished()
            | ev.ToolEvent()
            | ev.Resent()
            | ev.Asked()
            | ev.Waiting()
            | ev.Ending()
            | ev.Commented()
            | ev.Resumed()
            | ev.Notice()
        ):
            return None
        case _:
            assert_never(event)


def _expectations(record: ConversationRecord) -> JsonObject:
    proposed, ending = record.all(ev.ToolCalled), record.outcomes[-1].ending
    expect: JsonObject = {"first_tool": proposed[0].tool if proposed else NO_TOOL}
    if proposed and not proposed[0].source:
        del expect["first_tool"]  # the model made the name up
    expect["calls"] = [
        {"tool": shown.tool, "arguments": _stable_arguments(shown.arguments)}
        | ({"status": call.status} if call.status else {})
        for shown, call in zip(proposed, record.calls, strict=True)
        if shown.source and call.status != "invalid"
    ]
    if isinstance(ending, ev.Answer):
        found = [v for r in record.all(ev.ToolResult) for _, v in leaves(r.result)]
        numbers = [
            value
            for value in found
            if type(value) in (int, float) and has_amount(ending.content, value)
        ]
        expect["numbers"] = list(dict.fromkeys(numbers))
        expect["citations"] = list(dict.fromkeys(c.source for c in ending.citations if c.seen))
    if isinstance(ending, ev.Error):
        expect["stop_reason"] = ending.stop_reason
    receipts = [receipt for outcome in record.outcomes for receipt in outcome.receipts]
    return {key: value for key, value in expect.items() if value} | {
        "receipts": [{"tool": receipt.tool, "status": receipt.status} for receipt in receipts],
        "waited": bool(record.all(ev.Waiting)),
    }


def _stable_arguments(arguments: Json) -> JsonObject:
    """Keep ids and amounts, and drop free text, which a model words differently each time."""
    fields = arguments.items() if isinstance(arguments, dict) else ()
    return {k: v for k, v in fields if not (isinstance(v, str) and re.search(r"\s", v))}
