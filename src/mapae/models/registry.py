"""Creates the configured models on first use, and chains each to its fallback."""

import sys
from collections.abc import Awaitable, Callable, Mapping
from time import monotonic
from typing import TypeVar

from mapae.config import Config
from mapae.models.base import ContextOverflow, Model, ModelError, ModelInfo, Reply, Request

T = TypeVar("T")

COOLDOWN_SECONDS = 30  # so that every step does not wait out a dead server's retries


class FallbackModel:
    def __init__(self, models: Mapping[str, Model], report: Callable[[str], None]) -> None:
        self._models, self._report = models, report
        self._rests_until: dict[str, float] = {}

    async def prepare(self) -> ModelInfo:
        return await self._first(lambda model: model.prepare())

    async def complete(self, request: Request, on_text: Callable[[str], None]) -> Reply:
        return await self._first(lambda model: model.complete(request, on_text))

    async def aclose(self) -> None:
        """The pool closes each of the models."""

    async def _first(self, ask: Callable[[Model], Awaitable[T]]) -> T:
        now = monotonic()
        names = sorted(self._models, key=lambda name: self._rests_until.get(name, 0) > now)
        errors: list[str] = []
        for name in names:
            if errors:
                self._report(f"{errors[-1]} Falling back to {name!r}.")
            try:
                return await ask(self._models[name])
            except ContextOverflow:
                raise
            except ModelError as error:
                self._rests_until[name] = monotonic() + COOLDOWN_SECONDS
                errors.append(str(error))
        raise ModelError(" ".join(errors))


class ModelRegistry:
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
            self._chains[name] = (
                FallbackModel(chain, self._report) if len(chain) > 1 else chain[name]
            )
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
            from mapae.models.local.server import LocalModel

            kind = LocalModel if model.local else ServedModel
            self._made[name] = kind(self._config, model, self._report)
        return self._made[name]
