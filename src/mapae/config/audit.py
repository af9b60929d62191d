"""`audit:` says where seals go, and how long the journal keeps what."""

from datetime import timedelta
from typing import Self

from pydantic import Field, model_validator

from mapae.config.base import Duration, Section


class Retention(Section):
    facts: Duration = timedelta(days=5 * 366)
    """How long a run is kept after its last event."""
    content: Duration = timedelta(days=90)
    """How long a conversation's text is kept after its last event."""

    @model_validator(mode="after")
    def _content_goes_first(self) -> Self:
        if "content" in self.model_fields_set and self.content > self.facts:
            raise ValueError("content cannot be kept for longer than facts")
        return self


class AuditConfig(Section):
    seals: str = ""
    """The seals' folder, which all machines share. By default `seals` in the data folder."""
    seal_within: Duration = Field(timedelta(minutes=1), le=timedelta(minutes=1))
    """The longest that an event stays unsealed."""
    retention: Retention = Retention()
    """It never touches a run that waits, or whose outcome is unknown."""
