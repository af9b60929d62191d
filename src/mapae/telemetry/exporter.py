"""Builds the OTLP exporter, whose connections obey the config's `network`."""

from io import BytesIO
from typing import Any

import httpx2
import requests
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from requests.adapters import BaseAdapter

from mapae import http
from mapae.config import Config

EXPORT_SECONDS = 3


def otlp_exporter(config: Config) -> OTLPSpanExporter:
    session, adapter = requests.Session(), _HttpxAdapter(config)
    session.trust_env = False  # or `requests` would add a login from ~/.netrc
    session.mount("http://", adapter)
    session.mount("https://", adapter)
    settings = config.telemetry
    return OTLPSpanExporter(
        settings.otlp, headers=settings.headers, timeout=EXPORT_SECONDS, session=session
    )


class _HttpxAdapter(BaseAdapter):
    """Sends through Mapae's HTTP client. The exporter accepts only a `requests` session."""

    def __init__(self, config: Config) -> None:
        self._client = http.sync_client(config, timeout=EXPORT_SECONDS)

    def send(self, request: Any, *args: Any, **kwargs: Any) -> requests.Response:
        try:
            reply = self._client.post(request.url, headers=request.headers, content=request.body)
        except httpx2.TransportError as error:
            raise requests.ConnectionError(error) from None  # the exporter retries this type
        response = requests.Response()
        response.status_code, response.reason = reply.status_code, reply.reason_phrase
        response.headers.update(reply.headers)
        response.request, response.url, response.raw = request, request.url, BytesIO(reply.content)
        return response

    def close(self) -> None:
        self._client.close()
