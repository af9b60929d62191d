"""Who asks and who decides."""

import getpass
import os

from pydantic import BaseModel, ConfigDict


class User(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str
    roles: tuple[str, ...] = ()
    tenant: str = ""
    attributes: dict[str, str | int] = {}

    def has_any(self, roles: list[str] | tuple[str, ...]) -> bool:
        return not set(roles).isdisjoint(self.roles)


def os_account() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container may run under a uid that has no name
        return f"uid-{os.getuid()}"
