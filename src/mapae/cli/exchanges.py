"""What a model saw and replied, step by step."""

from collections.abc import Sequence

from mapae.cli.output import Output
from mapae.messages import Message
from mapae.runtime import Exchange
from mapae.values import literal


def print_exchanges(out: Output, exchanges: Sequence[Exchange]) -> None:
    """JSON has every prompt whole. A person gets what each prompt adds to the one before."""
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
                _block(out, "offered", literal(tool.model_dump()))
        known = before.messages if before else []
        if known and exchange.messages[: len(known)] == known:
            out.line(("The same messages, and then:", "dim"))
        else:
            known = []
        for message in exchange.messages[len(known) :]:
            _message(out, f"{message.role} {message.tool}".strip(), message)
        _message(out, "reply", exchange.reply)
        before = exchange
    if not exchanges:
        out.line("No model has replied in this run.")


def _message(out: Output, label: str, message: Message) -> None:
    if message.reasoning:
        _block(out, f"{label}, thinking", message.reasoning)
    calls = [f"{call.name} {call.problem or literal(call.arguments)}" for call in message.calls]
    images = [f"({image.media_type})" for image in message.images]
    _block(out, label, "\n".join(filter(None, [message.content, *images, *calls])))


def _block(out: Output, label: str, text: str) -> None:
    out.line((label, "bold cyan"))
    out.line(text, margin=("  │ ", "cyan"))
