"""`network:` says how other hosts are reached."""

import re

from pydantic import Field, field_validator

from mapae.config.base import Section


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
