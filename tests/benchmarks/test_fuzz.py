"""The first seeds of each parser in `benchmarks/fuzz.py`."""

from random import Random

import pytest
from fuzz import PARSERS

from mapae.privacy.glossary import GLOSSARY
from mapae.privacy.text_tables import find_tables


@pytest.mark.parametrize("parser", PARSERS)
def test_a_parser_survives_damaged_input(parser):
    for seed in range(300):
        PARSERS[parser](Random(seed))


def test_a_long_blank_line_is_read_in_linear_time():
    """Quadratic time would pass the suite's timeout."""
    text = f"order  123\n{' ' * 500_000}\norder  456\n"
    assert "".join(find_tables(text, GLOSSARY)[0]) == text
