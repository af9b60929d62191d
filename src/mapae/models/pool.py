"""The config's models, each made when it is first asked for."""

import sys
from collections.abc import Callable, Mapping

from mapae.config import Config
from mapae.models.base import Model
from mapae.models.fallback import Fallback


class Models:
    def __init__(
        self,
        config: Config,
        replaced: Mapping[str, Model] = {},
        report: Callable[[str], None] | None = None,
    ) -> None:
        """`replaced` stands in for the config's models. `report` gets one-line notices."""
        self._config = config
        self._replaced = replaced
        self._report = report or (lambda notice: print(notice, file=sys.stderr))
        self._made: dict[str, Model] = {}
        self._chains: dict[str, Model] = {}

    def get(self, name: str) -> Model:
        if name not in self._chains:
            chain, link = dict[str, Model](), name
            while not chain or (link and link not in chain):
                chain[link] = self.alone(link)
                link = self._config.models[link].fallback if link in self._config.models else ""
            self._chains[name] = Fallback(chain, self._report) if len(chain) > 1 else chain[name]
        return self._chains[name]

    async def aclose(self) -> None:
        """Close the models made here. Replacements belong to whoever gave them."""
        for model in self._made.values():
            await model.aclose()

    def alone(self, name: str) -> Model:
        """The model without its fallback."""
        if name in self._replaced:
            return self._replaced[name]
        if name not in self._made:
            if not (model := self._config.models.get(name)):
                raise self._config.missing(("models",), "model", name, self._config.models)
            from mapae.models.client import ServedModel
            from mapae.models.local import LocalModel

            kind = LocalModel if model.local else ServedModel
            self._made[name] = kind(self._config, model, self._report)
        return self._made[name]
