"""Turns journal events into OpenTelemetry GenAI spans. Spans hold facts, never content.

A span is sent when its last event is committed. Trace and span ids are derived from the run's id,
so a run is one trace even if it waited for a day and another machine finished it.
"""

import asyncio
import hashlib
from datetime import datetime, timedelta
from typing import assert_never

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator

from mapae.config import Config
from mapae.journal import events as ev
from mapae.journal.journal import ADMINISTRATION
from mapae.journal.state import RunState
from mapae.messages import Usage
from mapae.telemetry.exporter import otlp_exporter
from mapae.values import JsonObject


class _PresetIds(IdGenerator):
    """Gives the next span the ids that were set on this object, instead of random ones."""

    trace = span = 0

    def generate_trace_id(self) -> int:
        return self.trace

    def generate_span_id(self) -> int:
        return self.span


class SpanRecorder:
    def __init__(self, config: Config) -> None:
        settings, self._ids = config.telemetry, _PresetIds()
        self._providers = {model.name: model.provider for model in config.models.values()}
        resource = Resource.create().merge(Resource({"service.name": settings.service}))
        # Use a private provider: other libraries send their own spans to the global one.
        self._provider = TracerProvider(resource=resource, id_generator=self._ids)
        self._provider.add_span_processor(BatchSpanProcessor(otlp_exporter(config)))
        self._tracer = self._provider.get_tracer("mapae")

    async def aclose(self) -> None:
        await asyncio.to_thread(self._provider.shutdown)

    def observe(self, state: RunState, committed: ev.Event) -> None:
        """Send the span that this event ends, if it ends one."""
        started, event = state.started, ev.narrow(committed)
        match event:
            case ev.ModelReplied():
                finish = "tool_calls" if event.message.calls else "stop"
                attributes = _usage(event.usage) | {
                    "provider.name": self._providers.get(event.model, "openai"),
                    "request.model": event.model,
                    "response.finish_reasons": ["length" if event.cut_off else finish],
                }
                start = event.at - timedelta(seconds=event.seconds)
                self._send(state, event, "chat", event.model, start, attributes)
            case ev.ToolResult():
                if not (call := state.calls.get(event.call)):
                    return
                tool = event.tool if event.source else ""  # a made-up name is the model's text
                attributes = {"tool.name": tool, "tool.call.id": event.call}
                start = (call.intent or call.proposed).at
                error_type: str = "" if event.status == "ok" else event.status
                self._send(state, event, "execute_tool", tool, start, attributes, error_type)
            case ev.AgentFinished():
                starts = (e for e in state.events if isinstance(e, ev.AgentStarted))
                start = next((e.at for e in starts if e.path == event.path), event.at)
                attributes, error_type = {"agent.name": event.agent}, event.stop_reason or ""
                self._send(state, event, "invoke_agent", event.agent, start, attributes, error_type)
            case ev.Answer() | ev.Error():
                if started.conversation == ADMINISTRATION:
                    return
                attributes = _usage(event.usage) | {"agent.name": started.agent}
                error_type = event.stop_reason if isinstance(event, ev.Error) else ""
                self._send(
                    state, event, "invoke_agent", started.agent, started.at, attributes, error_type
                )
            case (
                ev.RunStarted()
                | ev.SystemPromptRecorded()
                | ev.Recorded()
                | ev.AgentStarted()
                | ev.ToolCalled()
                | ev.ApprovalNeeded()
                | ev.Intent()
                | ev.Resent()
                | ev.Asked()
                | ev.Waiting()
                | ev.UserAction()
                | ev.Notice()
            ):
                pass
            case _:
                assert_never(event)

    def _send(
        self,
        state: RunState,
        event: ev.Event,
        operation: str,
        subject: str,
        start: datetime,
        attributes: JsonObject,
        error_type: str = "",
    ) -> None:
        run, is_agent = event.run, operation == "invoke_agent"
        self._ids.trace = _derive_id(16, run)
        self._ids.span = (
            _agent_span_id(state, event.path) if is_agent else _derive_id(8, run, event.seq)
        )
        context = Context()
        if not isinstance(event, ev.Ending):
            parent_id = _agent_span_id(state, event.path[:-1] if is_agent else event.path)
            parent = trace.SpanContext(self._ids.trace, parent_id, False, trace.TraceFlags(1))
            context = trace.set_span_in_context(trace.NonRecordingSpan(parent), context)
        attributes = attributes | {
            "operation.name": operation,
            "conversation.id": state.started.conversation,
        }
        span = self._tracer.start_span(
            f"{operation} {subject}".strip(),
            context,
            trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
            {f"gen_ai.{name}": value for name, value in attributes.items()} | {"mapae.run": run},
            start_time=_nanoseconds(start),
        )
        if error_type:
            span.set_attribute("error.type", error_type)
            span.set_status(trace.StatusCode.ERROR)
        span.end(_nanoseconds(event.at))


def _agent_span_id(state: RunState, path: ev.Path) -> int:
    """Return the span id of the agent at this path, derived from the `seq` of its start."""
    starts = [
        event.seq
        for event in state.events
        if isinstance(event, ev.AgentStarted) and event.path == path[: len(event.path)]
    ]
    return _derive_id(8, state.started.run, max(starts, default=1))


def _usage(usage: Usage) -> JsonObject:
    return {
        "usage.input_tokens": usage.input_tokens,
        "usage.output_tokens": usage.output_tokens,
        "usage.cache_read.input_tokens": usage.cached_tokens,
    }


def _derive_id(size: int, *parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:size])


def _nanoseconds(moment: datetime) -> int:
    return int(moment.timestamp() * 1e9)
