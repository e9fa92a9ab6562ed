"""A model of Anthropic's prompt cache, built from its published rules.

A request is a sequence of blocks: tools, then the system prompt, then the messages. A block with `cache_control` is a
breakpoint, and stores everything up to itself. A later request reads the longest stored prefix that ends at one of its
own breakpoints or in the 20 blocks before one. An entry is there once the reply to its request has begun.

The model counts four characters as a token, and its entries do not expire.
"""

import hashlib
import json
import threading
import time
from collections import Counter

MOST_BREAKPOINTS = 4
LOOKBACK = 20
SHORTEST_ENTRY = 1024
# As multiples of the price of an uncached input token.
RATES = {"input": 1, "5m": 1.25, "1h": 2, "read": 0.1, "output": 5}


def blocks_of(body):
    """Return a request's blocks in the order in which they are cached."""

    def listed(content):
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    tools = [tool for tool in body.get("tools", ()) if not tool.get("defer_loading")]
    system = [b for b in listed(body.get("system") or []) if not b["text"].startswith("x-anthropic-billing-header")]
    said = [{"role": message["role"]} | b for message in body["messages"] for b in listed(message["content"])]
    return [*tools, *system, *said]


def lifetimes(body):
    """Return the lifetime of each of a request's breakpoints, in order."""
    return [block["cache_control"].get("ttl", "5m") for block in blocks_of(body) if block.get("cache_control")]


def refusal(body):
    """Return why the API would refuse this request's breakpoints, or None."""
    found = lifetimes(body)
    if len(found) > MOST_BREAKPOINTS:
        return f"A maximum of {MOST_BREAKPOINTS} blocks with cache_control may be provided. Found {len(found)}."
    if "5m" in found and "1h" in found[found.index("5m") :]:
        return "A ttl='1h' cache_control block must not come after a ttl='5m' cache_control block."
    return None


def price(tokens):
    """Return the price of `tokens`, in uncached input tokens."""
    return sum(RATES[kind] * count for kind, count in tokens.items())


class PromptCache:
    """One account's cache. `spent` counts the tokens of all its requests, by the kinds in `RATES`."""

    def __init__(self):
        self.spent = Counter()
        self._stored_at = {}
        self._lock = threading.Lock()

    def usage(self, body, latency=0, output=100):
        """Charge a request whose reply begins in `latency` seconds, and return its usage as the API reports it."""
        digest, size, prefixes, breakpoints = hashlib.sha256(body["model"].encode()), 0, [], {}
        for index, block in enumerate(blocks_of(body)):
            content = json.dumps({key: value for key, value in block.items() if key != "cache_control"})
            digest.update(content.encode())
            size += len(content) // 4
            prefixes.append((digest.digest(), size))
            if block.get("cache_control") and size >= SHORTEST_ENTRY:
                breakpoints[index] = block["cache_control"].get("ttl", "5m")
        tokens, now = Counter(output=output), time.monotonic()
        with self._lock:
            tried = [prefix for index in breakpoints for prefix in prefixes[max(0, index - LOOKBACK) : index + 1]]
            found = [length for key, length in tried if key in self._stored_at and self._stored_at[key] <= now]
            tokens["read"] = covered = max(found, default=0)
            for index, lifetime in breakpoints.items():
                key, length = prefixes[index]
                self._stored_at.setdefault(key, now + latency)
                tokens[lifetime] += max(0, length - covered)
                covered = max(covered, length)
            tokens["input"] = size - covered
            self.spent.update(tokens)
        return {
            "input_tokens": tokens["input"],
            "output_tokens": output,
            "cache_read_input_tokens": tokens["read"],
            "cache_creation_input_tokens": tokens["5m"] + tokens["1h"],
            "cache_creation": {"ephemeral_5m_input_tokens": tokens["5m"], "ephemeral_1h_input_tokens": tokens["1h"]},
        }
