"""The `openapi:` source: one tool for each operation of a document."""

from collections.abc import Iterator
from functools import partial

from mapae.config import Config
from mapae.config.contract import Contract
from mapae.journal.journal import Journal
from mapae.sources.base import Source
from mapae.sources.openapi.brief import Shortener
from mapae.sources.openapi.document import BadDocument, Document
from mapae.sources.openapi.operations import Reader
from mapae.sources.openapi.service import Service
from mapae.tools import Tool


class OpenApiSource(Source):
    def __init__(self, name: str, config: Config, journal: Journal | None = None) -> None:
        super().__init__(name, config, journal)
        file = self.settings.openapi
        try:
            if "://" in file:
                raise BadDocument("save it as a file beside the config, where it can be reviewed")
            document = Document(config.path(file))
            self._service = Service(name, config, document, journal)
            self.offered = list(self._read(document))
        except BadDocument as error:
            raise config.error(("sources", name, "openapi"), f"{file}: {error}.") from None

    async def aclose(self) -> None:
        await self._service.aclose()

    def _read(self, document: Document) -> Iterator[Tool]:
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
            )
