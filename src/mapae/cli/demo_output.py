"""Terminal output for `mapae demo`, and the server for `mapae demo --serve`."""

from dataclasses import dataclass
from datetime import timedelta

from mapae.cli.context import Cli
from mapae.demo.scenario import MIXED_REQUESTS, REQUESTS
from mapae.runtime import Cursor, Runtime


@dataclass
class TerminalDemoOutput:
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


LINK_LIFETIME = timedelta(hours=12)


async def serve_demo(cli: Cli, port: int, language: str | None) -> None:
    """Serve the demo shop. Sign-in links are reusable, so one browser can switch between users."""
    from mapae.server.process.web_server import server_process

    log = cli.config.with_name("server.log")
    async with server_process(
        cli.config, "127.0.0.1", port, log=log, report=cli.out.notice
    ) as server:
        app_state = server.app_state
        model = (await app_state.runtime.model_info()).name
        cli.out.record({"type": "serving", "url": app_state.url, "config": str(cli.config)})
        cli.out.line(("Haneul Mall (하늘몰), an invented shop", "bold magenta"), f", on {model}.")
        cli.out.line("Each link signs you in as that person:\n")
        for name, user in app_state.config.users.items():
            link = await app_state.authenticator.tokens.link(
                name, app_state.url, LINK_LIFETIME, reusable=True
            )
            cli.out.record({"type": "sign_in", "user": name, "url": link})
            cli.out.line((f"  {name}", "bold"), f" ({', '.join(user.roles)})\n  {link}")
        cli.out.line("\nAs kim, try:")
        for request in REQUESTS[language] if language else MIXED_REQUESTS:
            cli.out.line(f"  {request}")
        cli.out.line(f"\nThen approve the refund as lee and as park. The log is in {log}.")
        await server.until_stopped()
