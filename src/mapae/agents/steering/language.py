"""Detects from its script whether an answer is in the user's language."""

import re
from dataclasses import dataclass

from mapae.grounding.amounts import amounts
from mapae.grounding.arguments import PLACEHOLDER


@dataclass(frozen=True)
class Wording:
    """Requests for an answer. A small model answers in the language of the last sentence."""

    answer: str = "Answer from the results above."
    report: str = "Tell me what was done."


@dataclass(frozen=True)
class Language:
    letters: str
    name: str
    reminder: str
    """Asks for an answer in this language."""
    wording: Wording

    def is_used_in(self, text: str) -> bool:
        """Weight this script's letters above the Latin ones that ids and names contain."""
        text = PLACEHOLDER.sub("", _CODE.sub("", text[:4000]))
        if len(_ENGLISH_GRAMMAR.findall(text)) > 2 and not _SENTENCE_END.search(text):
            return False  # an English sentence that quotes the request
        return len(re.findall(f"[{self.letters}]", text)) * 4 >= len(_LATIN.findall(text))


_KOREAN = Language(
    "가-힣",
    "Korean",
    "답변은 한국어로 하세요.",
    Wording("위 결과를 보고 한국어로 답해 주세요.", "처리 결과를 한국어로 알려 주세요."),
)
_JAPANESE = Language(
    "ぁ-ヿ一-鿿",
    "Japanese",
    "回答は日本語でお願いします。",
    Wording("上の結果から答えてください。", "処理の結果を教えてください。"),
)
_LATIN = re.compile("(?<=[A-Za-z])[a-z]")
_ENGLISH_GRAMMAR = re.compile(r"\b(?:[Tt]he|is|are|was|has|have|been|for|of|to)\b")
_SENTENCE_END = re.compile(r"[다요까줘죠오]\b|[。？]|です|ます")
_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]*`|https?://\S+", re.DOTALL)
_NAMES_A_LANGUAGE = re.compile(
    r"\b(?:in|into|to) (?:English|Japanese|Chinese|French|German|Spanish|Vietnamese)\b|translat"
    r"|(?:영어|영문|일본어|일어|중국어|불어|독일어|스페인어|베트남어)으?로|번역|영작|英語|翻訳",
    re.IGNORECASE,
)


def with_figures_of(original: str, translation: str) -> str:
    """Put back the figures that a translation altered, as in 86,830만 for 86,830,000."""
    before, after = list(amounts(original)), list(amounts(translation))
    lost = [a for a in before if a.value > 20 and a.value not in {b.value for b in after}]
    new = [b for b in after if b.value > 20 and b.value not in {a.value for a in before}]
    if len(lost) != 1 or len(new) != 1:  # with more, nothing says which is which
        return translation
    figure = original[lost[0].start : lost[0].end]
    return translation[: new[0].start] + figure + translation[new[0].end :]


def language_to_use(request: str, instructions: str) -> Language | None:
    """Return the request's language, or None if it is Latin or a language is named."""
    if request.isascii() or _NAMES_A_LANGUAGE.search(f"{request[:4000]}\n{instructions}"):
        return None
    if re.search("[가-힣]", request):
        return _KOREAN if _KOREAN.is_used_in(request) else None
    return _JAPANESE if re.search("[ぁ-ヿ]", request) and _JAPANESE.is_used_in(request) else None
