"""Parses the numbering of laws and company rules.

It tells a line that begins an article, such as 제60조(연차), from one that only mentions it.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

ArticleNumber = tuple[int, int]
"""An article's number and branch: 제43조의2 is (43, 2), and 제60조 is (60, 0)."""

DIVISIONS = "편장절관"

_DIVISION = re.compile(rf"제 ?\d{{1,3}} ?([{DIVISIONS}])(?:의 ?\d+)?(?:[ .:]+(.{{0,50}}))?")
_ADDENDUM = re.compile(r"[\[<【]?부 ?칙[\]>】]?( ?[<(〈\[].{0,80}[>)〉\]])?")
_ANNEX = re.compile(r"[\[<【]별 ?[표지첨][^\]>】]{0,20}[\]>】](.{0,60})")
_ARTICLE = re.compile(
    r"(?:제 ?(\d{1,4}) ?조(?: ?의 ?(\d{1,3}))?|(?:Article|ARTICLE) (\d{1,4})(?:-(\d{1,3}))?)(?!\d)"
    r"(?: ?[(\[【（〔]((?:[^()\[\]【】（）〔〕]|\([^()]{0,30}\)){1,100})[)\]】）〕])?(.*)"
)
_CONTENTS_LEADER = re.compile(r"(?:[.·…‥-] ?){4} ?\d+$")
"""The dots and page number that end a line in a table of contents."""
_SENTENCE_CONTINUES = re.compile(
    r"(?:에|의|을|를|은|는|와|과|로|으로|부터|까지|도|만|가 )| ?[,ㆍ·~]"
    r"| ?(?:및|또는|내지|본문|단서|전단|후단|참조|중|등)(?![가-힣])|(?: 등| 본문| 단서)[에의을를은]"
    r"| ?(?:각 ?호|제 ?\d+ ?[항호])"
)
"""Words which show that a sentence continues after an article's number."""
_MENTION = re.compile(
    r"제 ?(\d{1,4}) ?조(?:의 ?(\d{1,3})(?![\d,.]*[일년개원%명시항호]))?"
    r"|(?<![\d.,])(\d{1,4})조(?:의(\d{1,3}))?(?! ?(?:원|달러|[\d,]+[천억]))"
    r"|\b[Aa]rticle (\d{1,4})(?:-(\d{1,3}))?"
)
_BEFORE = re.compile(r"(?:(?!부칙)(\w+)[」』》\"”'’]?(?:의|상)? ?)??(부칙 ?)?$")
_ACT_NAME = re.compile(r"(?!동법|본법|현행법|방법)\w+(?:법|법률)|\w*시행(?:령|규칙|세칙)")


class ArticleStart(NamedTuple):
    """The parsed first line of an article. `rest` is the text after its heading."""

    number: ArticleNumber
    heading: str
    rest: str
    titled: bool


class ArticleMention(NamedTuple):
    """A reference to an article inside a text."""

    article: str
    """The normalized label, as `article_label` formats it."""
    written: str
    before: str
    """The preceding word, which may be the name of the document."""
    bare: bool
    """It has no 제 prefix, so it may be an amount: 3조 also means three trillion."""

    @property
    def act(self) -> str:
        return self.before if _ACT_NAME.fullmatch(self.before) else ""

    def documents(self, names: Sequence[Sequence[str]]) -> list[int]:
        """Return the indexes of the documents it may refer to, given each one's names."""
        word = match_key(self.before)
        for matches in (str.__eq__, str.endswith, str.__contains__) if len(word) > 1 else ():
            if found := [
                n
                for n, aliases in enumerate(names)
                if any(matches(alias, word) for alias in aliases)
            ]:
                return found
        return [] if self.act else list(range(len(names)))


def match_key(text: str) -> str:
    """Normalize a text for comparison, ignoring case, character width, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", text).casefold())


def article_label(number: ArticleNumber, addendum: bool = False) -> str:
    return f"{'부칙 ' * addendum}제{number[0]}조{f'의{number[1]}' if number[1] else ''}"


def division_depth(line: str) -> int | None:
    """Return the depth, from 0, of a 편, 장, 절 or 관 heading, or None for any other line."""
    match = _DIVISION.fullmatch(re.sub(r" ?<[^<>]*>$", "", line))
    title = match[2] or "" if match else ""
    if (
        not match
        or _SENTENCE_CONTINUES.match(f" {title}")
        or title.endswith("다.")
        or _CONTENTS_LEADER.search(title)
    ):
        return None
    return DIVISIONS.index(match[1])


def is_addendum(line: str) -> bool:
    return bool(_ADDENDUM.fullmatch(line))


def is_annex(line: str) -> bool:
    """Return whether the line is an annex heading such as `[별표 1] 수수료`, and not a sentence."""
    match = _ANNEX.fullmatch(line)
    return bool(match and not _SENTENCE_CONTINUES.match(match[1]) and not line.endswith("다."))


def parse_article(line: str) -> ArticleStart | None:
    """Parse a line that begins an article. Return None if it does not, or only mentions one."""
    match = _ARTICLE.match(line)
    if not match or _CONTENTS_LEADER.search(line[-20:]):
        return None
    title, rest = match[5], match[6]
    continues = _SENTENCE_CONTINUES.match(rest) or (match[3] and re.match(" [a-z]", rest))
    if continues or not (title or re.match(r"$|[ .:①<]", rest)):
        return None
    number = int(match[1] or match[3]), int(match[2] or match[4] or 0)
    name = article_label(number) if match[1] else line[: match.end(4 if match[4] else 3)]
    rest = rest.lstrip(" .:")
    heading = f"{name} ({title.strip()})" if title else name
    return ArticleStart(
        number, heading, rest, bool(title) or rest.startswith(("삭제", "생략", "①"))
    )


def may_start_section(line: str) -> bool:
    return (
        bool(parse_article(line) or is_addendum(line) or is_annex(line))
        or division_depth(line) is not None
    )


def without_mentions(text: str) -> str:
    return _MENTION.sub(" ", re.sub(r"제 ?\d+ ?[항호]", " ", text))


def find_mentions(text: str) -> Iterator[ArticleMention]:
    text = unicodedata.normalize("NFKC", text)
    for match in _MENTION.finditer(text):
        numbers = [int(group) for group in match.groups() if group]
        before = _BEFORE.search(text[max(match.start() - 40, 0) : match.start()].rstrip("*"))
        assert before
        name = article_label((numbers[0], sum(numbers[1:])), addendum=bool(before[2]))
        word = re.sub(r"(?<=[법령정칙관])[의상]$", "", before[1] or "")
        yield ArticleMention(name, match[0] if match[5] else name, word, bool(match[3]))
