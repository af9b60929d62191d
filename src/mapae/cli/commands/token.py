from typing import Annotated

from typer import Argument, Option

from mapae.cli.context import Cli
from mapae.errors import UsageError


async def command(
    cli: Cli,
    user: Annotated[str, Argument(metavar="USER", help="Whom it acts for.")],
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
