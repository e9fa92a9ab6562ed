"""A small MCP server on stdio, which needs no SDK and so starts at once.

`file_ticket` appends to the file in TICKETS. With the argument "read-only", it offers `look_up` alone.
"""

import json
import os
import sys
from pathlib import Path

TITLE = {"type": "object", "properties": {"title": {"type": "string"}}, "required": ["title"]}
TOOLS = [
    {"name": "look_up", "description": "Find a ticket.", "inputSchema": TITLE, "annotations": {"readOnlyHint": True}},
    {"name": "file_ticket", "description": "File a ticket.", "inputSchema": TITLE},
]


def result_of(method, params):
    if method == "initialize":
        info = {"name": os.environ.get("NAME", "tracker"), "version": "1"}
        return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": info}
    if method == "tools/list":
        return {"tools": TOOLS[:1] if "read-only" in sys.argv else TOOLS}
    if method == "tools/call":
        if params["name"] == "file_ticket":
            with Path(os.environ["TICKETS"]).open("a") as tickets:
                tickets.write(f"{params['arguments']['title']}\n")
        return {"content": [{"type": "text", "text": f"Ticket 7, from {Path.cwd()}."}]}
    return None


if __name__ == "__main__":
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            result = result_of(message["method"], message.get("params"))
            reply = {"result": result} if result else {"error": {"code": -32601, "message": "Method not found"}}
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
