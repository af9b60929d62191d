"""Download files from the Hugging Face hub, under the config's `network`."""

import os
from base64 import b64encode
from collections.abc import Callable
from pathlib import Path

import httpx2

from mapae import network
from mapae.config import Config
from mapae.errors import ConfigError
from mapae.models.base import ModelError

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # read when the library is imported

import huggingface_hub as hub
from huggingface_hub import constants


def snapshots(name: str) -> list[Path]:
    """The folders that hold what was downloaded of this repository before."""
    folder = Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}", "snapshots")
    return sorted(folder.glob("*"))


def download(config: Config, name: str, choose: Callable[[list[str]], list[str]]) -> Path:
    """The folder with those of the repository's files that `choose` gives."""
    if config.network.model_fields_set:
        if not config.network.hub:
            raise ConfigError(
                f"{name} is not on this machine, and `network` names no `hub` to get it from. "
                "Set `network.hub`, or give `local` a GGUF file."
            )
        _keep_to_network(config)
    # The library quotes addresses in its errors and its log, so a password goes as a header.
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


def _keep_to_network(config: Config) -> None:
    """The library has one client for the whole process, so this lasts."""
    constants.HF_HUB_DISABLE_XET = True  # native code, which would make its own connections
    hooks = hub.get_session().event_hooks  # one of them obeys HF_HUB_OFFLINE
    hub.set_client_factory(
        lambda: httpx2.Client(
            transport=_Routes(config), event_hooks=hooks, follow_redirects=True, trust_env=False
        )
    )


class _Routes(httpx2.BaseTransport):
    """By each request's own host: the hub sends large files to other hosts."""

    def __init__(self, config: Config) -> None:
        self._config, tls, url = config, network.tls(config), config.network.proxy
        proxy = url and httpx2.Proxy(url, ssl_context=tls if url.startswith("https") else None)
        self._direct = httpx2.HTTPTransport(verify=tls)
        self._proxied = httpx2.HTTPTransport(verify=tls, proxy=proxy or None)

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        is_proxied = network.proxy_for(self._config, request.url.host)
        return (self._proxied if is_proxied else self._direct).handle_request(request)

    def close(self) -> None:
        self._direct.close()
        self._proxied.close()
