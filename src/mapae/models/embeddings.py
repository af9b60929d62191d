"""`models.embedding` and `models.reranker`, on a server with `/v1/embeddings` and `/v1/rerank`."""

import asyncio
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import httpx2
import numpy as np
from numpy.typing import NDArray

from mapae import http
from mapae.config import Config
from mapae.models.base import ModelError
from mapae.models.providers.base import ModelHTTPError
from mapae.values import Json, JsonObject

Matrix = NDArray[np.float32]

QUERY_SECONDS = 8
"""A person is waiting, and a search can do without either model."""
SHORTEST_CUT = 100
_FAILURES = (ModelHTTPError, ValueError, LookupError, TypeError, AttributeError)
"""A request that failed, or a reply of another form."""


class _Endpoint:
    def __init__(self, config: Config, role: str) -> None:
        self._config, self._role, self._model = config, role, config.models[role]
        self.identity = f"{self._model.url} {self._model.name}"

    @cached_property
    def _client(self) -> httpx2.AsyncClient:
        key = self._model.api_key
        headers = {"Authorization": f"Bearer {key.get_secret_value()}"} if key else {}
        return http.client(self._config, headers=headers, timeout=None)

    async def aclose(self) -> None:
        if "_client" in vars(self):
            await self._client.aclose()

    async def _post(self, path: str, body: JsonObject, seconds: float) -> Json:
        try:
            async with asyncio.timeout(seconds):
                request = {"model": self._model.name, **body}
                response = await self._client.post(f"{self._model.url}/{path}", json=request)
        except TimeoutError:
            raise ModelHTTPError(0, f"no reply within {seconds:g} s") from None
        except httpx2.HTTPError as error:
            raise ModelHTTPError(0, str(error) or type(error).__name__) from None
        if not response.is_success:
            said, key = response.text, self._model.api_key
            said = said.replace(key.get_secret_value(), "***") if key else said
            raise ModelHTTPError(response.status_code, f"{response.status_code} {said[:200]}")
        return response.json()

    def _error(self, cause: Exception) -> ModelError:
        text = cause.text if isinstance(cause, ModelHTTPError) else "its reply has another form"
        return ModelError(f"models.{self._role} at {self._model.url} failed: {text.rstrip('.')}.")


class Embedder(_Endpoint):
    def __init__(self, config: Config) -> None:
        super().__init__(config, "embedding")

    async def embed(self, texts: Sequence[str], *, patient: bool = False) -> Matrix:
        """One row of length 1 for each text. Indexing is `patient`: it waits and tries again."""
        seconds = self._model.timeout if patient else QUERY_SECONDS
        pauses = [0.25 * 2**n for n in range(self._model.retries if patient else 0)]
        while True:
            try:
                rows = np.array(await self._rows(texts, seconds), dtype=np.float32)
                if rows.ndim != 2 or not rows.size or not np.isfinite(rows).all():
                    raise ValueError
            except _FAILURES as error:
                if not (
                    isinstance(error, ModelHTTPError) and error.status and error.passing and pauses
                ):
                    raise self._error(error) from None
                await asyncio.sleep(pauses.pop(0))
            else:
                rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
                return rows

    async def _rows(self, texts: Sequence[str], seconds: float) -> list[Any]:
        """Servers refuse a batch or a text that is too long for them, so ask for less."""
        try:
            reply = await self._post("embeddings", {"input": list(texts)}, seconds)
        except ModelHTTPError as fault:
            too_much = fault.status in (400, 413, 422) or "too large" in fault.text
            if too_much and (half := len(texts) // 2):
                first = await self._rows(texts[:half], seconds)
                return first + await self._rows(texts[half:], seconds)
            if too_much and len(texts[0]) > SHORTEST_CUT:
                return await self._rows([texts[0][: len(texts[0]) * 2 // 3]], seconds)
            raise
        rows = {row.get("index", n): row["embedding"] for n, row in enumerate(reply["data"])}
        return [rows[n] for n in range(len(texts))]


class Reranker(_Endpoint):
    def __init__(self, config: Config) -> None:
        super().__init__(config, "reranker")

    async def scores(self, query: str, texts: Sequence[str]) -> list[float]:
        try:
            reply = await self._post("rerank", {"query": query, "documents": texts}, QUERY_SECONDS)
            scores = {row["index"]: float(row["relevance_score"]) for row in reply["results"]}
            return [scores[n] for n in range(len(texts))]
        except _FAILURES as error:
            raise self._error(error) from None
