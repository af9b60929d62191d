"""An operation's parameters and body, as one flat set of arguments."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from mapae.sources.openapi.document import BadDocument, OpenApiDocument
from mapae.sources.openapi.schema_converter import Schemas, described
from mapae.values import Json, JsonObject

FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"

_PREFERRED = ("application/json", "merge-patch+json", "json", "*/*", FORM, MULTIPART, "")
_STYLES = {"ssv": "spaceDelimited", "pipes": "pipeDelimited", "tsv": "tabDelimited"}
_ABOUT_THE_WHOLE = {"oneOf", "anyOf", "not", "if", "dependentRequired", "dependentSchemas"}
_ABOUT_THE_WHOLE |= {"minProperties", "maxProperties", "patternProperties"}
_SET_BY_HTTP = ("accept", "content-type", "content-length", "authorization")


@dataclass(frozen=True)
class ArgumentLocation:
    """Where one argument goes."""

    place: str
    """`path`, `query`, `header`, `cookie`, `field` of the body, or the whole `body`."""
    name: str
    style: str = "form"
    explode: bool = True
    is_file: bool = False


@dataclass
class Operation:
    method: str
    path: str
    description: str
    replies: JsonObject
    security: list[str]
    slots: dict[str, ArgumentLocation] = field(default_factory=dict)
    schema: JsonObject = field(default_factory=dict)
    needs_headers: list[str] = field(default_factory=list)
    media_type: str = ""
    always_has_body: bool = False
    body_in_query: str = ""
    """The query parameter that the document offers for a body, where a GET would lose one."""


class Reader:
    def __init__(self, document: OpenApiDocument) -> None:
        self._document = document
        self._usual = Schemas(document, defaults=True)
        # In a PATCH, a default written out would overwrite a value that nobody meant to change.
        self._patching = Schemas(document, defaults=False)

    def operation(self, method: str, path: str, bound: Sequence[str]) -> Operation:
        """`bound` names what the gate fills in, which alone may become a header."""
        document, item = self._document, self._document.paths[path]
        node = item[method]
        if not path.startswith("/"):
            raise BadDocument("a path must start with /")
        security = node.get("security", document.root.get("security")) or ()
        operation = Operation(
            method.upper(),
            path.partition("#")[0],
            described(node.get("summary"), node.get("description")) or f"{method.upper()} {path}",
            {str(status): reply for status, reply in (node.get("responses") or {}).items()},
            [name for choice in security for name in choice],
        )
        given = map(
            document.resolved, (item.get("parameters") or []) + (node.get("parameters") or [])
        )
        declared: dict[tuple[str, str], JsonObject] = {
            ("path", name): {} for name in re.findall(r"{(.+?)}", path)
        } | {(parameter["in"], str(parameter["name"])): parameter for parameter in given}
        body = document.resolved(node.get("requestBody") or self._swagger_body(node, declared))
        schemas = self._patching if method == "patch" else self._usual
        arguments = _Arguments(operation, document, schemas, bound)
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
        """Swagger 2.0's `body` and `formData` parameters, as OpenAPI 3 writes them."""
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


class _Arguments:
    """Fills in an operation's slots, and collects their schemas."""

    def __init__(
        self,
        operation: Operation,
        document: OpenApiDocument,
        schemas: Schemas,
        bound: Sequence[str],
    ) -> None:
        self._operation, self._document, self._schemas = operation, document, schemas
        self._bound = {name.lower(): name for name in bound}
        self._uses: set[str] = set()
        self._schema: JsonObject = {"type": "object", "properties": {}, "required": []}

    def schema(self) -> JsonObject:
        definitions = self._schemas.definitions(self._uses)
        return self._schema | ({"$defs": definitions} if definitions else {})

    def add_parameter(self, place: str, name: str, parameter: JsonObject) -> None:
        if (place, name) in self._document.api_keys.values():
            return
        if place in ("header", "cookie"):
            if argument := self._bound.get(name.lower()):
                self._add(argument, ArgumentLocation(place, name, "simple", False), {}, False)
            elif parameter.get("required") and place == "header":
                self._operation.needs_headers += [] if name.lower() in _SET_BY_HTTP else [name]
            return
        if content := parameter.get("content"):
            slot, node = (
                ArgumentLocation(place, name, "json"),
                next(iter(content.values())).get("schema"),
            )
        else:
            slot, node = _slot(place, name, parameter), parameter.get("schema", parameter)
        schema = self._converted(node)
        if words := described("", parameter.get("description")):
            schema["description"] = words
        self._add(name, slot, schema, place == "path" or parameter.get("required", False))

    def add_body(self, body: JsonObject) -> None:
        operation, content = self._operation, body["content"]
        chosen = next(kind for wanted in _PREFERRED for kind in content if wanted in kind)
        operation.media_type = "application/json" if "*" in chosen else chosen
        node, required = (content[chosen] or {}).get("schema"), bool(body.get("required"))
        is_form = chosen.startswith((FORM, MULTIPART))
        if not (is_form or "json" in operation.media_type):
            text = {"type": "string", "description": f"The request's body, as {chosen}."}
            self._add("body", ArgumentLocation("body", ""), text, required)
            return
        fields, needed = self._fields(node or {})
        if not fields:
            whole = self._converted(node) | ({"type": "object"} if is_form else {})
            self._add("body", ArgumentLocation("body", ""), whole, required)
            return
        operation.always_has_body = required or operation.method in ("POST", "PUT", "PATCH")
        encoding, names = content[chosen].get("encoding", {}), {}
        for name, schema in fields.items():
            slot = _slot("field", name, encoding.get(name, {}), schema.get("format") == "binary")
            names[name] = self._add(name, slot, schema, required and name in needed)
        if needed and not required:
            self._schema["if"] = {"anyOf": [{"required": [name]} for name in names.values()]}
            self._schema["then"] = {"required": [names[name] for name in needed if name in names]}

    def _fields(self, node: JsonObject) -> tuple[JsonObject, list[str]]:
        """A body's fields and the required ones; none where it is more than a list of fields."""
        parts = [self._document.resolved(node)]
        for part in parts:  # grows meanwhile
            inner = map(self._document.resolved, part.get("allOf", ()))
            parts += [other for other in inner if other not in parts]
        if any(
            part.keys() & _ABOUT_THE_WHOLE or part.get("additionalProperties") for part in parts
        ):
            return {}, []
        fields: JsonObject = {}
        needed: list[str] = []
        for part in parts:
            own = self._converted({k: part[k] for k in ("properties", "required") if k in part})
            for name, given in own.get("properties", {}).items():
                schema = given if isinstance(given, dict) else {"allOf": [given]}
                fields[name] = {"allOf": [fields[name], schema]} if name in fields else schema
            needed += own.get("required", ())
        return fields, needed

    def _converted(self, node: Json) -> JsonObject:
        return {} if node is True else dict(self._schemas.convert(node, self._uses))

    def _add(self, name: str, slot: ArgumentLocation, schema: JsonObject, required: bool) -> str:
        # Some model APIs refuse names such as `$top` and `filter[name]`.
        argument = usual = re.sub(r"[^\w.-]+", " ", name).strip().replace(" ", "_") or "value"
        while argument in self._operation.slots:
            argument = f"{'body' if slot.place == 'field' else slot.place}_{argument}"
        if usual.lower() in self._bound and argument.lower() not in self._bound:
            raise BadDocument(f"it takes {usual} in two places, so bind {argument} too")
        self._operation.slots[argument] = slot
        self._schema["properties"][argument] = schema
        self._schema["required"] += [argument] if required else []
        return argument


def _slot(place: str, name: str, parameter: JsonObject, is_file: bool = False) -> ArgumentLocation:
    if "type" in parameter:  # Swagger 2.0
        written = parameter.get("collectionFormat", "csv")
        return ArgumentLocation(
            place, name, _STYLES.get(written, "form"), written == "multi", is_file
        )
    style = parameter.get("style", "simple" if place == "path" else "form")
    return ArgumentLocation(place, name, style, parameter.get("explode", style == "form"), is_file)
