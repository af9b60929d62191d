"""Compares the CPU time of a run for a user with 1,000 long memories and for one with none.

uv run python benchmarks/memory.py
"""

import asyncio
import random
import statistics
import tempfile
import time
from datetime import UTC, datetime, timedelta

from mapae import Runtime, User
from mapae.knowledge.memory.store import Entry, StoredEntry, UserMemory, update_memory
from mapae.testing import ScriptedModel

SYLLABLES = "계좌송금한도카드발급예적대출상환보험청구환율조회수료면제약관변경"
MESSAGES = {"recalls none": "Hello.", "recalls five": "송금 한도를 알려 줘."}


def fill(memory: UserMemory) -> None:
    pick, now = random.Random(1), datetime.now(UTC)
    words = ["".join(pick.choices(SYLLABLES, k=pick.randint(2, 4))) for _ in range(20_000)]
    times = {"at": now, "expires": now + timedelta(1)}
    for number in range(999):
        value = " ".join(pick.choices(words, k=600))[:2000]
        entry = Entry(topic=f"note{number}", value=value, kind="fact", source="user", **times)
        memory.slots[entry.topic] = StoredEntry(entry=entry)


async def milliseconds(runtime: Runtime, user: str, message: str) -> float:
    before = time.process_time()
    (await runtime.run(message, user=user)).raise_for_status()
    return (time.process_time() - before) * 1000


async def main(folder: str) -> None:
    config = {
        "storage": {"url": f"sqlite:///{folder}/data/mapae.db"},
        "users": {"many": {}, "none": {}},
        "agents": {"default": {"tools": ["remember", "recall"]}},
    }
    model = ScriptedModel(lambda request: "Done.")
    async with Runtime.open(config, models={"default": model}) as runtime:
        await update_memory(runtime._journal, User(id="many"), fill)
        await milliseconds(runtime, "none", "Hello.")
        print(f"The first run: {await milliseconds(runtime, 'many', 'Hello.'):.0f} ms")
        await runtime.memory.remember(User(id="many"), "branch", "Jongno")
        print(f"After a new entry: {await milliseconds(runtime, 'many', 'Hello.'):.0f} ms")
        for name, message in MESSAGES.items():
            times = {"many": [], "none": []}
            for user in list(times) * 20:
                times[user].append(await milliseconds(runtime, user, message))
            many, none = map(statistics.median, times.values())
            print(f"A run that {name}: {many:.1f} ms against {none:.1f}, {many / none:.1f} times")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(folder))
