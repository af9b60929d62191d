"""Starts llama.cpp's server inside this process, on loopback, and uses it like any other."""

import asyncio
import os
import secrets
import threading
from collections.abc import Callable
from concurrent.futures import Future
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from mapae.config import Config
from mapae.config.models import ModelConfig
from mapae.errors import ConfigError
from mapae.models.base import ModelError, ModelInfo, Reply, Request
from mapae.models.client import ServedModel
from mapae.models.local.weights import BACKUP_LOCAL, find_weights
from mapae.models.providers.base import ServerCapabilities

_CONTEXT = 8192
_MAX_TOKENS = 1024  # a small model that rambles would otherwise fill its context, for minutes
_CACHE_MIB = 2048  # a full context takes 576 MiB on SmolLM3-3B, and 1,152 on Qwen3-4B
_NO_LOGGING = -1


class LocalModel:
    """A `Model` that downloads and loads its weights in a thread, on first use."""

    def __init__(self, config: Config, model: ModelConfig, report: Callable[[str], None]) -> None:
        self._config, self._model, self._report = config, model, report
        self._loading: Future[ServedModel] | None = None
        self._server: Any = None

    async def prepare(self) -> ModelInfo:
        return await (await self._client()).prepare()

    async def complete(self, request: Request, on_text: Callable[[str], None]) -> Reply:
        return await (await self._client()).complete(request, on_text)

    async def server(self) -> ServerCapabilities:
        return await (await self._client()).server()

    async def aclose(self) -> None:
        loading, self._loading = self._loading, None
        if loading and loading.done() and not loading.exception():
            await loading.result().aclose()
        self._server = None  # dropping the last reference stops the server

    async def _client(self) -> ServedModel:
        if not self._loading or (self._loading.done() and self._loading.exception()):
            self._loading = Future()
            self._loading.set_running_or_notify_cancel()  # so one caller cannot cancel it for all
            # A daemon thread, so that Ctrl-C does not wait for a download.
            threading.Thread(target=self._load, args=(self._loading,), daemon=True).start()
        if self._loading.done():
            return self._loading.result()
        return await asyncio.wrap_future(self._loading)

    def _load(self, loading: Future[ServedModel]) -> None:
        try:
            self._server, served = start_server(self._config, self._model, self._report)
            loading.set_result(ServedModel(self._config, served, self._report))
        except ConfigError as error:  # a run is in progress, and handles only ModelError
            loading.set_exception(ModelError(str(error)))
        except Exception as error:
            loading.set_exception(error)


def start_server(
    config: Config, model: ModelConfig, report: Callable[[str], None]
) -> tuple[Any, ModelConfig]:
    """Start the server, and return it with a model config that points to it.

    The server runs for as long as the caller keeps a reference to it.
    """
    if not find_spec("xllamacpp"):
        raise ConfigError("A `local` model needs the extra `local`: pip install 'mapae[local]'.")
    key = secrets.token_urlsafe(24)
    name, file = find_weights(config, model, report)
    server = _start_llama(file, model, key)
    temperature = 0.0 if name == BACKUP_LOCAL else 0.6 if model.thinking else 0.7
    served = {
        "local": "",
        "url": f"{server.listening_address}/v1",
        "name": name,
        "api_key": SecretStr(key),
        "thinking": bool(model.thinking),
        "temperature": temperature if model.temperature is None else model.temperature,
        "max_tokens": model.max_tokens or (None if model.thinking else _MAX_TOKENS),
        "concurrency": 1,
    }
    return server, model.model_copy(update=served)


def _start_llama(file: Path, model: ModelConfig, key: str) -> Any:
    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path = str(file)
    params.n_ctx = model.context or _CONTEXT
    params.hostnames, params.port, params.api_keys = ["127.0.0.1"], 0, [key]
    params.ui = params.endpoint_slots = params.warmup = False
    params.offline = True
    params.verbosity = _NO_LOGGING
    # Use one slot. A prompt that another request displaces is restored from the cache in RAM.
    params.n_parallel, params.cache_ram_mib = 1, _CACHE_MIB
    # The server may skip that cache if a prompt is this similar to the last one. At the default,
    # 0.1, the template's fixed opening would be enough.
    params.slot_prompt_similarity = 0.9
    params.n_batch = 128  # the server notices a disconnect only between batches
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = _thread_count()
    # Qwen's recommended sampling settings.
    params.sampling.top_k, params.sampling.min_p = 20, 0
    params.sampling.top_p = 0.95 if model.thinking else 0.8
    try:
        return xllamacpp.Server(params)
    except RuntimeError:
        raise ModelError(f"{file} did not load: it is damaged, or too large for memory.") from None


def _thread_count() -> int:
    if configured := os.environ.get("MAPAE_THREADS", "").strip():
        if not configured.isdecimal() or not 0 < int(configured) <= 512:
            raise ConfigError(f"MAPAE_THREADS must be a number from 1 to 512, not {configured!r}.")
        return int(configured)
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return usable or 1
