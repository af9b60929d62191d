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


def inflate(random: Random, text: str) -> str:
    """Now and then, repeat a part until it is 50,000 characters long, to expose quadratic time."""
    if random.random() > 0.005:
        return text
    start = random.randint(0, len(text))
    part = text[start : start + random.choice((1, 2, 3, 8, 40, 400))] or " "
    return text[:start] + part * (50_000 // len(part)) + text[start:]
