"""The `openapi:` source: one tool for each operation of a document."""

from collections.abc import Sequence
from functools import partial

from mapae.config import Config
from mapae.config.contract import Contract
from mapae.journal.journal import Journal
from mapae.sources.openapi.brief import Shortener
from mapae.sources.openapi.document import BadDocument, Document
from mapae.sources.openapi.operations import Operation, Reader, entries
from mapae.sources.openapi.service import Service
from mapae.tools import Tool


class OpenApiSource:
    def __init__(self, name: str, config: Config, journal: Journal | None = None) -> None:
        self._name, self._config = name, config
        file = config.sources[name].openapi
        try:
            if "://" in file:
                raise BadDocument("save it as a file beside the config, where it can be reviewed")
            document = Document.read(config.path(file))
            self._service = Service(name, config, document, journal)
            self._tools = self._read(document)
        except BadDocument as error:
            raise config.error(("sources", name, "openapi"), f"{file}: {error}.") from None

    async def tools(self) -> Sequence[Tool]:
        return self._tools

    async def aclose(self) -> None:
        await self._service.aclose()

    def _read(self, document: Document) -> list[Tool]:
        settings, reader, tools = self._config.sources[self._name], Reader(document), []
        shortener = Shortener()
        for name, (method, path) in entries(document).items():
            contract = self._config.tools.get(settings.prefix + name, Contract())
            try:
                operation = reader.operation(method, path, [*contract.bind, contract.key_argument])
                tools.append(self._tool(name, operation, shortener))
            except (BadDocument, TypeError, AttributeError, KeyError, RecursionError) as error:
                if settings.only is None or name in settings.only:
                    problem = error if isinstance(error, BadDocument) else "it is not valid OpenAPI"
                    where = f"{method.upper()} {path}"
                    raise BadDocument(f"{where}: {problem}. `only` can leave it out") from None
        return tools

    def _tool(self, name: str, operation: Operation, shortener: Shortener) -> Tool:
        description, brief = shortener.shorten(operation.description, operation.schema)
        return Tool(
            name=name,
            description=description,
            parameters=operation.schema,
            brief_parameters=brief,
            execute=partial(self._service.call, operation),
            contract=Contract(risk="read") if operation.method in ("GET", "HEAD") else Contract(),
        )
