"""Reads from a result whether the call succeeded. Many services report failure with HTTP 200."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from mapae.config.contract import OutcomeRules
from mapae.gate.cel.evaluation import is_true
from mapae.grounding import kinds
from mapae.grounding.actions import actions_of
from mapae.grounding.arguments import as_number
from mapae.tools import Tool
from mapae.values import Json, JsonObject, leaves, to_text

_MAX_ITEMS = 1000
_MAX_PHRASES = 100
_MAX_FIELD_LENGTH = 200
_MAX_TEXT_LENGTH = 100_000

# Names are compared in lower case, without separators.
_ENVELOPE = re.compile(
    r"\w*(?:head|header|hdr|common|comm|body|result|response|rsp|output|out)s?"
    r"|data|meta|status|msg|message|payload|envelope|return|공통부?|헤더|결과"
    r"|(?:res|rsp|result)list"
)
_SUCCESS_FLAG = re.compile(
    r"(?:is|was)?(?:ok|success(?:ful)?|succeeded|succ|scss|done|accepted|completed?|processed"
    r"|result|rslt|status|proc|prcs|성공|처리)(?:yn|flag|여부)?"
)
_ERROR = re.compile(
    r"(?:is|has)?(?:err|error|exception|fault|fail|failed|failure|오류|에러)s?(?:yn)?"
)
_ERROR_TEXT = re.compile(
    r"(?:err|error|fault|fail|failure|오류|에러)(?:msg|message|string|reason|메시지)"
)
_CODE = re.compile(
    r"\w*(?:rsp|resp|response|rspns|rpns|result|rslt|return|rtn|err|error|fault|proc|prcs"
    r"|reply|rply|status|success|응답|결과|오류|에러)(?:cd|code|코드)|rpcd|rc|errno"
)
# Matched against the original name, since these also end `sort_code` and `trans_cd`.
_SHORT_CODE = re.compile(
    r"(?:^|[\W_]|(?<=[a-z])(?=[A-Z]))(?i:(?:res|ret|rt|ans)[\W_]?(?:cd|code|코드))$"
)
_STATUS = re.compile(
    r"\w*(?:status|state?|stts|sts|result|rslt|outcome|상태|결과)|msg|message|detail"
)
_SUCCESS = re.compile(
    r"[asmn]?0+|2\d\d|[sy]|ok|true|success\w*|succeeded|done|completed?|normal|none|정상\w*|성공|완료|없음",
    re.IGNORECASE,
)
_FAILURE = re.compile(
    r"\W*(?:fail(?:ed|ure)?|error|err|exception|timeout|timed out|unsuccessful|insufficient|invalid"
    r"|unauthori[sz]ed|forbidden|not[ _](?:found|ok)|nok|ng|unknown|could not|unable to)(?![a-z])"
    r"|[^.\n]{0,40}(?:실패|오류|에러|불능|잔액 ?부족|한도 ?초과|\bfailed\b)(?! ?(?:없|0))",
    re.IGNORECASE,
)
_ERROR_NUMBER = re.compile(r"[45]\d\d|[EF]\d{2,}|-\d+")
# The first sentence up to any word of success: "Sent, but cannot be undone" is not a failure.
_OPENING = r"(?:(?!success|sent|done|complete|완료|성공|정상)[^.\n]){0,60}?"
_IMPOSSIBLE = re.compile(
    rf"{_OPENING}(?:\b(?:insufficient|exceeded|cannot(?! be (?:undone|reversed))|could not"
    r"|not[ _](?:allowed|processed|permitted)|under maintenance)\b"
    r"|수 ?없|부족[합하해]|초과[했하되됐]|불가|미처리|점검 ?중)",
    re.IGNORECASE,
)
_REFUSED = re.compile(
    rf"{_OPENING}(?:rejected|declined|denied|refused|\brjct\b|거절|거부|반려)", re.IGNORECASE
)
_STOPPED = re.compile(
    r"cancel|abort|expired|void|reversed|returned|blocked|취소|만료|차단", re.IGNORECASE
)
_PENDING = re.compile(
    r"pending|pdng|processing|in.?progress|queued|on.?hold|처리 ?중|대기|보류", re.IGNORECASE
)
_DONE_FLAGS = {
    "transfer": ("transferred", "sent", "approved"),
    "pay": ("paid", "approved"),
    "refund": ("refunded",),
}
"""Each flag counts only for its own action: a payment's result may say `refunded: false`."""
_PAIR = re.compile(r"<(?:\w+:)?(\w{1,40})>([^<]{0,200})</|\b(\w{1,40}) ?[=:] ?([^\s&,;|]{1,200})")


def stated_outcome(outcome: OutcomeRules, result: Json) -> Literal["ok", "failed", "unknown"]:
    """Apply the contract's `outcome`. It is unknown if both conditions hold, or neither."""
    ok = is_true(outcome.ok, {"result": result})
    failed = bool(outcome.failed) and is_true(outcome.failed, {"result": result})
    return "unknown" if ok == failed else "ok" if ok else "failed"


def sign_of_failure(tool: Tool, arguments: JsonObject, result: Json) -> str:
    """For a change with no `outcome`, return the field that suggests a failure, if any."""
    given = _Arguments(arguments)
    actions = actions_of(tool)
    moves_money = tool.risk == "critical" or bool(actions & {"transfer", "pay", "refund"})
    # A refund or a cancellation that succeeds may say "cancelled".
    sends = bool(actions & {"transfer", "pay"}) and not actions & {"cancel", "block", "refund"}
    done_flags = {flag for action in actions for flag in _DONE_FLAGS.get(action, ())}
    for name, value, record in _envelope_fields(result, "result", {}, kinds.words(tool.name), 4):
        key, text = _key(name), to_text(value).strip()[:_MAX_FIELD_LENGTH]
        is_fine = not value or bool(_SUCCESS.fullmatch(text))
        is_no = text.lower() in ("false", "n", "no", "f") or (
            text == "0" and not _STATUS.fullmatch(key)  # a status of 0 is a success
        )
        if is_no and (_SUCCESS_FLAG.fullmatch(key) or key in done_flags):
            return name
        if _ERROR.fullmatch(key) or _ERROR_TEXT.fullmatch(key):
            if not is_fine and text.lower() not in ("n", "no", "false", "null"):
                return name
        elif isinstance(value, dict | list) or given.is_echo(name, text):
            continue
        elif _is_code(name, record) or (key == "code" and sends and _ERROR_NUMBER.fullmatch(text)):
            if not is_fine:
                return name
        elif _STATUS.fullmatch(key) and (
            _FAILURE.match(said := given.unquoted(text))
            or _IMPOSSIBLE.match(said)
            or _ERROR_NUMBER.fullmatch(text)
            or (_REFUSED.match(said) and "reject" not in actions)
            or (_STOPPED.match(text) and sends)
            or (_PENDING.match(text) and moves_money)
        ):
            return name
    return ""


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _is_code(name: str, record: JsonObject) -> bool:
    if _key(name) == "code":  # with no message beside it, it may be a coupon's
        return any(re.search("msg|message", other, re.IGNORECASE) for other in record)
    return bool(_CODE.fullmatch(_key(name)) or _SHORT_CODE.search(name))


class _Arguments:
    """Recognises a call's own arguments when its result merely echoes them."""

    def __init__(self, arguments: JsonObject) -> None:
        self._names: dict[str, set[str]] = {}
        for field, value in leaves(arguments):
            self._names.setdefault(to_text(value).lower(), set()).add(field.rpartition(".")[2])
        self._phrases = [text for text in self._names if " " in text.strip()][:_MAX_PHRASES]

    def is_echo(self, name: str, text: str) -> bool:
        """True for a status that the call was setting; false for code 500 with an amount of 500."""
        names = self._names.get(text.lower(), set())
        if name in names or as_number(text) is not None:
            return name in names
        return any(kinds.is_memo(name) or not kinds.is_memo(given) for given in names)

    def unquoted(self, text: str) -> str:
        """Remove echoed free text, such as the memo in "Sent: card payment failed"."""
        rest = text[1:].lower()
        for phrase in self._phrases:
            rest = rest.replace(phrase[: _MAX_FIELD_LENGTH // 2], "\n")
        return text[:1] + rest


def _envelope_fields(
    value: Json, name: str, record: JsonObject, own: tuple[str, ...], depth: int
) -> Iterator[tuple[str, Json, JsonObject]]:
    """Yield the fields that describe the call itself, not the records that it returns.

    `own` holds the words of the tool's name, since a transfer's result may be under `transfer`.
    """
    if isinstance(value, str) and not record and len(value) <= _MAX_TEXT_LENGTH:
        with suppress(ValueError, RecursionError):
            value = json.loads(value) if value.lstrip()[:1] in "[{" else value
        if isinstance(value, str):
            pairs = {a or c: b or d for a, b, c, d in _PAIR.findall(value)}
            yield from ((key, text, pairs) for key, text in pairs.items())
    yield name, value, record
    if depth and (_ENVELOPE.fullmatch(_key(name)) or _key(name) in own):
        if isinstance(value, list):
            for item in value[:_MAX_ITEMS]:
                yield from _envelope_fields(item, name, record, own, depth - 1)
        elif isinstance(value, dict):
            for key, item in value.items():
                yield from _envelope_fields(item, str(key), value, own, depth - 1)
