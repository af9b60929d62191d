"""Python's types as JSON Schemas short enough for a small model."""

from decimal import Decimal
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from mapae.schemas import with_parts
from mapae.sources.results import to_json
from mapae.values import JsonObject


class _Generator(GenerateJsonSchema):
    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonObject:
        """A number and never text, so that rules and caps can compare it."""
        return dict(super().decimal_schema(schema)["anyOf"][0])

    def encode_default(self, dft: Any) -> Any:
        holds_numbers = isinstance(dft, Decimal | BaseModel | list | dict)
        return to_json(dft) if holds_numbers else super().encode_default(dft)

    def sort(self, value: JsonObject, parent_key: str | None = None) -> JsonObject:
        return value


def schema_of(model: type[BaseModel]) -> JsonObject:
    """Without titles, closed to undeclared fields, and with `$ref` only for recursive types."""
    root = model.model_json_schema(schema_generator=_Generator)
    definitions = root.pop("$defs", {})
    recursive: list[str] = []

    def tidy(schema: JsonObject, inside: tuple[str, ...]) -> JsonObject:
        schema = {k: v for k, v in schema.items() if k not in ("title", "discriminator")}
        if name := schema.get("$ref", "").rpartition("/")[2]:
            if name not in inside:
                del schema["$ref"]
                return tidy(definitions[name] | schema, (*inside, name))
            if name not in recursive:
                recursive.append(name)
        if "properties" in schema:
            schema.setdefault("additionalProperties", False)
        return with_parts(schema, lambda part: tidy(part, inside))

    tidied = tidy(root, ())
    for name in recursive:  # may grow meanwhile
        tidied.setdefault("$defs", {})[name] = tidy(definitions[name], (name,))
    return tidied
