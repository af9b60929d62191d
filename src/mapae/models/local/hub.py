"""Downloads files from the Hugging Face hub, obeying the config's `network`."""

import os
from base64 import b64encode
from collections.abc import Callable
from pathlib import Path

import httpx2

from mapae import http
from mapae.config import Config
from mapae.errors import ConfigError
from mapae.models.base import ModelError

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # read when the library is imported

import huggingface_hub as hub
from huggingface_hub import constants


def snapshots(name: str) -> list[Path]:
    """Return the folders of earlier downloads from this repository."""
    folder = Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}", "snapshots")
    return sorted(folder.glob("*"))


def download(config: Config, name: str, choose: Callable[[list[str]], list[str]]) -> Path:
    """Download the files that `choose` selects from the repository, and return their folder."""
    if config.network.model_fields_set:
        if not config.network.hub:
            raise ConfigError(
                f"{name} is not on this machine, and `network` names no `hub` to get it from. "
                "Set `network.hub`, or give `local` a GGUF file."
            )
        _use_configured_network(config)
    # The library quotes addresses in its errors and its log, so send a password as a header.
    url = httpx2.URL(config.network.hub)
    login = b64encode(f"{url.username}:{url.password}".encode()).decode()
    api = hub.HfApi(
        endpoint=str(url.copy_with(userinfo=b"")).rstrip("/") or None,
        headers={"authorization": f"Basic {login}"} if url.userinfo else None,
    )
    try:
        listed = [file.rfilename for file in api.model_info(name, timeout=10).siblings or ()]
        return [Path(api.hf_hub_download(name, file)) for file in choose(listed)][-1].parent
    except (OSError, httpx2.HTTPError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise ModelError(f"{name} could not be downloaded: {cause}.") from None


def _use_configured_network(config: Config) -> None:
    """Replace the library's HTTP client. It has only one, so this affects the whole process."""
    constants.HF_HUB_DISABLE_XET = True  # native code, which would make its own connections
    hooks = hub.get_session().event_hooks  # one of them obeys HF_HUB_OFFLINE
    # The hub redirects large files to other hosts. Each host gets its own route.
    hub.set_client_factory(
        lambda: http.sync_client(config, event_hooks=hooks, follow_redirects=True)
    )
