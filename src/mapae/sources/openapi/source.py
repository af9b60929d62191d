"""The `openapi:` source: one tool for each operation of a document."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from mapae.config import Config
from mapae.config.contract import Contract
from mapae.journal.journal import Journal
from mapae.schemas import field_paths
from mapae.sources.base import Source
from mapae.sources.openapi.client import Service
from mapae.sources.openapi.document import BadDocument, OpenApiDocument
from mapae.sources.openapi.operations import Operation, Reader
from mapae.sources.openapi.schema_shortener import Shortener
from mapae.tools import Tool


class OpenApiSource(Source):
    def __init__(self, name: str, config: Config, journal: Journal | None = None) -> None:
        super().__init__(name, config, journal)
        file = self.settings.openapi
        try:
            if "://" in file:
                raise BadDocument("save it as a file beside the config, where it can be reviewed")
            document = OpenApiDocument(config.path(file))
            self._service = Service(name, config, document, journal)
            self.offered = list(self._read(document))
        except BadDocument as error:
            raise config.error(("sources", name, "openapi"), f"{file}: {error}.") from None

    async def aclose(self) -> None:
        await self._service.aclose()

    def _read(self, document: OpenApiDocument) -> Iterator[Tool]:
        reader, shortener = Reader(document), Shortener()
        for name, (method, path) in document.operations().items():
            stated = self.stated(name)
            try:
                operation = reader.operation(method, path, [*stated.bind, stated.key_argument])
                about, brief = shortener.shorten(operation.description, operation.schema)
            except (BadDocument, TypeError, AttributeError, KeyError, RecursionError) as error:
                if self.settings.only is not None and name not in self.settings.only:
                    continue
                problem = error if isinstance(error, BadDocument) else "it is not valid OpenAPI"
                where = f"{method.upper()} {path}"
                raise BadDocument(f"{where}: {problem}. `only` can leave it out") from None
            yield Tool(
                name,
                about,
                operation.schema,
                partial(self._service.call, operation),
                contract=Contract(risk="read") if method in ("get", "head") else Contract(),
                brief_parameters=brief,
                result_fields=partial(_result_fields, document, operation),
            )


def _result_fields(document: OpenApiDocument, operation: Operation) -> list[str]:
    """A mistake in a reply's schema does not matter enough to refuse the document."""
    with suppress(BadDocument, TypeError, AttributeError):
        replies = [document.resolved(r) for code, r in operation.replies.items() if code[0] == "2"]
        bodies = [body for reply in replies for body in reply.get("content", {"": reply}).values()]
        return field_paths({"anyOf": [body.get("schema") for body in bodies]}, document.root)
    return []
