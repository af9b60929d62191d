"""Finds a local model's GGUF file: on disk, on the Hugging Face hub, or by conversion."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from mapae.config import Config
from mapae.config.models import ModelConfig
from mapae.errors import ConfigError
from mapae.models.base import ModelError

DEFAULT_LOCAL = "Qwen/Qwen3-4B-GGUF"
BACKUP_LOCAL = "HuggingFaceTB/SmolLM3-3B"

Report = Callable[[str], None]

_QUANTIZATIONS = ("q4_k_m", "q8_0", "")
_METADATA_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
_SHARD = re.compile(r"model(?:-\d+-of-(\d+))?\.safetensors")


def find_weights(config: Config, model: ModelConfig, report: Report) -> tuple[str, Path]:
    """Return the name and file of the model to run, which may be the backup for the default."""
    local, path = model.local, config.path(model.local)
    if path.is_file():
        return path.stem, path
    if path.is_dir():
        return path.name, _gguf_from_folder(path, path.name, report)
    if not model.is_hub_name:
        raise ConfigError(f"The model {path} does not exist.")
    try:
        return local, _gguf_from_hub(config, local, report)
    except ModelError:
        if local != DEFAULT_LOCAL:
            raise
    report(f"The hub did not give {DEFAULT_LOCAL}, so {BACKUP_LOCAL} runs in its place.")
    return BACKUP_LOCAL, _gguf_from_hub(config, BACKUP_LOCAL, report)


def _gguf_from_hub(config: Config, name: str, report: Report) -> Path:
    from mapae.models.local import hub

    def choose(listed: list[str]) -> list[str]:
        if not (files := _select_files(listed)):
            raise ConfigError(f"{name} has no GGUF in one file. Name a repository that has.")
        report(f"Downloading {name}, once.")
        return files

    # Prefer an earlier download, which needs no network.
    on_disk = (folder for folder in hub.snapshots(name) if _select_files_in(folder))
    return _gguf_from_folder(
        next(on_disk, None) or hub.download(config, name, choose), name, report
    )


def _select_files(names: Iterable[str]) -> list[str]:
    """Return the best GGUF among these files, or else the files needed to convert one."""
    files = sorted(names)
    for quantization in _QUANTIZATIONS:
        for file in files:
            name = file.lower()
            is_single_file = not re.search(r"mmproj|-of-\d+\.gguf|/", name)
            if name.endswith(".gguf") and quantization in name and is_single_file:
                return [file]
    shards = [shard for file in files if (shard := _SHARD.fullmatch(file))]
    complete = shards and len(shards) == int(shards[0][1] or 1)  # a download may be partial
    if not complete or not set(_METADATA_FILES) <= set(files):
        return []
    return [*_METADATA_FILES, *(shard[0] for shard in shards)]


def _select_files_in(folder: Path) -> list[str]:
    return _select_files(file.name for file in folder.iterdir())


def _gguf_from_folder(folder: Path, name: str, report: Report) -> Path:
    """Return the folder's GGUF, or convert its safetensors once and cache the result."""
    files = _select_files_in(folder)
    if not files:
        raise ConfigError(f"{folder} holds no GGUF in one file. Name the file itself.")
    if len(files) == 1:
        return folder / files[0]
    from filelock import FileLock

    shards = [(folder / file).resolve() for file in files if _SHARD.fullmatch(file)]
    stamps = " ".join(f"{shard} {shard.stat().st_mtime_ns}" for shard in shards)
    version = sha256(stamps.encode()).hexdigest()[:12]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mapae")
    target = cache / f"{name.rpartition('/')[2]}-{version}.gguf"
    if not target.exists():
        from mapae.models.local.convert import convert

        partial = target.with_suffix(".part")
        try:
            cache.mkdir(parents=True, exist_ok=True)
            with FileLock(target.with_suffix(".lock")):
                if not target.exists():
                    report(f"Converting {name} for llama.cpp, once.")
                    convert(folder, shards, partial)
                    partial.replace(target)
        except OSError as error:
            with suppress(OSError):
                partial.unlink()
            raise ModelError(f"{target} could not be written: {error}.") from None
    return target
