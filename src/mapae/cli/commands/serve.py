from typing import Annotated

from typer import Option

from mapae.cli.context import Cli


async def command(
    cli: Cli,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 takes a free one.")] = 8080,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Beyond loopback, also set `server.url`.")
    ] = "127.0.0.1",
) -> None:
    """Serve the API and the console.

    The log goes to standard error, as JSON lines. SIGTERM or Ctrl-C lets changes in flight finish.
    Edits to the config are taken up as they are saved, and on SIGHUP.
    """
    from mapae.server.process.web_server import server_process

    async with server_process(cli.config, host, port) as server:
        app_state = server.app_state
        link = await app_state.authenticator.tokens.first_link(app_state.url)
        cli.out.record({"type": "serving", "url": app_state.url, "address": server.address})
        cli.out.line("Mapae is at ", (app_state.url, "bold"), ", with its API described at /docs.")
        if link:
            cli.out.record({"type": "sign_in", **link._asdict()})
            cli.out.line(f"Sign in as {link.user}, once, within an hour: ", (link.url, "bold"))
        elif not app_state.config.auth.client_id:
            cli.out.line("For a sign-in link:  ", (cli.spell("token", "USER", "--link"), "bold"))
        cli.out.line("For an API token:    ", (cli.spell("token", "USER"), "bold"))
        await server.until_stopped()
