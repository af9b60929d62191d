"""Stage 3: the tool's full JSON Schema, with undeclared fields refused."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from mapae.errors import did_you_mean
from mapae.gate.flow import Refusal
from mapae.schemas import TYPE_NAMES, branches, child_branches, validator
from mapae.tools import Tool
from mapae.values import Json, JsonObject, to_text

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator

PROBLEMS_SHOWN = 5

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


def check_valid(tool: Tool, arguments: JsonObject) -> None:
    try:
        if tool not in _VALIDATORS:
            _VALIDATORS[tool] = validator(tool.parameters)
        found = problems(arguments, tool.parameters, _VALIDATORS[tool], tool.hidden)
    except Exception as error:  # such as a remote `$ref`, or a pattern that Python cannot read
        reason = f"The schema of {tool.name} cannot be checked ({type(error).__name__})."
        raise Refusal("denied", "valid", reason) from error
    if found:
        raise Refusal("invalid", "valid", " ".join(found))


def problems(
    value: Json, schema: JsonObject, checker: "Validator", hidden: Collection[str] = ()
) -> list[str]:
    """One sentence for each fault: the field, what is wrong and what is allowed."""
    strangers = _undeclared(value, branches(schema, schema), schema, "", hidden)
    found = list(islice(strangers, PROBLEMS_SHOWN))
    for error in islice(checker.iter_errors(value), PROBLEMS_SHOWN):
        if not (found and error.validator == "additionalProperties"):
            found.append(_describe(error))
    return list(dict.fromkeys(found))[:PROBLEMS_SHOWN]


def undeclared(where: str, name: str, declared: Iterable[str]) -> str:
    allowed = ", ".join(declared) or "none"
    return f"{where}{name[:100]}: no such field (allowed: {allowed}).{did_you_mean(name, declared)}"


def _undeclared(
    value: Json, parts: list[JsonObject], root: JsonObject, where: str, hidden: Collection[str] = ()
) -> Iterator[str]:
    """JSON Schema lets any field in by default. Here a schema has to say that it does."""
    if isinstance(value, list):
        for n, item in enumerate(value):
            if isinstance(item, dict | list):
                yield from _undeclared(item, child_branches(parts, n, root), root, f"{where}{n}.")
    elif isinstance(value, dict):
        shapes = [part["properties"] for part in parts if "properties" in part]
        others = [part["additionalProperties"] for part in parts if "additionalProperties" in part]
        patterns = [pattern for part in parts for pattern in part.get("patternProperties", ())]
        is_open = any(other is not False for other in others) or bool(where and not any(shapes))
        for name, item in value.items():
            fields = [shape[name] for shape in shapes if name in shape]
            if not (fields or is_open or any(re.search(pattern, name) for pattern in patterns)):
                declared = {key: 0 for shape in shapes for key in shape if key not in hidden}
                yield undeclared(where, name, declared)
            elif isinstance(item, dict | list):
                below = branches({"anyOf": fields or others}, root)
                yield from _undeclared(item, below, root, f"{where}{name}.")


def _describe(error: "ValidationError") -> str:
    """Never quotes the value, which may be personal data or very long."""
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
