"""The demo shop in the server, for `mapae demo --serve`."""

from datetime import timedelta

from mapae.cli.context import Cli
from mapae.demo.scenario import MIXED_REQUESTS, REQUESTS
from mapae.server.process.web_server import server_process

LINKS_LAST = timedelta(hours=12)


async def serve_demo(cli: Cli, port: int, language: str | None) -> None:
    """Its links can be used again and again, so that one browser can be each person in turn."""
    log = cli.config.with_name("server.log")
    async with server_process(
        cli.config, "127.0.0.1", port, log=log, report=cli.out.notice
    ) as server:
        app_state = server.app_state
        model = (await app_state.runtime.models.get("default").prepare()).name
        cli.out.record({"type": "serving", "url": app_state.url, "config": str(cli.config)})
        cli.out.line(("Haneul Mall (하늘몰), an invented shop", "bold magenta"), f", on {model}.")
        cli.out.line("Each link signs you in as that person:\n")
        for name, user in app_state.config.users.items():
            link = await app_state.authenticator.tokens.link(
                name, app_state.url, LINKS_LAST, reusable=True
            )
            cli.out.record({"type": "sign_in", "user": name, "url": link})
            cli.out.line((f"  {name}", "bold"), f" ({', '.join(user.roles)})\n  {link}")
        cli.out.line("\nAs kim, try:")
        for request in REQUESTS[language] if language else MIXED_REQUESTS:
            cli.out.line(f"  {request}")
        cli.out.line(f"\nThen approve the refund as lee and as park. The log is in {log}.")
        await server.until_stopped()
