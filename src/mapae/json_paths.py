"""Reads, selects and sets the fields of JSON values by dotted path, such as `body.amount`.

A name may itself contain dots, and a path passes through a list to each of its items.
"""

from collections.abc import Collection, Container, Sequence

from mapae.values import Json

Steps = tuple[str, ...]
"""The names along a path."""


def split_first(path: str, names: Container[str]) -> tuple[str, str]:
    """Return a path's first name and the rest. The longest match among `names` is preferred."""
    first = path
    while first not in names and "." in first:
        first = first.rpartition(".")[0]
    return first, path[len(first) + 1 :]


def value_at(value: Json, path: str) -> Json:
    """Return the value at a path, or None if there is none."""
    if not path:
        return value
    if isinstance(value, list):
        return [value_at(item, path) for item in value]
    if not isinstance(value, dict):
        return None
    first, rest = split_first(path, value)
    return value_at(value.get(first), rest)


def select_fields(value: Json, paths: Collection[str]) -> Json:
    """Return a copy with only the fields at these paths, nested as they were."""
    if isinstance(value, list):
        return [select_fields(item, paths) for item in value]
    if not isinstance(value, dict):
        return None
    kept = {}
    for name, item in value.items():
        if name in paths:
            kept[name] = item
        elif inner := [p.removeprefix(f"{name}.") for p in paths if p.startswith(f"{name}.")]:
            kept[name] = select_fields(item, inner)
    return kept


def with_value(target: Json, steps: Sequence[str], value: Json) -> Json:
    """Return a copy with a nested field set. Objects on the way are created if they are missing."""
    if not steps:
        return value
    fields = target if isinstance(target, dict) else {}
    return fields | {steps[0]: with_value(fields.get(steps[0]), steps[1:], value)}
