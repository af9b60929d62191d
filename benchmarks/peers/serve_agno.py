# /// script
# requires-python = ">=3.11"
# dependencies = ["agno[os,sqlite]==3.1.10", "openai==3.77.0", "sqlalchemy[asyncio]==2.1.10"]
# ///
"""Agno's server, AgentOS, with SQLite: `python serve_agno.py MODEL_URL SOCKET_FD`."""

import os
import socket
import sys

import task
import worker


def main(url, descriptor):
    os.environ.update(worker.TELEMETRY_OFF)
    worker.confine(url)
    import uvicorn
    from agno.agent import Agent
    from agno.db.sqlite import SqliteDb
    from agno.models.openai.like import OpenAILike
    from agno.os import AgentOS

    async def read_record(number: int) -> str:
        """Read one record."""
        return task.record(number)

    async def transfer(amount: int) -> str:
        """Send money."""
        return "sent"

    agent = Agent(
        id="desk",
        model=OpenAILike(id="instant", base_url=url, api_key="none"),
        instructions=task.INSTRUCTIONS,
        tools=[read_record, transfer],
        db=SqliteDb(db_file="agno.db"),
        telemetry=False,
    )
    app = AgentOS(agents=[agent], telemetry=False).get_app()
    # asyncio's loop, because `confine` cannot see the connections that uvloop makes.
    config = uvicorn.Config(app, loop="asyncio", log_level="warning", timeout_keep_alive=600)
    uvicorn.Server(config).run([socket.socket(fileno=int(descriptor))])


if __name__ == "__main__":
    main(*sys.argv[1:])
