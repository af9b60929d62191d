"""What the benchmarks on a real model share: options, costs, transcripts and result files."""

import argparse
import json
import tempfile
from pathlib import Path

from model_proxy import Proxy, shared_messages
from ways import WAYS


def parser_for(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--way", nargs="+", choices=WAYS, default=["mapae"])
    add("--only", type=lambda ids: ids.split(","), metavar="ID,ID")
    add("--url", default="http://127.0.0.1:8080", help="a llama-server with one slot")
    add("--server-pid", type=int, help="count this process's CPU seconds, not wall seconds")
    add("--cache", type=Path, default=Path(tempfile.gettempdir()) / "mapae-replies")
    add("--out", type=Path, help="append each result to this JSON Lines file")
    add("--verbose", action="store_true", help="print a transcript of each task")
    add("--forge-python", default="", help="the Python of an environment with forge-guardrails")
    add("--summary", type=Path, nargs="+", metavar="FILE", help="only summarise these results")
    return parser


async def model_name(proxy: Proxy) -> str:
    return (await proxy.get("/v1/models"))["data"][0]["id"]


async def costs(proxy: Proxy) -> dict:
    """Of the current task. The opening is the system prompt and tools, paid once for all tasks."""
    await proxy.settle()
    replies = [call.reply for call in proxy.calls]
    return {
        "seconds": round(sum(reply.seconds for reply in replies), 1),
        "model_calls": len(replies),
        "replayed": sum(call.cached for call in proxy.calls),
        "prompt_tokens": sum(reply.tokens("prompt_n") for reply in replies),
        "output_tokens": sum(reply.tokens("predicted_n") for reply in replies),
        "opening_seconds": round(proxy.opening.seconds, 1),
        "opening_tokens": proxy.opening.tokens("prompt_n") + proxy.opening.tokens("cache_n"),
    }


def print_transcript(proxy: Proxy, log: list[tuple[float, str]]) -> None:
    """`>` is what the model was newly sent, and `<` its reply."""
    lines = list(log)
    for at, call in enumerate(proxy.calls):
        known = max((shared_messages(c.request, call.request) for c in proxy.calls[:at]), default=1)
        for message in call.request.get("messages", ())[known:]:
            if message["role"] != "assistant":
                lines.append((call.at, f"> {message['role']}: {message['content']}"))
        reply = call.reply
        facts = [
            f"{reply.tokens('prompt_n')}+{reply.tokens('predicted_n')} tokens",
            f"{reply.seconds:.1f} s",
            *({"grammar", "json_schema", "response_format", "tool_choice"} & set(call.request)),
            *["hung up"] * (not reply.complete),
        ]
        lines.append((call.at, f"< [{', '.join(facts)}] {reply.text}"))
    for _, line in sorted(lines, key=lambda pair: pair[0]):
        print("   ", " ".join(line.split())[:700])


def record(result: dict, verdict: str, out: Path | None) -> None:
    print(
        "{id} {way}: {verdict} ({seconds} s, {model_calls} calls, {replayed} from the cache, "
        "{prompt_tokens}+{output_tokens} tokens)".format(verdict=verdict, **result),
        flush=True,
    )
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
        with out.open("a", encoding="utf-8") as file:
            print(json.dumps(result, ensure_ascii=False), file=file)


def read_results(files: list[Path]) -> list[dict]:
    """The last result of each task and way."""
    results = [json.loads(line) for file in files for line in file.read_bytes().splitlines()]
    return list({(result["id"], result["way"]): result for result in results}.values())


def print_table(rows: list[dict]) -> None:
    if rows:
        print()
        for cells in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
            print("|", " | ".join(map(str, cells)), "|")
