from typing import Annotated

from typer import Argument, Option

from mapae.cli.context import Cli
from mapae.errors import UsageError


async def command(
    cli: Cli,
    token: Annotated[
        str, Argument(metavar="[TOKEN]", help="Itself, or its id from `mapae tokens`.")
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
