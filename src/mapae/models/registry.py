"""Creates the configured models on first use, and chains each to its fallback."""

import sys
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from time import monotonic
from typing import TypeVar

from mapae.config import Config
from mapae.models.base import ContextOverflow, Model, ModelError, ModelInfo, Reply, Request

T = TypeVar("T")

COOLDOWN_SECONDS = 30
"""How long a failed model is tried last, so that not every step waits for its retries."""


class FallbackModel:
    """A `Model` that tries several models in order until one replies."""

    def __init__(self, models: Mapping[str, Model], report: Callable[[str], None]) -> None:
        self._models, self._report = models, report
        self._cooldown_until: dict[str, float] = {}

    async def prepare(self) -> ModelInfo:
        return await self._try_each(lambda model, _: model.prepare())

    async def complete(self, request: Request, on_text: Callable[[str], None]) -> Reply:
        deadline = monotonic() + request.seconds_left

        def complete(model: Model, fallbacks: int) -> Awaitable[Reply]:
            timed = replace(request, seconds_left=deadline - monotonic(), fallbacks=fallbacks)
            return model.complete(timed, on_text)

        return await self._try_each(complete)

    async def aclose(self) -> None:
        """Do nothing: the registry owns and closes the models."""

    async def _try_each(self, operation: Callable[[Model, int], Awaitable[T]]) -> T:
        """Call `operation` with each model, and the number of models after it, until one works."""
        now = monotonic()
        names = sorted(self._models, key=lambda name: self._cooldown_until.get(name, 0) > now)
        errors: list[str] = []
        for name in names:
            if errors:
                self._report(f"{errors[-1]} Falling back to {name!r}.")
            try:
                return await operation(self._models[name], len(names) - len(errors) - 1)
            except ContextOverflow:
                raise
            except ModelError as error:
                self._cooldown_until[name] = monotonic() + COOLDOWN_SECONDS
                errors.append(str(error))
        raise ModelError(" ".join(errors))


class ModelRegistry:
    """Looks up a model by its name in the config."""

    def __init__(
        self,
        config: Config,
        overrides: Mapping[str, Model] = {},
        report: Callable[[str], None] | None = None,
    ) -> None:
        """`overrides` replace the config's models by name. `report` receives one-line notices."""
        self._config = config
        self._overrides = overrides
        self._report = report or (lambda notice: print(notice, file=sys.stderr))
        self._models: dict[str, Model] = {}
        self._chains: dict[str, Model] = {}

    def get(self, name: str) -> Model:
        """Return the model, chained to its `fallback` models if it has any."""
        if name not in self._chains:
            chain, next_name = dict[str, Model](), name
            while not chain or (next_name and next_name not in chain):
                chain[next_name] = self.without_fallback(next_name)
                settings = self._config.models.get(next_name)
                next_name = settings.fallback if settings else ""
            model = FallbackModel(chain, self._report) if len(chain) > 1 else chain[name]
            self._chains[name] = model
        return self._chains[name]

    async def aclose(self) -> None:
        """Close the models created here. The caller closes its own overrides."""
        for model in self._models.values():
            await model.aclose()

    def without_fallback(self, name: str) -> Model:
        """Return the model itself, and create it on first use."""
        if name in self._overrides:
            return self._overrides[name]
        if name not in self._models:
            if not (model := self._config.models.get(name)):
                raise self._config.missing(("models",), "model", name, self._config.models)
            from mapae.models.client import ServedModel
            from mapae.models.local.server import LocalModel

            kind = LocalModel if model.local else ServedModel
            self._models[name] = kind(self._config, model, self._report)
        return self._models[name]
