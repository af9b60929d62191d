"""What a command is given: the config's path, the output, and the runtime on request."""

import inspect
import re
import shlex
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mapae.errors import MapaeError, UsageError

if TYPE_CHECKING:
    from mapae.runtime import Cursor, Runtime
    from mapae.sources.mcp.source import McpSource

EXIT_OK, EXIT_FAILED, EXIT_WAITING, EXIT_INTERRUPTED = 0, 1, 3, 130
_EXIT_STATUS = {"answered": EXIT_OK, "stopped": EXIT_FAILED, "waiting": EXIT_WAITING}


class Cli:
    def __init__(self, config: Path, as_json: bool) -> None:
        from mapae.cli.output import Printer

        self.config = config
        self.out = Printer(as_json)
        self._runtimes: list[Runtime] = []
        self.following: str | None = None
        """The run to name if the command is interrupted."""

    def execute(self, command: Callable[..., Any], arguments: dict[str, Any]) -> int:
        import asyncio

        from mapae.cli.signals import Interrupted, until_signalled

        try:
            # How Python keeps bytes that it could not decode, as from a terminal set to CP949.
            if any(re.search("[\udc80-\udcff]", str(value)) for value in arguments.values()):
                raise UsageError("An argument is not UTF-8 text; set the terminal to UTF-8.")
            status = command(self, **arguments)
            if inspect.iscoroutine(status):
                status = asyncio.run(until_signalled(status, self._runtimes, self._say_interrupted))
            return status or EXIT_OK
        except MapaeError as error:
            self.out.error(str(error))
            return error.exit_status
        except (Interrupted, KeyboardInterrupt):
            self._say_interrupted()
            return EXIT_INTERRUPTED

    def _say_interrupted(self) -> None:
        resume = self.following and f" To go on: {self.spell('resume', self.following)}"
        self.out.notice(f"\nInterrupted.{resume or ''}")

    @asynccontextmanager
    async def runtime(self) -> "AsyncIterator[Runtime]":
        from mapae.runtime import Runtime

        async with Runtime.open(self.config, report=self.out.notice) as runtime:
            self.out.zone = runtime.config.zone
            self._runtimes.append(runtime)
            yield runtime

    @asynccontextmanager
    async def mcp_source(self, name: str) -> "AsyncIterator[tuple[Runtime, McpSource]]":
        from mapae.tools import NoReply, RemoteError, ToolError

        async with self.runtime() as runtime:
            try:
                yield runtime, runtime.catalog.mcp(name)
            except (ToolError, NoReply, RemoteError) as error:
                raise MapaeError(f"{name}: {error}") from None

    async def follow(self, runtime: "Runtime", cursor: "Cursor", hints: bool = True) -> int:
        """Print a run's events until it ends or waits, and give the exit status for that."""
        from mapae.cli.run_printer import EventPrinter

        self.following = cursor.run
        with EventPrinter(self.out, self.spell if hints else None) as story:
            async for event in runtime.follow(cursor.run, cursor.after):
                story.tell(event)
        self.following = None
        return _EXIT_STATUS.get((await runtime.outcome(cursor.run)).status, EXIT_FAILED)

    def spell(self, *words: str) -> str:
        """A command on this same project, ready to be pasted."""
        config = () if self.config == Path("mapae.yaml") else ("-c", str(self.config))
        return shlex.join(["mapae", *words, *config])
