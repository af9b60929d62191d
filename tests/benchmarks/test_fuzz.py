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


@pytest.mark.parametrize("middle", [" " * 500_000, "59,426\n" * 50_000], ids=["spaces", "column"])
def test_text_that_is_almost_a_table_is_read_in_linear_time(middle):
    """Quadratic time would exceed the suite's timeout."""
    text = f"order  123\n{middle}\norder  456\n"
    assert "".join(find_tables(text, GLOSSARY)[0]) == text
