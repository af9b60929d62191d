"""The context passed to every command: the config path, the printer and access to a runtime."""

import errno
import inspect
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
        """The run being printed, for the resume hint if the command is interrupted."""

    def execute(self, command: Callable[..., Any], arguments: dict[str, Any]) -> int:
        """Run a command, print any `MapaeError`, and return the exit status."""
        import asyncio

        from mapae.cli.signals import Interrupted, run_with_signal_handlers

        try:
            _check_utf8(arguments)
            status = command(self, **arguments)
            if inspect.iscoroutine(status):
                status = asyncio.run(
                    run_with_signal_handlers(status, self._runtimes, self._print_interrupted)
                )
            return status or EXIT_OK
        except MapaeError as error:
            self.out.error(_in_users_language(error))
            return error.exit_status
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            self.out.error(f"The disk is full, so the output may be cut: {error.strerror}.")
            return EXIT_FAILED
        except (Interrupted, KeyboardInterrupt):
            self._print_interrupted()
            return EXIT_INTERRUPTED

    def _print_interrupted(self) -> None:
        resume = self.following and f" To resume: {self.format_command('resume', self.following)}"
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
                yield runtime, runtime.sources.mcp(name)
            except (ToolError, NoReply, RemoteError) as error:
                raise MapaeError(f"{name}: {error}") from None

    async def follow(self, runtime: "Runtime", cursor: "Cursor", hints: bool = True) -> int:
        """Print a run's events until it ends or waits, and return the matching exit status."""
        from mapae.cli.run_printer import EventPrinter

        self.following = cursor.run
        with EventPrinter(self.out, self.format_command if hints else None) as printer:
            async for event in runtime.follow(cursor.run, cursor.after):
                printer.print_event(event)
        self.following = None
        return _EXIT_STATUS.get((await runtime.outcome(cursor.run)).status, EXIT_FAILED)

    def format_command(self, *words: str) -> str:
        """Format a `mapae` command line for this project, quoted so that it can be pasted."""
        config = () if self.config == Path("mapae.yaml") else ("-c", str(self.config))
        return shlex.join(["mapae", *words, *config])


def _check_utf8(arguments: dict[str, Any]) -> None:
    """Reject bytes that Python could not decode, as from a terminal set to CP949."""
    try:
        " ".join(map(str, arguments.values())).encode()
    except UnicodeEncodeError:
        raise UsageError("An argument is not UTF-8 text; set the terminal to UTF-8.") from None


def _in_users_language(error: MapaeError) -> str:
    # Imported here, to keep `mapae --help` fast.
    from mapae.cli.run_printer import terminal_translations
    from mapae.server.rendering.causes import cause_text

    return cause_text(error.cause, str(error), terminal_translations())
