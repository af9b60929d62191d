from typing import Annotated

from typer import Argument, Option

from mapae.cli.context import Cli
from mapae.cli.options import UserName
from mapae.errors import Refused, UsageError


async def command(
    cli: Cli,
    query: Annotated[list[str], Argument(metavar="QUERY", help="Words, or a whole question.")],
    top: Annotated[int, Option("--top", metavar="N", help="At most so many hits.")] = 5,
    full: Annotated[
        bool, Option("--full", help="Whole passages, with their personal data as it is written.")
    ] = False,
    user: UserName = None,
) -> None:
    """Search the documents as an agent would for this user."""
    from mapae.values import truncate

    async with cli.runtime() as runtime:
        person = await runtime.people.identify(user, must_exist=True)
        if not runtime.config.knowledge:
            raise UsageError("The config has no `knowledge:`.")
        if not runtime.knowledge.open_to(person):
            raise Refused(f"No collection is open to {person.id}; name another user with --user.")
        results = await runtime.knowledge.search(" ".join(query), person, top)
    tier = results.tier + ", reranked" * results.reranked
    for hit in results.hits:
        text = hit.filled() if full else hit.text
        fields = hit.model_dump(exclude={"marked", "values"}) | {"text": text}
        cli.out.record(fields | {"tier": results.tier, "reranked": results.reranked})
        page = f", page {hit.page}" if hit.page else ""
        text = " ".join(text.split())
        cli.out.line(
            (f"{hit.source}{page}  {hit.section}  ", "bold"),
            text if full else truncate(text, 200),
            (f"  [{tier}]", "dim"),
        )
    if not results.hits:
        cli.out.notice("Nothing was found." + " The contents:" * bool(results.contents))
        for line in results.contents:
            cli.out.notice(f"  {line}")
