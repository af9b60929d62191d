"""What a field's name, or the label before a value in a text, says about the value."""

import re
from functools import lru_cache

from mapae.privacy.lazy import regex

PLAIN = "plain"
"""A time or a business id: a number here is not guessed at."""
AMOUNT = "amount"
"""Nor is one here, if it is written as an amount is."""
ROLE = "role"
"""A person, or perhaps a user id or a company: `owner`, `수취인`."""
PARTY = "party"
"""Where something goes or comes from: an account, a place or a time."""
COMPANY = "company"
"""A corporation's number, which is shaped like a resident's."""
ANY_NAME = "any name"
"""A person's name or a product's."""
EITHER_NAME = "either name"
"""In a record of both a person and goods: an order, a loan."""

ROLE_WORDS = (
    "고객|회원|담당자?|신청[인자]|청구인|민원인|신고[인자]|대표자?|소유[자주]|가입자|계약자|보험자|"
    "수익자|수[취신령][인자]|[송입]금[인자]|발신[인자]|"
    "받는 ?(?:분|사람|이)|보[내낸]는? ?(?:분|사람|이)|"
    "임[대차]인|양[도수]인|매[도수]인|채[무권]자|"
    "보증인|대리인|명의[인자]|보호자|배우자|환자|근로자|"
    "직원|상담[원사]|작성자|승인자|결재자|요청자|주문자|구매자|예약자|지원자|대상자|사용자|이용자|"
    "소비자|피해자|피의자|피고인?|원고|고[소발]인|"
    "진술인|참고인|증인|의무자|납세자|세대주|차주|본인|"
    "위임[인자]|수임[인자]|상속인|운전자|학생|수검자|책임자|관리자|확인자|평가자|면접관|참석자"
)
_ROLES = (
    "customer|cust|client|member|user|employee|emp|staff|person|people|holder|cardholder|owner|"
    "recipient|receiver|sender|payee|payer|beneficiary|depositor|remitter|applicant|borrower|"
    "guarantor|insured|patient|buyer|orderer|contact|manager|approver|requester|author|guardian|"
    "spouse|passenger|guest|driver|student|assignee|representative|ceo|dpstr|rcvr"
)
_PERSON = rf"(?:(?<![a-z])(?:{_ROLES})s?|{ROLE_WORDS})"


def _ending(english: str, korean: str) -> re.Pattern[str]:
    return regex(rf"(?:(?<![a-z])(?:{english})(?:e?s)?|{korean})$")


_MEANINGS = {
    "EMAIL": _ending("e?_?mail(?:_addr(?:ess)?)?|eml", "메일_?(?:주소)?"),
    "RRN": _ending(
        "rrn|rrno|rnno|frn|ssn|jumin|(?:resident|alien|foreigner)(?:_reg(?:istration)?)?|national",
        "(?:주민|외국인)_?(?:등록)?증?|실명|주민_?법인_?(?:등록)?",
    ),
    COMPANY: _ending("corp(?:orat(?:e|ion))?(?:_reg(?:istration)?)?|jurir|crno", "법인_?(?:등록)?"),
    "PHONE": _ending(
        "(?:tele|cell|mobile|hand)?phone|tel|mobile|mbl|cell|hp|fax|msisdn",
        "전화|연락처|[휴핸][대드]폰|팩스",
    ),
    "CARD": _ending("(?:credit)?card|pan|crd", "카드"),
    "ACCOUNT": _ending("account|acc?n?t|acc|acno|iban", "계좌|통장"),
    "PASSPORT": _ending("passport", "여권"),
    "LICENSE": _ending("licen[cs]e", "면허증?"),
    "ADDRESS": _ending(
        "(?<!ip_)(?<!mac_)addr(?:ess)?(?:_line|_detail)?|street", "주소지?|거주지|배송지"
    ),
    "NAME": regex(
        r"(?:(?<![a-z])(?:(?:full|first|last|given|family|sur|real|middle|maiden)_?name"
        r"|(?:account|card)_?holder)"
        rf"|(?<![a-z])(?!user){_PERSON}_?(?:name|nm|명|이름)|성명|성함|예금주명?"
        r"|(?:^|_)(?:제|내|저의|my|his|her)_?(?:이름|name))$"
    ),
    ROLE: regex(rf"(?:{_PERSON}(?:_?name|_nm)?|account_name|_by|수신|발신|참조)$"),
    PARTY: regex("^(?:from|to|src|dst|dest|destination)$"),
    ANY_NAME: regex(r"^(?:(?:kor?|eng?|kr|korean|english|display)_)?(?:name|nm)s?$|이름$"),
    AMOUNT: _ending(
        "amount|amt|balance|bal|price|total|sum|fee|cost|limit|paid|salary|revenue|count|quantity|"
        "qty|volume|cap|size|bytes|asset|liabilitie|equity|capital|debt|income|profit|loss|sale|"
        "expense|principal|deposit|turnover|aum|krw|usd",
        "[가-힣]액|[합총소누]계|(?:대|원|자본|잉여|예수|대출|보증)금|잔고|가격|한도|매출|수량|"
        "손익|[이수]익|손실|자산|부채|자본|비용|시총",
    ),
    PLAIN: _ending(
        "order|ord|invoice|tracking|transaction|txn?|trace|ref|reference|receipt|serial|seq|sku|"
        "isbn|barcode|code|uuid|key|version|time|timestamp|ts|date|at|ms|epoch|created|updated|"
        "expires|policy|ticket|approval",
        "주문|송장|거래|승인|접수|증권|문서|관리|일련|예약|계약|사건|상품|코드|"
        "사업자_?(?:등록)?|시각|일시|타임스탬프",
    ),
}
_NUMBER = regex(
    r"(?:_?(?:number|num|nbr|(?<!\b(?:ac|r[rn]|cr))(?<!_(?:ac|r[rn]))no|번호)"
    r"|(?:^|_)(?:id|value|list|info|kor?|eng?|kr|front|back))s?$"
)
_LINES = regex("line|detail|road|base|full|상세|도로명|지번")
_WORD_BREAK = regex(r"(?<=[a-z])(?=[A-Z])|[\W\d_]+")
_LABEL = regex(
    r"""([A-Za-z가-힣][\w ]*?)(?:[은는이가을를]| is)?(?:\([^()]*\))?[\\"'*\s:=(#./\[>]*$"""
)
_NEXT_CELL = regex(r"</t[hd]>\s*<td[^<>]*>|<!\[CDATA\[")


@lru_cache(maxsize=4096)
def meaning(field: str, parent: str = "") -> str:
    """A kind, one of the meanings above, or nothing. The last word of a name decides."""
    words = _WORD_BREAK.sub("_", field[-60:]).strip("_").lower()
    head = _NUMBER.sub("", words)
    if not head and parent:  # account.number
        return meaning(f"{parent}_{words}")
    found = next((name for name, rule in _MEANINGS.items() if rule.search(head)), "")
    if found == ANY_NAME and parent:
        return {ROLE: ROLE, "NAME": "NAME", "": ANY_NAME}.get(meaning(parent), ANY_NAME)
    if not found and parent and meaning(parent) == "ADDRESS" and _LINES.search(head):
        return "ADDRESS"
    if found == AMOUNT and head != words:  # sale_no
        return PLAIN
    is_id = re.search(r"(?:^|_)ids?$", words)
    return PLAIN if is_id and found in ("", "NAME", ANY_NAME) else found


def label_before(text: str, at: int) -> str:
    """The meaning of the words that lead up to that place, as in `계좌번호: ` or `"phone": "`."""
    before = text[max(0, at - 32) : at]
    label = _LABEL.search(_NEXT_CELL.sub(":", before) if "<" in before else before)
    return meaning(" ".join(label[1].split()[-3:])) if label else ""
