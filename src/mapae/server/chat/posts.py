"""What is said in chat, in no platform's form. All of it is plain text."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from mapae.journal import events as ev
from mapae.messages import literal
from mapae.runtime import Outcome, Pending

MOST_CHARACTERS = 8000

_WORDS = {
    "approval": ("Approval needed", "승인 요청"),
    "confirmation": ("Confirmation needed", "확인 요청"),
    "lost": (
        "Outcome unknown. Check whether this took effect",
        "결과 미확인. 처리 여부를 확인하세요",
    ),
    "asked": ("Asked by", "요청자"),
    "now": ("Now", "현재 상태"),
    "needs": ("People needed", "필요 인원"),
    "expires": ("Expires", "만료"),
    "earlier": ("WARNING, the same change was made before", "주의, 같은 변경이 이미 있었습니다"),
    "untrusted": ("The model has read outside text", "모델이 읽은 외부 텍스트"),
    "user": ("from the requester's words", "요청자가 입력"),
    "tool": ("from the result of {name}", "{name} 결과"),
    "note": ("from {name}", "{name}에서"),
    "bound": ("filled in for the requester", "요청자 정보로 자동 입력"),
    "default": ("the tool's default", "도구 기본값"),
    "model": ("WARNING, the model wrote it", "주의, 모델이 작성"),
    "approve": ("Approve", "승인"),
    "deny": ("Deny", "반려"),
    "done": ("It was done", "처리됨"),
    "not_done": ("It was not done", "처리 안 됨"),
    "open": ("Open in the console", "콘솔에서 열기"),
    "recorded": ("Recorded", "기록했습니다"),
    "too_long": ("Read and decide this in the console.", "콘솔에서 내용을 확인하고 결정하세요."),
    "cut": ("The rest is in the console.", "나머지는 콘솔에서 볼 수 있습니다."),
    "record": ("From the record", "처리 기록"),
    "no_changes": ("Nothing was changed.", "변경된 내용이 없습니다."),
    "source": ("Source", "출처"),
    "unseen": ("Named, but never looked up", "인용했으나 조회하지 않음"),
    "stranger": (
        "This account is not linked to a user. Give your administrator its id",
        "사용자와 연결되지 않은 계정입니다. 관리자에게 이 ID를 알려 주세요",
    ),
}


@dataclass(frozen=True)
class Post:
    text: str
    buttons: dict[str, str] = field(default_factory=dict)
    """By label: what comes back when it is pressed."""
    link: tuple[str, str] | None = None
    """A label and an address."""


Send = Callable[[str, str, Post], Awaitable[None]]
"""To an account, in a thread of its private chat or in none. There is no other place to post."""


class Writer:
    def __init__(self, language: str, link: Callable[[str], str]) -> None:
        self.words = {key: both[language == "ko"] for key, both in _WORDS.items()}
        self._link = link

    def outcome(self, outcome: Outcome) -> Post:
        words, ending = self.words, outcome.ending
        text = "\n\n".join(filter(None, [outcome.content, *(w.text for w in outcome.waiting)]))
        if len(text) > MOST_CHARACTERS:
            text = f"{text[:MOST_CHARACTERS]}…\n{words['cut']}"
        facts = [ending.message] if isinstance(ending, ev.Error) else []
        for cited in ending.citations if isinstance(ending, ev.Answer) else ():
            label = words["source" if cited.seen else "unseen"]
            facts.append(f"{label}: {cited.source} {cited.section}")
        record = [f"{r.tool}: {r.status} ({r.call})" for r in outcome.receipts]
        record += [words["no_changes"]] if ending and ending.no_changes else []
        # The record comes last, so that no model can write a later word.
        facts += [f"{words['record']}: {line}" for line in record]
        whole = "\n\n".join(filter(None, [text, "\n".join(facts)]))
        return Post(whole or "…", link=(words["open"], self._link(outcome.run)))

    def card(self, pending: Pending) -> Post:
        words, card, lost = self.words, pending.card, pending.reason == "unknown"
        kind = "lost" if lost else "approval" if pending.roles else "confirmation"
        title, link = f"{words[kind]}: {pending.tool} ({pending.call})", self._link(pending.run)
        # Each on one line, so that a value cannot pass for another row of the card.
        values = [
            f"• {_one_line(origin.field)} = {literal(origin.value)}"
            f" ({words[origin.source].format(name=origin.name)})"
            for origin in card.values
        ]
        earlier = [" ".join(filter(None, (e.call, e.user, e.status))) for e in card.earlier]
        facts = {
            "now": card.current is not None and literal(card.current),
            "untrusted": card.why == "untrusted" and ", ".join(card.untrusted),
            "earlier": ", ".join(earlier),
            "needs": pending.needs > 1 and pending.needs,
            "expires": pending.expires and f"{pending.expires.astimezone():%Y-%m-%d %H:%M %Z}",
        }
        lines = [title, _one_line(card.summary)]
        lines += [f"{words['asked']}: {card.requester} {literal(card.request)}"]
        lines += values or [literal(pending.arguments)]
        lines += [f"{words[key]}: {fact}" for key, fact in facts.items() if fact]
        text = "\n".join(filter(None, lines))
        if len(text) > MOST_CHARACTERS or card.image:  # nobody decides on part of a card
            return Post(f"{title}\n{words['too_long']}", link=(words["open"], link))
        verbs = ("done", "not_done") if lost else ("approve", "deny")
        buttons = {words[verb]: f"{verb} {pending.call} {pending.digest}" for verb in verbs}
        return Post(text, buttons, (words["open"], link))


def _one_line(text: str) -> str:
    return " ".join(text.split())
