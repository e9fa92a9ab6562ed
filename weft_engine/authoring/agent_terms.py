"""Validates an agent call's options, and merges them with the defaults of the enclosing scopes."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import groupby
from pathlib import PurePath
from typing import Any

from weft_engine.authoring.options import choice, patch_ids, patches_in
from weft_engine.config.mcp_servers import WEFT, refusal_of_weft
from weft_engine.errors import UsageError, require_count, require_strings, require_text
from weft_engine.files.reading import require_globs
from weft_engine.providers.requirements import require_capabilities
from weft_engine.providers.routing import Defaults, Router
from weft_engine.steps.agents.step import Placement, RetryPolicy
from weft_engine.util.durations import seconds
from weft_engine.util.globs import require_scope
from weft_engine.util.json_data import JsonObject, plain
from weft_engine.util.schemas import schema_of
from weft_engine.values.patches import Patch, Write
from weft_engine.values.results import Effort

Levels = Sequence[Mapping[str, Any]]

_ROUTING = ("provider", "model", "effort")


class AgentTerms:
    """The resolved options of an agent call: its provider, model, limits, retries and worktree.

    `levels` holds the options of each scope, from the outermost to the call itself, and later ones win. Consecutive
    calls with the same options, as in a loop or a fan-out, share one instance.
    """

    def __init__(self, router: Router, levels: Levels, placement: Placement | None) -> None:
        chosen = {name: value for level in levels for name, value in level.items() if value is not None}
        named = {name: require_text(name, chosen[name]) for name in _ROUTING if name in chosen}
        if "effort" in named:
            choice("effort", named["effort"], Effort)
        self.placement = placement
        self.worker: str | None = chosen.get("worker")
        # What each level says of the provider, model and effort. A step that follows this one inherits it.
        said = ({name: level[name] for name in _ROUTING if level.get(name)} for level in levels)
        self.routing = [level for level, _ in groupby(filter(None, said))]
        self.route = router.route(tuple(Defaults(**level) for level in self.routing))
        if "provider_requirements" in chosen:
            require_capabilities(self.route.name, self.route.provider, chosen["provider_requirements"])
            if fallback := self.route.fallback:
                try:
                    require_capabilities(fallback.name, fallback.provider, chosen["provider_requirements"])
                except UsageError:
                    self.route = replace(self.route, fallback=None)
        self.max_turns = require_count("max_turns", chosen.get("max_turns", 50), 1)
        self.retry_policy = RetryPolicy(
            seconds(chosen["timeout"], "timeout") if "timeout" in chosen else None,
            require_count("retry", chosen.get("retry", 0), 0),
            require_count("repair", chosen.get("repair", 2), 0),
            choice("on_max_turns", chosen.get("on_max_turns", "finalize"), ("finalize", "fail")) == "finalize",
        )
        self.reads = tuple(require_strings("reads", chosen["reads"])) if "reads" in chosen else None
        require_globs(self.reads or ())
        # The options that are part of the step's identity.
        self.content: JsonObject = named | (asdict(placement) if placement else {})
        if placement and not placement.base:
            del self.content["base"]
        self.tools = tuple(sorted(set(_names("tools", chosen))))
        if WEFT in map(str.lower, self.tools):
            raise refusal_of_weft(WEFT)
        self.attach = tuple(dict.fromkeys(map(posixpath.normpath, _names("attach", chosen))))
        folder = posixpath.normpath(require_text("cwd", _spelled(chosen.get("cwd", "."))))
        self.folder = "" if folder == "." else folder
        extras = {"tools": self.tools, "attach": self.attach, "cwd": self.folder}
        self.content |= {name: value for name, value in extras.items() if value}
        # Defaults for a call that does not set its own.
        self.label, self.provider_options = chosen.get("label"), chosen.get("provider_options")


def _spelled(path: object) -> Any:
    return str(path) if isinstance(path, PurePath) else path


def _names(option: str, chosen: Mapping[str, Any]) -> list[str]:
    if not isinstance(given := chosen.get(option, ()), list | tuple):
        raise UsageError(f"{option} must be a list, not {given!r:.80}.", f"Write {option}=[...].")
    return [require_text(f"Each of {option}", _spelled(item)) for item in given]


def placement_of(levels: Levels, followed: Patch | None = None) -> Placement | None:
    """Work out from `write`, `on`, `base` and `isolation` what worktree the agent needs. `None` is the user's tree.

    `followed` is the patch of the step that it follows, on which a writer runs too.
    """
    chosen = {name: value for level in levels for name, value in level.items()}
    on, write = patch_ids(chosen.get("on")), chosen.get("write")
    base = tuple(patch.id for patch in patches_in(chosen.get("base"), "base"))
    isolated = choice("isolation", chosen.get("isolation", "none"), ("worktree", "none")) == "worktree"
    if write is None:
        return Placement(on, base=base) if on or base or isolated else None
    if followed and followed.id not in on:
        on = (followed.id, *on)
    if isinstance(write, dict):
        write = schema_of(Write).parse(plain(write, "write"), "write", exact=True)
    elif not isinstance(write, Write):
        write = Write(write)
    scope = require_scope("write", write.paths) + (require_scope("also", write.also) if write.also else [])
    return Placement(on, tuple(scope), choice("mode", write.mode, ("warn", "strict")) == "strict", base=base)
