"""`agents:` and `limits:`."""

from pydantic import Field

from mapae.config.base import Section


class Limits(Section):
    steps: int = Field(25, ge=1)
    """Model calls in one run, sub-agents included."""
    tokens: int = Field(500_000, ge=1)
    """Input and output tokens in one run."""
    cost: float | None = Field(None, gt=0)
    """In the unit of the models' `price`."""
    seconds: float = Field(600, gt=0)
    """Working time. Waiting for a person and loading a model do not count."""
    errors: int = Field(3, ge=1)
    """Steps in a row in which no call succeeded."""
    tool_seconds: float = Field(30, gt=0)
    """For one attempt at one tool."""
    repairs: int = Field(2, ge=0)
    """Retries after a reply with no valid call and no answer."""

    def overridden_by(self, other: "Limits") -> "Limits":
        return self.model_copy(update={key: getattr(other, key) for key in other.model_fields_set})


class AgentConfig(Section):
    instructions: str = ""
    """Added to the default system prompt."""
    tools: list[str] = []
    """The tools that the agent may call."""
    sources: list[str] = []
    """Sources whose tools it may all call."""
    pattern: str = "react"
    """How it works."""
    model: str = "default"
    """A name under `models`."""
    limits: Limits = Limits()
    """Overrides the top-level `limits`."""
