"""Mapae with its defaults, except that limits are raised for runs of many steps."""

from contextlib import asynccontextmanager

import task

from mapae import Config, Runtime, tool


def open_runtime(job):
    # The crash trial has no approver, and a change after untrusted text would need one.
    @tool(risk="read", trusted=job.dies)
    async def read_record(number: int) -> str:
        """Read one record."""
        return task.record(number)

    @tool(risk="sensitive" if job.needs_approval else "write")
    def transfer(amount: int) -> str:
        """Send money."""
        return job.transfer(amount)

    config = Config(
        models={"default": {"url": job.url, "name": "instant"}},
        agents={
            "default": {"instructions": task.INSTRUCTIONS, "tools": ["read_record", "transfer"]}
        },
        users={"kim": {}},
        limits={"steps": 2000, "tokens": 10**9},
        storage={"url": f"sqlite:///{job.folder}/data/mapae.db"},
    )
    return Runtime.open(config, tools=[read_record, transfer])


@asynccontextmanager
async def opened(job):
    async def ending(cursor):
        outcome = await runtime.wait(cursor.run)
        if outcome.status == "answered":
            return outcome.content
        [row] = await runtime.runs(limit=1)
        return f"{row.status}: {row.reason}"

    async def start(name, request):
        return await ending(await runtime.start(request, user="kim", conversation=name))

    async def resume(name):
        [row] = await runtime.runs(conversation=name)
        return await ending(await runtime.resume(row.id, "kim"))

    async def approve(name):
        return await ending(await runtime.approve(waiting[0].call, "kim"))

    async with open_runtime(job) as runtime:
        waiting = await runtime.approvals()  # both approvers have the card before either clicks
        yield task.Actions(start, resume, approve)
