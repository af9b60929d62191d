"""The checks that `fuzz.py` runs, one module for each parser, and the mutations that they share."""

from collections.abc import Sequence
from random import Random


def mutate(random: Random, text: str, fragments: Sequence[str]) -> str:
    """Damage a text in a few places: insert a fragment, or delete, repeat or cut off a part."""
    for _ in range(random.randint(0, 4)):
        start = random.randint(0, len(text))
        end = start + random.choice((1, 1, 3, 20))
        head, part, tail = text[:start], text[start:end], text[end:]
        fragment = random.choice(fragments)
        text = random.choice(
            (
                head + fragment + part + tail,
                head + fragment + tail,
                head + fragment * random.choice((2, 40)) + tail,
                head + tail,
                head + part + part + tail,
                head,
            )
        )
    return text
