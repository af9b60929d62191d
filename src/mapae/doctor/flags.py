"""Which of a server's settings mends what."""

from mapae.models.api import Server

_VLLM_PARSERS = {
    "hermes": "hermes",
    "qwen_xml": "qwen3_coder",
    "mistral": "mistral",
    "llama": "llama3_json",
    "pythonic": "pythonic",
    "harmony": "openai",
    "deepseek": "deepseek_v3",
    "kimi": "kimi_k2",
    "glm": "glm45",
}
_SGLANG_PARSERS = {"hermes": "qwen", "qwen_xml": "qwen3_coder"}
_CONTEXT = {
    "vllm": "Start vLLM with --max-model-len 32768.",
    "sglang": "Start SGLang with --context-length 32768.",
    "llama.cpp": "Start llama-server with --ctx-size 32768; its --parallel slots may share that.",
    "ollama": "Set `context: 32768` on the model, if it was trained for that many.",
}


def tool_flags(server: Server, dialect: str = "") -> str:
    """`dialect` is the form in which the model was seen to write its call."""
    parsers = _SGLANG_PARSERS if server.kind == "sglang" else _VLLM_PARSERS
    parser = f"--tool-call-parser {parsers.get(dialect or 'hermes', 'NAME')}"
    parser += "" if dialect in parsers else " (the parser must be the one for your model's family)"
    vllm = f"--enable-auto-tool-choice {parser}"
    return {
        "vllm": f"Start vLLM with {vllm}.",
        "sglang": f"Start SGLang with {parser}.",
        "llama.cpp": "Start llama-server with --jinja, and a --chat-template-file that has tools.",
        "ollama": "Use a model for which `ollama show` lists the capability `tools`.",
        "anthropic": "",
    }.get(server.kind, f"Turn on the server's tool calling; for vLLM, {vllm}.")


def reasoning_flags(server: Server) -> str:
    if server.kind == "llama.cpp":
        return "Start llama-server with --reasoning-format deepseek, or set `thinking: false`."
    return (
        "For Qwen3, start vLLM or SGLang with --reasoning-parser qwen3, or set `thinking: false`."
    )


def context_flags(server: Server) -> str:
    return _CONTEXT.get(server.kind, "Give the server a larger context.")
