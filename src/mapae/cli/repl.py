"""The `mapae chat` loop: reads a message, prints its run, and asks for confirmations."""

import asyncio
import sys
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.output import create_output

from mapae.cli.context import Cli
from mapae.cli.run_printer import print_next_commands
from mapae.errors import Refused, UsageError
from mapae.journal.events import ApprovalNeeded, Waiting
from mapae.knowledge.attachments.files import Attachment
from mapae.runtime import Cursor, Outcome, Runtime

_YES = {"y", "yes", "네", "예"}
_NO = {"n", "no", "아니요", "아니오"}
_EXIT_COMMANDS = {"/exit", "/quit"}


class ChatRepl:
    def __init__(
        self,
        cli: Cli,
        runtime: Runtime,
        user: str | None,
        agent: str | None,
        conversation: str | None,
    ) -> None:
        self.cli, self.runtime = cli, runtime
        self.user, self.agent, self.conversation = user, agent, conversation
        self._typed_ahead = ""
        self._files: list[Attachment] = []
        self._prompt: PromptSession[str] | None = None
        if sys.stdin.isatty():
            self._prompt = PromptSession(output=create_output(sys.stderr))

    async def run(self) -> None:
        await self.runtime.tools(user=self.user, agent=self.agent)  # fail early on an unknown name
        self.cli.out.line(
            ("Type a request. Ctrl-D or /exit ends the chat. /file PATH attaches a file.", "dim")
        )
        try:
            while True:
                if message := self._typed_ahead or await self._read("› "):
                    self._typed_ahead = ""
                    await self._turn(message)
        except EOFError:
            if self.conversation:
                user = ("--user", self.user) if self.user else ()
                agent = ("--agent", self.agent) if self.agent else ()
                again = self.cli.format_command(
                    "chat", "--conversation", self.conversation, *user, *agent
                )
                self.cli.out.line((f"To continue later: {again}", "dim"))

    async def _turn(self, message: str) -> None:
        command, _, path = message.partition(" ")
        if command.lower() == "/file":
            self._attach(path.strip().strip("'\""))
            return
        files, self._files = self._files, []
        try:
            cursor: Cursor | None = await self.runtime.start(
                message,
                user=self.user,
                agent=self.agent,
                conversation=self.conversation,
                files=files,
            )
        except UsageError as error:
            if not files:
                raise
            self.cli.out.error(f"{error} Nothing was sent; attach any other files again.")
            return
        while cursor:
            await self.cli.follow(self.runtime, cursor, hints=False)
            outcome = await self.runtime.outcome(cursor.run)
            self.conversation, cursor = outcome.conversation, None
            for file in outcome.files:
                user = ("--user", self.user) if self.user else ()
                command = self.cli.format_command("download", file.id, *user)
                self.cli.out.line((f"To save {file.name}: {command}", "dim"))
            for waiting in outcome.waiting:
                if cursor := await self._ask(outcome, waiting):
                    break
                print_next_commands(
                    self.cli.out, self.cli.format_command, waiting.reason, waiting.call
                )

    def _attach(self, path: str) -> None:
        try:
            self._files.append(file := Attachment.load(Path(path).expanduser()))
            self.cli.out.line((f"{file.name} will go with your next message.", "dim"))
        except UsageError as error:
            self.cli.out.error(str(error))

    async def _ask(self, outcome: Outcome, waiting: Waiting) -> Cursor | None:
        """Ask the user about a waiting call. Return None if it is left waiting."""
        if self._typed_ahead:
            return None
        try:
            if waiting.reason == "question":
                text = await self._read("Your answer (Enter for later) › ")
                return await self.runtime.reply(waiting.call, text, self.user) if text else None
            if waiting.reason == "approval":
                asked = {e.call: e for e in outcome.events if isinstance(e, ApprovalNeeded)}
                return await self._confirm(asked[waiting.call])
        except Refused as refusal:  # it expired or was decided elsewhere in the meantime
            self.cli.out.error(str(refusal))
        return None

    async def _confirm(self, asked: ApprovalNeeded) -> Cursor | None:
        if asked.roles:  # other people decide
            return None
        answer = await self._read(f"Run {asked.tool} ({asked.call})? y, n, or Enter for later › ")
        if answer.lower() in _YES:
            return await self.runtime.approve(asked.call, self.user, digest=asked.digest)
        if answer.lower() in _NO:
            return await self.runtime.deny(asked.call, self.user)
        self._typed_ahead = answer  # other input is the next message, never a confirmation
        return None

    async def _read(self, prompt: str) -> str:
        if self._prompt:
            try:
                line = await self._prompt.prompt_async(prompt)
            except KeyboardInterrupt:
                raise EOFError from None
        elif not (line := await asyncio.to_thread(_piped_line)):
            raise EOFError
        if line.strip().lower() in _EXIT_COMMANDS:
            raise EOFError
        return line.strip()


def _piped_line() -> str:
    try:
        return sys.stdin.buffer.readline().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError("Standard input is not UTF-8 text.") from None
