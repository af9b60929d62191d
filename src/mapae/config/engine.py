"""`engine:` is `local`, or says how to reach Temporal."""

from pydantic import Field

from mapae.config.base import Section


class Tls(Section):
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
    tls: bool | Tls = False
    """`true`, or the files to use."""
    runs_per_worker: int = Field(50, ge=1, le=1000)
    """How many runs one worker advances at a time."""
