"""Fuzzes the splitting of laws and company rules into articles and chunks."""

import re
from random import Random

from fuzzing import inflate, mutate
from mapae.knowledge.indexing.chunking import MAX_CHARACTERS, Chunk, split
from mapae.knowledge.law_articles import find_mentions, parse_article
from mapae.knowledge.readers.base import DocumentText
from mapae.knowledge.readers.plain_text import read_markdown, read_text

TITLES = ("목적", "정의", "연차 유급휴가", "수수료(해외)의 면제", "적용 범위")
HEADINGS = ("{}({}) ", "{} ({})\n", "{}[{}] ", "{}【{}】 ", "{}({}) ① ")
SENTENCES = (
    "회사는 {} 절차를 따른다.",
    "제3조에 따른 {} 업무는 제외한다.",
    "제2조(정의)의 {} 규정을 준용한다.",
    "이 경우 {} 한도는\n제7조제1항 및\n제9조(적용 범위)에 따른다.",
    "제2장에서 정한 {} 기준에 의한다.",
    "[별표 1]에 따른 {} 금액으로 한다.",
    "1. {} 자산이 3조 원 이상인 경우를 말한다.",
    "| 구분 | 한도 |\n| {} | 100 |",
    "{} 사항은 " + "위원회의 의결을 거쳐 정하고, " * 90 + "공고한다.",
)
FRAGMENTS = (
    *"()[]【】<>|#①.· \n\r\u3000\u2028제조의장절019０²",
    *("제1조", "\n제2조(정의)", "\n제1장 총칙\n", "\n부칙\n", "\n[별표 1] ", "\n## ", "Article 3"),
    *(" 삭제", "..... 3", "<개정 2020. 1. 1.>", "다.\n"),
)
WORD = re.compile(r"w\d{1,3}x")
"""Each sentence has one such word, which shows where it ended up."""


def check(random: Random) -> None:
    is_markdown = random.random() < 0.5
    read = read_markdown if is_markdown else read_text
    text, articles = _rules(random, with_headings=is_markdown and random.random() < 0.7)
    chunks = _split(read(text.encode()))
    found = {word: chunk.article for chunk in chunks for word in WORD.findall(chunk.text)}
    assert list(found.items()) == list(articles.items()), (
        f"{set(articles.items()) ^ set(found.items())} in {text!r}"
    )
    for label in set(articles.values()):
        assert [mention.article for mention in find_mentions(f"규정 {label}에 따라")] == [label]

    damaged = inflate(random, mutate(random, text, FRAGMENTS))
    document = read(damaged.encode())
    # The readers refuse a document without text, and remove the spaces around each line.
    lines = [line._replace(text=" ".join(line.text.split())) for line in document.lines]
    if any(line.text for line in lines):
        kept = set(WORD.findall(" ".join(c.whole for c in _split(DocumentText(lines)))))
        # A bare heading of an article that also has a text is taken for a table of contents.
        texts = (line.text for line in lines if not _is_bare_heading(line.text))
        lost = set(WORD.findall(" ".join(texts))) - kept
        assert not lost, f"{lost} was lost from {damaged!r}"
    list(find_mentions(damaged))


def _is_bare_heading(line: str) -> bool:
    start = parse_article(line)
    return bool(start and (not start.titled or WORD.search(start.heading)))


def _split(document: DocumentText) -> list[Chunk]:
    chunks = split("rules.txt", document, lambda text: text)
    for chunk in chunks:
        assert chunk.text.strip(), f"a chunk is empty: {document}"
        assert len(chunk.text) <= MAX_CHARACTERS, f"a chunk is too long: {document}"
    return chunks


def _rules(random: Random, with_headings: bool) -> tuple[str, dict[str, str]]:
    """Return a document, and the label of the article that each marked word is in."""
    lines, articles = ["# 업무 규정" if with_headings else "업무 규정"], {}
    heading = "\n### {}({})\n" if with_headings else random.choice(HEADINGS)
    for prefix in ("", "부칙 ")[: random.randint(1, 2)]:
        if prefix:
            lines.append("## " * with_headings + random.choice(("부칙", "부 칙 <2020. 1. 1.>")))
        number = branch = 0
        for _ in range(random.randint(1, 6)):
            if number and random.random() < 0.2:
                branch = max(branch, 1) + 1
            else:
                number, branch = number + random.choice((1, 1, 1, 5)), 0
            if not prefix and random.random() < 0.2:
                lines.append("## " * with_headings + f"제{number}장 {random.choice(TITLES)}")
            label, sentences = f"제{number}조" + f"의{branch}" * bool(branch), []
            for sentence in random.choices(SENTENCES, k=random.randint(1, 3)):
                articles[word := f"w{len(articles)}x"] = prefix + label
                sentences.append(sentence.format(word))
            lines.append(heading.format(label, random.choice(TITLES)) + "\n".join(sentences))
    return random.choice(("\n", "\n\n")).join(lines), articles
