"""Checks a call's arguments: size limits, defaults, placeholders and the JSON Schema."""

import json
import math
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from mapae.control_flow import CallRejected
from mapae.errors import Cause, did_you_mean
from mapae.gate.proposal import Proposal, restore_placeholders
from mapae.journal.state import Call
from mapae.messages import ToolCall
from mapae.privacy.vault import Vault
from mapae.run_context import RunContext
from mapae.schemas import (
    MAX_ERRORS,
    TYPE_NAMES,
    branches,
    child_branches,
    enum_values,
    has_enum_default,
    validator,
)
from mapae.tools import Original, Tool
from mapae.users import User, user_values
from mapae.values import Json, JsonObject, json_parts, load_json, to_text

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator

MAX_DEPTH = 64
MAX_ARGUMENT_BYTES = 1_000_000
MAX_RESULT_BYTES = 10_000_000

_LENIENT_ENCODER = json.JSONEncoder(ensure_ascii=False, default=str)


class InvalidPayload(ValueError):
    """A value is too large, too deep or not JSON. The message follows the value's name."""


def check_call_size(call: ToolCall) -> ToolCall:
    """Return the call, with `problem` set if its arguments exceed a limit or are not JSON."""
    try:
        _check_nesting(call.arguments, MAX_DEPTH)
        if len(json.dumps(call.arguments, ensure_ascii=False).encode()) > MAX_ARGUMENT_BYTES:
            raise InvalidPayload(f"are over {MAX_ARGUMENT_BYTES:,} bytes")
    except (TypeError, ValueError) as error:
        problem = (
            f"The arguments {error if isinstance(error, InvalidPayload) else 'are not valid JSON'}."
        )
        return call.model_copy(update={"arguments": {}, "problem": problem})
    return call


def to_jsonable(result: Json) -> Json:
    """Convert a tool's result to plain JSON values, within the size limits."""
    try:
        text = bytearray()
        for part in json_parts(result, _LENIENT_ENCODER):
            text += part.encode(errors="replace")
            if len(text) > MAX_RESULT_BYTES:
                raise InvalidPayload(f"is over {MAX_RESULT_BYTES // 1_000_000} MB; ask for less")
        value = load_json(text.decode(), parse_constant=str)
    except InvalidPayload:
        raise
    except (TypeError, ValueError, RecursionError):
        raise InvalidPayload("is not JSON") from None
    _check_nesting(value, MAX_DEPTH)
    return value


def _check_nesting(value: Json, depth: int) -> None:
    if isinstance(value, float) and not math.isfinite(value):
        raise InvalidPayload("hold NaN or Infinity")
    if isinstance(value, dict | list):
        if depth == 0:
            raise InvalidPayload(f"must not nest more than {MAX_DEPTH} levels deep")
        for item in value.values() if isinstance(value, dict) else value:
            _check_nesting(item, depth - 1)


def resolve_arguments(context: RunContext, call: Call, tool: Tool, given: JsonObject) -> Proposal:
    filled, real = final_arguments(context.vault, context.user, tool, given)
    bound = {name: real[name] for name in tool.contract.bind}
    return Proposal(context, call, tool, shown=filled | context.vault.mask(bound), real=real)


def final_arguments(
    vault: Vault, user: User, tool: Tool, given: JsonObject
) -> tuple[JsonObject, JsonObject]:
    """Return the arguments with defaults, then also with real values and the `bind` values."""
    if forbidden := tool.hidden.intersection(given):
        problem = undeclared_field_error("", min(forbidden), tool.spec.parameters["properties"])
        raise CallRejected("invalid", "valid", problem)
    filled = _with_defaults(given, tool.parameters, tool, "")
    filled = {name: value for name, value in filled.items() if name not in tool.hidden}
    bound = {name: _bound_value(user, source) for name, source in tool.contract.bind.items()}
    schema = tool.described_parameters
    real = filled if tool.internal else restore_placeholders(vault, tool, filled, schema)
    return filled, real | bound


def _bound_value(user: User, source: str) -> Json:
    value = user_values(user).get(source.removeprefix("user."))
    # An empty tenant could mean "no filter" to the tool.
    if value is None or value == "":
        raise CallRejected(
            "denied",
            "complete",
            f"This tool needs {source}, which the user lacks.",
            cause=Cause.of("user_lacks", attribute=source),
        )
    return value


def _with_defaults(value: Json, schema: Json, tool: Tool, where: str) -> Json:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)  # so that 39000.0 and 39000 give the same digest
    if not isinstance(value, dict | list):
        return value
    parts = branches(schema, tool.parameters)
    if isinstance(value, list):
        items = {"anyOf": [part["items"] for part in parts if "items" in part]}
        return [_with_defaults(item, items, tool, where) for item in value]
    # Skip unions: one branch's default could make the value match another branch.
    shapes = [part["properties"] for part in parts if "properties" in part]
    merged = len(shapes) == 1 or not any("anyOf" in part or "oneOf" in part for part in parts)
    fields = {name: field for shape in shapes for name, field in shape.items()} if merged else {}
    filled = {}
    for name in {**value, **fields}:
        field = fields.get(name)
        if name in value:
            filled[name] = _with_defaults(value[name], field, tool, f"{where}{name}.")
        elif where + name in tool.hidden:
            continue
        elif tool.changes and has_enum_default(field, tool.parameters):
            options = enum_values(field, tool.parameters)
            allowed = f"; one of {options}" if options else ""
            raise CallRejected("invalid", "valid", f"{where}{name}: you must state it{allowed}.")
        elif isinstance(field, dict) and field.get("default") is not None:
            filled[name] = field["default"]
    return filled


_VALIDATORS: "WeakKeyDictionary[Tool, Validator]" = WeakKeyDictionary()
_BOUNDS = {
    "minimum": "must be at least {}",
    "maximum": "must be at most {}",
    "exclusiveMinimum": "must be more than {}",
    "exclusiveMaximum": "must be less than {}",
    "multipleOf": "must be a multiple of {}",
    "minLength": "must have at least {} characters",
    "maxLength": "must have at most {} characters",
    "minItems": "must have at least {} items",
    "maxItems": "must have at most {} items",
    "pattern": "must match {}",
    "format": "must be in the format {}",
    "enum": "must be one of {}",
    "const": "must be {}",
}


def validate_arguments(tool: Tool, arguments: JsonObject) -> None:
    try:
        if tool not in _VALIDATORS:
            _VALIDATORS[tool] = validator(tool.parameters)
        found = schema_errors(arguments, tool.parameters, _VALIDATORS[tool], tool.hidden)
        if tool.original and not found:
            found = _source_errors(tool.original, arguments)
    except Exception as error:  # such as a remote `$ref`, or a pattern that Python cannot read
        reason = f"The schema of {tool.name} cannot be checked ({type(error).__name__})."
        raise CallRejected("denied", "valid", reason) from error
    if found:
        raise CallRejected("invalid", "valid", " ".join(found))


def _source_errors(original: Original, arguments: JsonObject) -> list[str]:
    """Check the source's rules across fields, and word the errors with the new names."""
    if original.tool not in _VALIDATORS:
        _VALIDATORS[original.tool] = validator(original.tool.parameters)
    errors = _VALIDATORS[original.tool].iter_errors(original.arguments(arguments))
    names = {".".join(steps): name for steps, name in original.moved.items()}
    return [
        re.sub(r"\w+(\.\w+)*", lambda path: names.get(path[0], path[0]), _describe(error))
        for error in islice(errors, MAX_ERRORS)
    ]


def schema_errors(
    value: Json, schema: JsonObject, checker: "Validator", hidden: Collection[str] = ()
) -> list[str]:
    """Return one sentence per error, naming the field, the problem and what is allowed."""
    unknown_fields = _undeclared_fields(value, branches(schema, schema), schema, "", hidden)
    found = list(islice(unknown_fields, MAX_ERRORS))
    for error in islice(checker.iter_errors(value), MAX_ERRORS):
        if not (found and error.validator == "additionalProperties"):
            found.append(_describe(error))
    return list(dict.fromkeys(found))[:MAX_ERRORS]


def undeclared_field_error(where: str, name: str, declared: Iterable[str]) -> str:
    allowed = ", ".join(declared) or "none"
    return f"{where}{name[:100]}: no such field (allowed: {allowed}).{did_you_mean(name, declared)}"


def _undeclared_fields(
    value: Json, parts: list[JsonObject], root: JsonObject, where: str, hidden: Collection[str] = ()
) -> Iterator[str]:
    """Yield an error for each undeclared field. JSON Schema would allow them by default."""
    if isinstance(value, list):
        for n, item in enumerate(value):
            if isinstance(item, dict | list):
                yield from _undeclared_fields(
                    item, child_branches(parts, n, root), root, f"{where}{n}."
                )
    elif isinstance(value, dict):
        shapes = [part["properties"] for part in parts if "properties" in part]
        others = [part["additionalProperties"] for part in parts if "additionalProperties" in part]
        patterns = [pattern for part in parts for pattern in part.get("patternProperties", ())]
        is_open = any(other is not False for other in others) or bool(where and not any(shapes))
        for name, item in value.items():
            fields = [shape[name] for shape in shapes if name in shape]
            if not (fields or is_open or any(re.search(pattern, name) for pattern in patterns)):
                declared = {key: 0 for shape in shapes for key in shape if key not in hidden}
                yield undeclared_field_error(where, name, declared)
            elif isinstance(item, dict | list):
                below = branches({"anyOf": fields or others}, root)
                yield from _undeclared_fields(item, below, root, f"{where}{name}.")


def _describe(error: "ValidationError") -> str:
    """Describe an error without quoting the value, which may be personal data or very long."""
    where = ".".join(map(str, error.absolute_path))
    keyword: str = str(error.validator)
    rule: Json = error.validator_value
    instance: Json = error.instance
    if keyword == "required":
        missing = [f"{where}.{name}".lstrip(".") for name in rule if name not in instance]
        return f"{', '.join(missing)}: required, but missing."
    if error.context:
        deeper = [inner for inner in error.context if inner.validator != "type" or inner.path]
        if deeper:
            return _describe(deeper[0])
        keyword, rule = "type", [inner.validator_value for inner in error.context]
    if keyword == "type":
        wanted = " or ".join(map(to_text, rule)) if isinstance(rule, list) else rule
        problem = f"must be {wanted}, not {TYPE_NAMES.get(type(instance), 'null')}"
    else:
        problem = _BOUNDS.get(keyword, f"must satisfy {keyword} {{}}").format(to_text(rule)[:600])
    return f"{where or 'the value'}: {problem}."
