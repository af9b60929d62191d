"""The demo, as a terminal shows it."""

from dataclasses import dataclass

from mapae.cli.context import Cli
from mapae.runtime import Cursor, Runtime


@dataclass
class Terminal:
    cli: Cli
    runtime: Runtime

    def scene(self, title: str) -> None:
        self.cli.out.record({"type": "demo_scene", "text": title})
        self.cli.out.line((f"\n{title}", "bold magenta"))

    def say(self, text: str) -> None:
        self.cli.out.record({"type": "demo_note", "text": text})
        self.cli.out.line(text, margin=("» ", "magenta"), hang="  ")

    def check(self, claim: str, passed: bool) -> None:
        self.cli.out.record({"type": "demo_check", "text": claim, "passed": passed})
        verdict = ("yes  ", "bold green") if passed else ("NO   ", "bold red")
        self.cli.out.line(claim, margin=verdict, hang="     ")

    async def watch(self, cursor: Cursor) -> None:
        await self.cli.follow(self.runtime, cursor, hints=False)
