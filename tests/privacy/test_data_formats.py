"""Tables, abbreviated fields, secrets and foreign names, as banks' systems and staff write them."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from privacy_rows import FOLDER, judge, rows
from support import config_for

from mapae.config.privacy import WordClass
from mapae.privacy.glossary import GLOSSARY
from mapae.privacy.vault import Policy, Vault

POLICY = Policy()
MARK = re.compile(r"«([A-Z]+) ([^»]+)»")


def seen(value, policy=POLICY):
    text = json.dumps(Vault(policy, {}).mask(value), ensure_ascii=False)
    return json.loads(re.sub(r"\[([A-Z_]+)_[a-z0-9]{3,}\]", r"[\1]", text))


def check(marked):
    text, expected = MARK.sub(r"\2", marked), MARK.sub(r"[\1]", marked)
    assert seen(text) == expected
    assert POLICY.redact(text) == expected


TABLE = [
    ["고객명", "BRDT", "ACNO", "잔액"],
    ["«NAME 이솔»", "«BIRTH 850315»", "«ACCOUNT 48219365»", "1,520,000"],
    ["«NAME 존 스미스»", "«BIRTH 621103»", "«ACCOUNT 1401234567»", "110482917365"],
]


@pytest.mark.parametrize(
    ("start", "sign", "end", "between"),
    [
        ("", ",", "", "\n"),
        ("", ", ", "", "\r\n"),
        ("", ";", "", "\n\n"),
        ("", "\t", "", "\n\t\t\t\n"),
        ('"', '","', '"', "\n"),
        ("| ", " | ", " |", "\n+----+----+\n"),
        ("│", "│", "│", "\n"),
        (" ", "   ", "", "\n------ -----\n"),
        ("<tr><td>", "</td>\n<td class='a'><b>", "</td></tr>", ""),
    ],
)
def test_whole_columns_in_any_layout(start, sign, end, between):
    lines = [start + sign.join(row) + end for row in TABLE]
    check(f"연체 현황\n{between.join(lines)}\n감사합니다, 좋은 하루, 되세요, 끝")


@pytest.mark.parametrize(
    "marked",
    [
        "성명,계좌,비고\n«NAME 이솔»,«ACCOUNT 1401234567»,a,b\n«NAME 허준»,«ACCOUNT 1401234568»",
        '성명,메모,계좌\n«NAME 이솔»,"1차\n2차, 끝",«ACCOUNT 1401234567»',
        "«NAME 김도윤»|«ACCOUNT 82340204173659»\n«NAME 탁예솔»|«ACCOUNT 39191048273607»\n"
        "«NAME 봉만석»|«ACCOUNT 1401234567»",
        "| 성명 | «NAME 왕웨이» |\n| 생년월일 | «BIRTH 1988-04-06» |\n| 가입일 | 2021-03-02 |",
        "INSERT INTO t (CUS_NM, PWD, BAL) VALUES ('«NAME 이솔»', '«SECRET 4821»', 1401234567)",
        "req[wdrAcno=«ACCOUNT 48219365», pwd=«SECRET 4821», amt=48219366]",
        "«HIDDEN 020000042026120382340204173659»«NAME 탁예솔»    0000001520000",
        "계좌 목록: «ACCOUNT 1401234567», «ACCOUNT 1401234568» 및 «ACCOUNT 1401234569»",
        "주민번호 앞 «RRN 760128», 뒤 «RRN 1053219», «RRN 850315/2345678», («RRN 690417-2»)",
        "수취인 «NAME 마이클 존슨», 송금인 «NAME Emily Carter». «NAME 응우옌티흐엉» 고객님",
        "비번 «SECRET Spring!2741» OTP «SECRET 482193» 초기화, 비밀번호를 «SECRET 4821»로",
        "Bearer «SECRET eyJhbGciOiJIUzI1NiJ9.eyJ1IjoxfQ.c2ln» db://kim:«SECRET s3cret»@host/a",
        "«BIRTH 1962년 11월 3일»생, «NAME 김민재»(«BIRTH 880912»), 가입일 2001-03-02",
        "보안카드 «SECRET 12번 앞 48 뒤 21» 입력했어요",
        "«PLATE 12가3456» 차량, «ACCOUNT DE89 3704 0044 0532 0130 00» 으로",
        "«PHONE 공일공 사팔이일 칠칠삼오»로 연락",
        "우선주 안정화 정정은 세대주, 한아름 적금, 이체 1523481927",
        "비밀번호 5회 오류, 프리미엄 고객님",
    ],
)
def test_in_text(marked):
    check(marked)


@pytest.mark.parametrize(
    ("field", "value", "kind"),
    [
        ("CANO", "48219365", "ACCOUNT"),
        ("rcvacntno", 1401234567, "ACCOUNT"),
        ("출금계좌번호", "1401234567", "ACCOUNT"),
        ("CUS_NM", "이솔", "NAME"),
        ("custEngNm", "TAK YESOL", "NAME"),
        ("drvLcnsNo", "111948219365", "LICENSE"),
        ("brdt", 850315, "BIRTH"),
        ("cardNo2", "1048", "CARD"),
        ("mblTelHno", "4821", "PHONE"),
        ("cvc", 417, "SECRET"),
        ("user_ci", "Dqz4mAdeUpCi7XTE==", "SECRET"),
        ("pwdErrCnt", 4821, ""),
        ("next_page_token", "CiAKGjBpNDd2Nmp2", ""),
        ("card_last4", "7741", ""),
        ("charge_id", "82340204173659", ""),
        ("prdtNm", "이서연 적금", ""),
        ("branchTel", "031-712-4400", ""),
        ("hotel", "4821", ""),
    ],
)
def test_a_field_is_read_by_its_parts(field, value, kind):
    record, masked = {field: value}, {field: f"[{kind}]" if kind else value}
    assert seen(record) == masked
    assert seen([record, record]) == [masked, masked]


def test_a_company_adds_its_own_words(storage):
    glossary = {"account": ["GJ_BH"], "party": ["sgj"], "secret": ["열쇠말"], "reference": ["cano"]}
    policy = Policy(config_for(storage, privacy={"glossary": glossary}))
    record = {"outGjBh": "48219365", "sgjNm": "Ann Ho", "memo": "열쇠말은 4821", "CANO": "48219366"}
    assert seen(record) == record | {"CANO": "[ACCOUNT]"}
    masked = {"outGjBh": "[ACCOUNT]", "sgjNm": "[NAME]", "memo": "열쇠말은 [SECRET]"}
    assert seen(record, policy) == record | masked
    assert set(GLOSSARY.classes.values()) == set(WordClass.__args__)


def test_a_pin_is_not_shown_for_being_part_of_a_phone_number():
    vault = Vault(POLICY, {})
    shown = vault.display(vault.mask({"tel3": "7735", "pin": "7735"}))
    assert shown == {"tel3": "***5", "pin": "****"}


def test_json_as_text_with_a_key_twice_hides_both_values():
    assert seen('{"pin": 4821, "pin": "9930"}') == '{"pin": [SECRET], "pin": "[SECRET]"}'


def test_hard_rows():
    results = [("«" in line, *judge(line)) for _, line in rows(FOLDER / "tuning.txt")]
    leaks = [bool(leaked) for is_personal, _, leaked, _ in results if is_personal]
    damage = [bool(lost) for is_personal, _, _, lost in results if not is_personal]
    assert sum(leaks) <= 0.01 * len(leaks) and sum(damage) <= 0.01 * len(damage)


CELLS = [
    "성명",
    "계좌",
    "잔액",
    "pwd",
    "이솔",
    "김철수",
    "1401234567",
    "1,520,000",
    "",
    '"a,b"',
    '"',
]
SIGNS = [",", ", ", "|", "\t", "  ", " ", "\n", "\r\n", "</td><td>", "</td></tr><tr><td>"]


@given(st.lists(st.tuples(st.sampled_from(CELLS), st.sampled_from(SIGNS)).map("".join)))
def test_no_table_loses_a_character(pieces):
    vault, text = Vault(POLICY, {}), {"text": "".join(pieces)}
    assert vault.restore(vault.mask(text), {}) == text


def test_a_title_or_a_byte_order_mark_does_not_shift_the_columns():
    check('고객 목록\n\n"휴대폰";"주문번호"\n"«PHONE 01076678208»";"O-2839"\n')
    check("\ufeff    계좌번호    거래일자\n«ACCOUNT 110895183312»  2027-09-19\n")
