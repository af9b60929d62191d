"""The `knowledge` section: document collections, and who may search each."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, SecretStr, model_validator

from mapae.config.base import Section


class QdrantConfig(Section):
    url: str = ""
    """The server's address, such as `http://127.0.0.1:6333`."""
    api_key: SecretStr | None = None
    """The server's key. Write `${NAME}` to read it from the environment."""
    path: str = ""
    """A folder for Qdrant's local mode, instead of `url`. Only one process can use it at a time."""

    @model_validator(mode="after")
    def _check_url_or_path(self) -> Self:
        if bool(self.path) == self.url.startswith(("http://", "https://")):
            raise ValueError("give either `url`, such as http://127.0.0.1:6333, or `path`")
        return self


class CollectionConfig(Section):
    path: str = Field(min_length=1)
    """A folder, including its subfolders, or a single file."""
    roles: list[str] = []
    """A user needs one of these roles to search the collection. By default anyone may."""
    tenants: list[str] = []
    """Only users of these tenants may search the collection. By default any tenant may."""
    qdrant: QdrantConfig | None = None
    """Store the collection's vectors in Qdrant instead of the database."""


def _expand_short_forms(value: object) -> object:
    """Expand the short forms `knowledge: ./rules` and `knowledge: {rules: ./rules}`."""
    if isinstance(value, str):
        value = {"documents": value}
    if isinstance(value, dict):
        return {name: {"path": v} if isinstance(v, str) else v for name, v in value.items()}
    return value


Collections = Annotated[dict[str, CollectionConfig], BeforeValidator(_expand_short_forms)]
