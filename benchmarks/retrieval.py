"""Measures MRR@10 on KoBLEX, compared with plain BM25 over whole articles with character bigrams.

    uv run python benchmarks/retrieval.py DATA/koblex [--embedding URL --model NAME]

The folder holds koblex.jsonl and the acts as Markdown. A question counts if it cites an article
of one of them. It exits 1 if a target is missed.
"""

import argparse
import asyncio
import json
import re
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import bm25s

from mapae import Config, Runtime
from mapae.users import User

TARGET = 0.68
TOP = 10

Article = tuple[str, str]


def questions(folder: Path) -> list[tuple[str, str, set[Article]]]:
    acts = {file.stem for file in folder.glob("*.md")}
    found = []
    for line in (folder / "koblex.jsonl").read_text("utf-8").splitlines():
        row = json.loads(line)
        cited = (re.match(r"(.+?) (\d+)조(?:의)?(\d+)?", c["index"]) for c in row["contexts"])
        gold = {
            (m[1], f"제{m[2]}조{f'의{m[3]}' if m[3] else ''}") for m in cited if m and m[1] in acts
        }
        found += [(row["background"], row["question"], gold)] if gold else []
    return found


def articles_in(folder: Path) -> dict[Article, str]:
    return {
        (file.stem, match[1]): match[0]
        for file in sorted(folder.glob("*.md"))
        for match in re.finditer(r"(?m)^#+ (제\d+조\S*)[^#]*", file.read_text("utf-8"))
    }


def plain(articles: dict[Article, str], queries: list[str]) -> list[list[Article]]:
    def bigrams(text: str) -> list[str]:
        words = re.findall(r"\w+", text)
        return [word[n : n + 2] for word in words for n in range(max(len(word) - 1, 1))]

    index, names = bm25s.BM25(), list(articles)
    index.index([bigrams(text) for text in articles.values()], show_progress=False)
    found, _ = index.retrieve([bigrams(query) for query in queries], k=TOP, show_progress=False)
    return [[names[n] for n in row] for row in found]


async def searched(work: Path, queries: list[str], models: dict) -> list[list[Article]]:
    """Searches through the runtime, as `mapae search` does."""
    config = Config.model_validate(
        {
            "models": {"default": {"url": "http://127.0.0.1:9/v1", "name": "unused"}} | models,
            "knowledge": str(work / "acts"),
            "storage": {"url": f"sqlite:///{work}/data/mapae.db"},
        }
    )
    found = []
    async with Runtime.open(config) as runtime:
        for query in queries:
            results = await runtime.knowledge.search(query, User(id="reader"), TOP)
            if results.faults:
                sys.exit(results.faults[0])
            found.append([(Path(hit.source).stem, hit.article) for hit in results.hits])
    return found


def ranks(found: list[list[Article]], golds: list[set[Article]]) -> list[float]:
    return [
        next((1 / rank for rank, hit in enumerate(hits, 1) if hit in gold), 0)
        for hits, gold in zip(found, golds, strict=True)
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--embedding", metavar="URL")
    parser.add_argument("--model", default="embedding")
    options = parser.parse_args()
    cases = questions(options.folder)
    golds = [gold for _, _, gold in cases] * 2
    queries = [f"{background} {question}" for background, question, _ in cases]
    queries += [question for _, question, _ in cases]
    found = {"plain BM25": plain(articles_in(options.folder), queries)}
    with tempfile.TemporaryDirectory() as work:
        (acts := Path(work, "acts")).mkdir()
        for file in options.folder.glob("*.md"):
            shutil.copy(file, acts)
        found["keywords"] = asyncio.run(searched(Path(work), queries, {}))
        if options.embedding:
            models = {"embedding": {"url": options.embedding, "name": options.model}}
            found["hybrid"] = asyncio.run(searched(Path(work), queries, models))
    print(f"{len(cases)} questions   MRR@10 (standard error)   in the top 10   question alone")
    scores = {}
    for name, hits in found.items():
        every = ranks(hits, golds)
        whole, alone = every[: len(cases)], every[len(cases) :]
        scores[name], error = statistics.mean(whole), statistics.stdev(whole) / len(whole) ** 0.5
        top = statistics.mean(map(bool, whole))
        print(
            f"{name:<15}{scores[name]:.3f} ({error:.3f}){top:21.0%}{statistics.mean(alone):17.3f}"
        )
    return int(scores["keywords"] < TARGET or scores.get("hybrid", 1) < scores["keywords"])


if __name__ == "__main__":
    sys.exit(main())
