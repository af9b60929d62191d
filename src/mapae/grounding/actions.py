"""Recognises action words (refund, block...) in English and Korean requests, tools and answers."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache

from mapae.tools import Tool
from mapae.values import JsonObject


@dataclass(frozen=True)
class _Words:
    verbs: str
    """English verbs, which are regular unless `past` lists them."""
    nouns: str
    """Korean nouns that take 하다 or 되다."""
    native: str = ""
    """Native Korean verbs: the request form, then a slash and the past form."""
    past: str = ""
    phrases: str = ""
    """Other ways to ask for it, as a regular expression."""


_ACTIONS = {
    "unblock": _Words(
        "unblock unfreeze unlock reactivate unsuspend activate enable resume",
        "해제 재개",
        "풀어/풀었 살려/살렸",
        "unfrozen",
        r"\b(?:turn|switch)(?: \w+){0,3} on\b|\blift the \w+",
    ),
    "block": _Words(
        "block freeze suspend lock deactivate disable",
        "정지 차단 동결 잠금",
        "막아/막았",
        "frozen",
        r"\b(?:turn|switch|shut|cut)(?: \w+){0,3} off\b",
    ),
    "refund": _Words(
        "refund reimburse",
        "환불 환급",
        "돌려줘/돌려드렸",
        phrases=r"\bmoney back\b|\bgive(?: \S+){0,3} back\b|돌려 ?[주드]",
    ),
    "cancel": _Words("cancel void revoke terminate", "취소 철회 해지"),
    "transfer": _Words("transfer send wire remit", "이체 송금 발송 전송", "보내/보냈", "sent"),
    "pay": _Words(
        "pay repay settle disburse approve accept",
        "지급 납부 상환 승인",
        past="paid repaid",
        phrases=r"\bpay-?out\b",
    ),
    "reject": _Words(
        "reject decline deny refuse",
        "부지급 반려 거절 거부 기각",
        past="denied",
        phrases=r"\bturn(?: \w+){0,3} down\b",
    ),
    "update": _Words(
        "update change set modify raise lower increase decrease reduce reschedule assign",
        "변경 수정 상향 하향 설정 조정 증액 감액 배정",
        "바꿔/바꿨 올려/올렸 낮춰/낮췄 내려/내렸 늘려/늘렸 줄여/줄였",
        "set modified",
        r"(?:바꾸|올리|낮추|내리|늘리|줄이)(?:고 싶|려고|길 )",
    ),
    "create": _Words(
        "create add register issue reissue book schedule submit file grant award",
        "등록 생성 발급 접수 신청 개설 추가 적립 가입",
        "넣어/넣었",
        phrases=r"\bgive (?:him|her|them) (?=\d)",
    ),
    "waive": _Words(
        "waive exempt deduct",
        "면제 감면 차감",
        "깎아/깎았",
        phrases=r"\b(?:take|knock|write)(?: \S+){0,4} off\b|빼 ?[주줘드]"
        r"|\bcredit (?:it|them|that|back|all|the|his|her|their|an?)\b",
    ),
    "extend": _Words("extend renew postpone defer", "연장 갱신 연기 유예", "미뤄/미뤘", "deferred"),
    "trade": _Words("buy sell purchase", "매수 매도 구매 매입 환매", "팔아/팔았", "bought sold"),
    "reset": _Words("reset restore", "초기화 재설정 복구", past="reset"),
    "delete": _Words("delete remove close", "삭제 제거 폐기 종결", "지워/지웠"),
}
_OPPOSITES = (("block", "unblock"), ("pay", "reject"), ("create", "delete"), ("create", "cancel"))
_RULED_OUT = re.compile(
    r"\b(?:don['’]?t|do not|never|no need to|without)(?: \w+){1,2}"
    r"|(?<!\S)\S+ ?(?:아직 |절대 |지금 )?(?:하지|처리하지|시키지) ?(?:는 )?[마말]"
    r"|(?<!\S)\S+[은는] 말고|(?:확인|조회)만",
    re.IGNORECASE,
)
_USERS_OWN = re.compile(r"\bI(?:'ll| will)(?! need| have) \w+", re.IGNORECASE)
_SWITCH = re.compile(
    r"(?:^|_)(?:(?P<off>locked|blocked|frozen|suspended|disabled)|enabled|active)$", re.IGNORECASE
)
_WITHDRAWN = re.compile(r"\?|never ?mind|forget|leave it|\bno\b|thank|됐|아니|그만|고마|감사", re.I)
_AND = re.compile(r"\b(?:and|then)\b|(?<=고),? ", re.IGNORECASE)
_THEN_A_VERB = re.compile(
    r"\b(?:and|then) \w+ (?:it|them|him|her|his|their|the|an?)\b|(?:하|주시)고,? "
)
_EITHER = re.compile(r"\b(?:if|unless|or|otherwise)\b|면[ ,]|거나|경우", re.IGNORECASE)
_BEYOND = re.compile(
    r"\b(?:other|both|all|every|except|rest|not|too|also)\b"
    r"|다른|둘 다|모두|전부|나머지|말고|빼고|제외",
    re.IGNORECASE,
)
_MAX_CHARS = 6000
"""How much of a request is read for its actions."""
_ANY = "any"
OTHER = "other"
"""The action of a verb that is known only from a tool's name."""
_WITH_ANY = _ACTIONS | {
    _ANY: _Words(
        "process complete proceed record log apply", "처리 완료 진행 적용 반영", past="applied"
    )
}

_STEMS = {
    word
    for words in _WITH_ANY.values()
    for word in re.split("[ /]", f"{words.verbs} {words.past} {words.nouns} {words.native}")
    if word
}

_AFTER_NOUN = r"[을를이가]? ?(?:성공적으로 |정상적으로 )?(?:처리|완료|진행)?[을를가]? ?"
_AS_A_REQUEST = (
    r"(?:[을를도만로으 ]|처리|진행|신청|좀|바로|다시)*"
    r"(?:해(?!제|지|야 ?하는)|하(?![는던였])"
    r"|부탁|바[랍라]|요망|요청|원[하해합]|시켜|넣어|걸어|요?(?:[.!,\n]|$))"
)
_QUESTION = re.compile(
    r"(?:^|(?<=[.?!] )|(?<=\n))(?:what|how|when|where|who|why|which|did|does|is|are|was|were|has)\b"
    r"[^.?!\n]*(?:\?|$)",
    re.IGNORECASE,
)
_TELL_ME = re.compile(
    r"^(?:please |just |(?:can|could) you )*(?:tell|show|give) me\b(?!.* and )"
    r"|(?:알려|확인해|조회해|봐) ?[주줘]\w*\W*$|(?:얼마|언제|몇|뭐|무엇|어디|어떻게).*\?$",
    re.IGNORECASE,
)
_POLITE = re.compile(
    r"(?:please|(?:can|could|would) you) (?!tell|show|give me|check|look)\w"
    r"|\bpossible\b|주시고|하고 ",
    re.IGNORECASE,
)
_ADVERBS = r"(?:(?:\w+ly|now|just|already|also|then|go ahead and) )*"
_CLAUSE_BREAK = re.compile(r", (?:but|and|so) |지만|으며|으나")
_PHRASE_BREAK = re.compile(r"[,;]| and |고 |며 ")
_SUPPOSED = re.compile(r"\b(?:after|when|until|before) (?:\w+ ){1,3}$", re.IGNORECASE)
_SENTENCE = re.compile(r"(?:[^.!?\n]|[.!?](?=\S))+[.!?]*")
_NEGATED = re.compile(
    r"n't|\b(?:not|no|never|cannot|unable|if|once|whether)\b|않|못|없|불가|[되하시]면"
)


def _bases(words: _Words) -> str:
    return "|".join(words.verbs.split())


def _pasts(words: _Words) -> str:
    regular = (f"{v}d" if v[-1] == "e" else f"{v}{v[-1]}?ed" for v in words.verbs.split())
    return "|".join([*regular, *words.past.split()])


def _korean(words: _Words, tense: int) -> list[str]:
    return [verb.split("/")[tense] for verb in words.native.split()]


def sentences(text: str) -> list[str]:
    return _SENTENCE.findall(text)


@cache
def _pattern(use: str) -> re.Pattern[str]:
    return _compile(use, _WITH_ANY)


@lru_cache(maxsize=1024)
def _own_pattern(use: str, verbs: frozenset[str]) -> re.Pattern[str]:
    return _compile(use, {OTHER: _Words(" ".join(sorted(verbs)), "(?!)")})


def _compile(use: str, vocabulary: dict[str, _Words]) -> re.Pattern[str]:
    """Build a regular expression with one named group per action."""
    groups = []
    for action, words in vocabulary.items():
        bases, pasts, nouns = _bases(words), _pasts(words), "|".join(words.nouns.split())
        noun, adverb = rf"(?:{nouns}){_AFTER_NOUN}", _ADVERBS
        forms = {
            "named": [
                rf"\b(?:{bases}|{pasts})(?:e?s|ing|ment|l?ation)?\b",
                # 정지 해제 is one action, and 부지급 is not 지급.
                rf"(?<!부)(?:{nouns})(?![을를]? ?(?:해제|풀))",
                *_korean(words, 0),
            ],
            "asked": [
                *filter(None, [words.phrases]),
                rf"(?<!the )(?<!a )\b(?:{bases})\b",
                rf"(?<!부)(?:{nouns})(?={_AS_A_REQUEST})",
                *(rf"{verb}(?! ?[둔뒀놓놨])" for verb in _korean(words, 0)),  # not 막아 둔 것
                rf"\b(?:need|want)s?(?: (?!to\b)[\w']+){{1,3}} (?:{pasts})(?=[.,!;\n]|$)",
            ],
            "did": [
                rf"\b(?:I|we)(?:'ve| have)? {adverb}(?:{pasts})\b",
                rf"{noun}(?:했|하였|해 ?드렸)",
                *_korean(words, 1),
            ],
            "was_done": [
                rf"\b(?:(?:has|have) {adverb}been|(?:is|are) now|successfully) "
                rf"{adverb}(?:{pasts})\b",
                rf"{noun}(?:되었|됐|완료(?:입니다|[.!]|$))",
            ],
            "will": [
                rf"\b(?:I(?:'ll| will| am going to|'m going to| can now| need to)|let me|let's"
                rf"|we(?:'ll| will| can now| need to)) {adverb}(?:proceed (?:to|with) )?"
                rf"(?:{bases})(?:ing)?\b",
                rf"\bwill {adverb}be (?:{pasts})\b",
                rf"{noun}(?:하|해 ?드리|하도록 하|도와 ?드리)겠|{noun}(?:할|해 ?드릴)게",
                rf"{noun}(?:됩니다|합니다|될 (?:예정|것))|{noun}해 ?주겠",
                *(rf"{verb} ?드리겠" for verb in _korean(words, 0)),
            ],
            "offers": [
                rf"\b(?:(?:shall|should) I|(?:like|want)(?: me)? to) {adverb}"
                rf"(?:proceed (?:to|with) )?(?:{bases})(?:ing)?\b",
                rf"{noun}(?:할까요|해 ?드릴까요|하시겠|해도 될까)",
                *(rf"{verb} ?드릴까요" for verb in _korean(words, 0)),
            ],
        }
        groups.append(f"(?P<{action}>{'|'.join(forms[use])})")
    return re.compile("|".join(groups), re.IGNORECASE)


def named_in(text: str) -> set[str]:
    """Return the actions that the text mentions in any form."""
    return _found("named", text)


def asked_for(request: str) -> set[str]:
    """Return the actions requested, not those ruled out, asked about or merely described."""
    return set(_asked_for(request[:_MAX_CHARS]))


@lru_cache(maxsize=16)
def _asked_for(request: str) -> set[str]:
    return _found("asked", _QUESTION.sub("", _USERS_OWN.sub("", _RULED_OUT.sub("", request))))


def names(request: str, tool: Tool) -> bool:
    """Return whether the request uses the tool's own verb, where that is not a known action."""
    verb = own_verb(tool)
    text = _QUESTION.sub("", _RULED_OUT.sub("", request[:_MAX_CHARS])) if verb else ""
    return bool(text and re.search(rf"(?<!the )(?<!a )\b{verb}\b", text, re.IGNORECASE))


def own_verb(tool: Tool) -> str:
    """Return the first word of a name such as `guarantee_booking`, unless it is a known action."""
    verb = re.match(r"[a-z]{3,}(?=[_A-Z-])", tool.name)
    return verb[0] if verb and not named_in(verb[0]) else ""


def only_asks(request: str) -> bool:
    """Return whether the request only asks for information."""
    sentences = [s.strip() for s in _SENTENCE.findall(request[:_MAX_CHARS])]
    return (
        bool(sentences)
        and bool(_QUESTION.match(sentences[-1]) or _TELL_ME.search(sentences[-1]))
        and not any(map(_POLITE.search, sentences))
    )


def forbids(request: str, actions: Collection[str]) -> bool:
    """Return whether the request rules these actions out, as in "don't refund it yet"."""
    text = re.sub(r"(?i)anything else|다른 (?:건|것은) 아무", "else", request[:_MAX_CHARS])
    ruled_out = [match[0] for match in _RULED_OUT.finditer(text)]
    is_any = any(re.search("anything|아무|확인만|조회만", words) for words in ruled_out)
    return is_any or any(named_in(words).intersection(actions) for words in ruled_out)


def joins_two(request: str) -> bool:
    """Return whether the request asks for two actions outright: "cancel it and refund her"."""
    parts = _AND.split(request[:_MAX_CHARS])
    return sum(bool(asked_for(part)) for part in parts) > 1 and not _EITHER.search(request)


def has_several_parts(request: str) -> bool:
    """Return whether the request may ask for more than one action, together or as alternatives."""
    text = request[:_MAX_CHARS]
    parts = (part for sentence in sentences(text) for part in _AND.split(sentence))
    is_joined = sum(bool(asked_for(part)) for part in parts) > 1 or _THEN_A_VERB.search(text)
    return bool(is_joined) or (bool(_EITHER.search(text)) and len(asked_for(text)) > 1)


def goes_beyond(request: str) -> bool:
    """Return whether the request may mean records that it does not name, as in "the other one"."""
    return bool(_BEYOND.search(request[:_MAX_CHARS]))


def withdraws(request: str) -> bool:
    """Return whether the request takes back an earlier one, or turns to a question."""
    return bool(_RULED_OUT.search(request) or _WITHDRAWN.search(request))


def opposites(action: str) -> set[str]:
    return {other for pair in _OPPOSITES if action in pair for other in pair} - {action}


@lru_cache(maxsize=4096)
def actions_of(tool: Tool) -> frozenset[str]:
    """Infer a tool's actions from its name and its description's first sentence."""
    name = re.sub(r"[_-]|(?<=[a-z])(?=[A-Z])", " ", tool.name)
    about = tool.description.split(". ")[0]
    parts = {n: p for n, p in tool.spec.parameters["properties"].items() if isinstance(p, dict)}
    choices = " ".join(str(choice) for part in parts.values() for choice in part.get("enum", ()))
    found = _found("asked", name) or _found("asked", about) or _found("named", about)
    found = found or _found("asked", choices)  # as in `place_order(side="buy")`
    if switched_to(tool, {n: True for n, part in parts.items() if part.get("type") == "boolean"}):
        found |= {"block", "unblock"}
    leading = _pattern("asked").match(about)
    return frozenset(found | {leading.lastgroup or ""} - {_ANY} if leading else found)


def switched_to(tool: Tool, arguments: JsonObject) -> set[str]:
    """Return the action that a setter's switch stands for: `locked=False` unblocks."""
    if not re.match("set|update|change|toggle", tool.name):
        return set()
    switches = [(_SWITCH.search(name), on) for name, on in arguments.items() if type(on) is bool]
    return {"block" if bool(name["off"]) == on else "unblock" for name, on in switches if name}


@dataclass(frozen=True)
class Statement:
    """A sentence in an answer that talks about a change."""

    text: str
    use: str
    """`did`, `was_done`, `will` or `offers`."""
    action: str
    """Empty for generic verbs such as "processed"."""
    phrase: str
    """The part of the sentence that has the verb."""


@lru_cache(maxsize=8)  # several checks read each answer
def statements(answer: str, own_verbs: frozenset[str] = frozenset()) -> tuple[Statement, ...]:
    return tuple(_statements(answer, own_verbs))


def _statements(answer: str, own_verbs: frozenset[str]) -> Iterator[Statement]:
    stems = _STEMS | own_verbs
    for sentence in _SENTENCE.findall(answer):
        # Most sentences have no action word, and this costs a small part of a search.
        if not any(map(sentence.lower().__contains__, stems)):
            continue
        for use in ("did", "was_done", "will", "offers"):
            patterns = [_pattern(use), *([_own_pattern(use, own_verbs)] if own_verbs else [])]
            for match in (match for pattern in patterns for match in pattern.finditer(sentence)):
                before = sentence[max(0, match.start() - 500) : match.start()]
                after = sentence[match.end() : match.end() + 200]
                clause = _CLAUSE_BREAK.split(before)[-1]
                if _NEGATED.search(clause + match[0] + after[:6]):
                    continue
                if use != "was_done" or not _SUPPOSED.search(clause):
                    action = "" if match.lastgroup == _ANY else match.lastgroup or ""
                    phrase = _PHRASE_BREAK.split(before)[-1], _PHRASE_BREAK.split(after)[0]
                    yield Statement(sentence.strip(), use, action, match[0].join(phrase))


def _found(use: str, text: str) -> set[str]:
    return {match.lastgroup or "" for match in _pattern(use).finditer(text[:_MAX_CHARS])} - {_ANY}
