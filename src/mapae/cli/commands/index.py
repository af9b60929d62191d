from typing import Annotated

from typer import Option

from mapae.cli.context import FINE, STOPPED, Cli
from mapae.errors import UsageError


async def command(
    cli: Cli,
    rebuild: Annotated[bool, Option("--rebuild", help="Read and embed everything again.")] = False,
    strict: Annotated[bool, Option("--strict", help="Exit 1 if a file was left out.")] = False,
) -> int:
    """Bring the index of the documents up to date, and name the files that cannot be read."""
    from mapae.cli.progress import progress

    status = FINE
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
                status = STOPPED if strict else status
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
                cli.out.error(f"{collection.fault} Search goes by keywords until that is mended.")
                status = STOPPED
    return status
