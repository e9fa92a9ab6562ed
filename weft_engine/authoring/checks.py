"""`ctx.check`."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Sequence
from typing import Any, TypeVar, Unpack, overload

from weft_engine.authoring.commands import require_argv
from weft_engine.authoring.definitions import Check, CheckCall, Suite, SuiteCall
from weft_engine.authoring.fanout import FanOut, values_of
from weft_engine.authoring.handle import awaited
from weft_engine.authoring.options import CheckOptions, check_names, choice, patch_ids, sandboxed
from weft_engine.errors import UsageError, require_text
from weft_engine.steps.baseline import NOT_RUN, BaselineStep
from weft_engine.steps.check import CheckSpec, CheckStep
from weft_engine.steps.reads import CommandCheck
from weft_engine.util.durations import Duration, format_seconds, seconds
from weft_engine.util.json_data import Json, plain
from weft_engine.util.schemas import schema_of
from weft_engine.values.patches import CheckOutcome, CheckResult, SuiteResult, Trust, Waiver

T = TypeVar("T")


class CheckCalls(FanOut):
    """Implements `ctx.check`, for single checks and for suites."""

    @overload
    async def check(self, check: CheckCall, **options: Unpack[CheckOptions]) -> CheckResult: ...
    @overload
    async def check(
        self, check: SuiteCall, *, concurrency: int | None = None, **options: Unpack[CheckOptions]
    ) -> SuiteResult: ...
    @overload
    async def check(
        self, check: str, *, exec: Sequence[str], required: bool = False, **options: Unpack[CheckOptions]
    ) -> CheckResult: ...
    @awaited
    async def check(
        self,
        check: CheckCall | SuiteCall | str,
        *,
        exec: Sequence[str] | None = None,
        required: bool = False,
        concurrency: int | None = None,
        **options: Unpack[CheckOptions],
    ) -> CheckResult | SuiteResult:
        """Run a bound `@check` or `@check_suite`, or the one-off `check("tests", exec=[...])`. Exit code 0 passes.

        A failure is a result. A required check that stands failed keeps the run from completing, unless it
        later passes on a changed tree. With `on`, it runs in a worktree with those patches, counts only if
        they land, and runs again before they do if the tree to come is not the one tested. `timeout` is 10m.
        On patches it runs in the sandbox, as `exec` does. A failure that is no worse than that of `baseline`, the same
        check's result without the patches, does not keep them from landing.
        """
        check_names(options, CheckOptions, "exec", "required")
        if isinstance(check, str):
            argv = require_argv(exec) if exec is not None else _needs_exec(check)
            return await self._check(require_text("The check's name", check), None, argv, argv, required, options)
        if isinstance(check, Check | Suite):
            raise UsageError(f"{check.name} is not bound.", f"Call it with its arguments first: {check.name}(...).")
        if exec is not None or not isinstance(check, CheckCall | SuiteCall):
            raise UsageError("check takes a bound definition, or a name with exec=[...].")
        if isinstance(check, CheckCall):
            return await self._bound(check, required, options)
        members = check.definition.function(**check.arguments)
        if not isinstance(members, dict) or not all(isinstance(member, CheckCall) for member in members.values()):
            raise UsageError(f"{check.definition.name} must return bound checks by name: {{'lint': lint(...)}}.")
        names, prefix = list(members), options.get("key")

        def member(index: int) -> object:
            key = prefix and f"{prefix}:{names[index]}"
            return self._bound(members[names[index]], required, options | {"key": key})

        results = values_of(await self._fan_out(names, member, {"concurrency": concurrency, "errors": "settle"}))
        return SuiteResult(all(results), dict(zip(names, results, strict=True)))

    @awaited
    async def baseline(
        self,
        exec: Sequence[str],
        *,
        checkout: CheckResult | None = None,
        timeout: Duration = "10m",
        key: str | None = None,
    ) -> CheckResult:
        """Run a test command in a worktree with no patch, to learn before paying agents whether it can judge theirs.

        If it fails there, it is run in the checkout too, unless `checkout` is that result. Failing alike is a result.
        If it needs a wider sandbox, a gate asks once. If it cannot run, the run stops, and a resume tries again.
        """
        host, checkout = self._host, _result("checkout", checkout)
        if self._began_without_baseline():
            return NOT_RUN if checkout is None else checkout
        if self._binding.at and self._binding.at.untrusted:  # such code gets no trial outside the sandbox
            argv = require_argv(exec)
            return await self._check("tests", None, argv, argv, False, {"timeout": timeout, "key": key})
        limit = seconds(timeout, "timeout")
        step = BaselineStep(require_argv(exec), checkout, limit, host.trees, host.guard, host.jobs, host.other_run)
        step.place_on(self._worker(None))
        return await self._request(step, key)

    def _began_without_baseline(self) -> bool:
        """Whether this is a run of Weft 0.1 that has paid the agents to come. A new step would hold up their replay."""
        execution = self._host.execution
        state = execution.journal.state
        return (
            state.created["format"] == 1
            and any(record.kind == "agent" for record in execution.replay.steps.unclaimed)
            and not any(record.check.unpatched for record in state.of_kind("check"))
        )

    async def _bound(self, call: CheckCall, required: bool, options: CheckOptions) -> CheckResult:
        definition = call.definition
        how = await _verdict_of(call, options)
        given = definition.parameters.dump(call.arguments)
        return await self._check(
            definition.name, definition.revision, given, how, required or definition.required, options
        )

    async def _check(
        self, name: str, revision: str | None, given: Json, how: Any, required: bool, options: CheckOptions
    ) -> CheckResult:
        policy = choice(
            "policy", options.get("policy", "required" if required else "advisory"), ("advisory", "required")
        )
        if required and policy == "advisory":
            raise UsageError(f"{name} is required, and a call cannot make it advisory.", "Use waive= with a reason.")
        trust, waive = _given(Trust, "trust", options.get("trust")), _given(Waiver, "waive", options.get("waive"))
        if trust and (waive or revision is None):
            raise UsageError(f"trust= needs a @check with a revision, and no waive=; {name} is not that.")
        spec = CheckSpec(name, revision, given, how, policy == "required", patch_ids(options.get("on")), trust, waive)
        timeout = seconds(options.get("timeout", "10m"), "timeout")
        kind = CommandCheck if isinstance(how, list) else CheckStep
        step = kind(
            spec, sandboxed(options), timeout, self._host.trees, self._host.guard, self._host.jobs, self._host.other_run
        )
        step.place_on(self._worker(options.get("worker")))
        step.compare_with(_result("baseline", options.get("baseline")))
        return await self._request(step, options.get("key"))


async def _verdict_of(call: CheckCall, options: CheckOptions) -> list[str] | CheckOutcome:
    """Call a check's function, and return the command that it names or the outcome that it decided.

    The function may run agents that cost money, so it is not called for a trusted or permanently waived check.
    """
    waive = _given(Waiver, "waive", options.get("waive"))
    if options.get("trust") or (waive and waive.expires_at is None):
        return CheckOutcome("pass")
    limit = seconds(options["timeout"], "timeout") if "timeout" in options else None
    how = call.definition.function(**call.arguments)
    if inspect.isawaitable(how):
        try:
            async with asyncio.timeout(limit) as timer:
                how = await how
        except TimeoutError:
            if limit is None or not timer.expired():
                raise
            return CheckOutcome("fail", f"{call.definition.name} did not end within {format_seconds(limit)}.")
    if isinstance(how, bool):
        return CheckOutcome("pass" if how else "fail")
    if isinstance(how, CheckOutcome):
        choice("A check's status", how.status, ("pass", "fail"))
        return how
    if not isinstance(how, list | tuple):
        raise UsageError(
            f"The check {call.definition.name} returned {how!r:.80}.",
            'Return an argv such as ["pytest", "-q"], a bool or a CheckOutcome.',
        )
    return require_argv(how)


def _given(kind: type[T], name: str, value: object) -> T | None:
    if value is None:
        return None
    data = plain(value, name)
    parsed = schema_of(kind).parse(data, name, exact=True)
    require_text(f"{name}'s reason", data["reason"])
    return parsed


def _result(name: str, value: object) -> CheckResult | None:
    if not isinstance(value, CheckResult | None):
        raise UsageError(f"{name} cannot be {value!r:.80}.", "Pass the result of ctx.check or ctx.baseline.")
    return value


def _needs_exec(name: str) -> list[str]:
    raise UsageError(f"The check {name!r:.80} has nothing to run.", 'Add exec=["pytest"], or define it with @check.')
