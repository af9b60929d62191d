"""The `web_search` tool, backed by Serper or SearXNG."""

from typing import Annotated

import httpx2
from pydantic import Field

from mapae import http
from mapae.config import Config
from mapae.config.sources import WebSearchConfig
from mapae.sources import http_errors
from mapae.sources.python.functions import tool
from mapae.tools import ToolError, Unreachable
from mapae.values import Json, JsonObject

SERPER_URL = "https://google.serper.dev"
MAX_TEXT = 500


class WebSearch:
    def __init__(self, config: Config, settings: WebSearchConfig) -> None:
        self._config, self._settings = config, settings

    @tool(risk="read", external=True)
    async def web_search(
        self, query: Annotated[str, Field(min_length=1, max_length=400)]
    ) -> list[JsonObject]:
        """Search the web."""
        settings = self._settings
        search = self._serper if settings.provider == "serper" else self._searxng
        url = f"{(settings.url or SERPER_URL).rstrip('/').removesuffix('/search')}/search"
        try:
            async with http.client(self._config, timeout=httpx2.Timeout(20, connect=5)) as client:
                found = await search(client, url, query)
        except httpx2.HTTPError as error:
            raise http_errors.error_for_exception("The search service", error) from error
        except (ValueError, AttributeError, TypeError):
            raise ToolError("The search service did not answer with results.") from None
        return [
            {"title": title or "", "url": link or "", "text": str(text or "")[:MAX_TEXT]}
            for title, link, text in found[: settings.results]
        ]

    async def _serper(self, client: httpx2.AsyncClient, url: str, query: str) -> list[Json]:
        settings = self._settings
        body = {"q": query} | ({"hl": settings.language} if settings.language else {})
        response = await client.post(url, json=body, headers={"X-API-KEY": settings.api_key})
        reply = response.raise_for_status().json()
        entries = filter(None, [reply.get("answerBox"), *reply.get("organic", ())])
        return [
            (e.get("title"), e.get("link"), e.get("answer") or e.get("snippet")) for e in entries
        ]

    async def _searxng(self, client: httpx2.AsyncClient, url: str, query: str) -> list[Json]:
        # A word that starts with ! or : would pick another engine, or redirect.
        words = " ".join(word.lstrip("!:") for word in query.split())
        language = self._settings.language or "auto"
        response = await client.get(
            url, params={"q": words, "format": "json", "language": language}
        )
        if response.status_code == 403:
            raise ToolError("SearXNG refused; its `search.formats` must include `json`.")
        reply = response.raise_for_status().json()
        answers = [a if isinstance(a, dict) else {"answer": a} for a in reply.get("answers", ())]
        entries = [*answers, *reply.get("results", ())]
        if not entries and reply.get("unresponsive_engines"):
            raise Unreachable("The search engines did not answer.")
        return [
            (e.get("title"), e.get("url"), e.get("answer") or e.get("content")) for e in entries
        ]
