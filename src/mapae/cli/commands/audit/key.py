from mapae.cli.auditing import open_audit
from mapae.cli.context import Cli


async def command(cli: Cli) -> None:
    """Print the public key that verifies seals and exports."""
    async with open_audit(cli) as audit:
        key = await audit.public_key()
    cli.out.record({"public_key": key})
    cli.out.line(key.strip())
