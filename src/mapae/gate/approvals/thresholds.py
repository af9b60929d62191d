"""Evaluates an approval's `when` on a call and on the conversation's total, so parts add up."""

import re
from collections.abc import Sequence
from decimal import Decimal
from functools import partial, reduce

from mapae.gate.cel.evaluation import ExpressionError, evaluate, evaluate_condition
from mapae.gate.checks.rules import RuleFailed
from mapae.grounding import kinds
from mapae.grounding.arguments import as_number
from mapae.values import Json, JsonObject

_NAME = r"""(\w+)['"\]) ]*"""
_CONVERTED = re.compile(rf"\b(?:u?int|double)\([^()]*?{_NAME}\)")
_CODE = re.compile(rf"{_NAME}(?=[=!]=|\bin\b)|[=!]= *args[^ )&|]*?{_NAME}(?:$|[&|?])")


def is_reached(when: str, key: str, variables: JsonObject, earlier: Sequence[Json]) -> bool:
    """Return whether `when` holds for the call alone, or for its total with earlier arguments."""
    try:
        alone = not when or evaluate_condition(when, variables)
    except ExpressionError as error:
        reason = f"It is unclear who must approve: {when} errs."
        raise RuleFailed("approval", reason, key, error) from None
    if alone or not earlier:
        return alone
    try:
        total = reduce(partial(add_arguments, when), earlier, variables["args"])
        return evaluate(when, variables | {"args": total}) is not False
    except ExpressionError:
        return True


def add_arguments(when: str, mine: Json, theirs: Json, name: str = "") -> Json:
    """Add numbers and join lists. Identifiers, codes and other values stay those of `mine`."""
    if isinstance(mine, dict) and isinstance(theirs, dict):
        return {
            key: add_arguments(when, value, theirs.get(key), key) for key, value in mine.items()
        }
    if isinstance(mine, list) and isinstance(theirs, list):
        return mine + theirs
    a, b = as_number(mine), as_number(theirs)
    is_setting = kinds.is_setting(name) and not name.endswith("s")  # `days` add up; a `day` not
    is_code = not kinds.is_amount(name) and any(name in found for found in _CODE.findall(when))
    if a is None or b is None or kinds.is_identifier(name) or is_setting or is_code:
        return mine
    total: Decimal = a + max(b, Decimal(0))
    if isinstance(mine, str):
        return str(total) if kinds.is_amount(name) or name in _CONVERTED.findall(when) else mine
    return int(total) if type(mine) is type(theirs) is int else float(total)
