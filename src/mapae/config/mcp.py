"""An MCP server as a source, and what an agent takes from one."""

from pydantic import Field

from mapae.config.base import Address, Section


class McpConfig(Section):
    command: list[str] = []
    """A program and its arguments, run in the config's folder and spoken to over stdio."""
    env: dict[str, str] = Field({}, repr=False)
    """Its variables. It inherits only HOME, LOGNAME, PATH, SHELL, TERM and USER."""
    url: Address | None = None
    """A Streamable HTTP endpoint."""
    roots: list[str] = []
    """Folders to name to a server that asks for roots."""
    instructions: bool = False
    """Add the server's instructions to those of each agent that has one of its tools."""
    seconds: float = Field(30, gt=0)
    """For starting, and for a list, a resource or a prompt. A call has `limits.tool_seconds`."""

    ONE_OF = ("command", "url")


class McpContext(Section):
    source: str
    """An MCP source."""
    resource: str = ""
    """The URI of one of its resources."""
    prompt: str = ""
    """The name of one of its prompts."""
    arguments: dict[str, str] = {}
    """The prompt's arguments."""

    ONE_OF = ("resource", "prompt")
