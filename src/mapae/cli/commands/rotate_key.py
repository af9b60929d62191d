from mapae.cli.auditing import administrator, open_audit
from mapae.cli.context import Cli


async def command(cli: Cli) -> None:
    """Replace the master key. Earlier backups then open only with a copy of the old one."""
    async with open_audit(cli) as audit:
        await audit.rotate_key(by=administrator())
    cli.out.record({"key": str(audit.journal.keys.file)})
    cli.out.line(f"{audit.journal.keys.file} holds a new key. Earlier backups need the old one.")
    cli.out.line(
        "Store a copy of the new key, make a new backup, then destroy the old key's copies."
    )
