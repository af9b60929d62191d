"""Ask the next model when one gives no reply."""

from collections.abc import Awaitable, Callable, Mapping
from time import monotonic
from typing import TypeVar

from mapae.models.base import ContextOverflow, Model, ModelError, ModelInfo, Reply, Request

T = TypeVar("T")

REST_SECONDS = 30  # so that every step does not wait out a dead server's retries


class Fallback:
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
                self._rests_until[name] = monotonic() + REST_SECONDS
                errors.append(str(error))
        raise ModelError(" ".join(errors))
