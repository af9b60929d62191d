"""Converts SmolLM3 from safetensors to a Q4_0 GGUF, for hubs that have no GGUF of it."""

import json
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (registers bfloat16 with numpy)
import numpy as np
from gguf import GGMLQuantizationType as Quantization
from safetensors import SafetensorError, safe_open

from mapae.errors import ConfigError

_ROWS_PER_BATCH = 1024


def convert(folder: Path, shards: list[Path], target: Path) -> None:
    """Write the GGUF file, with only one tensor in memory at a time."""
    config = _read_json(folder, "config.json")
    if config.get("model_type") != "smollm3":
        raise ConfigError("Only SmolLM3 is converted from safetensors. Name a GGUF of this model.")
    out = gguf.GGUFWriter(target, "smollm3")
    _add_dimensions(out, config)
    _add_tokenizer(out, folder)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.SMOLLM3, config["num_hidden_layers"])
    tensors = [(shard, key, shape) for shard in shards for key, shape in _shapes(shard).items()]
    for _, key, shape in tensors:
        kind = _quantization(key, shape)
        size = int(np.prod(gguf.quant_shape_to_byte_shape(shape, kind)))
        name = names.get_name(key, try_suffixes=(".weight",))
        out.add_tensor_info(name, shape, np.dtype(np.float32), size, raw_dtype=kind)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_ti_data_to_file()
    for shard, key, _ in tensors:
        out.write_tensor_data(_convert_tensor(shard, key, config))
    out.close()


def _read_json(folder: Path, name: str) -> Any:
    return json.loads((folder / name).read_text(encoding="utf-8"))


def _add_dimensions(out: gguf.GGUFWriter, config: Any) -> None:
    out.add_block_count(config["num_hidden_layers"])
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_rope_freq_base(config["rope_theta"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_0)


def _add_tokenizer(out: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = _read_json(folder, "tokenizer.json")
    ids, types = tokenizer["model"]["vocab"], {}
    for added in tokenizer["added_tokens"]:
        ids[added["content"]] = added["id"]
        # Control tokens are left out of a reply's text, and `<tool_call>` must stay in it.
        types[added["content"]] = gguf.TokenType["CONTROL" if added["special"] else "USER_DEFINED"]
    tokens, merges = sorted(ids, key=ids.get), tokenizer["model"]["merges"]
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smaug-bpe")
    out.add_token_list(tokens)
    out.add_token_types([types.get(token, gguf.TokenType.NORMAL) for token in tokens])
    out.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    out.add_eos_token_id(ids[_read_json(folder, "tokenizer_config.json")["eos_token"]])
    out.add_add_bos_token(False)
    out.add_chat_template((folder / "chat_template.jinja").read_text(encoding="utf-8"))


def _shapes(shard: Path) -> dict[str, list[int]]:
    try:
        with safe_open(shard, "numpy") as tensors:
            keys = tensors.keys()
            return {key: tensors.get_slice(key).get_shape() for key in keys}
    except SafetensorError as error:
        raise ConfigError(f"{shard} is damaged: {error}.") from None


def _quantization(key: str, shape: list[int]) -> Quantization:
    if len(shape) == 1:
        return Quantization.F32
    # The embedding is also the output layer, so it keeps more precision.
    return Quantization.Q8_0 if "embed" in key else Quantization.Q4_0


def _convert_tensor(shard: Path, key: str, config: Any) -> Any:
    with safe_open(shard, "numpy") as tensors:  # closing it frees the pages that were read
        weight = tensors.get_tensor(key)
    if key.endswith("q_proj.weight"):
        weight = _interleave_rotary(weight, config["num_attention_heads"])
    elif key.endswith("k_proj.weight"):
        weight = _interleave_rotary(weight, config["num_key_value_heads"])
    kind = _quantization(key, weight.shape)
    parts = (weight[row : row + _ROWS_PER_BATCH] for row in range(0, len(weight), _ROWS_PER_BATCH))
    return np.concatenate([gguf.quantize(part.astype(np.float32), kind) for part in parts])


def _interleave_rotary(weight: Any, heads: int) -> Any:
    """Reorder the rows: Transformers stores the rotary halves apart, llama.cpp in pairs."""
    rows, columns = weight.shape
    return weight.reshape(heads, 2, -1, columns).swapaxes(1, 2).reshape(rows, columns)
