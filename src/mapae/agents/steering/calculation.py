"""A `calculate` call that can use only the numbers that the conversation holds."""

import re
from decimal import Decimal
from itertools import islice

from mapae.grounding.amounts import amounts
from mapae.grounding.known import CALCULATE, KnownValues
from mapae.messages import ToolSpec

MOST_NUMBERS = 40
_CONSTANTS = ("1", "2", "3", "4", "5", "10", "12", "100", "365")
_ASKS_FOR_ARITHMETIC = re.compile(
    r"\b(?:total|sum|add|plus|minus|altogether|combined|average|difference|left|remain\w*|half"
    r"|double|twice|triple|times|percent|more|less|by|calculate|much|both|together|power)\b|[%+*^]"
    r"|합|총|더[하해한 ]|빼|평균|차이|차액|남[은았아]|절반|반만|\d ?배|[두세] ?배|곱|나[누눠]|계산"
    r"|퍼센트|얼마|올려|낮춰|늘려|줄여|내려|증액|감액|제외|\d ?승",
    re.IGNORECASE,
)


def over_held_numbers(known: KnownValues, request: str) -> ToolSpec | None:
    """None unless the request calls for arithmetic and there is something to work on."""
    held = _held(known)
    if not held or not _ASKS_FOR_ARITHMETIC.search(request):
        return None
    written = dict.fromkeys([*(f"{n.normalize():f}" for n in held), *_CONSTANTS])
    number = rf"\(*({'|'.join(n.replace('.', '[.]') for n in written)})\)*"
    expression = {"type": "string", "pattern": rf"^{number}( ?([-+*/]|[*][*]) ?{number})+$"}
    parameters = {
        "type": "object",
        "properties": {"expression": expression},
        "required": ["expression"],
    }
    return ToolSpec(name=CALCULATE, description="", parameters=parameters)


def is_worked_out(answer: str, known: KnownValues) -> bool:
    """The answer quotes the numbers that it has put together, so no lookup is missing."""
    held = set(_held(known))
    return len({amount.value for amount in amounts(answer)} & held) > 1


def _held(known: KnownValues) -> list[Decimal]:
    """The newest first."""
    sources = (s for s in reversed(known.sources) if s.is_sound and s.role != "note")
    numbers = dict.fromkeys(n for source in sources for n in islice(source.amounts, MOST_NUMBERS))
    return [n for n in numbers if 0 < n < 10**30][:MOST_NUMBERS]
