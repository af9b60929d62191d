# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "langchain==1.7.1",
#     "langchain-mcp-adapters==0.3.2",
#     "langchain-openai==1.8.11",
#     "langgraph==1.3.6",
#     "mcp<2",
# ]
# ///
"""A LangGraph agent whose tools are behind Mapae's gate.

    python api.py &
    mapae serve &
    MAPAE_TOKEN=$(mapae token kim) uv run langgraph_agent.py "What has 010-2345-6789 spent?"

`uv run` gives it an environment of its own, since the adapters need an older `mcp` than Mapae.
MODEL_URL and MODEL name the model, and MAPAE_URL the server.
"""

import asyncio
import os
import sys

from langchain.agents import create_agent
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_openai import ChatOpenAI


async def ask(question: str) -> None:
    mapae = {
        "transport": "streamable_http",
        "url": os.environ.get("MAPAE_URL", "http://127.0.0.1:8080") + "/mcp",
        "headers": {"Authorization": f"Bearer {os.environ['MAPAE_TOKEN']}"},
    }
    model = ChatOpenAI(
        base_url=os.environ.get("MODEL_URL", "http://127.0.0.1:8000/v1"),
        model=os.environ.get("MODEL", "Qwen/Qwen3-8B"),
        api_key="unused",
    )
    graph = create_agent(model, await MultiServerMCPClient({"mapae": mapae}).get_tools())
    state = await graph.ainvoke({"messages": [{"role": "user", "content": question}]})
    for message in state["messages"][1:]:
        if message.text:
            print(f"{message.name or 'answer'}: {message.text}")


if __name__ == "__main__":
    asyncio.run(ask(sys.argv[1]))
