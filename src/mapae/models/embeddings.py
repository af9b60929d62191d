"""Clients for `models.embedding` and `models.reranker`: `/v1/embeddings` and `/v1/rerank`."""

import asyncio
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import httpx2
import numpy as np
from numpy.typing import NDArray

from mapae import http
from mapae.config import Config
from mapae.models.base import ModelError
from mapae.models.retry import ModelHTTPError, with_retries
from mapae.values import Json, JsonObject

Matrix = NDArray[np.float32]

QUERY_SECONDS = 8
"""The timeout during a search: a user is waiting, and search works without these models."""
_MIN_TRUNCATED_CHARS = 100
_REQUEST_ERRORS = (ModelHTTPError, ValueError, LookupError, TypeError, AttributeError)
"""Raised by a failed request, or by a reply with an unexpected structure."""


class _SearchModel:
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
            body_text, key = response.text, self._model.api_key
            body_text = body_text.replace(key.get_secret_value(), "***") if key else body_text
            status, retry_after = response.status_code, response.headers.get("retry-after", "")
            raise ModelHTTPError(status, f"{status} {body_text[:200]}", retry_after)
        return response.json()

    def _error(self, cause: Exception) -> ModelError:
        text = cause.text if isinstance(cause, ModelHTTPError) else "its reply has another form"
        return ModelError(f"models.{self._role} at {self._model.url} failed: {text.rstrip('.')}.")


class Embedder(_SearchModel):
    def __init__(self, config: Config) -> None:
        super().__init__(config, "embedding")

    async def embed(self, texts: Sequence[str], *, indexing: bool = False) -> Matrix:
        """Return one unit vector for each text.

        With `indexing`, it uses the model's `timeout` and `retries`. A search does not wait.
        """
        timeout, retries = float(QUERY_SECONDS), 0
        if indexing:
            timeout, retries = self._model.timeout, self._model.retries
        try:
            send = partial(self._fetch_vectors, texts, timeout)
            vectors = await with_retries(send, retries, retry_connection_errors=False)
            matrix = np.array(vectors, dtype=np.float32)
            if matrix.ndim != 2 or not matrix.size or not np.isfinite(matrix).all():
                raise ValueError
        except _REQUEST_ERRORS as error:
            raise self._error(error) from None
        matrix /= np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-12)
        return matrix

    async def _fetch_vectors(self, texts: Sequence[str], seconds: float) -> list[Any]:
        """Embed the texts. If the server finds them too large, halve the batch or cut the text."""
        try:
            reply = await self._post("embeddings", {"input": list(texts)}, seconds)
        except ModelHTTPError as error:
            is_too_large = error.status in (400, 413, 422) or "too large" in error.text
            if is_too_large and (half := len(texts) // 2):
                first = await self._fetch_vectors(texts[:half], seconds)
                return first + await self._fetch_vectors(texts[half:], seconds)
            if is_too_large and len(texts[0]) > _MIN_TRUNCATED_CHARS:
                return await self._fetch_vectors([texts[0][: len(texts[0]) * 2 // 3]], seconds)
            raise
        rows = {row.get("index", n): row["embedding"] for n, row in enumerate(reply["data"])}
        return [rows[n] for n in range(len(texts))]


class Reranker(_SearchModel):
    def __init__(self, config: Config) -> None:
        super().__init__(config, "reranker")

    async def scores(self, query: str, texts: Sequence[str]) -> list[float]:
        """Return each text's relevance to the query, in the order of `texts`."""
        try:
            reply = await self._post("rerank", {"query": query, "documents": texts}, QUERY_SECONDS)
            scores = {row["index"]: float(row["relevance_score"]) for row in reply["results"]}
            return [scores[n] for n in range(len(texts))]
        except _REQUEST_ERRORS as error:
            raise self._error(error) from None
