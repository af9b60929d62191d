"""Detects credentials: passwords, PINs, one-time codes, API keys and labelled birth dates."""

import re
from collections.abc import Iterator
from string import ascii_letters

from mapae.privacy.detectors.birth_dates import find_births_after_label
from mapae.privacy.glossary import AMOUNT, NON_PERSONAL, PERSON_ID, TOKEN, Glossary
from mapae.privacy.spans import Span, lazy_regex, text_before

GENERATED_SECRET = (
    r"(?=[!-~]*[0-9]|[!-~]*[a-z][A-Z]|[!-~]{20})(?!https?://|\d{4}-\d\d-\d\d)[!-~]{8,}"
)
"""Matches a generated key or token, but not a value such as `passed`, `BTC` or a count."""

_LONG_WORD = lazy_regex(r"[A-Za-z0-9][A-Za-z0-9+/_.=-]{18,}+")
_KNOWN_SECRET_FORMAT = lazy_regex(
    r"(?<![A-Za-z0-9+/_-])(?:"
    r"eyJ[\w-]{8,}+\.[\w-]++\.[\w-]*"  # a JWT
    r"|(?:[sr]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[abpr]-|hf_|AIza|ya29\.|whsec_|(?:live|"
    r"test)_sk_)"
    r"(?=[\w-]{0,40}[0-9A-Z])[\w-]{16,}"
    r"|A[KS]IA[A-Z0-9]{16}"
    r"|[A-Za-z0-9+/]{86}=="  # a CI (연계정보), which identifies a person to Korean identity checks
    r"|MC0GCCqGSIb3DQ[A-Za-z0-9+/=]+"  # a DI (중복가입확인정보)
    r")",
    re.ASCII,
)
"""Secrets whose format identifies them without a label."""
_EMBEDDED_SECRET = lazy_regex(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----\s*+([\w+/=\s]*[\w+/=])"
    r"|(?:://[\w.%-]{0,64}:|jdbc:\w{1,20}:\w{1,20}:\w{1,64}/|sqlplus \w{1,64}/)([^\s/\0]{1,128})@"
    r"| -u [\w.-]{1,64}:([!-~]+)",
    re.ASCII,
)
"""A PEM private key, or the password in a URL, a connection string or `curl -u`."""
_LOGIN_LABEL = lazy_regex(r"(?i)(?:id|아이디|계정) ?/ ?$")

_LOGIN_AND_PASSWORD = lazy_regex(r"[\w.@-]{1,64} ?/ ?([!-~]{4,})", re.ASCII)
_NON_SECRET_MEANINGS = (AMOUNT, NON_PERSONAL, PERSON_ID, "BIRTH", "PHONE", "CARD", "ACCOUNT")
_UNRELATED_CONTEXT = lazy_regex("오류|에러|내선|문의|센터|규정|정책|발급|수수료|변경일|만료|기준")

_WORD_CHARACTERS = ascii_letters + "_-"
_WORD_REST = lazy_regex(r"[A-Za-z_-]{0,20}+(?:\d(?![\d자]))?")
_DIGIT_COUNT = r"(?:[앞뒤뒷] ?)?(?:\d{1,2}|[두세네]|여섯|여덟) ?자리(?:수|숫자)?"
_LABEL_TO_VALUE = lazy_regex(
    rf"(?: ?(?:번호|값|코드|키|(?i:number|code|no\b\.?|key|value)))?(?: ?\([^()\n]{{1,12}}\))?"
    rf"(?:[은는이가을를]? ?(?P<size>{_DIGIT_COUNT}))?(?:[은는이가을를도]| is| was| to)?"
    r"""(?P<sign>[\\"'* ]{0,3}(?:[:=>|\t,]|</\w+>\s*<td[^<>]*>))?(?:<!\[CDATA\[)?"""
    r"""\s{0,20}(?P<quote>\\?["'`\[(“‘])?(?:(?i:bearer|basic) )?"""
)
"""The text between a label and its value, such as a particle, a colon or a quote."""
_VALUE = lazy_regex(r"""[^\s"'`<>,;|\0\x7f-\U0010ffff]+""")
_NEXT_PAIR = lazy_regex(r"&\w+=")
_CLOSING_QUOTES = {'"': '"', "'": "'", "`": "`", "“": "”", "‘": "’"}
_UNIT = (
    r" ?(?:자리|글자|번째|번 ?(?:이상|틀|연속)|시간|비트|바이트|%|"
    r"(?:[회개초분일년월원건명자]|개월|만 ?원?)(?:[은는이가을를의에도만간째마씩동로으까부입]|"
    r"(?![가-힣]))|"
    r"(?i:times|digits|char|sec|min|days|bits?\b))"
)
"""A unit that makes the number before it a quantity, as in 6자리 or "3 times"."""
_UNIT_AFTER = lazy_regex(_UNIT)
_NON_SECRET_VALUE = lazy_regex(
    r"(?i)[\W_x]+|y|n|yes|no|true|false|null|none|nil|ok|required|invalid|expired|string|"
    r"\d{4}[-./]\d\d?[-./]\d\d?\S*|1[568]\d\d-\d{4}|v?\d+(?:\.\d+)+|\d\d?[-~:/]\d\d?|https?://.*|"
    r"[$%]?\{.*|\w+\(.*|(?:sha|aes|rsa|md|x\.|utf|base|oauth|fido|e|err|ora)-?\d+"
)
_DIGIT = lazy_regex("[0-9]")
_PASSWORD_LIKE = lazy_regex(r"[0-9!@#$%^&*+=~]|[a-z][A-Z]")
_STATEMENT_ENDING = lazy_regex(
    r" ?(?:입니다|이에요|예요|이고|이야|이?라고|이래|으?로 (?:변경|바|설정|로그인|입력))"
)
_NUMBER_AFTER_LABEL = lazy_regex(
    rf"(?:[은는이가을를에도 ,][가-힣 ,.]{{0,13}}|"
    rf"[^\d\n\0]{{0,24}}\n[^\d\n\0]{{0,10}})(\d{{4,8}})(?![\d,.:/-]\d|"
    rf"\d|{_UNIT})"
)
_NUMBER_BEFORE_LABEL = lazy_regex(
    r"(?<![\w,.-])(\d{3,8})(?:[이가은는] ?| ?이게 )(?:제 |[가-힣]{2} ?)?$"
)
_SIX_DIGITS = lazy_regex(r"(?<![\w.,-])[0-9]{6}(?![0-9]|[.,-][0-9])")
_SMS_CONTEXT = lazy_regex("문자|받은|받았|입력")
_SPELLED_DIGITS = lazy_regex(
    r"[0-9](?:[ ,-][0-9](?![0-9])){3,7}|(?:[공영일이삼사오육칠팔구] ?){3,7}[공영일이삼사오육칠팔구]"
)
_SECOND_VALUE = lazy_regex(r" ?(?:에서|[을를]|->|→|이?나|아니면|또는|/) ?([!-~]{4,})")
_SECURITY_CARD_CELL = lazy_regex(
    r"\d{1,2} ?번[^\d\n]{0,3}(?:[앞뒤뒷][^\d\n]{0,6}(?:2 ?자리\D{0,2})?)?\d{2,4}(?!\d)"
    r"(?:,? ?[뒤뒷][^\d\n]{0,6}(?:2 ?자리\D{0,2})?\d\d(?!\d))?"
)
_MORE_DIGIT_GROUPS = lazy_regex(r"(?: \d{2,4}(?![\d가-힣,.])){1,3}")
_CVC = lazy_regex(rf"[ ,/]{{1,3}}([0-9]{{3}})(?![0-9]|[,.][0-9]|{_UNIT})")
_EXPIRY = lazy_regex(
    r"(?<![\d/])((?:0[1-9]|1[0-2]) ?/ ?(?:20)?[2-4]\d(?! ?(?:\d\d:|결제|승인|거래|사용))"
    r"|(?<=기간 )(?:\d{4}|\d\d년 ?\d\d?월))(?![\d/])"
)


def find_credentials(text: str, glossary: Glossary) -> Iterator[Span]:
    for long_word in _LONG_WORD.finditer(text):
        for match in _KNOWN_SECRET_FORMAT.finditer(
            text, max(0, long_word.start() - 2), long_word.end()
        ):
            yield Span(*match.span(), "SECRET")
    for match in (
        _EMBEDDED_SECRET.finditer(text) if "@" in text or " -u " in text or "KEY--" in text else ()
    ):
        yield Span(*match.span(match.lastindex or 0), "SECRET")
    for code in _SIX_DIGITS.finditer(text) if "인증" in text else ():
        near = text[max(0, code.start() - 16) : code.end() + 16]
        is_code = (
            "인증" in near and _SMS_CONTEXT.search(near) and not _UNIT_AFTER.match(text, code.end())
        )
        if is_code and glossary.label_before(text, code.start()) not in _NON_SECRET_MEANINGS:
            yield Span(*code.span(), "SECRET")
    scanned_to = 0
    for word in glossary.secret_words.finditer(text.replace("İ", "I").lower()):
        start, end = word.span()
        if start < scanned_to:
            continue
        if text[end - 1].isascii():  # extend to the whole word: acntPwd2 is a label, `spin` is not
            before = text_before(text, start, 30)
            start -= len(before) - len(before.rstrip(_WORD_CHARACTERS))
            end = scanned_to = rest.end() if (rest := _WORD_REST.match(text, end)) else end
        meaning = glossary.meaning(text[start:end])
        if meaning == "BIRTH":
            yield from find_births_after_label(text, end, glossary)
        elif meaning in ("SECRET", TOKEN):
            for span in _find_labelled_secrets(text, start, end, meaning, glossary):
                scanned_to = max(scanned_to, span.end)
                yield span


def _find_labelled_secrets(
    text: str, start: int, end: int, meaning: str, glossary: Glossary
) -> Iterator[Span]:
    """Find the secret values that belong to the label at `text[start:end]`."""
    if text[start:end].replace(" ", "") == "보안카드":
        for cell in _SECURITY_CARD_CELL.finditer(text, end, end + 80):
            yield Span(*cell.span(), "SECRET")
    is_login = _LOGIN_LABEL.search(text_before(text, start))
    if value := _secret_after_label(text, end, meaning, bool(is_login)):
        yield value
        other = _SECOND_VALUE.match(text, value.end)
        if other and _PASSWORD_LIKE.search(other[1]) and not _UNIT_AFTER.match(text, other.end()):
            yield Span(*other.span(1), "SECRET")
    elif meaning == "SECRET":
        if later := _NUMBER_AFTER_LABEL.match(text, end):
            is_other = _UNRELATED_CONTEXT.search(later[0]) or later[1].endswith("000")
            if (
                not is_other
                and glossary.label_before(text, later.start(1)) not in _NON_SECRET_MEANINGS
            ):
                yield Span(*later.span(1), "SECRET")
        elif earlier := _NUMBER_BEFORE_LABEL.search(text, max(0, start - 20), start):
            yield Span(*earlier.span(1), "SECRET")


def _secret_after_label(text: str, at: int, meaning: str, is_login: bool) -> Span | None:
    """Return the secret that directly follows a label ending at index `at`, if there is one."""
    gap = _LABEL_TO_VALUE.match(text, at)
    if gap and meaning == "SECRET" and (spelled := _SPELLED_DIGITS.match(text, gap.end())):
        return Span(*spelled.span(), "SECRET")
    if not gap or not (word := _VALUE.match(text, gap.end())):
        return None
    start, value = word.start(), _NEXT_PAIR.split(word[0])[0]
    closing_quote = _CLOSING_QUOTES.get((gap["quote"] or " ")[-1], "")
    if (
        closing_quote
        and (end := text.find(closing_quote, start, start + 200)) > 0
        and "\0" not in text[start:end]
    ):
        value = text[start:end].rstrip("\\")
    else:
        value = value.rstrip(".)]}?:\\")
    end = start + len(value)
    if is_login and (login := _LOGIN_AND_PASSWORD.match(text, start)):  # ID/PW: kim / 1234
        return Span(*login.span(1), "SECRET")
    if not value or _NON_SECRET_VALUE.fullmatch(value) or _UNIT_AFTER.match(text, end):
        return None
    if meaning == TOKEN:
        is_secret = bool(gap[0] and re.fullmatch(GENERATED_SECRET, value))
        is_secret &= len(value) >= 20 or _DIGIT.search(value) is not None
    elif value.isdigit():
        is_secret = len(value) > 2 or bool(gap["size"] and len(value) == 2)
        end = (
            groups.end()
            if (groups := _MORE_DIGIT_GROUPS.match(text, end)) and len(value) < 4
            else end
        )
    else:
        is_assigned = closing_quote or (gap["sign"] or " ")[-1] in ":=>"
        is_stated = _STATEMENT_ENDING.match(text, end) or (gap[0].strip() and end == len(text))
        is_secret = len(value) > 3 and bool(
            is_assigned or is_stated or _PASSWORD_LIKE.search(value)
        )
    return Span(start, end, "SECRET") if is_secret else None


def find_expiry_dates(text: str, found: list[Span]) -> Iterator[Span]:
    """Find the expiry date and CVC after each card number, since together they allow a payment."""
    for card in found:
        if card.kind == "CARD" and (match := _EXPIRY.search(text, card.end, card.end + 40)):
            yield Span(*match.span(1), "SECRET")
            if cvc := _CVC.match(text, match.end()):
                yield Span(*cvc.span(1), "SECRET")
