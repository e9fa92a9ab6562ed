"""A model of OpenAI's prompt cache on the Responses API, built from its published rules.

Requests share entries only if they have the same model, `prompt_cache_key`, tools, format and effort. An entry has at
least 1,024 tokens, and is there once the reply to its request has begun.

From GPT-5.6 on, a request writes an entry at its last user message or tool result and at its last three breakpoints,
for 1.25 times the price of input. It reads the longest entry that ends at one of its breakpoints, at one of its last 21
such messages, or with the developer messages that it begins with. By the guide, nothing is written at that last place
without a breakpoint. Users' published measurements show that it is, and `writes_instructions` follows them.

Earlier models write for free, and read the longest known prefix in steps of 128 tokens. There, each 15 requests that a
key has had in the last minute send the next to another machine, with a cache of its own.

The model counts four characters as a token, and its entries do not expire.
"""

import hashlib
import json
import re
import threading
import time
from collections import Counter, defaultdict

SHORTEST_ENTRY, STEP, LOOKBACK, REQUESTS_A_MINUTE = 1024, 128, 20, 15
BREAKPOINT = "prompt_cache_breakpoint"
# As multiples of the price of an uncached input token.
RATES = {"input": 1, "write": 1.25, "read": 0.1, "output": 5}


def has_breakpoints(model):
    return bool(re.match(r"gpt-(5\.[6-9]|[6-9])", model))


def parts_of(item):
    """Return an input item's content as a list of parts. Ids are not shown to the model."""
    content = item.get("content")
    if isinstance(content, str):
        return [{"type": "input_text", "text": content}]
    return content or [{key: value for key, value in item.items() if key != "id"}]


def refusals(body):
    """Yield each reason for which the API would refuse this request's cache fields."""
    marked = [part for item in body["input"] for part in parts_of(item) if BREAKPOINT in part]
    if len(body.get("prompt_cache_key") or "") > 64:
        yield "Invalid 'prompt_cache_key': string too long. Expected a string with maximum length 64."
    if (marked or "prompt_cache_options" in body) and not has_breakpoints(body["model"]):
        yield f"{BREAKPOINT if marked else 'prompt_cache_options'} is not supported on this model"
    for part in marked:
        if not part.get("type", "").startswith("input_") or part[BREAKPOINT].get("mode") != "explicit":
            yield f"Invalid {BREAKPOINT} on {part.get('type')}"


def price(tokens):
    """Return the price of `tokens`, in uncached input tokens."""
    return sum(RATES[kind] * count for kind, count in tokens.items())


class OpenAICache:
    """One account's cache. `spent` counts the tokens of all its requests, by the kinds in `RATES`."""

    def __init__(self, writes_instructions=True):
        self.spent = Counter()
        self._writes_instructions = writes_instructions
        self._stored_at = {}
        self._asked_at = defaultdict(list)
        self._lock = threading.Lock()

    def usage(self, body, latency=0, output=100):
        """Charge a request whose reply begins in `latency` seconds, and return its usage as the API reports it."""
        text, breakpoints, endings, instructions = _render(body)
        now, group, size = time.monotonic(), (body["model"], body.get("prompt_cache_key")), len(text) // 4
        with self._lock:
            if has_breakpoints(body["model"]):
                machine = 0
                tried = [*breakpoints, *endings[-LOOKBACK - 1 :], instructions]
                written = [*breakpoints[-3:], *endings[-1:], instructions * self._writes_instructions]
            else:
                machine = sum(at > now - 60 for at in self._asked_at[group]) // REQUESTS_A_MINUTE
                self._asked_at[group].append(now)
                tried = written = range(0, len(text), STEP * 4)
            keys = {
                end: (group, machine, hashlib.sha256(text[:end].encode()).digest())
                for end in tried
                if end // 4 >= SHORTEST_ENTRY
            }
            read = max((end for end, key in keys.items() if self._stored_at.get(key, now + 1) <= now), default=0) // 4
            stored = [end for end in written if end in keys]
            for end in stored:
                self._stored_at.setdefault(keys[end], now + latency)
            write = max(0, max(stored, default=0) // 4 - read) * has_breakpoints(body["model"])
            self.spent.update(input=size - read - write, read=read, write=write, output=output)
        details = {"cached_tokens": read, "cache_write_tokens": write}
        counts = {"input_tokens": size, "output_tokens": output, "total_tokens": size + output}
        return counts | {"input_tokens_details": details}


def _render(body):
    """Return a request as one text, and where its breakpoints, its messages and its first instructions end."""
    text = json.dumps([body.get(name) for name in ("tools", "text", "reasoning", "instructions")])
    breakpoints, endings, instructions = [], [], len(text)
    for item in body["input"]:
        begins = instructions == len(text) and item.get("role") in ("system", "developer")
        text += f"<{item.get('role', '')}>"
        for part in parts_of(item):
            text += part.get("text") or json.dumps(part)
            if BREAKPOINT in part:
                breakpoints.append(len(text))
        if begins:
            instructions = len(text)
        elif item.get("role") == "user" or item.get("type", "").endswith("_output"):
            endings.append(len(text))
    return text, breakpoints, endings, instructions
