"""The `storage`, `audit`, `engine` and `network` sections."""

import re
from datetime import timedelta
from typing import Self

from pydantic import Field, field_validator, model_validator

from mapae.config.base import Duration, Section


class StorageConfig(Section):
    url: str = Field("sqlite:///.mapae/mapae.db", repr=False)
    """A SQLite or PostgreSQL URL."""
    key: str = ""
    """The master key's file. By default in `FOLDER-keys`, beside the data folder `FOLDER`."""
    folder: str = ""
    """The data folder. By default the SQLite file's, and `.mapae` with PostgreSQL."""


class RetentionConfig(Section):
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
    retention: RetentionConfig = RetentionConfig()
    """It never touches a run that waits, or whose outcome is unknown."""


class TemporalTlsConfig(Section):
    ca: str = ""
    """The file of the authority that signed Temporal's certificate. By default the system's."""
    certificate: str = ""
    """This client's certificate file, for mutual TLS."""
    key: str = ""
    """The file of that certificate's private key."""
    server_name: str = ""
    """The name on Temporal's certificate, where it is not the host's."""


class TemporalConfig(Section):
    temporal: str = Field(pattern=r"^[^/\s]+:\d+$")
    """Temporal's front end, as HOST:PORT."""
    namespace: str = "default"
    """It must exist."""
    tls: bool | TemporalTlsConfig = False
    """`true`, or the files to use."""
    runs_per_worker: int = Field(50, ge=1, le=1000)
    """How many runs one worker advances at a time."""


class NetworkConfig(Section):
    proxy: str = Field("", repr=False, pattern=r"^(https?://\S+)?$")
    """An HTTP proxy's URL. The environment's is used only as `${HTTPS_PROXY}`."""
    no_proxy: list[str] = []
    """Hosts, with their subdomains, and networks to reach directly. Loopback always is."""
    ca: str = ""
    """A PEM file of certificate authorities to trust beside the system's."""
    certificate: str = ""
    """A PEM file with the client certificate, for servers that ask for one."""
    key: str = ""
    """Its private key, without a password, unless it is in the same file."""
    hub: str = Field("", pattern=r"^(https?://\S+)?$")
    """The model hub. Once `network` has any key, `local` models are downloaded only from here."""

    @field_validator("proxy", "hub")
    @classmethod
    def _login_is_whole(cls, url: str) -> str:
        """Or a client would take part of the password for the port, and quote it in its error."""
        if re.search(r"//.*[/?#].*@", url):
            raise ValueError("in a login, write / as %2F, ? as %3F and # as %23")
        return url
