"""What an answer rests on: passages that its own run retrieved, and articles that it never saw."""

import re

from mapae.journal.event_values import Citation
from mapae.journal.events import ToolResult
from mapae.journal.state import RunState
from mapae.knowledge.indexing.chunking import SEPARATOR, names_of
from mapae.knowledge.law_articles import (
    ArticleMention,
    article,
    is_addendum,
    label,
    mentions,
    without_mentions,
)
from mapae.knowledge.search.tokenizer import terms
from mapae.values import Json, JsonObject, to_text

SEARCH = "search_knowledge"
QUOTE_CHARACTERS = 300
MOST_FLAGGED = 20

_SENTENCE = re.compile(r"\n|(?<=[^\d\s][.!?]) ")


def citations(state: RunState, answer: str) -> list[Citation]:
    results = [c.result for c in state.calls.values() if c.result and c.result.status == "ok"]
    passages = retrieved(state)
    said = set(terms(without_mentions(answer)))
    cited = {n: _citation(passage, said) for n, passage in enumerate(passages)}
    support = {n: len(said.intersection(terms(citation.quote))) for n, citation in cited.items()}
    # Another tool, such as an MCP server, may have shown the article.
    elsewhere = " ".join(to_text(r.result) for r in results if not _is_search(r))
    named: list[int] = []
    unseen = []
    for mention in dict.fromkeys(mentions(answer)):
        if found := _meant(mention, passages):
            named.append(max(found, key=support.__getitem__))
        elif not _is_doubtful(mention) and not _shows(elsewhere, mention):
            unseen.append(f"{mention.act} {mention.written}".strip())
    best = max(support.values(), default=0)
    least = max(min(2, len(said)), 1, best * (1 if named else 0.7))
    quoted = [n for n in sorted(support, key=lambda n: -support[n]) if support[n] >= least]
    if any(support[n] == best for n in named):
        quoted = []
    flagged = [Citation(section=name, seen=False) for name in dict.fromkeys(unseen)]
    return [*dict.fromkeys(cited[n] for n in (*named, *quoted)), *flagged[:MOST_FLAGGED]]


def retrieved(state: RunState) -> list[JsonObject]:
    """The passages that a run's searches found."""
    results = [c.result for c in state.calls.values() if c.result and c.result.status == "ok"]
    return [passage for result in results for passage in _passages(result)]


def _is_search(result: ToolResult) -> bool:
    return (result.tool, result.source, result.answered_by) == (SEARCH, "builtin", "")


def _passages(result: ToolResult) -> list[JsonObject]:
    value: Json = result.result if _is_search(result) else None
    found = value.get("passages") if isinstance(value, dict) else None
    return [p for p in found or () if isinstance(p, dict) and {"source", "text"} <= p.keys()]


def _citation(passage: JsonObject, said: set[str]) -> Citation:
    """Its quote is the sentence that has most in common with the answer."""
    sentences = _SENTENCE.split(passage["text"])
    quote = max(sentences, key=lambda sentence: len(said.intersection(terms(sentence))))
    place = {name: passage[name] for name in ("source", "section", "page") if name in passage}
    return Citation(**place, quote=quote[:QUOTE_CHARACTERS])


def _meant(mention: ArticleMention, passages: list[JsonObject]) -> list[int]:
    having = [n for n, passage in enumerate(passages) if mention.article in _labels(passage)]
    names = [names_of(passages[n]["source"], passages[n].get("title", "")) for n in having]
    return [having[n] for n in mention.documents(names)]


def _labels(passage: JsonObject) -> set[str]:
    path = passage.get("section", "").split(SEPARATOR)
    starts = filter(None, map(article, path))
    return {label(start.number, is_addendum(path[0])) for start in starts}


def _is_doubtful(mention: ArticleMention) -> bool:
    return mention.bare and not mention.act


def _shows(text: str, mention: ArticleMention) -> bool:
    return any(found.article == mention.article for found in mentions(text))
