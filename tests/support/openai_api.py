"""A scripted stand-in for OpenAI's Responses and Chat Completions APIs.

As the real one does, it refuses schemas that break the documented rules of strict mode, function tools for current
models on Chat Completions, one API's parameters on the other, a conversation with a piece missing, and cache
fields that the model does not take.
"""

import json
import re
import uuid
from dataclasses import dataclass, field

from tests.support import openai_cache
from tests.support.standin import Handler, StandIn

INPUT, CACHED, OUTPUT = 1000, 400, 100
TOKENS = INPUT + OUTPUT
RESULT_TOOL = "submit_result"

# Everything remote is switched off.
CODEX_CONFIG = """\
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
otel = { exporter = "none", metrics_exporter = "none", trace_exporter = "none" }
""" + "".join(
    f"features.{name} = false\n"
    for name in (
        *("plugins", "apps", "remote_plugin", "plugin_sharing", "recommended_plugins", "tool_suggest"),
        *("api_key_model_discovery", "api_key_cyber_access_programs", "daemon_auto_start", "daemon_updates"),
        *("in_app_updates", "browser_use", "browser_use_external", "computer_use", "image_generation"),
        *("skill_mcp_dependency_install", "workspace_dependencies", "system_proxy_fallback", "memories"),
    )
)
_OWN_PROVIDER = """\
model_provider = "standin"
[model_providers.standin]
name = "standin"
base_url = "{url}/v1"
env_key = "STANDIN_PASS"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0
"""
_STRICT_KEYWORDS = {
    *("$defs", "$ref", "type", "title", "description", "enum", "const", "anyOf", "pattern", "format", "multipleOf"),
    *("properties", "required", "additionalProperties", "items", "minItems", "maxItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
}
_STRICT_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}


@dataclass
class Reply:
    item: dict | None = None  # in the shape of the Responses API; with none and status 200, it hangs
    result: bool = False
    status: int = 200
    error: dict = field(default_factory=dict)
    headers: dict = field(default_factory=dict)
    drops: bool = False  # the connection closes once the stream has begun
    before: tuple = ()  # Responses: the items that precede `item`
    cut_off: bool = False  # it ends at the limit on output tokens
    deltas: tuple = ()  # Chat Completions: the exact deltas, in place of `item`
    usage: dict | None = None  # Responses: in place of the fixed counts


@dataclass
class Request:
    headers: dict
    body: dict
    path: str = ""

    @property
    def chat(self):
        return self.path.endswith("/chat/completions")

    @property
    def items(self):
        return self.body.get("input") or self.body["messages"]

    @property
    def text(self):
        """All that was said in the conversation, apart from tools."""
        return "\n".join(_text(item.get("content")) for item in self.items if item.get("role") not in (None, "tool"))

    @property
    def tool_results(self):
        results = [i for i in self.items if i.get("role") == "tool" or i.get("type", "").endswith("_output")]
        return [_text(item.get("output", item.get("content"))) for item in results]

    @property
    def functions(self):
        tools = (tool.get("function", tool) for tool in self.body.get("tools", ()) if tool["type"] == "function")
        return {tool["name"]: tool for tool in tools}

    @property
    def schema(self):
        """That of the result."""
        if RESULT_TOOL in self.functions:
            return self.functions[RESULT_TOOL]["parameters"]
        chat = self.body.get("response_format", {}).get("json_schema")
        return (chat or (self.body.get("text") or {}).get("format") or {}).get("schema")


def _text(content):
    return "\n".join(part.get("text", "") for part in content) if isinstance(content, list) else content or ""


def text(value):
    return Reply({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": value}]})


def output(**fields):
    """The result: a call of the result tool where there is one, and else a message."""
    return Reply(text(json.dumps(fields)).item, result=True)


def tool(name, /, **arguments):
    return Reply({"type": "function_call", "name": name, "arguments": json.dumps(arguments)})


def refusal(words):
    return Reply({"type": "message", "role": "assistant", "content": [{"type": "refusal", "refusal": words}]})


def javascript(code):
    """Codex gives its newer models one tool, which calls the others."""
    return Reply({"type": "custom_tool_call", "name": "exec", "input": code})


def codex_tool(name, arguments):
    return javascript(f"text(await tools.{name}({json.dumps(arguments)}))")


def shell(command, **more):
    return codex_tool("exec_command", {"cmd": command, **more})


def error(status, code="scripted", headers=None, **more):
    detail = {"message": f"scripted {status}", "type": code, "code": code, **more}
    return Reply(status=status, error=detail, headers=headers or {})


def failed(code, message="scripted failure"):
    """An error inside a stream that began with status 200."""
    return Reply(error={"code": code, "message": message})


def dropped():
    return Reply(drops=True)


def hang():
    return Reply()


def strict_violations(node, path="#"):
    if path == "#" and (node.get("type") != "object" or "anyOf" in node):
        yield "the root must be an object"
    yield from (f"{path}: {keyword} is not permitted" for keyword in node.keys() - _STRICT_KEYWORDS)
    properties = node.get("properties", {})
    rules = {
        "$ref cannot have keywords beside it": "$ref" in node and len(node) > 1,
        "it must have a type": not node.keys() & {"type", "$ref", "anyOf"},
        "that format is not known": node.get("format", "date") not in _STRICT_FORMATS,
        "an array needs items": node.get("type") == "array" and "items" not in node,
        "additionalProperties must be false": node.get("type") == "object"
        and node.get("additionalProperties") is not False,
        "every property must be required": set(node.get("required", ())) != set(properties),
    }
    yield from (f"{path}: {rule}" for rule, broken in rules.items() if broken)
    inner = [*properties.items(), *node.get("$defs", {}).items(), *enumerate(node.get("anyOf", ()))]
    for name, child in inner + ([("items", node["items"])] if "items" in node else []):
        yield from strict_violations(child, f"{path}/{name}")


def chat_violations(request):
    body = request.body
    if body.get("tools") and re.match(r"gpt-(5\.[4-9]|[6-9])", body["model"]):
        yield f"Function tools are not supported for {body['model']} in /v1/chat/completions. Use /v1/responses instead."
    known = {"role", "content", "tool_calls", "tool_call_id", "reasoning_content", "extra_content"}
    yield from (f"Unknown parameter: {name}" for message in request.items for name in message.keys() - known)
    calls = [call["id"] for message in request.items for call in message.get("tool_calls", ())]
    if sorted(calls) != sorted({message["tool_call_id"] for message in request.items if message["role"] == "tool"}):
        yield "Each tool_call_id must be answered by one tool message"


def responses_violations(request):
    body = request.body
    yield from (
        f"Unknown parameter: {name}" for name in body.keys() & {"messages", "response_format", "reasoning_effort"}
    )
    yield from openai_cache.refusals(body)
    if any("function" in tool for tool in body.get("tools", ())):
        yield "Missing required parameter: tools[0].name"
    if any(item.get("role") == "tool" or "tool_calls" in item for item in request.items):
        yield "Unknown parameter in input"
    calls, results = (
        {item["call_id"] for item in request.items if item.get("type") == kind}
        for kind in ("function_call", "function_call_output")
    )
    yield from (f"No tool output found for function call {call}" for call in calls - results)
    for item in request.items:
        if item.get("type") == "reasoning" and body.get("store") is False and not item.get("encrypted_content"):
            yield f"Item with id {item.get('id')} not found. Items are not persisted when `store` is set to false"


class OpenAIStandIn(StandIn):
    # Make it a compatible server, which has Chat Completions alone and takes tools there for any model.
    chat_only = False
    # Make it a gateway that has both APIs, and knows no field for the prompt cache.
    refuses_cache_fields = False
    refused_cache_fields = 0  # how many requests it has refused for that

    def __init__(self):
        super().__init__(_Handler, text("unscripted"))

    def codex_config(self, top="", tables=""):
        """A config.toml that names this as the user's own model provider. It needs STANDIN_PASS to be set."""
        return f"{top}\n{CODEX_CONFIG}{_OWN_PROVIDER.format(url=self.url)}{tables}"


class _Handler(Handler):
    def do_GET(self):
        self.protocol_version = "HTTP/1.1"  # only in that does 426 send Codex from WebSockets to HTTP at once
        self._json(426 if self.headers.get("upgrade") else 404, {})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        request = Request({name.lower(): value for name, value in self.headers.items()}, body, self.path)
        if self.server.chat_only and not request.chat:
            self._json(404, {"detail": "Not Found"})
            return
        schemas = [request.schema, *(f["parameters"] for f in request.functions.values() if f.get("strict"))]
        broken = [rule for schema in schemas if schema for rule in strict_violations(schema)]
        refused = [f"Invalid schema: {broken}"] if broken else []
        strict = self.server.chat_only or self.server.refuses_cache_fields
        if strict and (unknown := re.search(r'"(prompt_cache_\w+)":', json.dumps(body))):
            self.server.refused_cache_fields += 1
            refused.append(f"Unknown parameter: {unknown[1]}")
        if not self.server.chat_only:
            refused += (chat_violations if request.chat else responses_violations)(request)
        reply = error(400, message=refused[0]) if refused else self.server.reply_to(request)
        try:
            if reply.status != 200:
                self._json(reply.status, {"error": reply.error}, reply.headers)
                return
            self._head(200, {"content-type": "text/event-stream", **reply.headers})
            (self._chat if request.chat else self._responses)(request, reply)
        except ConnectionError:
            pass  # the client was interrupted or killed

    def _responses(self, request, reply):
        uid = uuid.uuid4().hex[:12]
        self._event("response.created", response={"id": f"resp_{uid}"})
        if reply.error:
            self._event("response.failed", response={"id": f"resp_{uid}", "status": "failed", "error": reply.error})
        if reply.error or reply.drops:
            return
        if reply.item is None:
            self.server.closed.wait()
            return
        item = reply.item
        if reply.result and RESULT_TOOL in request.functions:
            item = {"type": "function_call", "name": RESULT_TOOL, "arguments": _text(item["content"])}
        ids = {"id": f"msg_{uid}"} if item["type"] == "message" else {"call_id": f"call_{uid}"}
        items = [*reply.before, item | ids]
        for item in items:
            self._event("response.output_item.done", item=item)
        usage = {"input_tokens": INPUT, "input_tokens_details": {"cached_tokens": CACHED}, "output_tokens": OUTPUT}
        response = {"id": f"resp_{uid}", "output": items, "usage": reply.usage or usage | {"total_tokens": TOKENS}}
        if reply.cut_off:
            self._event(
                "response.incomplete", response=response | {"incomplete_details": {"reason": "max_output_tokens"}}
            )
        else:
            self._event("response.completed", response=response)

    def _chat(self, request, reply):
        def send(*deltas, **more):
            choices = [{"index": 0, "delta": delta} for delta in deltas]
            chunk = {"id": "c", "object": "chat.completion.chunk", "model": request.body["model"], "choices": choices}
            self.wfile.write(f"data: {json.dumps(chunk | more)}\n\n".encode())

        send({"role": "assistant"})
        if reply.error:
            send(error=reply.error)
        if reply.error or reply.drops:
            return
        if reply.item is None and not reply.deltas:
            self.server.closed.wait()
            return
        deltas = reply.deltas or list(_deltas(request, reply))
        for delta in deltas:
            send(delta)
        reason = "length" if reply.cut_off else "tool_calls" if "tool_calls" in deltas[-1] else "stop"
        send(choices=[{"index": 0, "delta": {}, "finish_reason": reason}])
        if request.body.get("stream_options", {}).get("include_usage"):
            details = {"prompt_tokens_details": {"cached_tokens": CACHED}, "total_tokens": TOKENS}
            send(usage={"prompt_tokens": INPUT, "completion_tokens": OUTPUT, **details})
        self.wfile.write(b"data: [DONE]\n\n")


def _deltas(request, reply):
    item = reply.item
    if refused := item.get("content", [{}])[0].get("refusal"):
        yield {"refusal": refused}
        return
    name = RESULT_TOOL if reply.result and RESULT_TOOL in request.functions else item.get("name")
    said = item.get("arguments") or _text(item["content"])
    if name:
        call = {"index": 0, "id": f"call_{uuid.uuid4().hex[:12]}", "type": "function", "function": {"name": name}}
        yield {"tool_calls": [call]}
    for part in (said[:3], said[3:]):
        yield {"tool_calls": [{"index": 0, "function": {"arguments": part}}]} if name else {"content": part}
