"""The calls that a constrained request allows."""

from mapae.messages import ToolCall
from mapae.models.base import Request
from mapae.models.schemas import BOUNDED, portable
from mapae.values import JsonObject

Choice = tuple[str, JsonObject]
"""A tool's name, and the schema of its arguments."""

ONLY_CHOICE = "only_choice"
"""The repair that marks a reply for which no request was sent."""

_CLOSED = {"type": "object", "properties": {}, "additionalProperties": False}


def allowed_calls(request: Request) -> list[Choice]:
    """Empty if the reply is free."""
    tools = request.choices or [tool for tool in request.tools if tool.name == request.force]
    # A tool's own patterns may use syntax that no server can enforce.
    keywords = BOUNDED | {"pattern"} if request.choices else BOUNDED
    return [(tool.name, _CLOSED | portable(tool.parameters, keywords)) for tool in tools]


def only_call(choices: list[Choice]) -> ToolCall | None:
    """The call, if the choices leave the model nothing to decide."""
    if len(choices) != 1:
        return None
    [(name, schema)] = choices
    fields, required = schema["properties"], schema.get("required", ())
    if schema["additionalProperties"] or "anyOf" in schema:
        return None
    if not all(key in required and len(part.get("enum", ())) == 1 for key, part in fields.items()):
        return None
    return ToolCall(name=name, arguments={key: part["enum"][0] for key, part in fields.items()})


def reply_schema(request: Request) -> JsonObject | None:
    """What the reply's text must fit: one of the allowed calls, or the request's own schema."""
    calls = [
        _CLOSED
        | {
            "properties": {"name": {"enum": [name]}, "arguments": arguments},
            "required": ["name", "arguments"],
        }
        for name, arguments in allowed_calls(request)
    ]
    if calls:
        return calls[0] if len(calls) == 1 else {"anyOf": calls}
    return portable(request.schema) if request.schema else None
