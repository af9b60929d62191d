"""Make a prompt smaller. No model writes a summary, so nothing in it can be invented."""

import json
import re
from collections.abc import Callable, Iterator

from mapae.messages import Message, user
from mapae.values import leaves, to_text

HEAD_CHARACTERS = 120
SHORTEST_DIGEST = 240

# A word with a digit in it, or a placeholder: ids, amounts, dates and personal data.
_FACT = re.compile(r"\[[A-Z]+_\w+\]|(?<![\w.,:/-])[\w.,:/-]{0,60}\d[\w.,:/-]{0,60}")
_SHORTENED = "… [Shortened for room."
_DROPPED = "[Earlier turns were dropped for room. This is no proof of any change. They mentioned: "


def size(message: Message) -> int:
    """In bytes, which track tokens better than characters do."""
    calls = "".join(call.name + to_text(call.arguments) for call in message.calls)
    pictures = 4000 * len(message.images)
    return (
        len((message.content + message.reasoning + calls).encode(errors="replace")) + 24 + pictures
    )


def compacted(
    messages: list[Message], request: Message, target: int, where: Callable[[Message], str]
) -> list[Message]:
    """As close to `target` bytes as it gets, losing the least useful first.

    The system prompt, the request and each of this run's calls with its result always stay.
    `where` says how to read a whole result again.
    """
    for smaller in _ever_smaller(list(messages), request, where):
        if sum(map(size, smaller)) <= target:
            break
    return smaller


def _ever_smaller(
    messages: list[Message], request: Message, where: Callable[[Message], str]
) -> Iterator[list[Message]]:
    last_reply = max((n for n, m in enumerate(messages) if m.role == "assistant"), default=0)
    latest = len(messages) - last_reply if messages[-1].role == "tool" else 0
    start = next(n for n, message in enumerate(messages) if message is request)
    while messages[start - 1].role == "user":  # its notes
        start -= 1
    system, history, work = messages[:1], messages[1:start], messages[start:]
    older, newest = work[: len(work) - latest], work[len(work) - latest :]

    def shrunk(part: list[Message], most: int | None = None) -> list[Message]:
        return [_digest(message, where(message), most) for message in part]

    yield system + shrunk(history) + work
    yield system + shrunk(history) + shrunk(older) + newest
    turns = [
        n for n, m in enumerate(history) if n and m.role == "user" and history[n - 1].role != "user"
    ]
    for kept in (len(turns) // 2, len(turns) // 8, 0):
        cut = turns[-kept] if kept else len(history)
        yield system + _mentions(history[:cut]) + shrunk(history[cut:]) + shrunk(older) + newest
    # Only where the ids and amounts alone are too many. They can still be read again.
    rest = system + _mentions(history, 4 * SHORTEST_DIGEST) + shrunk(older, SHORTEST_DIGEST)
    yield rest + newest
    yield rest + shrunk(newest, 4 * SHORTEST_DIGEST)


def _digest(message: Message, where: str, most: int | None) -> Message:
    if message.role == "assistant" and message.reasoning:
        return message.model_copy(update={"reasoning": ""})
    if message.role != "tool" or (
        len(message.content) <= 2 * HEAD_CHARACTERS and not message.images
    ):
        return message
    head, _, facts = message.content.partition(_SHORTENED)
    facts = facts.removesuffix("]") or f"{where} Its ids and amounts: {_facts(head)}"
    text = f"{head[:HEAD_CHARACTERS]}{_SHORTENED}{facts[:most]}]"
    shorter = min(text, message.content, key=len)
    return message.model_copy(update={"content": shorter, "images": ()})


def _mentions(dropped: list[Message], most: int | None = None) -> list[Message]:
    texts = [m.content + " ".join(to_text(call.arguments) for call in m.calls) for m in dropped]
    facts = " ".join(dict.fromkeys(fact for text in texts for fact in _FACT.findall(text)))
    return [user(f"{_DROPPED}{facts[-most:] if most else facts}]")] if dropped else []


def _facts(text: str) -> str:
    try:
        fields = list(leaves(json.loads(text.partition("\n[Page ")[0])))
    except ValueError:
        fields = [("", text)]
    found = []
    for path, value in fields:
        name, text = path.rpartition(".")[2], to_text(value)
        facts = [text] if "id" in name.lower() and len(text) < 80 else _FACT.findall(text)
        found += [f"{name}={' '.join(dict.fromkeys(facts))}".lstrip("=")] if facts else []
    return ", ".join(found)
