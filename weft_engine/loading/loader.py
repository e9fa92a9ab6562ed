"""Executes a bundle's modules behind the fence, to obtain its workflow."""

from __future__ import annotations

import ast
import builtins
import linecache
import sys
import warnings
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import count
from types import ModuleType
from typing import Any

from weft_engine.authoring.definitions import Workflow
from weft_engine.authoring.views import PAGES
from weft_engine.errors import UsageError
from weft_engine.loading import fence, source_checks
from weft_engine.loading.bundle import (
    CACHED_MODULES,
    Bundle,
    file_name,
    main_of,
    parse_afresh,
    resolve_relative,
    syntax_mistake,
)
from weft_engine.loading.rules import advice_on_module
from weft_engine.replay.failures import describe

_numbers = count(1)


class Package:
    """One loaded copy of a bundle, with its own module globals. Close it when its run is over."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self._name = f"weft_workflow_{next(_numbers)}"
        self._modules: dict[str, ModuleType] = {}
        self._builtins = fence.fenced_builtins(self._import)

    def workflow(self) -> Workflow[..., Any]:
        """Check and execute the source, and return its main workflow. Any failure is raised as `UsageError`."""
        entry = self._bundle.entry
        source_checks.check(self._bundle)
        try:
            module = self._load(entry)
        except (Exception, SystemExit) as error:
            found = describe(error)
            found["message"] = found["message"].replace(f"/{self._name}/", "").replace(f"{self._name}.", "")
            place = "" if found["message"].startswith(f"{found['where']}:") else f"{found['where'] or entry}: "
            raise UsageError(place + found["message"], getattr(error, "hint", None)) from None
        own = {
            value.name: value
            for value in vars(module).values()
            if isinstance(value, Workflow) and value.function.__module__ == module.__name__
        }
        if not own:
            raise UsageError(
                f"{file_name(entry)} has no @workflow function.",
                "Add `from weft_engine import Ctx, workflow`, and put @workflow on `async def name(ctx: Ctx)`.",
            )
        return main_of(own, entry)

    def close(self) -> None:
        """Remove the package's modules from `sys.modules` and from the line cache."""
        for module in self._modules.values():
            sys.modules.pop(module.__name__, None)
            linecache.cache.pop(vars(module).get("__file__", ""), None)

    def _load(self, name: str) -> ModuleType:
        if name in self._modules:
            return self._modules[name]
        files = self._bundle.files
        source = name if name in files else f"{name}.__init__"
        if name and source not in files and not any(other.startswith(f"{name}.") for other in files):
            raise ModuleNotFoundError(f"There is no helper {file_name(name)} beside the workflow.")
        # pydantic and dataclasses look a class's module up by name.
        module = self._modules[name] = ModuleType(f"{self._name}.{name}".rstrip("."))
        sys.modules[module.__name__] = module
        if source in files:
            path = module.__file__ = f"/{self._name}/{file_name(source)}"
            vars(module).update(__builtins__=self._builtins, __weft_source__=source)
            vars(module)[PAGES] = self._bundle.pages.get(source, {})
            linecache.cache[path] = (len(files[source]), None, files[source].splitlines(keepends=True), path)
            tree = _guarded_tree(files[source], file_name(source))
            try:
                with warnings.catch_warnings(action="ignore"):
                    code = compile(tree, path, "exec", dont_inherit=True)
            except SyntaxError as error:
                raise syntax_mistake(error, file_name(source)) from None
            exec(code, vars(module))
        return module

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        if level:
            parts = resolve_relative((globals or {})["__weft_source__"], name, level) or []
            module = [self._load(".".join(parts[:depth])) for depth in range(len(parts) + 1)][-1]
            for item in fromlist or ():
                if item != "*" and not hasattr(module, item) and self._has(".".join([*parts, item])):
                    setattr(module, item, self._load(".".join([*parts, item])))
            return module
        if globals is not None and fromlist == []:
            # C code imports through the running frame's builtins, as `strftime` does with `time`.
            return builtins.__import__(name)
        if advice := advice_on_module(name):
            fence.refuse(name, advice)
        return fence.view(builtins.__import__(name, fromlist=fromlist or ()))

    def _has(self, name: str) -> bool:
        return name in self._bundle.files or f"{name}.__init__" in self._bundle.files


@lru_cache(CACHED_MODULES)
def _guarded_tree(text: str, name: str) -> ast.Module:
    return fence.guard_attributes(parse_afresh(text, name))
