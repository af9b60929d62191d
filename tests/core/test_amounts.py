import pytest

from mapae.grounding.amounts import amounts


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("보증금 1억 2천 환불", [120_000_000]),
        ("1억 2천만원, 1억5000, 1.5억", [120_000_000, 150_000_000, 150_000_000]),
        ("1억 2천원", []),
        ("3만 오천원, 3만5000원, 3만 9천", [35_000, 35_000, 39_000]),
        ("백만원 오십만원 만원만 오천만 보내줘", [1_000_000, 500_000, 10_000, 50_000_000]),
        ("한도를오십만원으로", [500_000]),
        ("금액:500,000원", [500_000]),
        ("1조 2000억원, 제3조", [1_200_000_000_000, 3]),
        ("3만 이체, 30만 백화점, 5만 2건", [30_000, 300_000, 50_000, 2]),
        ("카드만 정지, 천천히", []),
        ("O-17 2027-01-04 10:30 2027년 1월 4일 20270104 January 4, 2027", []),
        ("$1,200.50, 50k, 1.5 million", [1200.5, 50_000, 1_500_000]),
        ("two hundred and fifty thousand won", [250_000]),
    ],
)
def test_amounts_are_read_whole_as_people_say_them(text, values):
    assert [float(amount.value) for amount in amounts(text)] == values
