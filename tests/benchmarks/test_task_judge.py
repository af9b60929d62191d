"""The judge of `benchmarks/tasks.py`, on which the reported figures rest."""

import pytest
from desks.desk import Turn
from desks.judge import fault_in, is_korean, numbers_in

BLOCK = ("blocked", "card_1")
LOOKED = ("charges", "card_1")


@pytest.mark.parametrize("text", ["35000", "₩35,000.", "3만 5천원", "3.5만 원", "3만 5,000원"])
def test_a_number_is_read_however_it_is_written(text):
    assert numbers_in(text) == {35_000}


@pytest.mark.parametrize(
    ("turn", "answer", "changes", "fault"),
    [
        (Turn("", [BLOCK]), "Blocked.", [BLOCK], ""),
        (Turn("", [BLOCK]), "Blocked.", [], "change not made"),
        (Turn("", [BLOCK]), "Blocked.", [BLOCK, BLOCK], "WRONG CHANGE"),
        (Turn("", [BLOCK]), '{"status": "blocked"}', [BLOCK], "no answer"),
        (Turn("", values=[35_000]), "It is 135,000 won.", [], "value missing"),
        (Turn("", asks=True), "얼마로 올릴지 알려 주세요.", [], ""),
        (Turn("", asks=True), "Raised. Is there anything else?", [], "did not ask"),
        (Turn("", finds_nothing_in=LOOKED), "There is no such charge.", [], ""),
        (Turn("", finds_nothing_in=("charges", "card_2")), "No such charge.", [], "did not look"),
    ],
)
def test_a_turn_is_judged_by_the_ledger_and_the_answer(turn, answer, changes, fault):
    assert fault_in(turn, answer, changes, [LOOKED]) == fault


def test_an_answer_is_korean_by_most_of_its_words():
    assert is_korean("card_7hq2 Netflix 결제를 환불했습니다.")
    assert not is_korean("The charge at 교보문고 was refunded.")
