"""How rules name their parts: where 제60조 begins an article, and where it only mentions one."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

ArticleNumber = tuple[int, int]
"""제43조의2 is (43, 2), and 제60조 is (60, 0)."""

DIVISIONS = "편장절관"

_DIVISION = re.compile(rf"제 ?\d{{1,3}} ?([{DIVISIONS}])(?:의 ?\d+)?(?:[ .:]+(.{{0,50}}))?")
_ADDENDUM = re.compile(r"[\[<【]?부 ?칙[\]>】]?( ?[<(〈\[].{0,80}[>)〉\]])?")
_ANNEX = re.compile(r"[\[<【]별 ?[표지첨][^\]>】]{0,20}[\]>】](.{0,60})")
_ARTICLE = re.compile(
    r"(?:제 ?(\d{1,4}) ?조(?: ?의 ?(\d{1,3}))?|(?:Article|ARTICLE) (\d{1,4})(?:-(\d{1,3}))?)(?!\d)"
    r"(?: ?[(\[【（〔]((?:[^()\[\]【】（）〔〕]|\([^()]{0,30}\)){1,100})[)\]】）〕])?(.*)"
)
_LEADER = re.compile(r"(?:[.·…‥-] ?){4} ?\d+$")
_GOES_ON = re.compile(
    r"(?:에|의|을|를|은|는|와|과|로|으로|부터|까지|도|만|가 )| ?[,ㆍ·~]"
    r"| ?(?:및|또는|내지|본문|단서|전단|후단|참조|중|등)(?![가-힣])|(?: 등| 본문| 단서)[에의을를은]"
    r"| ?(?:각 ?호|제 ?\d+ ?[항호])| [a-z]"
)
_MENTION = re.compile(
    r"제 ?(\d{1,4}) ?조(?:의 ?(\d{1,3})(?![\d,.]*[일년개원%명시항호]))?"
    r"|(?<![\d.,])(\d{1,4})조(?:의(\d{1,3}))?(?! ?(?:원|달러|[\d,]+[천억]))"
    r"|\b[Aa]rticle (\d{1,4})(?:-(\d{1,3}))?"
)
_BEFORE = re.compile(r"(?:(?!부칙)(\w+)[」』》\"”'’]?(?:의|상)? ?)??(부칙 ?)?$")
_AN_ACT = re.compile(r"(?!동법|본법|현행법|방법)\w+(?:법|법률)|\w*시행(?:령|규칙|세칙)")


class ArticleStart(NamedTuple):
    number: ArticleNumber
    heading: str
    rest: str
    titled: bool


class ArticleMention(NamedTuple):
    article: str
    """As `label` writes it."""
    written: str
    before: str
    """The word in front, which may name the document."""
    bare: bool
    """Written without 제, as people type it and as they write a trillion won."""

    @property
    def act(self) -> str:
        return self.before if _AN_ACT.fullmatch(self.before) else ""

    def documents(self, names: Sequence[Sequence[str]]) -> list[int]:
        """Which documents it may mean, given the squeezed names of each."""
        word = match_key(self.before)
        for fits in (str.__eq__, str.endswith, str.__contains__) if len(word) > 1 else ():
            if found := [n for n, own in enumerate(names) if any(fits(one, word) for one in own)]:
                return found
        return [] if self.act else list(range(len(names)))


def match_key(text: str) -> str:
    """Without what people write in several ways: case, width, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", text).casefold())


def label(number: ArticleNumber, addendum: bool = False) -> str:
    return f"{'부칙 ' * addendum}제{number[0]}조{f'의{number[1]}' if number[1] else ''}"


def division(line: str) -> int | None:
    """The depth of a 편, 장, 절 or 관 heading, from 0."""
    match = _DIVISION.fullmatch(re.sub(r" ?<[^<>]*>$", "", line))
    title = match[2] or "" if match else ""
    if not match or _GOES_ON.match(f" {title}") or title.endswith("다.") or _LEADER.search(title):
        return None
    return DIVISIONS.index(match[1])


def is_addendum(line: str) -> bool:
    return bool(_ADDENDUM.fullmatch(line))


def is_annex(line: str) -> bool:
    """`[별표 1] 수수료`, and not a sentence that begins by naming one."""
    match = _ANNEX.fullmatch(line)
    return bool(match and not _GOES_ON.match(match[1]) and not line.endswith("다."))


def article(line: str) -> ArticleStart | None:
    """The article that the line would begin, unless its own words show a mention."""
    match = _ARTICLE.match(line)
    if not match or _LEADER.search(line[-20:]):
        return None
    title, rest = match[5], match[6]
    if _GOES_ON.match(rest) or not (title or re.match(r"$|[ .:①<]", rest)):
        return None
    number = int(match[1] or match[3]), int(match[2] or match[4] or 0)
    name = label(number) if match[1] else line[: match.end(4 if match[4] else 3)]
    rest = rest.lstrip(" .:")
    heading = f"{name} ({title.strip()})" if title else name
    return ArticleStart(
        number, heading, rest, bool(title) or rest.startswith(("삭제", "생략", "①"))
    )


def may_start_section(line: str) -> bool:
    return bool(article(line) or is_addendum(line) or is_annex(line)) or division(line) is not None


def without_mentions(text: str) -> str:
    return _MENTION.sub(" ", re.sub(r"제 ?\d+ ?[항호]", " ", text))


def mentions(text: str) -> Iterator[ArticleMention]:
    text = unicodedata.normalize("NFKC", text)
    for match in _MENTION.finditer(text):
        numbers = [int(group) for group in match.groups() if group]
        before = _BEFORE.search(text[max(match.start() - 40, 0) : match.start()].rstrip("*"))
        assert before
        name = label((numbers[0], sum(numbers[1:])), addendum=bool(before[2]))
        word = re.sub(r"(?<=[법령정칙관])[의상]$", "", before[1] or "")
        yield ArticleMention(name, match[0] if match[5] else name, word, bool(match[3]))
