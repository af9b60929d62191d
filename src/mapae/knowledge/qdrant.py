"""Stores a collection's vectors in Qdrant. Qdrant receives no text, and names only as digests."""

import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from qdrant_client import AsyncQdrantClient, models

from mapae import network
from mapae.config import Config
from mapae.config.knowledge import QdrantConfig
from mapae.knowledge.vectors import ChunkGroup, VectorError
from mapae.models.embeddings import QUERY_SECONDS, Matrix

_clients: dict[QdrantConfig, tuple[AsyncQdrantClient, set["QdrantVectors"]]] = {}
"""Clients are shared between collections, because a local folder can be opened only once."""


class QdrantVectors:
    def __init__(self, config: Config, settings: QdrantConfig, owner: str, model: str) -> None:
        folder = str(config.path(settings.path)) if settings.path else ""
        self._settings = settings.model_copy(update={"path": folder})
        self._config = config
        self._prefix = f"mapae-{owner}-"
        self._name = self._prefix + model
        self._positions: dict[str, int] = {}

    async def missing(self, groups: Sequence[ChunkGroup]) -> list[ChunkGroup]:
        self._positions = {group.name: group.position for group in groups}
        await self._delete_collections(keep=self._name if groups else "")
        async with self._client() as client:
            if not await client.collection_exists(self._name):
                return list(groups)
            if self._settings.url:  # strict mode filters only on indexed fields
                keyword = models.PayloadSchemaType.KEYWORD
                await client.create_payload_index(self._name, "chunk", keyword)
            current = models.FieldCondition(
                key="chunk", match=models.MatchAny(any=[*self._positions])
            )
            await client.delete(self._name, models.Filter(must_not=[current]))
            ids = [_point_id(group, len(group.refs) - 1) for group in groups]
            stored = {point.id for point in await client.retrieve(self._name, ids, False)}
        return [group for group, id in zip(groups, ids, strict=True) if id not in stored]

    async def put(self, group: ChunkGroup, vectors: Matrix) -> None:
        points = [
            models.PointStruct(
                id=_point_id(group, n), vector=row, payload={"chunk": group.name, "n": n}
            )
            for n, row in enumerate(vectors.tolist())
        ]
        async with self._client() as client:
            if not await client.collection_exists(self._name):
                shape = models.VectorParams(size=vectors.shape[1], distance=models.Distance.COSINE)
                await client.create_collection(self._name, shape)
            await client.upsert(self._name, points)

    async def nearest(self, vector: Matrix, limit: int) -> dict[int, float]:
        if not self._positions:
            return {}
        async with self._client() as client:
            found = await client.query_points(self._name, vector.tolist(), limit=limit)
        return {
            self._positions[point.payload["chunk"]] + point.payload["n"]: point.score
            for point in found.points
            if point.payload and point.payload["chunk"] in self._positions
        }

    async def clear(self) -> None:
        await self._delete_collections(keep="")

    async def aclose(self) -> None:
        if self._settings in _clients:
            client, users = _clients[self._settings]
            users.discard(self)
            if not users:
                del _clients[self._settings]
                await client.close()

    async def _delete_collections(self, keep: str) -> None:
        async with self._client() as client:
            for found in (await client.get_collections()).collections:
                if found.name.startswith(self._prefix) and found.name != keep:
                    await client.delete_collection(found.name)

    @asynccontextmanager
    async def _client(self) -> AsyncIterator[AsyncQdrantClient]:
        settings = self._settings
        try:
            if settings not in _clients:
                _clients[settings] = _connect(self._config, settings), set()
            client, users = _clients[settings]
            users.add(self)
            yield client
        except Exception as error:  # server, transport and local errors have no common base
            cause = " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__
            where = settings.url or settings.path
            raise VectorError(f"Qdrant at {where} failed: {cause}.") from error


def _connect(config: Config, settings: QdrantConfig) -> AsyncQdrantClient:
    if settings.path:
        return AsyncQdrantClient(path=settings.path)
    key = settings.api_key.get_secret_value() if settings.api_key else None
    route = network.route(config, settings.url)
    return AsyncQdrantClient(
        url=settings.url,
        port=None,
        api_key=key,
        timeout=QUERY_SECONDS,
        check_compatibility=False,
        verify=route.tls,
        proxy=route.proxy,
        trust_env=False,
    )


def _point_id(group: ChunkGroup, number: int) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{group.name} {number}"))
