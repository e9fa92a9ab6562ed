"""`weft.types`: the guide, and each area's signatures as the code itself has them."""

from __future__ import annotations

import dataclasses
import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, get_overloads

from typing_extensions import is_typeddict

import weft_engine.patterns as patterns
from weft_engine.authoring import decorators, options
from weft_engine.authoring.agents import AgentCalls
from weft_engine.authoring.ctx import Ctx, SequenceItem
from weft_engine.authoring.files_and_env import EnvCalls, FileCalls
from weft_engine.authoring.git import GitReads
from weft_engine.authoring.git_writes import BranchCalls, GitCalls, StashCalls
from weft_engine.authoring.github import GitHubCalls
from weft_engine.authoring.humans import HumanCalls, ReviewCalls
from weft_engine.authoring.pipeline import Pipeline
from weft_engine.authoring.tasks import TaskCalls
from weft_engine.authoring.views import UiCalls, View
from weft_engine.errors import StepError, reject_unknown
from weft_engine.loading.rules import ALLOWED_MODULES
from weft_engine.providers.requirements import ProviderRequirements
from weft_engine.tasks import records
from weft_engine.tasks.contract import Tasks
from weft_engine.values import budgets, git, github, patches, results, reviews

# What a workflow spells out. The other types are results, which it only reads.
_NAMED_BY_AUTHORS = (
    *("workflow", "recipe", "agent", "check", "check_suite", "StepError", "Tasks", "View", "Write"),
    *("AgentResult", "Artifact", "CheckOutcome", "Comment", "Default", "File", "Trust", "Waiver"),
)
# The topics that end with the page of their name.
_WITH_PAGE = ("composition", "git", "patches")
# The topics that are only the page of their name.
_PAGES = ("runs", "mock")
# The helpers of `patterns` that are listed under the topics `checks` and `structure`.
_FOR_CHECKS = ("compare", "cause_of", "new_failure")
_FOR_SUMMARIES = ("plain", "fenced")
# The modules of `patterns` whose names are listed under the topic `stacks`.
_STACKS = ("weft_engine.patterns.stacks", "weft_engine.patterns.delivery")
_OPENINGS = {
    "tasks": (
        'Every call here needs the workflow to be declared as `@workflow(id="todos", tasks=Tasks())`. Tasks outlive\n'
        "a run, and `id` is the lasting name under which they are kept: runs with the same id share them, whatever\n"
        "the file or function is called."
    )
}


def _calls(prefix: str, owner: type, *names: str) -> dict[str, Any]:
    own = [name for name, value in vars(owner).items() if inspect.isfunction(value)]
    chosen = names or [name for name in own if name == "__call__" or not name.startswith("_")]
    return {f"{prefix}.{name}".removesuffix(".__call__"): getattr(owner, name) for name in chosen}


def _exported(kind: Callable[[object], bool], *, stacks: bool) -> dict[str, Any]:
    """The functions or classes of `patterns`: those for stacks, or the others."""
    return {name: it for name, it in vars(patterns).items() if kind(it) and (it.__module__ in _STACKS) == stacks}


def _patterns(*names: str) -> dict[str, Any]:
    """The named functions of `patterns` or, with none, all that no other topic has."""
    functions = _exported(inspect.isfunction, stacks=False)
    chosen = names or [name for name in functions if name not in (*_FOR_CHECKS, *_FOR_SUMMARIES)]
    return {f"patterns.{name}": getattr(patterns, name) for name in chosen}


def _topics() -> dict[str, tuple[dict[str, Any], list[type]]]:
    r, reusable = results, {"@recipe": decorators.recipe, "@agent": decorators.agent}
    return {
        "agents": (_calls("ctx.agent", AgentCalls), [r.AgentResult, budgets.Usage, ProviderRequirements, StepError]),
        "flow": (
            _calls("ctx", Ctx, "parallel", "all", "successes", "pipeline", "sequence", "wave")
            | _calls("pipeline", Pipeline, "step", "filter", "map", "run"),
            [r.Ok, r.Failed, SequenceItem, r.Wave, r.WaveItem],
        ),
        "composition": (
            {"@workflow": decorators.workflow}
            | reusable
            | _calls("ctx", Ctx, "workflow", "recipe", "scope", "output_of"),
            [options.AgentDefaults, options.ParallelOptions, ProviderRequirements],
        ),
        "humans": (
            _calls("ctx", Ctx, "gate") | _calls("ctx.human", HumanCalls) | _calls("ctx.human.review", ReviewCalls),
            [r.Decision, reviews.Default, reviews.Artifact, reviews.File, reviews.Review, reviews.Subject],
        ),
        "views": (_calls("ctx.ui", UiCalls), [View]),
        "commands": (
            _calls("ctx", Ctx, "exec", "bash", "fetch", "secret") | _calls("ctx.env", EnvCalls),
            [r.CommandResult, r.Response],
        ),
        "files": (_calls("ctx.fs", FileCalls), [r.FileContent, r.Paths, r.FileStat]),
        "git": (_calls("ctx.git", GitReads), [v for v in vars(git).values() if isinstance(v, type)]),
        "git-writes": (
            _calls("ctx.git", GitCalls) | _calls("ctx.git.branch", BranchCalls) | _calls("ctx.git.stash", StashCalls),
            [],
        ),
        "github": (_calls("ctx.github", GitHubCalls), [github.PullRequest, github.Comment, github.Posted]),
        "patches": (
            _calls("ctx.agent", AgentCalls, "detailed") | _calls("ctx", Ctx, "integrate", "discard"),
            [patches.Write, patches.Patch, patches.Ledger],
        ),
        "checks": (
            {"@check": decorators.check, "@check_suite": decorators.check_suite}
            | _calls("ctx", Ctx, "check", "baseline")
            | _patterns(*_FOR_CHECKS),
            [patches.CheckResult, patches.SuiteResult, patches.CheckOutcome, patches.Trust, patches.Waiver],
        ),
        "patterns": (
            _patterns(),
            [*_exported(inspect.isclass, stacks=False).values()],
        ),
        "stacks": (
            _patterns(*_exported(inspect.isfunction, stacks=True)),
            [*_exported(inspect.isclass, stacks=True).values()],
        ),
        "tasks": (
            _calls("ctx.tasks", TaskCalls),
            [
                Tasks,
                options.TaskContext,
                *(v for v in vars(records).values() if dataclasses.is_dataclass(v) and isinstance(v, type)),
            ],
        ),
        "waits": (_calls("ctx", Ctx, "sleep", "signal", "now", "random", "uuid"), []),
        "structure": (
            _calls("ctx", Ctx, "phase", "log", "note", "summary", "budget", "run", "input")
            | _patterns(*_FOR_SUMMARIES),
            [budgets.BudgetView, budgets.Budget, r.RunInfo],
        ),
    }


def topics() -> list[str]:
    """The topics that `explain` takes."""
    return [*_topics(), *_PAGES, "rules"]


def explain(topic: str | None) -> str:
    """The text of one topic or, with none, the guide."""
    if not topic:
        return f"{_page('guide')}\nFor more, call weft.types with a topic: {', '.join(topics())}.\n"
    reject_unknown("topic", [topic := topic.strip().lower()], topics())
    if topic in _PAGES:
        return _page(topic).rstrip()
    if topic == "rules":
        listed = ", ".join(sorted(name for name in ALLOWED_MODULES if not name.startswith("_")))
        return textwrap.fill(
            f"A workflow may import weft_engine, its own helpers (`from ._name import x`), and: {listed}. "
            "What reads the clock, chance, files, the environment or the network in those is refused, with "
            "the ctx call to use. asyncio.sleep and asyncio.timeout are journaled timers.",
            100,
        )
    calls, types = _topics()[topic]
    parts = [*(_describe_call(name, call) for name, call in calls.items()), *map(_describe_type, types)]
    signatures = "```text\n" + "\n\n".join([*_imports(calls, types), *parts]) + "\n```"
    page = _page(topic).rstrip() if topic in _WITH_PAGE else None
    return "\n\n".join(filter(None, [_OPENINGS.get(topic), signatures, page]))


def _page(name: str) -> str:
    return Path(__file__).with_name(f"{name}.md").read_text(encoding="utf-8")


def _imports(calls: dict[str, Any], types: list[type]) -> Iterator[str]:
    names = [*(name.removeprefix("@").removeprefix("patterns.") for name in calls), *(kind.__name__ for kind in types)]
    for module, exported in (("weft_engine", _NAMED_BY_AUTHORS), ("weft_engine.patterns", patterns.__all__)):
        if own := sorted(set(names).intersection(exported)):
            listed = textwrap.fill(f"from {module} import ({', '.join(own)})", 106, subsequent_indent="    ")
            yield listed if "\n" in listed else listed.replace("(", "").replace(")", "")


def whole_reference() -> str:
    """`docs/reference.md`, which a test holds equal to this."""
    opening = (
        "# Reference\n\nThese are the topics of `weft.types`. `python -m weft_engine.service.reference` prints this "
        'page from the code.\nA `Duration` is a string such as "30s", or a `timedelta`.'
    )
    return "\n\n".join([opening, *(f"## {topic}\n\n{explain(topic)}" for topic in topics())])


def _describe_call(name: str, call: Callable[..., Any] | property) -> str:
    if isinstance(call, property):
        assert call.fget is not None
        head = f"{name}: {call.fget.__annotations__['return']}"
    elif name.startswith("@") and (overloads := get_overloads(call)):
        head = f"{name} or {name}({', '.join(_parameters(inspect.signature(overloads[-1])))})"
    elif name.startswith("@") and "function" in inspect.signature(call).parameters:
        head = name
    else:
        signature = inspect.signature(call)
        waits = "await " * inspect.iscoroutinefunction(inspect.unwrap(call))
        head = f"{waits}{name}({', '.join(_parameters(signature))}) -> {_spelled(signature.return_annotation)}"
    wrapped = textwrap.fill(head, 106, subsequent_indent="        ", break_on_hyphens=False)
    return wrapped + "\n" + textwrap.indent((inspect.getdoc(call) or "").replace("\n\n", "\n"), "    ")


def _parameters(signature: inspect.Signature) -> Iterator[str]:
    starred = False
    for parameter in signature.parameters.values():
        if parameter.name == "self":
            continue
        if parameter.kind >= parameter.KEYWORD_ONLY and not starred:
            starred = True
            yield "*"
        if parameter.kind == parameter.VAR_KEYWORD:
            shared = getattr(options, parameter.annotation.removeprefix("Unpack[").removesuffix("]"))
            for name, annotation in shared.__annotations__.items():
                yield f"{name}: {_spelled(annotation.__forward_arg__)} = ..."
        else:
            default = "" if parameter.default in (parameter.empty, ...) else f" = {parameter.default!r}"
            default = re.sub(r"<class '(\w+)'>", r"\1", default)
            yield _spelled(f"{parameter.name}: {parameter.annotation}{default}")


def _describe_type(kind: type) -> str:
    generated = dataclasses.is_dataclass(kind) and (kind.__doc__ or "").startswith(f"{kind.__name__}(")
    summary = "" if generated else inspect.getdoc(kind) or ""
    if is_typeddict(kind):
        summary = inspect.cleandoc(kind.__doc__ or "")  # and not that of `dict`
        keys = (f'"{name}": {_spelled(hint.__forward_arg__)}' for name, hint in kind.__annotations__.items())
        shape = f": a dict with any of {{{', '.join(keys)}}}"
    else:
        fields = (
            [_field(field) for field in dataclasses.fields(kind) if field.name[0] != "_"]
            if dataclasses.is_dataclass(kind)
            else [_spelled(f"{name}: {kind.__annotations__[name]}") for name in getattr(kind, "model_fields", ())]
        )
        shape = f"({', '.join(fields)})" if fields else ""
    head = textwrap.fill(kind.__name__ + shape, 106, subsequent_indent="        ")
    return (head + "\n" + textwrap.indent(summary.replace("\n\n", "\n"), "    ")).rstrip()


def _field(field: dataclasses.Field[Any]) -> str:
    default = "" if field.default is dataclasses.MISSING else f" = {field.default!r}"
    return _spelled(f"{field.name}: {field.type}{default}")


def _spelled(annotation: str) -> str:
    """An annotation with Weft's own type aliases written out."""
    aliases = {name: getattr(results, name) for name in ("AnsweredBy", "Effort", "NoteKind", "Risk")}
    aliases |= {"TaskStatus": records.TaskStatus, "TaskPriority": records.TaskPriority}
    annotation = re.sub(r"\w+", lambda word: str(aliases.get(word[0], word[0])), annotation)
    annotation = annotation.replace("Patches", "AgentResult | list[AgentResult]")
    return annotation.replace("typing.", "").replace("TypeForm[", "type[").replace("'", '"')


if __name__ == "__main__":
    print(whole_reference())
