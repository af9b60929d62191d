"""`knowledge:` names the folders of documents, and who may search each."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, SecretStr, model_validator

from mapae.config.base import Section


class QdrantConfig(Section):
    url: str = ""
    """The server's address, such as `http://127.0.0.1:6333`."""
    api_key: SecretStr | None = None
    """The server's key. Write `${NAME}` to read it from the environment."""
    path: str = ""
    """In place of a server: a folder for Qdrant's local mode, for one process at a time."""

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if bool(self.path) == self.url.startswith(("http://", "https://")):
            raise ValueError("give either `url`, such as http://127.0.0.1:6333, or `path`")
        return self


class CollectionConfig(Section):
    path: str = Field(min_length=1)
    """A folder, which is read with the folders in it, or one file."""
    roles: list[str] = []
    """A user needs one of these to search it; by default everyone may."""
    tenants: list[str] = []
    """Only users of these tenants may search it; by default those of any."""
    qdrant: QdrantConfig | None = None
    """Keep its vectors in Qdrant; by default they are in the database."""


def _collections(value: object) -> object:
    """`knowledge: ./rules` and `rules: ./rules` need nothing more."""
    if isinstance(value, str):
        value = {"documents": value}
    if isinstance(value, dict):
        return {name: {"path": v} if isinstance(v, str) else v for name, v in value.items()}
    return value


Collections = Annotated[dict[str, CollectionConfig], BeforeValidator(_collections)]
