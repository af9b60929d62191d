"""Prints a run for a terminal: its events, approval cards, plans and model exchanges."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import assert_never

from rich.cells import cell_len
from rich.live import Live
from rich.text import Text

from mapae.cli.output import Part, Printer, styled
from mapae.journal import events as e
from mapae.messages import Message
from mapae.runtime import Exchange, Pending
from mapae.server.rendering import causes, run_summary
from mapae.server.rendering.approval_card import card_rows
from mapae.server.rendering.i18n import Translations, pick_language
from mapae.server.rendering.plans import step_verdict
from mapae.values import JsonObject, literal, to_text

_MARKS = {
    "ok": ("✓", "green"),
    "invalid": ("✗", "yellow"),
    "denied": ("✗", "red"),
    "failed": ("✗", "red"),
    "unknown": ("?", "bold magenta"),
    "repeat": ("=", "yellow"),
    "sent_back": ("↩", "yellow"),
}
_NEXT_COMMANDS: dict[str, list[tuple[str, ...]]] = {
    "approval": [("approve", "CALL", "--user", "USER"), ("deny", "CALL", "--user", "USER")],
    "returned": [("reason", "CALL", "TEXT", "--user", "USER"), ("deny", "CALL", "--user", "USER")],
    "unknown": [
        ("resolve", "CALL", "--user", "USER", "--done"),
        ("resolve", "CALL", "--user", "USER", "--not-done"),
    ],
    "question": [("reply", "CALL", "TEXT", "--user", "USER")],
    "paused": [("unpause",)],
    "config": [],
}
_MAX_LIVE_CHARS = 300
_DRAFT_ROWS = 8


class EventPrinter(AbstractContextManager["EventPrinter"]):
    """Prints events as they arrive, as text or as JSON lines."""

    def __init__(
        self, out: Printer, format_command: Callable[..., str] | None = None, whole: bool = False
    ) -> None:
        """`format_command` formats hints for ending a wait. `whole` turns off truncation."""
        self.out = out
        self.format_command = format_command
        self.whole = whole
        self._translations = terminal_translations()
        self._requester = ""
        self._returned: set[str] = set()
        self._draft = ""
        self._live: Live | None = None

    def __exit__(self, *_: object) -> None:
        self._drop_draft()

    def print_event(self, event: e.Event | e.Delta) -> None:
        if self.out.as_json:
            self.out.record(event.to_json())
        elif isinstance(event, e.Delta) and event.withdrawn:
            self._drop_draft()
        elif isinstance(event, e.Delta):
            self._extend_draft(event.text)
        else:
            self._drop_draft()
            self._print_stored(e.narrow(event))
            if self.whole and isinstance(event, e.ToolEvent) and event.config:
                rule = f"{event.rule} of " if isinstance(event, e.ToolResult) and event.rule else ""
                self._print_note(event, f"decided by {rule}config {event.config}")

    def _print_stored(self, event: e.AnyEvent) -> None:
        match event:
            case e.RunStarted():
                self._requester = event.user
                config = f", config {event.config}" if self.whole and event.config else ""
                self.out.line(
                    (f"Run {event.run}, conversation {event.conversation}{config}", "dim")
                )
                self.out.line((event.message, "bold"), margin=(f"{event.user} › ", "bold cyan"))
            case e.ToolCalled():
                arguments = self._truncate(_format_arguments(event.arguments))
                self._print_row(event, ("→", "blue"), (event.tool, "bold"), f"({arguments})")
            case e.ToolResult():
                mark, style = _MARKS.get(event.state or event.status, _MARKS[event.status])
                label = run_summary.result_label(event, self._translations)
                status = f"{event.tool} {label}{' (late)' if event.late else ''}  "
                worded = run_summary.gate_text(event, self._translations)
                is_recorded = self._translations.is_english or not worded
                result = self._truncate(to_text(event.result) if is_recorded else worded)
                self._print_row(event, (mark, style), (status, style), (result, "dim"))
            case e.ApprovalNeeded():
                print_card(self.out, event)
                (self._returned.add if event.sent_back else self._returned.discard)(event.call)
            case e.Waiting():
                self._print_waiting(event)
            case e.Ending():
                self._print_ending(event)
            case e.Recorded() if steering := run_summary.steering_line(event, self._translations):
                self._print_row(
                    event, ("↩" if event.kind == "steering" else "·", "yellow"), steering
                )
                if feedback := event.value.get("feedback"):
                    label = self._translations.text("steering.feedback")
                    told = f"{label}: {self._truncate(feedback)}"
                    self._print_row(event, (" ", ""), (told, "dim"))
            case e.Recorded():
                self._print_note(event, _describe_recorded(event) if event.kind else "")
            case e.UserAction():
                absent = getattr(event, "on_behalf_of", "")
                who = f"{event.user} (account {event.account}){absent and f', for {absent},'}"
                self._print_note(event, f"{who} {_describe_action(event, self._requester)}")
            case e.Intent():
                sent = f", as {event.sent.text}" if event.sent else ""
                self._print_note(
                    event, f"{event.tool} is about to be sent, under the key {event.key}{sent}"
                )
            case e.Resent():
                self._print_note(event, f"{event.call} is sent again, under the same key")
            case e.Asked():
                self._print_note(event, f"Question {event.call}: {event.text}")
            case e.AgentStarted():
                task = event.task and f" on: {event.task}"
                self._print_note(event, f"agent {event.agent} starts{task}")
            case e.AgentFinished():
                ended = f"stopped ({event.stop_reason})" if event.stop_reason else "finished"
                self._print_note(event, f"agent {event.agent} {ended}: {event.content}")
            case e.Notice():
                self._print_note(event, _describe_notice(event))
            case e.SystemPromptRecorded() | e.ModelReplied():
                pass  # `mapae show --model` prints these
            case _:
                assert_never(event)

    def _print_note(self, event: e.Event, text: str) -> None:
        if text:
            self._print_row(event, ("·", "dim"), self._truncate(text))

    def _print_row(self, event: e.Event, mark: tuple[str, str], *parts: Part) -> None:
        margin = f"  {'  ' * len(event.path)}{mark[0]} "
        # Parallel branches interleave, so each line names its branch.
        branch = (f"{'/'.join(event.path)}: " if event.path else "", "magenta")
        self.out.line(branch, *parts, margin=(margin, mark[1]), hang=" " * len(margin))

    def _truncate(self, text: str) -> str:
        if self.whole:
            return text
        text = " ".join(text.split())
        return (
            text
            if len(text) <= _MAX_LIVE_CHARS
            else f"{text[:_MAX_LIVE_CHARS]}… ({len(text):,} characters)"
        )

    def _print_waiting(self, event: e.Waiting) -> None:
        first, _, rest = (
            causes.wait_text(event, self._translations) or f"Waiting: {event.reason}"
        ).partition("\n")
        self._print_row(event, ("…", "yellow"), (first, "yellow"))
        if rest:  # the model wrote the question, so mark its lines as the model's
            self.out.line((rest, "yellow"), margin=("  │ ", "cyan"))
        if self.format_command:
            reason = "returned" if event.call in self._returned else event.reason
            print_next_commands(self.out, self.format_command, reason, event.call)

    def _print_ending(self, event: e.Ending) -> None:
        translations, say = self._translations, self._translations.text
        if isinstance(event, e.Error) and event.draft:
            self.out.line((f"{event.draft}…", "dim"), margin=("  │ ", "cyan"))
        if isinstance(event, e.Error):
            stopped = (f"{run_summary.stop_label(event, translations)}: ", "bold red")
            text = (
                event.message if translations.is_english else causes.stop_text(event, translations)
            )
            self.out.line(stopped, text, margin="  ", hang="    ")
            if text != event.message and not event.cause:  # an operator needs the detail
                self.out.line((event.message, "dim"), margin="    ")
        if event.content:
            self.out.line(event.content, margin=("  │ ", "cyan"))
        if isinstance(event, e.Answer) and event.unsupported:
            self._warn(run_summary.unsupported_line(event, translations))
        citations = event.citations if isinstance(event, e.Answer) else []
        for citation in citations:
            page = f"page {citation.page}" if citation.page else ""
            place = ", ".join(filter(None, [citation.source, citation.section, page]))
            unseen = "" if citation.seen else f" ({say('chat.unseen')})"
            self.out.line(place, (unseen, "bold red"), margin=(f"  {say('chat.source')}: ", "dim"))
        for file in event.files if isinstance(event, e.Answer) else ():
            command = self.format_command("download", file.id) if self.format_command else file.id
            label = (f"  {say('chat.file')}: ", "bold")
            self.out.line(label, file.name, (f"  {command}", "dim"))
        for receipt in event.receipts:
            outcome = run_summary.result_label(receipt, translations)
            status = (f"{receipt.tool} {outcome}", _MARKS[receipt.status][1])
            label = (f"  {say('chat.receipts')}: ", "bold")
            self.out.line(label, status, (f"  {receipt.call}", "dim"))
            if values := run_summary.format_values(receipt.arguments):
                self.out.line(values, margin="    ")
            if reason := run_summary.ending_reason(receipt, translations):
                self.out.line(reason, margin="    ")
            if receipt.late_success:
                self._warn(run_summary.late_success_line(receipt, translations))
        if event.no_changes:
            self.out.line((f"  {say('chat.no_changes')}.", "bold"))
        usage = event.usage
        cost = f", cost: {usage.cost:.4g}" if usage.cost else ""
        counts = f"model calls: {usage.model_calls}, tool runs: {usage.tool_runs}"
        self.out.line((f"  ({counts}, tokens: {usage.tokens:,}{cost})", "dim"))

    def _warn(self, text: str) -> None:
        self.out.line((text, "bold red"), margin=("  ! ", "bold red"), hang="    ")

    def _extend_draft(self, text: str) -> None:
        """Show the last rows of the streaming answer, until the recorded answer replaces them."""
        console = self.out.console
        if not console.is_terminal:
            return
        self._draft = (self._draft + text)[-console.width * _DRAFT_ROWS :]
        rows = styled((self._draft, "dim")).wrap(console, max(console.width - 4, 10))
        draft = Text("\n").join(Text("  │ ", "dim") + row for row in rows[-_DRAFT_ROWS:])
        if self._live is None:
            self._live = Live(console=console, transient=True, refresh_per_second=12)
            self._live.start()
        self._live.update(draft)

    def _drop_draft(self) -> None:
        if self._live is not None:
            self._live.stop()
        self._live, self._draft = None, ""


def terminal_translations() -> Translations:
    names = ("LC_ALL", "LC_MESSAGES", "LANG")
    return Translations(pick_language(next(filter(None, map(os.environ.get, names)), "")))


def print_card(out: Printer, request: Pending | e.ApprovalNeeded) -> None:
    title, rows = card_rows(request, terminal_translations(), out.zone)
    out.line((f"  ┏ {title}", "bold yellow"), (f"  {request.call}", "dim"))
    for row in rows:
        text = (row.text, "bold red" if row.warning else "")
        note = (row.note and f"  ({row.note})", "bold red" if row.warning else "dim")
        padded = row.label + " " * (10 - cell_len(row.label))
        margin, hang = ((f"  ┃ {label}", "yellow") for label in (padded, " " * 10))
        out.line(text, note, margin=margin, hang=hang)
    out.line(("  ┗", "yellow"))


def print_next_commands(
    out: Printer, format_command: Callable[..., str], reason: str, call: str
) -> None:
    for words in _NEXT_COMMANDS[reason]:
        out.line(
            "    ", (format_command(*(call if word == "CALL" else word for word in words)), "bold")
        )


def _format_arguments(arguments: object) -> str:
    if isinstance(arguments, dict):
        return ", ".join(f"{name}={literal(value)}" for name, value in arguments.items())
    return literal(arguments)


def _describe_notice(event: e.Notice) -> str:
    if event.kind == "lookup":
        return f"the gate looked up {event.details['tool']}: {event.details['status']}"
    about = " ".join(filter(None, [event.kind.replace("_", " "), event.user, event.call]))
    return f"Notice, {about}: {event.text or to_text(event.details)}"


def _describe_recorded(event: e.Recorded) -> str:
    match event.kind, event.value:
        case "plan", plan if _is_plan(plan):
            return f"{event.name}: {_outline(plan)}"
        case "route", {"agent": agent, "confidence": confidence, "reason": reason}:
            route = f"routed to {agent or 'the general agent'} (confidence {confidence})"
            return f"{route}: {reason}" if reason else route
        case "verdict", str(verdict):
            return f"{event.name}: {verdict}"
        case "figures", list(figures):
            return f"nothing gives {', '.join(map(to_text, figures))}" if figures else ""
        case "lookups", list(reads):
            return f"{event.name}: {', '.join(map(to_text, reads))}" if reads else ""
        case "review", list(faults):
            return f"review failed: {' '.join(map(to_text, faults))}" if faults else "review passed"
        case "node", {"error": error}:
            return f"node {event.name} failed: {error}"
        case "node", {"changes": changes}:
            return f"node {event.name} changed {_format_arguments(changes) or 'nothing'}"
    return f"{event.kind}: {to_text(event.value)}"


def _describe_action(
    event: e.Voted | e.Commented | e.Resolved | e.Replied | e.Cancelled | e.Resumed, requester: str
) -> str:
    match event:
        case e.Voted():
            did = (
                "approved" if event.approve else "withdrew" if event.user == requester else "denied"
            )
            return f"{did} {event.call}{event.reason and f': {event.reason}'}"
        case e.Commented():
            did = "sent back" if event.sent_back else "gave a reason for"
            return f"{did} {event.call}: {event.text}"
        case e.Resolved():
            found = "done" if event.done else "not done"
            return f"found {event.call} {found}{event.reason and f': {event.reason}'}"
        case e.Replied():
            return f"replied: {event.text}"
        case e.Cancelled():
            return "cancelled the run"
        case e.Resumed():
            return "resumed the run"
        case _:
            assert_never(event)


def print_plans(out: Printer, events: Sequence[e.Event]) -> None:
    """Print each plan as a table, with the calls that each of its steps made."""
    for plan in events:
        if not (isinstance(plan, e.Recorded) and plan.kind == "plan" and _is_plan(plan.value)):
            continue
        number = plan.name.removeprefix("plan ")
        out.line((f"\nPlan {number}: {plan.value['goal']}", "bold"))
        rows = [
            [
                step["step_id"],
                ", ".join(step["depends_on"]),
                step_verdict(events, plan, step["step_id"]),
                step["description"],
                ", ".join(step["tools_needed"]),
                _describe_step(events, plan.path, f"step {number}.{step['step_id']}"),
            ]
            for step in plan.value["steps"]
        ]
        out.table(["STEP", "AFTER", "VERDICT", "PLANNED", "TOOLS", "WHAT RAN"], rows)


def _is_plan(value: object) -> bool:
    """False for an erased plan, and for a custom pattern's value of the same kind."""
    fields = {"step_id", "description", "tools_needed", "depends_on"}
    match value:
        case {"goal": str(), "steps": list(steps)}:
            return all(isinstance(step, dict) and step.keys() == fields for step in steps)
    return False


def _outline(plan: JsonObject) -> str:
    steps = [f"{step['step_id']}. {step['description']}" for step in plan["steps"]]
    return "\n".join([plan["goal"], *steps])


def _describe_step(events: Sequence[e.Event], path: e.Path, step: str) -> str:
    attempts = (_describe_attempt(events, (*path, name)) for name in (step, f"{step} again"))
    return "; again: ".join(filter(None, attempts)) or "not started"


def _describe_attempt(events: Sequence[e.Event], path: e.Path) -> str:
    inside = [event for event in events if event.path[: len(path)] == path]
    if not inside:
        return ""
    statuses = {event.call: event.status for event in events if isinstance(event, e.ToolResult)}
    calls = [
        f"{event.tool} {statuses.get(event.call, 'waiting')}"
        for event in inside
        if isinstance(event, e.ToolCalled)
    ]
    end = next((x for x in inside if isinstance(x, e.AgentFinished) and x.path == path), None)
    state = "not finished" if end is None else end.stop_reason and f"stopped ({end.stop_reason})"
    return ", ".join(filter(None, [*(calls or ["no call"]), state]))


def print_exchanges(out: Printer, exchanges: Sequence[Exchange]) -> None:
    """Print what the model saw at each step: in full as JSON, otherwise only what is new."""
    before: Exchange | None = None
    for exchange in exchanges:
        out.record(exchange.model_dump(mode="json"))
        place = f" of {'/'.join(exchange.path)}" if exchange.path else ""
        out.line((f"Step {exchange.step}{place}, to {exchange.model}", "bold magenta"))
        if not exchange.exact:
            out.line(("Shown without the wording that version 0.1.0 added for tools.", "dim"))
        if before and exchange.tools and exchange.tools == before.tools:
            out.line(("The same tools.", "dim"))
        else:
            for tool in exchange.tools:
                _print_block(out, "offered", literal(tool.model_dump()))
        known = before.messages if before else []
        if known and exchange.messages[: len(known)] == known:
            out.line(("The same messages, and then:", "dim"))
        else:
            known = []
        for message in exchange.messages[len(known) :]:
            _print_message(out, f"{message.role} {message.tool}".strip(), message)
        _print_message(out, "reply", exchange.reply)
        before = exchange
    if not exchanges:
        out.line("No model has replied in this run.")


def _print_message(out: Printer, label: str, message: Message) -> None:
    if message.reasoning:
        _print_block(out, f"{label}, thinking", message.reasoning)
    calls = [f"{call.name} {call.problem or literal(call.arguments)}" for call in message.calls]
    images = [f"({image.media_type})" for image in message.images]
    _print_block(out, label, "\n".join(filter(None, [message.content, *images, *calls])))


def _print_block(out: Printer, label: str, text: str) -> None:
    out.line((label, "bold cyan"))
    out.line(text, margin=("  │ ", "cyan"))
