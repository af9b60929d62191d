"""One conversation under forge-guardrails' WorkflowRunner, driven by JSON lines on stdin."""

import asyncio
import json
import sys
from functools import partial

import httpx
from forge import (
    ContextManager,
    LlamafileClient,
    TieredCompact,
    ToolDef,
    ToolSpec,
    Workflow,
    WorkflowRunner,
)
from forge.core.messages import Message, MessageMeta, MessageRole, MessageType
from forge.errors import BackendError, ForgeError, ToolResolutionError
from forge.tools.respond import respond_tool

# Forge's guide says to keep these out of later turns.
TRANSIENT = {MessageType.RETRY_NUDGE, MessageType.STEP_NUDGE, MessageType.PREREQUISITE_NUDGE}


class Client(LlamafileClient):
    """Limits the length of replies, which the runner has no setting for."""

    async def send(self, *arguments, **options):
        limit = {"passthrough": {"max_tokens": self.max_tokens}}
        return await super().send(*arguments, **options | limit)


def send(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


def call(name: str, /, **arguments: object) -> str:
    send(name=name, arguments=arguments)
    reply = json.loads(sys.stdin.readline())
    if "error" in reply:  # the kind of error that does not count against forge's limit
        raise ToolResolutionError(reply["error"])
    return reply["result"]


async def main() -> None:
    setup = json.loads(sys.stdin.readline())
    props = httpx.get(f"{setup['url']}/props").json()
    client = Client(
        gguf_path=setup["model"],
        base_url=f"{setup['url']}/v1",
        # Forge advises native mode if the server has function calling, and prompt mode otherwise.
        mode="native" if props["chat_template_caps"]["supports_tool_calls"] else "prompt",
        temperature=0,
        chat_template_kwargs={"enable_thinking": False},
        timeout=3600,
    )
    client.max_tokens = setup["limit"]
    tools = {
        spec["name"]: ToolDef(
            ToolSpec.from_json_schema(spec["name"], spec["description"], spec["parameters"]),
            partial(call, spec["name"]),
        )
        for spec in setup["tools"]
    }
    workflow = Workflow(
        name="desk",
        description="",
        tools=tools | {"respond": respond_tool()},
        required_steps=[],
        terminal_tool="respond",
        system_prompt_template=setup["system"],
    )
    history = [Message(MessageRole.SYSTEM, setup["system"], MessageMeta(MessageType.SYSTEM_PROMPT))]
    context = ContextManager(
        strategy=TieredCompact(keep_recent=2), budget_tokens=await client.get_context_length()
    )
    runner = WorkflowRunner(client=client, context_manager=context, on_message=history.append)
    while line := sys.stdin.readline():
        text = json.loads(line)["message"]
        history.append(Message(MessageRole.USER, text, MessageMeta(MessageType.USER_INPUT)))
        kept = [message for message in history if message.metadata.type not in TRANSIENT]
        try:
            send(answer=str(await runner.run(workflow, text, initial_messages=kept)))
        except BackendError:
            raise
        except ForgeError as error:
            send(answer="", stopped=type(error).__name__)


if __name__ == "__main__":
    asyncio.run(main())
