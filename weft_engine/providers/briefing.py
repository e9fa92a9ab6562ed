"""The instructions about its situation that every agent gets, whatever its vendor."""

from __future__ import annotations

from weft_engine.config.deny_rules import DenyRules
from weft_engine.providers.protocol import AgentRequest

# Environment variables for sandboxed commands. uv can reach neither its cache nor an index there, so it must use what
# is installed.
SANDBOX_VARIABLES = {"UV_NO_CACHE": "1", "UV_NO_SYNC": "1"}
WEB_FEES = "The vendor's fees for web searches are not in the cost."
_WRITING = (
    "You work in a disposable copy of the project, and what you change there becomes a patch. "
    "{} Do not commit, and leave no scratch files."
)
_SCOPE_FOLLOWS = "Change only files that match the patterns in the last line of your task."


def situation(request: AgentRequest, *, with_scope: bool = True) -> str:
    """Return the system prompt text that says that nobody can answer questions, and what the agent may change.

    Without the scope, the text is the same for all writers, and `scope` must follow the prompt.
    """
    may = rights(request) if with_scope or request.write is None else _WRITING.format(_SCOPE_FOLLOWS)
    text = f"You are one step of an automated workflow, and nobody can answer questions. {may}"
    if request.folder:
        text += f" You start in the project's folder {request.folder}. Patterns count from the project's root."
    return text


def rights(request: AgentRequest) -> str:
    """Return the sentences that say what the agent may change."""
    if request.write is None:
        return "You can read the project but not change it."
    return _WRITING.format(scope(request))


def scope(request: AgentRequest) -> str:
    """Return the sentence that names the files that a writer may change, or "" for a reader."""
    return "" if request.write is None else f"Change only files that match: {', '.join(request.write)}."


def with_scope(message: str, request: AgentRequest) -> str:
    """Return `message` with a writer's scope as its last line."""
    return "\n\n".join(filter(None, [message, scope(request)]))


def prohibitions(denied: DenyRules) -> str:
    """Return the deny rules in words, or "". For an agent with no sandbox, nothing else enforces them on reads."""
    rules = ", ".join(dict.fromkeys(rule.written + (rule.folder and f" in {rule.folder}") for rule in denied.rules))
    return rules and (
        f"The user's settings deny these: {rules}. Do not get at such files in any other way, git included. "
        "If a diff fails on one, name the paths that you want a diff of."
    )
