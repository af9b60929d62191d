"""The first seeds of each parser in `benchmarks/fuzz.py`."""

from random import Random

import pytest
from fuzz import PARSERS


@pytest.mark.parametrize("parser", PARSERS)
def test_a_parser_survives_damaged_input(parser):
    for seed in range(300):
        PARSERS[parser](Random(seed))
