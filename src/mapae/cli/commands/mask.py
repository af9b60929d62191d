import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mapae.cli.context import Cli
from mapae.errors import UsageError

MAX_BYTES = 100_000_000


def command(
    cli: Cli,
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="Text or JSON. By default, standard input.")
    ] = None,
    encoding: Annotated[
        str, Option("--encoding", metavar="NAME", help="Such as cp949 or utf-16.")
    ] = "utf-8-sig",
) -> None:
    """Print a text as the model would see it. A config is used if there is one."""
    from mapae.config.loader import load
    from mapae.privacy.vault import Policy, Vault

    has_config = cli.config.exists() or cli.config != Path("mapae.yaml")
    table: dict[str, str] = {}
    vault = Vault(Policy(load(cli.config) if has_config else None), table)
    masked = vault.mask(_read(file, encoding))
    cli.out.record({"text": masked, "placeholders": list(table)})
    cli.out.document(masked)


def _read(file: Path | None, encoding: str) -> str:
    is_input = file is None or file == Path("-")
    name = "Standard input" if is_input else str(file)
    try:
        with sys.stdin.buffer if file is None or is_input else file.open("rb") as source:
            data = source.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise UsageError(f"{name} is over {MAX_BYTES // 1_000_000} MB.")
        text = data.decode(encoding)
    except OSError as error:
        raise UsageError(f"{name} cannot be read: {error.strerror}.") from None
    except LookupError:
        raise UsageError(f"There is no encoding {encoding!r}.") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise UsageError(f"{name} is not text in {encoding}. Try --encoding cp949 or utf-16.")
    return text
