"""Measures attaching a sheet, up to the model's first request: CPU time, memory and stalls.

uv run python benchmarks/attachments.py [ROWS] [xlsx|csv]
"""

import asyncio
import csv
import os
import random
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import date
from pathlib import Path

import xlsxwriter

from mapae import Runtime
from mapae.server.process.responsiveness import keep_responsive
from mapae.testing import ScriptedModel


def rows(count: int) -> Iterator[list]:
    pick = random.Random(1)
    yield ["거래번호", "지점", "고객명", "계좌번호", "일자", "금액"]
    for n in range(count):
        name = pick.choice("김이박최") + pick.choice(["민수", "서연", "지훈"])
        account = f"110-{pick.randrange(100, 999)}-{pick.randrange(10**5, 10**6)}"
        day = date(2026, 1 + n % 12, 1 + n % 28).isoformat()
        yield [f"{n:08}", pick.choice(["강남", "종로"]), name, account, day, pick.randrange(10**6)]


def write(file: Path, count: int) -> None:
    if file.suffix == ".csv":
        with file.open("w", encoding="cp949", newline="") as out:
            csv.writer(out).writerows(rows(count))
        return
    with xlsxwriter.Workbook(file, {"constant_memory": True}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows(count)):
            sheet.write_row(number, 0, row)


async def measure(file: Path) -> None:
    model, storage = ScriptedModel(["Hello.", "Read."]), f"sqlite:///{file.parent}/data/mapae.db"
    async with Runtime.open({"storage": {"url": storage}}, models={"default": model}) as runtime:
        await runtime.run("Hello.")
        keep_responsive()  # as a server does
        before, stall = sum(os.times()[:4]), 0.0
        run = asyncio.create_task(runtime.run("What is in this file?", files=[file]))
        while not run.done():
            last = time.process_time()
            await asyncio.sleep(0.005)
            stall = max(stall, time.process_time() - last)
        run.result().raise_for_status()
        seconds = sum(os.times()[:4]) - before
    own, reader = (
        resource.getrusage(who).ru_maxrss // 1024
        for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    characters = sum(len(message.content) for message in model.requests[-1].messages)
    print(
        f"{file.stat().st_size / 1e6:.1f} MB: {seconds:.1f} CPU s, peak {own} MB and {reader} MB "
        f"in the reader, longest stall {stall * 1000:.0f} ms of CPU, prompt {characters} characters"
    )


def main(count: str = "100000", kind: str = "xlsx") -> None:
    with tempfile.TemporaryDirectory() as folder:
        write(file := Path(folder, f"fees.{kind}"), int(count))
        asyncio.run(measure(file))


if __name__ == "__main__":
    main(*sys.argv[1:])
