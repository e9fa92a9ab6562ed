"""Spans, as a collector on loopback receives them from real runners."""

import subprocess
import sys

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.project import source
from tests.support.waits import until
from tests.support.web import serving

CHILD = "@workflow\nasync def kid(ctx: Ctx):\n    await ctx.now()"
BODY = """
    await ask(ctx, "private words", key="find", **say("x", tokens=20, usd=0.5))
    await ctx.gate("Go")
    await ctx.workflow(kid(), key="kid")
    await ctx.exec(["false"], ok_codes=[0])
"""


def test_a_run_and_each_of_its_steps_has_a_span_in_one_trace(project):
    spans = []

    def collect(request):
        resources = ExportTraceServiceRequest.FromString(request.body).resource_spans
        spans.extend(span for resource in resources for scope in resource.scope_spans for span in scope.spans)
        return 200, ""

    project.configure(limits={"linger": "0s"})
    with serving(collect) as collector:
        chat = project.connect(env={"OTEL_EXPORTER_OTLP_ENDPOINT": collector})
        waiting = chat.run(source(BODY, before=CHILD))
        until(lambda: not project.has_runner(waiting))
        chat.answer(waiting, {"approved": True})
        until(lambda: not project.has_runner(waiting))

    assert [span.name for span in spans] == [
        "invoke_agent find",
        "run main",
        "gate",
        "now",
        "workflow kid",
        "exec",
        "run main",
    ]
    assert (len({span.trace_id for span in spans}), spans[0].parent_span_id) == (1, spans[1].span_id)
    assert [span.name for span in spans if span.status.code == span.status.STATUS_CODE_ERROR] == ["exec", "run main"]
    agent = {item.key: item.value for item in spans[0].attributes}
    assert (agent["gen_ai.usage.output_tokens"].int_value, agent["weft.usd"].double_value) == (20, 0.5)
    assert (agent["gen_ai.agent.name"].string_value, spans[0].kind) == ("find", spans[0].SPAN_KIND_CLIENT)
    assert "gen_ai.usage.cache_write.input_tokens" in agent
    assert {item.key: item.value.string_value for item in spans[1].attributes}["gen_ai.workflow.name"] == "main"
    assert "private words" not in str(spans)


def test_with_no_exporter_a_run_imports_neither_tracing_nor_any_sdk(project):
    script = f"""
import asyncio, sys
from weft_engine import Engine
assert asyncio.run(Engine().run(source={source("return await ask(ctx, 'a', **say('x'))")!r})).output == "x"
print(sorted({{"opentelemetry", "mcp", "claude_agent_sdk", "openai", "openai_codex", "httpx2"}} & set(sys.modules)))
"""
    assert (
        subprocess.run([sys.executable, "-c", script], cwd=project.root, capture_output=True, text=True).stdout
        == "[]\n"
    )
