"""A scripted stand-in for the Gemini API. It takes the replies of `openai_api`, so that one script serves both."""

import json
from dataclasses import dataclass

from tests.support.openai_api import CACHED, INPUT, OUTPUT, TOKENS, error, text
from tests.support.standin import Handler, StandIn

THOUGHTS = 30
_STATUSES = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE"}


@dataclass
class Request:
    headers: dict
    body: dict
    path: str

    @property
    def parts(self):
        return [part for content in self.body["contents"] for part in content["parts"]]

    @property
    def text(self):
        return "\n".join(part["text"] for part in self.parts if "text" in part)

    @property
    def tool_results(self):
        results = (part["functionResponse"]["response"] for part in self.parts if "functionResponse" in part)
        return [result.get("output") or json.dumps(result) for result in results]

    @property
    def functions(self):
        return {
            each["name"]: each for tool in self.body.get("tools", ()) for each in tool.get("functionDeclarations", ())
        }


def violations(request):
    calls = 0
    for content in request.body["contents"]:
        results = sum("functionResponse" in part for part in content["parts"])
        if results and results != calls:
            yield "Please ensure that the number of function response parts is equal to the number of function call parts of the function call turn."
        calls = sum("functionCall" in part for part in content["parts"])


class GeminiStandIn(StandIn):
    def __init__(self):
        super().__init__(_Handler, text("unscripted"))


class _Handler(Handler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if ":countTokens" in self.path:
            self._json(200, {"totalTokens": INPUT})
            return
        request = Request({name.lower(): value for name, value in self.headers.items()}, body, self.path)
        refused = next(violations(request), None)
        reply = error(400, message=refused) if refused else self.server.reply_to(request)
        try:
            if reply.status != 200:
                problem = {"code": reply.status, "message": reply.error["message"], "status": _STATUSES[reply.status]}
                self._json(reply.status, {"error": problem}, reply.headers)
                return
            self._head(200, {"content-type": "text/event-stream"})
            if reply.item is None:
                self.server.closed.wait()
                return
            self.wfile.write(f"data: {json.dumps(_response(reply.item))}\n\n".encode())
        except ConnectionError:
            pass  # the client was interrupted or killed


def _response(item):
    if item["type"] == "function_call":
        part = {"functionCall": {"name": item["name"], "args": json.loads(item["arguments"])}}
    else:
        part = {"text": item["content"][0]["text"]}
    usage = {"promptTokenCount": INPUT, "cachedContentTokenCount": CACHED, "totalTokenCount": TOKENS}
    usage |= {"candidatesTokenCount": OUTPUT - THOUGHTS, "thoughtsTokenCount": THOUGHTS}
    candidate = {"index": 0, "content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    return {"candidates": [candidate], "usageMetadata": usage}
