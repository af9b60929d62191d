"""What is masked and what stays, as the model would read it."""

import json
import re
import unicodedata
from importlib.util import find_spec

import pytest
from support import config_for, needs

from mapae.privacy.masking import redact_json
from mapae.privacy.vault import Policy, Vault

POLICY = Policy()


def seen(value, fields=None, policy=POLICY):
    """The masked value, without the random suffixes."""
    text = json.dumps(Vault(policy, {}).mask(value, fields), ensure_ascii=False)
    return json.loads(re.sub(r"\[([A-Z_]+)_[a-z0-9]{3,}\]", r"[\1]", text))


@pytest.mark.parametrize(
    "marked",
    [
        "주민번호는 <RRN 900101-1234567>입니다",
        "<RRN 9001011234567>로 조회해줘",
        "<RRN 210305-3123456>은 아이 번호",
        "주민번호 <RRN 2103053123456>",
        "<RRN 900101 1234567>이요",
        "<RRN ９００１０１－１２３４５６７>을",
        "<FRN 920715-6238941>인 분",
        "<PHONE 010-1234-5678>로 고객 찾아줘",
        "<PHONE 01012345678>이고 <PHONE 010 2222 3333> <PHONE 02-123-4567>도",
        "<PHONE +82 10-1234-5678>, <PHONE (031) 123-4567>, <PHONE 010.1234.5678>.",
        "call <PHONE +1 415-555-0132> now",
        "<PHONE ０１０–１２３４–５６７８>번",
        "<PHONE 010-12\u200b34-5678>로",
        "1.<PHONE 010-1234-5678>\\n<ACCOUNT 110-123-456789>\\n<EMAIL kim%40corp.com>",
        "<ACCOUNT 1002123456789> 잔액 조회",
        "Customer(name='<NAME 허준>', rrn='<RRN 9001011234567>', address='<ADDRESS 판교역로 235>')",
        'name,sum,계좌\r\n<NAME 허준>,"1,000",<ACCOUNT 1401234567>\r\n<NAME 김솔>,2,\r\n',
        "| 성명 | 등급 |\n|---|---|\n| <NAME 이솔> | 우수 |",
        "주민번호: <RRN 540308-1******>, 여권 <PASSPORT 552901447>",
        "성명: <NAME 데이비드 박> (<NAME DAVID PARK>), 성명: <NAME Ann Lee> (<NAME 앤 리>)",
        "<ADDRESS 천안시 서북구 직산읍 4공단로 88-3>과 <ADDRESS 청주시 흥덕구 강내면 산47-3>",
        "<customer_name><NAME John Smith></customer_name>",
        "<NAME &#xae40;&#xcca0;&#xc218;>",
        "call <PHONE +33 12 34 56 789>",
        "HP<PHONE 010-1234-5678>",
        "계좌 <ACCOUNT 110 222 333444> 5만원, 계좌 <ACCOUNT 110 222 333444> 50,000원",
        "농협 <ACCOUNT 302 1234 5678 91>로, 농협 <ACCOUNT 302 1234 5678 92>, 끝",
        "<ADDRESS 경기 고양시 일산동구 중앙로1275번길 38-10 (장항동) 707호>로",
        "<PHONE 010ㅡ1234ㅡ5678>로, <PHONE 080-123-4567>, 뒷자리는 <RRN 1234567>",
        "신한 <ACCOUNT 110123450000>으로 이체, 국민 <ACCOUNT 2001123456789>로 입금",
        "잔액은 <ACCOUNT 140-123-456789>로, 보증금 <ACCOUNT 1401234567>로 보내줘",
        "비용은 <PHONE 02-123-4567>로 문의, 주민(법인)등록번호: <RRN 900101-1234567>",
        "<ADDRESS 세종 한누리대로 2130>과 <ADDRESS 제주시 애월읍 애월로 11>",
        "404: /find?name=<NAME %EA%B9%80%EC%B2%A0%EC%88%98>&tel=<PHONE 010%2D1234%2D5678>",
        "<custNm><NAME 허준></custNm><acno><ACCOUNT 1401234567></acno>",
        "<th>성명</th><td><NAME &#54728;&#51456;></td><예금주><![CDATA[<NAME 이솔>]]>",
        "메일은<EMAIL kim.cs+a@corp.co.kr>로, '<EMAIL a@b.io>'.",
        "<CARD 4111-1111-1111-1111>로 결제",
        "<CARD 4111111111111111>로 결제",
        "<CARD 4111 1111 1111 1111> <SECRET 12/28>",
        "<CARD 3782-822463-10005>",
        "<ACCOUNT 110-123-456789>로 보내",
        "주문 취소하고 <ACCOUNT 1002-849-203117>로 환불",
        "국민 <ACCOUNT 61250104227831>에",
        "<ACCOUNT 110123456789>로 5만원 이체해줘",
        "계좌번호는 <ACCOUNT 110 123 456789>입니다",
        "<ACCOUNT 3333-08-4471259>에 15000000원",
        "KeyError: no account <ACCOUNT 110123456789> for <EMAIL a@b.kr>",
        """400: {"account_no":"<ACCOUNT 110123456789>","holder_name":"<NAME 김솔>"}""",
        "GET /accounts/<ACCOUNT 110123456789>?phone=<PHONE 01012345678> failed",
        "<PASSPORT M12345678>이나 <PASSPORT M123A4567>로",
        "여권번호 <PASSPORT C8842019>",
        "<LICENSE 11-23-456789-02>와 <LICENSE 서울 12-345678-90>을",
        "<ADDRESS 서울특별시 강남구 테헤란로 152, 한빛아파트 103동 1203호>로 보내",
        "<ADDRESS 경기 성남시 분당구 정자일로 95번길 12>에 산다",
        "주소: <ADDRESS 테헤란로 152>",
        "<ADDRESS 서울 마포구 합정동 412-3번지>입니다",
        "<NAME 김철수>에게 5만원 보내줘",
        "<NAME 허준> 고객님과 <NAME 남궁민수> 씨, <NAME 표은솔> 과장",
        "성명: <NAME 이솔>\n예금주 <NAME 김다은>",
        "제 이름은 <NAME 박찬>입니다",
        "<NAME 민수> 씨가 <NAME 김구>님께. <NAME 김구>는 없다",
        "고객명: <NAME NGUYEN THI HOA>",
        f"<NAME {unicodedata.normalize('NFD', '김철수')}> 고객님",
    ],
)
def test_personal_data_is_masked_and_nothing_beside_it(marked):
    mark = re.compile(r"<([A-Z]+) ([^>]+)>")
    assert seen(mark.sub(r"\2", marked)) == mark.sub(r"[\1]", marked)


@pytest.mark.parametrize(
    "text",
    [
        "15000000원을 계좌로 1500000000원 이체, 계좌 잔액 1234567890",
        "이체 결과 1767225600123, 서울 강남구 금리 3, 수원시 거리 12",
        "name,price\n김밥,3000",
        "법인등록번호 110111-1234567, 자산총계 3012345678901",
        "계좌에 12,345,678,900원",
        "2026-12-31 09:30:00, 2026.12.31, 20261231093000, 1767225600, 1703121234567",
        "주문번호 2412311234567, ORD-2026-123-456789, 20261231-0001234, O-1001",
        "송장 6012-3456-7890, 주문번호: 4111-1111-1111-1111",
        "550e8400-0212-4123-4567-010123456789 and 12345678-1234-4234-8234-123456789012",
        "삼성전자 005930, 고객센터 1588-1234, 제15조제2항, 사업자 123-45-67890",
        "call r66tsyzdvqivx2-1 by kim, approved by lee and park",
        "고객님, 우수 고객님과 신규 고객님, 소중한 고객님, 사장님, 김 과장님, 선생님, 마음씨",
        "이용자는 정기예금의 이자율과 안정성을 금융회사에 문의한다",
        "서울 강남구 매출은 전년 대비로 15% 늘고, 부산 지점으로 3건, 즉시 계좌로 30000 입금",
        "10.120.30.200, v1.22.15, 3.14159265358, ISBN 978-89-12345-67-8, icon@2x.png",
        "1000 2000 3000 4000, 2023 2024 2025 2026",
        "고객님 이사 가신대요. 아직 이사 전이라 남편 오신대요. 사원 연수원 예약",
        "Name: Celadon Tea Set, 상품 이름: 김치냉장고",
    ],
)
def test_business_text_stays(text):
    assert seen(text) == text


@pytest.mark.parametrize(
    ("record", "masked"),
    [
        ({"ACNO": "1401234567", "RNNO": "2103053123456"}, {"ACNO": "[ACCOUNT]", "RNNO": "[RRN]"}),
        ({"jumin2": "1234567", "tel3": "5678"}, {"jumin2": "[RRN]", "tel3": "[PHONE]"}),
        ({"name": "허준", "dob": "", "price": 1}, {"name": "[NAME]", "dob": "", "price": 1}),
        ({"key": "acctNo", "value": "1401234567"}, {"key": "acctNo", "value": "[ACCOUNT]"}),
        ([["성명", "계좌"], ["허준", 1401234567]], [["성명", "계좌"], ["[NAME]", "[ACCOUNT]"]]),
        ('[["성명"], ["허준"]]', '[["성명"], ["[NAME]"]]'),
    ],
)
def test_fields_as_older_systems_give_them(record, masked):
    assert seen(record) == masked


def test_field_rules_hold_in_rows_in_json_lines_and_in_errors():
    rules = {"pw": "drop", "balance": "range", "a.b": "drop"}
    table = {"columns": [{"name": "pw"}, {"name": "balance"}], "rows": [["x", 1500000]]}
    assert seen(table, rules)["rows"] == [[None, "100만~500만"]]
    assert seen('{"pw": "x", "n": 1}\n{"pw": "y"}', rules) == '{"n": 1}\n{}'
    assert seen('400: [{"pw": "x"}, {"cut', rules) == '400: [{}, {"cut'
    assert seen({"a.b": "x", "c": {"key": "pw", "value": "x"}}, rules) == {"c": {"key": "pw"}}


def test_fields_give_context_at_any_depth():
    record = {
        "memo": "허준이 전화함",
        "customers": [{"name": "허준", "acctNo": 110123456789, "rrn": "2103053123456"}],
        "account": {"number": "0012345678", "balance": 110123456780},
        "holder_name": "Ann Lee",
        "card_no": "1234567812345678",
        "address": "12 Main Street, Springfield",
        "010-1234-5678": True,
    }
    assert seen(record) == {
        "memo": "[NAME]이 전화함",
        "customers": [{"name": "[NAME]", "acctNo": "[ACCOUNT]", "rrn": "[RRN]"}],
        "account": {"number": "[ACCOUNT]", "balance": 110123456780},
        "holder_name": "[NAME]",
        "card_no": "[CARD]",
        "address": "[ADDRESS]",
        "[PHONE]": True,
    }


@pytest.mark.parametrize(
    "record",
    [
        {"name": "김치", "price": 9000},
        {"name": "Hanji Floor Lamp", "price": 9000, "customer_id": "C-1"},
        {"total_assets": 1101234567891, "거래대금": 9001011234567, "net": -9001011234567},
        {"corpRegNo": "110111-1234567", "sale_no": "123-456-7890"},
        {"columns": ["order_id", "sales"], "rows": [["9001011234567", 110123456789]]},
        {"product": {"name": "정수기"}, "bank_name": "신한은행", "file_name": "Q3 Report"},
        {"name": "강남점", "phone": "1588-1234"},
        {"name": "Hanji Floor Lamp", "owner": "kim", "user": "lee", "username": "park"},
        {"order_id": "9001011234567", "id": 4111111111111111, "t": 1703121234567},
        {"customer": "우수", "customer_name": "(주)한빛상사", "ip_address": "10.0.0.1"},
        {"account_id": "A-17", "card": "visa", "license": "Apache-2.0", "address": "Seoul"},
    ],
)
def test_business_records_stay(record):
    assert seen(record) == record


def test_json_written_with_escapes_is_read():
    assert json.loads(seen(json.dumps({"성명": "김철수"}))) == {"성명": "[NAME]"}


def test_json_that_comes_as_text_keeps_its_layout():
    text = '{ "last_name":"Oh",\n"customer": {"name": "허준", "acct": {"no": 110123456789}} }'
    masked = '{ "last_name":"[NAME]",\n"customer": {"name": "[NAME]", "acct": {"no": [ACCOUNT]}} }'
    assert seen(text) == masked


RULES = {"Phone": "show", "grade": "mask", "secret": "drop", "loan.balance": "range"}
RECORD = {
    "phone": "010-1234-5678",
    "grade": "A",
    "rows": [{"secret": "x", "loan": {"balance": 1_500_000}, "balance": 7}],
}
RULED = {
    "phone": "010-1234-5678",
    "grade": "[HIDDEN]",
    "rows": [{"loan": {"balance": "100만~500만"}, "balance": 7}],
}


def test_field_rules_come_before_detection():
    assert seen(RECORD, RULES) == RULED
    assert json.loads(seen(json.dumps(RECORD), RULES)) == RULED
    assert seen(RULED | {"grade": None}, RULES) == RULED | {"grade": None}


@pytest.mark.parametrize(
    ("amount", "shown"),
    [
        (0, "0"),
        (9999.5, "0~1만"),
        (5_000_000, "500만~1000만"),
        ("73,000,000원", "5000만~1억"),
        (-120_000, "-50만~-10만"),
        ("about a million", "[HIDDEN]"),
    ],
)
def test_ranges(amount, shown):
    assert seen({"sum": amount}, {"sum": "range"}) == {"sum": shown}


def test_operators_add_patterns_and_allow_values(storage):
    privacy = {
        "patterns": {"staff_no": r"사번 (?P<value>\d{5})", "code": r"[a-z0-9]{3}-\d\b"},
        "allow": ["02-123-4567"],
    }
    policy = Policy(config_for(storage, privacy=privacy))
    text = "사번 21034, 02 123 4567, 02-123-4568, r66tsyzdvqivx2-1"
    assert seen(text, policy=policy) == "사번 [STAFF_NO], 02 123 4567, [PHONE], r66tsyzdvqivx2-1"


def test_kiwi_finds_a_name_that_has_no_context(storage):
    needs(find_spec("kiwipiepy"), "needs the kiwi extra")
    text = "어제 손흥민이 골을 넣었고 유동성은 줄었다"
    assert seen(text) == text
    policy = Policy(config_for(storage, privacy={"kiwi": True}))
    assert seen(text, policy=policy) == text.replace("손흥민", "[NAME]")


def test_a_lone_surrogate_never_comes_out():
    assert seen({"\ud800": ["a\udfff"]}) == {"?": ["a?"]}
    assert seen('{"to": "\\ud800 kim@corp.example"}') == '{"to": "? [EMAIL]"}'
    assert seen('{"memo": "\\ud800"}', {"memo": "show"}) == '{"memo": "?"}'


@pytest.mark.parametrize("others", [0, 100])
def test_what_a_later_field_gives_away_is_hidden_in_earlier_ones(others):
    grades = [f"{chr(0xAC00 + n)}급" for n in range(others)]
    record = {"memo": "허준 왔음", "n": 1401234567, "acct": "140-123-4567", "성명": "허준"}
    masked = seen({"grades": grades} | record, {"grades": "mask"})
    assert (masked["memo"], masked["n"]) == ("[NAME] 왔음", "[ACCOUNT]")


def test_without_a_conversation():
    text = "김철수 ０１０\u200b-1234-5678로"
    assert [(text[a:b], kind) for a, b, kind in POLICY.find(text)] == [
        ("김철수", "NAME"),
        ("０１０\u200b-1234-5678", "PHONE"),
    ]
    assert POLICY.redact(text) == "[NAME] [PHONE]로"
    assert redact_json(POLICY, {"acct_no": 110123456789}) == {"acct_no": "[ACCOUNT]"}
