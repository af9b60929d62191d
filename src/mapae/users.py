"""`User`: a requester or an approver."""

import getpass
import os

from pydantic import BaseModel, ConfigDict

from mapae.values import JsonObject


class User(BaseModel):
    """A person or service account, with the roles and attributes that contracts check."""

    model_config = ConfigDict(frozen=True)

    id: str
    roles: tuple[str, ...] = ()
    tenant: str = ""
    attributes: dict[str, str | int] = {}
    manager: str = ""
    """The id of the user who signs a `manager` step of this user's requests."""

    def has_any(self, roles: list[str] | tuple[str, ...]) -> bool:
        return not set(roles).isdisjoint(self.roles)


def user_values(user: User) -> JsonObject:
    """Return what rules and `bind` see as `user`."""
    manager = {"manager": user.manager} if user.manager else {}
    return {
        **manager,
        **user.attributes,
        "id": user.id,
        "tenant": user.tenant,
        "roles": list(user.roles),
    }


def os_account() -> str:
    """Return the name of the operating system account that runs this process."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container may run under a uid that has no name
        return f"uid-{os.getuid()}"
