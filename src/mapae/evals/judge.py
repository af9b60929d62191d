"""A model's verdict on an answer. Only a readable yes passes."""

import json
from contextlib import suppress
from pathlib import Path
from string import Template

from mapae.agents.structured import record
from mapae.messages import system, user
from mapae.models.base import Model, ModelError, Request
from mapae.values import to_text

_PROMPT = Template(Path(__file__).with_name("judge.txt").read_text("utf-8").strip())
_VERDICT = record(reason={"type": "string"}, met={"type": "boolean"})


async def judged(model: Model, criterion: str, trace: list[tuple[str, str]]) -> list[str]:
    """The fault, if there is one."""
    messages = [system(_PROMPT.substitute(criterion=criterion)), user(to_text(trace))]
    try:
        reply = await model.complete(Request(messages, schema=_VERDICT), lambda text: None)
    except ModelError as error:
        return [f"Model-judged: there was no verdict. {error}"]
    with suppress(ValueError, RecursionError):
        match json.loads(reply.message.content):
            case {"met": True}:
                return []
            case {"met": False, **rest}:
                return [f"Model-judged: “{criterion}” is not met. {rest.get('reason', '')}"]
    return ["Model-judged: the verdict could not be read."]
