"""Builds an answer's citations from the passages that its run retrieved.

Articles that the answer names but no tool returned are flagged with `seen=False`.
"""

import re

from mapae.journal.event_values import ATTACHMENT, Citation
from mapae.journal.events import ToolResult
from mapae.journal.state import RunState
from mapae.knowledge.indexing.chunking import SEPARATOR, document_names
from mapae.knowledge.law_articles import (
    ArticleMention,
    article_label,
    find_mentions,
    is_addendum,
    parse_article,
    without_mentions,
)
from mapae.knowledge.search.tokenizer import terms
from mapae.values import Json, JsonObject, to_text

SEARCH_TOOL = "search_knowledge"
QUOTE_CHARACTERS = 300
MAX_FLAGGED = 20

_SENTENCE = re.compile(r"\n|(?<=[^\d\s][.!?]) ")


def citations(state: RunState, answer: str) -> list[Citation]:
    """Return the passages that support the answer, then the articles that were never seen."""
    results = [c.result for c in state.calls.values() if c.result and c.result.status == "ok"]
    passages = retrieved_passages(state)
    answer_terms = set(terms(without_mentions(answer)))
    cited = {n: _citation(passage, answer_terms) for n, passage in enumerate(passages)}
    support = {
        n: len(answer_terms.intersection(terms(citation.quote))) for n, citation in cited.items()
    }
    # Another tool, such as one from an MCP server, may have returned the article.
    other_results = " ".join(to_text(r.result) for r in results if not _is_search(r))
    other_results += " ".join(n.text for n in state.started.notes if n.source == ATTACHMENT)
    named: list[int] = []
    unseen = []
    for mention in dict.fromkeys(find_mentions(answer)):
        if found := _passages_for(mention, passages):
            named.append(max(found, key=support.__getitem__))
        elif not _may_be_amount(mention) and not _mentions_article(other_results, mention):
            unseen.append(f"{mention.act} {mention.written}".strip())
    best = max(support.values(), default=0)
    min_support = max(min(2, len(answer_terms)), 1, best * (1 if named else 0.7))
    quoted = [n for n in sorted(support, key=lambda n: -support[n]) if support[n] >= min_support]
    if any(support[n] == best for n in named):
        quoted = []
    flagged = [Citation(section=name, seen=False) for name in dict.fromkeys(unseen)]
    return [*dict.fromkeys(cited[n] for n in (*named, *quoted)), *flagged[:MAX_FLAGGED]]


def retrieved_passages(state: RunState) -> list[JsonObject]:
    """Return the passages that the run's searches returned."""
    results = [c.result for c in state.calls.values() if c.result and c.result.status == "ok"]
    return [passage for result in results for passage in _passages(result)]


def _is_search(result: ToolResult) -> bool:
    return (result.tool, result.source, result.answered_by) == (SEARCH_TOOL, "builtin", "")


def _passages(result: ToolResult) -> list[JsonObject]:
    value: Json = result.result if _is_search(result) else None
    found = value.get("passages") if isinstance(value, dict) else None
    return [p for p in found or () if isinstance(p, dict) and {"source", "text"} <= p.keys()]


def _citation(passage: JsonObject, answer_terms: set[str]) -> Citation:
    """Cite a passage, quoting the sentence that shares the most terms with the answer."""
    sentences = _SENTENCE.split(passage["text"])
    quote = max(sentences, key=lambda sentence: len(answer_terms.intersection(terms(sentence))))
    location = {name: passage[name] for name in ("source", "section", "page") if name in passage}
    return Citation(**location, quote=quote[:QUOTE_CHARACTERS])


def _passages_for(mention: ArticleMention, passages: list[JsonObject]) -> list[int]:
    """Return the indexes of the passages that contain the mentioned article."""
    matching = [
        n for n, passage in enumerate(passages) if mention.article in _article_labels(passage)
    ]
    names = [document_names(passages[n]["source"], passages[n].get("title", "")) for n in matching]
    return [matching[n] for n in mention.documents(names)]


def _article_labels(passage: JsonObject) -> set[str]:
    path = passage.get("section", "").split(SEPARATOR)
    starts = filter(None, map(parse_article, path))
    return {article_label(start.number, is_addendum(path[0])) for start in starts}


def _may_be_amount(mention: ArticleMention) -> bool:
    return mention.bare and not mention.act


def _mentions_article(text: str, mention: ArticleMention) -> bool:
    return any(found.article == mention.article for found in find_mentions(text))
