"""Who is behind a request."""

from dataclasses import dataclass

from mapae.errors import MapaeError
from mapae.users import User


class NotSignedIn(MapaeError):
    """No credential came, or none that is good today."""


@dataclass(frozen=True)
class Caller:
    user: User
    """With today's roles."""
    can_decide: bool
    """Whether the credential stands for the person themselves, and not for a program of theirs."""
    credential: str
    """Names the token, session or client, the same on every request. It is no secret."""
    csrf: str = ""
    """For a cookie session: what must come with each request that changes something."""
