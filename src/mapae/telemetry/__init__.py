"""OpenTelemetry, which is an extra and is loaded only when the config asks for it."""

from typing import TYPE_CHECKING

from mapae.config import Config

if TYPE_CHECKING:
    from mapae.telemetry.spans import Spans


def open_spans(config: Config) -> "Spans":
    try:
        from mapae.telemetry.spans import Spans
    except ImportError as error:
        raise config.error(("telemetry", "otlp"), "install the extra mapae[otel].") from error
    return Spans(config)
