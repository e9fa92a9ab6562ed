"""OpenTelemetry spans for a run and its steps, made from the journal's events as they are written."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from hashlib import sha256
from typing import TYPE_CHECKING

from weft_engine.journal.events import Event
from weft_engine.journal.records import NO_USAGE, Record
from weft_engine.journal.writer import Journal
from weft_engine.util.json_data import JsonObject

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_GEN_AI_PROVIDERS = {"claude": "anthropic", "codex": "openai"}
_FLUSH_TIMEOUT = 1.5


def export_from_environment() -> Callable[[], object]:
    """Set up span export if the standard `OTEL_*` variables ask for it. Return a function to flush before exit."""
    exporter = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if any(map(os.environ.get, _ENDPOINTS)) else "none")
    if exporter not in ("otlp", "console") or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return lambda: None
    try:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
    except ImportError:
        print("No spans are exported: install weft-mcp[otel].", file=sys.stderr)
        return lambda: None
    provider = TracerProvider(resource=Resource.create({"service.name": os.environ.get("OTEL_SERVICE_NAME", "weft")}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter() if exporter == "otlp" else ConsoleSpanExporter()))
    trace.set_tracer_provider(provider)

    def flush() -> None:
        # The SDK ignores a flush's timeout, and a collector that is down must not keep the run locked.
        thread = threading.Thread(target=provider.force_flush, daemon=True)
        thread.start()
        thread.join(_FLUSH_TIMEOUT)

    return flush


def trace_execution(journal: Journal) -> Callable[[], object]:
    """Trace an execution, and return a function to call when it is over.

    This does nothing without a tracer provider.
    """
    if "opentelemetry.trace" not in sys.modules:
        return lambda: None
    from opentelemetry import trace

    provider = trace.get_tracer_provider()
    if isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        return lambda: None
    spans = _Spans(journal, provider.get_tracer("weft"))
    journal.listeners.append(spans.hear)
    return spans.close


class _Spans:
    """Emits a span for the run and for each step that ends. Replayed steps get none. No span has a prompt or result."""

    def __init__(self, journal: Journal, tracer: Tracer) -> None:
        from opentelemetry import trace

        self._journal, self._state, self._tracer = journal, journal.state, tracer
        parent = trace.get_current_span()
        if not parent.get_span_context().is_valid:  # so that every resume and wake joins one trace
            seed = int.from_bytes(sha256(self._state.run_id.encode()).digest())
            sampled = trace.TraceFlags(trace.TraceFlags.SAMPLED)
            parent = trace.NonRecordingSpan(trace.SpanContext(seed >> 128, seed % 2**64, True, sampled))
        attributes = {"weft.run.id": self._state.run_id, "weft.workflow": self._state.workflow}
        attributes |= {"gen_ai.operation.name": "invoke_workflow", "gen_ai.workflow.name": self._state.workflow}
        self._run = tracer.start_span(
            f"run {self._state.workflow}", trace.set_span_in_context(parent), attributes=attributes
        )
        self._within = trace.set_span_in_context(self._run)
        self._failure = trace.StatusCode.ERROR
        # An agent runs outside this process, and the conventions give only a client's span the cache counts.
        self._client, self._internal = trace.SpanKind.CLIENT, trace.SpanKind.INTERNAL

    def hear(self, event: Event) -> None:
        if event["type"] == "step.ended" and (record := self._state.steps[event["step"]]).kind != "workflow":
            self._emit(record, record.status, record.error and record.error["code"])
        elif event["type"] == "mark" and event["kind"] == "child":
            ending = self._journal.load(event["content"])
            self._emit(self._state.child(ending["child"]), ending["status"], "failed" if "error" in ending else None)

    def close(self) -> None:
        state = self._state
        self._run.set_attributes(
            {"weft.status": state.status, "weft.tokens": state.spent.tokens, "weft.usd": state.spent.usd}
        )
        if state.error:
            self._run.set_attribute("error.type", "failed")
            self._run.set_status(self._failure)
        self._run.end()

    def _emit(self, record: Record, status: str, error: object) -> None:
        name = self._state.name_of(record)
        attributes = {"weft.step.kind": record.kind, "weft.step.name": name, "weft.status": status}
        attributes |= {"weft.phase": record.phase} if record.phase else {}
        operation = "invoke_agent" if record.kind == "agent" else record.kind
        span = self._tracer.start_span(
            f"{operation} {record.key or ''}".strip(),
            self._within,
            self._client if record.kind == "agent" else self._internal,
            attributes=attributes,
            start_time=int(record.started_at * 1e9),
        )
        if record.kind == "agent":
            span.set_attributes(_gen_ai(record))
        if error:
            span.set_attribute("error.type", str(error))
            span.set_status(self._failure)
        span.end()


def _gen_ai(record: Record) -> JsonObject:
    provider, usage = record.agent.provider or "unknown", record.usage
    attributes = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.provider.name": _GEN_AI_PROVIDERS.get(provider, provider),
    }
    named = {"gen_ai.agent.name": record.key, "gen_ai.conversation.id": record.agent.session}
    attributes |= {name: value for name, value in named.items() if value}
    if usage is NO_USAGE:
        return attributes
    return attributes | {
        "gen_ai.response.model": list(record.usage_by_model)[-1],
        # The convention counts cached tokens as input.
        "gen_ai.usage.input_tokens": usage.input + usage.cache_read + usage.cache_write,
        "gen_ai.usage.output_tokens": usage.output,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write,
        "weft.usd": usage.usd,
    }
