"""Builds one tool for each operation of an OpenAPI document."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from mapae.config import Config
from mapae.config.contract import Contract
from mapae.journal.journal import Journal
from mapae.schemas import field_paths
from mapae.sources.base import Source
from mapae.sources.openapi.charsets import web_encoding
from mapae.sources.openapi.client import ServiceClient
from mapae.sources.openapi.document import InvalidDocument, OpenApiDocument
from mapae.sources.openapi.operations import Operation, OperationParser
from mapae.sources.openapi.schema_shortener import SchemaShortener
from mapae.sources.schema_repair import InvalidSchema
from mapae.tools import Tool

log = logging.getLogger("mapae.openapi")


class OpenApiSource(Source):
    idempotency_places = ("header", "argument")

    def __init__(self, name: str, config: Config, journal: Journal | None = None) -> None:
        super().__init__(name, config, journal)
        file, settings = self.file, self.settings
        if not web_encoding(settings.encoding):
            place = ("sources", name, "encoding")
            raise config.error(place, "expected an encoding such as utf-8 or cp949.")
        try:
            if "://" in file:
                raise InvalidDocument(
                    "save it as a file beside the config, where it can be reviewed"
                )
            document = OpenApiDocument(config.path(file))
            if settings.api_key and (settings.api_key_query or not document.api_keys):
                document.use_query_key(settings.api_key_query)
            self._client = ServiceClient(name, config, document, journal)
            left_out = list(document.unusable)
            self.offered = list(self._build_tools(document, left_out))
            if left_out and not self.offered:
                raise InvalidDocument(left_out[0])
            for problem in left_out:
                log.warning("%s: left out %s.", name, problem)
        except InvalidDocument as error:
            raise config.error(("sources", name, "openapi"), f"{file}: {error}.") from None

    @property
    def file(self) -> str:
        return self.settings.openapi

    async def aclose(self) -> None:
        await self._client.aclose()

    def _build_tools(self, document: OpenApiDocument, left_out: list[str]) -> Iterator[Tool]:
        """Yield the usable operations, and add the reasons for the others to `left_out`."""
        parser, shortener = OperationParser(document), SchemaShortener()
        for name, (method, path) in document.operations().items():
            contract = self.configured_contract(name)
            constants = [key for key, entry in contract.parameters.items() if entry.is_constant]
            filled = [*contract.bind, contract.key_argument, *constants]
            try:
                operation = parser.parse(method, path, filled)
                description, short_schema = shortener.shorten(
                    operation.description, operation.schema
                )
            except (
                InvalidDocument,
                InvalidSchema,
                TypeError,
                AttributeError,
                KeyError,
                ValueError,
                RecursionError,
            ) as error:
                only = self.settings.only
                if only is not None and name not in only:
                    continue
                is_known = isinstance(error, InvalidDocument | InvalidSchema)
                cause = error if is_known else f"it is not valid OpenAPI ({error})"
                problem = f"{method.upper()} {path}: {cause}"
                if only or self.settings.prefix + name in self.config.tools:
                    raise InvalidDocument(problem) from None  # the config counts on this tool
                left_out.append(problem)
                continue
            yield Tool(
                name,
                description,
                operation.schema,
                partial(self._client.call, operation),
                contract=Contract(risk="read") if method in ("get", "head") else Contract(),
                brief_parameters=short_schema,
                result_fields=partial(_result_fields, document, operation),
            )


def _result_fields(document: OpenApiDocument, operation: Operation) -> list[str]:
    """Return the fields of a successful response, or none if its schema is invalid."""
    with suppress(InvalidDocument, TypeError, AttributeError):
        replies = [document.resolve(r) for code, r in operation.responses.items() if code[0] == "2"]
        bodies = [body for reply in replies for body in reply.get("content", {"": reply}).values()]
        return field_paths({"anyOf": [body.get("schema") for body in bodies]}, document.root)
    return []
