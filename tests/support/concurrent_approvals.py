"""Approves one call from a child process, which imports this module by name."""

import asyncio

from mapae import Runtime
from mapae.errors import Refused


def approve_as_five_people(config, id, process, barrier):
    async def approve(runtime, person):
        try:
            cursor = await runtime.approve(id, person)
        except Refused:
            return
        await runtime.wait(cursor.run)

    async def main():
        async with Runtime.open(config) as runtime:
            barrier.wait()
            await asyncio.gather(
                *(approve(runtime, f"a{(process * 5 + n) % 10}") for n in range(5))
            )

    asyncio.run(main())
