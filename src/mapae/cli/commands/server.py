"""Commands that run servers and workers, and manage their tokens."""

from typing import Annotated

from typer import Argument, Option

from mapae.cli.context import Cli
from mapae.cli.options import AgentName, UserName
from mapae.errors import UsageError


async def serve(
    cli: Cli,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 picks a free port.")] = 8080,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Beyond loopback, also set `server.url`.")
    ] = "127.0.0.1",
) -> None:
    """Serve the API and the console.

    The log goes to standard error, as JSON lines. SIGTERM or Ctrl-C lets changes in flight finish.
    The config is reloaded when it is saved, and on SIGHUP.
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
            cli.out.line(
                "For a sign-in link:  ", (cli.format_command("token", "USER", "--link"), "bold")
            )
        cli.out.line("For an API token:    ", (cli.format_command("token", "USER"), "bold"))
        await server.until_stopped()


async def worker(
    cli: Cli,
    metrics_port: Annotated[
        int | None, Option(min=0, max=65535, metavar="N", help="Serve /metrics, with no token.")
    ] = None,
    host: Annotated[str, Option(metavar="ADDRESS", help="Serve metrics here.")] = "127.0.0.1",
) -> None:
    """Run a Temporal worker that executes runs.

    The log goes to standard error, as JSON lines. SIGTERM or Ctrl-C lets changes in flight finish.
    The config is reloaded when it is saved, and on SIGHUP.
    """
    from mapae.server.process.temporal_worker import run_worker

    def ready(port: int | None) -> None:
        cli.out.record({"type": "working", "metrics_port": port})
        cli.out.line("The worker is ready.")

    await run_worker(cli.config, host, metrics_port, ready)


async def serve_mcp(cli: Cli, user: UserName = None, agent: AgentName = None) -> None:
    """Offer an agent's tools to an MCP client, over standard input and output."""
    from mapae.server.mcp import serve_stdio

    async with cli.runtime() as runtime:
        await serve_stdio(runtime, user, agent)


async def create_token(
    cli: Cli,
    user: Annotated[str, Argument(metavar="USER", help="The user it acts for.")],
    can_decide: Annotated[
        bool,
        Option("--can-decide", help="It may approve, deny, resolve and reply. Not for programs."),
    ] = False,
    expires: Annotated[
        str, Option(metavar="SPAN", help="Such as 12h. By default 30d, and 1h for a link.")
    ] = "",
    name: Annotated[str, Option(metavar="TEXT", help="What it is for, for `mapae tokens`.")] = "",
    link: Annotated[
        bool, Option("--link", help="Print a link that signs USER in to the console, once.")
    ] = False,
) -> None:
    """Print a new API token. Only its hash is kept."""
    from pydantic import TypeAdapter, ValidationError

    from mapae.config.base import Duration
    from mapae.server.auth.tokens import TokenStore

    try:
        life = TypeAdapter(Duration).validate_python(expires or ("1h" if link else "30d"))
    except ValidationError:
        raise UsageError("--expires takes a time span, such as 15m, 12h or 90d.") from None
    if not user.strip() or life.days > 3660:
        raise UsageError("A token needs a user's name, and lasts at most ten years.")
    async with TokenStore.open(cli.config) as tokens:
        if link:
            secret = await tokens.link(user, life=life)
        else:
            secret = await tokens.issue("token", user, life, can_decide=can_decide, name=name)
    cli.out.record({"link" if link else "token": secret})
    cli.out.line(secret)


async def list_tokens(
    cli: Cli,
    user: Annotated[str | None, Option("--user", metavar="USER", help="Only this user's.")] = None,
) -> None:
    """List the valid tokens, sign-in links and sessions."""
    from mapae.config.loader import load
    from mapae.server.auth.tokens import TokenStore
    from mapae.values import local_time

    async with TokenStore.open(cli.config) as tokens:
        grants = await tokens.live(user)
    for grant in grants:
        cli.out.record(grant.model_dump(mode="json"))
    zone = load(cli.config).zone
    rows = [
        [g.id, g.kind, g.user, "yes" if g.can_decide else "no", local_time(g.expires, zone), g.name]
        for g in grants
    ]
    cli.out.table(["ID", "KIND", "USER", "DECIDES", "EXPIRES", "NAME"], rows, "No tokens.")


async def revoke(
    cli: Cli,
    token: Annotated[
        str, Argument(metavar="[TOKEN]", help="The token, or its id from `mapae tokens`.")
    ] = "",
    user: Annotated[
        str,
        Option("--user", metavar="USER", help="All their credentials, votes and waiting changes."),
    ] = "",
) -> None:
    """Revoke a token, at once and on every server."""
    from mapae.server.auth.tokens import TokenStore

    if bool(token) == bool(user):
        raise UsageError("Give either a token or --user.")
    async with TokenStore.open(cli.config) as tokens:
        revoked = await (tokens.revoke_user(user) if user else tokens.revoke(token))
    for grant in revoked:
        cli.out.record({"revoked": grant.id, "kind": grant.kind, "user": grant.user})
        cli.out.line(f"Revoked {grant.user}'s {grant.kind} {grant.id}.")
    if not revoked:
        cli.out.line(f"{user} has no token, link or session.")
    if user:
        cli.out.line(f"The votes and waiting changes of {user} no longer count.")
