"""An MCP server as a source, and what an agent takes from one."""

from typing import Self

from pydantic import Field, model_validator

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

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either `command` or `url`")
        return self


class McpContext(Section):
    source: str
    """An MCP source."""
    resource: str = ""
    """The URI of one of its resources."""
    prompt: str = ""
    """The name of one of its prompts."""
    arguments: dict[str, str] = {}
    """The prompt's arguments."""

    @model_validator(mode="after")
    def _one_thing(self) -> Self:
        if bool(self.resource) == bool(self.prompt):
            raise ValueError("give either `resource` or `prompt`")
        return self
