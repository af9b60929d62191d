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
    """How long a run's facts are kept after its last event."""
    content: Duration = timedelta(days=90)
    """How long a conversation's text is kept after its last event."""

    @model_validator(mode="after")
    def _check_content_within_facts(self) -> Self:
        if "content" in self.model_fields_set and self.content > self.facts:
            raise ValueError("content cannot be kept for longer than facts")
        return self


class AuditConfig(Section):
    seals: str = ""
    """The folder for seals, shared by all machines. By default `seals` in the data folder."""
    seal_within: Duration = Field(timedelta(minutes=1), le=timedelta(minutes=1))
    """The maximum time before a new event is sealed."""
    retention: RetentionConfig = RetentionConfig()
    """How long data is kept. Runs that are waiting or have an unknown outcome are never removed."""


class TemporalTlsConfig(Section):
    ca: str = ""
    """The CA file for Temporal's certificate. By default the system's CAs."""
    certificate: str = ""
    """This client's certificate file, for mutual TLS."""
    key: str = ""
    """The file of that certificate's private key."""
    server_name: str = ""
    """The name on Temporal's certificate, if it differs from the host name."""


class TemporalConfig(Section):
    temporal: str = Field(pattern=r"^[^/\s]+:\d+$")
    """Temporal's front end, as HOST:PORT."""
    namespace: str = "default"
    """The Temporal namespace. It must already exist."""
    tls: bool | TemporalTlsConfig = False
    """`true` to use TLS, or the certificate files to use."""
    runs_per_worker: int = Field(50, ge=1, le=1000)
    """How many runs one worker advances at a time."""


class NetworkConfig(Section):
    proxy: str = Field("", repr=False, pattern=r"^(https?://\S+)?$")
    """An HTTP proxy's URL. To use the environment's proxy, write `${HTTPS_PROXY}`."""
    no_proxy: list[str] = []
    """Hosts (with their subdomains) and networks that bypass the proxy. Loopback always does."""
    ca: str = ""
    """A PEM file of certificate authorities to trust in addition to the system's."""
    certificate: str = ""
    """A PEM file with the client certificate, for servers that ask for one."""
    key: str = ""
    """The client certificate's unencrypted private key, unless it is in the same file."""
    hub: str = Field("", pattern=r"^(https?://\S+)?$")
    """The model hub's URL. If `network` has any key, `local` models download only from here."""

    @field_validator("proxy", "hub")
    @classmethod
    def _check_credentials_escaped(cls, url: str) -> str:
        """Otherwise a client reads part of the password as the port, and quotes it in errors."""
        if re.search(r"//.*[/?#].*@", url):
            raise ValueError("in a login, write / as %2F, ? as %3F and # as %23")
        return url
