"""A tool's parameters on one line."""

from mapae.schemas import branches
from mapae.values import Json, JsonObject, literal


def signature(parameters: JsonObject) -> str:
    """Such as `order_id: string, mode?: "fast"|"cheap"`, where `?` marks what is optional."""
    return ", ".join(
        f"{name}{'' if name in parameters['required'] else '?'}: {_kind(schema, parameters)}"
        for name, schema in parameters["properties"].items()
    )


def _kind(schema: Json, root: JsonObject) -> str:
    kinds: list[str] = []
    for part in branches(schema, root):
        types = part.get("type", [])
        choices = [literal(choice) for choice in part.get("enum", ())]
        kinds += choices or ([types] if isinstance(types, str) else types)
    return "|".join(dict.fromkeys(kinds)) or "any"
