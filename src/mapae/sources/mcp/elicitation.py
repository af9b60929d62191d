"""Renders a server's form as a question for a person, and parses their reply into its values."""

import json
import re

from mcp_types import ElicitResult

from mapae.schemas import validator
from mapae.values import Json, JsonObject, to_text

_YES = ("yes", "y", "true", "ok", "네", "예", "응")
_NO = ("no", "n", "false", "아니오", "아니요")
_DECLINE = ("decline", "거절")


def render_question(source: str, form: JsonObject, problem: str = "") -> str:
    """Return the question. `problem` says what was wrong with the previous reply."""
    fields, required = _fields(form)
    lines = [problem, f"{source} asks: {form['message']}"]
    for name, field in fields.items():
        choices = _choices(field.get("items", field))
        kind = " / ".join(choices) or field.get("type", "").replace("boolean", "yes / no")
        description = field.get("description") or field.get("title") or ""
        lines.append(
            f"- {name} ({kind}{'' if name in required else ', optional'}) {description}".strip()
        )
    how = "`name: value` pairs with ; between them" if len(fields) > 1 else "the value"
    return "\n".join(
        filter(None, [*lines, f"Reply with {how if fields else 'yes'}, or `decline`."])
    )


def parse_reply(form: JsonObject, reply: str) -> ElicitResult:
    """Parse a person's reply, or raise `ValueError` with a message for them."""
    fields, _ = _fields(form)
    reply = reply.strip()
    if reply.lower() in _DECLINE or (not fields and reply.lower() in _NO):
        return ElicitResult(action="decline")
    if not fields and reply.lower() not in _YES:
        raise ValueError("That was neither yes nor no.")
    given = _parse_values(form, reply) if fields else {}
    values = {name: _coerce(value, fields[name]) for name, value in given.items()}
    for error in validator(form["requestedSchema"]).iter_errors(values):
        raise ValueError(f"{error.path[0]} does not fit." if error.path else f"{error.message}.")
    return ElicitResult(action="accept", content=values)


def _fields(form: JsonObject) -> tuple[JsonObject, list[str]]:
    schema = form["requestedSchema"]
    return schema.get("properties", {}), schema.get("required", [])


def _choices(field: JsonObject) -> list[str]:
    options = field.get("oneOf") or field.get("anyOf") or ()
    return [*map(to_text, field.get("enum") or (o["const"] for o in options if "const" in o))]


def _parse_values(form: JsonObject, reply: str) -> JsonObject:
    fields, required = _fields(form)
    if reply.startswith("{"):
        try:
            values: JsonObject = json.loads(reply)
        except ValueError:
            raise ValueError("That was not valid JSON.") from None
        if unknown := values.keys() - fields.keys():
            raise ValueError(f"There is no field {min(unknown)}.")
        return values
    by_lower = {name.lower(): name for name in fields}
    start = rf"(?:^|[;,\n])\s*({'|'.join(map(re.escape, fields))})\s*[:=]"
    before, *rest = re.split(start, reply, flags=re.IGNORECASE)
    if not before.strip() and rest:
        return {by_lower[n.lower()]: v.strip() for n, v in zip(rest[::2], rest[1::2], strict=True)}
    if not rest and len(only := required or list(fields)) == 1:
        return {only[0]: reply}
    raise ValueError("Name each field, as in `name: value`.")


def _coerce(value: Json, field: JsonObject) -> Json:
    """Convert text to the field's type where possible. Validation reports the rest."""
    if not isinstance(value, str):
        return value
    kind = field.get("type")
    if kind == "array":
        return [_coerce(item.strip(), field.get("items", {})) for item in value.split(",")]
    if kind == "boolean" and value.lower() in _YES + _NO:
        return value.lower() in _YES
    if kind in ("integer", "number") and re.fullmatch(r"-?(\d+|\d{1,3}(,\d{3})+)(\.\d+)?", value):
        return (float if "." in value else int)(value.replace(",", ""))
    choices = _choices(field)
    return value if value in choices else {c.lower(): c for c in choices}.get(value.lower(), value)
