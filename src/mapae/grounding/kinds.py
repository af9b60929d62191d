"""Infers a value's kind from its field name: `to_account_id` identifies an `account`."""

import re
from functools import lru_cache


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_ID_WORDS = word_set("id no num nbr number uuid guid uid ref reference serial")
_CODE_WORDS = frozenset({"code", "cd", "key", "symbol", "ticker", "sku", "isbn"})
"""These also name identifiers, but ones that may be common knowledge."""
_PUBLIC_CODES = word_set(
    "currency country language lang locale region city airport zip postal post area state iso bank "
    "swift stock ticker symbol isbn sku market exchange reason purpose status type category class "
    "error color colour tax hs icd diagnosis mcc industry python js javascript sql html script"
)
"""Kinds whose codes come from a standard or a fixed list, and do not identify a record."""
PERSONAL = frozenset({"name", "phone", "email"})
"""The kinds of value by which a person is searched for."""
PEOPLE = word_set(
    "customer user member employee guest subscriber patient person people contact borrower holder "
    "policyholder tenant resident student directory applicant investor owner passenger driver "
    "depositor taxpayer participant caller buyer"
)
_ID_KINDS = frozenset(
    {"account", "card", "phone", "email", "iban", "rrn", "passport", "user", "cif"}
)
_RECIPIENT_WORDS = word_set("to recipient payee beneficiary receiver")
_AMOUNT_WORDS = word_set(
    "amount amt price total sum fee cost limit balance won krw usd cent quantity qty "
    "rate percent point share discount salary paid payout premium outstanding principal "
    "금액 가격 한도 수량 잔액"
)
_MEMO_WORDS = word_set(
    "memo note reason comment message msg text body content description desc summary title subject "
    "detail info why remark rmk rmrk narrative purpose cntn ctnt rsn 메모 사유 적요 내용 제목 비고"
)
_TEXT_WORDS = _MEMO_WORDS | word_set(
    "query question task prompt keyword search expression sql statement path file filename url "
    "topic label tag"
)
_SETTING_WORDS = word_set(
    "page offset size top max result row timeout second ms width height cursor "
    "version year month day date time hour minute at since until timestamp ymd dt 일자 "
    "날짜 duration color colour"
)
_FILLER_WORDS = word_set(
    "from to source src target dest destination new old current the a an all my list "
    "detail info information status history record data value item result row recent "
    "latest open"
)
_SAME = {
    "phone": "tel telephone mobile cell cellphone hp telno 전화 연락처 휴대폰 핸드폰",
    "account": "acct acnt acc acno 계좌 계정",
    "customer": "cust cus client 고객",
    "email": "mail 이메일 메일",
    "name": "nm 이름 성명",
    "rrn": "resident ssn jumin 주민 주민등록",
    "transaction": "txn tx trx trns 거래",
    "card": "crd 카드",
    "order": "ord 주문",
    "charge": "결제",
    "claim": "청구",
    "policy": "증권",
    "contract": "계약",
    "loan": "대출",
    "member": "회원",
    "employee": "emp staff 직원 사원",
    "product": "prod 상품 제품",
    "invoice": "청구서",
    "tracking": "송장 운송장",
    "shipment": "배송",
    "booking": "reservation 예약",
    "ticket": "티켓",
    "room": "객실",
    "deposit": "예금",
    "payment": "납부",
    "bill": "고지서",
    "user": "login username handle 사용자",
    "birth": "dob birthday birthdate 생년월일",
    "time": "dtime dtm dttm datetime",
    "limit": "한도",
    "balance": "잔액 잔고",
    "amount": "amt am tram 금액",
    "total": "합계 총액",
    "point": "포인트",
    "mile": "마일리지",
    "flight": "편명 항공편",
    "cash": "예수금 현금",
    "stock": "재고",
    "credit": "신용",
    "debit": "체크 직불",
    "id": "아이디",
    "number": "번호",
    "code": "코드",
}
_USUAL = {other: word for word, others in _SAME.items() for other in others.split()}
_KOREAN = sorted((w for w in (*_USUAL, *_AMOUNT_WORDS, *_TEXT_WORDS) if not w.isascii()), key=len)
_WORD = re.compile(rf"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*|{'|'.join(reversed(_KOREAN))}")
_COUNTED = re.compile(
    r"(?:^|_|(?<=[a-z])(?=[A-Z]))"
    r"(?i:(?:hour|day|night|week|month|year|seat|unit|mile|install?ment)s|count|[gm]b)$"
)
_QUALIFIER = re.compile(r"(?i:[_ -](?:by|for|of|from|with)[_ -])|(?<=[a-z])(?:By|For|Of)(?=[A-Z])")


@lru_cache(maxsize=4096)
def words(text: str) -> tuple[str, ...]:
    """Split a name into lower-case, singular words, with abbreviations expanded."""
    found = (_singular(word.lower()) for word in _WORD.findall(text[:2000]))
    return tuple(_USUAL.get(word, word) for word in found)


@lru_cache(maxsize=4096)
def kind_of(field: str) -> str:
    """Return what the value is or identifies, or "" if the name does not say, as with `id`."""
    generic = _ID_WORDS | _CODE_WORDS - {"sku", "isbn", "ticker", "symbol"} | _FILLER_WORDS
    return next((word for word in reversed(words(field)) if word not in generic), "")


@lru_cache(maxsize=4096)
def subject_of(tool: str) -> str:
    """Return what a tool is about: `customer` for `find_customer_by_phone`."""
    head = _QUALIFIER.split(tool)[0]
    verbs = ("get", "find", "search", "lookup", "look", "up", "fetch", "read", "show", "query")
    return kind_of(" ".join(word for word in words(head) if word not in verbs))


@lru_cache(maxsize=4096)
def is_identifier(field: str) -> bool:
    return is_private_identifier(field) or bool(_CODE_WORDS.intersection(words(field)[-1:]))


@lru_cache(maxsize=4096)
def is_private_identifier(field: str) -> bool:
    """Return whether only the user or the company's systems can know the value."""
    last, kind = words(field)[-1:], kind_of(field)
    if last in (("code",), ("cd",)):
        return bool(kind) and kind not in _PUBLIC_CODES and not is_setting(field)
    return bool((_ID_WORDS | _ID_KINDS).intersection(last)) and not is_setting(field)


def is_amount(field: str) -> bool:
    return not _AMOUNT_WORDS.isdisjoint(words(field)) and not is_identifier(field)


def is_count(field: str) -> bool:
    """Return whether the field counts units, as `days` does and `day` does not."""
    return bool(_COUNTED.search(field))


def is_recipient(field: str) -> bool:
    said = [word for word in words(field) if word != "name"]
    return not _RECIPIENT_WORDS.isdisjoint(said[-1:])


def is_free_text(field: str) -> bool:
    return not _TEXT_WORDS.isdisjoint(words(field)[-1:])


def is_memo(field: str) -> bool:
    """Return whether the field is descriptive free text, such as a reason or a note."""
    return not _MEMO_WORDS.isdisjoint(words(field)[-1:])


@lru_cache(maxsize=4096)
def is_setting(field: str) -> bool:
    """Return whether the field is a page size, date or the like, which a model may choose."""
    said = words(field)
    if said[-1:] in (("id",), ("uuid",), ("guid",)):  # page_id
        return False
    is_bound = "per" in said or said[-1:] == ("max",)  # limit_per_day
    return kind_of(field) in _SETTING_WORDS and not (is_bound and _AMOUNT_WORDS & set(said))


def _singular(word: str) -> str:
    if word.endswith("ies") and len(word) > 4:
        return f"{word[:-3]}y"
    if word.endswith(("sses", "xes", "ches")):
        return word[:-2]
    is_plural = word.endswith("s") and not word.endswith(("ss", "us", "is", "trns"))
    return word[:-1] if is_plural and (len(word) > 3 or word == "ids") else word
