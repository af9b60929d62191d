"""Runs in a process of its own, so it must be importable by name."""

import asyncio

from mapae import Runtime
from mapae.errors import Refused


def click_five_times(config, id, process, together):
    async def click(runtime, person):
        try:
            cursor = await runtime.approve(id, person)
        except Refused:
            return
        await runtime.wait(cursor.run)

    async def main():
        async with Runtime.open(config) as runtime:
            together.wait()
            await asyncio.gather(*(click(runtime, f"a{(process * 5 + n) % 10}") for n in range(5)))

    asyncio.run(main())
