"""Write a SmolLM2 folder as a Q8_0 GGUF: the hub may have that model as safetensors alone."""

import json
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
import numpy as np
from safetensors import safe_open

from mapae.errors import ConfigError


def _interleave_rotary(weight: Any, heads: int) -> Any:
    """Transformers keeps the two rotary halves apart; llama.cpp wants them in pairs."""
    rows, columns = weight.shape
    return weight.reshape(heads, 2, -1, columns).swapaxes(1, 2).reshape(rows, columns)


def _add_tokenizer(out: gguf.GGUFWriter, tokenizer: Any, settings: Any) -> None:
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    merges = tokenizer["model"]["merges"]
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(tokens)
    out.add_token_types(
        [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    )
    out.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    out.add_bos_token_id(ids[settings["bos_token"]])
    out.add_eos_token_id(ids[settings["eos_token"]])
    out.add_add_bos_token(False)
    out.add_chat_template(settings["chat_template"])


def convert(folder: Path, target: Path) -> None:
    def load(name: str) -> Any:
        return json.loads((folder / name).read_text(encoding="utf-8"))

    config = load("config.json")
    if (config.get("model_type"), config.get("vocab_size")) != ("llama", 49152):
        raise ConfigError("Only SmolLM2 is converted from safetensors. Name a GGUF of this model.")
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    out = gguf.GGUFWriter(target, "llama")
    out.add_block_count(config["num_hidden_layers"])
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(heads)
    out.add_head_count_kv(kv_heads)
    out.add_rope_freq_base(config["rope_theta"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    _add_tokenizer(out, load("tokenizer.json"), load("tokenizer_config.json"))

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    q8 = gguf.GGMLQuantizationType.Q8_0
    with safe_open(folder / "model.safetensors", "numpy") as tensors:
        for key in tensors.keys():  # noqa: SIM118  (not a dict)
            weight = tensors.get_tensor(key).astype(np.float32)
            if key.endswith("q_proj.weight"):
                weight = _interleave_rotary(weight, heads)
            elif key.endswith("k_proj.weight"):
                weight = _interleave_rotary(weight, kv_heads)
            name = names.get_name(key, try_suffixes=(".weight",))
            if weight.ndim == 1:
                out.add_tensor(name, weight)
            else:
                out.add_tensor(name, gguf.quants.quantize(weight, q8), raw_dtype=q8)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
