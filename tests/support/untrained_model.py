"""Writes a tiny untrained GGUF model, so that a test can run a chat template on llama-server."""


def write_model(path, template):
    import gguf
    import numpy as np

    tokens = ["<unk>", "<s>", "</s>", "<tool_call>", "</tool_call>"]
    tokens += [f"<0x{byte:02X}>" for byte in range(256)]
    kinds = ["UNKNOWN", "CONTROL", "CONTROL", "USER_DEFINED", "USER_DEFINED", *["BYTE"] * 256]
    width, out = 32, gguf.GGUFWriter(path, "llama")
    out.add_block_count(1)
    out.add_context_length(8192)
    out.add_embedding_length(width)
    out.add_feed_forward_length(width)
    out.add_head_count(1)
    out.add_layer_norm_rms_eps(1e-5)
    out.add_tokenizer_model("llama")
    out.add_add_space_prefix(False)
    out.add_token_list(tokens)
    out.add_token_types([gguf.TokenType[kind] for kind in kinds])
    out.add_chat_template(template)
    # The model ranks the stop token first, then these tokens in order.
    preferred = ["</s>", *(f"<0x{byte:02X}>" for byte in b'"}],{\\1'), "<tool_call>"]
    output = np.zeros((len(tokens), width), np.float32)
    for rank, token in enumerate(preferred):
        output[tokens.index(token)] = len(preferred) - rank
    out.add_tensor("output.weight", output)
    out.add_tensor("token_embd.weight", np.ones_like(output))
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        out.add_tensor(f"{name}.weight", np.ones(width, np.float32))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        out.add_tensor(f"blk.0.{name}.weight", np.zeros((width, width), np.float32))
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
