"""What people prove who they are with: passwords, codes, keys, and a birth date after its label."""

import re
from collections.abc import Iterator
from string import ascii_letters

from mapae.privacy.detectors.birth_dates import birth_after
from mapae.privacy.glossary import AMOUNT, PERSON_ID, PLAIN, TOKEN, Glossary
from mapae.privacy.spans import Span, regex, text_before

GENERATED = r"(?=[!-~]*[0-9]|[!-~]*[a-z][A-Z]|[!-~]{20})(?!https?://|\d{4}-\d\d-\d\d)[!-~]{8,}"
"""A key or a token, as against `passed`, `BTC` or a count."""

_LONG_WORD = regex(r"[A-Za-z0-9][A-Za-z0-9+/_.=-]{18,}+")
_SELF_EVIDENT = regex(
    r"(?<![A-Za-z0-9+/_-])(?:"
    r"eyJ[\w-]{8,}+\.[\w-]++\.[\w-]*"  # a JWT
    r"|(?:[sr]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[abpr]-|hf_|AIza|ya29\.|whsec_|(?:live|"
    r"test)_sk_)"
    r"(?=[\w-]{0,40}[0-9A-Z])[\w-]{16,}"
    r"|A[KS]IA[A-Z0-9]{16}"
    r"|[A-Za-z0-9+/]{86}=="  # a CI, by which identity checks know a person
    r"|MC0GCCqGSIb3DQ[A-Za-z0-9+/=]+"  # a DI
    r")",
    re.ASCII,
)
_IN_PLACE = regex(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----\s*+([\w+/=\s]*[\w+/=])"
    r"|(?:://[\w.%-]{0,64}:|jdbc:\w{1,20}:\w{1,20}:\w{1,64}/|sqlplus \w{1,64}/)([^\s/\0]{1,128})@"
    r"| -u [\w.-]{1,64}:([!-~]+)",
    re.ASCII,
)
_LOGIN = regex(r"(?i)(?:id|아이디|계정) ?/ ?$")

_BOTH = regex(r"[\w.@-]{1,64} ?/ ?([!-~]{4,})", re.ASCII)
_NOT_SECRETS = (AMOUNT, PLAIN, PERSON_ID, "BIRTH", "PHONE", "CARD", "ACCOUNT")
_OF_SOMETHING_ELSE = regex("오류|에러|내선|문의|센터|규정|정책|발급|수수료|변경일|만료|기준")

_WORD = ascii_letters + "_-"
_WORD_REST = regex(r"[A-Za-z_-]{0,20}+(?:\d(?![\d자]))?")
_SIZE = r"(?:[앞뒤뒷] ?)?(?:\d{1,2}|[두세네]|여섯|여덟) ?자리(?:수|숫자)?"
_LEAD = regex(
    rf"(?: ?(?:번호|값|코드|키|(?i:number|code|no\b\.?|key|value)))?(?: ?\([^()\n]{{1,12}}\))?"
    rf"(?:[은는이가을를]? ?(?P<size>{_SIZE}))?(?:[은는이가을를도]| is| was| to)?"
    r"""(?P<sign>[\\"'* ]{0,3}(?:[:=>|\t,]|</\w+>\s*<td[^<>]*>))?(?:<!\[CDATA\[)?"""
    r"""\s{0,20}(?P<quote>\\?["'`\[(“‘])?(?:(?i:bearer|basic) )?"""
)
_VALUE = regex(r"""[^\s"'`<>,;|\0\x7f-\U0010ffff]+""")
_NEXT_PAIR = regex(r"&\w+=")
_CLOSERS = {'"': '"', "'": "'", "`": "`", "“": "”", "‘": "’"}
_COUNTED = (
    r" ?(?:자리|글자|번째|번 ?(?:이상|틀|연속)|시간|비트|바이트|%|"
    r"(?:[회개초분일년월원건명자]|개월|만 ?원?)(?:[은는이가을를의에도만간째마씩동로으까부입]|"
    r"(?![가-힣]))|"
    r"(?i:times|digits|char|sec|min|days|bits?\b))"
)
_IS_COUNTED = regex(_COUNTED)
_NO_SECRET = regex(
    r"(?i)[\W_x]+|y|n|yes|no|true|false|null|none|nil|ok|required|invalid|expired|string|"
    r"\d{4}[-./]\d\d?[-./]\d\d?\S*|1[568]\d\d-\d{4}|v?\d+(?:\.\d+)+|\d\d?[-~:/]\d\d?|https?://.*|"
    r"[$%]?\{.*|\w+\(.*|(?:sha|aes|rsa|md|x\.|utf|base|oauth|fido|e|err|ora)-?\d+"
)
_DIGIT = regex("[0-9]")
_NOT_A_WORD = regex(r"[0-9!@#$%^&*+=~]|[a-z][A-Z]")
_SAID_OUTRIGHT = regex(
    r" ?(?:입니다|이에요|예요|이고|이야|이?라고|이래|으?로 (?:변경|바|설정|로그인|입력))"
)
_SOON_AFTER = regex(
    rf"(?:[은는이가을를에도 ,][가-힣 ,.]{{0,13}}|"
    rf"[^\d\n\0]{{0,24}}\n[^\d\n\0]{{0,10}})(\d{{4,8}})(?![\d,.:/-]\d|"
    rf"\d|{_COUNTED})"
)
_JUST_BEFORE = regex(r"(?<![\w,.-])(\d{3,8})(?:[이가은는] ?| ?이게 )(?:제 |[가-힣]{2} ?)?$")
_SIX_DIGITS = regex(r"(?<![\w.,-])[0-9]{6}(?![0-9]|[.,-][0-9])")
_RECEIVED = regex("문자|받은|받았|입력")
_ONE_BY_ONE = regex(
    r"[0-9](?:[ ,-][0-9](?![0-9])){3,7}|(?:[공영일이삼사오육칠팔구] ?){3,7}[공영일이삼사오육칠팔구]"
)
_CHANGED_TO = regex(r" ?(?:에서|[을를]|->|→|이?나|아니면|또는|/) ?([!-~]{4,})")
_CARD_CELL = regex(
    r"\d{1,2} ?번[^\d\n]{0,3}(?:[앞뒤뒷][^\d\n]{0,6}(?:2 ?자리\D{0,2})?)?\d{2,4}(?!\d)"
    r"(?:,? ?[뒤뒷][^\d\n]{0,6}(?:2 ?자리\D{0,2})?\d\d(?!\d))?"
)
_GROUPS = regex(r"(?: \d{2,4}(?![\d가-힣,.])){1,3}")
_CHECK_CODE = regex(rf"[ ,/]{{1,3}}([0-9]{{3}})(?![0-9]|[,.][0-9]|{_COUNTED})")
_EXPIRY = regex(
    r"(?<![\d/])((?:0[1-9]|1[0-2]) ?/ ?(?:20)?[2-4]\d(?! ?(?:\d\d:|결제|승인|거래|사용))"
    r"|(?<=기간 )(?:\d{4}|\d\d년 ?\d\d?월))(?![\d/])"
)


def find_credentials(text: str, glossary: Glossary) -> Iterator[Span]:
    for long in _LONG_WORD.finditer(text):
        for match in _SELF_EVIDENT.finditer(text, max(0, long.start() - 2), long.end()):
            yield Span(*match.span(), "SECRET")
    for match in (
        _IN_PLACE.finditer(text) if "@" in text or " -u " in text or "KEY--" in text else ()
    ):
        yield Span(*match.span(match.lastindex or 0), "SECRET")
    for code in _SIX_DIGITS.finditer(text) if "인증" in text else ():
        near = text[max(0, code.start() - 16) : code.end() + 16]
        is_code = (
            "인증" in near and _RECEIVED.search(near) and not _IS_COUNTED.match(text, code.end())
        )
        if is_code and glossary.label_before(text, code.start()) not in _NOT_SECRETS:
            yield Span(*code.span(), "SECRET")
    done = 0
    for word in glossary.secret_words.finditer(text.replace("İ", "I").lower()):
        start, end = word.span()
        if start < done:
            continue
        if text[end - 1].isascii():  # the whole of acntPwd2, which may also be `spin`
            before = text_before(text, start, 30)
            start -= len(before) - len(before.rstrip(_WORD))
            end = done = rest.end() if (rest := _WORD_REST.match(text, end)) else end
        said = glossary.meaning(text[start:end])
        if said == "BIRTH":
            yield from birth_after(text, end, glossary)
        elif said in ("SECRET", TOKEN):
            for span in _secrets(text, start, end, said, glossary):
                done = max(done, span.end)
                yield span


def _secrets(text: str, start: int, end: int, said: str, glossary: Glossary) -> Iterator[Span]:
    """The values that go with the label between these two places."""
    if text[start:end].replace(" ", "") == "보안카드":
        for cell in _CARD_CELL.finditer(text, end, end + 80):
            yield Span(*cell.span(), "SECRET")
    is_login = _LOGIN.search(text_before(text, start))
    if value := _value_after(text, end, said, bool(is_login)):
        yield value
        other = _CHANGED_TO.match(text, value.end)
        if other and _NOT_A_WORD.search(other[1]) and not _IS_COUNTED.match(text, other.end()):
            yield Span(*other.span(1), "SECRET")
    elif said == "SECRET":
        if later := _SOON_AFTER.match(text, end):
            is_other = _OF_SOMETHING_ELSE.search(later[0]) or later[1].endswith("000")
            if not is_other and glossary.label_before(text, later.start(1)) not in _NOT_SECRETS:
                yield Span(*later.span(1), "SECRET")
        elif earlier := _JUST_BEFORE.search(text, max(0, start - 20), start):
            yield Span(*earlier.span(1), "SECRET")


def _value_after(text: str, at: int, said: str, is_login: bool) -> Span | None:
    lead = _LEAD.match(text, at)
    if lead and said == "SECRET" and (spelt := _ONE_BY_ONE.match(text, lead.end())):
        return Span(*spelt.span(), "SECRET")
    if not lead or not (word := _VALUE.match(text, lead.end())):
        return None
    start, value = word.start(), _NEXT_PAIR.split(word[0])[0]
    closer = _CLOSERS.get((lead["quote"] or " ")[-1], "")
    if (
        closer
        and (end := text.find(closer, start, start + 200)) > 0
        and "\0" not in text[start:end]
    ):
        value = text[start:end].rstrip("\\")
    else:
        value = value.rstrip(".)]}?:\\")
    end = start + len(value)
    if is_login and (both := _BOTH.match(text, start)):  # ID/PW: kim / 1234
        return Span(*both.span(1), "SECRET")
    if not value or _NO_SECRET.fullmatch(value) or _IS_COUNTED.match(text, end):
        return None
    if said == TOKEN:
        is_secret = bool(lead[0] and re.fullmatch(GENERATED, value))
        is_secret &= len(value) >= 20 or _DIGIT.search(value) is not None
    elif value.isdigit():
        is_secret = len(value) > 2 or bool(lead["size"] and len(value) == 2)
        end = groups.end() if (groups := _GROUPS.match(text, end)) and len(value) < 4 else end
    else:
        is_assigned = closer or (lead["sign"] or " ")[-1] in ":=>"
        is_stated = _SAID_OUTRIGHT.match(text, end) or (lead[0].strip() and end == len(text))
        is_secret = len(value) > 3 and bool(is_assigned or is_stated or _NOT_A_WORD.search(value))
    return Span(start, end, "SECRET") if is_secret else None


def find_expiry_dates(text: str, found: list[Span]) -> Iterator[Span]:
    """With a card's number, its expiry date is enough to pay."""
    for card in found:
        if card.kind == "CARD" and (match := _EXPIRY.search(text, card.end, card.end + 40)):
            yield Span(*match.span(1), "SECRET")
            if check := _CHECK_CODE.match(text, match.end()):
                yield Span(*check.span(1), "SECRET")
