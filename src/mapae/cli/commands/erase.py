from typing import Annotated

from typer import Option

from mapae.cli.auditing import administrator, counted, open_audit
from mapae.cli.context import Cli
from mapae.errors import UsageError


async def command(
    cli: Cli,
    user: Annotated[
        str, Option("--user", metavar="USER", help="All their conversations and memories.")
    ] = "",
    conversation: Annotated[
        str, Option(metavar="ID", help="One conversation, and the memories made in it.")
    ] = "",
) -> None:
    """Destroy content for good. The facts stay, so the audit trail still verifies."""
    if bool(user) == bool(conversation):
        raise UsageError("Say what to erase: give either --user or --conversation.")
    async with open_audit(cli) as audit:
        if user:
            erased = await audit.erase_user(user, by=administrator())
        else:
            erased = await audit.delete_conversation(conversation, by=administrator())
    cli.out.record(erased.to_json())
    if erased.conversations:
        cli.out.line(f"Erased {counted(erased.conversations, 'conversation')}, and any memories.")
    else:
        cli.out.line(f"{user or conversation} had no content left. Is the name spelt right?")
    if erased.cancelled:
        cli.out.line(f"Cancelled {counted(erased.cancelled, 'unfinished run')}.")
    for other in erased.copies_in:
        cli.out.line(
            f"Conversation {other} holds one of those memories. It is no longer shown "
            f"there. To destroy it too: {cli.spell('erase', '--conversation', other)}"
        )
    where = "backups" if audit.journal.database.is_sqlite else "PostgreSQL's files and in backups"
    cli.out.line(f"In {where}, erasure is complete after: {cli.spell('rotate-key')}")
