"""Splits a document into chunks: by article or heading first, and then by size."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from pydantic import Field

from mapae.knowledge import law_articles
from mapae.knowledge.indexing.redaction import fill_markers
from mapae.knowledge.law_articles import ArticleNumber, ArticleStart
from mapae.knowledge.readers.base import DocumentText, Line
from mapae.values import Frozen, split_text

MAX_CHARACTERS = 1200
MAX_HEADING = 150
SEPARATOR = " > "

_ARTICLE_RANK, _DIVISION_RANK = 20, 10
_SENTENCE_END = re.compile(r"(^|[.!?:>)\]|」”\"]|삭제|생략)$")
_BREAKS = ("다. ", ". ", ", ", " ")

Redactor = Callable[[str], str]
"""A function that removes personal data from a text."""


class Chunk(Frozen):
    """A part of a document, which is the unit of indexing and search."""

    collection: str = ""
    source: str
    """The file's path, relative to the collection's folder."""
    title: str
    section: str = ""
    """The headings above the chunk, joined by ` > `."""
    article: str = ""
    """The article's label, such as `제43조의2` or `부칙 제1조`."""
    page: int | None = None
    text: str
    """The text, with each personal value replaced by its kind, such as `[PHONE]`."""
    marked: str = Field("", repr=False)
    """The text with a marker for each personal value. It is empty if there are none."""
    values: dict[str, str] = Field({}, repr=False)
    """The value of each marker, for users who may read the document. It is never indexed."""

    def filled(self, show: Callable[[str, str], str] = lambda kind, value: value) -> str:
        """Return the text with each personal value restored, or replaced by `show(kind, value)`."""
        return fill_markers(self.marked, self.values, show) if self.values else self.text

    @property
    def heading(self) -> str:
        return self.section.rpartition(SEPARATOR)[2]

    @property
    def whole(self) -> str:
        """The text with the document's title and the section's headings."""
        return f"{self.title} {self.section}\n{self.text}"


def document_names(source: str, title: str) -> list[str]:
    """Return the names that may refer to a document: its title and its file name."""
    return [law_articles.match_key(name) for name in (title, PurePosixPath(source).stem)]


@dataclass
class _Section:
    path: list[str]
    article: str = ""
    page: int | None = None
    lines: list[Line] = field(default_factory=list)


def split(source: str, text: DocumentText, redact: Redactor) -> list[Chunk]:
    """Split a document into redacted chunks. If it has no title, its file name is used."""
    title = title_of(text) or PurePosixPath(source).stem
    sections = _with_text(_Outline(text.lines, title).sections)
    chunks, title = [], redact(title)
    for section in sections or [_Section([], lines=[line for line in text.lines if line.text])]:
        path = redact(SEPARATOR.join(section.path))
        location = {"source": source, "title": title, "section": path, "article": section.article}
        # Redact before splitting by size, so that no number is separated from its label.
        texts = redact("\n".join(line.text for line in section.lines)).split("\n")
        pages = [line.page for line in section.lines]
        pages += pages[-1:] * len(texts)
        lines = [Line(text, page=page) for text, page in zip(texts, pages, strict=False)]
        chunks += [
            Chunk(**location, text=part.text, page=part.page) for part in _split_by_size(lines)
        ]
    return chunks


def _with_text(sections: list[_Section]) -> list[_Section]:
    """Drop the empty sections, but keep as text a heading that no other section would show.

    The entries of a table of contents are dropped, since their sections follow.
    """
    filled = [section for section in sections if section.lines]
    shown = {name for section in filled for name in (section.article, *section.path)}
    shown.add("부칙")  # an act's file often ends with this heading and nothing under it
    for section in reversed(sections):
        if section.lines or not section.path or section.path[-1] in shown:
            continue
        if not (section.article in shown and law_articles.parse_article(section.path[-1])):
            section.lines = [Line(section.path[-1], page=section.page)]
            shown.update(section.path)
    return [section for section in sections if section.lines]


def title_of(text: DocumentText) -> str:
    if text.title:
        return text.title
    first = next(line for line in text.lines if line.text)
    fits = first.level == 1 or (len(first.text) <= 40 and not first.text.endswith((".", "|")))
    return (
        first.text[:MAX_HEADING] if fits and not law_articles.may_start_section(first.text) else ""
    )


class _Outline:
    """Groups lines into sections. A heading closes open sections of the same or a deeper rank."""

    def __init__(self, lines: list[Line], title: str) -> None:
        self.sections = [_Section([])]
        self._open: list[tuple[int, int, str]] = []
        """The rank, level and text of each heading above the current line."""
        self._last: ArticleNumber | None = None
        self._addendum = False
        self._articles_are_headings = False
        """The last article was formatted as a heading, so the next ones are expected to be too."""
        finished = True
        for number, line in enumerate(lines):
            skipped = not line.text or (line.level and line.text == title)
            if not (
                skipped or self._try_start_section(line, finished, lines[number + 1 : number + 3])
            ):
                self.sections[-1].lines.append(line)
            is_ended = line.text == title or _SENTENCE_END.search(line.text[-2:])
            finished = bool(is_ended) or not self.sections[-1].lines

    def _try_start_section(self, line: Line, finished: bool, following: list[Line]) -> bool:
        """Start a section if the line is a heading, and return whether it is.

        `finished` says whether the previous line ended a sentence.
        """
        if law_articles.is_addendum(line.text):
            self._open, self._last, self._addendum, self._articles_are_headings = (
                [],
                None,
                True,
                False,
            )
            self._enter(_DIVISION_RANK - 1, line, line.text)
        elif not line.level and law_articles.is_annex(line.text):
            self._open = [] if self._addendum else self._open
            self._enter(_ARTICLE_RANK, line, line.text)
        elif (depth := law_articles.division_depth(line.text)) is not None:
            if not (
                line.level or finished or any(law_articles.parse_article(n.text) for n in following)
            ):
                return False
            self._enter(_DIVISION_RANK + depth, line, re.sub(r" ?<[^<>]*>$", "", line.text))
        elif (start := law_articles.parse_article(line.text)) and self._is_article(
            start, line, finished
        ):
            self._enter_article(start, line)
        elif line.level and len(line.text) <= MAX_HEADING:
            self._enter_heading(line)
        else:
            return False
        return True

    def _is_article(self, start: ArticleStart, line: Line, finished: bool) -> bool:
        (number, branch), last = start.number, self._last or (0, 0)
        is_next = (number, branch) in ((last[0] + 1, 0), (last[0], max(last[1], 1) + 1))
        if line.level:
            return True
        if self._articles_are_headings:
            return start.titled and finished and is_next
        if start.titled:
            return finished or is_next
        is_heading = len(start.rest) <= 20 and not start.rest.endswith(".")
        return (is_next and (finished or is_heading)) or (finished and is_heading)

    def _enter_article(self, start: ArticleStart, line: Line) -> None:
        heading, rest = start.heading, start.rest
        if not start.titled and len(rest) <= (80 if line.level else 20) and rest[-1:] != ".":
            heading, rest = f"{heading} {rest}".strip(), ""
        self._last, self._articles_are_headings = start.number, bool(line.level)
        self._enter(
            _ARTICLE_RANK, line, heading, law_articles.article_label(start.number, self._addendum)
        )
        self.sections[-1].lines += [line._replace(text=rest)] if rest else []

    def _enter_heading(self, line: Line) -> None:
        """Nest an ordinary heading under headings of a higher level, including articles."""
        above = [rank for rank, level, _ in self._open if 0 < level < line.level]
        rank = max(above[-1] + 1, line.level) if above else line.level
        inside = self.sections[-1].article if rank > _ARTICLE_RANK else ""
        self._addendum = self._addendum and rank >= _DIVISION_RANK
        self._enter(rank, line, line.text, inside)

    def _enter(self, rank: int, line: Line, heading: str, article: str = "") -> None:
        self._open = [
            (open_rank, level, text)
            for open_rank, level, text in self._open
            if open_rank < rank
            and not (line.level and level >= line.level and open_rank < _DIVISION_RANK - 1)
        ]
        self._open.append((rank, line.level, heading))
        self.sections.append(_Section([text for _, _, text in self._open], article, line.page))


def _split_by_size(lines: list[Line]) -> Iterator[Line]:
    """Split lines into parts of similar size. A split table repeats its first row in each part."""
    total = sum(len(line.text) + 1 for line in lines)
    target = total / math.ceil(total / MAX_CHARACTERS)
    part: list[str] = []
    size, page, header = 0, None, ""
    for line in lines:
        is_row = line.text.startswith("|")
        repeated = [header] if is_row and 0 < len(header) <= MAX_CHARACTERS // 4 else []
        header_size = sum(len(row) + 1 for row in repeated)
        *cut, last = split_text(line.text, MAX_CHARACTERS - header_size, _BREAKS)
        for text in (*map(str.rstrip, cut), last):
            if part and (size >= target or size + len(text) > MAX_CHARACTERS):
                yield Line("\n".join(part), page=page)
                part, size = [], 0
            if not part:
                page, part, size = line.page, [*repeated], header_size
            part.append(text)
            size += len(text) + 1
        header = header or line.text if is_row else ""
    if part:
        yield Line("\n".join(part), page=page)
