"""OpenTelemetry GenAI spans, made from the journal's facts. They carry nobody's text.

A span is sent when its last event is committed. Its ids come from the run's, so the spans of a run
form one trace although it waited for a day and another machine finished it.
"""

import asyncio
import hashlib
from datetime import datetime, timedelta

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator

from mapae.config import Config
from mapae.journal import events as ev
from mapae.journal.journal import ADMINISTRATION
from mapae.journal.state import RunState
from mapae.messages import Usage
from mapae.values import JsonObject

EXPORT_SECONDS = 3


class _ChosenIds(IdGenerator):
    trace = span = 0

    def generate_trace_id(self) -> int:
        return self.trace

    def generate_span_id(self) -> int:
        return self.span


class SpanRecorder:
    def __init__(self, config: Config) -> None:
        settings, self._ids = config.telemetry, _ChosenIds()
        self._providers = {model.name: model.provider for model in config.models.values()}
        resource = Resource.create().merge(Resource({"service.name": settings.service}))
        # Not the global provider, to which other libraries would send spans of their own.
        self._provider = TracerProvider(resource=resource, id_generator=self._ids)
        exporter = OTLPSpanExporter(settings.otlp, headers=settings.headers, timeout=EXPORT_SECONDS)
        self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self._provider.get_tracer("mapae")

    async def aclose(self) -> None:
        await asyncio.to_thread(self._provider.shutdown)

    def observe(self, state: RunState, event: ev.Event) -> None:
        started = state.started
        match event:
            case ev.ModelReplied():
                finish = "tool_calls" if event.message.calls else "stop"
                facts = _usage(event.usage) | {
                    "provider.name": self._providers.get(event.model, "openai"),
                    "request.model": event.model,
                    "response.finish_reasons": ["length" if event.cut_off else finish],
                }
                began = event.at - timedelta(seconds=event.seconds)
                self._send(state, event, "chat", event.model, began, facts)
            case ev.ToolResult() if call := state.calls.get(event.call):
                tool = event.tool if event.source else ""  # a made-up name is the model's text
                facts = {"tool.name": tool, "tool.call.id": event.call}
                began = (call.intent or call.proposed).at
                problem: str = "" if event.status == "ok" else event.status
                self._send(state, event, "execute_tool", tool, began, facts, problem)
            case ev.AgentFinished():
                begun = (e for e in state.events if isinstance(e, ev.AgentStarted))
                began = next((e.at for e in begun if e.path == event.path), event.at)
                facts, problem = {"agent.name": event.agent}, event.stop_reason or ""
                self._send(state, event, "invoke_agent", event.agent, began, facts, problem)
            case ev.Ending() if started.conversation != ADMINISTRATION:
                facts = _usage(event.usage) | {"agent.name": started.agent}
                problem = getattr(event, "stop_reason", "")
                self._send(state, event, "invoke_agent", started.agent, started.at, facts, problem)

    def _send(
        self,
        state: RunState,
        event: ev.Event,
        operation: str,
        subject: str,
        began: datetime,
        facts: JsonObject,
        problem: str = "",
    ) -> None:
        run, is_agent = event.run, operation == "invoke_agent"
        self._ids.trace = _number(16, run)
        self._ids.span = _agent_span(state, event.path) if is_agent else _number(8, run, event.seq)
        context = Context()
        if not isinstance(event, ev.Ending):
            above = _agent_span(state, event.path[:-1] if is_agent else event.path)
            parent = trace.SpanContext(self._ids.trace, above, False, trace.TraceFlags(1))
            context = trace.set_span_in_context(trace.NonRecordingSpan(parent), context)
        facts = facts | {"operation.name": operation, "conversation.id": state.started.conversation}
        span = self._tracer.start_span(
            f"{operation} {subject}".strip(),
            context,
            trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
            {f"gen_ai.{name}": value for name, value in facts.items()} | {"mapae.run": run},
            start_time=_nanoseconds(began),
        )
        if problem:
            span.set_attribute("error.type", problem)
            span.set_status(trace.StatusCode.ERROR)
        span.end(_nanoseconds(event.at))


def _agent_span(state: RunState, path: ev.Path) -> int:
    """Of the agent that works at this path, known by the seq at which it began."""
    above = [
        event.seq
        for event in state.events
        if isinstance(event, ev.AgentStarted) and event.path == path[: len(event.path)]
    ]
    return _number(8, state.started.run, max(above, default=1))


def _usage(usage: Usage) -> JsonObject:
    return {
        "usage.input_tokens": usage.input_tokens,
        "usage.output_tokens": usage.output_tokens,
        "usage.cache_read.input_tokens": usage.cached_tokens,
    }


def _number(size: int, *parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:size])


def _nanoseconds(moment: datetime) -> int:
    return int(moment.timestamp() * 1e9)
