"""A scripted ACP agent on the official package. No model is behind it.

Its argument is a folder, in which it keeps its sessions. `script.json` there has what it `declares`, and `prompts`: for
each prompt a list of moves, the last of which repeats. It appends what happens to `log.jsonl`, and goes on in the script
from there after a restart. As the real ones do, it replays a session that it loads, refuses one that it does not have,
keeps running totals through a load or a fork, and ends a cancelled prompt with `cancelled`.
"""

import asyncio
import gc
import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

import pydantic

# Each test starts this program, which needs few of the package's hundreds of models and makes little garbage.
gc.disable()
pydantic.BaseModel.model_config["defer_build"] = True

import acp  # noqa: E402
from acp import schema  # noqa: E402

FOLDER = Path(sys.argv[1])
SCRIPT = json.loads((FOLDER / "script.json").read_text())
LOG = FOLDER / "log.jsonl"
OPTIONS = [
    schema.PermissionOption(option_id=kind, name=kind, kind=kind)
    for kind in ("allow_always", "allow_once", "reject_once")
]


def log(**entry):
    with LOG.open("a") as file:
        file.write(json.dumps(entry) + "\n")


class Agent:
    def on_connect(self, client):
        self.client, self.model = client, "small"

    async def initialize(self, protocol_version, **_):
        log(started=True)
        return {"protocolVersion": protocol_version, "agentCapabilities": SCRIPT["declares"]}

    def options(self):
        choices = [{"value": name, "name": name} for name in ("small", "large")]
        model = {"id": "m", "name": "Model", "category": "model", "type": "select", "options": choices}
        return {"configOptions": [model | {"currentValue": self.model}]}

    def spent(self, session_id):
        if not (FOLDER / session_id).exists():
            raise acp.RequestError.session_not_found(session_id)
        return float((FOLDER / session_id).read_text())

    async def new_session(self, cwd, mcp_servers, spent=0.0, **_):
        self.servers = mcp_servers
        (FOLDER / (session_id := uuid.uuid4().hex)).write_text(str(spent))
        return {"sessionId": session_id, **self.options()}

    async def load_session(self, cwd, session_id, **_):
        self.spent(session_id)
        log(loaded=session_id)
        self.session = session_id
        await self._say('{"value": "replayed"}')
        return self.options()

    async def fork_session(self, session_id, cwd, mcp_servers=None, **_):
        log(forked=session_id)
        return await self.new_session(cwd, mcp_servers, self.spent(session_id))

    async def set_config_option(self, config_id, session_id, value, **_):
        self.model = value
        return self.options()

    async def cancel(self, session_id, **_):
        log(cancelled=session_id)
        self.cancelled.set()

    async def prompt(self, session_id, prompt, **_):
        self.session, self.cancelled = session_id, asyncio.Event()
        number = sum('"prompt"' in line[:10] for line in LOG.read_text().splitlines())
        log(prompt=prompt[0].text, blocks=[block.type for block in prompt], model=self.model)
        for name, *arguments in SCRIPT["prompts"][min(number, len(SCRIPT["prompts"]) - 1)]:
            if reply := await getattr(self, f"_{name}")(*arguments):
                return reply
            if self.cancelled.is_set():
                return {"stopReason": "cancelled"}
        return {"stopReason": "end_turn"}

    async def _send(self, **update):
        note = schema.SessionNotification.model_validate({"sessionId": self.session, "update": update})
        await self.client.session_update(self.session, note.update)

    async def _say(self, text):
        await self._send(sessionUpdate="agent_message_chunk", content={"type": "text", "text": text})

    async def _ask(self, kind, path=None):
        call = {
            "toolCallId": uuid.uuid4().hex,
            "title": kind,
            "kind": kind,
            "locations": [{"path": path}] if path else [],
        }
        answer = await self.client.request_permission(
            session_id=self.session, tool_call=schema.ToolCallUpdate.model_validate(call), options=OPTIONS
        )
        log(asked=[kind, path], answer=getattr(answer.outcome, "option_id", "cancelled"))
        await self._send(sessionUpdate="tool_call_update", toolCallId=call["toolCallId"], status="completed")

    async def _unasked(self, command):
        done = subprocess.run(["/bin/sh", "-c", command], capture_output=True, text=True)
        log(ran=command, code=done.returncode, said=done.stdout)

    async def _loop(self, obedient):
        while not (obedient and self.cancelled.is_set()):
            await self._send(sessionUpdate="tool_call", toolCallId=uuid.uuid4().hex, title="Look", status="completed")
            await asyncio.sleep(0.02)

    async def _hang(self):
        await self.cancelled.wait()

    async def _cost(self, dollars):
        (FOLDER / self.session).write_text(str(total := self.spent(self.session) + dollars))
        await self._send(sessionUpdate="usage_update", used=1, size=9, cost={"amount": total, "currency": "USD"})

    async def _reply(self, reply):
        return reply

    async def _fail(self, code, message):
        raise acp.RequestError(code, message)

    async def _exit(self):
        print("Out of memory", file=sys.stderr, flush=True)
        os._exit(3)


if __name__ == "__main__":
    asyncio.run(acp.run_agent(Agent(), use_unstable_protocol=True))
    gc.freeze()
