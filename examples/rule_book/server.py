"""An MCP server for a rule book: the demo shop's, or the folder named on the command line.

Mapae's own `knowledge:` needs no server. This one is for other MCP clients, and shows the three
things that a server can offer: tools, resources and prompts.
"""

import asyncio
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

from mapae import Config, Runtime
from mapae.demo.shop_project import SHOP
from mapae.knowledge.library import Knowledge
from mapae.users import User

READER = User(id="reader")
READ_ONLY = ToolAnnotations(read_only_hint=True, open_world_hint=False)


def rule_book(knowledge: Knowledge) -> MCPServer:
    server = MCPServer("rule-book", log_level="WARNING")

    @server.tool(annotations=READ_ONLY)
    async def search_rules(query: str) -> dict[str, Any]:
        """Search the rule book by words, or by an article's number."""
        return (await knowledge.search(query, READER)).for_model()

    @server.tool(annotations=READ_ONLY)
    async def list_chapters() -> dict[str, list[str]]:
        """List the chapters of each file."""
        return {document.source: document.outline for document in await knowledge.documents(READER)}

    @server.resource("rules://full-text", mime_type="text/markdown")
    async def full_text() -> str:
        """The whole rule book."""
        documents = await knowledge.documents(READER)
        return "\n\n".join(
            [await knowledge.text(READER, d.collection, d.source) for d in documents]
        )

    @server.prompt()
    def answer_by_the_rules(audience: str = "a customer") -> str:
        """How to answer a question from the rule book."""
        return (
            f"Search the rule book before you answer. Write for {audience}, and name the article. "
            "If no article covers the question, say so."
        )

    return server


async def main(folder: Path) -> None:
    with TemporaryDirectory() as data:
        config = {
            "models": {"default": {"url": "http://127.0.0.1:8000/v1", "name": "never asked"}},
            "knowledge": str(folder),
            "storage": {"url": f"sqlite:///{data}/journal/index.db"},
        }
        async with Runtime.open(Config.model_validate(config)) as runtime:
            await rule_book(runtime.knowledge).run_stdio_async()


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]) if len(sys.argv) > 1 else SHOP / "rules"))
