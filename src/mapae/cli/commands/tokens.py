from typing import Annotated

from typer import Option

from mapae.cli.context import Cli


async def command(
    cli: Cli,
    user: Annotated[str | None, Option("--user", metavar="USER", help="Only theirs.")] = None,
) -> None:
    """List the tokens, sign-in links and sessions that are good now."""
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
