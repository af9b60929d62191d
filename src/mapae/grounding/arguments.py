"""Selects the arguments that a model must not make up: identifiers and amounts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import reduce

from mapae.grounding import kinds
from mapae.grounding.amounts import amounts
from mapae.schemas import branches, child_branches
from mapae.tools import Tool
from mapae.values import Json, JsonObject, leaves

PLACEHOLDER = re.compile(r"\[([A-Z][A-Z0-9_]*)_[a-z0-9]{1,8}\]")
_NUMBER = re.compile(r"-?\d{1,30}(?:,\d{3}){0,9}(?:\.\d{1,30})?")
_CODE = re.compile(r"(?=.*\d)[A-Za-z\d][A-Za-z\d_#-]{2,79}")
_DATE = re.compile(r"\d{4}-\d\d(?:-\d\d.*)?|20\d\d[01]\d(?:[0-3]\d)?")
_SMALLEST_UNNAMED_AMOUNT = 100
"""If the field's name gives no hint, a smaller number is probably a level or a count."""


@dataclass(frozen=True)
class Argument:
    field: str
    """The argument's dotted path."""
    value: Json
    kind: str
    amount: Decimal | None = None
    """Set for an amount, and None for an identifier."""
    is_private: bool = True
    """False for a value that may be common knowledge, such as a ticker."""
    is_wording: bool = False
    """True for a payee in words, which a retry of the same payment may word differently."""


def judged(tool: Tool, arguments: JsonObject) -> list[Argument]:
    """Return a change's identifiers and amounts, or a read's identifiers.

    Free text, enums, defaults, page sizes and dates are left out.
    """
    if tool.internal or tool.assess:  # a screen's references are checked against the screen
        return []
    root = tool.parameters
    has_amount = any(kinds.is_amount(field) for field, _ in leaves(arguments))

    def walk(value: Json, parts: list[JsonObject], field: str, name: str) -> Iterator[Argument]:
        if field in tool.contract.free or field in tool.hidden:
            return
        if isinstance(value, dict):
            for key, item in value.items():
                # In `card: {id: …}`, the name above says what the id is of.
                inner = key if kinds.kind_of(key) else f"{name}_{key}"
                yield from walk(item, child_branches(parts, key, root), _join(field, key), inner)
        elif isinstance(value, list):
            for n, item in enumerate(value):
                yield from walk(item, child_branches(parts, n, root), _join(field, n), name)
        elif (
            value == "" and field in root.get("required", ()) and kinds.is_private_identifier(name)
        ):
            yield Argument(field, value, kinds.kind_of(name))
        elif not is_chosen(value, parts):
            return
        elif argument := _classify(tool, field, name, value):
            yield argument
        elif tool.changes and has_amount and isinstance(value, str) and kinds.is_recipient(name):
            yield Argument(field, value, "name", is_wording=True)

    return list(walk(arguments, branches(root, root), "", ""))


def without_free_text(tool: Tool, arguments: JsonObject) -> JsonObject:
    """Return the values by path, without memos. A call that is all text keeps everything."""
    found = [argument for argument in judged(tool, arguments) if not argument.is_wording]
    root = tool.parameters
    named = {argument.field for argument in found}
    # Who and how much say what a payment is, whatever its other texts are called.
    has_amount = any(argument.amount is not None for argument in found)
    has_id = any(argument.amount is None for argument in found)

    def is_text(field: str, value: Json) -> bool:
        steps = [int(step) if step.isdecimal() else step for step in field.split(".")]
        name = next((step for step in reversed(steps) if isinstance(step, str)), "")
        if field in tool.contract.free or (kinds.is_memo(name) and type(value) is str):
            return True
        if type(value) is not str or field in named or kinds.is_identifier(name):
            return False
        parts = reduce(
            lambda above, step: child_branches(above, step, root), steps, branches(root, root)
        )
        is_choice = any("enum" in part or "const" in part for part in parts)
        may_name_who = not has_id and steps[0] in root.get("required", ())
        return has_amount and not (may_name_who or is_choice or kinds.is_setting(name))

    kept = {field: value for field, value in leaves(arguments) if not is_text(field, value)}
    return kept or arguments


def as_number(value: Json) -> Decimal | None:
    if type(value) in (int, float) or (isinstance(value, str) and _NUMBER.fullmatch(value)):
        return Decimal(str(value).replace(",", ""))
    return None


def looks_like_code(value: Json) -> bool:
    return isinstance(value, str) and bool(_CODE.fullmatch(value)) and not _DATE.fullmatch(value)


def _join(field: str, step: str | int) -> str:
    return f"{field}.{step}" if field else str(step)


def is_chosen(value: Json, parts: list[JsonObject]) -> bool:
    """Return whether the model chose the value freely, not from an enum or a default."""
    if value is None or value == "" or isinstance(value, bool):
        return False
    return not any(
        value in part.get("enum", ()) or value in (part.get("const"), part.get("default"))
        for part in parts
    )


def _classify(tool: Tool, field: str, name: str, value: Json) -> Argument | None:
    if kinds.is_free_text(name):
        return None
    kind = kinds.kind_of(name)
    if isinstance(value, str) and PLACEHOLDER.fullmatch(value):
        return Argument(field, value, kind)
    if kinds.is_setting(name):
        return None
    if kinds.is_identifier(name):
        kind = kind or kinds.subject_of(tool.name)
        is_private = kinds.is_private_identifier(name)
        # A currency or a country is a code too, but not of the thing that is changed.
        is_private |= tool.changes and kind == kinds.subject_of(tool.name)
        if is_private or not tool.changes or looks_like_code(str(value)):
            return Argument(field, value, kind, is_private=is_private)
        return None
    number = as_number(value)
    if number is None and isinstance(value, str) and kinds.is_amount(name):  # as in "$50"
        is_code = looks_like_code(value) and not value[0].isdigit()
        number = None if is_code else next((a.value for a in amounts(value[:80])), None)
    if tool.changes and number is not None:
        if kinds.is_amount(name):
            is_single = number == 1 and kind in ("quantity", "qty")
            return None if is_single else Argument(field, value, kind, number)
        if not isinstance(value, str):
            is_large = abs(number) >= _SMALLEST_UNNAMED_AMOUNT
            return Argument(field, value, kind, number) if is_large else None
    return Argument(field, value, kind, is_private=False) if looks_like_code(value) else None
