"""OpenTelemetry tracing. It is an optional extra, imported only when the config turns it on."""

from typing import TYPE_CHECKING

from mapae.config import Config

if TYPE_CHECKING:
    from mapae.telemetry.spans import SpanRecorder


def open_spans(config: Config) -> "SpanRecorder":
    try:
        from mapae.telemetry.spans import SpanRecorder
    except ImportError as error:
        raise config.error(("telemetry", "otlp"), "install the extra mapae[otel].") from error
    return SpanRecorder(config)
