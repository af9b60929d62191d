"""Imports the patterns, schemas and functions that a config names as `FILE:NAME`."""

from typing import Any

from pydantic import BaseModel

from mapae.config import Config
from mapae.config.yaml_reader import KeyPath
from mapae.errors import ConfigError
from mapae.schemas import validator
from mapae.sources.python.source import import_file
from mapae.values import JsonObject


def import_reference(config: Config, place: KeyPath, reference: str) -> Any:
    file, _, name = reference.rpartition(":")
    if not file:
        raise config.error(place, "write FILE:NAME, such as flows.py:review.")
    try:
        module = import_file(config.path(file))
    except ConfigError as error:
        raise config.error(place, str(error)) from None
    if not hasattr(module, name):
        raise config.missing(place, f"name in {file} such as", name, vars(module))
    return getattr(module, name)


def load_schema(
    config: Config, place: KeyPath, given: object
) -> tuple[JsonObject, type[BaseModel] | None]:
    """Return a JSON Schema, and the Pydantic model that it came from if there is one."""
    from jsonschema import SchemaError

    model = import_reference(config, place, given) if isinstance(given, str) else given
    if isinstance(model, type) and issubclass(model, BaseModel):
        return model.model_json_schema(), model
    if not isinstance(given, dict):
        raise config.error(place, "give a JSON Schema, or FILE:NAME of a Pydantic model.")
    try:
        validator(given).check_schema(given)
    except SchemaError as error:
        raise config.error(place, f"this is not a valid JSON Schema: {error.message}.") from None
    return given, None
