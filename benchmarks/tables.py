"""Attaches a sheet of fees, sums it by branch, and reports what that costs outside the model."""

import argparse
import asyncio
import csv
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from mapae import Runtime
from mapae.testing import ScriptedModel, call

HEADER = ["거래번호", "거래일", "지점", "고객명", "계좌번호", "수수료"]
BRANCHES = ["강남지점", "종로지점", "판교지점", "부산지점", "대전지점", "광주지점"]
SQL = "select 지점, sum(수수료) as 합계 from t1 group by 지점"


def write_sheet(file: Path, count: int) -> Counter:
    """Write the sheet, and return the true totals."""
    from xlsxwriter import Workbook

    pick, totals = random.Random(1), Counter()

    def rows():
        yield HEADER
        for n in range(count):
            branch, fee = pick.choice(BRANCHES), pick.randrange(100, 50_000, 10)
            name = "".join(
                map(pick.choice, ("김이박최정강조윤", "민서지현수영준하", "수연훈우진호은아"))
            )
            day = f"2026-{n % 12 + 1:02}-{n % 28 + 1:02}"
            totals[branch] += fee
            yield [f"TX{n:07}", day, branch, name, f"110-{n % 997:03}-{n:06}", fee]

    if file.suffix == ".csv":
        with file.open("w", encoding="cp949", newline="") as text:
            csv.writer(text).writerows(row[2:] for row in rows())  # to stay under 50 MB
    else:
        with Workbook(file, {"constant_memory": True}) as book:
            sheet = book.add_worksheet()
            for number, row in enumerate(rows()):
                sheet.write_row(number, 0, row)
    return totals


def cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


async def watch(found: dict) -> None:
    """Sample the memory of this process and its workers together, and the event loop's delay."""
    while True:
        tasks = Path("/proc/self/task").glob("*/children")
        try:
            pids = ["self", *(pid for task in tasks for pid in task.read_text().split())]
            pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in pids)
            found["peak_mb"] = max(found["peak_mb"], pages * resource.getpagesize() // 10**6)
        except OSError:  # a worker or a thread has just ended
            pass
        before = time.process_time()
        await asyncio.sleep(0.02)
        found["longest_pause"] = round(max(found["longest_pause"], time.process_time() - before), 2)


async def measure(file: Path) -> dict:
    query = call("query_table", sql=SQL)
    model = ScriptedModel([query, "끝났습니다.", query, "끝났습니다."])
    storage = {"url": f"sqlite:///{file.parent}/data/journal.db", "key": f"{file.parent}/key"}
    config = {"storage": storage, "models": {"default": {"url": "http://127.0.0.1:9", "name": "x"}}}
    found = {"peak_mb": 0, "longest_pause": 0.0}
    async with Runtime.open(config, models={"default": model}) as runtime:
        watcher, start = asyncio.create_task(watch(found)), cpu_seconds()
        outcome = await runtime.run("지점별 수수료 합계를 알려줘.", files=[file])
        found["cpu_seconds"], start = round(cpu_seconds() - start, 2), cpu_seconds()
        await runtime.run("다시 계산해줘.", conversation=outcome.conversation)
        found["next_query_seconds"] = round(cpu_seconds() - start, 2)
        watcher.cancel()
    request = model.requests[1]
    rows = json.loads(request.messages[-1].content)["rows"]
    tools = [{"type": "function", "function": spec.model_dump()} for spec in request.tools]
    prompt = [json.dumps(tools, ensure_ascii=False), SQL, *(m.content for m in request.messages)]
    return found | {
        "totals": {row["지점"]: row["합계"] for row in rows},
        "prompt": "\n".join(prompt),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--format", choices=["xlsx", "csv"], default="xlsx")
    parser.add_argument("--tokenizer", help="a tokenizer.json; needs `uv run --with tokenizers`")
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(asyncio.run(measure(options.measure))))
        return
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, f"fees.{options.format}")
        totals = write_sheet(file, options.rows)
        # Measure in a new process, so that writing the sheet does not count.
        command = [sys.executable, __file__, "--measure", str(file)]
        found = json.loads(subprocess.check_output(command))
        found["file_mb"] = round(file.stat().st_size / 10**6, 1)
    found["exact"], prompt = found.pop("totals") == totals, found.pop("prompt")
    found["prompt_bytes"] = len(prompt.encode())
    if options.tokenizer:
        from tokenizers import Tokenizer

        found["prompt_tokens"] = len(
            Tokenizer.from_file(options.tokenizer).compile().encode(prompt).ids
        )
    print(json.dumps(found))


if __name__ == "__main__":
    main()
