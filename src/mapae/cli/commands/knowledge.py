"""Commands for the document index and for users' memories."""

from typing import Annotated

from typer import Argument, Option

from mapae.cli.context import EXIT_FAILED, EXIT_OK, Cli
from mapae.cli.options import UserName
from mapae.errors import Refused, UsageError


async def index(
    cli: Cli,
    rebuild: Annotated[bool, Option("--rebuild", help="Read and embed everything again.")] = False,
    strict: Annotated[bool, Option("--strict", help="Exit 1 if a file was left out.")] = False,
) -> int:
    """Update the document index, and list the files that cannot be read."""
    from mapae.cli.output import progress

    status = EXIT_OK
    async with cli.runtime() as runtime:
        with progress(cli.out) as advance:
            changed = await runtime.knowledge.index(advance, rebuild)
        if not changed:
            raise UsageError("The config has no `knowledge:`.")
        for name, changes in changed.items():
            collection = runtime.knowledge.collection(name)
            documents = collection.index.documents
            for document in filter(lambda document: document.problem, documents):
                cli.out.record(document.model_dump(include={"collection", "source", "problem"}))
                start = "Partly read: " if document.pieces else "Left out: "
                cli.out.line((start, "yellow"), f"{document.source}: {document.problem}.")
                status = EXIT_FAILED if strict else status
            counts = {
                "files": sum(document.pieces > 0 for document in documents),
                "pieces": sum(document.pieces for document in documents),
                "read": sum(document.pieces > 0 for document in changes.read),
                "removed": changes.removed,
                "embedded": changes.embedded,
            }
            cli.out.record({"collection": name, **counts})
            summary = "{files:,} files in {pieces:,} pieces; {read:,} read, {removed:,} removed"
            summary += ", {embedded:,} pieces embedded." if collection.embedding else "."
            cli.out.line((f"{name}: ", "bold"), summary.format(**counts))
            if collection.fault:
                cli.out.error(f"{collection.fault} Search uses keywords until that is fixed.")
                status = EXIT_FAILED
    return status


async def search(
    cli: Cli,
    query: Annotated[list[str], Argument(metavar="QUERY", help="Words, or a whole question.")],
    top: Annotated[int, Option("--top", metavar="N", help="The maximum number of hits.")] = 5,
    full: Annotated[
        bool, Option("--full", help="Whole passages, with their personal data as it is written.")
    ] = False,
    user: UserName = None,
) -> None:
    """Search the documents as an agent would for this user."""
    from mapae.values import truncate

    async with cli.runtime() as runtime:
        person = await runtime.users.identify(user, must_exist=True)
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


async def list_memories(cli: Cli, user: UserName = None) -> None:
    """List a user's memories, newest first, with their real values."""
    async with cli.runtime() as runtime:
        entries = await runtime.memory.entries(await runtime.users.identify(user, must_exist=True))
    rows, zone = [], runtime.config.zone
    for entry in entries:
        cli.out.record(entry.model_dump())
        dates = (f"{moment.astimezone(zone):%Y-%m-%d}" for moment in (entry.at, entry.expires))
        rows.append([entry.topic, entry.kind, *dates, entry.source, entry.value])
    cli.out.table(
        ["TOPIC", "KIND", "DATE", "EXPIRES", "SOURCE", "VALUE"], rows, "Nothing is remembered."
    )


async def correct_memory(
    cli: Cli,
    topic: Annotated[str, Argument(metavar="TOPIC", help="As `mapae memory list` shows it.")],
    value: Annotated[str, Argument(metavar="VALUE", help="The new value.")],
    user: UserName = None,
) -> None:
    """Change the value of a memory."""
    async with cli.runtime() as runtime:
        person = await runtime.users.identify(user, must_exist=True)
        entry = await runtime.memory.correct(person, topic, value)
    cli.out.record(entry.model_dump())
    cli.out.line(f"{entry.topic}: {entry.value}")


async def forget_memory(
    cli: Cli,
    topic: Annotated[str, Argument(metavar="TOPIC", help="As `mapae memory list` shows it.")],
    user: UserName = None,
) -> None:
    """Delete a memory, and remove its value from the history that the model sees."""
    async with cli.runtime() as runtime:
        person = await runtime.users.identify(user, must_exist=True)
        entry = await runtime.memory.forget(person, topic)
    cli.out.record({"topic": entry.topic, "forgotten": True})
    cli.out.line(f"Forgot {entry.topic}.")
