"""Parses an operation's parameters and request body into one flat set of tool arguments."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from mapae.sources.openapi.document import InvalidDocument, OpenApiDocument
from mapae.sources.openapi.schema_converter import SchemaConverter, join_description
from mapae.values import Json, JsonObject

FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"

_PREFERRED_MEDIA_TYPES = (
    "application/json",
    "merge-patch+json",
    "json",
    "*/*",
    FORM,
    MULTIPART,
    "",
)
_STYLES = {"ssv": "spaceDelimited", "pipes": "pipeDelimited", "tsv": "tabDelimited"}
_WHOLE_OBJECT_KEYWORDS = {"oneOf", "anyOf", "not", "if", "dependentRequired", "dependentSchemas"}
_WHOLE_OBJECT_KEYWORDS |= {"minProperties", "maxProperties", "patternProperties"}
_AUTOMATIC_HEADERS = ("accept", "content-type", "content-length", "authorization")


@dataclass(frozen=True)
class ArgumentLocation:
    """Where in the request one argument goes, and how it is serialized."""

    place: str
    """`path`, `query`, `header`, `cookie`, `field` (of the body) or `body` (all of it)."""
    name: str
    style: str = "form"
    explode: bool = True
    is_file: bool = False


@dataclass
class Operation:
    method: str
    path: str
    description: str
    responses: JsonObject
    security: list[str]
    locations: dict[str, ArgumentLocation] = field(default_factory=dict)
    schema: JsonObject = field(default_factory=dict)
    required_headers: list[str] = field(default_factory=list)
    media_type: str = ""
    always_has_body: bool = False
    body_in_query: str = ""
    """The query parameter that carries the body, if the document offers one for a GET."""


class OperationParser:
    def __init__(self, document: OpenApiDocument) -> None:
        self._document = document
        self._converter = SchemaConverter(document, defaults=True)
        # In a PATCH, a filled-in default would overwrite a value that nobody meant to change.
        self._patch_converter = SchemaConverter(document, defaults=False)

    def parse(self, method: str, path: str, bound: Sequence[str]) -> Operation:
        """Parse one operation.

        `bound` names the arguments that the gate fills in. Only those may become headers or
        cookies.
        """
        document, item = self._document, self._document.paths[path]
        node = item[method]
        if not path.startswith("/"):
            raise InvalidDocument("a path must start with /")
        security = node.get("security", document.root.get("security")) or ()
        operation = Operation(
            method.upper(),
            path.partition("#")[0],
            join_description(node.get("summary"), node.get("description"))
            or f"{method.upper()} {path}",
            {str(status): response for status, response in (node.get("responses") or {}).items()},
            [name for choice in security for name in choice],
        )
        given = [document.resolve(p) for at in (item, node) for p in at.get("parameters") or ()]
        if not all("in" in parameter and "name" in parameter for parameter in given):
            raise InvalidDocument("a parameter lacks `name` or `in`")
        declared: dict[tuple[str, str], JsonObject] = {
            ("path", name): {} for name in re.findall(r"{(.+?)}", path)
        } | {(parameter["in"], str(parameter["name"])): parameter for parameter in given}
        body = document.resolve(node.get("requestBody") or self._swagger_body(node, declared))
        converter = self._patch_converter if method == "patch" else self._converter
        arguments = _ArgumentBuilder(operation, document, converter, bound)
        for (place, name), parameter in declared.items():
            if place == "query" and body.get("content", 0) == parameter.get("content"):
                operation.body_in_query = name
            elif place not in ("body", "formData"):
                arguments.add_parameter(place, name, parameter)
        if body.get("content"):
            arguments.add_body(body)
        operation.schema = arguments.schema()
        return operation

    def _swagger_body(self, node: JsonObject, declared: dict[tuple[str, str], Json]) -> JsonObject:
        """Convert Swagger 2.0 `body` and `formData` parameters to an OpenAPI 3 request body."""
        consumes = node.get("consumes") or self._document.root.get("consumes") or ["*/*"]
        for (place, _), parameter in declared.items():
            if place == "body":
                content = dict.fromkeys(consumes, parameter)
                return {"required": parameter.get("required"), "content": content}
        form = {name: p for (place, name), p in declared.items() if place == "formData"}
        if not form:
            return {}
        has_file = any(parameter.get("type") == "file" for parameter in form.values())
        multipart = has_file or (MULTIPART in consumes and FORM not in consumes)
        required = [name for name, parameter in form.items() if parameter.get("required")]
        media = {"schema": {"properties": form, "required": required}, "encoding": form}
        return {"required": bool(required), "content": {MULTIPART if multipart else FORM: media}}


class _ArgumentBuilder:
    """Adds argument locations to an operation and builds the schema of its arguments."""

    def __init__(
        self,
        operation: Operation,
        document: OpenApiDocument,
        converter: SchemaConverter,
        bound: Sequence[str],
    ) -> None:
        self._operation, self._document, self._converter = operation, document, converter
        self._bound = {name.lower(): name for name in bound}
        self._used_definitions: set[str] = set()
        self._schema: JsonObject = {"type": "object", "properties": {}, "required": []}

    def schema(self) -> JsonObject:
        definitions = self._converter.definitions(self._used_definitions)
        return self._schema | ({"$defs": definitions} if definitions else {})

    def add_parameter(self, place: str, name: str, parameter: JsonObject) -> None:
        keys = self._document.api_keys
        if schemes := [scheme for scheme in keys if keys[scheme] == (place, name)]:
            self._operation.security += schemes
            return
        if place in ("header", "cookie"):
            if argument := self._bound.get(name.lower()):
                self._add(argument, ArgumentLocation(place, name, "simple", False), {}, False)
            elif parameter.get("required") and place == "header":
                self._operation.required_headers += (
                    [] if name.lower() in _AUTOMATIC_HEADERS else [name]
                )
            return
        if content := parameter.get("content"):
            location, node = (
                ArgumentLocation(place, name, "json"),
                next(iter(content.values())).get("schema"),
            )
        else:
            location, node = _location(place, name, parameter), parameter.get("schema", parameter)
        schema = self._convert(node)
        if description := join_description("", parameter.get("description")):
            schema["description"] = description
        self._add(name, location, schema, place == "path" or parameter.get("required", False))

    def add_body(self, body: JsonObject) -> None:
        operation, content = self._operation, body["content"]
        chosen = next(
            kind for wanted in _PREFERRED_MEDIA_TYPES for kind in content if wanted in kind
        )
        operation.media_type = "application/json" if "*" in chosen else chosen
        node, required = (content[chosen] or {}).get("schema"), bool(body.get("required"))
        is_form = chosen.startswith((FORM, MULTIPART))
        if not (is_form or "json" in operation.media_type):
            text = {"type": "string", "description": f"The request's body, as {chosen}."}
            self._add("body", ArgumentLocation("body", ""), text, required)
            return
        fields, required_fields = self._body_fields(node or {})
        if not fields:
            whole = self._convert(node) | ({"type": "object"} if is_form else {})
            self._add("body", ArgumentLocation("body", ""), whole, required)
            return
        operation.always_has_body = required or operation.method in ("POST", "PUT", "PATCH")
        encoding, names = content[chosen].get("encoding", {}), {}
        for name, schema in fields.items():
            location = _location(
                "field", name, encoding.get(name, {}), schema.get("format") == "binary"
            )
            names[name] = self._add(name, location, schema, required and name in required_fields)
        if required_fields and not required:
            self._schema["if"] = {"anyOf": [{"required": [name]} for name in names.values()]}
            self._schema["then"] = {
                "required": [names[name] for name in required_fields if name in names]
            }

    def _body_fields(self, node: JsonObject) -> tuple[JsonObject, list[str]]:
        """Return a body's fields and the required names, or nothing if it is not a plain object."""
        parts = [self._document.resolve(node)]
        for part in parts:  # grows during the loop
            inner = map(self._document.resolve, part.get("allOf", ()))
            parts += [other for other in inner if other not in parts]
        if any(
            part.keys() & _WHOLE_OBJECT_KEYWORDS or part.get("additionalProperties")
            for part in parts
        ):
            return {}, []
        fields: JsonObject = {}
        required_fields: list[str] = []
        for part in parts:
            converted = self._convert({k: part[k] for k in ("properties", "required") if k in part})
            for name, given in converted.get("properties", {}).items():
                schema = given if isinstance(given, dict) else {"allOf": [given]}
                fields[name] = {"allOf": [fields[name], schema]} if name in fields else schema
            required_fields += converted.get("required", ())
        return fields, required_fields

    def _convert(self, node: Json) -> JsonObject:
        return {} if node is True else dict(self._converter.convert(node, self._used_definitions))

    def _add(
        self, name: str, location: ArgumentLocation, schema: JsonObject, required: bool
    ) -> str:
        """Add an argument under a unique name, and return that name."""
        # Some model APIs refuse names such as `$top` and `filter[name]`.
        argument = base_name = re.sub(r"[^\w.-]+", " ", name).strip().replace(" ", "_") or "value"
        while argument in self._operation.locations:
            argument = f"{'body' if location.place == 'field' else location.place}_{argument}"
        if base_name.lower() in self._bound and argument.lower() not in self._bound:
            raise InvalidDocument(f"it takes {base_name} in two places, so bind {argument} too")
        self._operation.locations[argument] = location
        self._schema["properties"][argument] = schema
        self._schema["required"] += [argument] if required else []
        return argument


def _location(
    place: str, name: str, parameter: JsonObject, is_file: bool = False
) -> ArgumentLocation:
    if "type" in parameter:  # Swagger 2.0
        collection_format = parameter.get("collectionFormat", "csv")
        return ArgumentLocation(
            place,
            name,
            _STYLES.get(collection_format, "form"),
            collection_format == "multi",
            is_file,
        )
    style = parameter.get("style", "simple" if place == "path" else "form")
    return ArgumentLocation(place, name, style, parameter.get("explode", style == "form"), is_file)
