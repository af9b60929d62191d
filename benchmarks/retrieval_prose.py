"""Measures MRR@10 on prose, compared with plain BM25 over whole passages with character bigrams.

    uv run --with pyarrow python benchmarks/retrieval_prose.py DATA/prose [reports] [wikipedia]

`reports` needs ocr_corpus_v3.parquet and qa_v4.parquet of AutoRAG's Korean embedding benchmark, and
`wikipedia` needs KorQuAD_v1.0_dev.json. Each passage is indexed as one text file.
"""

import asyncio
import json
import statistics
import sys
import tempfile
from pathlib import Path

from retrieval import plain, ranks, searched

Cases = tuple[list[str], list[tuple[str, int]]]
"""The passages, and each question with the number of its passage."""


def reports(folder: Path) -> Cases:
    from pyarrow.parquet import read_table

    pages = read_table(folder / "ocr_corpus_v3.parquet").to_pylist()
    numbers = {page["doc_id"]: n for n, page in enumerate(pages)}
    rows = read_table(folder / "qa_v4.parquet").to_pylist()
    return [p["contents"] for p in pages], [
        (row["query"], numbers[row["retrieval_gt"][0][0]]) for row in rows
    ]


def wikipedia(folder: Path) -> Cases:
    """Asks about every second article. The ranking was tuned on questions about the others."""
    articles = json.loads((folder / "KorQuAD_v1.0_dev.json").read_text("utf-8"))["data"]
    parts = [(k % 2, part) for k, article in enumerate(articles) for part in article["paragraphs"]]
    asked = [(qa["question"], n) for n, (odd, p) in enumerate(parts) if odd for qa in p["qas"][1:3]]
    return [part["context"] for _, part in parts], asked


def file_name(number: int) -> str:
    """A file's name is searched too, so it must not be a number or word that a question has."""
    return "zq" + str(number).translate(str.maketrans("0123456789", "bcdfghjklm"))


def main(folder: str, *names: str) -> None:
    for load in (each for each in (reports, wikipedia) if each.__name__ in names or not names):
        passages, cases = load(Path(folder))
        files = {(file_name(n), ""): text for n, text in enumerate(passages)}
        queries, golds = [query for query, _ in cases], [{(file_name(n), "")} for _, n in cases]
        with tempfile.TemporaryDirectory() as work:
            Path(work, "acts").mkdir()
            for (name, _), text in files.items():
                Path(work, "acts", f"{name}.txt").write_text(text, "utf-8")
            hits = asyncio.run(searched(Path(work), queries, {}))
        ours = ranks([[(name, "") for name, _ in found] for found in hits], golds)
        base = ranks(plain(files, queries), golds)
        error = statistics.stdev(a - b for a, b in zip(ours, base, strict=True)) / len(ours) ** 0.5
        print(
            f"{load.__name__}, {len(cases)} questions: plain BM25 {statistics.mean(base):.3f}, "
            f"keywords {statistics.mean(ours):.3f} (standard error of the difference {error:.3f})"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
