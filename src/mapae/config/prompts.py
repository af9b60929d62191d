"""`prompts:` are offered to MCP clients, which usually show them as commands."""

from string import Formatter
from typing import Self

from pydantic import model_validator

from mapae.config.base import Section


class PromptConfig(Section):
    text: str
    """The message, with `{NAME}` for each argument. `{{` and `}}` are plain braces."""
    description: str = ""
    """What it is for."""
    arguments: dict[str, str] = {}
    """What each argument means."""
    roles: list[str] | None = None
    """The user needs one of these. Without it, every user is offered the prompt."""

    @property
    def names(self) -> list[str]:
        fields = (field for _, field, _, _ in Formatter().parse(self.text) if field is not None)
        return list(dict.fromkeys(fields))

    @model_validator(mode="after")
    def _plain_arguments(self) -> Self:
        if not all(name.isidentifier() for name in self.names):
            raise ValueError("write an argument as {NAME}, and a plain brace twice")
        if unused := self.arguments.keys() - self.names:
            raise ValueError(f"the text has no {{{min(unused)}}}")
        return self
