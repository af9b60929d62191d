"""Writes the demo shop as a project, for `mapae init` and `mapae demo`."""

import json
import re
import tempfile
from pathlib import Path
from zoneinfo import ZoneInfoNotFoundError

from tzlocal import get_localzone_name

from mapae.errors import UsageError
from mapae.whole_files import whole_file

SHOP = Path(__file__).with_name("shop")


def write_project(config: Path, url: str = "", model: str = "", key_env: str = "") -> list[Path]:
    """Write the config and the files that it refers to. Never overwrite a file."""
    texts = {config: _config_text(url, model, key_env)}
    for file in [SHOP / "tools.py", SHOP / "cases.yaml", *sorted(SHOP.glob("rules/*.md"))]:
        texts[config.parent / file.relative_to(SHOP)] = file.read_text(encoding="utf-8")
    written: list[Path] = []
    try:
        if taken := [str(file) for file in texts if file.exists()]:
            raise UsageError(
                f"Nothing was written, because it would replace {', '.join(taken)}; "
                "name another folder, as in `mapae init shop`."
            )
        for file in texts:
            file.parent.mkdir(parents=True, exist_ok=True)
        for file, text in texts.items():
            with whole_file(file) as opened:
                opened.write(text.encode())
            written.append(file)
    except OSError as error:
        for file in written:  # or they would stop the next try
            file.unlink()
        raise UsageError(f"Cannot write to {config.parent}: {error.strerror}.") from error
    return written


def write_temporary_project(url: str, model: str, key_env: str) -> Path:
    """Write the shop to a new temporary folder, which is kept so that its runs can be inspected."""
    model_server_entry(url, model, key_env)  # validate first, so that bad options leave no folder
    config = Path(tempfile.mkdtemp(prefix="mapae-demo-"), "mapae.yaml")
    write_project(config, url, model, key_env)
    return config


def model_server_entry(url: str, model: str, key_env: str) -> dict[str, str] | None:
    """Build an entry of `models` from the command's options, or return None if none is given."""
    if not (url or model or key_env):
        return None
    if not (url and model):
        raise UsageError("For your own model server, give both --url and --model.")
    return {"url": url, "name": model} | ({"api_key": f"${{{key_env}}}"} if key_env else {})


def timezone_line() -> str:
    """Return a `timezone:` line for this machine, so that rules mean the same on any other."""
    try:
        return f"timezone: {get_localzone_name() or 'UTC'}\n"
    except ZoneInfoNotFoundError:  # such as TZ=KST-9, which has no name
        return "# timezone: Asia/Seoul\n"


def _config_text(url: str, model: str, key_env: str) -> str:
    text = (SHOP / "mapae.yaml").read_text(encoding="utf-8")
    text = text.replace("\nusers:", f"\n{timezone_line()}\nusers:", 1)
    if not (fields := model_server_entry(url, model, key_env)):
        return text
    server = ", ".join(f"{name}: {json.dumps(value)}" for name, value in fields.items())
    return re.sub(r"  # Your own server.*\n.*\n", lambda _: f"  default: {{{server}}}\n", text)
