"""Measures indexing at two sizes, and the time and memory of keyword searches.

    uv run python benchmarks/search_scale.py DATA [--pieces 100000]

The rule books are made of sentences drawn from DATA's statutes, 100 articles to a file. The
queries are KoBLEX's questions, with and without their background. Each phase is a process of
its own. It exits 1 if a target is missed.
"""

import argparse
import asyncio
import json
import random
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from mapae import Runtime
from mapae.users import User

CONFIG = 'models: {default: {url: "http://127.0.0.1:9/v1", name: unused}}\nknowledge: rules\n'


def write_books(data: Path, work: Path, pieces: int) -> None:
    acts = [*sorted(data.glob("statutes/*.md")), *sorted(data.glob("koblex/*.md"))]
    lines = [line.strip() for act in acts for line in act.read_text("utf-8").splitlines()]
    sentences = [line for line in lines if line.endswith("다.") and len(line) < 280]
    sentences = [line for line in sentences if not line.startswith(("제", "부칙"))]
    draw = random.Random(pieces)
    (work / "rules").mkdir()
    (work / "mapae.yaml").write_text(CONFIG)
    for book in range(pieces // 100):
        articles = (
            f"## 제{n}조 ({draw.choice(draw.choice(sentences).split()).strip('()[]')})\n"
            + "\n".join(draw.sample(sentences, draw.randint(1, 4)))
            for n in range(1, 101)
        )
        (work / f"rules/규정 {book}.md").write_text("\n".join(articles), "utf-8")


async def index(work: Path) -> dict[str, float]:
    async with Runtime.open(work / "mapae.yaml") as runtime:
        began, cpu = time.perf_counter(), time.process_time()
        await runtime.knowledge.index(lambda *step: None)
        documents = await runtime.knowledge.documents(User(id="reader"))
    return {
        "pieces": sum(document.pieces for document in documents),
        "seconds": time.perf_counter() - began,
        "CPU seconds": time.process_time() - cpu,
    }


async def search(work: Path, queries: list[str]) -> dict[str, float]:
    times, cpu = [], []
    async with Runtime.open(work / "mapae.yaml") as runtime:
        for query in queries:
            began = time.perf_counter(), time.process_time()
            await runtime.knowledge.search(query, User(id="reader"))
            times.append(1000 * (time.perf_counter() - began[0]))
            cpu.append(1000 * (time.process_time() - began[1]))
    return {
        "first ms": times[0],
        "median ms": statistics.median(times),
        "p95 ms": statistics.quantiles(times, n=20)[-1],
        "p95 CPU ms": statistics.quantiles(cpu, n=20)[-1],
    }


async def edit(work: Path) -> dict[str, float]:
    async with Runtime.open(work / "mapae.yaml") as runtime:
        await runtime.knowledge.index(lambda *step: None)
        book = work / "rules/규정 0.md"
        figures = {}
        for name in ("CPU ms, with loading the detectors", "CPU ms"):
            book.write_text(book.read_text("utf-8") + "\n이 문장을 더한다.", "utf-8")
            cpu = time.process_time()
            await runtime.knowledge.index(lambda *step: None)
            figures[name] = 1000 * (time.process_time() - cpu)
        return figures


def measured(phase, *arguments) -> dict[str, float]:
    figures = asyncio.run(phase(*arguments))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return figures | {"peak MB": peak / (1e6 if sys.platform == "darwin" else 1e3)}


def alone(phase, *arguments) -> dict[str, float]:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        figures = process.submit(measured, phase, *arguments).result()
    print(f"{phase.__name__}: " + ", ".join(f"{n:,.1f} {name}" for name, n in figures.items()))
    return figures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--pieces", type=int, default=100_000)
    options = parser.parse_args()
    rows = map(json.loads, (options.data / "koblex/koblex.jsonl").read_text("utf-8").splitlines())
    queries = [q for r in rows for q in (r["question"], f"{r['background']} {r['question']}")]
    seconds = []
    for pieces in (options.pieces // 10, options.pieces):
        with tempfile.TemporaryDirectory() as work:
            write_books(options.data, Path(work), pieces)
            seconds.append(alone(index, Path(work))["CPU seconds"])
            if pieces == options.pieces:
                found = alone(search, Path(work), queries)
                alone(edit, Path(work))
    growth = seconds[1] / seconds[0]
    print(f"Ten times the pieces took {growth:.1f} times as long to index.")
    return int(found["p95 ms"] >= 100 or found["peak MB"] >= 500 or growth > 12)


if __name__ == "__main__":
    sys.exit(main())
